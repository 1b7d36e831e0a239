//! The RemoteClusters as objects, and which of them lead to the same cluster.

use std::sync::Arc;

use kube::ResourceExt;

use super::{Remote, Remotes};
use crate::{api::RemoteCluster, rotation::Problem};

impl Remotes {
    /// Nothing until it is known whether they can be listed.
    pub fn listed(&self) -> Option<Result<Vec<Arc<RemoteCluster>>, Problem>> {
        let registry = self.registry.lock();
        Some(registry.listing.clone()?.map(|()| objects(registry.clusters.values()).collect()))
    }

    /// This name, and those of the other RemoteClusters that lead to the same markers.
    pub fn aliases_of(&self, cluster: &str) -> Vec<String> {
        let registry = self.registry.lock();
        let own = objects(registry.clusters.get(cluster)).find(|own| own.recorded_id().is_some());
        let Some(own) = own else { return vec![cluster.to_owned()] };
        let is_alias = |other: &Arc<RemoteCluster>| {
            other.spec.hub == own.spec.hub && other.recorded_id() == own.recorded_id()
        };
        objects(registry.clusters.values()).filter(is_alias).map(|alias| alias.name_any()).collect()
    }
}

fn objects<'a>(
    remotes: impl IntoIterator<Item = &'a Arc<Remote>>,
) -> impl Iterator<Item = Arc<RemoteCluster>> {
    remotes.into_iter().filter_map(|remote| remote.object().whole().cloned())
}
