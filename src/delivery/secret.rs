//! A Secret as it is stored, and a change to one. Unlike k8s-openapi's type, neither prints its data.

use std::{collections::BTreeMap, fmt};

use crate::api::{
    annotation,
    names::{MANAGED_BY, ObjectKey, ROLE_LABEL},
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
    pub is_opaque: bool,
    pub is_immutable: bool,
    /// Deleted, and kept in being by these finalizers.
    pub held_by: Option<Vec<String>>,
    pub owner_uids: Vec<String>,
    pub labels: BTreeMap<String, String>,
    pub annotations: BTreeMap<String, String>,
    pub data: BTreeMap<String, Hidden>,
}

impl StoredSecret {
    pub fn annotation(&self, key: &str) -> Option<&str> {
        self.annotations.get(key).map(|value| value.trim())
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
    pub uid: String,
}

impl Owner {
    /// The annotation survives a restore from backup, which changes UIDs. The ownerReference
    /// survives a tool that strips annotations.
    pub fn owns(&self, secret: &StoredSecret) -> bool {
        match secret.creator() {
            Some(creator) => creator == self.key,
            None => secret.owner_uids.contains(&self.uid),
        }
    }
}

/// What a Secret is for: the value of [`ROLE_LABEL`].
#[derive(Clone, Copy, Debug)]
pub enum Role {
    Marker,
    Ledger,
    Target,
}

/// Entries to set, and with `None` to remove. Everything else in the Secret stays.
#[derive(Clone, Debug, Default, Eq, Hash, PartialEq)]
pub struct SecretPatch {
    pub owner: Option<Owner>,
    pub immutable: bool,
    pub labels: BTreeMap<String, Option<String>>,
    pub annotations: BTreeMap<String, Option<String>>,
    pub data: BTreeMap<String, Option<Hidden>>,
}

impl SecretPatch {
    /// The marks of a Secret that the operator writes to and does not own.
    pub fn for_role(role: Role) -> Self {
        let role = match role {
            Role::Marker => "marker",
            Role::Ledger => "ledger",
            Role::Target => "target",
        };
        Self { labels: [(ROLE_LABEL.to_owned(), Some(role.to_owned()))].into(), ..Self::default() }
    }

    /// The marks of a rotation's own Secret. The rotation's labels are never copied: a GitOps tool
    /// that took a marker for its own and pruned it would revoke a token.
    pub fn owned_by(owner: &Owner, role: Role) -> Self {
        let mut patch = Self::for_role(role);
        patch.labels.insert(MANAGED_BY.0.to_owned(), Some(MANAGED_BY.1.to_owned()));
        patch.annotations.insert(annotation::ROTATION.to_owned(), Some(owner.key.to_string()));
        patch.owner = Some(owner.clone());
        patch.immutable = matches!(role, Role::Marker);
        patch
    }

    pub fn changes(&self, secret: &StoredSecret) -> bool {
        self.changes_data(secret)
            || differs(&self.labels, &secret.labels)
            || differs(&self.annotations, &secret.annotations)
            || self.owner.as_ref().is_some_and(|owner| !secret.owner_uids.contains(&owner.uid))
    }

    pub fn changes_data(&self, secret: &StoredSecret) -> bool {
        differs(&self.data, &secret.data)
    }

    /// What the API server would store.
    #[cfg(test)]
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
        if let Some(owner) = &self.owner {
            secret.owner_uids = vec![owner.uid.clone()];
        }
        secret
    }
}

fn differs<V: Eq>(changes: &BTreeMap<String, Option<V>>, entries: &BTreeMap<String, V>) -> bool {
    changes.iter().any(|(key, value)| entries.get(key) != value.as_ref())
}
