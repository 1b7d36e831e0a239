//! Writing the current token to the targets, and letting go of a target.

use super::save::LedgerWriter;
use crate::{
    api::{
        Cause, RetiredToken,
        names::{self, ObjectKey},
    },
    delivery::{
        Owner,
        target::{self, Delivery, Ownership},
    },
    evidence::{self, LEEWAY, Note},
    rotation::{
        ledger::Ledger,
        spec::Rotation,
        state::{LedgerSecret, State, TargetView, Targets, Task, refusals},
        step::Step,
    },
    time::Time,
};

/// Writes the current token to the next target, unless the token may be dead or its ServiceAccount does not consent.
pub fn next(state: &State, now: Time) -> Option<Step> {
    let (State { rotation, ledger, slots, runtime, .. }, targets) = (state, state.targets());
    let (checks, owner) = (state.preflight.as_ref()?, &rotation.owner);
    let current = ledger.deliverable(slots, now)?;
    if !checks.allows_delivery(rotation, rotation.spec.as_ref().ok()?)
        || state.doubt(current).is_some()
        || runtime.doubts.was_rejected(current)
    {
        return None;
    }
    if let Some(marker) = current.marker.as_ref().filter(|_| rotation.is_remote())
        && let Some(version) = slots[marker.slot].note()?.pending_version.clone()
    {
        let seal = Step::SealMarker { slot: marker.slot, version, patch: Note::seal(&current.status(None)) };
        return runtime.backoffs.allow(&Task::Seal).then_some(seal);
    }
    let delivery = Delivery {
        owner,
        token: current.token.as_ref()?,
        revision: current.revision,
        expires_at: current.expires_at,
        handover: ledger.handover,
        endpoints: &checks.endpoints,
        cluster: rotation.named_remote().map(|remote| &*remote.cluster),
    };
    // Someone may just have repaired the hub's credential. It is not overwritten while our token cannot be probed.
    let may_be_dead = rotation.renews_credential() && !runtime.backoffs.allow(&Task::Probe(current.revision));
    let is_to_be_written = |target: &&TargetView| {
        ledger.targets.contains(&target.key)
            && !(may_be_dead && target.has_an_unknown_token(ledger))
            && !may_be_fetched_by_a_thief(state, target, now)
    };
    targets.not_backing_off().filter(is_to_be_written).find_map(|target| {
        let patch =
            delivery.patch(target.spec.as_ref()?, targets.ownership(target).ok()?, target.secret(), now)?;
        Some(Step::WriteTarget { key: target.key.clone(), version: target.version(), patch })
    })
}

/// A target with `awaitAck` is fetched by a machine, so a thief of that machine's credential can fetch it
/// too. The API server accepts a revoked credential from its cache, so after a revocation such a target gets
/// the new token only once the proof is in, or after the longest time that a proof takes.
fn may_be_fetched_by_a_thief(State { ledger, settings, .. }: &State, target: &TargetView, now: Time) -> bool {
    let may_be_cached = |record: &RetiredToken| {
        matches!(record.cause, Cause::RevokeRequested | Cause::MarkerDeleted)
            && evidence::is_open(record)
            && record
                .evidence
                .marker_deleted_at
                .is_some_and(|deleted_at| now < deleted_at + LEEWAY + settings.auth_cache_ttl * 2)
    };
    target.spec.as_ref().is_some_and(|spec| spec.await_ack) && ledger.history().any(may_be_cached)
}

/// A target enters the ledger before it is first written, and leaves it once it is let go.
pub fn track_targets(targets: Targets<'_>, ledger: &mut Ledger) {
    for target in targets.all.iter().filter(|_| targets.rotation.spec.is_ok()) {
        let may_be_ours = target.is_unread() || release(target, &targets.rotation.owner).is_some();
        match target.spec {
            Some(_) if ledger.current.is_some() => ledger.remember_target(&target.key),
            None if !may_be_ours => _ = ledger.targets.remove(&target.key),
            _ => {}
        }
    }
    remember_consenting(targets, ledger);
}

/// A Secret in another namespace is never created, so only those beside the rotation need remembering.
fn remember_consenting(targets: Targets<'_>, ledger: &mut Ledger) {
    let Rotation { owner, spec: Ok(_), status, .. } = targets.rotation else { return };
    // If the ledger was lost, the status still reports the deletion.
    let was_reported_deleted = |key: &ObjectKey| {
        let report = Some(refusals::deleted(key, owner).to_string());
        status.targets.iter().any(|target| target.message == report)
    };
    let is_someone_elses = |target: &&TargetView| match (target.secret(), target.consent(owner)) {
        (Some(_), Ok(ownership)) => ownership == Ownership::Consenting,
        (None, _) if was_reported_deleted(&target.key) => true,
        _ => ledger.consenting.contains(&target.key),
    };
    let near = targets.listed().filter(|target| target.key.namespace == owner.key.namespace);
    ledger.consenting = near.filter(is_someone_elses).map(|target| target.key.clone()).collect();
}

/// Lets go of a target that the spec no longer lists.
pub fn release_dropped(state: &State) -> Option<Step> {
    let (rotation, targets) = (&state.rotation, state.targets());
    let knows_the_spec = rotation.spec.is_ok()
        && !rotation.is_deleted
        && matches!(state.stored.secret, LedgerSecret::Own { .. })
        && !LedgerWriter::new(state).rotation_may_be_outdated();
    let mut dropped = targets.not_backing_off().filter(|target| knows_the_spec && target.spec.is_none());
    dropped.find_map(|target| release(target, &rotation.owner))
}

/// Deletes a target of the rotation's own, or takes its entries out of someone else's.
pub fn release(target: &TargetView, owner: &Owner) -> Option<Step> {
    let (key, secret) = (target.key.clone(), target.secret()?);
    match target.consent(owner).ok()? {
        // A forged ledger could name a marker as a target.
        _ if names::is_reserved(&key.name) => None,
        Ownership::Own if secret.held_by.is_some() => None,
        Ownership::Own if !target::restrains_argocd(secret) => {
            Some(Step::DeleteTarget { key, uid: secret.uid.clone() })
        }
        ownership => {
            let patch = target::release(owner, ownership, secret)?;
            Some(Step::WriteTarget { key, version: target.version(), patch })
        }
    }
}
