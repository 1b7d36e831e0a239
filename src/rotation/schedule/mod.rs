//! When a token is replaced and revoked, and when a rotation next needs attention.

mod due;
mod forecast;
mod grace;
mod next_reconcile;
mod replacement;

use chrono::{SubsecRound, TimeDelta};

pub use self::{
    due::{due, mismatch, next_replacement, next_rotation_at},
    forecast::{Change, forecast, unbridged_gap},
    grace::Grace,
    next_reconcile::{is_check_due, next_reconcile, poll_pause},
    replacement::Replacement,
};
use super::ledger::{Issued, Outgoing};
use crate::{
    api::{Duration, names::stable_hash},
    time::Time,
};

/// The times at which a token can be replaced, before any window is considered.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub struct Schedule {
    /// No token with this lifetime and interval is planned earlier.
    pub earliest: Time,
    /// This token's own time, up to 5% before the end of its interval, to spread the load.
    pub planned: Time,
    /// The token must be replaced by then, or it may expire in use.
    pub last: Time,
}

impl Schedule {
    /// `seed` chooses the planned time.
    pub fn new(issued_at: Time, lifetime: TimeDelta, rotate_every: Option<Duration>, seed: &str) -> Self {
        let interval = interval(lifetime, rotate_every);
        let most_jitter = interval.num_seconds() / 20;
        let jitter = spread(seed, TimeDelta::seconds(most_jitter + 1));
        Self {
            earliest: issued_at + interval - TimeDelta::seconds(most_jitter),
            planned: issued_at + interval - jitter,
            last: issued_at + usable_life(lifetime),
        }
    }

    /// A rollback sets the time of the token that it restores.
    pub fn of(issued: &Issued, rotate_every: Option<Duration>, rotation_uid: &str) -> Self {
        let usual = Self::new(issued.issued_at, issued.lifetime(), rotate_every, &seed(issued, rotation_uid));
        issued.restored_until.map_or(usual, |until| Self {
            earliest: until,
            planned: until,
            last: usual.last.max(until),
        })
    }
}

fn seed(issued: &Issued, rotation_uid: &str) -> String {
    format!("{rotation_uid}/{}", issued.revision)
}

/// Whole seconds, less than `width`, and always the same for one seed.
fn spread(seed: &str, width: TimeDelta) -> TimeDelta {
    TimeDelta::seconds((stable_hash(seed) % width.num_seconds().max(1).unsigned_abs()).cast_signed())
}

fn usable_life(lifetime: TimeDelta) -> TimeDelta {
    lifetime * 9 / 10
}

/// How long a token with this lifetime is used, before any is taken off to spread the load.
pub fn interval(lifetime: TimeDelta, rotate_every: Option<Duration>) -> TimeDelta {
    let wanted = rotate_every.map_or(lifetime * 2 / 3, TimeDelta::from);
    TimeDelta::seconds(wanted.min(usable_life(lifetime)).num_seconds())
}

/// When a token must be replaced, whatever its interval, or it may expire in use.
pub fn replacement_deadline(issued: &Issued) -> Time {
    Schedule::of(issued, None, "").last
}

/// When the previous token is to be revoked: at its published end, or else at the [`delivery_limit`].
pub fn end_of_previous(previous: &Outgoing, current: Option<&Issued>) -> Time {
    previous.grace_ends_at.unwrap_or_else(|| delivery_limit(&previous.issued, current))
}

/// When the wait for delivery ends and the previous token is revoked regardless, because holding its
/// slot any longer would let the current one expire too.
pub fn delivery_limit(previous: &Issued, current: Option<&Issued>) -> Time {
    let last = current.map(replacement_deadline);
    last.map_or(previous.expires_at, |last| last.min(previous.expires_at)).trunc_subsecs(0)
}
