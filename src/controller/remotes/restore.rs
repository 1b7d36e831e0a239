//! Notices that a remote's etcd was restored, which brings revoked tokens back to life. The cluster's ID stays the
//! same, and the hub may list nothing there, so it looks at a few markers by name.
//!
//! The witness is the newest token that was issued before the last look. A snapshot from before that token
//! lacks its marker. A later snapshot can bring back only the markers that were deleted after that token was
//! issued. So it is enough to read the witness's marker and those deleted markers.

use super::Remote;
use crate::{
    api::{
        Cause, Slot, TokenStatus,
        names::{ObjectKey, RotationNames},
    },
    cluster::Cluster,
    controller::{Context, audit, memory::Place},
    delivery::StoredSecret,
    evidence::Note,
    fault::Fault,
    rotation::{Ledger, RotationEvent, report},
    time::Time,
};

/// If `is_back`, the cluster was out of reach, and its rotations are about to be woken anyway.
/// Returns the time up to which no restore has gone unnoticed, which is `last_look` in the next call.
pub async fn look(
    context: &Context,
    remote: &Remote,
    is_back: bool,
    last_look: Option<Time>,
) -> Option<Time> {
    let Ok((server, object)) = remote.usable() else { return last_look };
    let (cluster, hub) = (&server.issuer.cluster, &object.spec.hub);
    let started_at = cluster.now();
    match (Search { context, remote, cluster, hub, last_look }).run(is_back).await {
        Ok(()) => Some(started_at),
        Err(error) => {
            tracing::debug!(cluster = remote.name, %error, "cannot look for a restore");
            last_look
        }
    }
}

struct Search<'a> {
    context: &'a Context,
    remote: &'a Remote,
    cluster: &'a Cluster,
    hub: &'a str,
    last_look: Option<Time>,
}

impl Search<'_> {
    async fn run(&self, is_back: bool) -> Result<(), Fault> {
        let (Context { memories, tracker, .. }, name) = (self.context, &self.remote.name);
        let revocations = memories.revocations_on(name, self.cluster.now());
        if revocations.is_empty() {
            return Ok(());
        }
        if !is_back {
            if !self.remote.take_suspicion() && !self.has_a_sign(&revocations).await? {
                return Ok(());
            }
            tracing::debug!(cluster = name, "a marker is back or gone; looking at every rotation");
            tracker.cluster_changed(name);
        }
        for (key, place, _) in revocations.iter().filter(|(key, ..)| tracker.get(key).is_none()) {
            self.revoke_again(key, place).await?;
        }
        Ok(())
    }

    async fn has_a_sign(&self, revocations: &[(ObjectKey, Place, Time)]) -> Result<bool, Fault> {
        let mut since = Time::MIN_UTC;
        if let Some((marker, token)) = self.witness() {
            match self.cluster.read_secret(&marker).await {
                Ok(Some(found)) if is_marker_of(&found, &token) => since = token.issued_at,
                Ok(_) => return Ok(true),
                Err(fault) if fault.is_refusal() => {}
                Err(fault) => return Err(fault),
            }
        }
        for (key, place, _) in revocations.iter().filter(|(.., revoked_at)| since <= *revoked_at) {
            if self.revived(key, place).await?.iter().any(|(_, marker)| !self.is_being_revoked(key, marker)) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn is_being_revoked(&self, rotation: &ObjectKey, marker: &StoredSecret) -> bool {
        self.context.tracker.get(rotation).is_some_and(|rotation| {
            let mut undeleted =
                rotation.status.history.iter().filter(|it| it.evidence.marker_deleted_at.is_none());
            undeleted.any(|record| record.marker_uid.as_ref() == Some(&marker.uid))
        })
    }

    /// With the name of its marker.
    fn witness(&self) -> Option<(ObjectKey, TokenStatus)> {
        let rotations = self.context.tracker.rotations_of(&self.remote.name);
        let tokens = rotations.iter().filter_map(|rotation| {
            let token = rotation.status.current.clone()?;
            Some((rotation.named_remote()?.names(rotation.key(), self.hub).marker(token.slot?), token))
        });
        tokens
            .filter(|(_, token)| Some(token.issued_at) < self.last_look)
            .max_by_key(|(_, token)| token.issued_at)
    }

    /// The markers of this rotation that were revoked and stand.
    async fn revived(
        &self,
        rotation: &ObjectKey,
        place: &Place,
    ) -> Result<Vec<(ObjectKey, StoredSecret)>, Fault> {
        let (memory, mut revived) = (self.context.memories.of(rotation), Vec::new());
        for key in Slot::BOTH.map(|slot| {
            RotationNames::remote(rotation, self.hub, &place.namespace, place.name.as_deref()).marker(slot)
        }) {
            match self.cluster.read_secret(&key).await {
                Ok(Some(found)) if memory.has_revoked(&found.uid) && found.held_by.is_none() => {
                    revived.push((key, found))
                }
                Err(fault) if !fault.is_refusal() => return Err(fault),
                _ => {}
            }
        }
        Ok(revived)
    }

    /// For a rotation that is gone, so that no reconcile will do it.
    async fn revoke_again(&self, rotation: &ObjectKey, place: &Place) -> Result<(), Fault> {
        for (key, marker) in self.revived(rotation, place).await? {
            self.cluster.delete_secret(&key, &marker.uid).await?;
            let Some(token) = Note::of(&marker).token else {
                tracing::warn!(cluster = place.cluster, %rotation, marker = %key, "deleted a revoked marker that was back");
                continue;
            };
            let mut record = report::unproven(&token, Cause::Revived);
            (record.marker_uid, record.evidence.marker_deleted_at) =
                (Some(marker.uid), Some(self.cluster.now()));
            for event in [
                RotationEvent::Warning(Ledger::warn_of_revival(token.revision)),
                RotationEvent::Retired(record),
            ] {
                audit::log_for(rotation, Some(&place.cluster), None, &event);
            }
        }
        Ok(())
    }
}

fn is_marker_of(marker: &StoredSecret, token: &TokenStatus) -> bool {
    let note = Note::of(marker);
    if note.token.is_some() { !note.contradicts(token) } else { note.was_made_for(token.issued_at) }
}
