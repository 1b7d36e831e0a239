//! A test double for External Secrets' controller, on real CRDs.

use std::sync::Once;

use serde_json::{Value, json};
use testbed::{eventually, path};

use crate::lab::*;

pub fn install_crds() {
    static INSTALLED: Once = Once::new();
    INSTALLED.call_once(|| {
        for (kind, version) in [("PushSecret", "v1alpha1"), ("SecretStore", "v1")] {
            let plural = format!("{}s", kind.to_lowercase());
            let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
            let served = json!({"name": version, "served": true, "storage": true, "schema": schema, "subresources": {"status": {}}});
            let crd = json!({
                "apiVersion": "apiextensions.k8s.io/v1",
                "kind": "CustomResourceDefinition",
                "metadata": {"name": format!("{plural}.external-secrets.io")},
                "spec": {"group": "external-secrets.io", "scope": "Namespaced", "names": {"kind": kind, "plural": plural}, "versions": [served]},
            });
            SHARED.admin.create(&crd).ok();
            eventually("the CRD", || SHARED.kubectl(&["get", &plural], "").code.filter(|&code| code == 0));
        }
    });
}

pub struct PushSecret {
    pub path: String,
}

impl PushSecret {
    /// One named `github`, which is Ready from a push of long ago.
    pub fn create(lab: &Lab, source: &str, mut spec: Value) -> Self {
        install_crds();
        spec["selector"] = json!({"secret": {"name": source}});
        lab.create("external-secrets.io/v1alpha1", "PushSecret", "github", json!({"spec": spec}));
        let push = Self::at(&lab.namespace, "github");
        push.report("True", "pushed", "1-earlier", "2020-01-01T00:00:00Z");
        push
    }

    pub fn at(namespace: &str, name: &str) -> Self {
        Self { path: path("external-secrets.io/v1alpha1", namespace, "pushsecrets", name) }
    }

    pub fn get(&self) -> Value {
        SHARED.admin.get(&self.path).unwrap()
    }

    /// The real controller acts only when the PushSecret itself changes.
    pub fn await_nudge(&self, revision: i64) -> Value {
        self.await_one_of_the_nudges(revision, false)
    }

    fn await_one_of_the_nudges(&self, revision: i64, is_second: bool) -> Value {
        eventually("the nudge", || {
            let object = self.get();
            let nudge: Value =
                object["metadata"]["annotations"]["tokenrotor.dev/nudge"].as_str()?.parse().unwrap();
            (nudge["revision"] == revision && (!is_second || nudge["isSecond"] == true)).then_some(object)
        })
    }

    /// Answers both nudges.
    pub fn push_revision(&self, revision: i64) {
        for is_second in [false, true] {
            let nudged = self.await_one_of_the_nudges(revision, is_second);
            let version = format!("1-{}", text(&nudged["metadata"]["resourceVersion"]));
            // Its clock is far behind the operator's.
            self.report("True", "pushed", &version, "2020-01-01T00:00:00Z");
        }
    }

    pub fn report(&self, ready: &str, message: &str, synced_version: &str, refreshed_at: &str) {
        let conditions = json!([{"type": "Ready", "status": ready, "message": message}]);
        let status = json!({"conditions": conditions, "syncedResourceVersion": synced_version, "refreshTime": refreshed_at});
        SHARED.admin.patch(&format!("{}/status", self.path), &json!({"status": status})).ok();
    }
}
