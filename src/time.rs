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

/// `in 7h59m` or `12s ago`.
pub fn relative(time: Time, now: Time) -> String {
    let seconds = (time - now).num_seconds().unsigned_abs();
    let precision = match seconds {
        0..600 => 1,
        600..172_800 => 60,
        _ => 3600,
    };
    let span =
        crate::api::Duration::from_secs((seconds - seconds % precision).try_into().unwrap_or(u32::MAX));
    if time > now { format!("in {span}") } else { format!("{span} ago") }
}
