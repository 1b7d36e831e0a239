//! Writing the ledger, and whether that is safe.

use std::{collections::BTreeSet, mem};

use crate::{
    evidence::Marker,
    rotation::{
        ledger::Ledger,
        spec::Rotation,
        state::{Backoffs, LedgerSecret, State, StoredLedger, Task},
        step::Step,
    },
};

pub struct LedgerWriter<'a> {
    rotation: &'a Rotation,
    ledger: &'a Ledger,
    stored: &'a StoredLedger,
    backoffs: &'a Backoffs,
}

impl<'a> LedgerWriter<'a> {
    pub fn new(State { rotation, ledger, stored, runtime, .. }: &'a State) -> Self {
        Self { rotation, ledger, stored, backoffs: &runtime.backoffs }
    }

    pub fn can_write(&self) -> bool {
        matches!(self.stored.secret, LedgerSecret::Absent | LedgerSecret::Own { .. })
            && self.backoffs.allow(&Task::Ledger)
            && !self.rotation.is_deleted
            && !self.rotation.is_issuer_unavailable()
            && !self.stored.is_provisional
            && (self.backoffs.allow(&Task::Finalizer) || !self.rotation_may_be_outdated())
    }

    /// The rotation comes from a cache, and is read first. An outdated copy does harm if the ledger has
    /// seen a later spec or request, or if the ledger is lost and only the status has the answers.
    pub fn rotation_may_be_outdated(&self) -> bool {
        let was_refused = self.backoffs.get(&Task::Finalizer).is_some_and(|backoff| backoff.is_refusal);
        let is_in_doubt = self.ledger.generation > self.rotation.generation
            || self.may_have_a_replaced_request()
            || !self.stored.secret.is_intact();
        is_in_doubt && !self.stored.is_rotation_confirmed && !was_refused
    }

    /// A request that looks new may be older than one that the ledger has and this status lacks.
    fn may_have_a_replaced_request(&self) -> bool {
        self.rotation.requests.iter().any(|(&kind, id)| {
            let published = self.rotation.status.requests.get(kind).map(|request| &request.id);
            !self.ledger.has_seen(kind, id) && self.ledger.request(kind).map(|last| &last.id) != published
        })
    }

    /// Stores `next` if it differs from what is stored, or keeps it in memory if it cannot be stored.
    pub fn update_ledger(&self, mut next: Ledger, markers: &[Marker]) -> Option<Step> {
        if self.can_write() && self.rotation.spec.is_ok() {
            next.generation = self.rotation.generation;
        }
        let is_changed = next != *self.ledger;
        // A rotation that fails its preflight creates nothing, so its answers live in the status alone.
        let is_worth_storing =
            self.stored.secret != LedgerSecret::Absent || next.has_tokens_in_use() || !markers.is_empty();
        if self.can_write() && is_worth_storing {
            (is_changed || !self.stored.is_up_to_date).then(|| self.write(next))
        } else {
            is_changed.then(|| Step::KeepLedger(Box::new(next)))
        }
    }

    pub fn write(&self, mut ledger: Ledger) -> Step {
        if self.rotation_may_be_outdated() {
            // This changes nothing, and is a conflict unless the rotation is still as it was read.
            return Step::SetFinalizers(self.rotation.finalizers.clone());
        }
        ledger.writes += 1;
        let owner = &self.rotation.owner;
        // An invalid spec says nothing of the labels, so they stay.
        let earlier = match self.rotation.spec {
            Ok(_) => mem::replace(&mut ledger.labels, owner.labels.keys().cloned().collect()),
            Err(_) => BTreeSet::new(),
        };
        let mut patch = ledger.patch(owner, self.stored.secret.owners());
        for key in earlier {
            patch.labels.entry(key).or_default();
        }
        Step::WriteLedger { ledger: Box::new(ledger), version: self.stored.secret.version(), patch }
    }
}
