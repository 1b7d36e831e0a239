//! Takes the result of a step into what the pass knows.

use std::sync::Arc;

use super::{
    Fault, Ledger, Observed, Problem, Reason, Reply, Step, TargetView, Time,
    evidence::{Review, SlotState, Verdict},
    issue::Candidate,
    memory::{Setback, Task, backoff},
    observed::LedgerSecret,
};
use crate::{api::names::ObjectKey, delivery::StoredSecret};

/// The ledger, a slot or the rotation may have changed. The pass ends, and a new one looks again.
#[derive(Debug, Eq, PartialEq)]
pub struct Stale;

impl Observed {
    /// `now` is the time of the reply.
    pub fn fold(&mut self, step: Step, result: Result<Reply, Fault>, now: Time) -> Result<(), Stale> {
        match result.and_then(|reply| self.unless_altered(&step, reply)) {
            Ok(reply) => self.succeed(step, reply, now)?,
            Err(fault) => self.fail(&step, &fault, now)?,
        }
        self.track_proofs(now);
        Ok(())
    }

    /// An admission webhook that changes a write would otherwise have it repeated without end.
    fn unless_altered(&mut self, step: &Step, reply: Reply) -> Result<Reply, Fault> {
        let Reply::Secret(Some(secret)) = &reply else { return Ok(reply) };
        let altered: Vec<String> = match step {
            Step::WriteTarget { key, patch, .. } => {
                let mut warning = None;
                self.with_target(key, |target| {
                    warning = target.address_change(secret);
                    target.set(Ok(Some(secret.clone())));
                });
                self.warnings.extend(warning);
                patch.changed_fields(secret).collect()
            }
            Step::Record { ledger, .. } if ledger.patch(&self.rotation.owner, &[]).changes_data(secret) => {
                vec!["data".to_owned()]
            }
            _ => Vec::new(),
        };
        if altered.is_empty() {
            return Ok(reply);
        }
        Err(Fault::unanswered(format!(
            "an admission webhook changed what was written, in {}",
            altered.join(", ")
        )))
    }

    fn succeed(&mut self, step: Step, reply: Reply, now: Time) -> Result<(), Stale> {
        // An issue takes several steps, and has succeeded only with its commit.
        if let Some(task) = task_of(&step).filter(|task| *task != Task::Issue) {
            self.memory.setbacks.remove(&task);
        }
        match (step, reply) {
            (Step::Preflight(_), Reply::Preflight(preflight)) => self.preflight = Some(preflight),
            (Step::SetFinalizers(finalizers), Reply::Rotation(version)) => {
                let rotation = Arc::make_mut(&mut self.rotation);
                (rotation.finalizers, rotation.version) = (finalizers, version);
                self.is_confirmed = true;
            }
            (Step::Record { ledger, .. }, Reply::Secret(Some(secret))) => {
                let was_lost = !self.ledger_secret.is_intact();
                self.recorded(*ledger, secret);
                // No ledger vouched for the targets as they were read. One may have been given the token of
                // a marker that now looks stray.
                if was_lost && self.markers().any(|marker| !self.ledger.uses(&marker)) && !self.is_revoking()
                {
                    return Err(Stale);
                }
            }
            (Step::Note(ledger), _) => (self.ledger, self.is_saved) = (*ledger, false),
            (Step::DeleteLedger { .. }, _) => self.ledger_secret = LedgerSecret::Absent,
            (Step::CreateMarker(slot), Reply::Secret(secret)) => {
                self.slots[slot as usize] = SlotState::new(Ok(secret), &self.rotation.owner, |_| true);
                self.candidate = self.slots[slot as usize].marker(slot).map(Candidate::Marked);
                self.is_fenced = false;
            }
            (Step::DeleteMarker(marker), Reply::Secret(secret)) => {
                self.slots[marker.slot as usize] = SlotState::new(Ok(secret), &self.rotation.owner, |_| true);
                self.candidate = None;
            }
            (Step::Mint(request), Reply::Token(token)) => match self.accept_minted(&request, token, now) {
                Ok(issued) => self.candidate = Some(Candidate::Minted(issued)),
                Err(problem) => self.abandon(problem, now),
            },
            (Step::Check(_), Reply::Review(review)) => {
                let Some(Candidate::Minted(issued)) = &self.candidate else { return Err(Stale) };
                match self.accept_review(issued, &review) {
                    Ok(checked) => self.candidate = Some(Candidate::Checked(checked)),
                    Err(problem) => self.abandon(problem, now),
                }
            }
            (Step::Probe { revision, .. }, Reply::Review(review)) => self.probed(revision, review, now),
            (Step::WriteTarget { key, .. } | Step::DeleteTarget { key, .. }, Reply::Secret(secret)) => {
                self.with_target(&key, |target| target.set(Ok(secret)));
            }
            (Step::Nudge { target, nudge, .. }, Reply::PushSecret(mut push)) => {
                let count = self
                    .memory
                    .nudges
                    .get(&target)
                    .filter(|(write, _)| *write == nudge.written_at)
                    .map_or(0, |(_, count)| *count);
                self.memory.nudges.insert(target.clone(), (nudge.written_at, count + 1));
                push.nudge = Some(nudge);
                self.with_target(&target, |target| target.push_secret = Ok(Some(push)));
            }
            _ => return Err(Stale),
        }
        Ok(())
    }

    fn recorded(&mut self, ledger: Ledger, StoredSecret { uid, version, owners, .. }: StoredSecret) {
        if ledger.handover != self.ledger.handover {
            self.memory
                .setbacks
                .retain(|task, _| !matches!(task, Task::Issue | Task::Target(_) | Task::Nudge(_)));
            self.memory.rejected_once = None;
            self.memory.waiting_since = None;
        }
        let grace = |ledger: &Ledger| {
            ledger.previous.as_ref().map(|previous| (previous.issued.revision, previous.grace_ends_at))
        };
        if grace(&ledger) != grace(&self.ledger) {
            self.memory.grace_jump = chrono::TimeDelta::zero();
        }
        self.ledger = ledger;
        self.ledger_secret = LedgerSecret::Own { uid, version, owners, is_intact: true };
        self.candidate = None;
        (self.is_saved, self.is_fenced) = (true, true);
    }

    fn probed(&mut self, revision: i64, review: Review, now: Time) {
        let verdict = review.verdict();
        if let Some(proof) = self.memory.proofs.get_mut(&revision) {
            if verdict == Verdict::Unjudged {
                let message =
                    format!("cannot tell whether revision {revision} is dead: {}", review.obstacle());
                self.warnings.push(super::Notice::warning("ProbeInconclusive", message));
            }
            proof.take(verdict, now);
        }
        if self.ledger.current.as_ref().is_some_and(|current| current.revision == revision) {
            self.memory.checked_at = now;
            let was_rejected = self.memory.rejected_once.take() == Some(revision);
            if verdict == Verdict::Rejected && !was_rejected {
                return self.memory.rejected_once = Some(revision);
            }
        }
        self.reviews.insert(revision, review);
    }

    fn fail(&mut self, step: &Step, fault: &Fault, now: Time) -> Result<(), Stale> {
        if let Step::Probe { revision, .. } = step
            && let Some(proof) = self.memory.proofs.get_mut(revision)
        {
            proof.probe_was_lost();
        }
        let is_about_the_rotation = matches!(
            step,
            Step::Record { .. }
                | Step::SetFinalizers(_)
                | Step::CreateMarker(_)
                | Step::WriteTarget { version: None, .. }
                | Step::DeleteMarker(_)
                | Step::DeleteLedger { .. }
        );
        if fault.is_conflict() && is_about_the_rotation {
            return Err(Stale);
        }
        let problem = explain(step, fault);
        match step {
            Step::Mint(_) | Step::Check(_) => self.abandon(problem.clone(), now),
            Step::Record { .. } if self.candidate.is_some() => {
                self.abandon(problem.clone(), now);
                // A commit that may have landed is not undone. The next pass reads what happened.
                self.candidate.take_if(|_| !fault.is_refusal());
            }
            Step::DeleteMarker(_) => self.candidate = None,
            _ => {}
        }
        if let Some(task) = task_of(step).filter(|task| self.may_try(task)) {
            self.set_back(task, problem, fault.is_refusal(), now);
        }
        Ok(())
    }

    fn abandon(&mut self, problem: Problem, now: Time) {
        let marker = self.candidate.as_ref().and_then(Candidate::marker);
        self.candidate = marker.cloned().map(Candidate::Abandoned);
        self.set_back(Task::Issue, problem, false, now);
    }

    fn set_back(&mut self, task: Task, problem: Problem, is_refusal: bool, now: Time) {
        let failures =
            self.memory.setbacks.get(&task).map_or(0, |setback| setback.failures).saturating_add(1);
        let remaining_life = self.ledger.current.as_ref().map(|current| current.expires_at - now);
        let target = self.targets.iter().find(|target| task == Task::Target(target.key.clone()));
        let version = target.and_then(TargetView::version);
        // The clock may have been set back since the pass began.
        let retry_at = now.max(self.started_at) + backoff(failures, remaining_life);
        self.memory.setbacks.insert(task, Setback { problem, is_refusal, version, failures, retry_at });
    }

    fn with_target(&mut self, key: &ObjectKey, change: impl FnOnce(&mut TargetView)) {
        self.targets.iter_mut().find(|target| target.key == *key).map(change);
    }
}

fn explain(step: &Step, fault: &Fault) -> Problem {
    let reason = match step {
        Step::Mint(request) => return request.explain(fault),
        Step::CreateMarker(_) => Reason::MintFailed,
        Step::DeleteMarker(_) => Reason::RevocationFailed,
        Step::WriteTarget { .. } | Step::DeleteTarget { .. } => Reason::DeliveryFailed,
        Step::Nudge { .. } => Reason::PushSecretFailing,
        _ => Reason::ApiError,
    };
    reason.because(format!("cannot {step}: {fault}"))
}

fn task_of(step: &Step) -> Option<Task> {
    Some(match step {
        Step::Note(_) => return None,
        Step::Preflight(_) => Task::Preflight,
        Step::SetFinalizers(_) => Task::Finalizer,
        Step::Record { .. } | Step::DeleteLedger { .. } => Task::Ledger,
        Step::CreateMarker(_) | Step::Mint(_) | Step::Check(_) => Task::Issue,
        Step::DeleteMarker(marker) => Task::Revoke(marker.slot),
        Step::Probe { revision, .. } => Task::Probe(*revision),
        Step::WriteTarget { key, .. } | Step::DeleteTarget { key, .. } => Task::Target(key.clone()),
        Step::Nudge { target, .. } => Task::Nudge(target.clone()),
    })
}
