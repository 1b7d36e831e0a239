//! What `revoke --found-in` does about one token.

use super::{bound::Presence, class::TokenClass, found::FoundToken};
use crate::{
    api::{Cause, RequestKind},
    evidence::marker_uid,
};

/// For a legacy token: the signs that someone still needs it, or why it must be left alone.
pub type RetireCheck = Result<Vec<String>, String>;

#[derive(Debug, Eq, PartialEq)]
pub enum Action {
    Request(RequestKind),
    /// With the caller's rights, for when the operator is down.
    DeleteMarker,
    /// With the signs that someone still needs it.
    Retire(Vec<String>),
    /// It should be dead already.
    Prove,
    /// It is retired, and its marker is back or cannot be seen from here. The operator looks, and deletes it.
    Inspect,
    /// With the reason, unless the token's description gives it.
    Nothing(Option<String>),
}

impl Action {
    /// `legacy` is absent unless the token is a live legacy token.
    pub fn choose(found: &FoundToken, legacy: Option<RetireCheck>, is_direct: bool) -> Self {
        let has_a_retired_marker = found.record().is_some_and(|record| record.cause != Cause::ClusterChanged)
            && marker_uid(&found.token).is_some();
        let needs_the_operator =
            has_a_retired_marker && !found.can_be_judged() && found.known_rejection().is_none();
        match (&found.class, legacy) {
            (TokenClass::Current | TokenClass::Previous, _) => match (is_direct, &found.issuer) {
                (false, _) => Self::Request(found.request()),
                (true, Some(_)) => Self::DeleteMarker,
                (true, None) => Self::Nothing(Some(
                    "to delete its marker, pass --remote-context for its cluster".to_owned(),
                )),
            },
            (TokenClass::Exec(_), _) => Self::DeleteMarker,
            (TokenClass::Legacy, Some(Ok(concerns))) => Self::Retire(concerns),
            (TokenClass::Legacy, Some(Err(objection))) => Self::Nothing(Some(objection)),
            (TokenClass::Unmanaged, _)
                if has_a_retired_marker && matches!(found.binding, Presence::Stands) =>
            {
                if is_direct {
                    Self::DeleteMarker
                } else {
                    Self::Inspect
                }
            }
            (TokenClass::Ended, _) if !is_direct && needs_the_operator => Self::Inspect,
            (TokenClass::Ended, _) => Self::Prove,
            _ => Self::Nothing(None),
        }
    }

    pub fn is_a_change(&self) -> bool {
        matches!(self, Self::Request(_) | Self::DeleteMarker | Self::Retire(_))
    }

    /// What is done, if it is more than looking.
    pub fn label(&self) -> Option<String> {
        match self {
            Self::Request(kind) => Some(kind.to_string()),
            Self::DeleteMarker => Some("delete its marker".to_owned()),
            Self::Retire(_) => Some("legacy retire".to_owned()),
            Self::Inspect => Some(RequestKind::Inspect.to_string()),
            Self::Prove | Self::Nothing(_) => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::leak::Role;

    fn in_use(class: TokenClass) -> FoundToken {
        FoundToken::example(class, Role::Current { has_marker: true })
    }

    fn retired(class: TokenClass) -> FoundToken {
        let time = "2030-01-01T00:00:00Z";
        let record = json!({"revision": 2, "issuedAt": time, "expiresAt": time, "cause": "Scheduled", "outcome": "Revoked", "rejectedAt": time});
        FoundToken::example(class, Role::Retired(serde_json::from_value(record).unwrap()))
    }

    #[test]
    fn each_class_of_token_gets_only_what_kills_it() {
        let unreached = FoundToken { issuer: None, binding: Presence::Unknown, ..retired(TokenClass::Ended) };
        for (found, by_request, directly) in [
            (in_use(TokenClass::Current), Action::Request(RequestKind::Revoke), Action::DeleteMarker),
            (in_use(TokenClass::Previous), Action::Request(RequestKind::Finalize), Action::DeleteMarker),
            (in_use(TokenClass::Exec(Default::default())), Action::DeleteMarker, Action::DeleteMarker),
            (retired(TokenClass::Unmanaged), Action::Inspect, Action::DeleteMarker),
            (
                FoundToken { binding: Presence::Gone, ..retired(TokenClass::Ended) },
                Action::Prove,
                Action::Prove,
            ),
            (unreached, Action::Inspect, Action::Prove),
        ] {
            assert_eq!(
                [false, true].map(|is_direct| Action::choose(&found, None, is_direct)),
                [by_request, directly]
            );
        }
    }

    #[test]
    fn a_token_that_is_not_known_to_be_ours_to_kill_is_left_alone() {
        use TokenClass::*;
        for class in [HubCredential, Unmanaged, Foreign, Forged, Unchecked] {
            let found = in_use(class);
            for is_direct in [false, true] {
                assert_eq!(
                    Action::choose(&found, None, is_direct),
                    Action::Nothing(None),
                    "{:?}",
                    found.class
                );
            }
        }
        let objection = "it may be your own".to_owned();
        let action = Action::choose(&in_use(Legacy), Some(Err(objection.clone())), false);
        assert_eq!(action, Action::Nothing(Some(objection)));
    }

    #[test]
    fn a_marker_on_a_cluster_that_was_not_reached_is_not_deleted() {
        let found = FoundToken { issuer: None, ..in_use(TokenClass::Current) };
        let action = Action::choose(&found, None, true);
        assert!(matches!(action, Action::Nothing(Some(cause)) if cause.contains("pass --remote-context")));
    }
}
