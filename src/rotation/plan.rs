//! The order of work. Each line is a phase, and the first one that has a step wins.

use std::ops::ControlFlow::{self, Break, Continue};

use super::{
    phases::{
        confirm, delete, deliver, extend, grace, issue, preflight, proof, repair, requests, revoke, rollback,
        save::LedgerWriter,
    },
    schedule,
    state::State,
    step::Step,
    time::Time,
};

/// The next step, or none if the rotation is at rest until something changes or falls due.
pub fn plan(state: &State, now: Time) -> Option<Step> {
    if state.rotation.is_released() { None } else { phases(state, now).break_value() }
}

fn phases(state: &State, now: Time) -> ControlFlow<Step> {
    let State { rotation, ledger, stored, slots, reviews, runtime, .. } = state;
    let (checks, backoffs, targets) = (state.preflight.as_ref(), &runtime.backoffs, state.targets());
    let writer = LedgerWriter { rotation, ledger, stored, backoffs };
    let (is_revoking, markers) =
        (state.is_revoking(), delete::spare_the_credential(state.markers(), targets));
    let due = schedule::due(rotation, ledger, checks, now);
    let delivery = || deliver::next(targets, slots, checks?, now);
    let revocation = || revoke::delete_marker(&writer, &markers, is_revoking);

    run(issue::advance(state.candidate.as_ref(), &writer, targets, checks, due.clone()))?;
    // A `revoke` does not wait for the preflight. Everything else does, to know what is still alive.
    if !is_revoking {
        run(preflight::next(rotation, checks, backoffs))?;
    }
    // The ledger was just written, so a marker can go before the next write.
    if stored.is_fenced {
        run(revocation())?;
    }

    // All changes to the ledger that are due share one write.
    let mut next = ledger.clone();
    delete::retire_tokens(rotation, &mut next);
    requests::enter(rotation, state.settings.checks_requesters, &mut next);
    revoke::serve(rotation, slots, &mut next);
    // Unless a person asked, retire a token only when the ledger can be written: that write makes a
    // paused operator's commit fail.
    if writer.can_write() {
        repair::retire_dead_tokens(slots, checks, reviews, &mut next);
        rollback::serve(rotation, reviews, &mut next, now);
        repair::enter_check(rotation, reviews, &mut next);
        deliver::track_targets(targets, &mut next);
        // Grace depends on what the targets hold, so each gets its try at the current token first.
        if next.current == ledger.current && delivery().is_none() {
            grace::serve_finalize(&mut next);
            if !rollback::is_about_to_happen(&next, backoffs) {
                extend::serve(rotation, &mut next, now);
                grace::advance(rotation, targets, runtime.grace_delay(), &mut next, now);
            }
        }
    }
    proof::enter_evidence(slots, &runtime.proofs, &mut next, now);
    delete::give_up_proofs(rotation, &mut next);
    run(writer.update_ledger(next, !markers.is_empty()))?;

    run(revocation())?;
    run(preflight::next(rotation, checks, backoffs))?;
    run(preflight::restore_finalizer(rotation, stored, backoffs))?;
    if writer.can_write() {
        run(rollback::probe(ledger, reviews, backoffs))?;
        run(repair::probe_current(ledger, reviews, runtime, schedule::is_check_due(state), now))?;
    }
    run(delivery())?;
    run(confirm::nudge(targets, slots, now))?;
    run(deliver::release_dropped(targets, &writer))?;
    run(repair::clear_stray_marker(&writer, &markers, targets, is_revoking))?;
    if due.is_some() {
        run(issue::begin(&writer, slots, targets, checks))?;
    }
    run(proof::probe(ledger, reviews, runtime, now))?;
    run(delete::next(targets, stored, slots, runtime, now))
}

fn run(step: Option<Step>) -> ControlFlow<Step> {
    step.map_or(Continue(()), Break)
}
