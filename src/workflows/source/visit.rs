//! One round of work on one cluster of a source. It reads the Secret and the RemoteCluster by name, so no list can
//! mislead it, and takes the steps that [`next`] gives.

use super::{grants::Grants, secret};
use crate::{
    api::{self, RemoteCluster},
    cluster::Cluster,
    hub::{
        HubAccount,
        address::CallersRoute,
        source::{
            Done, Facts, Forgetting, Obstacle, Reason, Record, SourceSecret, Step, ValidSource, new_cluster,
            next,
        },
    },
    workflows::{
        ClusterHandle, Progress,
        clusters::cluster_ref,
        join::{Declared, Join},
        wait::Waiter,
    },
};

/// Far more than any round takes, unless someone undoes each write.
const MAX_STEPS: usize = 24;
/// For the remote's policy to act, and for the operator to replace the first token.
const PATIENCE: api::Duration = api::Duration::from_secs(60);

/// What the operator knows of all its clusters.
pub trait Fleet: Sync {
    /// The other RemoteClusters that have this ID.
    fn aliases(&self, name: &str, id: &str) -> Vec<RemoteCluster>;

    /// See [`Facts::is_long_away`].
    fn is_long_away(&self, name: &str) -> bool;

    /// Reserves the hub's account in the cluster with this ID until the visit ends. Fails with the name of another
    /// cluster that is joining with it.
    fn reserve(&self, name: &str, hub: &str, id: &str) -> Result<(), String>;

    /// The connection that has the hub's own credential.
    fn connection(&self, name: &str) -> Option<Cluster>;
}

pub struct Visit<'a> {
    pub source: &'a ValidSource,
    pub name: &'a str,
    pub home: &'a Cluster,
    pub account: HubAccount,
    pub credential_namespace: &'a str,
    pub fleet: &'a dyn Fleet,
    pub progress: &'a dyn Progress,
}

impl Visit<'_> {
    pub async fn run(&self) -> Result<(), Obstacle> {
        let Self { source, name, home, .. } = *self;
        let mut stored = self.read_cluster().await?;
        let record = stored.as_ref().and_then(Record::of);
        let (secret, client) = secret::read(home, source, name, record.as_ref()).await;
        let mut done = Done::default();
        for _ in 0..MAX_STEPS {
            let (cluster, is_long_away) = (stored.as_ref(), self.fleet.is_long_away(name));
            match (
                next(&Facts { source, name, cluster, secret: &secret, done: &done, is_long_away }),
                &client,
            ) {
                (Step::Stop(obstacle), _) => return obstacle.map_or(Ok(()), Err),
                (Step::Forget(cause), _) => return self.forget(cluster, cause).await,
                (Step::Update(wanted), _) => stored = self.update(&wanted).await?,
                (Step::Grant { record, as_administrator }, _) => {
                    let Some(remote) =
                        client.clone().filter(|_| as_administrator).or(self.fleet.connection(name))
                    else {
                        return Err(
                            Reason::ApiError.because("the operator has no connection to the cluster yet")
                        );
                    };
                    let (remote, account) = (ClusterHandle::remote(&remote, self.progress), &self.account);
                    done.grants =
                        Some(Grants { remote, account, record: &record, as_administrator }.advance().await);
                    stored = self.read_cluster().await?;
                }
                (Step::Identify, Some(client)) => {
                    done.id = Some(secret::identify(client, &source.secret_of(name)).await)
                }
                (Step::Join { id }, Some(client)) => {
                    done.join = Some(self.join(client, &secret, &id, cluster).await);
                    stored = self.read_cluster().await?;
                }
                (Step::Identify | Step::Join { .. }, None) => break,
            }
        }
        Err(Reason::ApiError.because(format!("RemoteCluster {name} keeps changing")))
    }

    async fn join(
        &self,
        client: &Cluster,
        secret: &SourceSecret,
        id: &str,
        stored: Option<&RemoteCluster>,
    ) -> Result<(), Obstacle> {
        let Self { source, name, home, progress, credential_namespace, .. } = *self;
        let Some(kubeconfig) = secret.kubeconfig() else { return Ok(()) };
        self.fleet
            .reserve(name, &source.hub, id)
            .map_err(|other| Reason::JoinFailed.because(format!("the same cluster is joining as {other}")))?;
        let declared = Declared {
            name,
            id,
            route: CallersRoute { server: kubeconfig.server.clone(), ..CallersRoute::default() },
            account: &self.account,
            is_provisioned: kubeconfig.is_the_hubs,
            stored,
            aliases: self.fleet.aliases(name, id),
            credential_namespace,
        };
        let (hub, remote) = (ClusterHandle::hub(home, progress), ClusterHandle::remote(client, progress));
        let join =
            Join::prepare_for_source(declared, hub, remote, Waiter { timeout: PATIENCE, progress }).await?;
        let new = new_cluster(source, name, secret, id, join.plan.cluster.spec.clone())
            .filter(|_| stored.is_none());
        join.run_for_source(new, kubeconfig.is_the_hubs).await
    }

    /// Returns the RemoteCluster as it then is, also if someone else's write came first.
    async fn update(&self, wanted: &RemoteCluster) -> Result<Option<RemoteCluster>, Obstacle> {
        match self.home.update_cluster(wanted).await {
            Ok(stored) => Ok(Some(stored)),
            Err(fault) if fault.is_conflict() || fault.is_not_found() => self.read_cluster().await,
            Err(fault) => Err(Obstacle::of_call(&format!("change RemoteCluster {}", self.name), &fault)),
        }
    }

    /// The monitors then delete the cluster's rotations, and each token gets its record.
    async fn forget(&self, cluster: Option<&RemoteCluster>, cause: Forgetting) -> Result<(), Obstacle> {
        let Some(cluster) = cluster else { return Ok(()) };
        let forgotten = self.home.forget_cluster(&cluster.metadata).await;
        forgotten
            .map_err(|fault| Obstacle::of_call(&format!("remove RemoteCluster {}", self.name), &fault))?;
        let cause = match cause {
            Forgetting::Destroyed => "its Secret is gone and forgetAfter has passed",
            Forgetting::Replaced => "it no longer answers and its Secret was made again for another cluster",
        };
        self.progress.warn(&format!("the cluster's rotations are deleted without proof, since {cause}"));
        Ok(())
    }

    async fn read_cluster(&self) -> Result<Option<RemoteCluster>, Obstacle> {
        let object = cluster_ref(self.name);
        self.home
            .read_object(&object)
            .await
            .map_err(|fault| Obstacle::of_call(&format!("read {object}"), &fault))
    }
}
