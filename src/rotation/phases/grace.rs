//! The end of the previous token: the wait for delivery, then the grace period.

use chrono::{SubsecRound, TimeDelta};

use super::revoke;
use crate::{
    api::{
        RequestKind::{Finalize, Rollback},
        RequestResult::{Done, Refused},
    },
    rotation::{
        ledger::{Issued, Ledger},
        schedule,
        state::{Rotation, Targets},
        time::Time,
    },
};

/// Publishes the end of the grace period, and retires the previous token when that has come. `delay` is
/// added to each end, to make up for a jump of the clock.
pub fn advance(rotation: &Rotation, targets: Targets<'_>, delay: TimeDelta, ledger: &mut Ledger, now: Time) {
    let next_rotation_at = schedule::next_rotation_at(rotation, ledger);
    let Some(previous) = &mut ledger.previous else { return };
    let is_released = targets.holding_back(previous).next().is_none();
    if previous.grace_ends_at.is_none() && is_released && ledger.current.is_some() {
        let spec = rotation.spec.as_ref().ok();
        previous.grace_ends_at = spec.map(|spec| end(&previous.issued, spec.grace(), next_rotation_at, now));
    }
    let has_passed = |time: Time| time + delay <= now;
    let waited_in_vain = has_passed(schedule::delivery_limit(&previous.issued, ledger.current.as_ref()));
    let is_over = match previous.grace_ends_at {
        Some(end) => has_passed(end.min(previous.issued.expires_at)) && (is_released || waited_in_vain),
        None => waited_in_vain,
    };
    if is_over {
        ledger.retire_previous(None);
    }
}

fn end(previous: &Issued, grace: TimeDelta, next_rotation_at: Option<Time>, now: Time) -> Time {
    // The status has whole seconds, and must not promise less than was asked.
    let round_up = if grace.is_zero() { TimeDelta::zero() } else { TimeDelta::nanoseconds(999_999_999) };
    let end = (now + grace + round_up).min(previous.expires_at);
    next_rotation_at.map_or(end, |next| end.min(next)).max(now).trunc_subsecs(0)
}

/// A `rollback` that is pending goes first, since it changes which token is the previous one.
pub fn serve_finalize(ledger: &mut Ledger) {
    if !ledger.is_pending(Finalize) || ledger.is_pending(Rollback) {
        return;
    }
    match ledger.previous.as_ref().map(|previous| &previous.issued) {
        None => ledger.answer(Finalize, Done, "there is no previous token"),
        Some(issued) if issued.marker.is_none() => {
            ledger.answer(Finalize, Refused, revoke::why_it_cannot(ledger))
        }
        Some(issued) => {
            let message = format!("the grace period of revision {} is over", issued.revision);
            ledger.retire_previous_for(Finalize);
            ledger.answer(Finalize, Done, message);
        }
    }
}
