//! Makes up for a ledger that is lost, ruined, or older than the markers.
//!
//! The targets still carry tokens and the status still names them. Taking them in lets a delivered token
//! keep its grace, and a dead one get its proof. Others can write to both, so nothing is taken that the
//! ledger's validation would refuse.

use std::{cmp::Reverse, ops::RangeInclusive};

use chrono::{SubsecRound, TimeDelta};

use super::{
    expected::ExpectedTokens,
    schema::{HISTORY_LENGTH, Issued, Ledger, Origin, Outgoing, Retired},
    validation,
};
use crate::{
    api::{
        Binding, Cause, Outcome, RetiredToken, TokenRotationStatus, TokenStatus, annotation,
        names::ObjectKey, rules,
    },
    delivery::{StoredSecret, target::annotated_revision},
    evidence::{self, Marker, Note, Slots},
    time::Time,
    token::Token,
};

/// An annotation can hold a `u32`. Only half of that range is believed, so that later revisions still fit.
const BELIEVABLE_REVISIONS: RangeInclusive<i64> = 1..=i32::MAX as i64;

/// Everything but the ledger that tells of a rotation's tokens.
pub struct RecoverySources<'a> {
    pub rotation_uid: &'a str,
    pub status: &'a TokenRotationStatus,
    pub is_remote: bool,
    /// The hub's name on the remote, if that is known.
    pub hub: Option<&'a str>,
    /// Absent if the spec is invalid, or the names of the markers are not known.
    pub expected: Option<ExpectedTokens>,
    /// The targets that the rotation may write, each with the tokens in it.
    pub targets: Vec<(&'a StoredSecret, &'a [Token])>,
    pub slots: &'a Slots,
}

/// The Secrets that hold a token, by the status.
pub fn published_targets(status: &TokenRotationStatus) -> impl Iterator<Item = ObjectKey> {
    let holding = status.targets.iter().take(rules::MAX_TARGETS).filter(|target| target.revision.is_some());
    holding.map(|target| ObjectKey::new(&target.namespace, &target.name)).filter(ObjectKey::is_valid)
}

/// A rotation's tokens in these targets, newest first. Revision 0 stands for one that is not known.
pub fn tokens_in_targets(
    expected: &ExpectedTokens,
    status: &TokenRotationStatus,
    targets: &[(&StoredSecret, &[Token])],
) -> Vec<Issued> {
    let mut found: Vec<Issued> = Vec::new();
    for (secret, tokens) in targets {
        for issued in tokens.iter().filter_map(|token| expected.record(0, token.clone())) {
            let named = status.in_use().find(|named| issued.is_named_by(named));
            let revision = named
                .map(|named| named.revision)
                .or_else(|| annotated_revision(secret, annotation::REVISION));
            // Without a marker, only its revision says that a token came from this rotation.
            let is_ours = issued.marker.is_some() || revision.is_some();
            let is_another = |other: &Issued| {
                other.token != issued.token && (issued.marker.is_none() || other.marker != issued.marker)
            };
            if is_ours && found.iter().all(is_another) {
                found.push(Issued { revision: revision.unwrap_or(0), ..issued });
            }
        }
    }
    found.sort_by_key(|issued| Reverse((issued.issued_at, issued.revision)));
    found
}

impl RecoverySources<'_> {
    /// The ledger to work with: `known`, with whatever it lacks.
    pub fn complete(&self, known: Option<Ledger>) -> Ledger {
        let Self { status, slots, .. } = self;
        let was_lost = known.is_none();
        let mut ledger = known.unwrap_or_else(|| self.ledger_without_tokens());
        if ledger.rotation_uid != self.rotation_uid {
            // It was restored from a backup, where anyone could read the token, so that is replaced.
            self.rotation_uid.clone_into(&mut ledger.rotation_uid);
            ledger.current.iter_mut().for_each(|current| current.asked = None);
        }
        ledger.learn_answers(&status.requests);

        let mut found = Vec::from_iter(
            self.expected.iter().flat_map(|expected| tokens_in_targets(expected, status, &self.targets)),
        );
        found.retain(|issued| match &issued.marker {
            Some(marker) if slots.have(marker) => !ledger.markers().any(|known| known == marker),
            _ => was_lost && !ledger.history().any(|record| record.revision == issued.revision),
        });
        for named in status.in_use().filter(|_| was_lost) {
            if !found.iter().any(|issued| issued.is_named_by(named)) {
                found.extend(self.only_named(named));
            }
        }
        for issued in found {
            self.take_in(&mut ledger, issued);
        }
        ledger
    }

    fn ledger_without_tokens(&self) -> Ledger {
        let cluster_id = self.status.cluster_id.clone().filter(validation::is_short);
        let origin = self.is_remote.then(|| Origin { cluster_id, hub: self.hub.map(str::to_owned) });
        Ledger {
            last_revision: self.last_revision(),
            retired: self.status.history.iter().take(HISTORY_LENGTH).filter_map(closed).collect(),
            targets: published_targets(self.status).collect(),
            ..Ledger::new(self.rotation_uid, origin)
        }
    }

    /// A revision is never used twice, or an old acknowledgement would count for a new token.
    fn last_revision(&self) -> i64 {
        let in_use = self.status.in_use().map(|token| token.revision);
        let in_history = self.status.history.iter().map(|record| record.revision);
        let on_targets = self.targets.iter().flat_map(|(secret, _)| {
            [annotation::REVISION, annotation::ACKNOWLEDGED].map(|key| annotated_revision(secret, key))
        });
        let revisions = in_use.chain(in_history).chain(on_targets.flatten());
        revisions.filter(|revision| BELIEVABLE_REVISIONS.contains(revision)).max().unwrap_or(0)
    }

    /// A token that only the status tells of. The marker in its slot may be its own.
    fn only_named(&self, named: &TokenStatus) -> Option<Issued> {
        let has_markers = self.expected.as_ref().map(|expected| expected.binding == Binding::Marker);
        let marker = |slot| match self.slots[slot].note() {
            // The slot has another token's marker, so this one's is gone.
            Some(note) if note.contradicts(named) => Marker::gone(slot),
            _ => self.slots[slot].marker(slot).unwrap_or(Marker::unidentified(slot)),
        };
        let issued = Issued::without_token(named, named.slot.map(marker));
        (has_markers.is_none_or(|has| has == named.slot.is_some()) && issued.is_within_limits())
            .then_some(issued)
    }

    fn take_in(&self, ledger: &mut Ledger, mut issued: Issued) {
        issued.revision = ledger.unused_revision(issued.revision);
        ledger.last_revision = ledger.last_revision.max(issued.revision);
        match &issued.marker {
            // Two tokens name this marker, and it is unknown which one is bound to it. Retire this one; its
            // proof begins when the marker is deleted.
            Some(marker) if ledger.uses(marker) => return ledger.retire(issued, Cause::Recovered),
            Some(marker) if self.slots.have(marker) => self.make_room(ledger),
            Some(marker) if self.slots.have_lost(marker) => {
                return ledger.retire(issued, Cause::MarkerDeleted);
            }
            _ => {}
        }

        let published = self.status.previous.as_ref().filter(|named| issued.is_named_by(named));
        let grace_ends_at =
            published.and_then(|named| named.grace_ends_at).filter(|&end| validation::is_time(end));
        if ledger.current.is_none() && (grace_ends_at.is_none() || ledger.previous.is_some()) {
            ledger.hand_over(issued, Cause::Recovered);
        } else if ledger.previous.is_none() {
            ledger.previous =
                Some(Outgoing { issued, cause: Cause::Recovered, grace_ends_at, requester: None });
        } else {
            ledger.retire(issued, Cause::Recovered);
        }
    }

    /// Retires the tokens in use whose markers are gone. With only two slots, that always leaves room for a
    /// token whose marker exists.
    fn make_room(&self, ledger: &mut Ledger) {
        let is_dead = |issued: &Issued| !issued.marker.as_ref().is_some_and(|marker| self.slots.have(marker));
        if ledger.previous.as_ref().is_some_and(|previous| is_dead(&previous.issued)) {
            ledger.retire_previous(None);
        }
        if ledger.current.as_ref().is_some_and(is_dead) {
            ledger.retire_current(Cause::MarkerDeleted);
        }
    }
}

impl Ledger {
    /// The entry for a token that is known only by its marker. Without a seal, it is taken to have `lifetime`
    /// left, which is the most that it can have.
    pub fn describe(&self, marker: Marker, note: &Note, lifetime: TimeDelta, now: Time) -> Issued {
        let sealed = note.token.as_ref().map(|sealed| Issued::without_token(sealed, None));
        let mut issued = sealed.filter(Issued::is_within_limits).unwrap_or_else(|| Issued {
            issued_at: note.created_at.clamp(Time::UNIX_EPOCH, now),
            expires_at: (now + lifetime).trunc_subsecs(0),
            ..Issued::default()
        });
        issued.revision = self.unused_revision(issued.revision);
        Issued { marker: Some(marker), ..issued }
    }

    /// Keeps the revisions that a later state of this ledger has used from being used again.
    pub fn skip_revisions(&mut self, used: impl Iterator<Item = i64>) {
        let believable = used.filter(|revision| BELIEVABLE_REVISIONS.contains(revision));
        self.last_revision = believable.fold(self.last_revision, i64::max);
    }

    /// `wanted`, or else the next one.
    fn unused_revision(&self, wanted: i64) -> i64 {
        let in_history = self.history().map(|record| record.revision);
        let is_taken = self.in_use().map(|other| other.revision).chain(in_history).any(|used| used == wanted);
        if is_taken || !BELIEVABLE_REVISIONS.contains(&wanted) { self.last_revision + 1 } else { wanted }
    }
}

/// An entry of the published history. Its token is lost, so no proof can follow.
fn closed(record: &RetiredToken) -> Option<Retired> {
    let mut record = record.clone();
    if evidence::is_open(&record) {
        record.outcome = Outcome::Unconfirmed;
    }
    let retired = Retired { record, proof: None, unknown: Default::default() };
    (BELIEVABLE_REVISIONS.contains(&retired.record.revision) && retired.is_within_limits()).then_some(retired)
}
