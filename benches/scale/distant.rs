//! What the benchmarks of remote clusters share: a few real API servers, each behind a round trip of 100 ms.

use std::{thread::sleep, time::Duration};

use serde_json::{Value, json};
use testbed::{
    Api, ControlPlane, Identity,
    fleet::{CONCURRENCY, in_threads},
    within,
};

use crate::{
    Bench,
    audit::{Audit, Call},
    relay::Relay,
    report::Target::AtMost,
    scaled,
};

pub const SERVERS: usize = 2;
pub const HUBS: &str = "tokenrotor-hubs";
pub const CREDENTIALS: &str = "tokenrotor-system";
const ROUND_TRIP: Duration = Duration::from_millis(100);
const RBAC: &str = "rbac.authorization.k8s.io/v1";

pub struct Server {
    pub plane: ControlPlane,
    pub healthy: Relay,
    pub hanging: Relay,
    refusing: Relay,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Fate {
    Healthy,
    /// From the revocations on.
    Hangs,
    /// From the start.
    Refuses,
}

impl Fate {
    /// A tenth of the clusters are dead, half of them in each way.
    pub fn of(cluster: usize) -> Self {
        match cluster % 20 {
            3 => Self::Refuses,
            4 => Self::Hangs,
            _ => Self::Healthy,
        }
    }
}

impl Server {
    /// `front` returns the URL that the relays lead to.
    pub fn start(front: impl FnOnce(&ControlPlane) -> String) -> Self {
        let plane = ControlPlane::without_crd(&[]);
        create(&plane.admin, "v1", "Namespace", "", HUBS, json!({}));
        let url = front(&plane);
        let [healthy, hanging, refusing] = [(); 3].map(|()| Relay::start(&url, ROUND_TRIP));
        refusing.reset_connections();
        Self { plane, healthy, hanging, refusing }
    }

    pub fn url(&self, fate: Fate) -> &str {
        match fate {
            Fate::Healthy => &self.healthy.url,
            Fate::Hangs => &self.hanging.url,
            Fate::Refuses => &self.refusing.url,
        }
    }

    pub fn kubeconfig(&self, url: &str, identity: Identity<'_>) -> String {
        testbed::kubeconfig(url, &self.plane.authority.pem(), identity)
    }

    /// The token of a new administrator. Unlike the testbed's own, it is audited and subject to flow control.
    pub fn new_admin(&self, name: &str) -> String {
        create(&self.plane.admin, "v1", "ServiceAccount", "kube-system", name, json!({}));
        self.plane.make_admin("kube-system", name);
        self.plane.admin.mint("kube-system", name)
    }
}

impl Bench<'_> {
    /// Waits until the operator's writes have ended, here and on these servers.
    pub fn await_last_write(&mut self, audits: &mut [Audit]) {
        within(Duration::from_secs(300), "the last write", || {
            self.new_writes(audits);
            sleep(Duration::from_secs(2));
            self.new_writes(audits).is_empty().then_some(())
        });
    }

    /// Reports the writes at rest. Returns the connections to the healthy clusters at each second of that time.
    pub fn rest(&mut self, measure: &str, servers: &[Server; SERVERS]) -> Vec<f64> {
        let mut audits = servers.each_ref().map(|server| Audit::follow(&server.plane));
        self.await_last_write(&mut audits);
        let open = |_| {
            sleep(Duration::from_secs(1));
            servers.iter().map(|server| server.healthy.open_connections()).sum::<usize>() as f64
        };
        let open: Vec<f64> = (0..scaled(40)).map(open).collect();
        let writes = self.new_writes(&mut audits);
        let paths: Vec<&str> = writes.iter().map(Call::path).take(10).collect();
        let detail = format!("in {} s {}", open.len(), paths.join(" "));
        self.report.add(measure, writes.len() as f64, AtMost(0.0), detail);
        open
    }

    fn new_writes(&mut self, audits: &mut [Audit]) -> Vec<Call> {
        audits.iter_mut().chain([&mut self.audit]).flat_map(Audit::news).filter(Call::is_write).collect()
    }
}

/// As many at a time as the operator has workers.
pub fn each(count: usize, work: impl Fn(usize) + Sync) {
    in_threads(CONCURRENCY, 0..count, work);
}

pub fn create(admin: &Api, api_version: &str, kind: &str, namespace: &str, name: &str, mut rest: Value) {
    (rest["apiVersion"], rest["kind"]) = (json!(api_version), json!(kind));
    (rest["metadata"]["namespace"], rest["metadata"]["name"]) = (json!(namespace), json!(name));
    admin.create(&rest).ok();
}

/// A role and its binding. An empty namespace is the whole cluster.
pub fn grant(admin: &Api, namespace: &str, name: &str, rules: &Value, subject: &Value) {
    let kind = if namespace.is_empty() { "ClusterRole" } else { "Role" };
    create(admin, RBAC, kind, namespace, name, json!({"rules": rules}));
    bind(admin, namespace, name, &json!({"kind": kind, "name": name}), subject);
}

pub fn bind(admin: &Api, namespace: &str, name: &str, role: &Value, subject: &Value) {
    let kind = if namespace.is_empty() { "ClusterRoleBinding" } else { "RoleBinding" };
    create(admin, RBAC, kind, namespace, name, json!({"roleRef": role, "subjects": [subject]}));
}

pub fn right_to_the_id() -> Value {
    json!([{"apiGroups": [""], "resources": ["namespaces"], "resourceNames": ["kube-system"], "verbs": ["get"]}])
}

pub fn rights_to_rotate(account: &str, markers: &[String]) -> Value {
    json!([
        {"apiGroups": [""], "resources": ["serviceaccounts"], "resourceNames": [account], "verbs": ["get"]},
        {"apiGroups": [""], "resources": ["serviceaccounts/token"], "resourceNames": [account], "verbs": ["create"]},
        {"apiGroups": [""], "resources": ["secrets"], "resourceNames": markers, "verbs": ["get", "create", "patch", "delete"]},
    ])
}
