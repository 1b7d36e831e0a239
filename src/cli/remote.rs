//! How a command reaches a remote rotation's cluster: with the caller's own kubeconfig, never the hub's
//! credential.

use std::path::PathBuf;

use serde_json::Value;

use super::{Error, session::Globals};
use crate::{
    api::RemoteCluster,
    cluster::{Cluster, Connection},
    rotation::{Rotation, state::remote::Link},
};

const OPERATOR_NAMESPACE: &str = "tokenrotor-system";

#[derive(Debug, Default, clap::Args)]
#[command(next_help_heading = "Cluster")]
pub struct RemoteAccess {
    /// The kubeconfig's context for the remote cluster
    #[arg(long, value_name = "NAME")]
    remote_context: Option<String>,

    /// The kubeconfig for the remote cluster [default: the one for the hub]
    #[arg(long, value_name = "FILE")]
    remote_kubeconfig: Option<PathBuf>,
}

impl RemoteAccess {
    pub fn is_given(&self) -> bool {
        self.remote_context.is_some() || self.remote_kubeconfig.is_some()
    }

    /// Nothing if neither flag is given.
    pub async fn connect(&self, globals: &Globals) -> Result<Option<Cluster>, Error> {
        if !self.is_given() {
            return Ok(None);
        }
        let kubeconfig = self.remote_kubeconfig.clone().or_else(|| globals.connection.kubeconfig.clone());
        let connected = Connection { kubeconfig, context: self.remote_context.clone() }.connect().await;
        connected.map(Some).map_err(|error| Error::failed(format!("for the remote cluster: {error}")))
    }

    /// The flags, for a command that is printed to be run next.
    pub fn as_typed(&self) -> String {
        let file =
            self.remote_kubeconfig.iter().map(|path| format!("--remote-kubeconfig {}", path.display()));
        let context = self.remote_context.iter().map(|name| format!("--remote-context {name}"));
        file.chain(context).collect::<Vec<_>>().join(" ")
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
    let namespace: Option<Value> = cluster.get("/api/v1/namespaces/kube-system").await.map_err(|fault| {
        Error::failed(format!("cannot tell which cluster is at {}: {fault}", cluster.url()))
    })?;
    let id = namespace.as_ref().and_then(|namespace| namespace["metadata"]["uid"].as_str());
    id.map(str::to_owned)
        .ok_or_else(|| Error::failed(format!("{} has no namespace kube-system", cluster.url())))
}

/// The rotation with what its RemoteCluster says, as if the cluster with this ID answered.
pub fn link(rotation: &Rotation, cluster: &RemoteCluster, id: &str) -> Rotation {
    rotation.linked(Link::new(cluster, operator_namespace(rotation, cluster), Ok(id.to_owned()), 0))
}

/// The operator's flags are not known here. So a rotation that writes a Secret with the credential's name,
/// from a namespace that the cluster does not list, is taken to be in the operator's.
fn operator_namespace<'a>(rotation: &'a Rotation, cluster: &RemoteCluster) -> &'a str {
    let namespace = &rotation.key().namespace;
    let is_listed = cluster.spec.namespaces.iter().any(|listed| listed == namespace || listed == "*");
    if is_listed { OPERATOR_NAMESPACE } else { namespace }
}
