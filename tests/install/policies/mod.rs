//! What the API server refuses once tokenrotor is installed. No operator runs here.

mod readers;
mod roles;
mod rotations;
mod secrets;
mod workloads;

use std::sync::LazyLock;

use serde_json::{Value, json};
use testbed::{Api, Reply, path};

use crate::{installation::*, lab::*};

static INSTALLED: LazyLock<Installation> = LazyLock::new(|| Installation::kustomized("default"));

fn rule(resource: &str, verbs: &[&str], names: &[&str]) -> Value {
    json!({"apiGroups": ["*"], "resources": [resource], "verbs": verbs, "resourceNames": names})
}

fn operator(lab: &Lab<'_>) -> Api {
    lab.plane.server.anonymous.bearer(&lab.operator_token)
}

#[track_caller]
fn assert_refused(reply: Reply, message: &str) {
    assert_eq!(reply.status, 403, "{}", reply.body["message"]);
    assert_message(&reply.body, message);
}

fn annotated(key: &str, value: &str) -> Value {
    json!({"metadata": {"annotations": {format!("tokenrotor.dev/{key}"): value}}})
}

/// Creates a Secret as the admin, and returns its path.
fn stored(lab: &Lab<'_>, secret: Value) -> String {
    let name = unique("secret");
    lab.create("v1", "Secret", &name, secret);
    lab.path("secrets", &name)
}

fn new_data() -> Value {
    json!({"stringData": {"key": "value"}})
}

/// Changes of metadata that every kind of object allows, as merge patches. The object must have the label and
/// the annotation `kept`.
fn metadata_changes() -> Vec<Value> {
    let owner = json!({"apiVersion": "example.com/v1", "kind": "Owner", "name": "a", "uid": "1"});
    let changes = [
        json!({"labels": {"new": ""}}),
        json!({"labels": {"kept": "changed"}}),
        json!({"labels": {"kept": null}}),
        json!({"annotations": {"new": ""}}),
        json!({"annotations": {"kept": "changed"}}),
        json!({"annotations": {"kept": null}}),
        json!({"annotations": null}),
        json!({"finalizers": ["example.com/hold"]}),
        json!({"ownerReferences": [owner]}),
        json!({"generateName": "other-"}),
    ];
    changes.map(|metadata| json!({"metadata": metadata})).into()
}

/// Applies `object` server-side, and takes its fields from their other managers.
fn apply(api: &Api, path: &str, object: &Value) -> Reply {
    api.call("PATCH", &format!("{path}?fieldManager=test&force=true"), "application/apply-patch+yaml", object)
}

#[test]
fn the_namespace_admits_the_operators_pod_and_no_less_restricted_one() {
    let pods = path("v1", NAMESPACE, "pods", "") + "?dryRun=All";
    let mut pod = INSTALLED.pod();
    pod["metadata"]["name"] = json!("tokenrotor");
    INSTALLED.plane.admin.post(&pods, &pod).ok();

    pod["spec"]["securityContext"]["runAsNonRoot"] = json!(false);
    assert_refused(INSTALLED.plane.admin.post(&pods, &pod), r#"violates PodSecurity "restricted"#);
}
