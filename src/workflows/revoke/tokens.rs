//! Finds the tokens that a direct revocation must prove dead. The ledger, the targets and the status each
//! know some, and any of them may be unreadable, out of date or edited.

use crate::{
    api::{Cause, RetiredToken, TokenStatus},
    cluster::Cluster,
    evidence::{self, Control, Credential, Marker},
    rotation::{Ledger, Rotation, ledger::Issued},
    workflows::stored_tokens,
};

/// A token that the revocation is meant to kill.
pub struct RevokedToken {
    pub record: RetiredToken,
    /// Absent if only the history names the token. Its UID is empty if only the status does.
    pub marker: Option<Marker>,
    /// Absent if the caller cannot read the token.
    pub credential: Option<Credential>,
}

impl RevokedToken {
    pub fn is_bound_to(&self, marker: &Marker) -> bool {
        self.marker
            .as_ref()
            .is_some_and(|own| own == marker || own.slot == marker.slot && own.is_unidentified())
    }
}

/// The tokens that were in use or awaited a proof when `rotation` was read, and those bound to one of
/// `markers`. A token that a running operator has issued since is none of these.
pub async fn find(cluster: &Cluster, rotation: &Rotation, markers: &[Marker]) -> Vec<RevokedToken> {
    let mut search = Search { rotation, markers, found: Vec::new() };
    let ledger = stored_tokens::read_ledger(cluster, rotation).await.unwrap_or_default();
    search.add_in_use(ledger.in_use().cloned());
    search.add_open_proofs(&ledger);
    if !search.is_complete() {
        search.add_in_use(stored_tokens::read_targets(cluster, rotation).await.unwrap_or_default());
    }

    // The rest are known only from the status, and cannot be probed.
    search.add_in_use(
        rotation.status.in_use().map(|named| Issued::without_token(named, marker_without_uid(named))),
    );
    open_in_history(rotation).for_each(|record| search.add(record.clone(), None, None));
    search.found.sort_by_key(|token| std::cmp::Reverse(token.record.revision));
    search.found
}

struct Search<'a> {
    rotation: &'a Rotation,
    markers: &'a [Marker],
    found: Vec<RevokedToken>,
}

impl Search<'_> {
    fn add_in_use(&mut self, tokens: impl IntoIterator<Item = Issued>) {
        let mut ledger = Ledger::default();
        for issued in tokens {
            let is_named = self
                .rotation
                .status
                .in_use()
                .any(|named| names(named, issued.revision, &issued.credential_id));
            if is_named || issued.marker.as_ref().is_some_and(|marker| self.markers.contains(marker)) {
                ledger.retire(issued, Cause::RevokeRequested);
            }
        }
        self.add_open_proofs(&ledger);
    }

    fn add_open_proofs(&mut self, ledger: &Ledger) {
        for (record, open) in ledger.open_proofs() {
            self.add(record.clone(), Some(open.marker.clone()), open.credential(Control::None));
        }
    }

    /// The first source that knows a token counts.
    fn add(&mut self, record: RetiredToken, marker: Option<Marker>, credential: Option<Credential>) {
        if !self.found.iter().any(|token| is_same(&token.record, &record)) {
            self.found.push(RevokedToken { record, marker, credential });
        }
    }

    fn is_complete(&self) -> bool {
        let is_found = |named| {
            self.found.iter().any(|token| names(named, token.record.revision, &token.record.credential_id))
        };
        self.rotation.status.in_use().all(is_found)
            && self.markers.iter().all(|marker| self.found.iter().any(|token| token.is_bound_to(marker)))
    }
}

fn open_in_history(rotation: &Rotation) -> impl Iterator<Item = &RetiredToken> {
    rotation.status.history.iter().filter(|record| evidence::is_open(record))
}

fn marker_without_uid(named: &TokenStatus) -> Option<Marker> {
    named.slot.map(Marker::unidentified)
}

/// The credential ID is compared too, so that another token cannot be passed off under the same revision.
fn names(named: &TokenStatus, revision: i64, credential_id: &Option<String>) -> bool {
    named.revision == revision && named.credential_id == *credential_id
}

fn is_same(one: &RetiredToken, other: &RetiredToken) -> bool {
    one.revision == other.revision && one.credential_id == other.credential_id
}
