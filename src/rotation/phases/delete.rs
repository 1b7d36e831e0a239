//! The deletion of a rotation: revoke its tokens, wait for the proof, clean up, and only then let it go.

use super::deliver;
use crate::{
    api::{Cause, Outcome},
    rotation::{
        evidence::{Marker, SlotState, Slots},
        ledger::Ledger,
        problem::Reason,
        state::{Backoffs, Rotation, RuntimeState, StoredLedger, TargetView, Targets, Task},
        step::Step,
        time::Time,
    },
};

pub fn retire_tokens(rotation: &Rotation, ledger: &mut Ledger) {
    if rotation.is_deleted {
        ledger.retire_all(Cause::RotationDeleted);
    }
}

/// The markers that may be deleted now. The hub's own credential needs one of them, so that goes last.
pub fn spare_the_credential(mut markers: Vec<Marker>, targets: Targets<'_>) -> Vec<Marker> {
    if targets.rotation.is_deleted && targets.rotation.is_feeding() {
        markers.sort_by_key(|marker| {
            let retired = targets.ledger.open_proofs().find(|(_, proof)| proof.marker == *marker);
            let is_delivered = targets.all.iter().any(|target| target.carries_a_token_of(marker));
            (is_delivered, retired.map(|(record, _)| record.revision))
        });
        markers.truncate(1);
    }
    markers
}

/// With its own credential revoked, the hub has no way left to prove anything on that cluster.
pub fn give_up_proofs(rotation: &Rotation, ledger: &mut Ledger) {
    for retired in ledger.retired.iter_mut().filter(|_| rotation.is_deleted && rotation.is_feeding()) {
        if retired.record.evidence.marker_deleted_at.is_some() && retired.proof.take().is_some() {
            retired.record.outcome = Outcome::Unconfirmed;
        }
    }
}

/// The cleaning up, once the other phases have nothing left to do.
pub fn next(
    targets: Targets<'_>,
    stored: &StoredLedger,
    slots: &Slots,
    runtime: &RuntimeState,
    now: Time,
) -> Option<Step> {
    let (rotation, backoffs) = (targets.rotation, &runtime.backoffs);
    let awaits_proof = runtime.proofs.iter().any(|proof| now < proof.overdue_at());
    if !rotation.is_deleted
        || awaits_proof
        || must_retry(rotation, slots, targets.all, backoffs)
        || would_leave_a_token_alive(rotation, targets.ledger, slots, now)
    {
        return None;
    }
    let delete_ledger = || {
        let uid = stored.secret.uid().filter(|_| backoffs.allow(&Task::Ledger))?;
        Some(Step::DeleteLedger { uid: uid.to_owned() })
    };
    let remove_finalizer = || {
        backoffs
            .allow(&Task::Finalizer)
            .then(|| Step::SetFinalizers(rotation.finalizers_of_others().collect()))
    };
    let release_target =
        targets.not_backing_off().find_map(|target| deliver::release(target, &rotation.owner));
    release_target.or_else(delete_ledger).or_else(remove_finalizer)
}

/// A refusal does not hold the rotation: the rights may be gone for good, as in a namespace that is being
/// deleted, and letting go leaves the markers to the garbage collector.
fn must_retry(rotation: &Rotation, slots: &Slots, targets: &[TargetView], backoffs: &Backoffs) -> bool {
    // A remote cluster may be gone for good.
    let waits_for_issuer = rotation.cut_off_by().is_none() && !is_forced(rotation);
    let is_unread = |slot: &SlotState| matches!(slot, SlotState::Unread(fault) if !fault.is_refusal());
    let matters =
        |task: &Task| !matches!(task, Task::Probe(_)) && (waits_for_issuer || !task.calls_the_issuer());
    (waits_for_issuer && slots.iter().any(|(_, slot)| is_unread(slot)))
        || targets.iter().any(TargetView::is_unread)
        || backoffs.iter().any(|(task, backoff)| matters(task) && !backoff.is_refusal)
}

/// No garbage collector takes a remote rotation's markers, so it waits until they are deleted or their
/// tokens have expired.
fn would_leave_a_token_alive(rotation: &Rotation, ledger: &Ledger, slots: &Slots, now: Time) -> bool {
    // That is how the deletion of its own last marker looks, if the reply was lost.
    let has_locked_itself_out = rotation.is_feeding()
        && rotation.cut_off_by().is_some_and(|problem| problem.reason == Reason::Unauthorized);
    rotation.remote.is_some()
        && !is_forced(rotation)
        && !has_locked_itself_out
        && !slots.are_cleared()
        && ledger.unrevoked_until().is_some_and(|time| now < time)
}

fn is_forced(rotation: &Rotation) -> bool {
    rotation.link().is_some_and(|link| link.is_removal_forced)
}
