//! The previous token's last stretch: the wait for delivery, then the grace period.

use chrono::{SubsecRound, TimeDelta};

use super::{
    Ledger, Observed, TargetView, Time,
    ledger::{Issued, Outgoing},
    schedule,
};

impl Observed {
    /// The targets for which the previous token is kept.
    pub(super) fn holdouts<'a>(&'a self, previous: &'a Outgoing) -> impl Iterator<Item = &'a TargetView> {
        self.targets.iter().filter(|target| {
            self.may_carry(target, &previous.issued)
                || (previous.grace_ends_at.is_none() && self.awaits_confirmation(target))
        })
    }

    /// Publishes the end of the grace period, and dooms the previous token when it has come.
    pub(super) fn run_grace(&self, ledger: &mut Ledger, now: Time) {
        let Some(previous) = &mut ledger.previous else { return };
        let is_released = self.holdouts(previous).next().is_none();
        if previous.grace_ends_at.is_none() && is_released && ledger.current.is_some() {
            previous.grace_ends_at = self.grace_end(&previous.issued, now);
        }
        let now = now - self.memory.grace_delay();
        let waited_in_vain = schedule::delivery_limit(&previous.issued, ledger.current.as_ref()) <= now;
        let is_over = match previous.grace_ends_at {
            Some(end) => end.min(previous.issued.expires_at) <= now && (is_released || waited_in_vain),
            None => waited_in_vain,
        };
        if is_over {
            ledger.retire_previous(None);
        }
    }

    fn grace_end(&self, previous: &Issued, now: Time) -> Option<Time> {
        let grace = self.intent()?.grace();
        // The status has whole seconds, and must not promise less than was asked.
        let round_up = if grace.is_zero() { TimeDelta::zero() } else { TimeDelta::nanoseconds(999_999_999) };
        let end = (now + grace + round_up).min(previous.expires_at);
        Some(self.next_rotation_at().map_or(end, |next| end.min(next)).max(now).trunc_subsecs(0))
    }
}
