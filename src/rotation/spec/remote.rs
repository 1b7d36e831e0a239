//! What a remote rotation knows of its RemoteCluster.

use std::sync::Arc;

use chrono::TimeDelta;

use crate::{
    api::{
        Duration, RemoteCluster, RemoteClusterSpec,
        names::{FORCE_REMOVAL, ObjectKey},
    },
    delivery::{Endpoints, Server},
    hub,
    rotation::problem::{Problem, Reason},
    url::ProxyUrl,
};

pub const DEFAULT_AUTH_CACHE_TTL: Duration = Duration::from_secs(10);

/// Said of tokens that were retired with the cause `ClusterChanged`.
pub const ARE_ELSEWHERE: &str = "came from another cluster than the one that now answers, and live until they \
                                 expire: if that cluster still exists, delete their markers there";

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
        let spec = &cluster.spec;
        Self {
            hub: spec.hub.clone(),
            reach,
            endpoints: Arc::new(endpoints_of(spec)),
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

/// A remote's targets get only its public address, whatever their `endpoint`.
pub fn endpoints_of(spec: &RemoteClusterSpec) -> Endpoints {
    let direct = Server {
        url: spec.server.clone(),
        ca: spec.certificate_authority.clone(),
        tls_name: spec.tls_server_name.clone(),
        proxy_url: spec.proxy_url.as_deref().and_then(ProxyUrl::for_targets),
    };
    let public = spec.public.as_ref().map_or_else(
        || direct.clone(),
        |public| Server {
            url: public.server.clone(),
            ca: public.certificate_authority.clone(),
            ..Server::default()
        },
    );
    Endpoints { in_cluster: public.clone(), public, direct, fallback: None }
}
