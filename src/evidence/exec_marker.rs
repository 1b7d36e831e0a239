//! The marker of one `tokenrotor exec`. No ledger names it, so it says itself who made it, why, and until when.
//!
//! It lacks the label that the operator watches, since it belongs to no rotation.

use super::{LEEWAY, marker::is_empty};
use crate::{
    api::{
        Requester,
        annotation::EXPIRES_AT,
        names::{self, MANAGED_BY, ObjectKey},
    },
    delivery::{SecretPatch, StoredSecret},
    time::{Time, parse_stamp, stamp},
};

const REQUESTED_BY: &str = "tokenrotor.dev/requested-by";
const REASON: &str = "tokenrotor.dev/reason";
const INFIX: &str = "-exec-";

#[derive(Debug, Eq, PartialEq)]
pub struct ExecMarker {
    pub requester: Requester,
    /// When its token expires.
    pub expires_at: Option<Time>,
}

impl ExecMarker {
    pub const LABEL: &str = "tokenrotor.dev/exec";

    /// `id` is random, so that no name is used twice.
    pub fn key(account: &ObjectKey, id: u64) -> ObjectKey {
        account.sibling(names::with_suffix(&account.name, &format!("{INFIX}{id:016x}")))
    }

    pub fn could_be_named(name: &str) -> bool {
        let is_id = |id: &str| id.len() == 16 && id.bytes().all(|digit| digit.is_ascii_hexdigit());
        name.rsplit_once(INFIX).is_some_and(|(_, id)| is_id(id))
    }

    /// Goes by what nobody can edit: the name, and that the Secret is empty for good.
    pub fn read(name: &str, secret: &StoredSecret) -> Option<Self> {
        let text = |key| secret.annotation(key).map(str::to_owned);
        (Self::could_be_named(name) && is_empty(secret) && secret.is_immutable).then(|| Self {
            requester: Requester { user: text(REQUESTED_BY), reason: text(REASON), verified: false },
            expires_at: secret.annotation(EXPIRES_AT).and_then(parse_stamp),
        })
    }

    /// The Secret that says all this.
    pub fn patch(&self) -> SecretPatch {
        let Requester { user, reason, .. } = self.requester.clone();
        let annotations = [(REQUESTED_BY, user), (REASON, reason), (EXPIRES_AT, self.expires_at.map(stamp))];
        let annotations = annotations.into_iter().filter(|(_, value)| value.is_some());
        let labels = [(Self::LABEL, "true"), MANAGED_BY];
        SecretPatch {
            immutable: true,
            labels: labels.map(|(key, value)| (key.to_owned(), Some(value.to_owned()))).into(),
            annotations: annotations.map(|(key, value)| (key.to_owned(), value)).collect(),
            ..SecretPatch::default()
        }
    }

    /// Whether no API server accepts its token any more.
    pub fn is_left_over(&self, now: Time) -> bool {
        self.expires_at.is_some_and(|expires_at| expires_at <= now - LEEWAY)
    }
}

#[cfg(test)]
mod tests {
    use chrono::TimeDelta;

    use super::*;
    use crate::delivery::Hidden;

    fn marker() -> ExecMarker {
        let requester =
            Requester { user: Some("alice".into()), reason: Some("OPS-12".into()), verified: false };
        ExecMarker { requester, expires_at: parse_stamp("2030-01-01T00:00:00Z") }
    }

    #[test]
    fn only_an_empty_immutable_secret_with_such_a_name_is_a_marker() {
        let key = ExecMarker::key(&ObjectKey::new("ci", "a".repeat(253)), 7);
        let made = marker().patch().applied_to(StoredSecret { is_opaque: true, ..StoredSecret::default() });
        assert!(key.is_valid());
        assert_eq!(ExecMarker::read(&key.name, &made), Some(marker()));

        for name in ["deployer-slot-a", "job-exec-settings"] {
            assert_eq!(ExecMarker::read(name, &made), None, "{name}");
        }
        for secret in [
            StoredSecret { data: [("password".into(), Hidden::new("x"))].into(), ..made.clone() },
            StoredSecret { is_immutable: false, ..made.clone() },
            StoredSecret { is_opaque: false, ..made.clone() },
        ] {
            assert_eq!(ExecMarker::read(&key.name, &secret), None, "{secret:?}");
        }
    }

    #[test]
    fn a_marker_is_left_over_only_once_the_leeway_after_its_expiry_has_passed() {
        let expires_at = marker().expires_at.unwrap();
        assert!(!marker().is_left_over(expires_at + TimeDelta::seconds(69)));
        assert!(marker().is_left_over(expires_at + TimeDelta::seconds(70)));
        assert!(!ExecMarker { expires_at: None, ..marker() }.is_left_over(Time::MAX_UTC));
    }
}
