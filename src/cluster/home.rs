//! The cluster that the operator runs in. It holds the rotations, their ledgers and their targets.

use std::{sync::Arc, time::Duration};

use super::{Cluster, PublicEndpoint, access::AccessCache, endpoints::EndpointSource, pod_lists::PodLists};
use crate::{delivery::Endpoints, fault::Fault, rbac::rights::Need};

pub struct Home {
    pub cluster: Cluster,
    pub(super) pod_lists: PodLists,
    access: AccessCache,
    endpoints: EndpointSource,
}

impl Home {
    pub fn new(cluster: Cluster, public: PublicEndpoint, check_interval: Duration) -> Self {
        Self {
            cluster,
            pod_lists: PodLists::default(),
            access: AccessCache::default(),
            endpoints: EndpointSource::new(public, check_interval),
        }
    }

    pub(super) async fn missing(&self, needs: Vec<Need>) -> Result<Vec<Need>, Fault> {
        self.access.missing(&self.cluster, needs).await
    }

    pub(super) async fn endpoints(&self) -> Result<Arc<Endpoints>, Fault> {
        self.endpoints.get(&self.cluster).await
    }
}
