//! Times, by the clock of the API server that issues the tokens.

pub type Time = chrono::DateTime<chrono::Utc>;

/// A time as it stands in messages.
pub fn stamp(time: Time) -> String {
    time.to_rfc3339_opts(chrono::SecondsFormat::Secs, true)
}
