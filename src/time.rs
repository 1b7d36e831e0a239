//! Times, by the clock of the API server that issues the tokens.

use chrono::SubsecRound;

pub type Time = chrono::DateTime<chrono::Utc>;

/// A time as it stands in messages.
pub fn stamp(time: Time) -> String {
    time.to_rfc3339_opts(chrono::SecondsFormat::Secs, true)
}

/// A time in RFC 3339, with any offset. The fraction of a second is dropped, since the status has none.
pub fn parse_stamp(text: &str) -> Option<Time> {
    Some(chrono::DateTime::parse_from_rfc3339(text.trim()).ok()?.to_utc().trunc_subsecs(0))
}
