//! The empty Secret by which a deleted set tells whether its rotations are to stay.
//!
//! `--cascade=orphan` marks the set only for a moment, which an operator that is down misses. But the garbage
//! collector also takes the set off the owners of its dependents, and that lasts. The rotations cannot be those
//! dependents: after a restore that gives the set a new UID, the garbage collector would delete them.

use kube::Resource;

use super::{
    spec::Set,
    status::{Obstacle, Reason},
};
use crate::{
    api::{
        TokenRotationSet,
        names::{MANAGED_BY, SET_KIND},
        rules::CLUSTER_PLACEHOLDER,
    },
    delivery::{OwnerReference, SecretPatch, StoredSecret},
};

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Anchor {
    Owned,
    /// The set was taken off its owners, or was never among them.
    Released,
    /// `--cascade=foreground` deletes it before the set goes.
    Missing,
}

impl Anchor {
    /// Fails for someone's own Secret of that name.
    pub fn of(set: &Set, stored: Option<&StoredSecret>) -> Result<Self, Obstacle> {
        match stored {
            None => Ok(Self::Missing),
            Some(secret) if !secret.is_immutable || !secret.data.is_empty() => Err(Reason::NameTaken
                .because(format!(
                    "the set needs the name of Secret {}: rename one of the two",
                    set.key.anchor()
                ))),
            Some(secret) if secret.owners.iter().any(|owner| owner.uid == set.uid) => Ok(Self::Owned),
            Some(_) => Ok(Self::Released),
        }
    }

    /// Makes the Secret, or gives it to this set.
    pub fn patch(set: &Set) -> SecretPatch {
        // A policy that demands labels of the rotations' Secrets demands them of this one too.
        let asked = set.spec.iter().flat_map(|spec| &spec.template.spec.secret_labels);
        let asked = asked.map(|(key, value)| (key.clone(), Some(value.replace(CLUSTER_PLACEHOLDER, "all"))));
        let owner = OwnerReference {
            api_version: TokenRotationSet::api_version(&()).into_owned(),
            kind: SET_KIND.to_owned(),
            name: set.key.name.clone(),
            uid: set.uid.clone(),
            controller: Some(true),
            block_owner_deletion: None,
        };
        SecretPatch {
            owners: Some(vec![owner]),
            immutable: true,
            labels: asked.chain([(MANAGED_BY.0.to_owned(), Some(MANAGED_BY.1.to_owned()))]).collect(),
            ..SecretPatch::default()
        }
    }
}
