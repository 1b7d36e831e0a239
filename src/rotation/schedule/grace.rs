//! When a grace period ends.

use chrono::{SubsecRound, TimeDelta};

use super::{delivery_limit, seed, spread};
use crate::{
    rotation::{ledger::Issued, spec::ValidSpec},
    time::Time,
};

/// Revocations that have waited come this soon after a window opens, so that the rest of it is left for
/// mending what they break.
const MOST_SPREAD: TimeDelta = TimeDelta::minutes(10);

pub struct Grace<'a> {
    pub spec: &'a ValidSpec,
    pub previous: &'a Issued,
    pub current: &'a Issued,
    /// Absent while suspended, and if the current token is the last.
    pub next_rotation_at: Option<Time>,
    pub rotation_uid: &'a str,
}

impl Grace<'_> {
    /// The end of a grace period that starts at `start`, before any window is considered.
    pub fn end(&self, start: Time) -> Time {
        let grace = self.spec.grace();
        // The status has whole seconds, and must not promise less than was asked.
        let round_up = if grace.is_zero() { TimeDelta::zero() } else { TimeDelta::nanoseconds(999_999_999) };
        self.limited((start + grace + round_up).min(self.previous.expires_at), start)
    }

    /// The end of a grace period that lasts as long as it can.
    pub fn latest_end(&self, start: Time) -> Time {
        self.limited(self.previous.expires_at, start)
    }

    fn limited(&self, end: Time, start: Time) -> Time {
        self.limits().fold(end, Time::min).max(start).trunc_subsecs(0)
    }

    /// The later time of a revocation that would fall outside the windows at `time`. That is in the next
    /// window, unless the token expires first or its slot is needed.
    pub fn put_off(&self, time: Time) -> Option<Time> {
        // Nothing happens to a token without a marker when its grace period ends.
        self.previous.marker.as_ref()?;
        let opening = self.spec.windows.open_or_next(time).filter(|opening| time < opening.start)?;
        let width = MOST_SPREAD.min((opening.end - opening.start) / 10);
        let in_window = opening.start + spread(&seed(self.previous, self.rotation_uid), width);
        let limit = delivery_limit(self.previous, Some(self.current));
        Some(self.limits().fold(in_window.min(limit), Time::min)).filter(|&end| time < end)
    }

    fn limits(&self) -> impl Iterator<Item = Time> {
        self.next_rotation_at.into_iter().chain(self.spec.ends_at)
    }
}
