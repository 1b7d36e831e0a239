//! What a found token is, from what was read and asked.

use super::{bound::Presence, place::Role};
use crate::{
    api::Requester,
    evidence::{Verdict, is_proven},
};

#[derive(Clone, Debug, Eq, PartialEq)]
pub enum TokenClass {
    Current,
    Previous,
    /// The current or previous credential of a hub for a remote.
    HubCredential,
    Legacy,
    /// It is bound to the marker of a `tokenrotor exec`, which says who ran that.
    Exec(Requester),
    /// It works, and only the end of an object that is not ours ends it.
    Unmanaged,
    /// It was retired, has expired, or has lost an object that it needs. That is not yet proof.
    Ended,
    /// No cluster at hand is its own.
    Foreign,
    /// It is not the token that its claims describe.
    Forged,
    /// The caller lacks the rights or the access to tell whether it is genuine.
    Unchecked,
    /// A call failed.
    Failed {
        cause: String,
        hint: Option<String>,
    },
}

#[derive(Clone, Copy)]
pub struct Facts<'a> {
    /// By its credential ID.
    pub role: Option<&'a Role>,
    pub feeds_hub: bool,
    pub has_issuer: bool,
    pub account: &'a Presence,
    pub binding: &'a Presence,
    /// Whether it equals the stored token with its claims, if that could be read.
    pub is_stored: Option<bool>,
    pub verdict: Option<Verdict>,
    pub has_expired: bool,
}

impl TokenClass {
    pub fn of(facts: &Facts<'_>) -> Self {
        let is_genuine = facts.is_stored == Some(true) || facts.verdict == Some(Verdict::Accepted);
        match (facts.role, facts.binding) {
            (None, _) if !facts.has_issuer && facts.account.is_gone() => Self::Foreign,
            (None, _) if !facts.has_issuer => Self::Unchecked,
            // An altered UID would make a copy of a live token look ended.
            (Some(_), _) if !is_genuine && facts.is_stored == Some(false) => Self::Forged,
            _ if facts.has_ended() => Self::Ended,
            // A rejection alone does not make it dead: the real token, of which this is a damaged copy, may work.
            _ if !is_genuine && facts.is_contradicted() => Self::Forged,
            _ if !is_genuine => Self::Unchecked,
            (Some(Role::Current { .. } | Role::Previous { .. }), _) if facts.feeds_hub => Self::HubCredential,
            (Some(Role::Current { has_marker: true }), _) => Self::Current,
            (Some(Role::Previous { has_marker: true }), _) => Self::Previous,
            (_, Presence::Legacy(_)) => Self::Legacy,
            _ => Self::Unmanaged,
        }
    }

    /// For programs.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Current => "Current",
            Self::Previous => "Previous",
            Self::HubCredential => "HubCredential",
            Self::Legacy => "Legacy",
            Self::Exec(_) => "Exec",
            Self::Unmanaged => "Unmanaged",
            Self::Ended => "Ended",
            Self::Foreign => "Foreign",
            Self::Forged => "Forged",
            Self::Unchecked | Self::Failed { .. } => "Unchecked",
        }
    }
}

impl Facts<'_> {
    fn has_ended(&self) -> bool {
        let has_lost_an_object = self.has_issuer && (self.account.is_gone() || self.binding.is_gone());
        // A restore of etcd brings a retired token's marker back, and some tokens never had one.
        let is_retired = matches!(self.role, Some(Role::Retired(record))
            if !self.has_issuer || is_proven(record) && !self.binding.stands() && self.verdict != Some(Verdict::Accepted));
        self.has_expired || has_lost_an_object || is_retired
    }

    fn is_contradicted(&self) -> bool {
        let should_work = self.account.stands() && !matches!(self.binding, Presence::Unknown);
        self.is_stored == Some(false) || should_work && self.verdict == Some(Verdict::Rejected)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    const CURRENT: Facts<'_> = Facts {
        role: Some(&Role::Current { has_marker: true }),
        feeds_hub: false,
        has_issuer: true,
        account: &Presence::Stands,
        binding: &Presence::Stands,
        is_stored: Some(true),
        verdict: Some(Verdict::Accepted),
        has_expired: false,
    };

    #[test]
    fn only_a_token_that_is_stored_or_accepted_is_acted_on() {
        let rejected = Some(Verdict::Rejected);
        for (facts, expected) in [
            (
                Facts { verdict: None, has_issuer: false, account: &Presence::Gone, ..CURRENT },
                TokenClass::Current,
            ),
            // An ECDSA signature can be changed into another valid one.
            (Facts { is_stored: Some(false), ..CURRENT }, TokenClass::Current),
            (Facts { is_stored: Some(false), verdict: None, ..CURRENT }, TokenClass::Forged),
            (Facts { is_stored: None, verdict: rejected, ..CURRENT }, TokenClass::Forged),
            (Facts { is_stored: None, verdict: Some(Verdict::Unjudged), ..CURRENT }, TokenClass::Unchecked),
            (
                Facts { is_stored: None, verdict: rejected, binding: &Presence::Unknown, ..CURRENT },
                TokenClass::Unchecked,
            ),
            (Facts { role: Some(&Role::Current { has_marker: false }), ..CURRENT }, TokenClass::Unmanaged),
            (Facts { binding: &Presence::Gone, ..CURRENT }, TokenClass::Ended),
            (
                Facts { binding: &Presence::Gone, is_stored: Some(false), verdict: rejected, ..CURRENT },
                TokenClass::Forged,
            ),
        ] {
            assert_eq!(TokenClass::of(&facts), expected);
        }
    }

    #[test]
    fn a_proof_in_the_history_does_not_count_for_a_token_that_is_back() {
        let time = "2026-10-01T00:00:00Z";
        let record = json!({"revision": 1, "issuedAt": time, "expiresAt": time, "cause": "Scheduled", "outcome": "Revoked", "rejectedAt": time});
        let role = Role::Retired(serde_json::from_value(record).unwrap());
        let back = Facts { role: Some(&role), is_stored: None, ..CURRENT };
        assert_eq!(TokenClass::of(&back), TokenClass::Unmanaged);
        assert_eq!(
            TokenClass::of(&Facts { verdict: None, binding: &Presence::Unknown, ..back }),
            TokenClass::Ended
        );
    }
}
