//! The remote clusters, and whether each can be used.
//!
//! The [`watch`] keeps one [`Remote`] for each RemoteCluster. Its [`monitor`] makes a [`check`] from time to
//! time, writes the [`status`], looks for a [`restore`], and wakes the cluster's rotations when the cluster
//! goes out of reach or comes back. While a cluster is out of reach, only the monitor calls it. Otherwise
//! each reconcile confirms the cluster's ID ([`contact`]) and copies what it needs of the RemoteCluster
//! ([`link`]). If a deleted RemoteCluster stays out of reach, its monitor may [`forget`] it.

mod check;
mod contact;
mod forget;
mod link;
mod listing;
mod monitor;
mod object;
mod remote;
mod restore;
mod status;
mod watch;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use parking_lot::Mutex;
use tokio::sync::{OnceCell, Semaphore};

pub use self::{
    contact::confirm,
    remote::{Observation, Remote},
    watch::run,
};
use super::{store::Scope, tenant::Tenant};
use crate::{
    api::{
        RemoteCluster,
        names::{ObjectKey, credential_rotation},
    },
    cluster::Cluster,
    delivery::StoredSecret,
    fault::Fault,
    hub,
    rotation::{Problem, Rotation},
};

/// How many calls the monitors make at home at once, so that a whole fleet does not delay a `revoke`.
const HOME_CALLS: usize = 8;

pub struct Remotes {
    credential_namespace: String,
    /// The namespaces that this operator serves.
    scopes: BTreeSet<Scope>,
    registry: Mutex<Registry>,
    hub_id: OnceCell<String>,
    home_calls: Semaphore,
}

#[derive(Default)]
struct Registry {
    /// Whether the RemoteClusters could be listed. Absent until that is known.
    listing: Option<Result<(), Problem>>,
    clusters: BTreeMap<String, Arc<Remote>>,
}

/// What is known of the cluster that a rotation names.
pub enum Lookup {
    /// It has yet to be listed or checked. Its rotations are woken then.
    Pending,
    Unlistable(Problem),
    NotFound,
    Found(Arc<Remote>, Observation),
}

impl Remotes {
    pub fn new(credential_namespace: String, scopes: BTreeSet<Scope>) -> Self {
        Self {
            credential_namespace,
            scopes,
            registry: Mutex::default(),
            hub_id: OnceCell::new(),
            home_calls: Semaphore::new(HOME_CALLS),
        }
    }

    pub fn credential_namespace(&self) -> &str {
        &self.credential_namespace
    }

    pub fn credential_rotation(&self, cluster: &str) -> ObjectKey {
        credential_rotation(&self.credential_namespace, cluster)
    }

    /// Whether other operators may serve other namespaces.
    fn is_shard(&self) -> bool {
        !self.scopes.contains(&None)
    }

    /// Whether this operator writes the RemoteClusters' status and finalizer.
    fn is_keeper(&self) -> bool {
        self.keepers_scope().is_some()
    }

    /// The scope that has the credentials' namespace, if this operator serves it.
    pub fn keepers_scope(&self) -> Option<Scope> {
        [None, Some(self.credential_namespace.clone())].into_iter().find(|scope| self.scopes.contains(scope))
    }

    /// The ID of the home cluster.
    pub async fn hub_id(&self, home: &Cluster) -> Result<&str, Fault> {
        self.hub_id.get_or_try_init(|| home.id()).await.map(String::as_str)
    }

    pub fn look_up(&self, cluster: &str) -> Lookup {
        let registry = self.registry.lock();
        match (&registry.listing, registry.clusters.get(cluster)) {
            (_, Some(remote)) => {
                remote.observation().map_or(Lookup::Pending, |seen| Lookup::Found(remote.clone(), seen))
            }
            (None, None) => Lookup::Pending,
            (Some(Err(problem)), None) => Lookup::Unlistable(problem.clone()),
            (Some(Ok(())), None) => Lookup::NotFound,
        }
    }

    pub fn all(&self) -> Vec<Arc<Remote>> {
        self.registry.lock().clusters.values().cloned().collect()
    }

    /// The tenant whose workers a rotation runs on, or nothing until its cluster's first check. A namespace
    /// gets a separate share for a cluster only if it may use that cluster.
    pub fn tenant_of(&self, rotation: &Rotation) -> Option<Tenant> {
        let Some(issuer) = rotation.named_remote() else { return Some(Tenant::of(rotation)) };
        let namespace = &rotation.key().namespace;
        match self.look_up(&issuer.cluster) {
            Lookup::Pending => None,
            Lookup::Found(..) if *rotation.key() == self.credential_rotation(&issuer.cluster) => {
                Some(Tenant::Credential(issuer.cluster.clone()))
            }
            Lookup::Found(remote, _) if self.is_open_to(&remote, namespace) => {
                Some(Tenant::Remote { cluster: issuer.cluster.clone(), namespace: namespace.clone() })
            }
            _ => Some(Tenant::of(rotation)),
        }
    }

    /// Tells whether a rotation of this cluster needs the cluster to stay.
    pub fn is_needed_by(&self, cluster: &str) -> impl Fn(&Rotation) -> bool {
        let remote = self.registry.lock().clusters.get(cluster).cloned();
        move |rotation| {
            let namespace = &rotation.key().namespace;
            rotation
                .needs_its_cluster(remote.as_ref().is_none_or(|remote| self.is_open_to(remote, namespace)))
        }
    }

    fn is_open_to(&self, remote: &Remote, namespace: &str) -> bool {
        let object = remote.object();
        let allowed = object.spec().map_or(&[][..], |spec| &spec.namespaces);
        hub::may_use(allowed, Some(&self.credential_namespace), namespace)
    }

    /// How many other RemoteClusters use this one's credential.
    fn count_sharing(&self, cluster: &RemoteCluster) -> usize {
        let secret = ObjectKey::new(&self.credential_namespace, &cluster.spec.credential_secret_name);
        self.users_of(&secret)
            .iter()
            .filter(|user| Some(&user.name) != cluster.metadata.name.as_ref())
            .count()
    }

    /// Has the cluster checked now.
    pub fn recheck(&self, cluster: &str) {
        self.registry.lock().clusters.get(cluster).inspect(|remote| remote.recheck());
    }

    /// Has the clusters checked whose credential is in this Secret.
    pub fn secret_changed(&self, key: &ObjectKey) {
        self.users_of(key).iter().for_each(|remote| remote.recheck());
    }

    /// If `rotation` feeds a cluster, its new token is put to use before the old one can be revoked.
    pub fn delivered(&self, rotation: &Rotation, key: &ObjectKey, secret: &StoredSecret) {
        for remote in self.users_of(key) {
            if rotation.renews_credential()
                && rotation.named_remote().is_some_and(|it| it.cluster == remote.name)
            {
                remote.use_credential(secret);
            }
            remote.recheck();
        }
    }

    fn users_of(&self, secret: &ObjectKey) -> Vec<Arc<Remote>> {
        let mut users = if secret.namespace == self.credential_namespace { self.all() } else { Vec::new() };
        users.retain(|remote| {
            remote.object().spec().is_some_and(|it| it.credential_secret_name == secret.name)
        });
        users
    }

    async fn at_home<T>(&self, call: impl Future<Output = T>) -> T {
        let _turn = self.home_calls.acquire().await;
        call.await
    }
}
