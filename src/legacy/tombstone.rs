//! The empty Secret that takes a retired token's name, so that no manifest can bring the token back.

use k8s_openapi::api::core::v1::Secret;
use k8s_openapi::{api::core::v1, apimachinery::pkg::apis::meta::v1::ObjectMeta};
use kube::ResourceExt;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::{
    api::{
        Outcome,
        names::{ObjectKey, TOMBSTONE_LABEL},
    },
    time::Time,
};

/// Holds a [`Retirement`] in JSON.
const RECORD: &str = "tokenrotor.dev/retirement";
const DESCRIPTION: &str = "Keeps a retired legacy token dead. If this Secret is deleted, making the old one \
                           again brings the same token back.";

#[derive(Clone, Debug)]
pub struct Tombstone {
    pub key: ObjectKey,
    pub uid: String,
    pub retirement: Retirement,
}

/// What is known of a retired token.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Retirement {
    /// Absent if the Secret was gone already.
    pub service_account: Option<String>,
    pub outcome: Outcome,
    /// When the tombstone was made.
    pub retired_at: Time,
    pub last_accepted_at: Option<Time>,
    pub rejected_at: Option<Time>,
    pub probes: Option<i32>,
}

impl Retirement {
    pub fn begin(service_account: Option<String>, now: Time) -> Self {
        Self {
            service_account,
            outcome: Outcome::Revoking,
            retired_at: now,
            last_accepted_at: None,
            rejected_at: None,
            probes: None,
        }
    }

    pub fn is_proven(&self) -> bool {
        self.outcome == Outcome::Revoked && self.rejected_at.is_some()
    }
}

impl Tombstone {
    /// A tool that made the old Secret must not prune it. So it has none of that one's labels, by which Argo CD
    /// and Flux know theirs, and it tells Helm, which goes by the name, to keep it.
    pub fn manifest(ObjectKey { namespace, name }: &ObjectKey, retirement: &Retirement) -> Value {
        let annotations = [
            ("kubernetes.io/description", DESCRIPTION.to_owned()),
            ("helm.sh/resource-policy", "keep".to_owned()),
            (RECORD, json!(retirement).to_string()),
        ];
        let metadata = ObjectMeta {
            namespace: Some(namespace.clone()),
            name: Some(name.clone()),
            labels: Some([(TOMBSTONE_LABEL.to_owned(), "true".to_owned())].into()),
            annotations: Some(annotations.map(|(key, value)| (key.to_owned(), value)).into()),
            ..ObjectMeta::default()
        };
        json!(v1::Secret {
            metadata,
            type_: Some("Opaque".to_owned()),
            immutable: Some(true),
            ..v1::Secret::default()
        })
    }

    pub(super) fn read(secret: &Secret) -> Option<Self> {
        let holds_the_name = secret.immutable == Some(true)
            && secret.data.as_ref().is_none_or(|data| data.is_empty())
            && secret.metadata.deletion_timestamp.is_none();
        Some(Self {
            retirement: serde_json::from_str(secret.annotations().get(RECORD).filter(|_| holds_the_name)?)
                .ok()?,
            key: ObjectKey::new(secret.namespace()?, secret.name_any()),
            uid: secret.uid()?,
        })
    }

    /// Stores the retirement as it is now. It fails on another Secret of the same name.
    pub fn patch(&self) -> Value {
        json!({"metadata": {"uid": self.uid, "annotations": {RECORD: json!(self.retirement).to_string()}}})
    }
}
