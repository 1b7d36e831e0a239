//! Gets the operator connected to the remote, with a credential of its own.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::json;

use super::{
    credential, gateway,
    prepare::{Join, read_ledger},
};
use crate::{
    api::{
        Condition, RemoteCluster, RequestKind,
        names::{ADOPTED_AT, FORCE_REMOVAL, FORMER_ACCOUNTS, ObjectKey},
    },
    hub::join::Mode,
    rotation::{Reason, Rotation},
    token::Token,
    workflows::{
        Error,
        clusters::{cluster_ref, rotations_of},
        new_rotation::rotation_ref,
        requester,
        wait::Readiness,
    },
};

/// The token with which the operator reaches the remote when a join begins.
pub(super) enum StartingToken {
    /// The hub's stored credential, which works.
    Stored(Token),
    /// A first token, which the operator is to replace.
    First(Token),
}

impl StartingToken {
    fn token(&self) -> &Token {
        let (Self::Stored(token) | Self::First(token)) = self;
        token
    }
}

impl Join<'_> {
    /// Hands out a first token unless the hub has a credential that works, and waits until the operator has
    /// replaced it.
    pub(super) async fn connect(&self) -> Result<(), Error> {
        let start = self.starting_token().await?;
        // The address changes before the credential, so that a first token never goes to the old address. The
        // same write keeps the old credential from going to the new address.
        self.apply_cluster().await?;
        if self.plan.has_new_labels {
            let patch = json!({"spec": {"secretLabels": self.plan.rotation_spec.secret_labels}});
            let patched =
                self.hub.cluster.patch_object(&rotation_ref(&self.plan.credential_rotation), &patch).await;
            patched.map_err(self.hub.cannot("set the credential rotation's secretLabels"))?;
        }
        if let StartingToken::First(first) = &start {
            self.hand_over(first).await?;
        }
        self.waiter.until(|| self.readiness(&start)).await
    }

    /// Applies the RemoteCluster, and clears the fields that an apply leaves.
    async fn apply_cluster(&self) -> Result<(), Error> {
        let (hub, object) = (self.hub, cluster_ref(&self.plan.name));
        let mut cluster = self.plan.cluster.clone();
        let mut annotations = BTreeMap::new();
        if let Some(former) = self.former_accounts().await? {
            annotations.insert(FORMER_ACCOUNTS.to_owned(), former);
        }
        if self.plan.mode == Mode::Adopt {
            // Any new annotation makes the operator look at the cluster's rotations.
            annotations.insert(ADOPTED_AT.to_owned(), requester::request_id(hub.cluster));
        }
        cluster.metadata.annotations = Some(annotations).filter(|all| !all.is_empty());
        let applied = hub.apply(&json!(cluster)).await?;
        // An unfinished `cluster remove --force` leaves this annotation, with which later deletions leave live tokens.
        if !applied["metadata"]["annotations"][FORCE_REMOVAL].is_null() {
            let patch = json!({"metadata": {"annotations": {FORCE_REMOVAL: null}}});
            let cleared = hub.cluster.patch_object(&object, &patch).await;
            cleared.map_err(hub.cannot("call off the forced removal"))?;
        }
        // An apply leaves a field that someone else has set.
        if self.plan.cluster.spec.proxy_url.is_none() && !applied["spec"]["proxyURL"].is_null() {
            let patch = json!({"spec": {"proxyURL": null}});
            let cleared = hub.cluster.patch_object(&object, &patch).await;
            cleared.map_err(hub.cannot("take the proxy away"))?;
        }
        if self.plan.has_changed {
            let cleared = hub.cluster.patch_object_status(&object, &json!({"clusterID": null})).await;
            cleared.map_err(hub.cannot("clear the recorded clusterID"))?;
        }
        Ok(())
    }

    /// Mints a first token unless the hub's credential works, and tries the token at the hub's address.
    pub(super) async fn starting_token(&self) -> Result<StartingToken, Error> {
        let (remote, account, labels) =
            (self.remote, &self.plan.account, &self.plan.rotation_spec.secret_labels);
        let start = match self.stored_token().await?.filter(|_| self.plan.is_rotation_stored) {
            Some(stored) if credential::works(remote, account, stored.clone()).await? => {
                StartingToken::Stored(stored)
            }
            _ => StartingToken::First(credential::mint(remote, account, labels).await?),
        };
        gateway::try_token(remote.cluster, &self.plan.cluster.spec, start.token()).await?;
        Ok(start)
    }

    /// Gives the operator a first token, and has the credential rotation replace it.
    pub(super) async fn hand_over(&self, first: &Token) -> Result<(), Error> {
        credential::store(self.hub, &self.plan.secret, &self.credential_rotation.manifest.owner(), first)
            .await?;
        match self.plan.is_rotation_stored {
            true => self.request(RequestKind::Rotate, &self.plan.credential_rotation).await,
            false => self.hub.apply(&self.credential_rotation.object).await.map(drop),
        }
    }

    /// The operator watches nothing on a remote, and would notice the deleted markers only at its next check.
    /// A `revoke` is served as soon as the hub has a credential again, and leaves a proof.
    /// The hub's account is deleted by now, so no failure here may keep the join from making it again.
    pub(super) async fn request_new_tokens(&self) {
        let warn = |error: Error| {
            self.hub
                .progress
                .warn(&format!("{error}; the operator finds the deleted markers at its next check"));
        };
        for listed in rotations_of(self.hub, &self.plan.name).await.map_err(warn).unwrap_or_default() {
            if *listed.rotation.key() != self.plan.credential_rotation {
                self.request(RequestKind::Revoke, listed.rotation.key()).await.unwrap_or_else(warn);
            }
        }
    }

    /// The value of [`FORMER_ACCOUNTS`]: the UIDs of the ServiceAccounts that the operator's credentials belong to,
    /// except for the hub's present account on this remote.
    pub(super) async fn former_accounts(&self) -> Result<Option<String>, Error> {
        let own = self.plan.account.read(self.remote).await?.and_then(|account| account.metadata.uid);
        let in_ledger = read_ledger(self.hub, &self.plan.credential_rotation)
            .await?
            .and_then(|ledger| ledger.current?.token);
        let tokens = self.stored_token().await?.into_iter().chain(in_ledger);
        let uids =
            tokens.filter_map(|token| Some(token.claims().kubernetes.serviceaccount.as_ref()?.uid.clone()));
        let former: BTreeSet<String> = uids.filter(|uid| Some(uid) != own.as_ref()).collect();
        Ok((!former.is_empty()).then(|| Vec::from_iter(former).join(",")))
    }

    async fn request(&self, kind: RequestKind, key: &ObjectKey) -> Result<(), Error> {
        let reason = format!("cluster add {}", self.plan.name);
        let id = requester::request_id(self.hub.cluster);
        let patch =
            requester::request_patch(kind, &id, &requester::identify(self.hub.cluster, Some(&reason)).await?);
        let requested = self.hub.cluster.patch_rotation(key, &patch).await;
        requested.map_err(self.hub.cannot(format!("ask TokenRotation {key} to {kind}")))?;
        self.hub.did(format!("asked TokenRotation {key} to {kind}"));
        Ok(())
    }

    pub(super) async fn stored_token(&self) -> Result<Option<Token>, Error> {
        Ok(self.hub.read_secret(&self.plan.secret).await?.as_ref().and_then(credential::token_in))
    }

    pub(super) async fn readiness(&self, start: &StartingToken) -> Result<Readiness, Error> {
        let (name, credential_rotation) =
            (cluster_ref(&self.plan.name), rotation_ref(&self.plan.credential_rotation));
        let cluster: Option<RemoteCluster> = self.hub.read(&name).await?;
        let (Some(cluster), Some(rotation)) =
            (cluster, self.hub.read::<Rotation>(&credential_rotation).await?)
        else {
            return Ok(Readiness::Stuck(format!("{name} or {credential_rotation} was deleted meanwhile")));
        };
        let status = cluster.status.unwrap_or_default();
        let is_up_to_date = status.observed_generation == cluster.metadata.generation;
        let is_out_of_reach = status.condition(Condition::READY).is_some_and(|ready| {
            [Reason::Unreachable, Reason::Untrusted].iter().any(|reason| ready.reason == *reason)
        });
        let has_unknown_marker = rotation
            .status
            .condition(Condition::STALLED)
            .is_some_and(|it| it.reason == Reason::UnknownMarker);
        for readiness in [
            Readiness::of_conditions(&name.to_string(), &status.conditions, is_up_to_date)
                .stuck_if(is_up_to_date && is_out_of_reach),
            Readiness::of_rotation(&rotation).stuck_if(self.plan.mode == Mode::Add && has_unknown_marker),
        ] {
            if !matches!(readiness, Readiness::Done) {
                return Ok(readiness);
            }
        }
        // Both objects may be Ready from before the join, so check the credential itself.
        let is_served = matches!(start, StartingToken::Stored(_))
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
                if is_served && credential::works(self.remote, &self.plan.account, token.clone()).await? =>
            {
                Readiness::Done
            }
            _ => Readiness::Waiting(format!(
                "the operator has not put a token of its own in Secret {}",
                self.plan.secret
            )),
        })
    }
}
