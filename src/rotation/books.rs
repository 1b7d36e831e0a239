//! Bookkeeping: what the ledger should say by now. All changes that are due share one write.

use super::{
    Ledger, Observed, Step, Time,
    evidence::{Review, Verdict},
    ledger::{Check, Issued},
    observed::LedgerSecret,
};
use crate::api::{Cause, RequestKind};

impl Observed {
    pub(super) fn keep_books(&self, now: Time) -> Option<Step> {
        let ledger = self.advanced(now);
        let is_changed = ledger != self.ledger;
        // A rotation that fails its preflight creates nothing, so its answers live in the status alone.
        let is_worth_storing = self.ledger_secret != LedgerSecret::Absent
            || ledger.in_use().next().is_some()
            || self.markers().next().is_some();
        if self.can_record() && is_worth_storing {
            (is_changed || !self.is_saved).then(|| self.record(ledger))
        } else {
            is_changed.then(|| Step::Note(Box::new(ledger)))
        }
    }

    pub(super) fn record(&self, mut ledger: Ledger) -> Step {
        if self.may_be_behind() {
            // This changes nothing, and is a conflict unless the rotation is still as it was read.
            return Step::SetFinalizers(self.rotation.finalizers.clone());
        }
        ledger.writes += 1;
        Step::Record {
            ledger: Box::new(ledger),
            version: self.ledger_secret.version(),
            owners: self.ledger_secret.owners(),
        }
    }

    fn advanced(&self, now: Time) -> Ledger {
        let mut ledger = self.ledger.clone();
        if self.rotation.is_deleted {
            ledger.retire_previous(Some(Cause::RotationDeleted));
            ledger.retire_current(Cause::RotationDeleted);
        }
        self.enter_requests(&mut ledger);
        self.serve_revoke(&mut ledger);
        // What a person did not ask to have killed changes only by a write that fences other operators.
        if self.can_record() {
            if self.intent().is_some() {
                ledger.generation = self.rotation.generation;
            }
            self.retire_the_dead(&mut ledger);
            self.serve_rollback(&mut ledger, now);
            self.check_recovered(&mut ledger);
            self.track_targets(&mut ledger);
            // The targets are judged against the current token, so they get their try at it first.
            let is_settled = ledger.current == self.ledger.current && self.deliver(now).is_none();
            if is_settled && !ledger.is_pending(RequestKind::Rollback) {
                self.serve_finalize(&mut ledger);
            }
            if is_settled && !self.is_about_to_roll_back(&ledger) {
                self.run_grace(&mut ledger, now);
            }
        }
        self.gather_evidence(&mut ledger, now);
        ledger
    }

    /// A rollback whose probe keeps failing does not keep the previous token past its grace.
    fn is_about_to_roll_back(&self, ledger: &Ledger) -> bool {
        let may_probe = |issued: &Issued| self.may_try(&super::memory::Task::Probe(issued.revision));
        ledger.is_pending(RequestKind::Rollback)
            && ledger.previous.as_ref().is_some_and(|previous| may_probe(&previous.issued))
    }

    fn retire_the_dead(&self, ledger: &mut Ledger) {
        if let Some(cause) =
            ledger.previous.as_ref().and_then(|previous| self.cause_of_death(&previous.issued))
        {
            ledger.retire_previous(Some(cause));
        }
        let Some(current) = &ledger.current else { return };
        let is_rejected = self.reviews.get(&current.revision).map(Review::verdict) == Some(Verdict::Rejected);
        if let Some(cause) = self.cause_of_death(current).or(is_rejected.then_some(Cause::Rejected)) {
            ledger.retire_current(cause);
        }
    }

    fn cause_of_death(&self, issued: &Issued) -> Option<Cause> {
        if self.has_lost_its_marker(issued) {
            return Some(Cause::MarkerDeleted);
        }
        let account = self.preflight.as_ref()?.account.as_ref().ok()?;
        let bound_to = issued.token.as_ref()?.claims().kubernetes.serviceaccount.as_ref()?;
        account
            .as_ref()
            .is_none_or(|account| account.uid != bound_to.uid)
            .then_some(Cause::ServiceAccountDeleted)
    }

    fn check_recovered(&self, ledger: &mut Ledger) {
        let Some(current) = ledger.current.as_mut().filter(|current| current.check == Check::Unchecked)
        else {
            return;
        };
        if let (Some(review), Some(intent)) = (self.reviews.get(&current.revision), self.intent())
            && let Ok(checked) = super::issue::checked(current, review, intent.verification)
        {
            *current = checked;
        }
    }

    /// A target is entered before it is first written, and struck out once it is let go.
    pub(super) fn track_targets(&self, ledger: &mut Ledger) {
        if self.intent().is_none() {
            return;
        }
        for target in &self.targets {
            let may_be_ours = target.found.as_ref().is_err_and(|fault| !fault.is_refusal())
                || self.release_of(target).is_some();
            match target.spec {
                Some(_) if ledger.current.is_some() => ledger.remember_target(&target.key),
                None if !may_be_ours => _ = ledger.targets.remove(&target.key),
                _ => {}
            }
        }
    }
}
