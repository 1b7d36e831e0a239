//! The API server's time, which is the one that expires tokens.
//!
//! Our time is the wall clock at the start plus the monotonic time since, so a change of the local clock
//! moves nothing. It is corrected by the `Date` header of replies, but only when they have all been off
//! by the same amount for a while: one reply, a glitch, a frozen clock or one server of several may lie.

use std::{
    ops::Range,
    time::{Duration, Instant},
};

use chrono::{DateTime, Datelike, TimeDelta, Utc};
use http::{HeaderMap, header};
use parking_lot::{Mutex, MutexGuard};

use crate::time::Time;

/// The header has whole seconds. Within this, our own clock is the more precise one.
const TOLERANCE: TimeDelta = TimeDelta::seconds(2);
/// How long replies must be off before a clock that is in use is corrected.
const STEADY_FOR: Duration = Duration::from_secs(30);
/// Any other date is ignored. These leave room for all arithmetic, whatever a remote cluster claims.
const YEARS: Range<i32> = 1970..9000;
pub(super) const LEAST_REPLIES: u32 = 3;

/// A monotonic clock. A copy is never corrected, so a wait that is measured on one copy is true.
#[derive(Clone, Copy, Debug)]
pub struct Clock {
    started: (Instant, Time),
    /// The sum of the corrections so far. Where two copies differ in it, the time has jumped.
    pub offset: TimeDelta,
}

impl Clock {
    pub fn now(&self) -> Time {
        self.at(Instant::now())
    }

    fn at(&self, instant: Instant) -> Time {
        self.started.1 + instant.duration_since(self.started.0) + self.offset
    }
}

/// Replies in a row that were off by the same amount.
#[derive(Clone, Copy, Debug)]
struct Skew {
    amount: TimeDelta,
    first_at: Instant,
    last_at: Instant,
    replies: u32,
}

#[derive(Debug)]
struct Estimate {
    clock: Clock,
    /// The clock has been compared with the server's.
    is_set: bool,
    skew: Option<Skew>,
}

impl Estimate {
    fn see(&mut self, date: Time, sent_at: Instant, received_at: Instant) {
        let (sent, received) = (self.clock.at(sent_at), self.clock.at(received_at));
        if (sent - TOLERANCE..received + TOLERANCE).contains(&date) {
            return (self.is_set, self.skew) = (true, None);
        }
        // A slow reply says little about when it was dated.
        if received - sent >= TOLERANCE {
            return;
        }
        let amount = date - received + TimeDelta::milliseconds(500);
        match &mut self.skew {
            Some(skew) if (amount - skew.amount).abs() <= TOLERANCE => {
                (skew.last_at, skew.replies) = (received_at, skew.replies.saturating_add(1));
            }
            // Of several servers that are off the same way, go by the nearest.
            Some(skew) if is_beyond(amount, skew.amount) && received_at < skew.last_at + STEADY_FOR => {}
            skew => *skew = Some(Skew { amount, first_at: received_at, last_at: received_at, replies: 1 }),
        }
        self.correct_if_steady(STEADY_FOR);
    }

    fn correct_if_steady(&mut self, steady_for: Duration) {
        let is_steady =
            |skew: &mut Skew| skew.replies >= LEAST_REPLIES && skew.last_at - skew.first_at >= steady_for;
        if let Some(skew) = self.skew.take_if(is_steady) {
            self.clock.offset += skew.amount;
            self.is_set = true;
            let seconds = self.clock.offset.num_seconds();
            tracing::warn!(seconds, "the API server's clock differs from ours; going by the server's");
        }
    }
}

fn is_beyond(amount: TimeDelta, other: TimeDelta) -> bool {
    amount.abs() > other.abs() && (amount > TimeDelta::zero()) == (other > TimeDelta::zero())
}

pub(super) struct ServerClock(Mutex<Estimate>);

impl Default for ServerClock {
    fn default() -> Self {
        let clock = Clock { started: (Instant::now(), Utc::now()), offset: TimeDelta::zero() };
        Self(Mutex::new(Estimate { clock, is_set: false, skew: None }))
    }
}

impl ServerClock {
    pub fn see(&self, reply: &HeaderMap, sent_at: Instant) {
        let date = reply.get(header::DATE).and_then(|date| date.to_str().ok());
        let date = date.and_then(|date| DateTime::parse_from_rfc2822(date).ok());
        match date.filter(|date| YEARS.contains(&date.year())) {
            Some(date) => self.estimate().see(date.to_utc(), sent_at, Instant::now()),
            None => self.estimate().is_set = true,
        }
    }

    pub fn last(&self) -> Clock {
        self.estimate().clock
    }

    /// The clock, if it has been compared with the server's for long enough, or if it is too late to wait.
    pub fn settled(&self, steady_for: Duration, give_up_at: Instant) -> Option<Clock> {
        let mut estimate = self.estimate();
        if !estimate.is_set {
            estimate.correct_if_steady(steady_for);
            estimate.is_set |= give_up_at <= Instant::now();
        }
        estimate.is_set.then_some(estimate.clock)
    }

    fn estimate(&self) -> MutexGuard<'_, Estimate> {
        self.0.lock()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The correction, in seconds, after a reply in each second for five minutes. `skew` gives each
    /// reply's error from its second.
    fn correction(skew: impl Fn(i64) -> i64) -> i64 {
        let ServerClock(estimate) = ServerClock::default();
        let mut estimate = estimate.into_inner();
        let true_clock = estimate.clock;
        for second in 0..300 {
            let at = true_clock.started.0 + Duration::from_secs(second);
            estimate.see(true_clock.at(at) + TimeDelta::seconds(skew(second.cast_signed())), at, at);
        }
        estimate.clock.offset.num_milliseconds().div_euclid(1000)
    }

    #[test]
    fn a_glitch_a_frozen_clock_and_one_server_of_two_move_nothing() {
        const YEAR: i64 = 365 * 86_400;
        assert_eq!(correction(|second| if second == 299 { YEAR } else { 0 }), 0, "one reply");
        assert_eq!(correction(|second| if second > 275 { 3600 } else { 0 }), 0, "a glitch");
        assert_eq!(correction(|second| -second), 0, "frozen");
        assert_eq!(correction(|second| YEAR - second), 0, "frozen in the future");
        assert_eq!(correction(|second| second % 2 * 30), 0, "two servers");
    }

    #[test]
    fn a_steady_skew_is_followed_and_of_two_servers_the_nearer() {
        assert_eq!(correction(|_| 600), 600);
        assert_eq!(correction(|second| if second > 100 { -600 } else { 0 }), -600);
        assert_eq!(correction(|second| 630 - second % 2 * 30), 600);
    }
}
