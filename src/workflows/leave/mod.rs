//! Removes a cluster from a hub. Each deletion needs what is deleted after it, so the order is: the rotations, the
//! credential rotation, the RemoteCluster, and last the hub's account on the remote.

mod tokens;

use serde::{Serialize, de::IgnoredAny};
use serde_json::json;

use self::tokens::Tokens;
pub use self::tokens::UnprovenToken;
use super::{
    ClusterHandle, Error,
    clusters::{self, cluster_ref, rotations_of},
    hubs::{markers, policy},
    new_rotation::{NewRotation, rotation_ref},
    session::Listed,
    source,
    wait::{Readiness, Waiter},
};
use crate::{
    api::{
        Condition, RemoteCluster,
        names::{CLUSTER_FINALIZER, FORCE_REMOVAL, ObjectKey},
    },
    cluster::ObjectRef,
    hub::{
        HubAccount, Refusal,
        leave::{Facts, OnRemote, Plan, Request, RotationFacts, plan},
    },
    rbac::Principal,
    rotation::grants,
};

/// A plan, and the clusters to which it applies.
pub struct Leave<'a> {
    pub plan: Plan,
    pub account: HubAccount,
    request: &'a Request,
    hub: ClusterHandle<'a>,
    remote: Option<ClusterHandle<'a>>,
    waiter: Waiter<'a>,
    stored: Option<RemoteCluster>,
    rotations: Vec<Listed>,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Removed {
    pub cluster: String,
    pub hub_account: ObjectKey,
    pub rotations: Vec<ObjectKey>,
    pub remote: RemoteState,
    /// The unexpired tokens that nobody saw rejected.
    pub unproven: Vec<UnprovenToken>,
    /// Deleted markers whose tokens nobody has to probe with.
    pub markers_without_proof: Vec<ObjectKey>,
    /// Deleting these on the remote revokes the tokens that a forced removal may leave alive.
    pub markers_to_delete: Vec<ObjectKey>,
}

/// What became of the hub's account, grants and consents on the remote.
#[derive(Clone, Copy, Debug, Eq, PartialEq, Serialize)]
pub enum RemoteState {
    Cleaned,
    /// Another hub or RemoteCluster uses the account.
    InUse,
    NotReached,
}

impl Removed {
    /// The hub cannot probe its own credential, so that token counts as dead once its marker is deleted.
    pub fn are_all_dead(&self) -> bool {
        self.unproven.iter().all(|token| token.is_hub_credential && !token.may_work)
    }
}

impl<'a> Leave<'a> {
    /// Changes nothing. `remote` is absent if the caller has no access to it.
    pub async fn prepare(
        request: &'a Request,
        hub: ClusterHandle<'a>,
        remote: Option<ClusterHandle<'a>>,
        waiter: Waiter<'a>,
    ) -> Result<Self, Error> {
        let (stored, other_clusters) = clusters::find_with_others(hub, &request.name).await?;
        if let Some(stored) = &stored
            && let Some((source, secret)) = source::declaring(hub, stored).await?
        {
            return Err(Refusal::Declared { name: request.name.clone(), source_name: source, secret }.into());
        }
        let account = HubAccount::of(stored.as_ref(), request.hub_name.as_deref(), hub.id().await?);
        let (reached, stored_account) = match remote {
            Some(remote) => (Some(clusters::identify(remote).await?), account.read(remote).await?),
            None => (None, None),
        };
        let rotations = if stored.is_some() { rotations_of(hub, &request.name).await? } else { Vec::new() };
        let facts_of = |Listed { rotation, .. }: &Listed| RotationFacts {
            key: rotation.key().clone(),
            feeds_hub: rotation.status.feeds_hub,
        };
        let facts = Facts {
            hub: hub.to_string(),
            stored,
            other_clusters,
            rotations: rotations.iter().map(facts_of).collect(),
            account,
            remote: reached,
            stored_account,
        };
        let (plan, Facts { account, stored, .. }) = (plan(request, &facts)?, facts);
        if let (OnRemote::KeepFor(user), Some(remote)) = (&plan.on_remote, remote) {
            let account = account.object_ref();
            remote
                .progress
                .warn(&format!("{account} on {remote} is used by {user}, so nothing there is deleted"));
        }
        Ok(Self { plan, account, request, hub, remote, waiter, stored, rotations })
    }

    pub fn rotations(&self) -> Vec<ObjectKey> {
        [&self.plan.consumers[..], &self.plan.credential_rotations].concat()
    }

    /// See [`Removed::markers_to_delete`].
    pub fn markers_to_delete(&self) -> Vec<ObjectKey> {
        let forced = self.rotations.iter().filter(|_| self.request.force);
        forced.flat_map(|listed| markers::of_rotation(&self.account, &listed.rotation)).collect()
    }

    /// Can be repeated after a failure.
    pub async fn run(&self) -> Result<Removed, Error> {
        let (hub, account) = (self.hub, &self.account);
        let mut tokens = Tokens::read(hub.cluster, &self.rotations).await;
        if let Some(stored) = &self.stored {
            if self.request.force {
                let patch = json!({"metadata": {"annotations": {FORCE_REMOVAL: "true"}}});
                let forced = hub.cluster.patch_object(&cluster_ref(&self.request.name), &patch).await;
                forced.map_err(hub.cannot("force the removal"))?;
            }
            tokens.follow(hub.cluster, self.remove_from_hub(stored)).await?;
        }
        let (remote, markers_without_proof) = match (&self.plan.on_remote, self.remote) {
            (OnRemote::Delete { cluster_id }, Some(remote)) => {
                // The account goes last, so that a run which fails halfway can be repeated.
                account.delete_grants(remote).await?;
                account.delete_consents(remote).await?;
                let deleted = markers::delete_all(remote, account).await?;
                remote.delete(&account.object_ref()).await?;
                policy::delete_if_unused(remote).await?;
                (
                    RemoteState::Cleaned,
                    tokens.prove(remote, cluster_id, deleted, self.stored.as_ref(), self.waiter).await,
                )
            }
            (OnRemote::KeepFor(_), _) => (RemoteState::InUse, Vec::new()),
            _ => (RemoteState::NotReached, Vec::new()),
        };
        Ok(Removed {
            cluster: self.request.name.clone(),
            hub_account: account.key.clone(),
            rotations: self.rotations(),
            remote,
            unproven: tokens.unproven(),
            markers_without_proof,
            markers_to_delete: self.markers_to_delete(),
        })
    }

    async fn remove_from_hub(&self, stored: &RemoteCluster) -> Result<(), Error> {
        let (hub, credential_rotation) = (self.hub, self.request.credential_rotation());
        // A set would make its rotation again, so delete the RemoteCluster first. Its finalizer keeps it until the
        // rotations are gone.
        let is_held = stored.metadata.finalizers.iter().flatten().any(|it| it == CLUSTER_FINALIZER);
        if is_held && self.rotations.iter().any(|listed| listed.rotation.membership.is_some()) {
            hub.delete(&cluster_ref(&self.request.name)).await?;
        }
        self.delete_rotations(&self.plan.consumers).await?;
        self.delete_rotations(&self.plan.credential_rotations).await?;

        // The operator deletes the credential with its rotation, but a failed join may have made none.
        let secret = credential_rotation.sibling(&stored.spec.credential_secret_name);
        if hub
            .read_secret(&secret)
            .await?
            .is_some_and(|credential| credential.creator() == Some(credential_rotation))
        {
            hub.delete(&ObjectRef::core("Secret", &secret)).await?;
        }
        let cluster = &cluster_ref(&self.request.name);
        hub.delete(cluster).await?;
        let is_gone = move || async move {
            Ok(match hub.read::<IgnoredAny>(cluster).await? {
                Some(_) => Readiness::Waiting(format!(
                    "{cluster} is held: does a new rotation name it, and is the operator running?"
                )),
                None => Readiness::Done,
            })
        };
        self.waiter.until(is_gone).await
    }

    async fn delete_rotations(&self, keys: &[ObjectKey]) -> Result<(), Error> {
        let batch = &Vec::from_iter(self.rotations.iter().filter(|it| keys.contains(it.rotation.key())));
        for key in keys {
            self.hub.delete(&rotation_ref(key)).await?;
        }
        // Once the operator has let a rotation go, someone else's finalizer holds no token.
        let is_in_batch = move |Listed { rotation, .. }: &Listed| {
            !rotation.is_released() && batch.iter().any(|listed| listed.rotation.owner == rotation.owner)
        };
        let are_gone = move || async move {
            let left = rotations_of(self.hub, &self.request.name).await?;
            Ok(left.into_iter().find(is_in_batch).map_or(Readiness::Done, obstacle))
        };
        self.waiter.until(are_gone).await.map_err(|error| match self.request.force {
            true => error,
            false => error.add_hint("run this again to go on, or with --force to give up the proof"),
        })?;
        for listed in batch {
            self.delete_grant(listed).await?;
        }
        Ok(())
    }

    /// Deletes the roles that `create`, `cluster add` or `rbac` made for a rotation on the hub.
    async fn delete_grant(&self, Listed { rotation, object }: &Listed) -> Result<(), Error> {
        let valid =
            NewRotation::new(rotation.key().clone(), object["spec"].clone(), Some(self.account.name()));
        let Ok(valid) = valid else { return Ok(()) };
        // Any principal will do, since the roles' names do not depend on it.
        for object in grants::at_home(&valid.manifest, &Principal::ServiceAccount(self.account.key.clone())) {
            self.hub.delete(&ObjectRef::of(&object)).await?;
        }
        Ok(())
    }
}

fn obstacle(Listed { rotation, .. }: Listed) -> Readiness {
    let cause = [Condition::STALLED, Condition::RECONCILING]
        .into_iter()
        .find_map(|kind| rotation.status.condition(kind))
        .map_or("the operator has not yet proven its tokens dead", |condition| &condition.message);
    Readiness::Waiting(format!("TokenRotation {} is still there: {cause}", rotation.key()))
}
