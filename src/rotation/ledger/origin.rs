//! Notices that a remote rotation's tokens came from another cluster than the one that now answers. That one
//! has none of their markers and rejects them all, which says nothing of whether they are alive.

use super::schema::{Issued, Ledger, Origin, Retired};
use crate::{
    api::{Cause, Outcome},
    evidence::{Marker, Slots},
    token::Token,
};

impl Ledger {
    /// Notes where tokens now come from, and ends as `Unconfirmed` those that came from elsewhere.
    pub fn move_to(&mut self, origin: Origin, slots: &Slots) {
        let Some(before) = self.origin.replace(origin.clone()).filter(|before| *before != origin) else {
            return;
        };
        // A marker that exists in this cluster shows that its token is from here, unless the token was lost:
        // the ledger has then only guessed its marker.
        let is_here = |marker: &Marker, token: &Option<Token>| {
            before.hub == origin.hub && token.is_some() && slots.have(marker)
        };
        let is_elsewhere =
            |issued: &Issued| !issued.marker.as_ref().is_some_and(|marker| is_here(marker, &issued.token));
        let cause = if before.cluster_id.is_some() { Cause::ClusterChanged } else { Cause::Recovered };
        if self.previous.as_ref().is_some_and(|previous| is_elsewhere(&previous.issued)) {
            self.retire_previous(Some(cause.clone()));
        }
        if self.current.as_ref().is_some_and(is_elsewhere) {
            self.retire_current(cause.clone());
        }

        for Retired { record, proof, .. } in &mut self.retired {
            if let Some(proof) = proof.take_if(|proof| !is_here(&proof.marker, &proof.token)) {
                record.marker_uid.take_if(|_| proof.token.is_none());
                record.outcome = Outcome::Unconfirmed;
                if record.evidence.marker_deleted_at.is_none() {
                    record.cause = cause.clone();
                }
            }
        }
    }
}
