//! Makes up for a ledger that is lost, ruined, or older than the markers.
//!
//! The targets still carry tokens and the status still names them. Taking them in is what lets a
//! delivered token keep its grace, and a dead one get its proof.

use std::cmp::Reverse;

use super::{
    Intent, Ledger, Rotation, TargetView,
    ledger::{self, Issued, Marker, Outgoing, Retired},
    observed::SlotState,
};
use crate::{
    api::{Binding, Cause, Outcome, Slot, TokenStatus, annotation},
    delivery::target::annotated_revision,
};

/// The ledger to work with: `known`, with whatever it lacks.
pub fn complete(
    known: Option<Ledger>,
    rotation: &Rotation,
    targets: &[TargetView],
    slots: &[SlotState; 2],
) -> Ledger {
    let was_lost = known.is_none();
    let mut ledger = known.unwrap_or_else(|| from_status(rotation, targets));
    if ledger.rotation_uid != rotation.owner.uid {
        // Restored from a backup, where the token has been for anyone to read.
        ledger.rotation_uid.clone_from(&rotation.owner.uid);
        ledger.current.iter_mut().for_each(|current| current.asked = None);
    }
    ledger.learn_answers(&rotation.status.requests);

    let is_live = |marker: &Marker| slots[marker.slot as usize].marker(marker.slot).as_ref() == Some(marker);
    let mut found =
        rotation.intent.as_ref().map_or_else(|_| Vec::new(), |intent| carried(rotation, intent, targets));
    found.retain(|issued| match &issued.marker {
        Some(marker) if is_live(marker) => !ledger.uses(marker) && !ledger.dooms(marker),
        _ => was_lost && !ledger.retired.iter().any(|retired| retired.record.revision == issued.revision),
    });
    if was_lost {
        let status = &rotation.status;
        for named in status.current.iter().chain(&status.previous) {
            add_named(&mut found, named, rotation, slots);
        }
    }
    for issued in found {
        let is_dead = issued.marker.as_ref().is_some_and(|marker| {
            !is_live(marker) && !matches!(slots[marker.slot as usize], SlotState::Unread(_))
        });
        take_in(&mut ledger, issued, is_dead, rotation, &is_live);
    }
    ledger
}

fn from_status(rotation: &Rotation, targets: &[TargetView]) -> Ledger {
    let status = &rotation.status;
    let mut ledger = Ledger::new(&rotation.owner);
    for mut record in status.history.iter().take(ledger::HISTORY_LENGTH).cloned() {
        if matches!(record.outcome, Outcome::Revoking | Outcome::StillAccepted) {
            record.outcome = Outcome::Unconfirmed;
        }
        ledger.retired.push(Retired { record, proof: None, unknown: Default::default() });
    }
    // A revision is never used twice, or an old acknowledgement would count for a new token.
    let in_status = status.current.iter().chain(&status.previous).map(|token| token.revision);
    let in_history = status.history.iter().map(|record| record.revision);
    let on_targets =
        targets.iter().filter_map(|target| target.writable_secret(&rotation.owner)).flat_map(|secret| {
            [annotation::REVISION, annotation::ACKNOWLEDGED].map(|key| annotated_revision(secret, key))
        });
    let revisions = in_status.chain(in_history).chain(on_targets.flatten());
    ledger.last_revision = revisions.max().unwrap_or(0).clamp(0, u32::MAX.into());
    ledger.targets = rotation.published_targets().collect();
    ledger
}

/// This rotation's tokens in its targets, newest first. Revision 0 stands for one that is not known.
fn carried(rotation: &Rotation, intent: &Intent, targets: &[TargetView]) -> Vec<Issued> {
    let mut found: Vec<Issued> = Vec::new();
    for target in targets {
        let Some(secret) = target.writable_secret(&rotation.owner) else { continue };
        let Some(revision) = annotated_revision(secret, annotation::REVISION)
            .or((intent.binding == Binding::Marker).then_some(0))
        else {
            continue;
        };
        for token in &target.carried {
            let Ok(marker) = ledger::marker_of(token, rotation.key(), intent) else { continue };
            let is_new = |other: &Issued| !other.is(token) && (marker.is_none() || other.marker != marker);
            if found.iter().all(is_new) {
                found.extend(Issued::new(revision, token.clone(), marker, intent));
            }
        }
    }
    found.sort_by_key(|issued| Reverse((issued.issued_at, issued.revision)));
    found
}

/// Adds a token that only the status tells of. The marker in its slot is taken to be its own.
fn add_named(found: &mut Vec<Issued>, named: &TokenStatus, rotation: &Rotation, slots: &[SlotState; 2]) {
    if let Some(carried) = found.iter_mut().find(|issued| is_named(issued, named)) {
        carried.revision = named.revision;
        return;
    }
    let has_markers =
        rotation.intent.as_ref().map_or(named.slot.is_some(), |intent| intent.binding == Binding::Marker);
    if named.issued_at >= named.expires_at || has_markers != named.slot.is_some() {
        return;
    }
    let unclaimed = |slot: Slot| {
        let marker = slots[slot as usize].marker(slot);
        marker.filter(|marker| found.iter().all(|issued| issued.marker.as_ref() != Some(marker)))
    };
    let marker = named.slot.map(|slot| unclaimed(slot).unwrap_or(Marker { slot, uid: String::new() }));
    found.push(Issued {
        revision: named.revision,
        marker,
        credential_id: named.credential_id.clone(),
        issued_at: named.issued_at,
        expires_at: named.expires_at,
        ..Issued::default()
    });
}

fn is_named(issued: &Issued, named: &TokenStatus) -> bool {
    *named == TokenStatus { revision: named.revision, ..issued.status(named.grace_ends_at) }
}

fn take_in(
    ledger: &mut Ledger,
    mut issued: Issued,
    is_dead: bool,
    rotation: &Rotation,
    is_live: &impl Fn(&Marker) -> bool,
) {
    let in_history = ledger.retired.iter().map(|retired| retired.record.revision);
    let is_taken =
        ledger.in_use().map(|other| other.revision).chain(in_history).any(|used| used == issued.revision);
    if is_taken || !(1..=u32::MAX.into()).contains(&issued.revision) {
        issued.revision = ledger.last_revision + 1;
    }
    ledger.last_revision = ledger.last_revision.max(issued.revision);
    if is_dead {
        return ledger.retire(issued, Cause::MarkerDeleted);
    }

    // There are two slots, so a token whose marker exists always finds room once the dead are out.
    if issued.marker.as_ref().is_some_and(is_live) {
        let is_gone = |other: &Issued| !other.marker.as_ref().is_some_and(is_live);
        if ledger.previous.as_ref().is_some_and(|previous| is_gone(&previous.issued)) {
            ledger.retire_previous(None);
        }
        if ledger.current.as_ref().is_some_and(is_gone) {
            ledger.retire_current(Cause::MarkerDeleted);
        }
    }
    let published = rotation.status.previous.as_ref().filter(|named| is_named(&issued, named));
    let grace_ends_at = published.and_then(|named| named.grace_ends_at);
    if ledger.current.is_none() && (grace_ends_at.is_none() || ledger.previous.is_some()) {
        ledger.hand_over(issued, Cause::Recovered);
    } else if ledger.previous.is_none() {
        ledger.previous = Some(Outgoing { issued, cause: Cause::Recovered, grace_ends_at });
    } else {
        ledger.retire(issued, Cause::Recovered);
    }
}
