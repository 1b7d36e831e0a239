//! Finds a record of the operator in a line, as `kubectl logs` or a log shipper gives it.

use std::sync::LazyLock;

use regex::bytes::Regex;
use serde::Deserialize;
use serde_json::Value;

use super::prefix::split_prefix;
use crate::{
    api::{Cause, Outcome},
    time::Time,
};

/// The target of the operator's records. It is part of the interface.
pub const TARGET: &str = "tokenrotor::audit";

/// How the target of each line of the operator begins.
const ANY_TARGET: &str = "tokenrotor::";
/// How deep a shipper's envelopes are searched.
const MAX_DEPTH: usize = 4;

/// Spares the parsing of most lines. The target comes last, so a record that was cut is known by its event.
static MENTION: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(&format!(r#"{TARGET}|event\\?":\\?"(issued|retired)"#)).expect("the tests use it")
});

pub enum Line {
    Record(Box<Record>),
    /// Someone else's, or one of ours that is not about a token.
    Other,
    /// A record in the format for people, whose fields cannot be told from the text in them.
    AsText,
    /// A record that is cut or damaged.
    Unreadable,
}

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
    pub probes: Option<i32>,
}

impl Line {
    pub fn parse(line: &[u8]) -> Self {
        if MENTION.is_match(line) { Self::of_text(line, 0) } else { Self::Other }
    }

    /// A tenant's words can be in any line of ours, so nothing inside such a line is taken for a record.
    fn of_text(text: &[u8], depth: usize) -> Self {
        let (prefix, json) = split_prefix(text);
        let prefix = String::from_utf8_lossy(prefix);
        match prefix.find(ANY_TARGET).map(|at| prefix[at..].strip_prefix(TARGET)) {
            // The second half of a line that was split.
            Some(Some(rest)) if rest.starts_with('"') => Self::Unreadable,
            Some(Some(_)) => Self::AsText,
            Some(None) => Self::Other,
            None => {
                serde_json::from_slice(json).map_or(Self::Unreadable, |value| Self::of_value(&value, depth))
            }
        }
    }

    fn of_value(value: &Value, depth: usize) -> Self {
        match (value, value["target"].as_str()) {
            (_, Some(TARGET)) if value["event"].is_null() => Self::Other,
            (_, Some(TARGET)) => Box::deserialize(value).map_or(Self::Unreadable, Self::Record),
            (_, Some(target)) if target.starts_with(ANY_TARGET) => Self::Other,
            _ if depth >= MAX_DEPTH => Self::Other,
            (Value::String(text), _) if MENTION.is_match(text.as_bytes()) => {
                Self::of_text(text.as_bytes(), depth + 1)
            }
            (Value::Object(fields), _) => {
                let inner = fields.values().map(|value| Self::of_value(value, depth + 1));
                inner
                    .max_by_key(|line| (matches!(line, Self::Record(_)), !matches!(line, Self::Other)))
                    .unwrap_or(Self::Other)
            }
            _ => Self::Other,
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    const RECORD: &str = r#"{"timestamp":"2026-10-01T00:00:01.5Z","level":"INFO","message":"revision 1 was issued","event":"issued","namespace":"ci","rotation":"deployer","revision":1,"issued_at":"2026-10-01T00:00:00Z","expires_at":"2026-10-02T00:00:00Z","check":"Passed","target":"tokenrotor::audit"}"#;

    fn kind(line: &str) -> &'static str {
        match Line::parse(line.as_bytes()) {
            Line::Record(_) => "record",
            Line::Other => "other",
            Line::AsText => "text",
            Line::Unreadable => "unreadable",
        }
    }

    #[test]
    fn a_record_is_found_behind_a_prefix_and_inside_an_envelope() {
        for line in [
            format!("{RECORD}\r\n"),
            format!("[pod/tokenrotor-5d/tokenrotor] 2026-10-01T00:00:01.500000000Z {RECORD}"),
            json!({"log": format!("2026-10-01T00:00:01Z stderr F {RECORD}\n"), "stream": "stderr"})
                .to_string(),
            format!(r#"{{"jsonPayload":{RECORD},"labels":{{}}}}"#),
        ] {
            assert_eq!(kind(&line), "record", "{line}");
        }
    }

    #[test]
    fn a_damaged_record_is_told_from_a_line_that_is_not_one() {
        for (line, expected) in [
            (RECORD[40..].to_owned(), "unreadable"),
            (RECORD[..150].to_owned(), "unreadable"),
            (RECORD.replace(r#""revision":1"#, r#""revision":-1"#), "unreadable"),
            (
                r#"2026-10-01T00:00:01Z  INFO tokenrotor::audit: revision 1 was issued event="issued""#
                    .to_owned(),
                "text",
            ),
            (json!({"target": "tokenrotor::controller", "message": RECORD}).to_string(), "other"),
            (format!("2026-10-01T00:00:01Z  WARN tokenrotor::controller: {RECORD}"), "other"),
            ("GET /healthz".to_owned(), "other"),
        ] {
            assert_eq!(kind(&line), expected, "{line}");
        }
    }
}
