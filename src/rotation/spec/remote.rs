//! A rotation whose ServiceAccount is in another cluster, and what is known of that cluster.

use std::sync::Arc;

use chrono::TimeDelta;
use serde::Deserialize;

use crate::{
    api::{
        Duration, RemoteCluster, RemoteClusterSpec,
        names::{self, FORCE_REMOVAL, ObjectKey},
    },
    delivery::{Endpoints, Server},
    hub,
    rotation::{
        ledger::Origin,
        problem::{Problem, Reason},
    },
};

pub const DEFAULT_AUTH_CACHE_TTL: Duration = Duration::from_secs(10);

/// Said of tokens that were retired with the cause `ClusterChanged`.
pub const ARE_ELSEWHERE: &str = "came from another cluster than the one that now answers, and live until they \
                                 expire: if that cluster still exists, delete their markers there";

/// A rotation's `spec.remote`.
#[derive(Clone, Debug, Eq, Hash, PartialEq)]
pub struct RemoteIssuer {
    /// The RemoteCluster's name.
    pub cluster: String,
    /// That of the ServiceAccount and the markers.
    pub namespace: String,
    /// Absent if there is no such RemoteCluster.
    pub link: Option<Link>,
    /// The rotation's token is the hub's own credential for that cluster.
    pub is_feeding: bool,
    /// It is deleted, but goes on as if it were not, since other rotations need that credential.
    pub is_deletion_deferred: bool,
}

/// A RemoteCluster, as one reconcile finds it.
#[derive(Clone, Debug, Eq, Hash, PartialEq)]
pub struct Link {
    pub hub: String,
    /// The ID that was just read from the cluster, or why the cluster cannot be used.
    pub reach: Result<String, Problem>,
    pub endpoints: Arc<Endpoints>,
    pub auth_cache_ttl: TimeDelta,
    /// Its deleted rotations do not wait for their tokens to die.
    pub is_removal_forced: bool,
    pub(super) credential: ObjectKey,
    namespaces: Vec<String>,
    pub(super) other_users: usize,
}

impl Link {
    /// `other_users` is how many other rotations and RemoteClusters need this cluster's credential.
    pub fn new(
        cluster: &RemoteCluster,
        credential_namespace: &str,
        reach: Result<String, Problem>,
        other_users: usize,
    ) -> Self {
        let (spec, public) = (&cluster.spec, public_server(&cluster.spec));
        Self {
            hub: spec.hub.clone(),
            reach,
            endpoints: Arc::new(Endpoints { in_cluster: public.clone(), public, fallback: None }),
            auth_cache_ttl: spec.auth_cache_ttl.unwrap_or(DEFAULT_AUTH_CACHE_TTL).into(),
            is_removal_forced: cluster.metadata.annotations.iter().any(|all| all.contains_key(FORCE_REMOVAL)),
            credential: ObjectKey::new(credential_namespace, &spec.credential_secret_name),
            namespaces: spec.namespaces.clone(),
            other_users,
        }
    }

    /// Why rotations in this namespace may not use the cluster.
    pub fn refusal(&self, cluster: &str, namespace: &str) -> Option<Problem> {
        let is_allowed = hub::may_use(&self.namespaces, Some(&self.credential.namespace), namespace);
        (!is_allowed).then(|| {
            Reason::NamespaceNotAllowed
                .because(format!(
                    "RemoteCluster {cluster} does not allow rotations in the namespace {namespace}"
                ))
                .with_hint(format!(
                    "have an administrator add it to spec.namespaces, with `kubectl edit remotecluster \
                     {cluster}`"
                ))
        })
    }
}

fn public_server(spec: &RemoteClusterSpec) -> Server {
    match &spec.public {
        Some(public) => {
            Server { url: public.server.clone(), ca: public.certificate_authority.clone(), tls_name: None }
        }
        None => Server {
            url: spec.server.clone(),
            ca: spec.certificate_authority.clone(),
            tls_name: spec.tls_server_name.clone(),
        },
    }
}

impl RemoteIssuer {
    /// Reads it even from an invalid spec: taken for a local rotation, a `revoke` would find empty slots.
    pub fn parse(rotation: &ObjectKey, spec: &str) -> Option<Self> {
        #[derive(Deserialize)]
        struct Spec<T> {
            remote: Option<T>,
        }
        #[derive(Default, Deserialize)]
        struct Named {
            cluster: String,
            namespace: Option<String>,
        }
        serde_json::from_str::<Spec<serde::de::IgnoredAny>>(spec).ok()?.remote?;
        let is_valid = |named: &Named| {
            names::is_name(&named.cluster) && named.namespace.as_deref().is_none_or(names::is_namespace)
        };
        let named = serde_json::from_str::<Spec<Named>>(spec).ok().and_then(|spec| spec.remote);
        let Named { cluster, namespace } = named.filter(is_valid).unwrap_or_default();
        let namespace = namespace.unwrap_or_else(|| rotation.namespace.clone());
        Some(Self { cluster, namespace, link: None, is_feeding: false, is_deletion_deferred: false })
    }

    pub fn why_its_credential_is_spared(&self) -> String {
        let cluster = &self.cluster;
        format!(
            "its token is the hub's own credential for {cluster}, so revoking it would lock the hub out and \
             evict nobody: if it was stolen, run `tokenrotor cluster add {cluster} --replace`"
        )
    }

    /// Where tokens now come from, or why the cluster cannot be used.
    pub fn origin(&self) -> Result<Origin, Problem> {
        let cluster = &self.cluster;
        let link = self.link.as_ref().ok_or_else(|| {
            Reason::RemoteClusterNotFound
                .because(format!("there is no RemoteCluster {cluster}"))
                .with_hint(format!("have an administrator run `tokenrotor cluster add {cluster}`"))
        })?;
        Ok(Origin { cluster_id: Some(link.reach.clone()?), hub: link.hub.clone() })
    }
}
