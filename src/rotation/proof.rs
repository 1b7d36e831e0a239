//! Keeps a [`Proof`] for each retired token whose marker is gone, and copies its evidence to the ledger.

use chrono::SubsecRound;

use super::{
    Ledger, Observed, Step, Time,
    evidence::{self, Credential, LEEWAY, Proof},
    ledger::{OpenProof, Retired},
    memory::Task,
};
use crate::api::{Outcome, RetiredToken};

/// When a token without a marker is no longer valid.
fn expired_at(record: &RetiredToken) -> Option<Time> {
    (record.outcome == Outcome::ValidUntilExpiry).then(|| record.expires_at + LEEWAY)
}

impl Observed {
    /// Begins the proofs that can begin, and forgets those that the ledger has closed.
    pub(super) fn track_proofs(&mut self, now: Time) {
        let mut known = std::mem::take(&mut self.memory.proofs);
        for (record, open) in self.ledger.open_proofs() {
            let Some(deleted_at) = record.evidence.marker_deleted_at else { continue };
            let is_its_own = |proof: &Proof| proof.record().evidence.marker_deleted_at == Some(deleted_at);
            let proof = known.remove(&record.revision).filter(is_its_own);
            let mut proof =
                proof.unwrap_or_else(|| Proof::begin(record.clone(), self.settings.auth_cache_ttl, now));
            if open.was_held {
                proof.marker_was_held();
            }
            self.memory.proofs.insert(record.revision, proof);
        }
    }

    pub(super) fn proofs(&self) -> impl Iterator<Item = (&Proof, &OpenProof)> {
        self.ledger
            .open_proofs()
            .filter_map(|(record, open)| Some((self.memory.proofs.get(&record.revision)?, open)))
    }

    /// The probes to come, each with its time and its revision.
    pub(super) fn coming_probes(&self) -> impl Iterator<Item = (Time, i64, Credential)> {
        let has_control = self.ledger.in_use().any(|issued| issued.has_control());
        self.proofs().filter_map(move |(proof, open)| {
            let revision = proof.record().revision;
            let mut credential = open.credential().filter(|_| self.may_try(&Task::Probe(revision)))?;
            credential.has_control |= has_control;
            Some((proof.next_probe_at()?, revision, credential))
        })
    }

    pub(super) fn probe_retired(&self, now: Time) -> Option<Step> {
        let mut probes = self.coming_probes();
        let (_, revision, credential) =
            probes.find(|(at, revision, _)| *at <= now && !self.reviews.contains_key(revision))?;
        Some(Step::Probe { revision, credential })
    }

    /// The times at which an entry changes without a probe, or stops holding up a deletion.
    pub(super) fn proof_deadlines(&self) -> impl Iterator<Item = Time> {
        let proofs = self.proofs().flat_map(|(proof, open)| {
            [Some(proof.overdue_at()), open.token.is_none().then(|| proof.presumed_dead_at())]
        });
        proofs.chain(self.ledger.retired.iter().map(|retired| expired_at(&retired.record))).flatten()
    }

    /// Enters what is newly known of each retired token.
    pub(super) fn gather_evidence(&self, ledger: &mut Ledger, now: Time) {
        for Retired { record, proof: open, .. } in &mut ledger.retired {
            if let Some(open) = open {
                let slot = &self.slots[open.marker.slot as usize];
                open.was_held |= slot.holds(&open.marker);
                if let Some(mut proof) = self.memory.proofs.get(&record.revision).cloned() {
                    if open.token.is_none() && proof.presumed_dead_at() <= now {
                        proof.give_up(now);
                    }
                    record.clone_from(proof.record());
                } else if slot.has_lost(&open.marker) {
                    record.evidence.marker_deleted_at.get_or_insert(now);
                }
            }
            if expired_at(record).is_some_and(|time| time <= now) {
                record.outcome = Outcome::Expired;
            }
            open.take_if(|_| !evidence::is_open(record));
        }
    }
}

/// A record as it stands in the status.
pub(super) fn in_whole_seconds(record: &RetiredToken) -> RetiredToken {
    let mut record = record.clone();
    let evidence = &mut record.evidence;
    for time in [&mut evidence.marker_deleted_at, &mut evidence.last_accepted_at, &mut evidence.rejected_at] {
        *time = time.map(|time| time.trunc_subsecs(0));
    }
    record
}
