//! How a command reaches a remote rotation's cluster: with the caller's own kubeconfig, never the hub's
//! credential.

use super::error::Error;
use crate::{
    api::{RemoteCluster, names::OPERATOR_NAMESPACE},
    cluster::{API_VERSION, Cluster},
    fault::Fault,
    hub::{self, IdMismatch, address::CallersRoute},
    rotation::{Reason, Rotation, spec::remote::Link},
    text::shell_word,
};

pub async fn read_cluster(hub: &Cluster, name: &str) -> Result<RemoteCluster, Error> {
    let found = hub.read_object(&super::clusters::cluster_ref(name)).await;
    found.map_err(|fault| Error::failed(format!("cannot read RemoteCluster {name}: {fault}")))?.ok_or_else(
        || {
            Error::failed(format!("there is no RemoteCluster {name}"))
                .with_hint(format!("`tokenrotor cluster add {name}` makes it"))
        },
    )
}

/// The UID of a cluster's kube-system.
pub async fn read_id(cluster: &Cluster) -> Result<String, Error> {
    match cluster.id().await {
        Ok(id) => Ok(id),
        Err(fault) => Err(unidentified(cluster, &fault).await),
    }
}

/// Like [`read_id`], but also for a namespace's admin, who may not read kube-system: see [`hub::id_at`].
pub async fn read_or_infer_id(cluster: &Cluster, known: &[RemoteCluster]) -> Result<String, Error> {
    let fault = match cluster.id().await {
        Ok(id) => return Ok(id),
        Err(fault) => fault,
    };
    match hub::id_at(&route_of(cluster).await?, known).filter(|_| fault.is_forbidden()) {
        Some(id) => Ok(id.to_owned()),
        None => Err(unidentified(cluster, &fault).await),
    }
}

async fn unidentified(cluster: &Cluster, fault: &Fault) -> Error {
    const ROLE: &str = "tokenrotor-cluster-id";
    let error = Error::failed(format!("cannot tell which cluster is at {}: {fault}", cluster.url()));
    if !fault.is_forbidden() {
        return error;
    }
    let user = cluster.caller().await.map_or_else(|_| "USER".to_owned(), |caller| caller.username);
    error.with_hint(format!(
        "its administrator can let you read that one object, with `kubectl create clusterrole {ROLE} --verb=get \
         --resource=namespaces --resource-name=kube-system` and `kubectl create clusterrolebinding {} \
         --clusterrole={ROLE} --user={}`",
        shell_word(&format!("{ROLE}:{}", user.replace(['/', '%'], "-"))),
        shell_word(&user),
    ))
}

/// How the caller's kubeconfig reaches a cluster.
pub async fn route_of(cluster: &Cluster) -> Result<CallersRoute, Error> {
    Ok(CallersRoute {
        server: cluster.own_server().await?,
        uses_proxy: cluster.uses_proxy(),
        skips_tls_verification: cluster.skips_tls_verification(),
    })
}

/// The cluster that the caller reaches with its own kubeconfig.
pub struct CallersRemote {
    pub cluster: Cluster,
    pub id: String,
}

impl CallersRemote {
    pub async fn identify(cluster: Cluster) -> Result<Self, Error> {
        Ok(Self { id: read_id(&cluster).await?, cluster })
    }

    /// For a command that proves no token dead: see [`read_or_infer_id`].
    pub async fn identify_for_setup(cluster: Cluster, hub: &Cluster) -> Result<Self, Error> {
        let known = hub.list_objects(API_VERSION, "RemoteCluster", None).await.unwrap_or_default();
        Ok(Self { id: read_or_infer_id(&cluster, &known).await?, cluster })
    }

    /// Another cluster has none of a rotation's markers and rejects its tokens, which would look like proof.
    pub fn must_be(&self, name: &str, id: Option<&str>) -> Result<(), Error> {
        let url = self.cluster.url();
        match hub::check_id(id, &self.id) {
            Ok(()) => Ok(()),
            Err(IdMismatch::Different { recorded }) => Err(Error::failed(format!(
                "the cluster at {url} has the ID {}, and {name} has {recorded}",
                self.id
            ))
            .with_hint("choose another --remote-context")),
            Err(IdMismatch::Unrecorded) => Err(Error::failed(format!(
                "the operator has not reached {name} yet, so there is no telling whether it is the cluster at {url}"
            ))),
        }
    }
}

/// The rotation with what its RemoteCluster says.
pub fn link(rotation: &Rotation, cluster: &RemoteCluster) -> Rotation {
    // The operator's flags are not known here, but only a rotation in its namespace can renew the hub's credential.
    let namespace = if rotation.status.feeds_hub { &rotation.key().namespace } else { OPERATOR_NAMESPACE };
    let id = rotation
        .status
        .cluster_id
        .clone()
        .ok_or_else(|| Reason::Unreachable.because("the rotation has yet to reach its cluster"));
    rotation.linked(Link::new(cluster, namespace, id, 0))
}

/// Links a remote rotation. Returns it with the cluster of its ServiceAccount, if the caller can reach that.
pub async fn resolve(
    home: &Cluster,
    remote: Option<CallersRemote>,
    rotation: &Rotation,
) -> Result<(Rotation, Option<Cluster>), Error> {
    let Some(name) = rotation.named_remote().map(|remote| &remote.cluster) else {
        return Ok((rotation.clone(), (!rotation.is_remote()).then(|| home.clone())));
    };
    if let Some(remote) = &remote {
        remote.must_be(name, rotation.status.cluster_id.as_deref())?;
    }
    Ok((link(rotation, &read_cluster(home, name).await?), remote.map(|remote| remote.cluster)))
}
