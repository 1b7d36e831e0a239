//! Whether the Secret in a slot is a marker, and whether a token's marker is gone.

use std::ops::{Index, IndexMut};

use serde::{Deserialize, Serialize};

use super::note::Note;
use crate::{
    api::{Slot, names::HUB_ROTATION},
    delivery::{Owner, StoredSecret},
    fault::{Fault, Found},
    token::Token,
};

/// The empty Secret that a token is bound to.
#[derive(Clone, Debug, Deserialize, Eq, Hash, PartialEq, Serialize)]
pub struct Marker {
    pub slot: Slot,
    pub uid: MarkerUid,
}

/// Only a ledger that was rebuilt lacks a marker's UID. A marker that was read from its slot always has one.
#[derive(Clone, Debug, Deserialize, Eq, Hash, PartialEq, Serialize)]
#[serde(from = "String", into = "String")]
pub enum MarkerUid {
    Known(String),
    /// Whichever marker is in the slot may be the one.
    Unknown,
    /// The slot was seen with another token's marker.
    Gone,
}

impl MarkerUid {
    /// How a ledger stores the two cases without a UID.
    const STORED_UNKNOWN: &str = "";
    const STORED_GONE: &str = "lost";
}

impl From<String> for MarkerUid {
    fn from(stored: String) -> Self {
        match stored.as_str() {
            Self::STORED_UNKNOWN => Self::Unknown,
            Self::STORED_GONE => Self::Gone,
            _ => Self::Known(stored),
        }
    }
}

impl From<MarkerUid> for String {
    fn from(uid: MarkerUid) -> Self {
        match uid {
            MarkerUid::Known(uid) => uid,
            MarkerUid::Unknown => MarkerUid::STORED_UNKNOWN.to_owned(),
            MarkerUid::Gone => MarkerUid::STORED_GONE.to_owned(),
        }
    }
}

impl Marker {
    pub fn new(slot: Slot, uid: impl Into<String>) -> Self {
        Self { slot, uid: MarkerUid::Known(uid.into()) }
    }

    pub fn unidentified(slot: Slot) -> Self {
        Self { slot, uid: MarkerUid::Unknown }
    }

    pub fn gone(slot: Slot) -> Self {
        Self { slot, uid: MarkerUid::Gone }
    }

    pub fn is_unidentified(&self) -> bool {
        self.uid == MarkerUid::Unknown
    }

    pub fn known_uid(&self) -> Option<&str> {
        if let MarkerUid::Known(uid) = &self.uid { Some(uid) } else { None }
    }

    pub fn has_uid(&self, uid: &str) -> bool {
        self.known_uid() == Some(uid)
    }

    /// Whether the token's claims name this marker.
    pub fn binds(&self, token: &Token) -> bool {
        marker_uid(token).is_some_and(|uid| self.has_uid(uid))
    }

    /// A deletion always names the UID, so that it cannot hit a later marker in the slot.
    pub fn uid_to_delete(&self) -> Result<&str, Fault> {
        self.known_uid().ok_or_else(|| {
            Fault::unanswered(format!("the UID of the marker in slot {} is not known", self.slot))
        })
    }

    /// Whether this may be the Secret with `uid` in its slot.
    fn may_be(&self, uid: &str) -> bool {
        self.is_unidentified() || self.has_uid(uid)
    }
}

/// The UID of the marker that a token is bound to.
pub fn marker_uid(token: &Token) -> Option<&str> {
    token.claims().kubernetes.secret.as_ref().map(|secret| secret.uid.as_str())
}

#[derive(Clone, Debug, Eq, Hash, PartialEq)]
pub enum SlotState {
    Free,
    /// One of this rotation's markers.
    Marked {
        uid: String,
        note: Box<Note>,
    },
    /// A remote marker of this rotation that its ledger did not make, as after a restore of the hub or beside
    /// a copy of it. Consumers may be using its token, so it is left alone.
    Unknown {
        uid: String,
        note: Box<Note>,
    },
    /// It has the shape of a marker, but nothing ties it to this rotation. Only a `revoke` and the
    /// rotation's deletion delete it, since a leaked token may be bound to it.
    Unclaimed {
        uid: String,
    },
    /// A marker that is deleted but kept by finalizers. Its token works for another minute.
    Held {
        uid: String,
        finalizers: Vec<String>,
    },
    /// Someone's own Secret.
    Foreign,
    Unread(Fault),
}

impl SlotState {
    /// `is_known` says whether a UID is that of a marker: by the ledger, by a token, or from memory.
    pub fn new(found: Found, owner: &Owner, is_known: impl FnOnce(&str) -> bool) -> Self {
        let secret = match found {
            Ok(Some(secret)) => secret,
            Ok(None) => return Self::Free,
            Err(fault) => return Self::Unread(fault),
        };
        // After a crash before the commit, nothing has the new marker's UID, and its annotation must do.
        let (is_annotated, belongs_to_another) = match &owner.name_on_remote {
            None => (owner.owns(&secret), is_owned_by(&secret, "ServiceAccount")),
            Some(name) => {
                let signature = secret.annotation(HUB_ROTATION);
                // Two rotations of one namespace can ask for the same name on a remote.
                let is_a_rivals = signature.is_some_and(|other| other != name && home(other) == home(name));
                (signature == Some(name), is_a_rivals || is_owned_by(&secret, "TokenRotation"))
            }
        };
        let is_ours = is_known(&secret.uid) || (is_empty(&secret) && is_annotated);
        let has_the_shape = is_empty(&secret) && secret.is_immutable && !belongs_to_another;
        let note = Box::new(Note::of(&secret));
        let StoredSecret { uid, held_by, .. } = secret;
        match held_by {
            _ if !is_ours && !has_the_shape => Self::Foreign,
            Some(finalizers) => Self::Held { uid, finalizers },
            None if is_ours => Self::Marked { uid, note },
            None => Self::Unclaimed { uid },
        }
    }

    /// The marker, if it is this rotation's and not yet deleted.
    pub fn marker(&self, slot: Slot) -> Option<Marker> {
        match self {
            Self::Marked { uid, .. } => Some(Marker::new(slot, uid)),
            _ => None,
        }
    }

    pub fn note(&self) -> Option<&Note> {
        match self {
            Self::Marked { note, .. } | Self::Unknown { note, .. } => Some(note),
            _ => None,
        }
    }

    /// What a `revoke` or the rotation's deletion must delete.
    pub fn to_revoke(&self, slot: Slot) -> Option<Marker> {
        match self {
            Self::Marked { uid, .. } | Self::Unknown { uid, .. } | Self::Unclaimed { uid } => {
                Some(Marker::new(slot, uid))
            }
            _ => None,
        }
    }

    /// Whether the slot is known to have no marker that is still to be deleted.
    pub fn is_cleared(&self) -> bool {
        matches!(self, Self::Free | Self::Held { .. } | Self::Foreign)
    }

    /// Whether this marker of the slot is known to be deleted.
    pub fn has_lost(&self, marker: &Marker) -> bool {
        match self {
            Self::Marked { uid, .. } | Self::Unknown { uid, .. } | Self::Unclaimed { uid } => {
                !marker.may_be(uid)
            }
            _ => self.is_cleared(),
        }
    }

    /// Whether finalizers keep this marker.
    pub fn holds(&self, marker: &Marker) -> bool {
        matches!(self, Self::Held { uid, .. } if marker.may_be(uid))
    }
}

/// Both slots of a rotation.
#[derive(Clone, Debug, Eq, Hash, PartialEq)]
pub struct Slots([SlotState; 2]);

impl Slots {
    pub fn new(found: [Found; 2], owner: &Owner, is_known: impl Fn(&str) -> bool) -> Self {
        Self(found.map(|found| SlotState::new(found, owner, &is_known)))
    }

    pub fn iter(&self) -> impl Iterator<Item = (Slot, &SlotState)> {
        Slot::BOTH.into_iter().zip(&self.0)
    }

    pub fn are_cleared(&self) -> bool {
        self.0.iter().all(SlotState::is_cleared)
    }

    pub fn free(&self) -> impl Iterator<Item = Slot> {
        self.iter().filter(|(_, state)| **state == SlotState::Free).map(|(slot, _)| slot)
    }

    pub fn unknown(&self) -> impl Iterator<Item = (Marker, &Note)> {
        self.iter().filter_map(|(slot, state)| match state {
            SlotState::Unknown { uid, note } => Some((Marker::new(slot, uid), &**note)),
            _ => None,
        })
    }

    /// For a remote rotation: a marker that is not pending is unknown, unless the ledger names it.
    pub fn classify_unknown(&mut self, is_named: impl Fn(&Marker) -> bool) {
        for slot in Slot::BOTH {
            let (SlotState::Marked { uid, note } | SlotState::Unknown { uid, note }) = self[slot].clone()
            else {
                continue;
            };
            let is_known = note.pending_version.is_some() || is_named(&Marker::new(slot, &uid));
            self[slot] =
                if is_known { SlotState::Marked { uid, note } } else { SlotState::Unknown { uid, note } };
        }
    }

    /// Whether this marker is known to exist.
    pub fn have(&self, marker: &Marker) -> bool {
        matches!(&self[marker.slot], SlotState::Marked { uid, .. } if marker.has_uid(uid))
    }

    /// Whether this marker is known to be deleted.
    pub fn have_lost(&self, marker: &Marker) -> bool {
        self[marker.slot].has_lost(marker)
    }
}

impl Index<Slot> for Slots {
    type Output = SlotState;

    fn index(&self, slot: Slot) -> &SlotState {
        &self.0[slot as usize]
    }
}

impl IndexMut<Slot> for Slots {
    fn index_mut(&mut self, slot: Slot) -> &mut SlotState {
        &mut self.0[slot as usize]
    }
}

/// The `<hub>/<namespace>` of a marker's signature.
fn home(signature: &str) -> Option<&str> {
    Some(signature.rsplit_once('/')?.0)
}

pub(super) fn is_empty(secret: &StoredSecret) -> bool {
    secret.is_opaque && secret.data.is_empty()
}

/// A hub's marker is owned by its ServiceAccount, and a local one by its rotation.
fn is_owned_by(secret: &StoredSecret, kind: &str) -> bool {
    secret.owners.iter().any(|owner| owner.kind == kind)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        api::names::ObjectKey,
        delivery::{Hidden, OwnerReference, SecretPatch, SecretRole},
    };

    #[test]
    fn a_marker_is_known_by_its_uid_and_without_that_only_an_empty_secret_can_be_one() {
        let owner = Owner::new(ObjectKey::new("ci", "deployer"), "rotation");
        let blank = StoredSecret { uid: "uid".into(), is_opaque: true, ..StoredSecret::default() };
        let created = SecretPatch::owned_by(&owner, SecretRole::Marker).applied_to(blank.clone());
        let stripped = StoredSecret { is_immutable: true, ..blank.clone() };
        let account = OwnerReference { kind: "ServiceAccount".into(), ..OwnerReference::default() };
        let adopted = StoredSecret { owners: vec![account], ..stripped.clone() };
        let real = StoredSecret { data: [("key".into(), Hidden::new("x"))].into(), ..created.clone() };

        let (marked, unclaimed) = (
            SlotState::Marked { uid: "uid".into(), note: Box::default() },
            SlotState::Unclaimed { uid: "uid".into() },
        );
        for (case, secret, is_known, expected) in [
            ("as created", &created, false, &marked),
            ("stripped, with a known UID", &stripped, true, &marked),
            ("given to an account, with a known UID", &adopted, true, &marked),
            ("stripped", &stripped, false, &unclaimed),
            ("an account's", &adopted, false, &SlotState::Foreign),
            ("mutable", &blank, false, &SlotState::Foreign),
            ("with data, annotated as ours", &real, false, &SlotState::Foreign),
        ] {
            assert_eq!(&SlotState::new(Ok(Some(secret.clone())), &owner, |_| is_known), expected, "{case}");
        }
    }

    #[test]
    fn a_hub_and_a_local_operator_whose_names_collide_leave_each_others_marker_alone() {
        let local = Owner::new(ObjectKey::new("ci", "ops.argocd.prod"), "local");
        let name_on_remote = Some("ops/argocd/prod".to_owned());
        let hub = Owner { name_on_remote, ..Owner::new(ObjectKey::new("argocd", "prod"), "hub") };
        let seen_by = |owner, patch: &SecretPatch| {
            let secret = patch.applied_to(StoredSecret { is_opaque: true, ..StoredSecret::default() });
            SlotState::new(Ok(Some(secret)), owner, |_| false)
        };
        let of_the_hub = SecretPatch::remote_marker("ops/argocd/prod", "deployer", "account");
        assert_eq!(
            seen_by(&hub, &of_the_hub),
            SlotState::Marked { uid: String::new(), note: Box::default() }
        );
        assert_eq!(seen_by(&local, &of_the_hub), SlotState::Foreign);
        let of_a_rival = SecretPatch::remote_marker("ops/argocd/rival", "deployer", "account");
        assert_eq!(seen_by(&hub, &of_a_rival), SlotState::Foreign);
        assert_eq!(seen_by(&hub, &SecretPatch::owned_by(&local, SecretRole::Marker)), SlotState::Foreign);
    }

    #[test]
    fn a_marker_is_stored_with_a_text_for_its_uid() {
        for (marker, stored) in [
            (Marker::new(Slot::A, "7f3c"), r#"{"slot":"a","uid":"7f3c"}"#),
            (Marker::unidentified(Slot::A), r#"{"slot":"a","uid":""}"#),
            (Marker::gone(Slot::B), r#"{"slot":"b","uid":"lost"}"#),
        ] {
            assert_eq!(serde_json::to_string(&marker).unwrap(), stored);
            assert_eq!(serde_json::from_str::<Marker>(stored).unwrap(), marker);
        }
    }

    #[test]
    fn a_marker_of_unknown_uid_is_not_lost_while_an_unclaimed_one_stands() {
        let marker = |uid: &str| Marker::new(Slot::A, uid);
        let unclaimed = SlotState::Unclaimed { uid: "uid".into() };
        assert!(!unclaimed.has_lost(&Marker::unidentified(Slot::A)));
        assert!(unclaimed.has_lost(&marker("earlier")) && unclaimed.has_lost(&Marker::gone(Slot::A)));
        assert!(!SlotState::Unread(Fault::unanswered("")).has_lost(&marker("uid")));
    }
}
