//! The tenants between which the workers and the Events are shared.

use super::scheduler::Party;
use crate::rotation::Rotation;

/// Who gets a fair share of the workers and of the Events.
#[derive(Clone, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub enum Tenant {
    Namespace(String),
    /// One namespace's rotations on one remote cluster.
    Remote {
        cluster: String,
        namespace: String,
    },
    /// The credential rotation of a cluster, which must wait for none of that cluster's tenants.
    Credential(String),
    /// All tenants of a remote cluster, as a group.
    Cluster(String),
}

impl Party for Tenant {
    fn is_remote(&self) -> bool {
        !matches!(self, Self::Namespace(_))
    }

    fn groups(&self) -> Vec<Self> {
        match self {
            Self::Remote { cluster, namespace } => {
                vec![Self::Cluster(cluster.clone()), Self::Namespace(namespace.clone())]
            }
            _ => Vec::new(),
        }
    }
}

impl Tenant {
    /// The tenant of a local rotation, and of any rotation's Events, which are all written at home.
    pub fn of(rotation: &Rotation) -> Self {
        Self::Namespace(rotation.key().namespace.clone())
    }
}
