//! What one operator process remembers of a rotation between reconciles. Losing it costs only time.

use std::collections::BTreeMap;

use chrono::TimeDelta;

use super::{
    backoff::{Backoffs, Task},
    doubts::Doubts,
    pods::PodWaits,
    proofs::Proofs,
    targets::TargetView,
};
use crate::{
    api::{Outcome, RequestKind, TokenRotationStatus},
    rotation::{
        checks::confirmation::Nudges,
        ledger::{LastLedger, Ledger},
        spec::Rotation,
    },
    time::Time,
};

#[derive(Clone, Debug, Eq, Hash, PartialEq)]
pub struct RuntimeState {
    pub(in crate::rotation) backoffs: Backoffs,
    pub(in crate::rotation) nudges: Nudges,
    pub(in crate::rotation) pods: PodWaits,
    pub(in crate::rotation) proofs: Proofs,
    pub(in crate::rotation) check: PeriodicCheck,
    pub(in crate::rotation) doubts: Doubts,
    /// The deletion of the marker of the hub's own credential was sent, and may have landed.
    pub(in crate::rotation) may_be_locked_out: bool,
    pub(in crate::rotation) announced: Announced,
    /// Since when something is awaited that no watch may report.
    pub(in crate::rotation) waiting_since: Option<Time>,
    pub(super) last_ledger: LastLedger,
    pub(super) unsaved: Option<UnsavedLedger>,
    pub(super) failed_ledger_reads: u32,
    /// What the rotation asked for in the last reconcile. A change ends every backoff.
    intent: Intent,
    clock_offset: Option<TimeDelta>,
    /// How far the time has jumped since the previous token's wait began.
    grace_jump: TimeDelta,
}

/// A ledger that is ahead of the stored one.
#[derive(Clone, Debug, Eq, Hash, PartialEq)]
pub(super) struct UnsavedLedger {
    pub stored_version: Option<String>,
    pub ledger: Box<Ledger>,
}

#[derive(Clone, Debug, Eq, Hash, PartialEq)]
struct Intent {
    generation: i64,
    is_deleted: bool,
    requests: BTreeMap<RequestKind, String>,
}

/// The review of the current token, once in each check interval.
#[derive(Clone, Debug, Eq, Hash, PartialEq)]
pub struct PeriodicCheck {
    pub checked_at: Time,
    /// A review is due and has had no answer yet. One is due at the start and after an outage too, since a
    /// cluster may come back with another signing key.
    pub is_owed: bool,
}

/// What the Events last said of each token.
#[derive(Clone, Debug, Eq, Hash, PartialEq)]
pub struct Announced {
    pub current: Option<i64>,
    pub outcomes: BTreeMap<i64, Outcome>,
    /// Revisions below this one have left the status, and count as announced.
    pub floor: i64,
}

impl RuntimeState {
    pub fn new(rotation: &Rotation, now: Time) -> Self {
        Self {
            backoffs: Backoffs::default(),
            nudges: Nudges::default(),
            pods: PodWaits::default(),
            proofs: Proofs::default(),
            check: PeriodicCheck { checked_at: now, is_owed: true },
            doubts: Doubts::default(),
            may_be_locked_out: rotation.is_deleted
                && rotation.status.current.is_none()
                && rotation
                    .status
                    .history
                    .first()
                    .is_some_and(|last| last.evidence.marker_deleted_at.is_some()),
            announced: Announced::by(&rotation.status),
            waiting_since: None,
            last_ledger: LastLedger::default(),
            unsaved: None,
            failed_ledger_reads: 0,
            intent: Intent::of(rotation),
            clock_offset: None,
            grace_jump: TimeDelta::zero(),
        }
    }

    /// To be told the clock's offset before each reconcile. If that has changed, the time has jumped.
    pub fn follow_clock(&mut self, offset: TimeDelta) {
        let jump = offset - self.clock_offset.replace(offset).unwrap_or(offset);
        if jump.is_zero() {
            return;
        }
        self.proofs.clock_jumped(jump);
        self.backoffs.clock_jumped(jump);
        self.doubts.clock_jumped(jump);
        self.pods.clock_jumped(jump);
        self.grace_jump += jump;
        self.waiting_since.iter_mut().chain([&mut self.check.checked_at]).for_each(|time| *time += jump);
    }

    /// For when the API server is back: ends every backoff, and has the current token reviewed.
    pub fn outage_ended(&mut self) {
        self.backoffs.forget(|_| true);
        self.check.is_owed = true;
    }

    /// Whether the next reconcile must not rely on a cache.
    pub fn needs_fresh_reads(&self) -> bool {
        self.doubts.need_fresh_reads()
    }

    /// How much later than its published time a grace period ends, so that no jump cuts it short.
    pub(in crate::rotation) fn grace_delay(&self) -> TimeDelta {
        self.grace_jump.max(TimeDelta::zero())
    }

    pub(super) fn begin(&mut self, rotation: &Rotation, targets: &[TargetView], now: Time) {
        let intent = Intent::of(rotation);
        if self.intent != intent {
            (self.intent, self.nudges, self.waiting_since) = (intent, Nudges::default(), None);
            self.backoffs.forget(|_| true);
        }
        self.backoffs.begin(rotation.cut_off_by().is_some(), now);
        targets.iter().for_each(|target| self.backoffs.see_target(&target.key, target.version()));
    }

    /// Forgets what was about a token that is no longer current, or a grace period that has changed.
    pub(in crate::rotation) fn follow_ledger(&mut self, before: &Ledger, after: &Ledger) {
        if before.handover != after.handover {
            self.backoffs
                .forget(|task| matches!(task, Task::Issue | Task::Seal | Task::Target(_) | Task::Nudge(_)));
            (self.check.is_owed, self.waiting_since) = (false, None);
        }
        let grace = |ledger: &Ledger| {
            ledger.previous.as_ref().map(|previous| (previous.issued.revision, previous.grace_ends_at))
        };
        self.grace_jump = match (grace(before), grace(after)) {
            (before, after) if before == after => self.grace_jump,
            // An end that was moved later makes up for that much of the jump, and no more.
            (Some((revision, Some(end))), Some((same, Some(later)))) if revision == same => {
                (self.grace_jump - (later - end)).max(TimeDelta::zero())
            }
            _ => TimeDelta::zero(),
        };
    }
}

impl Intent {
    fn of(rotation: &Rotation) -> Self {
        Self {
            generation: rotation.generation,
            is_deleted: rotation.is_deleted,
            requests: rotation.requests.clone(),
        }
    }
}

impl Announced {
    /// Events go out before the status is written, so whatever the status shows was announced.
    fn by(status: &TokenRotationStatus) -> Self {
        let outcomes: BTreeMap<_, _> =
            status.history.iter().map(|record| (record.revision, record.outcome.clone())).collect();
        let in_use = status.in_use().map(|token| token.revision);
        let floor = outcomes.keys().copied().chain(in_use).min().unwrap_or(0);
        Self { current: status.current.as_ref().map(|current| current.revision), outcomes, floor }
    }
}
