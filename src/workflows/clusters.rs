//! Reads a hub's RemoteClusters, and the rotations that name one.

use serde::{
    Deserialize,
    de::{DeserializeOwned, IgnoredAny},
};
use serde_json::Value;

use super::{error::Error, handle::ClusterHandle, remote::read_or_infer_id, session::Listed};
use crate::{
    api::RemoteCluster,
    cluster::{API_VERSION, INSTALL_CRDS, ObjectRef, missing_crd},
    hub::ReachedRemote,
    rotation::Rotation,
};

const KIND: &str = "RemoteCluster";

pub fn cluster_ref(name: &str) -> ObjectRef {
    ObjectRef::new(API_VERSION, KIND, None, name)
}

/// Fails if the CRD is missing.
pub async fn find(hub: ClusterHandle<'_>, name: &str) -> Result<Option<RemoteCluster>, Error> {
    let found = hub.read(&cluster_ref(name)).await?;
    if found.is_none() {
        list::<IgnoredAny>(hub).await?;
    }
    Ok(found)
}

pub async fn list<T: DeserializeOwned + Send + 'static>(hub: ClusterHandle<'_>) -> Result<Vec<T>, Error> {
    hub.cluster.list_objects(API_VERSION, KIND, None).await.map_err(|fault| match fault.is_not_found() {
        true => Error::failed(format!("on {hub}, {}", missing_crd(KIND))).with_hint(INSTALL_CRDS),
        false => hub.cannot("list RemoteClusters")(fault),
    })
}

/// The RemoteCluster of this name, and all the others.
pub async fn find_with_others(
    hub: ClusterHandle<'_>,
    name: &str,
) -> Result<(Option<RemoteCluster>, Vec<RemoteCluster>), Error> {
    let mut all: Vec<RemoteCluster> = list(hub).await?;
    let index = all.iter().position(|cluster| cluster.metadata.name.as_deref() == Some(name));
    Ok((index.map(|index| all.remove(index)), all))
}

pub async fn rotations_of(hub: ClusterHandle<'_>, cluster: &str) -> Result<Vec<Listed>, Error> {
    let mut objects: Vec<Value> = hub.list(API_VERSION, "TokenRotation", None).await?;
    objects.retain(|object| object["spec"]["remote"]["cluster"] == cluster);
    let read =
        |object| Ok(Listed { rotation: Rotation::deserialize(&object).map_err(Error::failed)?, object });
    objects.into_iter().map(read).collect()
}

pub async fn identify(remote: ClusterHandle<'_>) -> Result<ReachedRemote, Error> {
    Ok(ReachedRemote { id: remote.id().await?, label: remote.to_string() })
}

/// For a command that proves no token dead: see [`read_or_infer_id`].
pub async fn identify_for_setup(
    remote: ClusterHandle<'_>,
    known: &[RemoteCluster],
) -> Result<ReachedRemote, Error> {
    Ok(ReachedRemote { id: read_or_infer_id(remote.cluster, known).await?, label: remote.to_string() })
}
