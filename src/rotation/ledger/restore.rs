//! Notices a restore of etcd, which brings deleted markers back with their UIDs, and their tokens to life.

use super::schema::{Issued, Ledger};
use crate::{
    api::Cause,
    rotation::{
        evidence::{Marker, Slots},
        problem::Warning,
    },
};

/// What a process remembers of the latest ledger that it worked with.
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

    /// If `ledger` is older than this one, retires those of its tokens that were retired since.
    pub fn retire_revived(&self, ledger: &mut Ledger, slots: &Slots) -> Vec<Warning> {
        let is_revived = |issued: &&Issued| {
            ledger.writes < self.writes
                && issued.revision <= self.last_revision
                && issued
                    .marker
                    .as_ref()
                    .is_some_and(|marker| !slots.have_lost(marker) && !self.markers.contains(marker))
        };
        let revived: Vec<i64> = ledger.in_use().filter(is_revived).map(|issued| issued.revision).collect();
        if ledger.previous.as_ref().is_some_and(|previous| revived.contains(&previous.issued.revision)) {
            ledger.retire_previous(Some(Cause::Revived));
        }
        if ledger.current.as_ref().is_some_and(|current| revived.contains(&current.revision)) {
            ledger.retire_current(Cause::Revived);
        }
        revived.into_iter().map(warn_of).collect()
    }

    /// Keeps the counters of a restored or rebuilt ledger from going back, so that no revision is used twice.
    pub fn continue_counting(&self, ledger: &mut Ledger) {
        ledger.writes = ledger.writes.max(self.writes);
        ledger.last_revision = ledger.last_revision.max(self.last_revision);
    }
}

fn warn_of(revision: i64) -> Warning {
    let message = format!(
        "revision {revision} was retired, but it is in use again and its marker is back, as after a restore of \
         etcd: it has worked since then, and is being revoked again"
    );
    Warning::new("TokenRevived", message)
}
