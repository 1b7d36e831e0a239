//! Gets the operator connected to the remote, with a credential of its own.

use std::collections::BTreeSet;

use serde_json::json;

use super::{Join, Mode};
use crate::{
    api::{
        Condition, RemoteCluster, RequestKind,
        names::{ADOPTED_AT, FORCE_REMOVAL, FORMER_ACCOUNTS, ObjectKey},
    },
    cli::{
        commands::cluster::{cluster_ref, credential, rotations_of},
        requester::Reason as ReasonFlag,
    },
    rotation::{Ledger, Reason, Rotation},
    token::Token,
    workflows::{Error, new_rotation::rotation_ref, requester, wait::Readiness},
};

impl Join<'_> {
    /// Hands out a first token unless the hub has a credential that works, and waits until the operator has
    /// replaced it.
    pub(super) async fn connect(&self) -> Result<(), Error> {
        let (hub, remote, account) = (self.hub, self.remote, &self.account);
        let is_working = match self.stored_token().await? {
            Some(token) if self.is_feeding_stored => credential::works(remote, account, token).await?,
            _ => false,
        };
        // The address changes before the credential, so that a first token never goes to the old address. The
        // same write keeps the old credential from going to the new one.
        let mut cluster = self.cluster.clone();
        if let Some(former) = self.former_accounts().await? {
            cluster["metadata"]["annotations"][FORMER_ACCOUNTS] = json!(former);
        }
        if self.mode == Mode::Adopt {
            // Any new annotation makes the operator look at the cluster's rotations.
            cluster["metadata"]["annotations"][ADOPTED_AT] = json!(requester::request_id(hub.cluster));
        }
        let applied = hub.apply(&cluster).await?;
        // Left by a `cluster remove --force` that did not finish, it would let later deletions leave live tokens.
        if !applied["metadata"]["annotations"][FORCE_REMOVAL].is_null() {
            let patch = json!({"metadata": {"annotations": {FORCE_REMOVAL: null}}});
            let cleared = hub.cluster.patch_object(&cluster_ref(&self.args.name), &patch).await;
            cleared.map_err(hub.cannot("call off the forced removal"))?;
        }
        if self.has_changed {
            let cleared = hub
                .cluster
                .patch_object_status(&cluster_ref(&self.args.name), &json!({"clusterID": null}))
                .await;
            cleared.map_err(hub.cannot("clear the recorded clusterID"))?;
        }
        if is_working {
            return self.args.wait.waiter().until(async || self.progress(None).await).await;
        }

        let first = credential::mint(remote, account).await?;
        credential::store(hub, &self.secret, self.feeding.key(), &first).await?;
        if self.is_feeding_stored {
            self.request(RequestKind::Rotate, self.feeding.key()).await?;
        } else {
            hub.apply(&self.feeding.object).await?;
        }
        self.args.wait.waiter().until(async || self.progress(Some(&first)).await).await
    }

    /// The operator watches nothing on a remote, and would notice the deleted markers only at its next check.
    /// A `revoke` is served as soon as the hub has a credential again, and leaves a proof.
    /// Returns what failed.
    pub(super) async fn request_new_tokens(&self) -> Vec<Error> {
        let rotations = match rotations_of(self.hub, &self.args.name).await {
            Ok(rotations) => rotations,
            Err(error) => return vec![error],
        };
        let mut errors = Vec::new();
        for key in rotations.iter().map(Rotation::key).filter(|key| *key != self.feeding.key()) {
            errors.extend(self.request(RequestKind::Revoke, key).await.err());
        }
        errors
    }

    /// The accounts of the credentials that the operator has, other than the one on this remote.
    async fn former_accounts(&self) -> Result<Option<String>, Error> {
        let own = self.account.read(self.remote).await?.and_then(|account| account.metadata.uid);
        let in_ledger = self.read_ledger(self.feeding.key()).await?.and_then(|ledger| ledger.current?.token);
        let tokens = self.stored_token().await?.into_iter().chain(in_ledger);
        let uids =
            tokens.filter_map(|token| Some(token.claims().kubernetes.serviceaccount.as_ref()?.uid.clone()));
        let former: BTreeSet<String> = uids.filter(|uid| Some(uid) != own.as_ref()).collect();
        Ok((!former.is_empty()).then(|| Vec::from_iter(former).join(",")))
    }

    pub(super) async fn read_ledger(&self, rotation: &ObjectKey) -> Result<Option<Ledger>, Error> {
        let key = rotation.ledger();
        let secret = self
            .hub
            .cluster
            .read_secret(&key)
            .await
            .map_err(self.hub.cannot(format!("read Secret {key}")))?;
        Ok(secret.and_then(|secret| Ledger::read(&secret).ok()))
    }

    async fn request(&self, kind: RequestKind, key: &ObjectKey) -> Result<(), Error> {
        let reason = ReasonFlag::from(&*format!("cluster add {}", self.args.name));
        let id = requester::request_id(self.hub.cluster);
        let patch = requester::request_patch(kind, &id, &reason.requester(self.hub.cluster).await?);
        let requested = self.hub.cluster.patch_rotation(key, &patch).await;
        requested.map_err(self.hub.cannot(format!("ask TokenRotation {key} to {kind}")))?;
        self.hub.did(format!("asked TokenRotation {key} to {kind}"));
        Ok(())
    }

    async fn stored_token(&self) -> Result<Option<Token>, Error> {
        let secret = self.hub.cluster.read_secret(&self.secret).await;
        let secret = secret.map_err(self.hub.cannot(format!("read Secret {}", self.secret)))?;
        Ok(secret.as_ref().and_then(credential::token_in))
    }

    async fn progress(&self, first: Option<&Token>) -> Result<Readiness, Error> {
        let (name, feeding) = (cluster_ref(&self.args.name), rotation_ref(self.feeding.key()));
        let cluster: Option<RemoteCluster> = self.hub.read(&name).await?;
        let (Some(cluster), Some(rotation)) = (cluster, self.hub.read::<Rotation>(&feeding).await?) else {
            return Ok(Readiness::Stuck(format!("{name} or {feeding} was deleted meanwhile")));
        };
        let status = cluster.status.unwrap_or_default();
        let is_up_to_date = status.observed_generation == cluster.metadata.generation;
        let is_out_of_reach = status.condition(Condition::READY).is_some_and(|ready| {
            [Reason::Unreachable, Reason::Untrusted].iter().any(|reason| reason.to_string() == ready.reason)
        });
        let has_unknown_marker = rotation
            .status
            .condition(Condition::STALLED)
            .is_some_and(|it| it.reason == Reason::UnknownMarker.to_string());
        for progress in [
            Readiness::of_conditions(&name.to_string(), &status.conditions, is_up_to_date)
                .stuck_if(is_up_to_date && is_out_of_reach),
            Readiness::of_rotation(&rotation).stuck_if(self.mode == Mode::Add && has_unknown_marker),
        ] {
            if !matches!(progress, Readiness::Done) {
                return Ok(progress);
            }
        }
        // Both may be Ready from before, so the credential itself has to tell.
        let is_served = first.is_none()
            || rotation.requests.get(&RequestKind::Rotate).is_none_or(|id| {
                rotation
                    .status
                    .requests
                    .rotate
                    .as_ref()
                    .is_some_and(|answer| answer.id == *id && !answer.is_pending())
            });
        Ok(match self.stored_token().await? {
            Some(token)
                if is_served && credential::works(self.remote, &self.account, token.clone()).await? =>
            {
                Readiness::Done
            }
            _ => Readiness::Waiting(format!(
                "the operator has not put a token of its own in Secret {}",
                self.secret
            )),
        })
    }
}
