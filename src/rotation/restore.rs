//! Notices a restore of etcd, which brings deleted markers back with their UIDs, and their tokens to life.

use super::{
    Ledger,
    evidence::{Marker, SlotState},
    ledger::Issued,
};
use crate::api::Cause;

/// What this process remembers of the latest ledger that it worked with.
#[derive(Clone, Debug, Default, Eq, Hash, PartialEq)]
pub struct LastLedger {
    writes: u64,
    last_revision: i64,
    /// The markers of the tokens in use.
    pub markers: Box<[Marker]>,
}

impl LastLedger {
    pub fn of(ledger: &Ledger) -> Self {
        let markers = ledger.in_use().filter_map(|issued| issued.marker.clone()).collect();
        Self { writes: ledger.writes, last_revision: ledger.last_revision, markers }
    }

    /// If `ledger` is older than this one, retires its tokens that were retired since, and returns their
    /// revisions.
    pub fn retire_revived(&self, ledger: &mut Ledger, slots: &[SlotState; 2]) -> Vec<i64> {
        let may_stand = |marker: &Marker| !slots[marker.slot as usize].has_lost(marker);
        let is_revived = |issued: &&Issued| {
            ledger.writes < self.writes
                && issued.revision <= self.last_revision
                && issued
                    .marker
                    .as_ref()
                    .is_some_and(|marker| may_stand(marker) && !self.markers.contains(marker))
        };
        let revived: Vec<i64> = ledger.in_use().filter(is_revived).map(|issued| issued.revision).collect();
        if ledger.previous.as_ref().is_some_and(|previous| revived.contains(&previous.issued.revision)) {
            ledger.retire_previous(Some(Cause::Revived));
        }
        if ledger.current.as_ref().is_some_and(|current| revived.contains(&current.revision)) {
            ledger.retire_current(Cause::Revived);
        }
        revived
    }

    /// Keeps the counters of a restored or rebuilt ledger from going back, so that no revision is used twice.
    pub fn continue_counting(&self, ledger: &mut Ledger) {
        ledger.writes = ledger.writes.max(self.writes);
        ledger.last_revision = ledger.last_revision.max(self.last_revision);
    }
}
