//! How tokens move through the ledger.

use std::collections::BTreeSet;

use chrono::TimeDelta;
use serde_json::Map;

use super::schema::{
    Check, FORMAT, HISTORY_LENGTH, Issued, Ledger, MAX_RETIRED, MAX_TARGETS, OpenProof, Origin, Outgoing,
    REMOTE_FORMAT, Retired,
};
use crate::{
    api::{Cause, Evidence, Outcome, RequestKind, Requester, RetiredToken, names::ObjectKey},
    evidence::{LEEWAY, Marker, Slots, is_proven},
    time::Time,
};

impl Ledger {
    pub fn new(rotation_uid: &str, origin: Option<Origin>) -> Self {
        let format = if origin.is_some() { REMOTE_FORMAT } else { FORMAT };
        Self { format, origin, rotation_uid: rotation_uid.to_owned(), ..Self::default() }
    }

    pub fn cluster_id(&self) -> Option<&String> {
        self.origin.as_ref()?.cluster_id.as_ref()
    }

    /// The current token, then the previous one.
    pub fn in_use(&self) -> impl Iterator<Item = &Issued> {
        self.current.iter().chain(self.previous.iter().map(|previous| &previous.issued))
    }

    pub fn has_tokens_in_use(&self) -> bool {
        self.in_use().next().is_some()
    }

    pub fn has_open_proofs(&self) -> bool {
        self.open_proofs().next().is_some()
    }

    /// The retired tokens, newest first.
    pub fn history(&self) -> impl DoubleEndedIterator<Item = &RetiredToken> + Clone {
        self.retired.iter().map(|retired| &retired.record)
    }

    pub fn open_proofs(&self) -> impl Iterator<Item = (&RetiredToken, &OpenProof)> {
        self.retired.iter().filter_map(|retired| Some((&retired.record, retired.proof.as_ref()?)))
    }

    /// The last expiry among the retired tokens that have no marker.
    pub fn unrevocable_until(&self) -> Option<Time> {
        self.last_to_expire().map(|record| record.expires_at)
    }

    /// When the last of the retired tokens that may still have a marker stops working by itself.
    pub fn unrevoked_until(&self) -> Option<Time> {
        let unrevoked =
            self.history().filter(|record| record.evidence.marker_deleted_at.is_none() && !is_proven(record));
        unrevoked.map(|record| record.expires_at + LEEWAY).max()
    }

    /// When the last token that is not known to be dead stops working by itself.
    pub fn may_work_until(&self, cache_ttl: TimeDelta) -> Option<Time> {
        let in_use = self.in_use().map(|issued| issued.expires_at);
        let unproven = self.open_proofs().map(|(record, _)| record.expires_at);
        // Without a proof, only time empties the API servers' caches.
        let unconfirmed = self.history().filter(|record| record.outcome == Outcome::Unconfirmed);
        let deletions = unconfirmed.filter_map(|record| record.evidence.marker_deleted_at);
        let leeway = LEEWAY.max(cache_ttl);
        in_use.chain(unproven).chain(deletions).map(|time| time + leeway).chain(self.unrevoked_until()).max()
    }

    /// The markers of the tokens in use, and of those that await their proof.
    pub fn markers(&self) -> impl Iterator<Item = &Marker> {
        let in_use = self.in_use().filter_map(|issued| issued.marker.as_ref());
        in_use.chain(self.open_proofs().map(|(_, proof)| &proof.marker))
    }

    /// Whether the marker's token is in use or in the history.
    pub fn accounts_for(&self, marker: &Marker) -> bool {
        self.markers().any(|named| named == marker)
            || self.history().any(|record| record.marker_uid.as_ref().is_some_and(|uid| marker.has_uid(uid)))
    }

    /// Whether its revisions follow each other up to the last that was seen anywhere. A gap stands for a token
    /// that another state of the hub has issued.
    pub fn has_every_revision(&self) -> bool {
        let in_use = self.in_use().map(|issued| issued.revision);
        let revisions: BTreeSet<_> = in_use.chain(self.history().map(|record| record.revision)).collect();
        let mut newest_first = (1..=self.last_revision).rev().take(HISTORY_LENGTH);
        !revisions.is_empty() && newest_first.all(|revision| revisions.contains(&revision))
    }

    pub fn uses(&self, marker: &Marker) -> bool {
        self.in_use().any(|issued| issued.marker.as_ref() == Some(marker))
    }

    pub fn is_marked_for_deletion(&self, marker: &Marker) -> bool {
        !self.uses(marker) && self.open_proofs().any(|(_, proof)| proof.marker == *marker)
    }

    /// The current token, if it is checked and alive.
    pub fn deliverable(&self, slots: &Slots, now: Time) -> Option<&Issued> {
        self.current.as_ref().filter(|current| {
            current.check != Check::Unchecked
                && now < current.expires_at
                && !current.has_lost_its_marker(slots)
        })
    }

    /// Makes a token current, and the current one previous.
    pub fn hand_over(&mut self, issued: Issued, cause: Cause) {
        self.forget_old_history();
        self.last_revision = self.last_revision.max(issued.revision);
        self.handover += 1;
        if let Some(replaced) = self.current.replace(issued) {
            // Only tokens without markers get here with a previous one: they take no slot.
            self.retire_previous(None);
            let requester = self.requester_behind(&cause);
            self.previous = Some(Outgoing { issued: replaced, cause, grace_ends_at: None, requester });
        }
    }

    pub fn retire_all(&mut self, cause: Cause) {
        self.retire_previous(Some(cause.clone()));
        self.retire_current(cause);
    }

    pub fn retire_current(&mut self, cause: Cause) {
        if let Some(current) = self.current.take() {
            self.retire(current, cause);
        }
    }

    /// `cause` overrides the one for which it was replaced.
    pub fn retire_previous(&mut self, cause: Option<Cause>) {
        match (self.previous.take(), cause) {
            (Some(previous), Some(cause)) => self.retire(previous.issued, cause),
            (Some(previous), None) => self.retire_for(previous.requester, previous.issued, previous.cause),
            (None, _) => {}
        }
    }

    /// For a pending request that ends the grace period. The cause stays the one for which it was replaced.
    pub fn retire_previous_for(&mut self, kind: RequestKind) {
        if let Some(previous) = self.previous.take() {
            self.retire_for(self.requester(kind), previous.issued, previous.cause);
        }
    }

    /// `giver` is who gave the access that has now ended.
    pub fn retire_at_the_end(&mut self, giver: Option<&Requester>) {
        let previous = self.previous.take().map(|previous| previous.issued);
        for issued in previous.into_iter().chain(self.current.take()) {
            self.retire_for(giver.cloned().map(Box::new), issued, Cause::Ended);
        }
    }

    /// Records that the token's marker is to be deleted.
    pub fn retire(&mut self, issued: Issued, cause: Cause) {
        self.retire_for(self.requester_behind(&cause), issued, cause);
    }

    fn requester_behind(&self, cause: &Cause) -> Option<Box<Requester>> {
        match cause {
            Cause::RevokeRequested => self.requester(RequestKind::Revoke),
            Cause::RotateRequested => self.requester(RequestKind::Rotate),
            Cause::RolledBack => self.requester(RequestKind::Rollback),
            _ => None,
        }
    }

    fn retire_for(&mut self, requester: Option<Box<Requester>>, issued: Issued, cause: Cause) {
        let Issued { revision, token, marker, credential_id, issued_at, expires_at, own_audience, .. } =
            issued;
        let outcome = if marker.is_some() { Outcome::Revoking } else { Outcome::ValidUntilExpiry };
        let evidence = Evidence::default();
        let record = RetiredToken {
            revision,
            credential_id,
            marker_uid: marker.as_ref().and_then(Marker::known_uid).map(str::to_owned),
            issued_at,
            expires_at,
            cause,
            outcome,
            evidence,
            requester,
        };
        let proof = marker.map(|marker| OpenProof {
            marker,
            token,
            own_audience,
            was_held: false,
            last_probe_at: None,
            first_rejected_at: None,
            unknown: Map::new(),
        });
        self.retired.insert(0, Retired { record, proof, unknown: Map::new() });
        self.retired.truncate(MAX_RETIRED);
    }

    pub fn remember_target(&mut self, key: &ObjectKey) {
        if self.targets.len() < MAX_TARGETS {
            self.targets.insert(key.clone());
        }
    }

    fn last_to_expire(&self) -> Option<&RetiredToken> {
        let valid = self.history().rev().filter(|record| record.outcome == Outcome::ValidUntilExpiry);
        valid.max_by_key(|record| record.expires_at)
    }

    /// Keeps the history, the open proofs, and the token without a marker that will be the last to expire.
    fn forget_old_history(&mut self) {
        let last_to_expire = self.last_to_expire().map(|record| record.revision);
        let mut position = 0;
        self.retired.retain(|retired| {
            position += 1;
            position <= HISTORY_LENGTH
                || retired.proof.is_some()
                || Some(retired.record.revision) == last_to_expire
        });
    }
}
