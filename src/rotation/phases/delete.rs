//! The deletion of a rotation: revoke its tokens, wait for the proof, clean up, and only then let it go.

use super::deliver;
use crate::{
    api::{Cause, Outcome},
    evidence::{Marker, SlotState, Slots},
    rotation::{
        ledger::{Ledger, Retired},
        problem::Reason,
        spec::Rotation,
        state::{Backoffs, State, TargetView, Targets, Task},
        step::Step,
    },
    time::Time,
};

pub fn retire_tokens(rotation: &Rotation, ledger: &mut Ledger) {
    if rotation.is_deleted {
        ledger.retire_all(Cause::RotationDeleted);
    }
}

/// The markers that may be deleted now. The marker of the hub's own credential is deleted only as the
/// last step of the rotation's deletion, or once the credential has expired.
pub fn spare_the_credential(mut markers: Vec<Marker>, targets: Targets<'_>, now: Time) -> Vec<Marker> {
    let is_in_use = |marker: &Marker| {
        let mut tokens = targets.all.iter().filter_map(|target| target.token_of(marker));
        tokens.any(|token| token.expires_at().is_none_or(|expiry| now < expiry))
    };
    if targets.rotation.renews_credential() && targets.rotation.is_deleted {
        markers.sort_by_key(|marker| {
            let retired = targets.ledger.open_proofs().find(|(_, proof)| proof.marker == *marker);
            (is_in_use(marker), retired.map(|(record, _)| record.revision))
        });
        markers.truncate(1);
    } else if targets.rotation.renews_credential() {
        markers.retain(|marker| !is_in_use(marker));
    }
    markers
}

/// Once the hub has revoked its own credential, it cannot probe on that cluster. So drop the tokens from the
/// open proofs: a proof without a token only waits until the token should be dead.
pub fn forgo_probes(rotation: &Rotation, ledger: &mut Ledger) {
    if !(rotation.is_deleted && rotation.renews_credential()) {
        return;
    }
    for Retired { record, proof, .. } in &mut ledger.retired {
        if let Some(open) = proof
            && record.evidence.marker_deleted_at.is_some()
        {
            open.token = None;
        }
    }
}

/// The cleaning up, once the other phases have nothing left to do.
pub fn next(state: &State, now: Time) -> Option<Step> {
    let (State { rotation, ledger, stored, slots, runtime, .. }, targets) = (state, state.targets());
    let backoffs = &runtime.backoffs;
    let awaits_proof = runtime.proofs.iter().any(|proof| now < proof.awaited_until());
    if !rotation.is_deleted
        || (awaits_proof && !(is_forced(rotation) && rotation.cut_off_by().is_some()))
        || must_retry(rotation, slots, targets.all, backoffs)
        || would_leave_a_token_alive(state, now)
    {
        return None;
    }
    // Each token that is given up gets its record.
    let close_proofs = || {
        if !ledger.has_open_proofs() {
            return None;
        }
        let mut closed = ledger.clone();
        for Retired { record, proof, .. } in &mut closed.retired {
            if proof.take().is_some() && record.outcome == Outcome::Revoking {
                record.outcome = Outcome::Unconfirmed;
            }
        }
        Some(Step::KeepLedger(Box::new(closed)))
    };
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
        || targets.not_backing_off().find_map(|target| deliver::release(target, &rotation.owner));
    close_proofs().or_else(release_target).or_else(delete_ledger).or_else(remove_finalizer)
}

/// A call that failed without a refusal may succeed the next time.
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

/// A deletion waits until the markers are deleted, or their tokens have expired.
fn would_leave_a_token_alive(state: &State, now: Time) -> bool {
    let State { rotation, ledger, slots, runtime, .. } = state;
    // In a namespace that is being deleted, the operator loses its rights for good. To wait would block that deletion.
    let is_left_to_the_garbage_collector =
        !rotation.is_remote() && !rotation.orphans_its_secrets && state.lacks_rights == Some(true);
    // If the hub has deleted its credential's last marker and lost the reply, it sees only that it is unauthorized.
    let has_locked_itself_out = rotation.renews_credential()
        && runtime.may_be_locked_out
        && rotation.cut_off_by().is_some_and(|problem| problem.reason == Reason::Unauthorized);
    !is_forced(rotation)
        && !is_left_to_the_garbage_collector
        && !has_locked_itself_out
        && !slots.are_cleared()
        && ledger.unrevoked_until().is_some_and(|time| now < time)
}

fn is_forced(rotation: &Rotation) -> bool {
    rotation.link().is_some_and(|link| link.is_removal_forced)
}
