//! The annotation beside a request that says who made it and why, such as
//! `tokenrotor.dev/revoke-requester: {"user":"alice","id":"<the request's id>","reason":"leaked"}`.
//!
//! The admission policy `tokenrotor-requesters` cannot parse JSON, so it compares text. It has checked only
//! a value that is spelled exactly as [`Attribution::encode`] spells it.

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::api::{RequestKind, Requester, names::shorten};

/// The most bytes that are kept of a user's name, and of a reason.
pub const MAX_TEXT: usize = 1024;

/// The policy depends on the order of the fields.
#[derive(Debug, Deserialize, Serialize)]
pub struct Attribution {
    /// Absent if the server did not say who the caller is. The policy expects that as an empty text.
    #[serde(default, serialize_with = "empty_if_absent", deserialize_with = "absent_if_empty")]
    pub user: Option<String>,
    pub id: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
}

impl Attribution {
    pub fn annotation(kind: RequestKind) -> String {
        kind.annotation() + "-requester"
    }

    pub fn encode(&self) -> String {
        serde_json::to_string(self).unwrap_or_default()
    }

    /// JSON and the policy's language quote a text alike unless it has a control character.
    pub fn can_quote(text: &str) -> bool {
        !text.contains(char::is_control)
    }

    /// The requester that `value` names for the request `id`. `verified` says only that the policy, if it was
    /// there, would have checked the user.
    pub fn requester(value: &str, id: &str) -> Option<Requester> {
        let read = serde_json::from_str::<Self>(value).ok().filter(|read| read.id == id)?;
        let is_checkable =
            read.encode() == value && read.user.as_deref().is_none_or(Self::can_quote) && Self::can_quote(id);
        let kept = |text: &str| (!text.is_empty()).then(|| shorten(text, MAX_TEXT));
        let (user, reason) = (read.user.as_deref().and_then(kept), read.reason.as_deref().and_then(kept));
        let verified = is_checkable && user.is_some();
        (user.is_some() || reason.is_some()).then_some(Requester { user, reason, verified })
    }
}

fn empty_if_absent<S: Serializer>(user: &Option<String>, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(user.as_deref().unwrap_or_default())
}

fn absent_if_empty<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<String>, D::Error> {
    Ok(Some(String::deserialize(deserializer)?).filter(|user| !user.is_empty()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_requester_counts_for_its_own_request_and_is_checkable_only_as_the_policy_reads_it() {
        let cases = [
            (r#"{"user":"zoë","id":"1","reason":"a \"leak\""}"#, Some(r#"zoë: a "leak""#)),
            (r#"{"user":"alice","id":"1"}"#, Some("alice")),
            (r#"{"user":"","id":"1","reason":"leak"}"#, Some("an unknown user: leak")),
            (r#"{"user":"alice", "id": "1"}"#, Some("alice (unverified)")),
            (r#"{"user":"alice","id":"\u0031"}"#, Some("alice (unverified)")),
            (r#"{"user":"a\u0007","id":"1"}"#, Some("a\u{7} (unverified)")),
            (r#"{"user":"mallory","id":"1","user":"alice"}"#, None),
            (r#"{"user":"alice","id":"0"}"#, None),
            (r#"{"user":"","id":"1"}"#, None),
            ("alice", None),
        ];
        for (value, expected) in cases {
            let shown = Attribution::requester(value, "1").map(|requester| requester.to_string());
            assert_eq!(shown.as_deref(), expected, "{value}");
        }
    }

    #[test]
    fn a_long_reason_is_cut() {
        let value =
            Attribution { user: Some("alice".into()), id: "1".into(), reason: Some("é".repeat(9000)) };
        let reason = Attribution::requester(&value.encode(), "1").unwrap().reason.unwrap();
        assert!(reason.len() <= MAX_TEXT && reason.starts_with("éé"));
    }
}
