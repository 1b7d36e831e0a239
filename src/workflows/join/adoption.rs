//! The hub's markers on a remote that none of its ledgers made, as after a restore or a rebuild.
//!
//! `cluster adopt` only marks them. The operator then gives each token a grace period and a record, also when
//! its rotation is applied later.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::json;

use super::prepare::{Join, read_ledger};
use crate::{
    api::{
        Condition, Slot,
        names::{ADOPTED_AT, ObjectKey},
    },
    cluster::ObjectRef,
    delivery::StoredSecret,
    evidence::Note,
    hub::HubAccount,
    rotation::{Ledger, Rotation},
    time::stamp,
    workflows::{
        ClusterHandle, Error,
        clusters::rotations_of,
        hubs::markers,
        new_rotation::rotation_ref,
        wait::{Readiness, Waiter},
    },
};

/// The rotation that each marker's name belongs to.
pub type Slots = BTreeMap<ObjectKey, ObjectKey>;

#[derive(Default)]
pub struct Strays(Vec<Stray>);

struct Stray {
    marker: ObjectKey,
    uid: String,
    /// Absent if the hub has no rotation with this slot.
    rotation: Option<ObjectKey>,
}

impl Strays {
    /// Reads the ledgers after the `markers`, so that a marker which this hub has sealed is always in its ledger.
    pub async fn among(
        markers: Vec<(ObjectKey, StoredSecret)>,
        slots: &Slots,
        account: &HubAccount,
        hub: ClusterHandle<'_>,
    ) -> Result<Self, Error> {
        let mut strays = Vec::new();
        for (marker, secret) in markers {
            let rotation = slots.get(&marker).cloned();
            let is_known = match &rotation {
                Some(_) if Note::of(&secret).pending_version.is_some() => true,
                Some(rotation) => {
                    read_ledger(hub, rotation).await?.is_some_and(|it| has_marker(&it, &secret.uid))
                }
                None => marker == account.first_marker(),
            };
            if !is_known && secret.held_by.is_none() {
                strays.push(Stray { marker, uid: secret.uid, rotation });
            }
        }
        Ok(Self(strays))
    }

    pub fn without_rotation(&self) -> Vec<ObjectKey> {
        self.0.iter().filter(|stray| stray.rotation.is_none()).map(|stray| stray.marker.clone()).collect()
    }

    pub fn rotations(&self) -> Vec<ObjectKey> {
        Vec::from_iter(BTreeSet::from_iter(self.0.iter().filter_map(|stray| stray.rotation.clone())))
    }

    /// Counts a rotation's markers as having none, since the rotation was expected and nobody makes it.
    pub fn orphan(&mut self, rotation: &ObjectKey) {
        self.0.iter_mut().for_each(|stray| _ = stray.rotation.take_if(|its| its == rotation));
    }

    pub async fn mark_adopted(&self, remote: ClusterHandle<'_>) -> Result<(), Error> {
        for Stray { marker, uid, .. } in &self.0 {
            // With the UID, it fails if another marker has taken the slot.
            let patch =
                json!({"metadata": {"uid": uid, "annotations": {ADOPTED_AT: stamp(remote.cluster.now())}}});
            let marked = remote.cluster.patch_object(&ObjectRef::core("Secret", marker), &patch).await;
            marked.map_err(remote.cannot(format!("mark {marker} as adopted")))?;
            remote.did(format!("adopted the marker {marker}"));
        }
        Ok(())
    }

    /// Waits until each rotation has taken its tokens in, and delivered one of its own.
    pub async fn await_adoption(&self, hub: ClusterHandle<'_>, waiter: Waiter<'_>) -> Result<(), Error> {
        for Stray { uid, rotation, marker } in &self.0 {
            let Some(key) = rotation else { continue };
            let look = move || async move {
                let Some(rotation) = hub.read::<Rotation>(&rotation_ref(key)).await? else {
                    return Ok(Readiness::Done);
                };
                let ledger = read_ledger(hub, key).await?.unwrap_or_default();
                let stalled = rotation.status.condition(Condition::STALLED);
                let revisions = ledger.in_use().map(|issued| issued.revision);
                let published = rotation.status.in_use().map(|it| it.revision);
                let readiness = if !has_marker(&ledger, uid) || !revisions.eq(published) {
                    let cause = stalled.map(|stalled| format!(": {}", stalled.message)).unwrap_or_default();
                    Readiness::Waiting(format!(
                        "TokenRotation {key} has not taken in the marker {marker}{cause}"
                    ))
                } else if rotation.is_suspended() {
                    Readiness::Done
                } else {
                    Readiness::of_rotation(&rotation)
                };
                Ok(readiness.stuck_if(stalled.is_some()))
            };
            waiter.until(look).await?;
        }
        Ok(())
    }
}

fn has_marker(ledger: &Ledger, uid: &str) -> bool {
    ledger.markers().any(|marker| marker.has_uid(uid))
        || ledger.history().any(|it| it.marker_uid.as_deref() == Some(uid))
}

impl Join<'_> {
    pub(super) async fn find_strays(&self) -> Result<Strays, Error> {
        let (account, credential_rotation) = (&self.plan.account, &self.credential_rotation.manifest);
        let found = markers::list(self.remote, account).await?.markers;
        let rotations = rotations_of(self.hub, &self.plan.name).await?;
        let mut slots: Slots =
            rotations.iter().flat_map(|it| markers::slots_of(account, &it.rotation)).collect();
        slots.extend(
            Slot::BOTH
                .map(|slot| (credential_rotation.names().marker(slot), credential_rotation.key.clone())),
        );
        Strays::among(found, &slots, account, self.hub).await
    }

    /// For a join that adopts nothing. A failure is only a warning, since the join has succeeded.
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
