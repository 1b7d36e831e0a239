//! Whether a Secret may be written.

use super::{Owner, StoredSecret};
use crate::api::{
    annotation,
    names::{ObjectKey, TOMBSTONE_LABEL},
};

/// On what terms a target is written.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Ownership {
    /// The operator creates it, and deletes it.
    Own,
    /// It is someone else's: only the format's entries are written, and removed again.
    Consenting,
}

/// Why a target is not written.
#[derive(Clone, Debug, Eq, PartialEq)]
pub enum Refusal {
    /// It is in another namespace, and does not exist or does not consent. The two are not told apart,
    /// since the rotation's owner may have no right to know.
    Elsewhere,
    NoConsent,
    NotOpaque,
    LegacyToken,
    /// It keeps a retired legacy token dead.
    Tombstone,
    TakenBy(ObjectKey),
}

pub fn ownership(
    owner: &Owner,
    key: &ObjectKey,
    secret: Option<&StoredSecret>,
) -> Result<Ownership, Refusal> {
    let is_near = key.namespace == owner.key.namespace;
    let accepted = secret.and_then(|secret| ObjectKey::parse(secret.annotation(annotation::ACCEPT_FROM)?));
    if !is_near && accepted.as_ref() != Some(&owner.key) {
        return Err(Refusal::Elsewhere);
    }
    let Some(secret) = secret else { return Ok(Ownership::Own) };
    if secret.is_legacy_token {
        return Err(Refusal::LegacyToken);
    }
    if secret.is_immutable && secret.labels.contains_key(TOMBSTONE_LABEL) {
        return Err(Refusal::Tombstone);
    }
    if !secret.is_opaque {
        return Err(Refusal::NotOpaque);
    }
    if is_near && owner.owns(secret) {
        return Ok(Ownership::Own);
    }
    // A copy in another namespace, as replicators make them, keeps its original's annotation.
    let creator = secret.creator().filter(|creator| creator.namespace == key.namespace);
    match (creator, accepted) {
        (None, Some(accepted)) if accepted == owner.key => Ok(Ownership::Consenting),
        (Some(other), _) | (None, Some(other)) => Err(Refusal::TakenBy(other)),
        (None, None) => Err(Refusal::NoConsent),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::delivery::{OwnerReference, SecretPatch, SecretRole};

    fn owner() -> Owner {
        Owner::new(ObjectKey::new("ci", "deployer"), "uid")
    }

    fn annotated(key: &str, value: &str) -> StoredSecret {
        StoredSecret {
            is_opaque: true,
            annotations: [(key.into(), value.into())].into(),
            ..Default::default()
        }
    }

    #[test]
    fn a_secret_is_written_only_if_it_is_ours_or_consents() {
        use {Ownership::*, Refusal::*, annotation::*};
        let other = || Err(TakenBy(ObjectKey::new("ci", "other")));
        let typed = StoredSecret { is_opaque: false, ..annotated(ACCEPT_FROM, "ci/deployer") };
        let stripped = StoredSecret {
            owners: vec![OwnerReference { uid: "uid".into(), ..Default::default() }],
            ..annotated("a", "b")
        };
        let mut both = annotated(ROTATION, "ci/other");
        both.annotations.insert(ACCEPT_FROM.into(), "ci/deployer".into());
        for (namespace, secret, expected) in [
            ("ci", None, Ok(Own)),
            ("cd", None, Err(Elsewhere)),
            ("ci", Some(annotated(ROTATION, "ci/deployer")), Ok(Own)),
            ("ci", Some(stripped), Ok(Own)),
            ("cd", Some(annotated(ROTATION, "ci/deployer")), Err(Elsewhere)),
            ("ci", Some(annotated("a", "b")), Err(NoConsent)),
            ("cd", Some(annotated(ACCEPT_FROM, " ci/deployer\n")), Ok(Consenting)),
            ("cd", Some(annotated(ACCEPT_FROM, "*")), Err(Elsewhere)),
            ("cd", Some(StoredSecret::default()), Err(Elsewhere)),
            ("cd", Some(annotated(ROTATION, "cd/other")), Err(Elsewhere)),
            ("cd", Some(annotated(ACCEPT_FROM, "ci/other")), Err(Elsewhere)),
            ("ci", Some(annotated(ACCEPT_FROM, "ci/other")), other()),
            ("ci", Some(both), other()),
            ("cd", Some(typed), Err(NotOpaque)),
        ] {
            let key = ObjectKey::new(namespace, "t");
            assert_eq!(ownership(&owner(), &key, secret.as_ref()), expected, "{key} {secret:?}");
        }
    }

    #[test]
    fn a_rotation_that_is_not_applied_owns_nothing_by_reference() {
        let owner = Owner::unapplied(owner().key);
        assert!(!owner.owns(&StoredSecret { owners: vec![OwnerReference::default()], ..Default::default() }));
        assert_eq!(SecretPatch::owned_by(&owner, SecretRole::Target).owners, None);
    }
}
