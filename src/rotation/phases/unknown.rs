//! Markers on a remote that this ledger did not make. Such a marker is left alone until a `revoke`, the
//! rotation's deletion, an adoption, its token's expiry or the need for its slot. Its token then enters the
//! ledger, so that it leaves a record.

use chrono::TimeDelta;

use crate::{
    api::{Cause, Condition, RequestKind, RequestResult},
    evidence::{LEEWAY, Slots},
    rotation::{
        ledger::{Issued, Ledger, Outgoing},
        schedule,
        spec::{Rotation, ValidSpec},
        state::State,
    },
    time::Time,
};

/// For a `revoke`, and for the rotation's end or deletion, which spare no token.
pub fn retire_all(State { rotation, slots, has_ended, .. }: &State, ledger: &mut Ledger, now: Time) {
    let cause = if rotation.is_deleted {
        Cause::RotationDeleted
    } else if ledger.is_pending(RequestKind::Revoke) && !rotation.renews_credential() {
        Cause::RevokeRequested
    } else if *has_ended {
        Cause::Ended
    } else {
        return;
    };
    for issued in tokens(rotation, slots, ledger, now) {
        ledger.retire(issued, cause.clone());
    }
}

/// Takes over the tokens that `cluster adopt` has marked. The newest becomes the previous token, whose grace
/// period begins once the targets hold a token of this ledger. An older one makes room for that token.
pub fn adopt(rotation: &Rotation, slots: &Slots, ledger: &mut Ledger, now: Time) {
    let are_all_adopted = slots.unknown().all(|(_, note)| note.is_adopted);
    // The adoption waits until each token that has lost its marker is retired.
    if !are_all_adopted || ledger.in_use().any(|issued| issued.has_lost_its_marker(slots)) {
        return;
    }
    for issued in tokens(rotation, slots, ledger, now) {
        // The targets may still hold a previous token of our own, so that one serves until there is a slot.
        if ledger.current.is_none() {
            ledger.current = ledger.previous.take_if(|it| it.issued.token.is_some()).map(|it| it.issued);
        }
        if ledger.previous.as_ref().is_some_and(|previous| previous.issued.issued_at > issued.issued_at) {
            ledger.retire(issued, Cause::Adopted);
            continue;
        }
        ledger.retire_previous(None);
        // A token of our own that cannot last through the grace period gives its slot to a new one.
        let grace_end = now + grace(rotation);
        if own_deadline(ledger, slots).is_some_and(|at| at < grace_end.min(issued.expires_at)) {
            ledger.retire_current(Cause::Adopted);
        }
        let why = "it was asked before the token was adopted: ask again with a new id";
        ledger.answer(RequestKind::Finalize, RequestResult::Refused, why);
        ledger.previous =
            Some(Outgoing { issued, cause: Cause::Adopted, grace_ends_at: None, requester: None });
        // A consumer's store may hold the adopted token, so every target is written and pushed again.
        ledger.handover += 1;
    }
}

/// Retires a token that has expired. If the rotation needs a slot before its own token expires, the token that is
/// less likely to be in use gives way.
pub fn retire_spent(state: &State, ledger: &mut Ledger, now: Time) {
    let State { rotation, slots, .. } = state;
    let mut is_slot_needed = slots.unknown().next().is_some()
        && slots.free().next().is_none()
        && own_deadline(ledger, slots).is_some_and(|at| at <= now)
        && state.can_mint();
    let has_expired = ledger.current.as_ref().is_some_and(|current| current.expires_at <= now);
    if is_slot_needed && (has_expired || !have_consumers_had_time(rotation, now)) {
        ledger.retire_current(Cause::Scheduled);
        is_slot_needed = false;
    }
    for (marker, note) in slots.unknown() {
        let has_expired = note.token.as_ref().is_some_and(|token| token.expires_at <= now - LEEWAY);
        if (has_expired || is_slot_needed) && !ledger.accounts_for(&marker) {
            let issued = ledger.describe(marker, note, rotation.lifetime(), now);
            ledger.last_revision = ledger.last_revision.max(issued.revision);
            ledger.retire(issued, Cause::UnknownMarker);
        }
    }
}

/// Whether the targets have held our own token for a grace period since the hub came back. Until then, consumers
/// are more likely to use the unknown one.
fn have_consumers_had_time(rotation: &Rotation, now: Time) -> bool {
    let stalled = rotation.status.condition(Condition::STALLED);
    stalled.is_some_and(|stalled| stalled.last_transition_time + grace(rotation) <= now)
}

fn grace(rotation: &Rotation) -> TimeDelta {
    rotation.spec.as_ref().map(ValidSpec::grace).unwrap_or_default()
}

/// When the rotation's own token has used 90% of its life.
fn own_deadline(ledger: &Ledger, slots: &Slots) -> Option<Time> {
    let current = ledger.current.as_ref().filter(|it| it.marker.as_ref().is_some_and(|it| slots.have(it)))?;
    Some(schedule::replacement_deadline(current))
}

/// The unknown tokens that the ledger has not taken in, oldest first. Each gets a revision of its own.
fn tokens(rotation: &Rotation, slots: &Slots, ledger: &mut Ledger, now: Time) -> Vec<Issued> {
    let mut unknown: Vec<_> = slots.unknown().filter(|(marker, _)| !ledger.accounts_for(marker)).collect();
    unknown.sort_by_key(|(_, note)| (note.created_at, note.token.as_ref().map(|token| token.revision)));
    let mut tokens: Vec<Issued> = Vec::new();
    for (marker, note) in unknown {
        let mut issued = ledger.describe(marker, note, rotation.lifetime(), now);
        if tokens.iter().any(|other| other.revision == issued.revision) {
            issued.revision = ledger.last_revision + 1;
        }
        ledger.last_revision = ledger.last_revision.max(issued.revision);
        tokens.push(issued);
    }
    tokens
}
