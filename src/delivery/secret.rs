//! A Secret as it is stored, and a change to one. Unlike k8s-openapi's type, neither prints its data.

use std::{collections::BTreeMap, fmt};

use chrono::{DateTime, Utc};
use kube::Resource;
use serde::{Deserialize, Serialize};

use crate::api::{
    TokenRotation, annotation,
    names::{HUB_ROTATION, MANAGED_BY, ObjectKey, ROLE_LABEL},
};

/// The value of a Secret's key.
#[derive(Clone, Eq, Hash, PartialEq)]
pub struct Hidden(Vec<u8>);

impl Hidden {
    pub fn new(bytes: impl Into<Vec<u8>>) -> Self {
        Self(bytes.into())
    }

    pub fn expose(&self) -> &[u8] {
        &self.0
    }
}

impl fmt::Debug for Hidden {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("..")
    }
}

#[derive(Clone, Debug, Default, Eq, Hash, PartialEq)]
pub struct StoredSecret {
    pub uid: String,
    pub version: String,
    pub created_at: DateTime<Utc>,
    pub is_opaque: bool,
    pub is_legacy_token: bool,
    pub is_immutable: bool,
    /// Present if the Secret is being deleted: the finalizers that hold it.
    pub held_by: Option<Vec<String>>,
    pub owners: Vec<OwnerReference>,
    pub labels: BTreeMap<String, String>,
    pub annotations: BTreeMap<String, String>,
    pub data: BTreeMap<String, Hidden>,
}

/// Unlike k8s-openapi's, it can be compared and hashed.
#[derive(Clone, Debug, Default, Deserialize, Eq, Hash, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct OwnerReference {
    pub api_version: String,
    pub kind: String,
    pub name: String,
    pub uid: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub controller: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub block_owner_deletion: Option<bool>,
}

impl StoredSecret {
    pub fn annotation(&self, key: &str) -> Option<&str> {
        self.annotations.get(key).map(|value| value.trim())
    }

    /// Absent if the value is blank, or is not text.
    pub fn text(&self, key: &str) -> Option<&str> {
        str::from_utf8(self.data.get(key)?.expose()).ok().filter(|text| !text.trim().is_empty())
    }

    /// The rotation that created it.
    pub fn creator(&self) -> Option<ObjectKey> {
        ObjectKey::parse(self.annotation(annotation::ROTATION)?)
    }
}

/// The rotation for which a Secret is written.
#[derive(Clone, Debug, Eq, Hash, PartialEq)]
pub struct Owner {
    pub key: ObjectKey,
    /// Absent if the rotation is not applied yet.
    pub uid: Option<String>,
    /// Its Secrets get an ownerReference, so that the garbage collector takes them with it.
    pub is_referenced: bool,
    /// The `<hub>/<namespace>/<name>` on its markers in a remote cluster.
    pub name_on_remote: Option<String>,
    /// The labels for each Secret that is created for the rotation.
    pub labels: BTreeMap<String, String>,
}

impl Owner {
    pub fn new(key: ObjectKey, uid: impl Into<String>) -> Self {
        Self { uid: Some(uid.into()), ..Self::unapplied(key) }
    }

    pub fn unapplied(key: ObjectKey) -> Self {
        Self { key, uid: None, is_referenced: true, name_on_remote: None, labels: BTreeMap::new() }
    }

    /// The annotation survives a restore from backup, which changes UIDs. The ownerReference
    /// survives a tool that strips annotations.
    pub fn owns(&self, secret: &StoredSecret) -> bool {
        match secret.creator() {
            Some(creator) => creator == self.key,
            None => self.is_among(&secret.owners),
        }
    }

    pub(super) fn is(&self, reference: &OwnerReference) -> bool {
        self.uid.as_ref() == Some(&reference.uid)
    }

    fn is_among(&self, owners: &[OwnerReference]) -> bool {
        owners.iter().any(|owner| self.is(owner))
    }

    /// `owners` with this rotation in place of any earlier rotation. `None` if no change is needed.
    fn added_to(&self, owners: &[OwnerReference]) -> Option<Vec<OwnerReference>> {
        if !self.is_referenced || self.is_among(owners) {
            return None;
        }
        let kind = TokenRotation::kind(&());
        let mut owners: Vec<_> = owners.iter().filter(|owner| owner.kind != kind).cloned().collect();
        owners.push(OwnerReference {
            api_version: TokenRotation::api_version(&()).into(),
            kind: kind.into(),
            name: self.key.name.clone(),
            uid: self.uid.clone()?,
            // An object has at most one controller.
            controller: owners.iter().all(|owner| owner.controller != Some(true)).then_some(true),
            block_owner_deletion: None,
        });
        Some(owners)
    }
}

/// What a Secret is for: the value of [`ROLE_LABEL`].
#[derive(Clone, Copy, Debug)]
pub enum SecretRole {
    Marker,
    Ledger,
    Target,
}

/// Entries to set, and with `None` to remove. Everything else in the Secret stays.
#[derive(Clone, Debug, Default, Eq, Hash, PartialEq)]
pub struct SecretPatch {
    /// All of its owners, if they change.
    pub owners: Option<Vec<OwnerReference>>,
    pub immutable: bool,
    pub labels: BTreeMap<String, Option<String>>,
    pub annotations: BTreeMap<String, Option<String>>,
    pub data: BTreeMap<String, Option<Hidden>>,
}

impl SecretPatch {
    /// The marks of a Secret that the operator writes to and does not own.
    pub fn for_role(role: SecretRole) -> Self {
        let role = match role {
            SecretRole::Marker => "marker",
            SecretRole::Ledger => "ledger",
            SecretRole::Target => "target",
        };
        Self { labels: [(ROLE_LABEL.to_owned(), Some(role.to_owned()))].into(), ..Self::default() }
    }

    /// Adds the rotation's `secretLabels`.
    pub fn labelled_for(mut self, owner: &Owner) -> Self {
        self.labels.extend(owner.labels.iter().map(|(key, value)| (key.clone(), Some(value.clone()))));
        self
    }

    /// The marks of a rotation's own Secret. The rotation's own labels are never copied: a GitOps tool
    /// that took a marker for its own and pruned it would revoke a token.
    pub fn owned_by(owner: &Owner, role: SecretRole) -> Self {
        Self::also_owned_by(owner, role, &[])
    }

    /// A marker on a remote cluster. It lacks the marks by which a tokenrotor there knows its own, and goes
    /// with the ServiceAccount, since no rotation there can own it.
    pub fn remote_marker(rotation: &str, account_name: &str, account_uid: &str) -> Self {
        let mut patch = Self { immutable: true, ..Self::for_role(SecretRole::Marker) };
        patch.labels.insert(MANAGED_BY.0.to_owned(), Some(MANAGED_BY.1.to_owned()));
        patch.annotations.insert(HUB_ROTATION.to_owned(), Some(rotation.to_owned()));
        patch.owners = Some(vec![OwnerReference {
            api_version: "v1".to_owned(),
            kind: "ServiceAccount".to_owned(),
            name: account_name.to_owned(),
            uid: account_uid.to_owned(),
            ..OwnerReference::default()
        }]);
        patch
    }

    /// The marks of a rotation's own Secret that exists and has these owners, which stay.
    pub fn also_owned_by(owner: &Owner, role: SecretRole, owners: &[OwnerReference]) -> Self {
        let mut patch = Self::for_role(role).labelled_for(owner);
        patch.labels.insert(MANAGED_BY.0.to_owned(), Some(MANAGED_BY.1.to_owned()));
        patch.annotations.insert(annotation::ROTATION.to_owned(), Some(owner.key.to_string()));
        patch.owners = owner.added_to(owners);
        patch.immutable = matches!(role, SecretRole::Marker);
        patch
    }

    pub fn changes(&self, secret: &StoredSecret) -> bool {
        self.changed_fields(secret).next().is_some()
    }

    /// The fields of `secret` that it would change, such as `data["token"]`.
    pub fn changed_fields<'a>(&'a self, secret: &'a StoredSecret) -> impl Iterator<Item = String> {
        let lacks_an_owner = self.owners.iter().flatten().any(|owner| !secret.owners.contains(owner));
        (differing(&self.data, &secret.data).map(|key| format!("data[{key:?}]")))
            .chain(differing(&self.labels, &secret.labels).map(|key| format!("metadata.labels[{key:?}]")))
            .chain(
                differing(&self.annotations, &secret.annotations)
                    .map(|key| format!("metadata.annotations[{key:?}]")),
            )
            .chain(lacks_an_owner.then(|| "metadata.ownerReferences".to_owned()))
    }

    pub fn changes_data(&self, secret: &StoredSecret) -> bool {
        differing(&self.data, &secret.data).next().is_some()
    }

    /// What the API server would store.
    pub fn applied_to(&self, mut secret: StoredSecret) -> StoredSecret {
        fn merge<V: Clone>(changes: &BTreeMap<String, Option<V>>, entries: &mut BTreeMap<String, V>) {
            for (key, value) in changes {
                match value {
                    Some(value) => entries.insert(key.clone(), value.clone()),
                    None => entries.remove(key),
                };
            }
        }
        merge(&self.labels, &mut secret.labels);
        merge(&self.annotations, &mut secret.annotations);
        merge(&self.data, &mut secret.data);
        secret.is_immutable |= self.immutable;
        if let Some(owners) = &self.owners {
            secret.owners.clone_from(owners);
        }
        secret
    }
}

fn differing<'a, V: Eq>(
    changes: &'a BTreeMap<String, Option<V>>,
    entries: &BTreeMap<String, V>,
) -> impl Iterator<Item = &'a String> {
    changes.iter().filter(|(key, value)| entries.get(*key) != value.as_ref()).map(|(key, _)| key)
}
