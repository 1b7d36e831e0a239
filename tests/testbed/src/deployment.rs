//! A Deployment whose controller and kubelet are played by the test.

use chrono::{SecondsFormat, Utc};
use serde_json::{Value, json};

use crate::{Api, lab::unique, path};

pub struct Deployment<'a> {
    admin: &'a Api,
    namespace: &'a str,
    name: &'a str,
}

/// A Pod's spec with one container, which has these fields.
pub fn pod_spec(account: &str, mut container: Value) -> Value {
    (container["name"], container["image"]) = (json!("app"), json!("localhost/app"));
    json!({"serviceAccountName": account, "automountServiceAccountToken": false, "containers": [container]})
}

/// The fields of a container that takes the token of each of these Secrets by `env`.
pub fn token_in_env<'a>(secrets: impl IntoIterator<Item = &'a str>) -> Value {
    let variable = |(index, name)| json!({"name": format!("TOKEN_{index}"), "valueFrom": {"secretKeyRef": {"name": name, "key": "token"}}});
    json!({"env": Vec::from_iter(secrets.into_iter().enumerate().map(variable))})
}

/// Creates a Pod, and reports its container as running from now on. Returns the Pod's path.
pub fn run_pod(admin: &Api, namespace: &str, metadata: &Value, spec: &Value) -> String {
    let pod =
        admin.post(&path("v1", namespace, "pods", ""), &json!({"metadata": metadata, "spec": spec})).ok();
    let path = path("v1", namespace, "pods", pod["metadata"]["name"].as_str().unwrap());
    let now = Utc::now().to_rfc3339_opts(SecondsFormat::Secs, true);
    let container = json!({
        "name": "app", "image": "localhost/app", "imageID": "", "ready": true, "restartCount": 0,
        "state": {"running": {"startedAt": now}},
    });
    let status = json!({"phase": "Running", "startTime": now, "containerStatuses": [container]});
    admin.patch(&format!("{path}/status"), &json!({"status": status})).ok();
    path
}

impl<'a> Deployment<'a> {
    pub fn create(admin: &'a Api, namespace: &'a str, name: &'a str, pod_spec: Value) -> Self {
        let labels = json!({"app": name});
        let template = json!({"metadata": {"labels": labels}, "spec": pod_spec});
        let object = json!({"metadata": {"name": name}, "spec": {"selector": {"matchLabels": labels}, "template": template}});
        admin.post(&path("apps/v1", namespace, "deployments", ""), &object).ok();
        Self { admin, namespace, name }
    }

    pub fn path(&self) -> String {
        path("apps/v1", self.namespace, "deployments", self.name)
    }

    pub fn consent(&self) {
        self.admin
            .patch(&self.path(), &json!({"metadata": {"annotations": {"tokenrotor.dev/restart": "true"}}}))
            .ok();
    }

    /// The restarts so far. Consent is a change of annotations, which also raises a Deployment's generation.
    pub fn restarts(&self) -> i64 {
        let object = self.admin.get(&self.path()).unwrap();
        let has_consented = object["metadata"]["annotations"].is_object();
        object["metadata"]["generation"].as_i64().unwrap() - 1 - i64::from(has_consented)
    }

    /// Starts a Pod from the present template, and returns its path.
    pub fn run_pod(&self) -> String {
        let Value::Object(mut template) = self.admin.get(&self.path()).unwrap()["spec"]["template"].take()
        else {
            panic!("a Deployment has a template")
        };
        let (metadata, replica_set) = (&mut template["metadata"], format!("{}-5d9c", self.name));
        (metadata["name"], metadata["labels"]["pod-template-hash"]) =
            (json!(unique(&replica_set)), json!("5d9c"));
        metadata["ownerReferences"] = json!([{"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": replica_set, "uid": "1", "controller": true}]);
        run_pod(self.admin, self.namespace, &template["metadata"], &template["spec"])
    }
}
