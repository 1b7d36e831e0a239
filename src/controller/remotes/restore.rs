//! Notices that a remote's etcd was restored, which brings revoked tokens back to life. The cluster's ID stays the
//! same, and the hub may list nothing there, so it looks at a few markers by name.
//!
//! A snapshot from before the newest token lacks that token's marker. A later snapshot can only have the markers
//! that were deleted after it. So the newest marker and those few show every restore that matters.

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
pub async fn look(context: &Context, remote: &Remote, is_back: bool) {
    let Ok(server) = &remote.server else { return };
    let search = Search { context, remote, cluster: &server.issuer.cluster, hub: &remote.object().spec.hub };
    if let Err(error) = search.run(is_back).await {
        tracing::debug!(cluster = remote.name, %error, "cannot look for a restore");
    }
}

struct Search<'a> {
    context: &'a Context,
    remote: &'a Remote,
    cluster: &'a Cluster,
    hub: &'a str,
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
        if let Some((marker, token)) = self.newest_token() {
            match self.cluster.read_secret(&marker).await {
                Ok(Some(found)) if is_marker_of(&found, &token) => since = token.issued_at,
                Ok(_) => return Ok(true),
                Err(fault) if fault.is_refusal() => {}
                Err(fault) => return Err(fault),
            }
        }
        for (key, place, _) in revocations.iter().filter(|(.., revoked_at)| since <= *revoked_at) {
            if !self.revived(key, place).await?.is_empty() {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// With the name of its marker.
    fn newest_token(&self) -> Option<(ObjectKey, TokenStatus)> {
        let rotations = self.context.tracker.rotations_of(&self.remote.name);
        let tokens = rotations.iter().filter_map(|rotation| {
            let (token, namespace) = (rotation.status.current.clone()?, &rotation.remote.as_ref()?.namespace);
            Some((RotationNames::remote(rotation.key(), self.hub, namespace).marker(token.slot?), token))
        });
        tokens.max_by_key(|(_, token)| token.issued_at)
    }

    /// The markers of this rotation that were revoked and stand.
    async fn revived(
        &self,
        rotation: &ObjectKey,
        place: &Place,
    ) -> Result<Vec<(ObjectKey, StoredSecret)>, Fault> {
        let (memory, mut revived) = (self.context.memories.of(rotation), Vec::new());
        for key in
            Slot::BOTH.map(|slot| RotationNames::remote(rotation, self.hub, &place.namespace).marker(slot))
        {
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
