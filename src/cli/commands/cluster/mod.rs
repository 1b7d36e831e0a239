//! `tokenrotor cluster`: the remote clusters of this hub.

mod account;
mod add;
mod address;
mod credential;
mod list;
mod markers;
mod policy;
mod remove;

use serde::de::IgnoredAny;

use crate::{
    api::{RemoteCluster, names},
    cli::session::Globals,
    cluster::{API_VERSION, INSTALL_CRDS, ObjectRef, missing_crd},
    hub,
    rotation::Rotation,
    workflows::{ClusterHandle, Error},
};

const KIND: &str = "RemoteCluster";

#[derive(Debug, clap::Subcommand)]
pub enum Command {
    /// Let this hub rotate the tokens of another cluster, or mend its credential
    #[command(after_help = "\
Examples:
  tokenrotor cluster add prod --remote-context prod --allow-namespace argocd
  tokenrotor cluster add prod --remote-context prod --replace     the hub's credential was stolen")]
    Add(Box<add::Args>),

    /// Take a cluster over after this hub was restored or rebuilt, and cut off no consumer
    #[command(after_help = "\
Examples:
  tokenrotor cluster adopt prod --remote-context prod
  tokenrotor cluster adopt prod --remote-context prod --hub ops   the RemoteCluster is lost too")]
    Adopt(Box<add::JoinArgs>),
    /// Show the remote clusters, and whether the operator reaches them
    #[command(after_help = "Examples:\n  tokenrotor cluster list\n  tokenrotor cluster list -o json")]
    List(list::Args),

    /// Delete a cluster's rotations, and then all that this hub has there
    #[command(after_help = "\
Examples:
  tokenrotor cluster remove prod --remote-context prod
  tokenrotor cluster remove prod --force                          the cluster is gone for good")]
    Remove(remove::Args),
}

pub async fn run(globals: &Globals, command: Command) -> Result<(), Error> {
    match command {
        Command::Add(args) => add::run(globals, *args).await,
        Command::Adopt(args) => add::adopt(globals, *args).await,
        Command::List(args) => list::run(globals, args).await,
        Command::Remove(args) => remove::run(globals, args).await,
    }
}

/// Where the operator keeps its credentials for remote clusters.
#[derive(Debug, clap::Args)]
struct CredentialNamespace {
    /// The operator's namespace on the hub
    #[arg(long, value_name = "NAME", default_value = names::OPERATOR_NAMESPACE, value_parser = names::parse_namespace)]
    credential_namespace: String,
}

fn cluster_ref(name: &str) -> ObjectRef {
    ObjectRef::new(API_VERSION, KIND, None, name)
}

pub async fn find(hub: ClusterHandle<'_>, name: &str) -> Result<Option<RemoteCluster>, Error> {
    let found = hub.read(&cluster_ref(name)).await?;
    if found.is_none() {
        list_all::<IgnoredAny>(hub).await?;
    }
    Ok(found)
}

async fn list_all<T: serde::de::DeserializeOwned + Send + 'static>(
    hub: ClusterHandle<'_>,
) -> Result<Vec<T>, Error> {
    hub.cluster.list_objects(API_VERSION, KIND, None).await.map_err(|fault| match fault.is_not_found() {
        true => Error::failed(format!("on {hub}, {}", missing_crd(KIND))).with_hint(INSTALL_CRDS),
        false => hub.cannot("list RemoteClusters")(fault),
    })
}

/// Another RemoteCluster that uses the same account in the same cluster.
async fn other_user(
    hub: ClusterHandle<'_>,
    name: &str,
    hub_name: &str,
    id: &str,
) -> Result<Option<String>, Error> {
    let clusters: Vec<RemoteCluster> = list_all(hub).await?;
    let users = clusters
        .into_iter()
        .filter(|other| other.spec.hub == hub_name && hub::is_same_cluster(other.recorded_id(), id));
    Ok(users.filter_map(|other| other.metadata.name).find(|other| other != name))
}

/// Another RemoteCluster that uses this one's credential.
async fn sharing_credential(
    hub: ClusterHandle<'_>,
    cluster: &RemoteCluster,
) -> Result<Option<String>, Error> {
    let clusters: Vec<RemoteCluster> = list_all(hub).await?;
    let is_sharing = |other: &RemoteCluster| {
        other.spec.credential_secret_name == cluster.spec.credential_secret_name
            && other.metadata.name != cluster.metadata.name
    };
    Ok(clusters.into_iter().find(is_sharing).and_then(|other| other.metadata.name))
}

async fn rotations_of(hub: ClusterHandle<'_>, cluster: &str) -> Result<Vec<Rotation>, Error> {
    let mut rotations: Vec<Rotation> = hub.list(API_VERSION, "TokenRotation", None).await?;
    rotations.retain(|rotation| rotation.named_remote().is_some_and(|remote| remote.cluster == cluster));
    Ok(rotations)
}
