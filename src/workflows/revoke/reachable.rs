//! Which remote rotations the caller can revoke, on the one remote cluster that the flags name.

use std::collections::BTreeMap;

use crate::{
    api::RemoteCluster,
    cluster::Cluster,
    rotation::Rotation,
    workflows::{
        neighbours::Neighbours,
        remote::{self, CallersRemote},
        request::{RequestState, RotationResult},
    },
};

pub struct Reachable {
    pub linked: Vec<Rotation>,
    /// The RemoteClusters that stand for the cluster, which say how long a proof must wait.
    pub clusters: Vec<RemoteCluster>,
}

/// The remote rotations that the caller can revoke, and a result for each of the other remote rotations.
pub async fn sort_out(
    home: &Cluster,
    remote: Option<&CallersRemote>,
    rotations: impl Iterator<Item = &Rotation>,
) -> (Reachable, Vec<RotationResult>) {
    let mut clusters: BTreeMap<&String, Result<RemoteCluster, String>> = BTreeMap::new();
    let (mut linked, mut results, mut neighbours) = (Vec::new(), Vec::new(), Neighbours::default());
    for rotation in rotations.filter(|rotation| rotation.is_remote()) {
        let Some(name) = rotation.named_remote().map(|remote| &remote.cluster) else {
            results.extend(rotation.cut_off_by().map(|problem| not_revoked(rotation, &problem)));
            continue;
        };
        if let Some(cause) = neighbours.why_without_slots(home, rotation).await {
            results.push(not_revoked(rotation, &cause));
            continue;
        }
        let is_reached = match remote {
            Some(remote) => {
                remote.must_be(name, rotation.status.cluster_id.as_deref()).map_err(|error| error.to_string())
            }
            None => Err(format!("its markers are on the cluster {name}: pass --remote-context")),
        };
        if is_reached.is_ok() && !clusters.contains_key(name) {
            clusters.insert(name, remote::read_cluster(home, name).await.map_err(|error| error.to_string()));
        }
        match is_reached
            .as_ref()
            .and_then(|()| clusters[name].as_ref())
            .map(|cluster| remote::link(rotation, cluster))
        {
            Err(cause) => results.push(not_revoked(rotation, cause)),
            Ok(rotation) => match rotation.why_not_to_revoke() {
                Some(refusal) => {
                    results.push(RotationResult::new(rotation.key(), RequestState::Refused, refusal))
                }
                None => linked.push(rotation),
            },
        }
    }
    (Reachable { linked, clusters: clusters.into_values().flatten().collect() }, results)
}

fn not_revoked(rotation: &Rotation, cause: &impl std::fmt::Display) -> RotationResult {
    RotationResult::new(rotation.key(), RequestState::Failed, format!("nothing was revoked: {cause}"))
}
