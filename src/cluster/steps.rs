//! The two things that a pass asks of the cluster: to look at a rotation, and to perform a step.

use futures::future::{join, join_all, try_join_all};

use super::{Access, Cluster, EndpointSource, Recall};
use crate::{
    api::{Binding, Slot, Target, names::ObjectKey},
    delivery::{Role, SecretPatch},
    rotation::{
        Fault, Found, Intent, Reply, Rotation, Sighting, Step, TargetView,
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
    pub async fn observe(&self, rotation: &Rotation, recall: &mut Recall) -> Sighting {
        loop {
            let expected_version = recall.ledger_version.take();
            let sighting = self.read(rotation, recall).await;
            let version = sighting.ledger.iter().flatten().next().map(|ledger| ledger.version.clone());
            if expected_version.is_none() || expected_version == version {
                remember(rotation, &sighting, recall);
                recall.ledger_version = version;
                return sighting;
            }
            // Someone else has written the ledger, so the recalled markers may be older than it is.
            *recall = Recall::default();
        }
    }

    /// Reads in the order that [`Sighting`] demands.
    async fn read(&self, rotation: &Rotation, recall: &Recall) -> Sighting {
        let key = rotation.key();
        let listed = || rotation.intent.iter().flat_map(|intent| &intent.targets);
        let mut targets =
            join_all(listed().map(|(key, spec)| self.read_target(key, Some(spec), recall))).await;

        // A ledger must not be older than a target. The absence of a new rotation's ledger may be, since
        // nothing is delivered before a create-only write has confirmed it.
        let targets_are_recalled = listed().all(|(key, _)| recall.secret(key).is_some());
        let ledger =
            match recall.secret(&key.ledger()).filter(|ledger| targets_are_recalled || ledger.is_none()) {
                Some(ledger) => Ok(ledger),
                None => self.cluster.read_secret(&key.ledger()).await,
            };

        let has_markers =
            rotation.intent.as_ref().ok().is_none_or(|intent| intent.binding == Binding::Marker);
        let marker = async |slot| {
            if has_markers { self.read_secret(&key.marker(slot), recall).await } else { Ok(None) }
        };
        let former = rotation.former_targets(&ledger);
        let former = join_all(former.iter().map(|key| self.read_target(key, None, recall)));
        let (former, markers) = join(former, join(marker(Slot::A), marker(Slot::B))).await;
        targets.extend(former);
        Sighting { targets, ledger, markers: markers.into() }
    }

    async fn read_secret(&self, key: &ObjectKey, recall: &Recall) -> Found {
        match recall.secret(key) {
            Some(secret) => Ok(secret),
            None => self.cluster.read_secret(key).await,
        }
    }

    async fn read_target(&self, key: &ObjectKey, spec: Option<&Target>, recall: &Recall) -> TargetView {
        let secret = self.read_secret(key, recall).await;
        TargetView::new(key.clone(), spec.cloned(), secret, self.cluster.read_push_secret_of(key, spec).await)
    }

    pub async fn perform(
        &self,
        rotation: &Rotation,
        step: &Step,
        recall: &mut Recall,
    ) -> Result<Reply, Fault> {
        let result = self.call(rotation, step, recall).await;
        if result.is_err() {
            *recall = Recall::default();
        }
        result
    }

    async fn call(&self, rotation: &Rotation, step: &Step, recall: &mut Recall) -> Result<Reply, Fault> {
        let (cluster, owner) = (&self.cluster, &rotation.owner);
        match step {
            Step::Note(_) => Ok(Reply::Noted),
            Step::Preflight(intent) => self.preflight(&owner.key, intent, recall).await.map(Reply::Preflight),
            Step::SetFinalizers(finalizers) => {
                cluster.set_finalizers(rotation, finalizers).await.map(Reply::Rotation)
            }
            Step::Record { ledger, version, owners } => {
                let reply =
                    self.write(&owner.key.ledger(), version, &ledger.patch(owner, owners), recall).await?;
                if let Reply::Secret(Some(secret)) = &reply {
                    recall.ledger_version = Some(secret.version.clone());
                }
                Ok(reply)
            }
            Step::DeleteLedger { uid } => self.delete(&owner.key.ledger(), uid, recall).await,
            Step::CreateMarker(slot) => {
                self.write(
                    &owner.key.marker(*slot),
                    &None,
                    &SecretPatch::owned_by(owner, Role::Marker),
                    recall,
                )
                .await
            }
            Step::DeleteMarker(marker) => {
                self.delete(&owner.key.marker(marker.slot), &marker.uid, recall).await
            }
            Step::Mint(request) => cluster.mint(request).await.map(Reply::Token),
            Step::Check(credential) => cluster.check(credential).await.map(Reply::Review),
            Step::Probe { credential, .. } => cluster.probe(credential).await.map(Reply::Review),
            Step::WriteTarget { key, version, patch } => self.write(key, version, patch, recall).await,
            Step::DeleteTarget { key, uid } => self.delete(key, uid, recall).await,
            Step::Nudge { target, push_secret, version, nudge } => {
                cluster.nudge(&target.sibling(push_secret), version, nudge).await.map(Reply::PushSecret)
            }
        }
    }

    async fn write(
        &self,
        key: &ObjectKey,
        version: &Option<String>,
        patch: &SecretPatch,
        recall: &mut Recall,
    ) -> Result<Reply, Fault> {
        let left = self.cluster.write_secret(key, version.as_deref(), patch).await.map(Some);
        recall.keep(key, &left);
        left.map(Reply::Secret)
    }

    async fn delete(&self, key: &ObjectKey, uid: &str, recall: &mut Recall) -> Result<Reply, Fault> {
        let left = self.cluster.delete_secret(key, uid).await;
        recall.keep(key, &left);
        left.map(Reply::Secret)
    }

    async fn preflight(
        &self,
        rotation: &ObjectKey,
        intent: &Intent,
        recall: &mut Recall,
    ) -> Result<Preflight, Fault> {
        let cluster = &self.cluster;
        let account = match recall.account.take() {
            Some(account) => Ok(Some(account)),
            None => match cluster.read_account(&intent.service_account).await {
                Err(fault) if !fault.is_forbidden() => return Err(fault),
                found => found,
            },
        };
        recall.account = account.clone().ok().flatten();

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

fn remember(rotation: &Rotation, Sighting { targets, ledger, markers }: &Sighting, recall: &mut Recall) {
    let key = rotation.key();
    for target in targets {
        recall.keep(&target.key, target.found());
    }
    recall.keep(&key.ledger(), ledger);
    for (slot, marker) in Slot::BOTH.into_iter().zip(markers) {
        recall.keep(&key.marker(slot), marker);
    }
}
