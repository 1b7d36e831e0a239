//! Many rotations on one control plane, and the operator that serves them.

use std::{
    fs,
    ops::Range,
    process::Command,
    sync::atomic::{AtomicUsize, Ordering},
    thread,
};

use chrono::{DateTime, Utc};
use serde_json::{Value, json};

use crate::{Api, ControlPlane, Identity, Process, eventually, lab::binary, path};

pub const API: &str = "tokenrotor.dev/v1alpha1";
/// The operator's default, which the baselines use too.
pub const CONCURRENCY: usize = 16;
pub const PER_NAMESPACE: usize = 100;

pub struct Fleet {
    pub plane: ControlPlane,
    /// The operator's identity. Unlike the admin, it is audited and subject to flow control.
    pub token: String,
}

/// One rotation, with a ServiceAccount of the same name.
pub struct Member {
    pub namespace: String,
    pub name: String,
}

impl Member {
    pub fn new(group: &str, index: usize) -> Self {
        Self { namespace: format!("{group}-{}", index / PER_NAMESPACE), name: format!("r{index}") }
    }

    pub fn rotation(&self) -> String {
        path(API, &self.namespace, "tokenrotations", &self.name)
    }

    pub fn secret(&self, suffix: &str) -> String {
        path("v1", &self.namespace, "secrets", &format!("{}-{suffix}", self.name))
    }

    pub fn metadata(&self) -> Value {
        json!({"namespace": self.namespace, "name": self.name})
    }
}

impl Fleet {
    pub fn start() -> Self {
        let plane = ControlPlane::start(&[]);
        plane.kubectl(&["-n", "kube-system", "create", "serviceaccount", "operator"], "").ok();
        plane.make_admin("kube-system", "operator");
        Self { token: plane.admin.mint("kube-system", "operator"), plane }
    }

    pub fn admin(&self) -> &Api {
        &self.plane.admin
    }

    pub fn create_accounts(&self, group: &str, indices: Range<usize>) {
        for index in indices.clone().filter(|index| index % PER_NAMESPACE == 0) {
            let metadata = json!({"name": Member::new(group, index).namespace});
            self.admin().create(&json!({"apiVersion": "v1", "kind": "Namespace", "metadata": metadata})).ok();
        }
        side_by_side(group, indices, |member| {
            let mut metadata = member.metadata();
            metadata["annotations"] = json!({"tokenrotor.dev/rotations": member.name});
            self.admin()
                .create(&json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": metadata}))
                .ok();
        });
    }

    pub fn create_rotation(&self, member: &Member, mut spec: Value) {
        spec["serviceAccountName"] = json!(member.name);
        self.admin().create(&json!({"apiVersion": API, "kind": "TokenRotation", "metadata": member.metadata(), "spec": spec})).ok();
    }

    pub fn rotations(&self) -> Vec<Value> {
        serde_json::from_value(
            self.admin().get(&path(API, "", "tokenrotations", "")).unwrap()["items"].take(),
        )
        .unwrap()
    }

    /// Returns a time just before the request.
    pub fn request(&self, member: &Member, kind: &str) -> DateTime<Utc> {
        let asked_at = Utc::now();
        let annotations = json!({format!("tokenrotor.dev/{kind}"): asked_at.to_rfc3339()});
        self.admin().patch(&member.rotation(), &json!({"metadata": {"annotations": annotations}})).ok();
        asked_at
    }

    pub fn start_operator(&self, flags: &[&str]) -> MeasuredOperator {
        self.start_operator_at(&self.plane.server.url, flags)
    }

    pub fn start_operator_at(&self, url: &str, flags: &[&str]) -> MeasuredOperator {
        MeasuredOperator(
            self.start_binary(url, &[&["run", "--listen=127.0.0.1:0", "--log-format=json"], flags].concat()),
        )
    }

    /// With the operator's identity.
    pub fn start_binary(&self, url: &str, args: &[&str]) -> Process {
        static STARTED: AtomicUsize = AtomicUsize::new(0);
        let name = format!("tokenrotor-{}", STARTED.fetch_add(1, Ordering::Relaxed));
        let kubeconfig = self.plane.write_kubeconfig(&name, url, Identity::Token(&self.token));
        let mut command = binary();
        command.args(args).env("KUBECONFIG", kubeconfig);
        command.env("HOSTNAME", &name).env("RUST_LOG", "info,tokenrotor::controller::watches=debug");
        Process::start(&mut command, &self.plane.file(&format!("{name}.log")))
    }
}

pub fn side_by_side(group: &str, indices: Range<usize>, work: impl Fn(&Member) + Sync) {
    in_threads(CONCURRENCY, indices, |index| work(&Member::new(group, index)));
}

pub fn in_threads(threads: usize, indices: Range<usize>, work: impl Fn(usize) + Sync) {
    let next = AtomicUsize::new(indices.start);
    thread::scope(|scope| {
        for _ in 0..threads {
            scope.spawn(|| {
                let taken = std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed));
                taken.take_while(|index| indices.contains(index)).for_each(&work);
            });
        }
    });
}

pub fn is_true(rotation: &Value, kind: &str) -> bool {
    let conditions = rotation["status"]["conditions"].as_array();
    conditions
        .into_iter()
        .flatten()
        .any(|condition| condition["type"] == kind && condition["status"] == "True")
}

/// Measured through Linux's /proc.
pub struct MeasuredOperator(pub Process);

impl MeasuredOperator {
    pub fn await_watches(self) -> Self {
        let has_begun =
            |log: String| log.contains("watching secrets") && log.contains("watching serviceaccounts");
        eventually("the watches", || has_begun(self.0.log()).then_some(()));
        self
    }

    /// `field` is `VmRSS` for now, or `VmHWM` for the peak.
    pub fn mebibytes(&self, field: &str) -> f64 {
        mebibytes(&self.0, field).expect("the operator is running")
    }

    pub fn cpu_seconds(&self) -> f64 {
        let stat = fs::read_to_string(format!("/proc/{}/stat", self.0.id())).unwrap();
        stat.split_whitespace().skip(13).take(2).map(|ticks| ticks.parse::<f64>().unwrap() / 100.0).sum()
    }

    pub fn address(&self) -> String {
        eventually("the operator to listen", || {
            let log = self.0.log();
            let mut records = log.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
            records.find_map(|record| record["address"].as_str().map(str::to_owned))
        })
    }

    /// As Prometheus would, since the reply counts towards the peak of memory.
    pub fn scrape(&self) -> String {
        let url = format!("http://{}/metrics", self.address());
        crate::run(Command::new("curl").args(["--silent", "--fail", &url]), "").ok()
    }
}

/// Nothing once the process has ended.
pub fn mebibytes(process: &Process, field: &str) -> Option<f64> {
    let status = fs::read_to_string(format!("/proc/{}/status", process.id())).ok()?;
    let line = status.lines().find(|line| line.starts_with(field))?;
    Some(line.split_whitespace().nth(1)?.parse::<f64>().ok()? / 1024.0)
}
