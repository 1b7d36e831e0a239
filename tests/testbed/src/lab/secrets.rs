//! Secrets that a test creates or tampers with.

use serde_json::{Value, json};

use super::{Lab, NAME};

impl Lab<'_> {
    /// Someone's own Secret that accepts the lab's rotation.
    pub fn create_consenting(&self, namespace: &str, name: &str, mut rest: Value) -> Value {
        rest["metadata"]["namespace"] = json!(namespace);
        rest["metadata"]["annotations"]["tokenrotor.dev/accept-from"] =
            json!(format!("{}/{NAME}", self.namespace));
        self.create("v1", "Secret", name, rest)
    }

    pub fn create_legacy_token(&self, name: &str, account: &str, labels: Value) {
        let metadata =
            json!({"annotations": {"kubernetes.io/service-account.name": account}, "labels": labels});
        let data = json!({"token": self.admin.mint(&self.namespace, account)});
        let secret =
            json!({"type": "kubernetes.io/service-account-token", "metadata": metadata, "stringData": data});
        self.create("v1", "Secret", name, secret);
    }

    pub fn change_metadata(&self, secret: &str, metadata: Value) {
        self.admin.patch(&self.path("secrets", secret), &json!({"metadata": metadata})).ok();
    }

    pub fn strip(&self, secret: &str) {
        self.change_metadata(secret, json!({"annotations": null, "labels": null, "ownerReferences": null}));
    }

    pub fn forget_current(&self, ledger: &str) {
        let mut stored: Value = self.value(ledger, "ledger.json").unwrap().parse().unwrap();
        stored.as_object_mut().unwrap().remove("current");
        self.admin
            .patch(&self.path("secrets", ledger), &json!({"stringData": {"ledger.json": stored.to_string()}}))
            .ok();
    }
}
