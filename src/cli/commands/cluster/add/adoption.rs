//! The hub's markers on a remote that none of its ledgers made, as after a restore or a rebuild.
//!
//! `cluster adopt` only marks them. The operator then gives each token a grace period and a record, also when
//! its rotation is applied later.

use std::collections::BTreeSet;

use serde_json::json;

use super::Join;
use crate::{
    api::{
        Condition, Slot,
        names::{ADOPTED_AT, ObjectKey, RotationNames},
    },
    cli::{
        commands::cluster::{credential, markers, rotations_of},
        output::{self, Styled, count, some_of},
    },
    cluster::{Connection, ObjectRef},
    evidence::Note,
    rotation::{Ledger, Rotation},
    time::stamp,
    workflows::{Error, new_rotation::rotation_ref, wait::Readiness},
};

pub struct Strays(Vec<Stray>);

struct Stray {
    marker: ObjectKey,
    uid: String,
    /// Absent if the hub has no rotation with this slot.
    rotation: Option<ObjectKey>,
}

impl Strays {
    /// The markers that no operator will ever delete, with the commands that do.
    pub fn without_rotation(&self, remote: &Option<Connection>) -> Styled {
        let orphans: Vec<ObjectKey> =
            self.0.iter().filter(|it| it.rotation.is_none()).map(|it| it.marker.clone()).collect();
        if orphans.is_empty() {
            return Styled::default();
        }
        let flags = remote.as_ref().map(|remote| remote.as_flags("")).unwrap_or_default();
        Styled::line(format!(
            "This hub has no rotation for {}, whose tokens may still work. Apply each rotation again, or revoke \
             its token:",
            count(orphans.len(), "marker")
        )) + markers::commands_to_delete(orphans, &flags)
    }
}

fn names(ledger: &Ledger, uid: &str) -> bool {
    ledger.markers().any(|marker| marker.uid == uid)
        || ledger.history().any(|it| it.marker_uid.as_deref() == Some(uid))
}

impl Join<'_> {
    /// The markers are read before the ledgers, so that a sealed one of this hub is always in its ledger.
    pub(super) async fn find_strays(&self) -> Result<Strays, Error> {
        let found = markers::list(self.remote, &self.account).await?.markers;
        let rotations = rotations_of(self.hub, &self.args.name).await?;
        let mut slots: Vec<(ObjectKey, &ObjectKey)> = Vec::new();
        for rotation in &rotations {
            slots.extend(self.account.markers_of(rotation).into_iter().map(|slot| (slot, rotation.key())));
        }
        let feeding =
            RotationNames::remote(self.feeding.key(), self.account.name(), &self.account.key.namespace);
        slots.extend(Slot::BOTH.map(|slot| (feeding.marker(slot), self.feeding.key())));

        let mut strays = Vec::new();
        for (marker, secret) in found {
            let rotation =
                slots.iter().find(|(slot, _)| *slot == marker).map(|(_, rotation)| (*rotation).clone());
            let is_known = match &rotation {
                Some(_) if Note::of(&secret).pending_version.is_some() => true,
                Some(rotation) => self.read_ledger(rotation).await?.is_some_and(|it| names(&it, &secret.uid)),
                None => marker == credential::first_marker(&self.account),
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
            let progress = async || {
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
            self.args.wait.waiter().until(progress).await?;
        }
        Ok(())
    }

    /// For `cluster add`, which adopts nothing.
    pub(super) async fn warn_of_strays(&self, remote: &Option<Connection>) {
        let strays = match self.find_strays().await {
            Ok(strays) => strays,
            Err(error) => return output::warn(&format!("the hub's markers were not looked at: {error}")),
        };
        let rotations: BTreeSet<&ObjectKey> =
            strays.0.iter().filter_map(|stray| stray.rotation.as_ref()).collect();
        if !rotations.is_empty() {
            output::warn(&format!(
                "the remote has markers that the ledgers of {} did not make, and whose tokens may be in use: if this \
                 hub was restored, run `tokenrotor cluster adopt {} {}`",
                some_of(rotations),
                self.args.name,
                self.args.remote.as_typed(),
            ));
        }
        _ = output::print(&strays.without_rotation(remote));
    }
}
