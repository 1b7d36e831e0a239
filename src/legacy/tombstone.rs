//! The empty Secret that takes a retired token's name, so that no manifest can bring the token back.

use std::collections::BTreeMap;

use k8s_openapi::{api::core::v1::Secret, apimachinery::pkg::apis::meta::v1::ObjectMeta};
use kube::ResourceExt;
use serde_json::{Value, json};

use super::{LegacySecret, Retirement, inherited::Inherited};
use crate::{
    api::names::{ObjectKey, TOMBSTONE_LABEL},
    time::Time,
};

/// Holds a [`Retirement`] in JSON.
const RECORD: &str = "tokenrotor.dev/retirement";
const DESCRIPTION: &str = "Keeps a retired legacy token dead. If this Secret is deleted, making the old one \
                           again brings the same token back.";
/// Annotations that keep tools from pruning the tombstone. Helm knows its objects by name, and Argo CD may know
/// them by the label `app.kubernetes.io/instance`, which the tombstone inherits.
const KEEP: [(&str, &str); 4] = [
    ("helm.sh/resource-policy", "keep"),
    ("argocd.argoproj.io/sync-options", "Prune=false,Delete=false"),
    ("argocd.argoproj.io/compare-options", "IgnoreExtraneous"),
    ("kustomize.toolkit.fluxcd.io/prune", "disabled"),
];

#[derive(Clone, Debug)]
pub struct Tombstone {
    pub key: ObjectKey,
    pub uid: String,
    pub retirement: Retirement,
}

impl Tombstone {
    /// The forms to offer to admission, in order: with the labels of the `secret` that it replaces, with its
    /// annotations too, and with neither.
    pub fn manifests(key: &ObjectKey, secret: Option<&LegacySecret>, now: Time) -> Vec<Value> {
        let retirement = Retirement::begin(secret.map(|it| it.account.name.clone()), now);
        let all = secret.map(|it| it.inherited.clone()).unwrap_or_default();
        let labels = Inherited { labels: all.labels.clone(), annotations: BTreeMap::new() };
        let mut manifests =
            Vec::from([labels, all, Inherited::default()].map(|it| Self::manifest(key, &retirement, it)));
        manifests.dedup();
        manifests
    }

    fn manifest(key: &ObjectKey, retirement: &Retirement, inherited: Inherited) -> Value {
        let (Inherited { mut labels, mut annotations }, record) = (inherited, json!(retirement).to_string());
        let own =
            KEEP.into_iter().chain([("kubernetes.io/description", DESCRIPTION), (RECORD, record.as_str())]);
        annotations.extend(own.map(|(key, value)| (key.to_owned(), value.to_owned())));
        labels.insert(TOMBSTONE_LABEL.to_owned(), "true".to_owned());
        let metadata = ObjectMeta {
            namespace: Some(key.namespace.clone()),
            name: Some(key.name.clone()),
            labels: Some(labels),
            annotations: Some(annotations),
            ..ObjectMeta::default()
        };
        json!(Secret {
            metadata,
            type_: Some("Opaque".to_owned()),
            immutable: Some(true),
            ..Secret::default()
        })
    }

    pub(super) fn read(secret: &Secret) -> Option<Self> {
        let holds_the_name = secret.immutable == Some(true)
            && secret.data.as_ref().is_none_or(|data| data.is_empty())
            && secret.metadata.deletion_timestamp.is_none();
        let record = secret.annotations().get(RECORD).filter(|_| holds_the_name)?;
        Some(Self {
            retirement: serde_json::from_str(record).ok()?,
            key: ObjectKey::new(secret.namespace()?, secret.name_any()),
            uid: secret.uid()?,
        })
    }

    /// Stores the retirement as it is now. It fails on another Secret of the same name.
    pub fn patch(&self) -> Value {
        json!({"metadata": {"uid": self.uid, "annotations": {RECORD: json!(self.retirement).to_string()}}})
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::legacy::Remains;

    #[test]
    fn a_tombstone_of_the_first_release_is_read() {
        let record = json!({
            "serviceAccount": "deployer", "outcome": "Revoked", "retiredAt": "2030-01-01T08:00:00Z",
            "lastAcceptedAt": null, "rejectedAt": "2030-01-01T08:00:12Z", "probes": 1,
        });
        let metadata = json!({"namespace": "ci", "name": "old", "uid": "u", "annotations": {RECORD: record.to_string()}});
        let secret = serde_json::from_value(json!({"metadata": metadata, "immutable": true})).unwrap();
        let retirement = Tombstone::read(&secret).unwrap().retirement;
        assert!(retirement.is_proven() && retirement.remains == Remains::Tombstone);
    }
}
