//! The end of the previous token: the wait for delivery, then the grace period.

use chrono::{SubsecRound, TimeDelta};

use super::revoke;
use crate::{
    api::{
        Cause,
        RequestKind::{Finalize, Rollback},
        RequestResult::{Done, Refused},
    },
    rotation::{
        ledger::Ledger,
        schedule::{self, Grace},
        spec::Rotation,
        state::Targets,
    },
    time::Time,
};

/// Publishes the end of the grace period, and retires the previous token when that has come. `delay` is
/// added to each end, to make up for a jump of the clock.
pub fn advance(rotation: &Rotation, targets: Targets<'_>, delay: TimeDelta, ledger: &mut Ledger, now: Time) {
    let Some(previous) = &ledger.previous else { return };
    let is_released = targets.holding_back(previous).next().is_none();
    let has_passed = |time: Time| time + delay <= now;
    let waited_in_vain = has_passed(schedule::delivery_limit(&previous.issued, ledger.current.as_ref()));
    let end = end(rotation, ledger, is_released, delay, now);
    let is_over = match end {
        Some(end) => has_passed(end.min(previous.issued.expires_at)) && (is_released || waited_in_vain),
        None => waited_in_vain,
    };
    if is_over {
        ledger.retire_previous(None);
        if let Some(retired) = ledger.retired.first_mut().filter(|_| !is_released) {
            retired.record.evidence.wait_timed_out_at = Some(now.trunc_subsecs(0));
        }
    } else if let Some(previous) = &mut ledger.previous {
        previous.grace_ends_at = end;
    }
}

/// The end to publish. It moves later if the windows have changed, or if its window was missed.
fn end(rotation: &Rotation, ledger: &Ledger, is_released: bool, delay: TimeDelta, now: Time) -> Option<Time> {
    let previous = ledger.previous.as_ref()?;
    let (Ok(spec), Some(current)) = (&rotation.spec, &ledger.current) else { return previous.grace_ends_at };
    // After a restore the current token is often overdue. An adopted token still gets its grace period.
    let next_rotation_at = match previous.cause {
        Cause::Adopted => Some(schedule::delivery_limit(&previous.issued, Some(current))),
        _ => schedule::next_rotation_at(rotation, ledger, now),
    };
    let grace =
        Grace { spec, previous: &previous.issued, current, next_rotation_at, rotation_uid: &rotation.uid };
    // If `endsAt` was moved later, the holder of what was to be the last token keeps it for as long as was promised.
    let was_promised = previous.issued.was_the_last && previous.cause == Cause::Scheduled;
    let first_end = || if was_promised { grace.latest_end(now) } else { grace.end(now) };
    let end = previous.grace_ends_at.or_else(|| is_released.then(first_end))?;
    let is_slot_needed = schedule::due(rotation, ledger, None, now).is_some();
    if is_slot_needed || ledger.was_extended_to(end) {
        return Some(end);
    }
    let revoked_at = if end + delay <= now { now } else { end };
    Some(grace.put_off(revoked_at).unwrap_or(end))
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
