//! When a token is replaced, and when a rotation next needs attention.

use chrono::{SubsecRound, TimeDelta};

use super::{Intent, Memory, Observed, Time, ledger::Issued, restore::LastLedger, targets::TargetState};
use crate::api::{Cause, Duration, RequestKind, names::stable_hash};

/// Between the two rejections that condemn a current token: longer than one API server lags another.
const SECOND_OPINION: TimeDelta = TimeDelta::seconds(5);

/// How long a token with this lifetime is used, before any is taken off to spread the load.
pub fn interval(lifetime: TimeDelta, rotate_every: Option<Duration>) -> TimeDelta {
    let wanted = rotate_every.map_or(lifetime * 2 / 3, TimeDelta::from);
    TimeDelta::seconds(wanted.min(lifetime * 9 / 10).num_seconds())
}

/// The most that is taken off an interval to spread the load.
pub fn most_jitter(interval: TimeDelta) -> TimeDelta {
    TimeDelta::seconds(interval.num_seconds() / 20)
}

pub fn rotation_time(issued: &Issued, intent: &Intent, rotation_uid: &str) -> Time {
    issued.restored_until.unwrap_or_else(|| {
        let interval = interval(issued.lifetime(), intent.rotate_every);
        let most_jitter = most_jitter(interval).num_seconds().unsigned_abs();
        let jitter = stable_hash(&format!("{rotation_uid}/{}", issued.revision)) % (most_jitter + 1);
        issued.issued_at + interval - TimeDelta::seconds(jitter.cast_signed())
    })
}

/// When the wait for delivery ends and the previous token is revoked regardless, because holding its
/// slot any longer would let the current one expire too.
pub fn delivery_limit(previous: &Issued, current: Option<&Issued>) -> Time {
    let nearly_spent = current.map(|current| {
        (current.issued_at + current.lifetime() * 9 / 10).max(current.restored_until.unwrap_or_default())
    });
    nearly_spent.map_or(previous.expires_at, |time| time.min(previous.expires_at)).trunc_subsecs(0)
}

impl Observed {
    pub(super) fn next_rotation_at(&self) -> Option<Time> {
        let intent = self.intent().filter(|intent| !intent.suspend)?;
        Some(rotation_time(self.ledger.current.as_ref()?, intent, &self.rotation.owner.uid))
    }

    /// Why the current token is not what the spec asks for.
    pub(super) fn mismatch(&self) -> Option<Cause> {
        let (current, intent) = (self.ledger.current.as_ref()?, self.intent()?);
        let binding = self.preflight.as_ref().and_then(|preflight| preflight.webhook_binding());
        match (&current.asked, binding, &current.token) {
            (None, ..) => Some(Cause::Recovered),
            (Some(asked), ..) if *asked != intent.asked => Some(Cause::SpecChanged),
            (_, Some(binding), Some(token))
                if current.restored_until.is_none() && !binding.is_in(token.claims()) =>
            {
                Some(Cause::WebhookChanged)
            }
            _ => None,
        }
    }

    /// Why a new token is due.
    pub(super) fn due(&self, now: Time) -> Option<Cause> {
        self.intent().filter(|intent| !intent.suspend)?;
        self.mismatch()
            .or_else(|| self.ledger.is_pending(RequestKind::Rotate).then_some(Cause::RotateRequested))
            .or_else(|| self.next_rotation_at().is_none_or(|time| time <= now).then_some(Cause::Scheduled))
    }

    /// Each rotation has its own point in the check interval, so that a restart does not line them up.
    pub(super) fn next_check_at(&self) -> Time {
        let last = self.memory.checked_at;
        if self.memory.rejected_once.is_some() {
            return last + SECOND_OPINION;
        }
        let interval = self.settings.check_interval.num_milliseconds().max(1);
        let phase = (stable_hash(&self.rotation.owner.uid) % interval.unsigned_abs()).cast_signed();
        last + TimeDelta::milliseconds(interval - (last.timestamp_millis() - phase).rem_euclid(interval))
    }

    /// Ends the pass: what to remember, and when the next one is due.
    pub fn finish(mut self, now: Time) -> (Memory, Time) {
        let started_at = self.started_at;
        self.memory.setbacks.retain(|_, setback| setback.retry_at > started_at);
        if self.next_check_at() <= started_at {
            // There was no token to review.
            self.memory.checked_at = now;
            self.memory.rejected_once = None;
        }
        self.memory.waiting_since = self.is_waiting().then(|| self.memory.waiting_since.unwrap_or(now));
        let wake_at = self.wake_at(now);
        self.memory.last_ledger = LastLedger::of(&self.ledger);
        if !self.is_saved {
            self.memory.unsaved = Some((self.ledger_secret.version(), Box::new(self.ledger)));
        }
        (self.memory, wake_at)
    }

    /// Whether something that the operator may be unable to watch would let it go on.
    fn is_waiting(&self) -> bool {
        let holds_grace = |target| {
            matches!(self.target_state(target), TargetState::AwaitingAck | TargetState::AwaitingPush)
        };
        !self.standing_problems().is_empty()
            || self.targets.iter().any(|target| target.found.is_err())
            || (self.ledger.previous.is_some() && self.listed_targets().any(holds_grace))
            || self.listed_targets().any(|target| self.target_state(target) == TargetState::AwaitingPush)
    }

    fn wake_at(&self, now: Time) -> Time {
        let ledger = &self.ledger;
        let previous = ledger.previous.iter().flat_map(|previous| {
            [previous.grace_ends_at, Some(delivery_limit(&previous.issued, ledger.current.as_ref()))]
        });
        let previous = previous.flatten().map(|end| end + self.memory.grace_delay());
        let expiries = ledger.in_use().map(|issued| issued.expires_at);
        let ahead = previous.chain(self.next_rotation_at()).chain(expiries).chain(self.proof_deadlines());

        // These stay due if a slow pass has overrun them.
        let probes = self.coming_probes().map(|(at, ..)| at);
        let retries = self.memory.setbacks.values().map(|setback| setback.retry_at);
        // The longer a wait has lasted, the less a quick look is worth.
        let poll = self
            .memory
            .waiting_since
            .map(|since| now + ((now - since) / 4).clamp(TimeDelta::seconds(1), TimeDelta::minutes(1)));
        ahead
            .filter(|&time| time > now)
            .chain(probes)
            .chain(retries)
            .chain(poll)
            .fold(self.next_check_at(), Time::min)
            .max(now)
    }
}
