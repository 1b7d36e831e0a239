//! Makes up for a restore of etcd, which brings deleted markers back with their UIDs, and their tokens to life.

use super::schema::{Issued, Ledger, Retired};
use crate::{
    api::{Cause, RetiredToken},
    evidence::{Marker, Memory, Note, Slots},
    rotation::problem::{Warning, WarningReason},
};

/// What a process remembers of the latest ledger that it worked with.
#[derive(Clone, Debug, Default, Eq, Hash, PartialEq)]
pub struct LastLedger {
    writes: u64,
    /// The markers of the tokens in use.
    pub markers: Box<[Marker]>,
}

impl LastLedger {
    pub fn of(ledger: &Ledger) -> Self {
        let markers = ledger.in_use().filter_map(|issued| issued.marker.clone()).collect();
        Self { writes: ledger.writes, markers }
    }

    /// Keeps the counter of a restored or rebuilt ledger from going back.
    pub fn continue_counting(&self, ledger: &mut Ledger) {
        ledger.writes = ledger.writes.max(self.writes);
    }
}

impl Ledger {
    /// What is worth remembering of it.
    pub fn memory(&self) -> Memory {
        let in_use = self.in_use().map(|issued| (issued.revision, issued.expires_at));
        Memory::of(&self.rotation_uid, in_use, self.history())
    }

    /// Retires again each token whose marker was deleted and is back. `describe` gives the entry for a
    /// marker's token, if only the memory knows of that marker.
    pub fn retire_revived(
        &mut self,
        slots: &Slots,
        memory: &Memory,
        describe: impl Fn(&Self, Marker, &Note) -> Option<Issued>,
    ) -> Vec<Warning> {
        let mut warnings = Vec::new();
        for (slot, state) in slots.iter() {
            let (Some(marker), Some(note)) = (state.marker(slot), state.note()) else { continue };
            let is_remembered = marker.known_uid().is_some_and(|uid| memory.has_revoked(uid));
            let has_it = |issued: &Issued| is_remembered && issued.marker.as_ref() == Some(&marker);
            let issued = if let Some(previous) = self.previous.take_if(|previous| has_it(&previous.issued)) {
                previous.issued
            } else if let Some(current) = self.current.take_if(|current| has_it(current)) {
                current
            } else if self.uses(&marker) {
                continue;
            } else if let Some(index) = self.retired.iter().position(|it| is_about(&it.record, &marker, note))
            {
                let Retired { record, proof, .. } = &self.retired[index];
                let is_being_revoked_again = proof.is_some() && record.cause == Cause::Revived;
                let was_deleted =
                    record.evidence.marker_deleted_at.is_some() || (is_remembered && !is_being_revoked_again);
                if !was_deleted && proof.is_some() {
                    continue;
                }
                // One record for each token, so that an old proof is never read as the latest word.
                let retired = self.retired.remove(index);
                // If its cluster has come back, the token is no longer elsewhere.
                let cause =
                    Some(retired.record.cause.clone()).filter(|cause| *cause != Cause::ClusterChanged);
                let issued = retired.into_issued(marker);
                if !was_deleted {
                    self.retire(issued, cause.unwrap_or(Cause::Recovered));
                    continue;
                }
                issued
            } else if let Some(issued) = describe(self, marker, note).filter(|_| is_remembered) {
                issued
            } else {
                continue;
            };
            warnings.push(Self::warn_of_revival(issued.revision));
            self.last_revision = self.last_revision.max(issued.revision);
            self.retire(issued, Cause::Revived);
        }
        warnings
    }

    pub fn warn_of_revival(revision: i64) -> Warning {
        let message = format!(
            "revision {revision} was retired, but its marker is back, as after a restore of etcd: it has worked \
             since then, and is being revoked again"
        );
        Warning::new(WarningReason::TokenRevived, message)
    }
}

/// A record need not have its marker's UID. Its marker is then known by its age: one that a later state of
/// the hub has made is younger than every deletion in this ledger.
fn is_about(record: &RetiredToken, marker: &Marker, note: &Note) -> bool {
    match &record.marker_uid {
        Some(uid) => marker.has_uid(uid),
        None => {
            note.token.is_none()
                && note.pending_version.is_none()
                && note.was_made_for(record.issued_at)
                && record
                    .evidence
                    .marker_deleted_at
                    .is_some_and(|at| note.created_at.timestamp() < at.timestamp())
        }
    }
}
