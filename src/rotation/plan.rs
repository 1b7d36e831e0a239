//! The order of work. Each line is a phase, and the first one that has a step wins.

use std::ops::ControlFlow::{self, Break, Continue};

use super::{
    phases::{
        confirm, delete, deliver, end, extend, grace, inspect, issue, pods, preflight, proof, repair,
        requests, revoke, rollback, save::LedgerWriter, unknown,
    },
    schedule,
    state::State,
    step::Step,
};
use crate::time::Time;

/// The next step, or none if the rotation is at rest until something changes or falls due.
pub fn plan(state: &State, now: Time) -> Option<Step> {
    if state.rotation.is_released() { None } else { phases(state, now).break_value() }
}

fn phases(state: &State, now: Time) -> ControlFlow<Step> {
    let State { rotation, ledger, stored, slots, reviews, runtime, has_ended, .. } = state;
    // Nothing is minted without a preflight, and a rotation that has ended runs none.
    let (checks, backoffs, targets) =
        (state.preflight.as_ref().filter(|_| !has_ended), &runtime.backoffs, state.targets());
    let writer = LedgerWriter { rotation, ledger, stored, backoffs };
    let (is_revoking, markers) =
        (state.is_revoking(), delete::spare_the_credential(state.markers(), targets, now));
    let can_mint =
        rotation.spec.iter().zip(checks).any(|(spec, it)| !spec.suspend && it.allows_minting(rotation, spec));
    // A token that may be dead is replaced like any other, and so keeps working if it is not.
    let doubt = state.doubt_of_current().filter(|_| can_mint).map(|doubt| doubt.cause);
    let due = doubt.clone().or_else(|| schedule::due(rotation, ledger, checks, now));
    let preflight = || preflight::next(rotation, checks, backoffs).filter(|_| !has_ended);
    let delivery = || deliver::next(state, now);
    let revocation = || revoke::delete_marker(&writer, &markers, is_revoking);

    run(issue::advance(state.candidate.as_ref(), &writer, slots, targets, checks, due.clone(), now))?;
    run(end::confirm(state))?;
    // A `revoke` does not wait for the preflight. Everything else does, to know what is still alive.
    if !is_revoking {
        run(preflight())?;
    }
    // The ledger was just written, so a marker can go before the next write.
    if stored.is_fenced {
        run(revocation())?;
    }

    // All changes to the ledger that are due share one write.
    let mut next = ledger.clone();
    delete::retire_tokens(rotation, &mut next);
    requests::enter(rotation, state.settings.checks_requesters, &mut next);
    unknown::retire_all(rotation, slots, *has_ended, &mut next, now);
    revoke::serve(rotation, slots, state.is_blind(), &mut next, now);
    end::retire_tokens(state, &mut next);
    // Unless a person asked, retire a token only when the ledger can be written: that write makes a
    // paused operator's commit fail.
    if writer.can_write() {
        repair::retire_dead_tokens(state, can_mint, &mut next);
        unknown::retire_spent(rotation, slots, can_mint, &mut next, now);
        unknown::adopt(rotation, slots, &mut next, now);
        rollback::serve(rotation, reviews, slots, &mut next, now);
        repair::enter_check(rotation, reviews, &mut next);
        deliver::track_targets(targets, &mut next);
        // Grace depends on what the targets hold, so each gets its try at the current token first.
        if (&next.current, next.handover) == (&ledger.current, ledger.handover) && delivery().is_none() {
            grace::serve_finalize(&mut next);
            if !rollback::is_about_to_happen(&next, backoffs) {
                extend::serve(rotation, &mut next, now);
                grace::advance(rotation, targets, runtime.grace_delay(), &mut next, now);
            }
        }
    }
    proof::enter_evidence(slots, &runtime.proofs, &mut next, now);
    inspect::serve(rotation, slots, &mut next);
    delete::forgo_probes(rotation, &mut next);
    run(writer.update_ledger(next, !markers.is_empty()))?;

    run(revocation())?;
    run(revoke::ask_about_refusal(state))?;
    run(preflight())?;
    run(preflight::restore_finalizer(rotation, stored, backoffs))?;
    if writer.can_write() {
        run(rollback::probe(ledger, reviews, backoffs))?;
        run(repair::probe_current(state, now))?;
    }
    run(delivery())?;
    run(confirm::nudge(targets, slots, now))?;
    run(end::release_target(state))?;
    run(deliver::release_dropped(targets, &writer))?;
    run(repair::clear_stray_marker(&writer, &markers, slots, targets, is_revoking))?;
    if due.is_some() {
        run(issue::begin(&writer, slots, targets, checks, doubt.is_some(), now))?;
    }
    run(proof::probe(state, now))?;
    run(pods::next(state, now))?;
    run(delete::next(state, now))
}

fn run(step: Option<Step>) -> ControlFlow<Step> {
    step.map_or(Continue(()), Break)
}
