//! The order of work. Each line is a phase, and the first one that has a step wins.

use std::ops::ControlFlow::{self, Break, Continue};

use super::{
    ledger::Ledger,
    phases::{
        confirm, delete, deliver, end, extend, grace, inspect, issue, pods, preflight, proof, repair,
        requests, revoke, rollback, save::LedgerWriter, unknown,
    },
    state::State,
    step::Step,
};
use crate::time::Time;

/// The next step, or none if the rotation is at rest until something changes or falls due.
pub fn plan(state: &State, now: Time) -> Option<Step> {
    if state.rotation.is_released() { None } else { phases(state, now).break_value() }
}

fn phases(state: &State, now: Time) -> ControlFlow<Step> {
    let writer = LedgerWriter::new(state);
    let markers = delete::spare_the_credential(state.markers(), state.targets(), now);

    run(issue::advance(state, now))?;
    run(end::confirm(state))?;
    // A `revoke` does not wait for the preflight. Everything else does, to know what is still alive.
    if !state.is_revoking() {
        run(preflight::next(state))?;
    }
    // The ledger was just written, so a marker can go before the next write.
    if state.stored.is_fenced {
        run(revoke::delete_marker(state, &markers))?;
    }
    run(writer.update_ledger(next_ledger(state, now), &markers))?;
    run(revoke::delete_marker(state, &markers))?;
    run(revoke::ask_about_refusal(state))?;
    run(preflight::next(state))?;
    run(preflight::restore_finalizer(state))?;
    if writer.can_write() {
        run(rollback::probe(state))?;
        run(repair::probe_current(state, now))?;
    }
    run(deliver::next(state, now))?;
    run(confirm::nudge(state, now))?;
    run(end::release_target(state))?;
    run(deliver::release_dropped(state))?;
    run(repair::clear_stray_marker(state, &markers))?;
    run(issue::begin(state, now))?;
    run(proof::probe(state, now))?;
    run(pods::next(state, now))?;
    run(delete::next(state, now))
}

/// The ledger with every change that is due. These changes share one write.
fn next_ledger(state: &State, now: Time) -> Ledger {
    let State { rotation, ledger, slots, reviews, runtime, .. } = state;
    let mut next = ledger.clone();
    delete::retire_tokens(rotation, &mut next);
    requests::enter(rotation, &state.settings, &mut next);
    unknown::retire_all(state, &mut next, now);
    revoke::serve(state, &mut next, now);
    end::retire_tokens(state, &mut next);
    // Unless a person asked, retire a token only when the ledger can be written: that write makes a
    // paused operator's commit fail.
    if LedgerWriter::new(state).can_write() {
        repair::retire_dead_tokens(state, &mut next);
        unknown::retire_spent(state, &mut next, now);
        unknown::adopt(rotation, slots, &mut next, now);
        rollback::serve(rotation, reviews, slots, &mut next, now);
        repair::enter_check(rotation, reviews, &mut next);
        deliver::track_targets(state.targets(), &mut next);
        // Grace depends on what the targets hold, so it waits until a write to each target has been tried.
        let has_the_same_token = next.current == ledger.current && next.handover == ledger.handover;
        if has_the_same_token && deliver::next(state, now).is_none() {
            grace::serve_finalize(&mut next);
            if !rollback::is_about_to_happen(&next, &runtime.backoffs) {
                extend::serve(rotation, &mut next, now);
                grace::advance(rotation, state.targets(), runtime.grace_delay(), &mut next, now);
            }
        }
    }
    proof::enter_evidence(slots, &runtime.proofs, &mut next, now);
    inspect::serve(rotation, slots, &mut next);
    delete::forgo_probes(rotation, &mut next);
    next
}

fn run(step: Option<Step>) -> ControlFlow<Step> {
    step.map_or(Continue(()), Break)
}
