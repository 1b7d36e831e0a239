//! The proofs that this process has under way: one for each retired token whose marker is gone.

use chrono::TimeDelta;

use super::backoff::{Backoffs, Task};
use crate::{
    evidence::{Control, Credential, Proof, SlotState, Slots},
    rotation::ledger::{Ledger, OpenProof},
    time::Time,
};

#[derive(Clone, Debug, Default, Eq, Hash, PartialEq)]
pub struct Proofs(Vec<Proof>);

pub struct ComingProbe {
    pub at: Time,
    pub revision: i64,
    pub credential: Credential,
}

impl Proofs {
    /// Begins the proofs that can begin, and forgets those that the ledger has closed. If `is_blind`, the
    /// markers cannot be looked at, and the probes alone must tell.
    pub fn track(&mut self, ledger: &Ledger, slots: &Slots, is_blind: bool, cache_ttl: TimeDelta, now: Time) {
        let proofs = ledger.open_proofs().filter_map(|(record, open)| {
            let deleted_at = record.evidence.marker_deleted_at;
            let known =
                self.get(record.revision).filter(|it| it.record().evidence.marker_deleted_at == deleted_at);
            let slot = &slots[open.marker.slot];
            let mut proof = match (known, deleted_at) {
                (_, None) if !matches!(slot, SlotState::Unread(_)) || open.token.is_none() => return None,
                (Some(known), _) => known.clone(),
                (None, Some(_)) => Proof::begin(record.clone(), cache_ttl, now),
                (None, None) => is_blind.then(|| Proof::begin_unseen(record.clone(), cache_ttl, now))?,
            };
            if open.was_held {
                proof.marker_was_held();
            }
            if slot.has_lost(&open.marker) && !slot.holds(&open.marker) {
                proof.marker_is_gone();
            }
            Some(proof)
        });
        self.0 = proofs.collect();
    }

    pub fn iter(&self) -> impl Iterator<Item = &Proof> {
        self.0.iter()
    }

    pub fn get(&self, revision: i64) -> Option<&Proof> {
        self.0.iter().find(|proof| proof.record().revision == revision)
    }

    pub fn get_mut(&mut self, revision: i64) -> Option<&mut Proof> {
        self.0.iter_mut().find(|proof| proof.record().revision == revision)
    }

    pub fn coming_probes(&self, ledger: &Ledger, backoffs: &Backoffs) -> impl Iterator<Item = ComingProbe> {
        self.with_entries(ledger).filter_map(move |(proof, open)| {
            let revision = proof.record().revision;
            let credential =
                open.credential(Control::None).filter(|_| backoffs.allow(&Task::Probe(revision)))?;
            Some(ComingProbe { at: proof.next_probe_at()?, revision, credential })
        })
    }

    /// The times at which a proof ends without a probe, or stops holding up a deletion.
    pub fn deadlines(&self, ledger: &Ledger) -> impl Iterator<Item = Time> {
        let deadlines = |(proof, open): (&Proof, &OpenProof)| {
            [Some(proof.awaited_until()), open.token.is_none().then(|| proof.presumed_dead_at())]
        };
        self.with_entries(ledger).flat_map(deadlines).flatten()
    }

    pub(super) fn clock_jumped(&mut self, jump: TimeDelta) {
        self.0.iter_mut().for_each(|proof| proof.clock_jumped(jump));
    }

    fn with_entries<'a, 'b>(
        &'a self,
        ledger: &'b Ledger,
    ) -> impl Iterator<Item = (&'a Proof, &'b OpenProof)> {
        ledger.open_proofs().filter_map(|(record, open)| Some((self.get(record.revision)?, open)))
    }
}
