//! What is known of one cluster of a source, when its next step is chosen.

use std::collections::BTreeMap;

use super::{obstacle::Obstacle, record::Entry, spec::ValidSource};
use crate::{
    api::{RemoteCluster, RemoteClusterSpec, names},
    delivery::{Address, Server},
};

pub struct Facts<'a> {
    pub source: &'a ValidSource,
    pub name: &'a str,
    pub cluster: Option<&'a RemoteCluster>,
    pub secret: &'a SourceSecret,
    pub done: &'a Done,
    /// This operator has found the cluster out of reach for long enough that it is no hiccup.
    pub is_long_away: bool,
}

/// The cluster's Secret, as a read by name found it.
pub enum SourceSecret {
    Selected {
        uid: String,
        labels: BTreeMap<String, String>,
        kubeconfig: Result<Kubeconfig, Obstacle>,
    },
    /// It exists, but is no longer the source's.
    Unselected,
    Gone,
    Unread(Obstacle),
}

/// All that a decision knows of a kubeconfig.
pub struct Kubeconfig {
    pub server: Server,
    /// Its token is of the hub's own account, which can set nothing up.
    pub is_the_hubs: bool,
}

impl SourceSecret {
    pub fn kubeconfig(&self) -> Option<&Kubeconfig> {
        let Self::Selected { kubeconfig, .. } = self else { return None };
        kubeconfig.as_ref().ok()
    }

    /// Why it gives no kubeconfig, although it should.
    pub fn obstacle(&self) -> Option<&Obstacle> {
        match self {
            Self::Selected { kubeconfig: Err(obstacle), .. } | Self::Unread(obstacle) => Some(obstacle),
            _ => None,
        }
    }
}

impl Kubeconfig {
    pub(super) fn ca_hash(&self) -> String {
        format!("{:016x}", names::stable_hash(self.server.ca.as_deref().unwrap_or_default()))
    }

    /// A proxy may choose the server by its TLS name, so that name is part of the address.
    pub fn has_address_of(&self, spec: &RemoteClusterSpec) -> bool {
        Address::of(&self.server.url) == Address::of(&spec.server)
            && self.server.tls_name == spec.tls_server_name
    }
}

/// The results of the steps so far.
#[derive(Default)]
pub struct Done {
    /// The ID of the cluster that the kubeconfig leads to.
    pub id: Option<Result<String, Obstacle>>,
    pub join: Option<Result<(), Obstacle>>,
    /// The grants as they now are, and what stopped one.
    pub grants: Option<(Vec<Entry>, Option<Obstacle>)>,
}
