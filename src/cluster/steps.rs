//! Carries out the steps that the plan asks for.

use futures::future::try_join_all;

use super::{Access, Cluster, EndpointSource};
use crate::{
    api::names::ObjectKey,
    delivery::{Role, SecretPatch},
    rotation::{
        Fault, Intent, Reply, Rotation, Step,
        preflight::{Account, Preflight},
        rights::{self, Purpose},
    },
};

pub struct StepRunner {
    pub cluster: Cluster,
    pub access: Access,
    pub endpoints: EndpointSource,
}

impl StepRunner {
    /// A preflight reads the ServiceAccount only if there is no `cached_account`.
    pub async fn run(
        &self,
        rotation: &Rotation,
        step: &Step,
        cached_account: Option<&Account>,
    ) -> Result<Reply, Fault> {
        let (cluster, owner) = (&self.cluster, &rotation.owner);
        match step {
            Step::Note(_) => Ok(Reply::Noted),
            Step::Preflight(intent) => {
                self.preflight(&owner.key, intent, cached_account).await.map(Reply::Preflight)
            }
            Step::SetFinalizers(finalizers) => {
                cluster.set_finalizers(rotation, finalizers).await.map(Reply::Rotation)
            }
            Step::Record { ledger, version, owners } => {
                self.write(&owner.key.ledger(), version, &ledger.patch(owner, owners)).await
            }
            Step::DeleteLedger { uid } => self.delete(&owner.key.ledger(), uid).await,
            Step::CreateMarker(slot) => {
                self.write(&owner.key.marker(*slot), &None, &SecretPatch::owned_by(owner, Role::Marker)).await
            }
            Step::DeleteMarker(marker) => self.delete(&owner.key.marker(marker.slot), &marker.uid).await,
            Step::Mint(request) => cluster.mint(request).await.map(Reply::Token),
            Step::Check(credential) => cluster.check(credential).await.map(Reply::Review),
            Step::Probe { credential, .. } => cluster.probe(credential).await.map(Reply::Review),
            Step::WriteTarget { key, version, patch } => self.write(key, version, patch).await,
            Step::DeleteTarget { key, uid } => self.delete(key, uid).await,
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
    ) -> Result<Reply, Fault> {
        self.cluster.write_secret(key, version.as_deref(), patch).await.map(Some).map(Reply::Secret)
    }

    async fn delete(&self, key: &ObjectKey, uid: &str) -> Result<Reply, Fault> {
        self.cluster.delete_secret(key, uid).await.map(Reply::Secret)
    }

    async fn preflight(
        &self,
        rotation: &ObjectKey,
        intent: &Intent,
        cached_account: Option<&Account>,
    ) -> Result<Preflight, Fault> {
        let cluster = &self.cluster;
        let account = match cached_account {
            Some(account) => Ok(Some(account.clone())),
            None => match cluster.read_account(&intent.service_account).await {
                Err(fault) if !fault.is_forbidden() => return Err(fault),
                found => found,
            },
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
