//! The deletion of a rotation: revoke its tokens, wait for the proof, clean up, and only then let it go.

use super::deliver;
use crate::{
    api::{Cause, names::FINALIZER},
    rotation::{
        evidence::{SlotState, Slots},
        ledger::Ledger,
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
    if !rotation.is_deleted || awaits_proof || must_retry(slots, targets.all, backoffs) {
        return None;
    }
    let delete_ledger = || {
        let uid = stored.secret.uid().filter(|_| backoffs.allow(&Task::Ledger))?;
        Some(Step::DeleteLedger { uid: uid.to_owned() })
    };
    let remove_finalizer = || {
        let others = rotation.finalizers.iter().filter(|finalizer| *finalizer != FINALIZER);
        backoffs.allow(&Task::Finalizer).then(|| Step::SetFinalizers(others.cloned().collect()))
    };
    let release_target =
        targets.not_backing_off().find_map(|target| deliver::release(target, &rotation.owner));
    release_target.or_else(delete_ledger).or_else(remove_finalizer)
}

/// A refusal does not hold the rotation: the rights may be gone for good, as in a namespace that is being
/// deleted, and letting go leaves the markers to the garbage collector.
fn must_retry(slots: &Slots, targets: &[TargetView], backoffs: &Backoffs) -> bool {
    slots.iter().any(|(_, slot)| matches!(slot, SlotState::Unread(fault) if !fault.is_refusal()))
        || targets.iter().any(TargetView::is_unread)
        || backoffs.iter().any(|(task, backoff)| !matches!(task, Task::Probe(_)) && !backoff.is_refusal)
}
