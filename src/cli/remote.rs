//! How a command reaches a remote rotation's cluster: with the caller's own kubeconfig, never the hub's
//! credential.

use std::path::PathBuf;

use super::{Error, session::Globals};
use crate::{
    api::{RemoteCluster, names::OPERATOR_NAMESPACE},
    cluster::{Cluster, Connection},
    rotation::{Rotation, state::remote::Link},
};

#[derive(Debug, Default, clap::Args)]
pub struct RemoteAccess {
    /// The kubeconfig's context for the remote cluster
    #[arg(long, value_name = "NAME", help_heading = "Cluster")]
    remote_context: Option<String>,

    /// The kubeconfig for the remote cluster [default: the one for the hub]
    #[arg(long, value_name = "FILE", help_heading = "Cluster")]
    remote_kubeconfig: Option<PathBuf>,
}

impl RemoteAccess {
    pub fn is_given(&self) -> bool {
        self.remote_context.is_some() || self.remote_kubeconfig.is_some()
    }

    /// Nothing if neither flag is given.
    pub fn connection(&self, globals: &Globals) -> Option<Connection> {
        let kubeconfig = self.remote_kubeconfig.clone().or_else(|| globals.connection.kubeconfig.clone());
        self.is_given().then(|| Connection { kubeconfig, context: self.remote_context.clone() })
    }

    pub async fn connect(&self, globals: &Globals) -> Result<Option<Cluster>, Error> {
        let Some(connection) = self.connection(globals) else { return Ok(None) };
        let connected = connection.connect("remote-").await;
        connected.map(Some).map_err(|error| Error::failed(format!("for the remote cluster: {error}")))
    }

    pub async fn identify(&self, globals: &Globals) -> Result<Option<CallersRemote>, Error> {
        let Some(cluster) = self.connect(globals).await? else { return Ok(None) };
        Ok(Some(CallersRemote { id: read_id(&cluster).await?, cluster }))
    }

    /// The flags, for a command that is printed to be run next.
    pub fn as_typed(&self) -> String {
        let typed =
            Connection { kubeconfig: self.remote_kubeconfig.clone(), context: self.remote_context.clone() };
        typed.as_flags("remote-").trim_start().to_owned()
    }
}

pub async fn read_cluster(hub: &Cluster, name: &str) -> Result<RemoteCluster, Error> {
    let found = hub.get(format!("/apis/tokenrotor.dev/v1alpha1/remoteclusters/{name}")).await;
    found.map_err(|fault| Error::failed(format!("cannot read RemoteCluster {name}: {fault}")))?.ok_or_else(
        || {
            Error::failed(format!(
                "there is no RemoteCluster {name}: `tokenrotor cluster add {name}` makes it"
            ))
        },
    )
}

/// The UID of a cluster's kube-system.
pub async fn read_id(cluster: &Cluster) -> Result<String, Error> {
    let unknown = |fault| format!("cannot tell which cluster is at {}: {fault}", cluster.url());
    cluster.id().await.map_err(|fault| Error::Failed(unknown(fault)))
}

/// The cluster that the caller named with the flags.
pub struct CallersRemote {
    pub cluster: Cluster,
    pub id: String,
}

impl CallersRemote {
    /// Another cluster has none of a rotation's markers and rejects its tokens, which would look like proof.
    pub fn must_be(&self, name: &str, id: Option<&str>) -> Result<(), Error> {
        let url = self.cluster.url();
        match id {
            Some(id) if id == self.id => Ok(()),
            Some(id) => Err(Error::failed(format!(
                "the cluster at {url} has the ID {}, and {name} has {id}: choose another --remote-context",
                self.id
            ))),
            None => Err(Error::failed(format!(
                "the operator has not reached {name} yet, so there is no telling whether it is the cluster at {url}"
            ))),
        }
    }
}

/// The rotation with what its RemoteCluster says.
pub fn link(rotation: &Rotation, cluster: &RemoteCluster) -> Rotation {
    // The operator's flags are not known here, but only a rotation in its namespace can feed the hub.
    let namespace = if rotation.status.feeds_hub { &rotation.key().namespace } else { OPERATOR_NAMESPACE };
    let id = rotation.status.cluster_id.clone().unwrap_or_default();
    rotation.linked(Link::new(cluster, namespace, Ok(id), 0))
}

/// Links a remote rotation. Returns it with the cluster of its ServiceAccount, if the caller can reach that.
pub async fn resolve(
    globals: &Globals,
    access: &RemoteAccess,
    home: &Cluster,
    rotation: &Rotation,
) -> Result<(Rotation, Option<Cluster>), Error> {
    let Some(name) = rotation.remote.as_ref().map(|remote| &remote.cluster) else {
        return Ok((rotation.clone(), Some(home.clone())));
    };
    let remote = access.identify(globals).await?;
    if let Some(remote) = &remote {
        remote.must_be(name, rotation.status.cluster_id.as_deref())?;
    }
    Ok((link(rotation, &read_cluster(home, name).await?), remote.map(|remote| remote.cluster)))
}
