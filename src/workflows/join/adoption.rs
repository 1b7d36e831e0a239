//! The hub's markers on a remote that none of its ledgers made, as after a restore or a rebuild.
//!
//! `cluster adopt` only marks them. The operator then gives each token a grace period and a record, also when
//! its rotation is applied later.

use std::collections::BTreeSet;

use serde_json::json;

use super::prepare::Join;
use crate::{
    api::{
        Condition,
        names::{ADOPTED_AT, ObjectKey},
    },
    cluster::ObjectRef,
    evidence::Note,
    rotation::{Ledger, Rotation},
    time::stamp,
    workflows::{
        Error, clusters::rotations_of, hubs::markers, new_rotation::rotation_ref, session::Listed,
        wait::Readiness,
    },
};

#[derive(Default)]
pub struct Strays(Vec<Stray>);

struct Stray {
    marker: ObjectKey,
    uid: String,
    /// Absent if the hub has no rotation with this slot.
    rotation: Option<ObjectKey>,
}

impl Strays {
    pub fn without_rotation(&self) -> Vec<ObjectKey> {
        self.0.iter().filter(|stray| stray.rotation.is_none()).map(|stray| stray.marker.clone()).collect()
    }

    pub fn rotations(&self) -> Vec<ObjectKey> {
        Vec::from_iter(BTreeSet::from_iter(self.0.iter().filter_map(|stray| stray.rotation.clone())))
    }
}

fn names(ledger: &Ledger, uid: &str) -> bool {
    ledger.markers().any(|marker| marker.has_uid(uid))
        || ledger.history().any(|it| it.marker_uid.as_deref() == Some(uid))
}

impl Join<'_> {
    /// The markers are read before the ledgers, so that a sealed one of this hub is always in its ledger.
    pub(super) async fn find_strays(&self) -> Result<Strays, Error> {
        let found = markers::list(self.remote, &self.plan.account).await?.markers;
        let rotations = rotations_of(self.hub, &self.plan.name).await?;
        let mut slots: Vec<(ObjectKey, &ObjectKey)> = Vec::new();
        for Listed { rotation, .. } in &rotations {
            slots.extend(
                markers::of_rotation(&self.plan.account, rotation)
                    .into_iter()
                    .map(|slot| (slot, rotation.key())),
            );
        }
        let renewal = self.plan.account.markers_of(&self.plan.renewal, &self.plan.account.key.namespace);
        slots.extend(renewal.map(|slot| (slot, &self.plan.renewal)));

        let mut strays = Vec::new();
        for (marker, secret) in found {
            let rotation =
                slots.iter().find(|(slot, _)| *slot == marker).map(|(_, rotation)| (*rotation).clone());
            let is_known = match &rotation {
                Some(_) if Note::of(&secret).pending_version.is_some() => true,
                Some(rotation) => self.read_ledger(rotation).await?.is_some_and(|it| names(&it, &secret.uid)),
                None => marker == self.plan.account.first_marker(),
            };
            if !is_known && secret.held_by.is_none() {
                strays.push(Stray { marker, uid: secret.uid, rotation });
            }
        }
        Ok(Strays(strays))
    }

    pub(super) async fn mark_adopted(&self, strays: &Strays) -> Result<(), Error> {
        for Stray { marker, uid, .. } in &strays.0 {
            // With the UID, it fails if another marker has taken the slot.
            let patch = json!({"metadata": {"uid": uid, "annotations": {ADOPTED_AT: stamp(self.remote.cluster.now())}}});
            let marked = self.remote.cluster.patch_object(&ObjectRef::core("Secret", marker), &patch).await;
            marked.map_err(self.remote.cannot(format!("mark {marker} as adopted")))?;
            self.remote.did(format!("adopted the marker {marker}"));
        }
        Ok(())
    }

    /// Waits until each rotation has taken its tokens in, and delivered one of its own.
    pub(super) async fn await_adoption(&self, strays: &Strays) -> Result<(), Error> {
        for Stray { uid, rotation, marker } in &strays.0 {
            let Some(key) = rotation else { continue };
            let progress = move || async move {
                let Some(rotation) = self.hub.read::<Rotation>(&rotation_ref(key)).await? else {
                    return Ok(Readiness::Done);
                };
                let ledger = self.read_ledger(key).await?.unwrap_or_default();
                let stalled = rotation.status.condition(Condition::STALLED);
                let revisions = ledger.in_use().map(|issued| issued.revision);
                let published =
                    rotation.status.current.iter().chain(&rotation.status.previous).map(|it| it.revision);
                let progress = if !names(&ledger, uid) || !revisions.eq(published) {
                    let cause = stalled.map(|stalled| format!(": {}", stalled.message)).unwrap_or_default();
                    Readiness::Waiting(format!(
                        "TokenRotation {key} has not taken in the marker {marker}{cause}"
                    ))
                } else if rotation.is_suspended() {
                    Readiness::Done
                } else {
                    Readiness::of_rotation(&rotation)
                };
                Ok(progress.stuck_if(stalled.is_some()))
            };
            self.waiter.until(progress).await?;
        }
        Ok(())
    }

    /// For a join that adopts nothing, and that has succeeded whatever this finds.
    pub(super) async fn strays_of_an_earlier_join(&self) -> Strays {
        if !self.plan.is_account_stored {
            return Strays::default();
        }
        self.find_strays().await.unwrap_or_else(|error| {
            self.remote.progress.warn(&format!("the hub's markers were not looked at: {error}"));
            Strays::default()
        })
    }
}
