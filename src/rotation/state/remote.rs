//! A rotation whose ServiceAccount is in another cluster, and what is known of that cluster.

use std::sync::Arc;

use chrono::TimeDelta;
use serde::Deserialize;

use super::rotation::Rotation;
use crate::{
    api::{
        Duration, RemoteCluster, RemoteClusterSpec,
        names::{self, FORCE_REMOVAL, ObjectKey, RotationNames},
        remote_cluster,
    },
    delivery::{Endpoints, Server},
    rotation::evidence::is_open,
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
    credential: ObjectKey,
    namespaces: Vec<String>,
    other_users: usize,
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
        let is_allowed =
            namespace == self.credential.namespace || remote_cluster::allows(&self.namespaces, namespace);
        (!is_allowed).then(|| {
            Reason::NamespaceNotAllowed.because(format!(
                "RemoteCluster {cluster} does not allow rotations in the namespace {namespace}: have an \
                 administrator add it to spec.namespaces, with `kubectl edit remotecluster {cluster}`"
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
            Reason::RemoteClusterNotFound.because(format!(
                "there is no RemoteCluster {cluster}: have an administrator run `tokenrotor cluster add {cluster}`"
            ))
        })?;
        Ok(Origin { cluster_id: Some(link.reach.clone()?), hub: link.hub.clone() })
    }
}

impl Rotation {
    /// The copy of a remote rotation to work with. It may be linked again.
    pub fn linked(&self, link: Link) -> Self {
        let mut linked = self.clone();
        let Some(remote) = &mut linked.remote else { return linked };
        let key = self.key();
        let mut targets = self.spec.iter().flat_map(|spec| &spec.targets);
        remote.is_feeding = key.namespace == link.credential.namespace
            && (key.name == names::feeding_rotation(&remote.cluster)
                || targets.any(|(target, _)| *target == link.credential));

        let is_deleted = self.is_deleted || remote.is_deletion_deferred;
        remote.is_deletion_deferred =
            is_deleted && remote.is_feeding && link.other_users > 0 && self.has_finalizer();
        linked.is_deleted = is_deleted && !remote.is_deletion_deferred;

        linked.spec.iter_mut().for_each(|spec| spec.feeds_hub = remote.is_feeding);
        linked.owner.is_referenced = !remote.is_feeding;
        linked.owner.name_on_remote =
            Some(RotationNames::remote(key, &link.hub, &remote.namespace).consent());
        remote.link = Some(link);
        linked
    }

    /// Whether its RemoteCluster and the hub's credential must stay for it. Anyone can name a cluster, so one
    /// whose namespace may not use the cluster counts only while it has tokens from there.
    pub fn needs_its_cluster(&self, may_use_it: bool) -> bool {
        let status = &self.status;
        let has_tokens =
            status.current.is_some() || status.previous.is_some() || status.history.iter().any(is_open);
        !self.is_released() && (may_use_it || has_tokens)
    }

    pub fn link(&self) -> Option<&Link> {
        self.remote.as_ref()?.link.as_ref()
    }

    pub fn is_feeding(&self) -> bool {
        self.remote.as_ref().is_some_and(|remote| remote.is_feeding)
    }

    /// It is remote, and its RemoteCluster is not known. Nor then are the names of its markers.
    pub fn lacks_its_link(&self) -> bool {
        self.names().hub == Some("")
    }

    /// Why its remote cluster cannot be used.
    pub fn cut_off_by(&self) -> Option<Problem> {
        self.remote.as_ref()?.origin().err()
    }

    pub fn why_not_to_revoke(&self) -> Option<String> {
        Some(self.remote.as_ref().filter(|remote| remote.is_feeding)?.why_its_credential_is_spared())
    }

    /// Why the hub mints nothing for it. Its tokens are still revoked.
    pub fn refused_by_the_hub(&self) -> Option<Problem> {
        let cluster = &self.remote.as_ref()?.cluster;
        if let Some(refusal) = self.link()?.refusal(cluster, &self.key().namespace) {
            return Some(refusal);
        }
        (self.is_feeding() && self.spec.as_ref().is_ok_and(|spec| spec.has_own_audience())).then(|| {
            Reason::InvalidSpec.because(format!(
                "spec.audiences: remove it, since this token is the hub's credential for the API server of {cluster}"
            ))
        })
    }
}
