//! A token that is known only by its credential ID, as from a scanner's redacted finding or an audit log.
//!
//! Without the token, only a rotation's status can place it, and only the operator can probe it.

use super::{
    action::Action,
    class::TokenClass,
    place::{Place, Role},
};
use crate::{api::RequestKind, rotation::report::describe};

pub struct NamedToken {
    pub credential_id: String,
    pub place: Option<Place>,
}

impl NamedToken {
    pub fn action(&self) -> Action {
        let Some(place) = &self.place else {
            return nothing("give the token itself to `revoke --found-in`, or run this on the token's hub");
        };
        match (&place.role, place.rotation.named_remote()) {
            // A backup of another cluster, restored here, brings that cluster's credential IDs along.
            _ if place.is_inherited && !place.rotation.is_remote() => nothing(
                "it is older than its rotation, as after a restore, so it may be another cluster's: give the token itself to `revoke --found-in`, or revoke the rotation by name",
            ),
            (Role::Retired(_), _) => Action::Inspect,
            (_, Some(remote)) if place.rotation.status.feeds_hub => {
                nothing(&remote.why_its_credential_is_spared())
            }
            (Role::Current { has_marker: true }, _) => Action::Request(RequestKind::Revoke),
            (Role::Previous { has_marker: true }, _) => Action::Request(place.request_for_previous()),
            _ => nothing("it has no marker, so it works until it expires or its ServiceAccount is deleted"),
        }
    }

    pub fn class_name(&self) -> &'static str {
        let Some(place) = &self.place else { return TokenClass::Unchecked.name() };
        let class = match place.role {
            Role::Retired(_) => TokenClass::Ended,
            _ if place.rotation.status.feeds_hub => TokenClass::HubCredential,
            Role::Current { has_marker: true } => TokenClass::Current,
            Role::Previous { has_marker: true } => TokenClass::Previous,
            _ => TokenClass::Unmanaged,
        };
        class.name()
    }

    /// `home` names the cluster of the rotations.
    pub fn description(&self, home: &str) -> String {
        match &self.place {
            Some(place @ Place { role: Role::Retired(record), .. }) => {
                format!("it was {}; {}", place.in_words(home), describe(record))
            }
            Some(place) => format!("it is {}", place.in_words(home)),
            None => format!(
                "no rotation that you may list on {home} has it, now or in its history. It may still work"
            ),
        }
    }
}

fn nothing(cause: &str) -> Action {
    Action::Nothing(Some(cause.to_owned()))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_credential_id_gets_only_what_kills_its_token() {
        let (made, issued) = ("2030-01-01T00:00:00Z".parse().ok(), "2030-01-02T00:00:00Z");
        let token = |id, slot| json!({"revision": 1, "credentialID": id, "slot": slot, "issuedAt": issued, "expiresAt": issued});
        let retired = json!({"revision": 1, "credentialID": "old", "issuedAt": issued, "expiresAt": issued, "cause": "Scheduled", "outcome": "Revoked"});
        let action = |id: &str, slot: Option<&str>, created_at| {
            let status = json!({"current": token("new", json!(slot)), "previous": token("last", json!(slot)), "history": [retired]});
            let rotation = serde_json::from_value(json!({"metadata": {}, "status": status})).unwrap();
            NamedToken { credential_id: id.to_owned(), place: Place::of_id(&rotation, created_at, id) }
                .action()
        };
        assert_eq!(action("new", Some("a"), made), Action::Request(RequestKind::Revoke));
        assert_eq!(action("last", Some("a"), made), Action::Request(RequestKind::Finalize));
        assert_eq!(action("old", Some("a"), made), Action::Inspect);
        for (action, cause) in [
            (action("other", Some("a"), made), "give the token itself"),
            (action("new", None, made), "it has no marker"),
            (action("new", Some("a"), "2030-01-03T00:00:00Z".parse().ok()), "older than its rotation"),
        ] {
            assert!(matches!(&action, Action::Nothing(Some(said)) if said.contains(cause)), "{action:?}");
        }
    }
}
