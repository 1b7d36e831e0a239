//! The order of work.

use super::{Observed, Step, Time, evidence::SlotState, ledger::Check, memory::Task, observed::LedgerSecret};
use crate::api::names::FINALIZER;

/// The next step, or none if the rotation is at rest until something changes or falls due.
pub fn plan(observed: &Observed, now: Time) -> Option<Step> {
    if observed.rotation.is_deleted {
        return observed.wind_up(now);
    }
    // A `revoke` does not wait for the preflight. Everything else does, to know what is still alive.
    None.or_else(|| observed.continue_issue(now))
        .or_else(|| observed.run_preflight().filter(|_| !observed.is_revoking()))
        .or_else(|| observed.delete_doomed_marker().filter(|_| observed.is_fenced))
        .or_else(|| observed.keep_books(now))
        .or_else(|| observed.delete_doomed_marker())
        .or_else(|| observed.run_preflight())
        .or_else(|| observed.add_finalizer().filter(|_| observed.ledger_secret.is_intact()))
        .or_else(|| observed.probe_for_rollback())
        .or_else(|| observed.probe_current(now))
        .or_else(|| observed.deliver(now))
        .or_else(|| observed.nudge(now))
        .or_else(|| observed.release())
        .or_else(|| observed.clear_stray_marker())
        .or_else(|| observed.begin_issue(now))
        .or_else(|| observed.probe_retired(now))
}

impl Observed {
    fn run_preflight(&self) -> Option<Step> {
        let intent = self.intent().filter(|_| self.preflight.is_none() && self.may_try(&Task::Preflight))?;
        Some(Step::Preflight(Box::new(intent.clone())))
    }

    pub(super) fn add_finalizer(&self) -> Option<Step> {
        (!self.rotation.has_finalizer() && self.may_try(&Task::Finalizer)).then(|| {
            Step::SetFinalizers([self.rotation.finalizers.as_slice(), &[FINALIZER.to_owned()]].concat())
        })
    }

    fn delete_doomed_marker(&self) -> Option<Step> {
        // Without a ledger there is no telling which marker has the leaked token, and nothing to fence.
        let all_must_go = self.rotation.is_deleted
            || (self.is_revoking() && (self.is_fenced || !self.ledger_secret.is_intact()));
        self.markers()
            .find(|marker| {
                (all_must_go || self.ledger.dooms(marker)) && self.may_try(&Task::Revoke(marker.slot))
            })
            .map(Step::DeleteMarker)
    }

    /// A marker that the ledger does not name is left over from a crash, or belongs to a paused
    /// operator, whose commit a ledger write makes fail.
    fn clear_stray_marker(&self) -> Option<Step> {
        let stray = self
            .markers()
            .find(|marker| !self.ledger.uses(marker) && self.may_try(&Task::Revoke(marker.slot)))?;
        // A target that could not be read, or is not known for want of a spec, may carry its token.
        let is_unread =
            |target: &super::TargetView| target.found.as_ref().is_err_and(|fault| !fault.is_refusal());
        if !self.is_revoking() && (self.intent().is_none() || self.targets.iter().any(is_unread)) {
            None
        } else if self.is_fenced {
            Some(Step::DeleteMarker(stray))
        } else {
            self.can_record().then(|| self.record(self.ledger.clone()))
        }
    }

    /// Finds a token that died of a cause that shows nowhere else, such as a new signing key.
    fn probe_current(&self, now: Time) -> Option<Step> {
        let current = self.ledger.current.as_ref().filter(|current| now < current.expires_at)?;
        let revision = current.revision;
        let is_unchecked = current.check == Check::Unchecked && self.memory.rejected_once.is_none();
        let is_due = (is_unchecked || self.next_check_at() <= self.started_at)
            && !self.reviews.contains_key(&revision);
        (is_due && self.can_record() && self.may_try(&Task::Probe(revision)))
            .then_some(Step::Probe { revision, credential: current.credential()? })
    }

    /// Deletion: kill the tokens, wait for the proof, clean up, and only then let the object go.
    fn wind_up(&self, now: Time) -> Option<Step> {
        if !self.rotation.has_finalizer() {
            return None;
        }
        let revoking =
            self.keep_books(now).or_else(|| self.delete_doomed_marker()).or_else(|| self.probe_retired(now));
        if revoking.is_some() || self.awaits_proof(now) || self.must_retry() {
            return revoking;
        }
        self.release().or_else(|| self.delete_ledger().filter(|_| !self.must_retry())).or_else(|| {
            let others = self.rotation.finalizers.iter().filter(|finalizer| *finalizer != FINALIZER);
            self.may_try(&Task::Finalizer).then(|| Step::SetFinalizers(others.cloned().collect()))
        })
    }

    fn awaits_proof(&self, now: Time) -> bool {
        self.proofs().any(|(proof, _)| now < proof.overdue_at())
    }

    /// A refusal does not hold the object: the rights may be gone for good, as in a namespace that is
    /// being deleted, and letting go leaves the markers to the garbage collector.
    fn must_retry(&self) -> bool {
        let unread_slots = self.slots.iter().filter_map(|slot| match slot {
            SlotState::Unread(fault) => Some(fault),
            _ => None,
        });
        let unread_targets = self.targets.iter().filter_map(|target| target.found.as_ref().err());
        let failed = self.memory.setbacks.keys().filter(|task| !matches!(task, Task::Probe(_)));
        unread_slots.chain(unread_targets).any(|fault| !fault.is_refusal())
            || failed.filter_map(|task| self.setback(task)).any(|setback| !setback.is_refusal)
    }

    fn delete_ledger(&self) -> Option<Step> {
        match &self.ledger_secret {
            LedgerSecret::Own { uid, .. } | LedgerSecret::Refused { uid, .. }
                if self.may_try(&Task::Ledger) =>
            {
                Some(Step::DeleteLedger { uid: uid.clone() })
            }
            _ => None,
        }
    }
}
