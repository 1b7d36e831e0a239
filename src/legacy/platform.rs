//! Platforms that make legacy tokens for their own use, and replace one whose Secret is deleted.
//!
//! Neither notices that a token is disabled, and neither lets a tombstone do its job. Both give the new Secret a
//! random name, so the old token does not come back.

use std::fmt;

use k8s_openapi::api::core::v1::Secret;
use kube::ResourceExt;

use super::LegacySecret;
use crate::api::names::ObjectKey;

/// On a ServiceAccount: the `<namespace>/<name>` of the Secret that Rancher reads, whatever its type.
pub(super) const RANCHER_SECRET_REF: &str = "rancher.io/service-account.secret-ref";
/// This namespace has an account for each of Rancher's users. Older versions of Rancher put no label on the
/// Secrets there.
pub const RANCHER_USERS_NAMESPACE: &str = "cattle-impersonation-system";
const RANCHER_ACCOUNT: &str = "cattle.io/service-account.name";
const CREATED_BY: &str = "kubernetes.io/created-by";
const OPENSHIFT_CONTROLLER: &str = "openshift.io/create-dockercfg-secrets";
/// On a pull Secret: the name of the Secret whose token is its password.
const TOKEN_SECRET: &str = "openshift.io/token-secret.name";

#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub enum Platform {
    OpenShift,
    Rancher,
}

/// A Secret of type `kubernetes.io/dockercfg`, without its data.
#[derive(Clone, Debug, serde::Deserialize)]
#[serde(from = "Secret")]
pub struct PullSecret {
    pub key: ObjectKey,
    pub uid: String,
    token_secret: Option<String>,
    owner_uids: Vec<String>,
}

impl Platform {
    /// The platform that made the Secret, and the sign that points to it.
    pub(super) fn of(secret: &Secret) -> Option<(Self, String)> {
        if secret.annotations().get(CREATED_BY).is_some_and(|it| it == OPENSHIFT_CONTROLLER) {
            return Some((Self::OpenShift, format!("{CREATED_BY}={OPENSHIFT_CONTROLLER}")));
        }
        let by_label = secret.labels().get(RANCHER_ACCOUNT).map(|name| format!("{RANCHER_ACCOUNT}={name}"));
        let namespace = secret.namespace().filter(|it| it == RANCHER_USERS_NAMESPACE);
        Some((Self::Rancher, by_label.or(namespace.map(|it| format!("its namespace {it}")))?))
    }

    /// What disabling its token does.
    pub fn if_disabled(self) -> &'static str {
        match self {
            Self::OpenShift => {
                "it is the password in a pull Secret, and OpenShift does not replace a disabled token: the \
                 account's Pods could no longer pull from the internal registry"
            }
            Self::Rancher => {
                "Rancher does not replace a disabled token, and would lock out whoever it uses this one for"
            }
        }
    }

    /// What retiring its token does.
    pub fn if_retired(self) -> &'static str {
        match self {
            Self::OpenShift => {
                "Its pull Secret is deleted with it, and OpenShift makes another. It gets no tombstone, which \
                 OpenShift would delete"
            }
            Self::Rancher => {
                "Rancher makes a new legacy token under another name. It gets no tombstone, which would lock out \
                 whoever Rancher uses it for"
            }
        }
    }
}

impl fmt::Display for Platform {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::OpenShift => "OpenShift",
            Self::Rancher => "Rancher",
        })
    }
}

impl From<Secret> for PullSecret {
    fn from(secret: Secret) -> Self {
        Self {
            key: ObjectKey::new(secret.namespace().unwrap_or_default(), secret.name_any()),
            uid: secret.uid().unwrap_or_default(),
            token_secret: secret.annotations().get(TOKEN_SECRET).cloned(),
            owner_uids: secret.owner_references().iter().map(|owner| owner.uid.clone()).collect(),
        }
    }
}

impl PullSecret {
    /// Whether OpenShift made it from this Secret's token.
    pub fn is_made_from(&self, secret: &LegacySecret) -> bool {
        self.key.namespace == secret.key.namespace
            && (self.token_secret.as_ref() == Some(&secret.key.name) || self.owner_uids.contains(&secret.uid))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::{Platform::*, *};

    #[test]
    fn a_pull_secret_belongs_to_the_token_secret_that_it_names_or_that_owns_it() {
        let secret = json!({"metadata": {"namespace": "ci", "name": "old", "uid": "u"}});
        let secret: LegacySecret = serde_json::from_value(secret).unwrap();
        let owner = json!([{"apiVersion": "v1", "kind": "Secret", "name": "old", "uid": "u"}]);
        for (metadata, expected) in [
            (json!({"namespace": "ci", "annotations": {TOKEN_SECRET: "old"}}), true),
            (json!({"namespace": "ci", "ownerReferences": owner}), true),
            (json!({"namespace": "cd", "annotations": {TOKEN_SECRET: "old"}}), false),
            (json!({"namespace": "ci"}), false),
        ] {
            let pull_secret: PullSecret = serde_json::from_value(json!({"metadata": metadata})).unwrap();
            assert_eq!(pull_secret.is_made_from(&secret), expected, "{metadata}");
        }
    }

    #[test]
    fn a_platform_counts_only_for_the_tokens_that_it_replaces_itself() {
        let pull_secret = json!([{"apiVersion": "v1", "kind": "Secret", "name": "pull", "uid": "u"}]);
        for (metadata, expected) in [
            (
                json!({"annotations": {CREATED_BY: OPENSHIFT_CONTROLLER}, "ownerReferences": pull_secret}),
                Some(OpenShift),
            ),
            (json!({"annotations": {CREATED_BY: "alice"}}), None),
            (json!({"labels": {RANCHER_ACCOUNT: "u-1"}}), Some(Rancher)),
            (json!({"namespace": RANCHER_USERS_NAMESPACE}), Some(Rancher)),
            // Fleet applies a manifest, and so uses the same name again.
            (json!({"labels": {"objectset.rio.cattle.io/hash": "1"}}), None),
        ] {
            let secret: LegacySecret = serde_json::from_value(json!({"metadata": metadata})).unwrap();
            assert_eq!(secret.platform, expected, "{metadata}");
            if let Some(platform) = expected {
                assert_eq!(secret.creator.unwrap().tool, platform.to_string());
            }
        }
    }
}
