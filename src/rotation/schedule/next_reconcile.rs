//! When to come back to a rotation.

use chrono::TimeDelta;

use super::{delivery_limit, next_rotation_at};
use crate::{
    api::names::stable_hash,
    rotation::{
        checks::confirmation::Awaited,
        ledger::Retired,
        state::{RuntimeState, State, TargetProgress, Task, problems},
    },
    time::Time,
};

pub fn is_check_due(state: &State) -> bool {
    let is_repeat_due = state.runtime.doubts.next_probe_at().is_some_and(|at| at <= state.started_at);
    state.runtime.check.is_owed || is_repeat_due || next_check_at(state) <= state.started_at
}

/// Each rotation has its own point in the check interval, so that a restart does not line them up.
fn next_check_at(State { rotation, runtime, settings, .. }: &State) -> Time {
    let last = runtime.check.checked_at;
    let interval = settings.check_interval.num_milliseconds().max(1);
    let phase = (stable_hash(&rotation.uid) % interval.unsigned_abs()).cast_signed();
    last + TimeDelta::milliseconds(interval - (last.timestamp_millis() - phase).rem_euclid(interval))
}

/// Ends a reconcile. Returns what to remember, and when the next one is due.
pub fn next_reconcile(mut state: State, now: Time) -> (RuntimeState, Time) {
    if next_check_at(&state) <= state.started_at {
        // There was no token to review, or its review failed.
        (state.runtime.check.checked_at, state.runtime.check.is_owed) = (now, true);
    }
    state.runtime.doubts.keep(&state.ledger, &state.slots, state.preflight.as_ref(), now);
    state.runtime.waiting_since = is_waiting(&state).then(|| state.runtime.waiting_since.unwrap_or(now));
    // A second look that fell due during this reconcile is still to be made.
    let doubts = &state.runtime.doubts;
    let second_looks =
        doubts.second_reads().chain(doubts.next_probe_at()).filter(|&time| time > state.started_at);
    let times =
        deadlines(&state, now).filter(|&time| time > now).chain(retries(&state, now)).chain(second_looks);
    let end = state.rotation.ends_at().filter(|_| !state.has_ended);
    let due_at = times.chain(end).fold(next_check_at(&state), Time::min).max(now);
    (state.into_runtime(), due_at)
}

/// Whether the rotation waits for a change that no watch may report, and so must poll.
fn is_waiting(state: &State) -> bool {
    let targets = state.targets();
    let is_awaited = |target| match targets.confirmation(target) {
        TargetProgress::Awaiting(Awaited::Ack) => state.ledger.previous.is_some(),
        state => matches!(state, TargetProgress::Awaiting(_)),
    };
    !problems::found_by_reading(state).is_empty()
        || (!state.is_finished() && targets.all.iter().any(|target| target.found.is_err()))
        || targets.listed().any(is_awaited)
}

/// The times at which something changes by itself.
fn deadlines(
    State { rotation, ledger, runtime, settings, has_ended, .. }: &State,
    now: Time,
) -> impl Iterator<Item = Time> {
    let grace = ledger.previous.iter().flat_map(|previous| {
        [previous.grace_ends_at, Some(delivery_limit(&previous.issued, ledger.current.as_ref()))]
    });
    (grace.flatten().map(|end| end + runtime.grace_delay()))
        .chain(next_rotation_at(rotation, ledger, now))
        .chain(ledger.in_use().map(|issued| issued.expires_at))
        .chain(ledger.retired.iter().filter_map(Retired::unrevocable_until))
        .chain(ledger.unrevoked_until().filter(|_| rotation.is_deleted))
        .chain(ledger.may_work_until(settings.auth_cache_ttl).filter(|_| *has_ended))
        .chain(runtime.proofs.deadlines(ledger))
}

/// The times of calls to come. These stay due if a slow reconcile has overrun them.
fn retries(state: &State, now: Time) -> impl Iterator<Item = Time> {
    let State { ledger, runtime, .. } = state;
    let pod_calls = state.targets().pod_waits().filter_map(move |(target, wait)| {
        if wait.has_calls_left() {
            return Some(now);
        }
        let may_list = runtime.backoffs.allow(&Task::Pods(target.key.namespace.clone()));
        may_list.then(|| wait.next_list_at.unwrap_or(now))
    });
    (runtime.proofs.coming_probes(ledger, &runtime.backoffs).map(|probe| probe.at))
        .chain(runtime.backoffs.iter().map(|(_, backoff)| backoff.retry_at))
        .chain(runtime.waiting_since.map(|since| now + poll_pause(since, now)))
        .chain(pod_calls)
}

/// Poll less often as the wait grows, from each second to each minute.
pub fn poll_pause(waiting_since: Time, now: Time) -> TimeDelta {
    ((now - waiting_since) / 4).clamp(TimeDelta::seconds(1), TimeDelta::minutes(1))
}
