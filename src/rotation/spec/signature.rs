//! Who gave a rotation's access, and who suspended it.
//!
//! Each is an [`Attribution`] whose id begins with the rotation's UID. The policy `tokenrotor-requesters` does not
//! check a rotation as it is created, but nobody knows its UID before that. So an annotation that has the UID
//! was written by an update, which the policy has checked.

use std::{collections::BTreeMap, fmt};

use super::{attribution::Attribution, rotation::Rotation};
use crate::{
    api::{Signature, TokenRotationStatus, rules::RESERVED_PREFIX},
    time::{Time, parse_stamp, stamp},
};

/// Twice what a UID and a time take.
const MAX_ID: usize = 128;

/// A change of the spec that can be signed.
#[derive(Clone, Copy, Debug, Eq, Hash, Ord, PartialEq, PartialOrd)]
pub enum Act {
    /// Its id goes on with the end that was given, if any.
    Grant,
    /// Its id goes on with the generation that was suspended.
    Suspend,
}

impl Act {
    pub const BOTH: [Self; 2] = [Self::Grant, Self::Suspend];

    pub fn annotation(self) -> String {
        format!("{RESERVED_PREFIX}{self}-requester")
    }

    /// The id of this change to the rotation as it is now.
    pub fn id(self, rotation: &Rotation) -> String {
        match self {
            Self::Grant => Self::grant_id(&rotation.uid, rotation.asked_end),
            Self::Suspend => format!("{}/{}", rotation.uid, rotation.generation),
        }
    }

    /// A manifest has no UID, so its signature is never verified.
    pub fn grant_id(uid: &str, end: Option<Time>) -> String {
        format!("{uid}/{}", end.map(stamp).unwrap_or_default())
    }

    pub fn published(self, status: &TokenRotationStatus) -> Option<&Signature> {
        match self {
            Self::Grant => status.granted_by.as_deref(),
            Self::Suspend => status.suspended_by.as_deref(),
        }
    }

    /// `verified` says only that the policy, if it was there, would have checked the user.
    pub(super) fn read(self, annotations: &BTreeMap<String, String>, uid: &str) -> Option<Box<Signature>> {
        let value = annotations.get(&self.annotation())?;
        let id = Some(serde_json::from_str::<Attribution>(value).ok()?.id).filter(|id| id.len() <= MAX_ID)?;
        let mut requester = Attribution::requester(value, &id)?;
        requester.verified &= id.split_once('/').is_some_and(|(signed, _)| signed == uid);
        Some(Box::new(Signature { id, requester }))
    }
}

impl fmt::Display for Act {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Grant => "grant",
            Self::Suspend => "suspend",
        })
    }
}

impl Signature {
    /// Whether the two are alike, whether or not they were verified.
    pub(crate) fn says_the_same_as(&self, other: &Self) -> bool {
        let (one, two) = (&self.requester, &other.requester);
        (&self.id, &one.user, &one.reason) == (&other.id, &two.user, &two.reason)
    }
}

impl Rotation {
    /// The signature for the status. It is judged when it is first seen, by whether the policy is in force then.
    pub fn signature(&self, act: Act, is_policy_in_force: bool) -> Option<Box<Signature>> {
        let published = act.published(&self.status);
        let is_new = |written: &&Signature| published.is_none_or(|it| !it.says_the_same_as(written));
        let new = self.signatures.get(&act).map(|written| &**written).filter(is_new);
        let mut signature = new.or(published)?.clone();
        signature.requester.verified &= new.is_none() || is_policy_in_force;
        let (_, signed) = signature.id.split_once('/')?;
        match act {
            Act::Grant => {
                let is_within = |given| self.asked_end.is_some_and(|end| end <= given);
                // Whoever moves the end later again, after it was moved earlier, gives that access anew.
                let is_prolonged =
                    new.is_none() && self.status.ends_at.is_some_and(|before| !is_within(before));
                signature.requester.verified &=
                    signed.is_empty() || (parse_stamp(signed).is_some_and(is_within) && !is_prolonged);
            }
            // An annotation that is left from an earlier suspension says nothing of this one.
            Act::Suspend => {
                let is_recent = signed.parse().is_ok_and(|before: i64| self.generation - 1 <= before);
                if !self.is_suspended() || (new.is_some() && !is_recent) {
                    return None;
                }
            }
        }
        Some(Box::new(signature))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    const END: &str = "2030-01-04T00:00:00Z";

    fn signed(act: Act, id: &str, generation: i64, mut spec: Value) -> Rotation {
        let value = Attribution { user: Some("alice".into()), id: id.into(), reason: None }.encode();
        let metadata = json!({
            "namespace": "ci", "name": "bob", "uid": "u", "generation": generation,
            "annotations": {act.annotation(): value},
        });
        spec["serviceAccountName"] = json!("bob");
        serde_json::from_value(json!({"metadata": metadata, "spec": spec})).unwrap()
    }

    fn shown(rotation: &Rotation, act: Act, is_policy_in_force: bool) -> String {
        rotation.signature(act, is_policy_in_force).map_or("nobody".into(), |it| it.requester.to_string())
    }

    #[test]
    fn a_grant_is_verified_only_for_this_object_and_up_to_the_end_that_was_signed() {
        for (uid, end, is_policy_in_force, expected) in [
            ("u", Some(END), true, "alice"),
            ("u", Some("2030-01-02T00:00:00Z"), true, "alice"),
            ("u", Some("2030-01-05T00:00:00Z"), true, "alice (unverified)"),
            ("u", None, true, "alice (unverified)"),
            ("u", Some(END), false, "alice (unverified)"),
            ("restored", Some(END), true, "alice (unverified)"),
            ("", Some(END), true, "alice (unverified)"),
        ] {
            let rotation = signed(Act::Grant, &format!("{uid}/{END}"), 1, json!({"endsAt": end}));
            assert_eq!(shown(&rotation, Act::Grant, is_policy_in_force), expected, "{uid} {end:?}");
        }
    }

    #[test]
    fn access_that_is_given_again_is_not_put_down_to_its_first_giver() {
        let mut rotation =
            signed(Act::Grant, &format!("u/{END}"), 1, json!({"endsAt": "2030-01-03T00:00:00Z"}));
        rotation.status.granted_by = rotation.signature(Act::Grant, true);
        rotation.status.ends_at = parse_stamp("2030-01-02T00:00:00Z");
        assert_eq!(shown(&rotation, Act::Grant, true), "alice (unverified)");
    }

    #[test]
    fn a_signature_keeps_the_verdict_that_it_first_got() {
        for (first, expected) in [(true, "alice"), (false, "alice (unverified)")] {
            let mut rotation = signed(Act::Grant, "u/", 1, json!({}));
            rotation.status.granted_by = rotation.signature(Act::Grant, first);
            assert_eq!(shown(&rotation, Act::Grant, !first), expected);
        }
    }

    #[test]
    fn a_signature_counts_for_its_own_suspension_alone() {
        for (generation, suspend, expected) in [(5, true, "alice"), (6, false, "nobody"), (7, true, "nobody")]
        {
            let rotation = signed(Act::Suspend, "u/4", generation, json!({"suspend": suspend}));
            assert_eq!(shown(&rotation, Act::Suspend, true), expected, "{generation}");
        }
    }
}
