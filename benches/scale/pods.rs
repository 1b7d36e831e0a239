//! What it costs to wait for Pods, and to restart their workloads.

use serde_json::{Value, json};
use testbed::fleet::{Fleet, MeasuredOperator, Member, side_by_side};
use testbed::{
    deployment::{Deployment, pod_spec, run_pod, token_in_env},
    eventually,
};

use crate::{Bench, NO_CHECKS, report::Target::AtMost, scaled};

impl Bench<'_> {
    pub fn pods(&mut self) {
        self.shared_rollout();
        self.crowded_namespace();
    }

    fn shared_rollout(&mut self) {
        const NAMESPACE: &str = "shared";
        let operator = self.start_operator(&[NO_CHECKS, "--namespace", NAMESPACE]);
        let (fleet, total) = (&self.fleet, scaled(40));
        let targets = fill(fleet, NAMESPACE, total);
        let spec = pod_spec("r0", token_in_env(targets.iter().map(String::as_str)));
        let web = Deployment::create(fleet.admin(), NAMESPACE, "web", spec);
        web.consent();
        let old = web.run_pod();

        rotate_all(fleet, NAMESPACE, total);
        await_all(fleet, NAMESPACE, |status| {
            status["targets"][0]["message"].to_string().contains("(restarting)")
        });
        web.run_pod();
        fleet.admin().delete(&old).ok();
        await_all(fleet, NAMESPACE, |status| status["previous"]["graceEndsAt"].is_string());
        let measure = format!("Rollouts of a workload whose {total} targets rotate together");
        self.report.add(&measure, web.restarts() as f64, AtMost(1.0), "");
        drop(operator);
    }

    /// The same rotations in two namespaces, of which only one has Pods. Every Pod holds a token.
    fn crowded_namespace(&mut self) {
        let (rotations, pods) = (scaled(200), scaled(5000));
        let [empty, crowded] = [("empty", 0), ("crowded", pods)].map(|(namespace, pods)| {
            let operator = self.start_operator(&[NO_CHECKS, "--namespace", namespace]);
            let targets = fill(&self.fleet, namespace, rotations);
            run_pods(&self.fleet, namespace, &targets, pods);
            self.peak_of_a_rotation(&operator, namespace, rotations, pods > 0)
        });
        let measure = format!("Memory that {pods} Pods add to {rotations} rotations of their namespace, MiB");
        self.report.add(
            &measure,
            crowded - empty,
            AtMost(20.0),
            format!("peaks of {empty:.1} and {crowded:.1} MiB"),
        );
    }

    fn peak_of_a_rotation(
        &mut self,
        operator: &MeasuredOperator,
        namespace: &str,
        total: usize,
        has_pods: bool,
    ) -> f64 {
        rotate_all(&self.fleet, namespace, total);
        await_all(&self.fleet, namespace, |status| match has_pods {
            true => status["targets"][0]["message"].to_string().contains("are left in"),
            false => status["previous"]["graceEndsAt"].is_string(),
        });
        // The wait goes on with further lists, and each adds to the peak if anything is kept.
        if has_pods {
            self.audit.news();
            self.audit.until(5, |call| call.is("list", "/pods") && !call.uri.contains("continue="));
        }
        operator.mebibytes("VmHWM")
    }
}

/// Makes a namespace with this many rotations, and returns their targets once they are delivered.
fn fill(fleet: &Fleet, namespace: &str, total: usize) -> Vec<String> {
    let create = |kind: &str, metadata: Value| {
        fleet.admin().create(&json!({"apiVersion": "v1", "kind": kind, "metadata": metadata})).ok();
    };
    create("Namespace", json!({"name": namespace}));
    side_by_side("", 0..total, |Member { name, .. }| {
        create(
            "ServiceAccount",
            json!({"namespace": namespace, "name": name, "annotations": {"tokenrotor.dev/rotations": name}}),
        );
        fleet.create_rotation(&Member { namespace: namespace.to_owned(), name: name.clone() }, json!({}));
    });
    await_all(fleet, namespace, |status| status["targets"][0]["state"] == "Delivered");
    (0..total).map(|index| format!("r{index}-token")).collect()
}

/// Each is about 5 kB of JSON, as a real Pod is.
fn run_pods(fleet: &Fleet, namespace: &str, targets: &[String], total: usize) {
    side_by_side("", 0..total, |Member { name, .. }| {
        let index = name[1..].parse::<usize>().unwrap() % targets.len();
        let owner = json!({"apiVersion": "apps/v1", "kind": "StatefulSet", "name": format!("w{index}"), "uid": "1", "controller": true});
        let metadata =
            json!({"name": name, "ownerReferences": [owner], "annotations": {"note": "x".repeat(2500)}});
        run_pod(
            fleet.admin(),
            namespace,
            &metadata,
            &pod_spec("r0", token_in_env([targets[index].as_str()])),
        );
    });
}

fn rotate_all(fleet: &Fleet, namespace: &str, total: usize) {
    side_by_side("", 0..total, |Member { name, .. }| {
        fleet.request(&Member { namespace: namespace.to_owned(), name: name.clone() }, "rotate");
    });
}

fn await_all(fleet: &Fleet, namespace: &str, holds: impl Fn(&Value) -> bool) {
    eventually("every rotation of the namespace", || {
        let list =
            fleet.admin().get(&testbed::path(testbed::fleet::API, namespace, "tokenrotations", "")).unwrap();
        list["items"].as_array().unwrap().iter().all(|rotation| holds(&rotation["status"])).then_some(())
    });
}
