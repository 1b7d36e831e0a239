//! Reads a rotation's two slots and deletes the markers in them. Each slot is handled by itself, so a
//! failure in one never spares the other.

use std::collections::BTreeMap;

use futures::future::join_all;

use crate::{
    api::{
        Slot,
        names::{ObjectKey, RotationNames},
    },
    cluster::{Cluster, has_marker_label},
    delivery::StoredSecret,
    evidence::{Marker, SlotState},
    fault::Found,
    rotation::Rotation,
    time::Time,
    workflows::prover::Prover,
};

/// The Secrets that had the marker's label before the first deletion.
pub type Labelled = BTreeMap<ObjectKey, StoredSecret>;

pub struct SlotDeletions<'a> {
    rotation: &'a Rotation,
    slots: [OneSlot; 2],
}

struct OneSlot {
    slot: Slot,
    key: ObjectKey,
    /// What was in it before any deletion here. Absent until it is read.
    found: Option<Found>,
    /// The Secret has the marker's label and was not listed, so it is a running operator's new marker.
    is_new: bool,
    state: SlotState,
    /// The marker that this command tried to delete.
    revoked: Option<Marker>,
    /// When the last deletion was answered, or else when the slot was read.
    seen_at: Option<Time>,
}

impl<'a> SlotDeletions<'a> {
    pub fn key(&self, slot: Slot) -> &ObjectKey {
        &self.slots[slot as usize].key
    }

    /// A slot without a labelled Secret is read at once if a marker is expected in it. Otherwise the read
    /// is left to [`Self::read_the_rest`], where it delays no deletion.
    pub async fn read(
        cluster: &Cluster,
        rotation: &'a Rotation,
        names: RotationNames<'_>,
        labelled: &Labelled,
    ) -> Self {
        let listed = |slot| labelled.get(&names.marker(slot));
        let status = &rotation.status;
        let mut in_use = status.in_use().filter_map(|token| token.slot);
        let is_as_expected = in_use.all(|slot| listed(slot).is_some())
            && Slot::BOTH.into_iter().any(|slot| listed(slot).is_some());
        let read = async |slot| {
            let key = names.marker(slot);
            let found = match listed(slot) {
                Some(secret) => Some(Ok(Some(secret.clone()))),
                None if is_as_expected => None,
                None => Some(cluster.read_secret(&key).await),
            };
            let state = SlotState::new(found.clone().unwrap_or(Ok(None)), &rotation.owner, |_| false);
            OneSlot { slot, key, found, is_new: false, state, revoked: None, seen_at: None }
        };
        // Both are read before either is deleted, since a running operator then makes a new marker.
        Self { rotation, slots: tokio::join!(read(Slot::A), read(Slot::B)).into() }
    }

    /// Deletes what is a marker by its own metadata or its shape.
    pub async fn delete(&mut self, prover: &Prover<'_>) {
        let rotation = self.rotation;
        join_all(self.slots.iter_mut().map(|slot| slot.delete(prover, rotation))).await;
    }

    pub async fn read_the_rest(&mut self, cluster: &Cluster) {
        for slot in self.slots.iter_mut().filter(|slot| slot.found.is_none()) {
            let found = cluster.read_secret(&slot.key).await;
            slot.is_new = found.iter().flatten().any(has_marker_label);
            slot.found = Some(found);
        }
    }

    /// The Secrets that were found in the slots, whatever they look like: a token may be bound to any.
    pub fn candidates(&self) -> Vec<Marker> {
        let old = self.slots.iter().filter(|slot| !slot.is_new);
        old.filter_map(|slot| {
            let secret = slot.found.as_ref()?.as_ref().ok()?.as_ref()?;
            Some(Marker::new(slot.slot, &secret.uid))
        })
        .collect()
    }

    /// Judges the slots in which nothing was deleted again, now that the UIDs of the tokens' markers are
    /// `known`, and deletes the markers that this reveals.
    pub async fn delete_the_rest(&mut self, prover: &Prover<'_>, known: &[&Marker]) {
        let is_known = |uid: &str| known.iter().any(|marker| marker.has_uid(uid));
        for slot in self.slots.iter_mut().filter(|slot| slot.revoked.is_none()) {
            let Some(found) = slot.found.clone() else { continue };
            let found = found.map(|secret| secret.filter(|secret| !slot.is_new || is_known(&secret.uid)));
            slot.state = SlotState::new(found, &self.rotation.owner, is_known);
            slot.seen_at = Some(prover.now());
            slot.delete(prover, self.rotation).await;
        }
    }

    pub fn state(&self, slot: Slot) -> &SlotState {
        &self.slots[slot as usize].state
    }

    /// The markers that this command deleted, or tried to.
    pub fn revoked(&self) -> impl Iterator<Item = &Marker> {
        self.slots.iter().filter_map(|slot| slot.revoked.as_ref())
    }

    /// When this marker was seen to be gone, if it was.
    pub fn lost_at(&self, marker: &Marker) -> Option<Time> {
        let slot = &self.slots[marker.slot as usize];
        slot.seen_at.filter(|_| slot.state.has_lost(marker))
    }

    /// Why a marker may still stand, for each slot where one may.
    pub fn failures(&self) -> impl Iterator<Item = String> {
        self.slots.iter().filter_map(|OneSlot { key, state, revoked, .. }| match (state, revoked) {
            (SlotState::Unread(fault), Some(_)) => Some(format!("cannot delete the marker {key}: {fault}")),
            (SlotState::Unread(fault), None) => Some(format!("cannot read Secret {key}: {fault}")),
            _ => None,
        })
    }
}

impl OneSlot {
    async fn delete(&mut self, prover: &Prover<'_>, rotation: &Rotation) {
        let Some(marker) = self.state.to_revoke(self.slot) else { return };
        let left = async { prover.delete(&self.key, marker.uid_to_delete()?).await }.await;
        self.state = SlotState::new(left, &rotation.owner, |uid| marker.has_uid(uid));
        (self.revoked, self.seen_at) = (Some(marker), Some(prover.now()));
    }
}
