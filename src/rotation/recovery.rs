//! Makes up for a ledger that is lost, ruined, or older than the markers.
//!
//! The targets still carry tokens and the status still names them. Taking them in is what lets a
//! delivered token keep its grace, and a dead one get its proof. Others can write to both, so nothing
//! is taken that the ledger's reader would refuse.

use std::{cmp::Reverse, ops::RangeInclusive};

use super::{
    Intent, Ledger, Rotation, TargetView,
    evidence::{self, SlotState},
    ledger::{self, Issued, Marker, Outgoing, Retired},
};
use crate::{
    api::{Binding, Cause, Outcome, RetiredToken, Slot, TokenStatus, annotation},
    delivery::target::annotated_revision,
};

/// Half of what an annotation can hold, which leaves room for the revisions to come.
const BELIEVABLE_REVISIONS: RangeInclusive<i64> = 1..=i32::MAX as i64;

/// Everything but the ledger that tells of a rotation's tokens.
pub struct Traces<'a> {
    pub rotation: &'a Rotation,
    pub targets: &'a [TargetView],
    pub slots: &'a [SlotState; 2],
}

impl Traces<'_> {
    /// The ledger to work with: `known`, with whatever it lacks.
    pub fn complete(&self, known: Option<Ledger>) -> Ledger {
        let Rotation { owner, status, .. } = self.rotation;
        let was_lost = known.is_none();
        let mut ledger = known.unwrap_or_else(|| self.ledger_without_tokens());
        if ledger.rotation_uid != owner.uid {
            // Restored from a backup, where the token has been for anyone to read.
            ledger.rotation_uid.clone_from(&owner.uid);
            ledger.current.iter_mut().for_each(|current| current.asked = None);
        }
        ledger.learn_answers(&status.requests);

        let mut found = self.rotation.intent.as_ref().map(|intent| self.carried(intent)).unwrap_or_default();
        found.retain(|issued| match &issued.marker {
            Some(marker) if self.exists(marker) => !ledger.uses(marker) && !ledger.dooms(marker),
            _ => was_lost && !ledger.retired.iter().any(|retired| retired.record.revision == issued.revision),
        });
        for named in status.current.iter().chain(&status.previous).filter(|_| was_lost) {
            match found.iter_mut().find(|issued| is_named(issued, named)) {
                Some(carried) => carried.revision = named.revision,
                None => found.extend(self.only_named(named)),
            }
        }
        for issued in found {
            self.take_in(&mut ledger, issued);
        }
        ledger
    }

    fn ledger_without_tokens(&self) -> Ledger {
        let history = self.rotation.status.history.iter().take(ledger::HISTORY_LENGTH);
        Ledger {
            last_revision: self.last_revision(),
            retired: history.filter_map(closed).collect(),
            targets: self.rotation.published_targets().collect(),
            ..Ledger::new(&self.rotation.owner)
        }
    }

    /// A revision is never used twice, or an old acknowledgement would count for a new token.
    fn last_revision(&self) -> i64 {
        let Rotation { owner, status, .. } = self.rotation;
        let in_use = status.current.iter().chain(&status.previous).map(|token| token.revision);
        let in_history = status.history.iter().map(|record| record.revision);
        let secrets = self.targets.iter().filter_map(|target| target.writable_secret(owner));
        let on_targets = secrets.flat_map(|secret| {
            [annotation::REVISION, annotation::ACKNOWLEDGED].map(|key| annotated_revision(secret, key))
        });
        let revisions = in_use.chain(in_history).chain(on_targets.flatten());
        revisions.filter(|revision| BELIEVABLE_REVISIONS.contains(revision)).max().unwrap_or(0)
    }

    /// This rotation's tokens in its targets, newest first. Revision 0 stands for one that is not known.
    fn carried(&self, intent: &Intent) -> Vec<Issued> {
        let mut found: Vec<Issued> = Vec::new();
        for target in self.targets {
            let Some(secret) = target.writable_secret(&self.rotation.owner) else { continue };
            // Without a marker, only the annotation says that a token came from this rotation.
            let unknown = (intent.binding == Binding::Marker).then_some(0);
            let Some(revision) = annotated_revision(secret, annotation::REVISION).or(unknown) else {
                continue;
            };
            for token in &target.carried {
                let Ok(marker) = ledger::marker_of(token, self.rotation.key(), intent) else { continue };
                let is_new =
                    |other: &Issued| !other.is(token) && (marker.is_none() || other.marker != marker);
                if found.iter().all(is_new) {
                    found.extend(Issued::new(revision, token.clone(), marker, intent));
                }
            }
        }
        found.sort_by_key(|issued| Reverse((issued.issued_at, issued.revision)));
        found
    }

    /// A token that only the status tells of. The marker in its slot may be its own.
    fn only_named(&self, named: &TokenStatus) -> Option<Issued> {
        let binding = self.rotation.intent.as_ref().map(|intent| intent.binding);
        let fits_binding =
            binding.ok().is_none_or(|binding| (binding == Binding::Marker) == named.slot.is_some());
        let marker = |slot| self.marker_in(slot).unwrap_or(Marker { slot, uid: String::new() });
        let issued = Issued {
            revision: named.revision,
            marker: named.slot.map(marker),
            credential_id: named.credential_id.clone(),
            issued_at: named.issued_at,
            expires_at: named.expires_at,
            ..Issued::default()
        };
        (fits_binding && issued.is_within_limits()).then_some(issued)
    }

    fn take_in(&self, ledger: &mut Ledger, mut issued: Issued) {
        let in_history = ledger.retired.iter().map(|retired| retired.record.revision);
        let is_taken =
            ledger.in_use().map(|other| other.revision).chain(in_history).any(|used| used == issued.revision);
        if is_taken || !BELIEVABLE_REVISIONS.contains(&issued.revision) {
            issued.revision = ledger.last_revision + 1;
        }
        ledger.last_revision = ledger.last_revision.max(issued.revision);
        match &issued.marker {
            // Only one of the two tokens is bound to it, and either may be: this one's proof waits for it.
            Some(marker) if ledger.uses(marker) => return ledger.retire(issued, Cause::Recovered),
            Some(marker) if self.exists(marker) => self.make_room(ledger),
            Some(marker) if self.slots[marker.slot as usize].has_lost(marker) => {
                return ledger.retire(issued, Cause::MarkerDeleted);
            }
            _ => {}
        }

        let published = self.rotation.status.previous.as_ref().filter(|named| is_named(&issued, named));
        let grace_ends_at =
            published.and_then(|named| named.grace_ends_at).filter(|&end| ledger::is_time(end));
        if ledger.current.is_none() && (grace_ends_at.is_none() || ledger.previous.is_some()) {
            ledger.hand_over(issued, Cause::Recovered);
        } else if ledger.previous.is_none() {
            ledger.previous = Some(Outgoing { issued, cause: Cause::Recovered, grace_ends_at });
        } else {
            ledger.retire(issued, Cause::Recovered);
        }
    }

    /// There are two slots, so a token whose marker exists always finds room once the dead are out.
    fn make_room(&self, ledger: &mut Ledger) {
        let is_dead = |issued: &Issued| !issued.marker.as_ref().is_some_and(|marker| self.exists(marker));
        if ledger.previous.as_ref().is_some_and(|previous| is_dead(&previous.issued)) {
            ledger.retire_previous(None);
        }
        if ledger.current.as_ref().is_some_and(is_dead) {
            ledger.retire_current(Cause::MarkerDeleted);
        }
    }

    fn marker_in(&self, slot: Slot) -> Option<Marker> {
        self.slots[slot as usize].marker(slot)
    }

    fn exists(&self, marker: &Marker) -> bool {
        self.marker_in(marker.slot).as_ref() == Some(marker)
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

fn is_named(issued: &Issued, named: &TokenStatus) -> bool {
    *named == TokenStatus { revision: named.revision, ..issued.status(named.grace_ends_at) }
}
