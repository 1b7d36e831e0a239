//! Takes the result of a step into the state.

use std::sync::Arc;

use super::{
    checks::pods::Write,
    ledger::Ledger,
    phases::{issue, pods},
    problem::{Problem, Warning, WarningReason},
    state::{Candidate, LedgerSecret, State, TargetView, Task},
    step::{Reply, Step},
};
use crate::{
    api::{Slot, names::ObjectKey},
    delivery::StoredSecret,
    evidence::{Review, SlotState, Verdict},
    fault::Fault,
    time::Time,
};

/// The ledger, a slot or the rotation may have changed. The reconcile ends, and a new one reads again.
#[derive(Debug, Eq, PartialEq)]
pub struct Stale;

/// `now` is the time of the reply.
pub fn apply_result(
    state: &mut State,
    step: &Step,
    result: Result<Reply, Fault>,
    now: Time,
) -> Result<(), Stale> {
    // A write did not land if the API server or a gateway refused it.
    let may_have_landed = |fault: &Fault| fault.reply_status().is_none_or(|status| status >= 500);
    if matches!(step, Step::DeleteMarker(_)) && state.rotation.is_deleted && state.markers().len() == 1 {
        state.runtime.may_be_locked_out |= result.as_ref().err().is_none_or(may_have_landed);
    }
    match result.map(|reply| (altered(step, &reply), reply)) {
        Ok((None, reply)) => {
            // An issue takes several steps, and has succeeded only with its commit.
            if let Some(task) = step.task().filter(|task| *task != Task::Issue) {
                state.runtime.backoffs.succeeded(&task);
            }
            apply_reply(state, step, reply, now)?;
        }
        Ok((Some(fault), reply)) => {
            if let Reply::TargetWritten { key, secret } = reply {
                target_written(state, &key, secret);
            }
            apply_fault(state, step, &fault, now)?;
        }
        Err(fault) => apply_fault(state, step, &fault, now)?,
    }
    state.follow_time(now);
    state.follow_ledger(now);
    state.follow_targets(
        |_| Write::just_landed(matches!(step, Step::WriteTarget { version: None, .. }), now),
        now,
    );
    Ok(())
}

/// A write that an admission webhook changes counts as failed, or it would be repeated without end.
fn altered(step: &Step, reply: &Reply) -> Option<Fault> {
    let fields: Vec<String> = match (step, reply) {
        (Step::WriteTarget { patch, .. }, Reply::TargetWritten { secret, .. }) => {
            patch.changed_fields(secret).collect()
        }
        (Step::SealMarker { patch, .. }, Reply::MarkerSealed { secret, .. }) => {
            patch.changed_fields(secret).collect()
        }
        (Step::WriteLedger { patch, .. }, Reply::LedgerWritten { secret, .. })
            if patch.changes_data(secret) =>
        {
            vec!["data".to_owned()]
        }
        _ => return None,
    };
    let fields = Some(fields.join(", ")).filter(|fields| !fields.is_empty())?;
    Some(Fault::unanswered(format!("an admission webhook changed what was written, in {fields}")))
}

fn apply_reply(state: &mut State, step: &Step, reply: Reply, now: Time) -> Result<(), Stale> {
    match reply {
        Reply::Preflight(mut preflight) => {
            if let Some(link) = state.rotation.link() {
                preflight.endpoints = link.endpoints.clone();
            }
            state.preflight = Some(preflight);
        }
        Reply::FinalizersSet { finalizers, version } => {
            let rotation = Arc::make_mut(&mut state.rotation);
            (rotation.finalizers, rotation.version) = (finalizers, version);
            state.stored.is_rotation_confirmed = true;
        }
        Reply::LedgerWritten { ledger, secret } => return ledger_written(state, *ledger, secret),
        Reply::LedgerKept(ledger) => (state.ledger, state.stored.is_up_to_date) = (*ledger, false),
        Reply::LedgerDeleted { .. } => state.stored.secret = LedgerSecret::Absent,
        Reply::MarkerCreated { slot, secret } => {
            marker_changed(state, slot, Some(secret));
            state.candidate = state.slots[slot].marker(slot).map(Candidate::Marked);
            state.stored.is_fenced = false;
        }
        Reply::MarkerSealed { slot, secret } => marker_changed(state, slot, Some(secret)),
        Reply::RightAnswered(is_allowed) => state.lacks_rights = Some(is_allowed == Some(false)),
        Reply::MarkerDeleted { marker, held } => {
            marker_changed(state, marker.slot, held);
            state.candidate = None;
        }
        Reply::Minted { request, token } => {
            let revision = state.ledger.last_revision + 1;
            let issued = issue::accept_token(
                &state.rotation,
                state.preflight.as_ref(),
                &request,
                token,
                revision,
                now,
            );
            advance_issue(state, issued.map(Candidate::Minted), now);
        }
        Reply::Checked(review) => {
            let Some(Candidate::Minted(issued)) = &state.candidate else { return Err(Stale) };
            let checked = issue::accept_review(&state.rotation, state.preflight.as_ref(), issued, &review);
            advance_issue(state, checked.map(Candidate::Checked), now);
        }
        Reply::Probed { revision, review } => probed(state, revision, review, now),
        Reply::TargetWritten { key, secret } => target_written(state, &key, secret),
        Reply::TargetDeleted { key, held, .. } => {
            if let Some(target) = target_mut(state, &key) {
                target.set(Ok(held));
            }
        }
        Reply::Nudged { target, nudge, push_secret } => {
            state.runtime.nudges.count(&target, &nudge);
            if let Some(target) = target_mut(state, &target) {
                target.confirmation.nudged(push_secret, nudge);
            }
        }
        Reply::Pods(reply) => {
            let Step::Pods(step) = step else { return Err(Stale) };
            pods::apply(state, step, Ok(reply), now);
        }
    }
    Ok(())
}

fn ledger_written(state: &mut State, ledger: Ledger, secret: StoredSecret) -> Result<(), Stale> {
    let was_lost = !state.stored.secret.is_intact();
    state.runtime.follow_ledger(&state.ledger, &ledger);
    state.ledger = ledger;
    state.stored.written(secret);
    state.candidate = None;
    // The targets were read while there was no ledger, so one may since have been given the token of a
    // marker that now looks stray.
    let has_a_stray = state.markers().iter().any(|marker| !state.ledger.uses(marker));
    if was_lost && has_a_stray && !state.is_revoking() { Err(Stale) } else { Ok(()) }
}

/// `secret` is what this reconcile's write has left in the slot, so it is known to be a marker.
fn marker_changed(state: &mut State, slot: Slot, secret: Option<StoredSecret>) {
    state.slots[slot] = SlotState::new(Ok(secret), &state.rotation.owner, |_| true);
}

fn target_written(state: &mut State, key: &ObjectKey, secret: StoredSecret) {
    let Some(target) = target_mut(state, key) else { return };
    let warning = target.address_change(&secret);
    target.set(Ok(Some(secret)));
    state.warnings.extend(warning);
}

fn probed(state: &mut State, revision: i64, review: Review, now: Time) {
    let verdict = review.verdict();
    if let Some(proof) = state.runtime.proofs.get_mut(revision) {
        proof.take(verdict, now);
        if verdict == Verdict::Unjudged {
            let message = format!("cannot tell whether revision {revision} is dead: {}", review.obstacle());
            state.warnings.push(Warning::new(WarningReason::ProbeInconclusive, message));
        }
    }
    if state.ledger.current.as_ref().is_some_and(|current| current.revision == revision) {
        (state.runtime.check.checked_at, state.runtime.check.is_owed) = (now, false);
        state.runtime.doubts.reviewed(revision, &review, now);
    }
    state.reviews.insert(revision, review);
}

fn apply_fault(state: &mut State, step: &Step, fault: &Fault, now: Time) -> Result<(), Stale> {
    let problem = step.explain(fault);
    match step {
        // Someone else has changed the rotation or one of its own Secrets.
        Step::WriteLedger { .. }
        | Step::SetFinalizers(_)
        | Step::CreateMarker { .. }
        | Step::WriteTarget { version: None, .. }
        | Step::SealMarker { .. }
        | Step::DeleteMarker(_)
        | Step::ClearMarker { .. }
        | Step::DeleteLedger { .. }
            if fault.is_conflict() =>
        {
            return Err(Stale);
        }
        Step::Preflight { .. } => state.preflight = None,
        Step::Pods(step) => pods::apply(state, step, Err(fault), now),
        Step::Mint(_) | Step::Check(_) => advance_issue(state, Err(problem.clone()), now),
        Step::WriteLedger { .. } if state.candidate.is_some() => {
            advance_issue(state, Err(problem.clone()), now);
            // A commit that may have landed is not undone. The next reconcile reads what happened.
            if !fault.is_refusal() {
                state.candidate = None;
            }
        }
        Step::DeleteMarker(_) => state.candidate = None,
        Step::Probe { revision, .. } => {
            if let Some(proof) = state.runtime.proofs.get_mut(*revision) {
                proof.probe_was_lost();
            }
        }
        _ => {}
    }
    if let Some(task) = step.task().filter(|task| state.runtime.backoffs.allow(task)) {
        back_off(state, task, problem, fault.is_refusal(), now);
    }
    Ok(())
}

fn advance_issue(state: &mut State, next: Result<Candidate, Problem>, now: Time) {
    match next {
        Ok(candidate) => state.candidate = Some(candidate),
        Err(problem) => {
            state.abandon_candidate();
            back_off(state, Task::Issue, problem, false, now);
        }
    }
}

fn back_off(state: &mut State, task: Task, problem: Problem, is_refusal: bool, now: Time) {
    let remaining_life = state.ledger.current.as_ref().map(|current| current.expires_at - now);
    let target = state.target_views.iter().find(|target| task == Task::Target(target.key.clone()));
    let version = target.and_then(TargetView::version);
    state.runtime.backoffs.failed(task, problem, is_refusal, version, remaining_life, now);
}

fn target_mut<'a>(state: &'a mut State, key: &ObjectKey) -> Option<&'a mut TargetView> {
    state.target_views.iter_mut().find(|target| target.key == *key)
}
