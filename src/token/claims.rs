//! What a ServiceAccount token says about itself.

use std::collections::BTreeMap;

use serde::Deserialize;

/// The attestation that names the API group a webhook-bound token speaks for.
pub const API_GROUPS_ATTESTATION: &str = "admissionReviewAPIGroups";

/// The payload of a ServiceAccount token.
#[derive(Clone, Debug, Default, Deserialize, Eq, Hash, PartialEq)]
pub struct Claims {
    #[serde(default)]
    pub iss: String,
    pub sub: String,
    #[serde(default)]
    pub aud: Vec<String>,
    pub iat: Option<i64>,
    pub nbf: Option<i64>,
    /// Absent from legacy tokens, which never expire.
    pub exp: Option<i64>,
    /// Absent before Kubernetes 1.30.
    pub jti: Option<String>,
    #[serde(default, rename = "kubernetes.io")]
    pub kubernetes: KubernetesClaims,
    /// The Secret that holds a legacy token.
    #[serde(rename = "kubernetes.io/serviceaccount/secret.name")]
    pub legacy_secret: Option<String>,
    #[serde(rename = "kubernetes.io/serviceaccount/service-account.uid")]
    pub legacy_account_uid: Option<String>,
}

/// The objects that a token is bound to: it dies with any of them.
#[derive(Clone, Debug, Default, Deserialize, Eq, Hash, PartialEq)]
pub struct KubernetesClaims {
    #[serde(default)]
    pub namespace: String,
    pub serviceaccount: Option<BoundObject>,
    pub secret: Option<BoundObject>,
    pub pod: Option<BoundObject>,
    pub node: Option<BoundObject>,
    pub validatingwebhookconfiguration: Option<BoundObject>,
    pub mutatingwebhookconfiguration: Option<BoundObject>,
    #[serde(default)]
    pub attestations: BTreeMap<String, Vec<String>>,
}

/// One incarnation of an object: the same name with another UID is another object.
#[derive(Clone, Debug, Deserialize, Eq, Hash, PartialEq)]
pub struct BoundObject {
    pub name: String,
    #[serde(default)]
    pub uid: String,
}

impl Claims {
    /// The namespace and name of the ServiceAccount, if the subject is one.
    #[cfg(feature = "operator")]
    pub fn account(&self) -> Option<(&str, &str)> {
        self.sub.strip_prefix("system:serviceaccount:")?.split_once(':')
    }

    /// The token's name in the API server's audit log.
    pub fn credential_id(&self) -> Option<String> {
        self.jti.as_ref().map(|jti| format!("JTI={jti}"))
    }

    /// The one API group that the token attests, which may be `*`.
    pub fn attested_group(&self) -> Option<&str> {
        match self.kubernetes.attestations.get(API_GROUPS_ATTESTATION)?.as_slice() {
            [group] => Some(group),
            _ => None,
        }
    }
}

/// The user that a ServiceAccount's tokens authenticate as.
pub fn username(namespace: &str, service_account: &str) -> String {
    format!("system:serviceaccount:{namespace}:{service_account}")
}
