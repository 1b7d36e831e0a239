//! The records of the operator's log.

use std::sync::LazyLock;

use memchr::memmem;
use regex::bytes::Regex;
use serde::{Deserialize, de::IgnoredAny};

use super::{
    number,
    reader::{Flaw, Log, Object, Text},
};
use crate::{
    api::{Cause, Outcome},
    time::Time,
};

/// The target of the operator's records. It is part of the interface.
pub const TARGET: &str = "tokenrotor::audit";

/// How the target of each line of the operator begins.
const ANY_TARGET: &str = "tokenrotor::";

/// Spares the parsing of most lines. The target comes last, so a record that was cut is known by its event.
static RECORD: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(&format!(r#"(?-u){TARGET}|"event\\*":\s*\\*"(issued|retired)\\*",\s*\\*"namespace"#))
        .expect("the tests use it")
});
static ANY_LINE: LazyLock<memmem::Finder<'_>> = LazyLock::new(|| memmem::Finder::new(ANY_TARGET));

/// Gives each record of the operator to a function.
pub struct OperatorLog<F>(pub F);

#[derive(Debug, Deserialize)]
pub struct Record {
    pub timestamp: Time,
    pub namespace: String,
    pub(super) rotation: String,
    pub cluster: Option<String>,
    pub(super) requested_by: Option<String>,
    pub(super) reason: Option<String>,
    pub(super) requester_verified: Option<bool>,
    #[serde(flatten)]
    pub(super) event: RecordEvent,
}

#[derive(Debug, Deserialize)]
#[serde(tag = "event", rename_all = "snake_case")]
pub(super) enum RecordEvent {
    Issued {
        #[serde(flatten)]
        token: TokenFields,
        check: String,
    },
    RolledBack(TokenFields),
    Retired {
        #[serde(flatten)]
        token: TokenFields,
        #[serde(flatten)]
        retirement: Retirement,
    },
    Request {
        request: String,
        id: String,
        result: String,
    },
    /// From a later release.
    #[serde(other)]
    Unknown,
}

#[derive(Debug, Deserialize)]
pub(super) struct TokenFields {
    pub service_account: Option<String>,
    pub service_account_namespace: Option<String>,
    #[serde(deserialize_with = "number::whole")]
    pub revision: u32,
    pub credential_id: Option<String>,
    pub issued_at: Time,
    pub expires_at: Time,
}

#[derive(Debug, Deserialize)]
pub(super) struct Retirement {
    pub cause: Cause,
    pub outcome: Outcome,
    pub marker_deleted_at: Option<Time>,
    pub last_accepted_at: Option<Time>,
    pub rejected_at: Option<Time>,
    #[serde(default, deserialize_with = "number::optional")]
    pub probes: Option<i32>,
}

/// A tenant's words can be in any line of ours, so nothing inside such a line is taken for a record.
impl<F: FnMut(Record)> Log for OperatorLog<F> {
    fn is_mentioned_in(text: &[u8]) -> bool {
        ANY_LINE.find(text).is_some() || RECORD.is_match(text)
    }

    fn take(&mut self, object: &str) -> Object {
        #[derive(Deserialize)]
        struct Head {
            target: String,
            event: Option<IgnoredAny>,
        }
        if !Self::is_mentioned_in(object.as_bytes()) {
            return Object::Envelope;
        }
        match serde_json::from_str(object) {
            Ok(Head { target, event: Some(_) }) if target == TARGET => match serde_json::from_str(object) {
                Ok(record) => {
                    self.0(record);
                    Object::Record
                }
                Err(_) => Object::Unreadable(Flaw::UnknownFields),
            },
            // Each record has an event, so this is a store's copy of the target. The record may stand beside it.
            Ok(Head { target, .. }) if target == TARGET => Object::Envelope,
            Ok(Head { target, .. }) if target.starts_with(ANY_TARGET) => Object::OtherEntry,
            _ => Object::Envelope,
        }
    }

    fn judge(text: &[u8]) -> Text {
        let Some(at) = ANY_LINE.find(text) else {
            return if RECORD.is_match(text) { Text::Unreadable(Flaw::Damaged) } else { Text::Prefix };
        };
        match text[at..].strip_prefix(TARGET.as_bytes()) {
            // One of the labels that Loki puts before a line.
            _ if text.starts_with(b"{") && text[..at].ends_with(b"=\"") => Text::Prefix,
            // The second half of a line that was split.
            Some([b'"' | b'\\', ..]) => Text::Unreadable(Flaw::Damaged),
            // The format for people, with or without colours. Its fields cannot be told from the text in them.
            Some([b':' | b'\x1b', ..]) => Text::Unreadable(Flaw::TextFormat),
            _ => Text::OtherLine,
        }
    }
}
