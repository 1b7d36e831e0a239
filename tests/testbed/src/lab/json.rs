//! Reading statuses and tokens, and asserting on messages.

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use chrono::{DateTime, Utc};
use serde_json::Value;

pub fn claims(token: &str) -> Value {
    let payload = token.split('.').nth(1).and_then(|payload| BASE64_URL_SAFE_NO_PAD.decode(payload).ok());
    serde_json::from_slice(&payload.unwrap_or_default()).unwrap_or_default()
}

pub fn condition<'a>(status: &'a Value, kind: &str) -> &'a Value {
    items(&status["conditions"]).iter().find(|condition| condition["type"] == kind).unwrap_or(&Value::Null)
}

pub fn retired(status: &Value, revision: i64) -> &Value {
    items(&status["history"]).iter().find(|entry| entry["revision"] == revision).unwrap_or(&Value::Null)
}

pub fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

#[track_caller]
pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_else(|| panic!("{value} is not text"))
}

#[track_caller]
pub fn time(value: &Value) -> DateTime<Utc> {
    text(value).parse().unwrap()
}

#[track_caller]
pub fn seconds_between(earlier: &Value, later: &Value) -> i64 {
    (time(later) - time(earlier)).num_seconds()
}

pub fn says(object: &Value, expected: &str) -> bool {
    object["message"].as_str().is_some_and(|message| message.contains(expected))
}

#[track_caller]
pub fn assert_says(message: impl AsRef<str>, expected: &str) {
    assert!(message.as_ref().contains(expected), "{expected:?} is not in: {}", message.as_ref());
}

#[track_caller]
pub fn assert_message(object: &Value, expected: &str) {
    assert_says(text(&object["message"]), expected);
}
