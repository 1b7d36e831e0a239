//! The cluster that a rotation's tokens come from.

use serde::{Deserialize, de::IgnoredAny};

use super::remote::Link;
use crate::{
    api::names::{self, ObjectKey, RotationNames},
    rotation::problem::Problem,
};

#[derive(Clone, Debug, Eq, Hash, PartialEq)]
pub enum Issuer {
    /// The cluster that the rotation is in.
    Local,
    /// Another cluster, whose RemoteCluster is known. It may be out of reach.
    Remote(Box<RemoteIssuer>),
    /// Another cluster, whose RemoteCluster is not known. Nor then are the names of the markers.
    Unavailable {
        /// Absent if `spec.remote` is invalid.
        wanted: Option<Box<RemoteRef>>,
        /// Why the RemoteCluster cannot be read. Absent if none was found.
        problem: Option<Box<Problem>>,
    },
}

/// A valid `spec.remote`.
#[derive(Clone, Debug, Eq, Hash, PartialEq)]
pub struct RemoteRef {
    /// The RemoteCluster's name.
    pub cluster: String,
    /// That of the ServiceAccount and the markers.
    pub namespace: String,
    /// What that cluster knows the rotation as, if not by its own name.
    pub name: Option<String>,
}

#[derive(Clone, Debug, Eq, Hash, PartialEq)]
pub struct RemoteIssuer {
    pub named: RemoteRef,
    pub link: Link,
    /// The rotation's token is the hub's own credential for that cluster.
    pub renews_credential: bool,
    /// It is deleted, but goes on as if it were not, since other rotations need that credential.
    pub is_deletion_deferred: bool,
}

impl Issuer {
    /// Reads it even from an invalid spec: taken for a local rotation, a `revoke` would find empty slots.
    /// A remote one is unavailable until the rotation is linked.
    pub fn parse(rotation: &ObjectKey, spec: &str) -> Self {
        #[derive(Deserialize)]
        struct Spec<T> {
            remote: Option<T>,
        }
        #[derive(Deserialize)]
        struct Named {
            cluster: String,
            namespace: Option<String>,
            name: Option<String>,
        }
        if !serde_json::from_str::<Spec<IgnoredAny>>(spec).is_ok_and(|spec| spec.remote.is_some()) {
            return Self::Local;
        }
        let is_valid = |named: &Named| {
            names::is_name(&named.cluster)
                && named.name.as_deref().is_none_or(names::is_name)
                && named.namespace.as_deref().is_none_or(names::is_namespace)
        };
        let named = serde_json::from_str::<Spec<Named>>(spec).ok().and_then(|spec| spec.remote);
        let wanted = named.filter(is_valid).map(|Named { cluster, namespace, name }| {
            Box::new(RemoteRef {
                cluster,
                name,
                namespace: namespace.unwrap_or_else(|| rotation.namespace.clone()),
            })
        });
        Self::Unavailable { wanted, problem: None }
    }
}

impl RemoteRef {
    pub fn names<'a>(&'a self, rotation: &'a ObjectKey, hub: &'a str) -> RotationNames<'a> {
        RotationNames::remote(rotation, hub, &self.namespace, self.name.as_deref())
    }

    pub fn why_its_credential_is_spared(&self) -> String {
        let cluster = &self.cluster;
        format!(
            "its token is the hub's own credential for {cluster}, so revoking it would lock the hub out and \
             evict nobody: if it was stolen, run `tokenrotor cluster add {cluster} --replace`"
        )
    }
}
