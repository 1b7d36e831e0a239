//! The two things that a pass asks of the cluster: to look at a rotation, and to perform a step.

use futures::future::{join, join_all, try_join_all};

use super::{Access, Cluster, EndpointSource};
use crate::{
    api::{Binding, Slot, Target, names::ObjectKey},
    delivery::{Role, SecretPatch},
    rotation::{
        Fault, Intent, Reply, Rotation, Sighting, Step, TargetView,
        preflight::Preflight,
        rights::{self, Purpose},
    },
};

pub struct Performer {
    pub cluster: Cluster,
    pub access: Access,
    pub endpoints: EndpointSource,
}

impl Performer {
    /// Reads in the order that [`Sighting`] demands.
    pub async fn observe(&self, rotation: &Rotation) -> Sighting {
        let (cluster, key) = (&self.cluster, rotation.key());
        let listed = rotation.intent.iter().flat_map(|intent| &intent.targets);
        let mut targets = join_all(listed.map(|(key, spec)| self.read_target(key, Some(spec)))).await;

        let ledger = cluster.read_secret(&key.ledger()).await;

        let former = rotation.former_targets(&ledger);
        let has_markers =
            rotation.intent.as_ref().ok().is_none_or(|intent| intent.binding == Binding::Marker);
        let marker =
            async |slot| if has_markers { cluster.read_secret(&key.marker(slot)).await } else { Ok(None) };
        let markers = join(marker(Slot::A), marker(Slot::B));
        let (former, markers) =
            join(join_all(former.iter().map(|key| self.read_target(key, None))), markers).await;
        targets.extend(former);
        Sighting { targets, ledger, markers: markers.into() }
    }

    async fn read_target(&self, key: &ObjectKey, spec: Option<&Target>) -> TargetView {
        let secret = self.cluster.read_secret(key).await;
        let push_secret = self.cluster.read_push_secret_of(key, spec).await;
        TargetView::new(key.clone(), spec.cloned(), secret, push_secret)
    }

    pub async fn perform(&self, rotation: &Rotation, step: &Step) -> Result<Reply, Fault> {
        let (cluster, owner) = (&self.cluster, &rotation.owner);
        let written = |secret| Reply::Secret(Some(secret));
        match step {
            Step::Note(_) => Ok(Reply::Noted),
            Step::Preflight(intent) => self.preflight(&owner.key, intent).await.map(Reply::Preflight),
            Step::SetFinalizers(finalizers) => {
                cluster.set_finalizers(rotation, finalizers).await.map(Reply::Rotation)
            }
            Step::Record { ledger, version } => cluster
                .write_secret(&owner.key.ledger(), version.as_deref(), &ledger.patch(owner))
                .await
                .map(written),
            Step::DeleteLedger { uid } => {
                cluster.delete_secret(&owner.key.ledger(), uid).await.map(Reply::Secret)
            }
            Step::CreateMarker(slot) => {
                let patch = SecretPatch::owned_by(owner, Role::Marker);
                cluster.write_secret(&owner.key.marker(*slot), None, &patch).await.map(written)
            }
            Step::DeleteMarker(marker) => {
                cluster.delete_secret(&owner.key.marker(marker.slot), &marker.uid).await.map(Reply::Secret)
            }
            Step::Mint(request) => cluster.mint(request).await.map(Reply::Token),
            Step::Check(credential) => cluster.check(credential).await.map(Reply::Verdict),
            Step::Probe { credential, .. } => cluster.probe(credential).await.map(Reply::Verdict),
            Step::WriteTarget { key, version, patch } => {
                cluster.write_secret(key, version.as_deref(), patch).await.map(written)
            }
            Step::DeleteTarget { key, uid } => cluster.delete_secret(key, uid).await.map(Reply::Secret),
            Step::Nudge { target, push_secret, version, nudge } => {
                cluster.nudge(&target.sibling(push_secret), version, nudge).await.map(Reply::PushSecret)
            }
        }
    }

    async fn preflight(&self, rotation: &ObjectKey, intent: &Intent) -> Result<Preflight, Fault> {
        let cluster = &self.cluster;
        let account = match cluster.read_account(&intent.service_account).await {
            Err(fault) if !fault.is_forbidden() => return Err(fault),
            found => found,
        };
        let mut needed = rights::needed(rotation, intent);
        needed.retain(|(_, purpose)| *purpose != Purpose::Serve);
        let allowed =
            try_join_all(needed.iter().map(|(right, _)| self.access.allows(cluster, right))).await?;
        let missing =
            needed.into_iter().zip(allowed).filter_map(|(need, is_allowed)| (!is_allowed).then_some(need));
        let webhook = match &intent.asked.webhook {
            Some(webhook) => Some(cluster.webhook_binding(webhook, &intent.service_account).await?),
            None => None,
        };
        Ok(Preflight {
            account,
            missing: missing.collect(),
            webhook,
            endpoints: self.endpoints.get(cluster).await?,
        })
    }
}
