//! Users with chosen rights.

use std::path::PathBuf;

use serde_json::{Value, json};

use super::Lab;
use crate::{Identity, eventually, path};

impl Lab<'_> {
    /// The kubeconfig of a new user who has these rules in the lab's namespace, and talks to `url`.
    pub fn user_with(&self, url: &str, rules: Value) -> PathBuf {
        let user = Lab::without_rights(self.plane);
        user.grant(Some(&self.namespace), &rules);
        user.await_right(&self.namespace, &rules[0]);
        self.kubeconfig(url, Identity::Token(&user.operator_token))
    }

    /// A user who may do everything in the namespace, and so may not create TokenReviews.
    pub fn namespace_admin(&self, url: &str) -> PathBuf {
        self.user_with(url, json!([{"apiGroups": ["*"], "resources": ["*"], "verbs": ["*"]}]))
    }

    pub fn cluster_admin(&self, url: &str) -> PathBuf {
        self.kubeconfig(url, Identity::Token(&self.operator_token))
    }

    /// Grants the rotation's own ServiceAccount these rules in a namespace, or everywhere.
    pub fn grant_the_account(&self, namespace: Option<&str>, rules: Value) {
        let (namespace_of_lab, operator_token) = (self.namespace.clone(), String::new());
        Lab { operator_user: self.username(), namespace: namespace_of_lab, operator_token, ..*self }
            .grant(namespace, &rules);
    }

    /// Waits until RBAC gives this lab's operator the first verb of `rule`.
    fn await_right(&self, namespace: &str, rule: &Value) {
        let attributes = json!({
            "namespace": namespace,
            "group": rule["apiGroups"][0],
            "resource": rule["resources"][0],
            "name": rule["resourceNames"][0],
            "verb": rule["verbs"][0],
        });
        let review = json!({"spec": {"user": self.operator_user, "resourceAttributes": attributes}});
        let reviews = path("authorization.k8s.io/v1", "", "subjectaccessreviews", "");
        eventually("the grant", || {
            (self.admin.post(&reviews, &review).ok()["status"]["allowed"] == true).then_some(())
        });
    }
}
