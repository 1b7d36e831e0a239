//! The join that the operator makes for a ClusterSource. It has the plan and the first token of `cluster add`, and
//! applies only what is missing. Once a cluster has a RemoteCluster, the hub's account and its rights are never put
//! back: to delete them is how the remote's owner shuts the hub out.

use std::time::Duration;

use serde_json::json;
use tokio::try_join;

use super::{
    connect::StartingToken,
    credential,
    prepare::{Join, read_credential_rotation},
};
use crate::{
    api::{RemoteCluster, names::FORMER_ACCOUNTS},
    cluster::ObjectRef,
    consent,
    hub::{
        HubAccount, ReachedRemote, Refusal,
        address::{CallersRoute, Overrides},
        join::{Facts, Mode, Request, plan},
        source::{Grant, Obstacle, Reason, for_own_audiences},
    },
    token::Token,
    workflows::{
        ClusterHandle, Error,
        hubs::policy,
        new_rotation::NewRotation,
        wait::{Readiness, Waiter},
    },
};

/// A cluster of a source, and what the operator knows of it without a list.
pub struct Declared<'a> {
    pub name: &'a str,
    pub id: &'a str,
    pub route: CallersRoute,
    pub account: &'a HubAccount,
    /// The kubeconfig has only a token of `account`, so a provisioner has set the remote up.
    pub is_provisioned: bool,
    pub stored: Option<&'a RemoteCluster>,
    /// The other RemoteClusters that have this ID.
    pub aliases: Vec<RemoteCluster>,
    pub credential_namespace: &'a str,
}

impl<'a> Join<'a> {
    pub async fn prepare_for_source(
        declared: Declared<'_>,
        hub: ClusterHandle<'a>,
        remote: ClusterHandle<'a>,
        waiter: Waiter<'a>,
    ) -> Result<Self, Obstacle> {
        let Declared { name, id, route, account, is_provisioned, stored, aliases, credential_namespace } =
            declared;
        let request = Request {
            name: name.to_owned(),
            mode: Mode::Add,
            hub_name: Some(account.name().to_owned()),
            allowed_namespaces: Vec::new(),
            auth_cache_ttl: None,
            credential_namespace: credential_namespace.to_owned(),
            secret_labels: Default::default(),
            address: Overrides::default(),
        };
        let (secret, credential_rotation) = (request.secret(stored), request.credential_rotation());
        let has_policies = async { Ok(is_provisioned || policy::is_supported(remote).await?) };
        let (stored_secret, stored_rotation, stored_account, has_admission_policies) = try_join!(
            hub.read_secret(&secret),
            read_credential_rotation(hub, &credential_rotation),
            account.read(remote),
            has_policies
        )?;

        let entry = Grant::for_credential(account, credential_namespace).consent(account);
        let consents = stored_account.as_ref().is_some_and(|it| consent::covers(consent::of(it), &entry));
        if !consents && (stored.is_some() || is_provisioned) {
            let cause = format!("{} is gone or does not consent to {entry}", account.object_ref());
            return Err(withdrawn(remote, &cause));
        }
        let facts = Facts {
            hub: hub.to_string(),
            stored: stored.cloned(),
            other_clusters: aliases,
            has_credential_namespace: true,
            stored_secret,
            stored_rotation,
            remote: ReachedRemote { id: id.to_owned(), label: remote.to_string() },
            route,
            account: account.clone(),
            stored_account,
            hubs: Vec::new(),
            has_admission_policies,
            is_for_a_source: true,
        };
        let plan = plan(&request, &facts).map_err(|refusal| explain(name, &refusal))?;
        let credential_rotation = NewRotation::of_spec(
            plan.credential_rotation.clone(),
            &plan.rotation_spec,
            Some(account.name()),
        )?;
        Ok(Self { plan, hub, remote, waiter, credential_rotation, grant_on_hub: Vec::new() })
    }

    /// `new` is the RemoteCluster to create, unless the cluster has one. A run that is cut short is repeated if the
    /// RemoteCluster is missing, or if its record says that a join is under way.
    pub async fn run_for_source(
        &self,
        new: Option<RemoteCluster>,
        is_provisioned: bool,
    ) -> Result<(), Obstacle> {
        let (remote, account) = (self.remote, &self.plan.account);
        if let Some(new) = &new {
            let admitted = self.hub.cluster.try_object(&json!(new)).await;
            admitted.map_err(self.hub.cannot(format!("create RemoteCluster {}", self.plan.name)))?;
        }
        if is_provisioned {
            policy::await_as_hub(remote, account, self.waiter).await?;
        } else {
            self.set_up_missing(new.is_some()).await?;
        }
        if !self.plan.is_hub_id_recorded {
            account.record_hub_id(remote).await?;
        }
        let joined = self.connect_for_source(new).await;
        let deleted = remote.delete(&ObjectRef::core("Secret", &account.first_marker())).await;
        joined.and(deleted.map_err(Obstacle::from))
    }

    async fn set_up_missing(&self, is_new: bool) -> Result<(), Error> {
        let (remote, account) = (self.remote, &self.plan.account);
        if is_new {
            remote.create_missing(&[json!(HubAccount::namespace())]).await?;
            remote.apply(&json!(self.plan.service_account)).await?;
        }
        remote.create_missing(&policy::objects()?).await?;
        if is_new {
            remote
                .create_missing(&[self.grants_on_remote(), for_own_audiences(account).to_vec()].concat())
                .await?;
        }
        policy::await_as_administrator(remote, self.waiter).await
    }

    async fn connect_for_source(&self, new: Option<RemoteCluster>) -> Result<(), Obstacle> {
        let start = self.starting_token().await?;
        if let Some(mut new) = new {
            if let Some(former) = self.former_accounts().await? {
                new.metadata.annotations.get_or_insert_default().insert(FORMER_ACCOUNTS.to_owned(), former);
            }
            let created = self.hub.cluster.create_cluster(&new).await;
            created.map_err(self.hub.cannot(format!("create RemoteCluster {}", self.plan.name)))?;
            self.hub.did(format!("created RemoteCluster {}", self.plan.name));
        }
        let first = match &start {
            StartingToken::Stored(stored) => return self.check_rights(stored).await,
            StartingToken::First(first) => first,
        };
        self.hand_over(first).await?;
        // Each poll reads only the credential, since a whole fleet may be joining. The statuses explain a failure.
        let Err(error) = self.waiter.until(|| self.replacement_of(first)).await else { return Ok(()) };
        match self.readiness(&start).await? {
            Readiness::Waiting(cause) | Readiness::Stuck(cause) => Err(Reason::JoinFailed.because(cause)),
            Readiness::Done => Err(error.into()),
        }
    }

    /// A new token does not help a hub whose rights were taken away.
    async fn check_rights(&self, credential: &Token) -> Result<(), Obstacle> {
        match self.remote.cluster.try_id_with(credential, Duration::from_secs(10)).await {
            Err(fault) if fault.is_forbidden() => {
                Err(withdrawn(self.remote, "the hub may no longer read kube-system"))
            }
            _ => Ok(()),
        }
    }

    async fn replacement_of(&self, first: &Token) -> Result<Readiness, Error> {
        // The operator needs a dozen round trips to replace the token, so an earlier read would be wasted.
        tokio::time::sleep(Duration::from_millis(500)).await;
        Ok(match self.stored_token().await?.filter(|stored| stored != first) {
            Some(own) if credential::works(self.remote, &self.plan.account, own.clone()).await? => {
                Readiness::Done
            }
            _ => Readiness::Waiting(format!(
                "the operator has no token of its own in Secret {}",
                self.plan.secret
            )),
        })
    }
}

fn withdrawn(remote: ClusterHandle<'_>, cause: &str) -> Obstacle {
    Reason::ConsentWithdrawn.because(format!(
        "on {remote}, {cause}: if the hub is to have that cluster, apply the output of `tokenrotor rbac --on-remote` there"
    ))
}

/// The hints of a [`Refusal`] name the flags of `cluster add`, which a source does not have.
fn explain(name: &str, refusal: &Refusal) -> Obstacle {
    match refusal {
        Refusal::OtherHub { .. } => Reason::HubChanged.because(format!(
            "{refusal}: if this hub was rebuilt and takes its place, run `tokenrotor cluster adopt --all`"
        )),
        Refusal::AlreadyAdded { .. } => {
            Reason::AlreadyJoined.because(format!("{refusal}: leave the Secret of {name} out of the source"))
        }
        Refusal::SecretTaken { .. } | Refusal::RotationTaken { .. } | Refusal::ReservedSecret { .. } => {
            Reason::NameTaken.because(refusal)
        }
        _ => Reason::JoinFailed.because(refusal),
    }
}

/// The error's hint is left out, since it may name a flag of `cluster add`.
impl From<Error> for Obstacle {
    fn from(error: Error) -> Self {
        Reason::JoinFailed.because(error.cause)
    }
}
