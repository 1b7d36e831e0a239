//! `tokenrotor legacy`, against the real token controller.

mod admission;
mod list;
mod migrate;
mod platforms;
mod retire;
mod revival;
mod trial;

use std::sync::LazyLock;

use serde_json::{Value, json};
use testbed::{ControlPlane, Process, eventually};

use crate::lab::*;

const LAST_USED: &str = "kubernetes.io/legacy-token-last-used";

/// It has no CRD and no operator.
static CLUSTER: LazyLock<(ControlPlane, Process)> = LazyLock::new(|| {
    let plane = ControlPlane::without_crd(&[]).with_rsa_signing_key();
    let controller = plane.start_controllers("serviceaccount-token,resourcequota");
    (plane, controller)
});

fn lab() -> Lab<'static> {
    Lab::without_rights(&CLUSTER.0)
}

fn manifest(lab: &Lab, name: &str, account: &str, mut metadata: Value) -> Value {
    metadata["annotations"]["kubernetes.io/service-account.name"] = json!(account);
    lab.object(
        "v1",
        "Secret",
        name,
        json!({"type": "kubernetes.io/service-account-token", "metadata": metadata}),
    )
}

/// Makes the account if need be, and returns the token that the controller has filled in.
fn issue(lab: &Lab, name: &str, account: &str, metadata: Value) -> String {
    lab.admin.create(&lab.object("v1", "ServiceAccount", account, json!({})));
    lab.admin.create(&manifest(lab, name, account, metadata)).ok();
    eventually("the legacy token", || lab.value(name, "token"))
}

fn used_on(day: &str) -> Value {
    json!({"labels": {LAST_USED: day}})
}

fn last_used(lab: &Lab, name: &str) -> Value {
    lab.secret(name).unwrap()["metadata"]["labels"][LAST_USED].take()
}

fn is_tombstone(lab: &Lab, name: &str) -> bool {
    lab.secret(name)
        .is_some_and(|it| it["type"] == "Opaque" && it["immutable"] == true && it["data"].is_null())
}

/// For tokens that no cache holds, so that the proof takes 2 s.
const AT_ONCE: &str = "--yes --auth-cache-ttl 0s";

fn parse(json: &str) -> Vec<Value> {
    serde_json::from_str(json).unwrap()
}

/// What `legacy list` says of one Secret.
#[track_caller]
fn listed(lab: &Lab, name: &str) -> Value {
    parse(&lab.cli("legacy list -o json", "").ok()).into_iter().find(|entry| entry["name"] == name).unwrap()
}

/// `container` is merged into the Pod's only container.
fn pod_spec(mut container: Value, volumes: Value) -> Value {
    (container["name"], container["image"]) = (json!("main"), json!("localhost/main"));
    json!({"serviceAccountName": NAME, "containers": [container], "volumes": volumes})
}

fn mounting(secret: &str) -> Value {
    let mounts = json!({"volumeMounts": [{"name": "creds", "mountPath": "/creds"}]});
    pod_spec(mounts, json!([{"name": "creds", "secret": {"secretName": secret}}]))
}

fn create_controller(lab: &Lab, kind: &str, name: &str, pod: Value) -> Value {
    let labels = json!({"app": name});
    let spec = json!({"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": pod}});
    lab.create("apps/v1", kind, name, json!({"spec": spec}))
}
