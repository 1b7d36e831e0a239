//! What one operator process carries from pass to pass. Losing it costs time, never safety.

use std::collections::BTreeMap;

use chrono::TimeDelta;

use super::{Ledger, Problem, Rotation, Time, evidence::Proof, notice::Announced, restore::LastLedger};
use crate::api::{RequestKind, Slot, names::ObjectKey};

#[derive(Clone, Debug, Eq, Hash, PartialEq)]
pub struct Memory {
    /// What the rotation asked for in the last pass. A change ends every backoff.
    asked: (i64, bool, BTreeMap<RequestKind, String>),
    pub(super) setbacks: BTreeMap<Task, Setback>,
    /// For each target with a PushSecret: the time of its last write, and the nudges for that write.
    pub(super) nudges: BTreeMap<ObjectKey, (Time, u32)>,
    /// Since when something is awaited that no watch may report.
    pub(super) waiting_since: Option<Time>,
    /// When the current token was last reviewed.
    pub(super) checked_at: Time,
    /// The current revision, if its last review was a rejection.
    pub(super) rejected_once: Option<i64>,
    /// The proofs under way, by revision.
    pub(super) proofs: BTreeMap<i64, Proof>,
    /// How far the time has jumped since the previous token's wait began.
    pub(super) grace_jump: TimeDelta,
    pub(super) last_ledger: LastLedger,
    /// A ledger that is ahead of the stored one, and the stored one's version.
    pub(super) unsaved: Option<(Option<String>, Box<Ledger>)>,
    pub(super) failed_ledger_reads: u32,
    pub(super) announced: Announced,
    clock_offset: Option<TimeDelta>,
}

/// A piece of work that backs off by itself, so that one broken target delays nothing else.
#[derive(Clone, Debug, Eq, Hash, Ord, PartialEq, PartialOrd)]
pub enum Task {
    Revoke(Slot),
    Ledger,
    Finalizer,
    Preflight,
    Issue,
    Target(ObjectKey),
    Nudge(ObjectKey),
    Probe(i64),
}

#[derive(Clone, Debug, Eq, Hash, PartialEq)]
pub struct Setback {
    pub problem: Problem,
    /// The server said no, so the write did not land.
    pub is_refusal: bool,
    /// A target's version after the failure. A change by someone else is worth another try at once.
    pub version: Option<String>,
    pub failures: u32,
    pub retry_at: Time,
}

impl Memory {
    pub fn new(rotation: &Rotation, now: Time) -> Self {
        Self {
            asked: asked_by(rotation),
            setbacks: BTreeMap::new(),
            nudges: BTreeMap::new(),
            waiting_since: None,
            checked_at: now,
            rejected_once: None,
            proofs: BTreeMap::new(),
            grace_jump: TimeDelta::zero(),
            last_ledger: LastLedger::default(),
            unsaved: None,
            failed_ledger_reads: 0,
            announced: Announced::by(&rotation.status),
            clock_offset: None,
        }
    }

    /// To be told the clock's offset before each pass. If that has changed, the time has jumped.
    pub fn follow_clock(&mut self, offset: TimeDelta) {
        let jump = offset - self.clock_offset.replace(offset).unwrap_or(offset);
        if jump.is_zero() {
            return;
        }
        self.grace_jump += jump;
        self.proofs.values_mut().for_each(|proof| proof.clock_jumped(jump));
        let retries = self.setbacks.values_mut().map(|setback| &mut setback.retry_at);
        for time in retries.chain(&mut self.waiting_since).chain([&mut self.checked_at]) {
            *time += jump;
        }
    }

    /// How much later than its published time a grace period ends, so that no jump cuts it short.
    pub(super) fn grace_delay(&self) -> TimeDelta {
        self.grace_jump.max(TimeDelta::zero())
    }

    /// Ends every backoff, for when the API server is back after an outage.
    pub fn clear_backoffs(&mut self) {
        self.setbacks.clear();
    }

    pub(super) fn begin_pass(&mut self, rotation: &Rotation) {
        let asked = asked_by(rotation);
        if self.asked != asked {
            self.asked = asked;
            self.setbacks.clear();
            self.nudges.clear();
            self.waiting_since = None;
        }
    }
}

fn asked_by(rotation: &Rotation) -> (i64, bool, BTreeMap<RequestKind, String>) {
    (rotation.generation, rotation.is_deleted, rotation.requests.clone())
}

/// The wait after this many failures in a row: it doubles from 1 s to 5 min, but leaves the current
/// token ten more tries before it expires.
pub fn backoff(failures: u32, remaining_life: Option<TimeDelta>) -> TimeDelta {
    let longest = remaining_life.map_or(300, |life| (life.num_seconds() / 10).clamp(10, 300));
    TimeDelta::seconds((1_i64 << failures.saturating_sub(1).min(9)).min(longest))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn backoff_doubles_to_five_minutes_and_shrinks_near_the_expiry() {
        let seconds =
            |failures, life: Option<i64>| backoff(failures, life.map(TimeDelta::seconds)).num_seconds();
        assert_eq!(
            [1, 2, 3, 9, 10, u32::MAX].map(|failures| seconds(failures, None)),
            [1, 2, 4, 256, 300, 300]
        );
        assert_eq!([86_400, 600, 30, -5].map(|life| seconds(10, Some(life))), [300, 60, 10, 10]);
    }
}
