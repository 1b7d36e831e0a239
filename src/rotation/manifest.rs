//! A rotation as a command reads or builds it.

use std::sync::Arc;

use super::{checks::preflight::Account, spec::ValidSpec};
use crate::{
    api::{
        TokenRotationStatus,
        names::{HUBS_NAMESPACE, ObjectKey, RotationNames},
    },
    delivery::Owner,
    rbac::{
        Principal,
        rights::{self, Need},
    },
};

/// A rotation that may not be applied yet.
pub struct Manifest {
    pub key: ObjectKey,
    /// Absent unless it is from the cluster.
    pub uid: Option<String>,
    pub spec: ValidSpec,
    /// Its ServiceAccount, if the files hold that too. Shared, since many rotations may name a large one.
    pub account: Option<Arc<Account>>,
    /// For a remote rotation, once its RemoteCluster is read.
    pub hub: Option<String>,
    /// Empty unless it is from the cluster.
    pub status: TokenRotationStatus,
}

impl Manifest {
    pub fn names(&self) -> RotationNames<'_> {
        match &self.hub {
            Some(hub) => RotationNames::remote(
                &self.key,
                hub,
                &self.spec.service_account.namespace,
                self.spec.remote_name.as_deref(),
            ),
            None => RotationNames::local(&self.key),
        }
    }

    /// Whether it renews the hub's own credential. One that is not applied yet has no status, so its ServiceAccount tells.
    pub fn feeds_hub(&self) -> bool {
        self.status.feeds_hub
            || (self.spec.cluster.is_some() && self.spec.service_account.namespace == HUBS_NAMESPACE)
    }

    /// What the operator needs in the cluster where the rotation is applied.
    pub fn needs_at_home(&self) -> Vec<Need> {
        match self.spec.cluster {
            Some(_) => rights::at_home(&self.key, &self.spec),
            None => rights::needed(self.names(), &self.spec),
        }
    }

    pub fn owner(&self) -> Owner {
        let name_on_remote = self.names().signature();
        let labels = self.spec.secret_labels.clone();
        Owner { uid: self.uid.clone(), name_on_remote, labels, ..Owner::unapplied(self.key.clone()) }
    }

    /// Who the hub is on the remote cluster, if it joined with `cluster add`.
    pub fn hub_account(&self) -> Option<Principal> {
        Some(Principal::ServiceAccount(ObjectKey::new(HUBS_NAMESPACE, self.hub.as_ref()?)))
    }
}
