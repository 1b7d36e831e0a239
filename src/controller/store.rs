//! The latest copy of each rotation, and which rotations depend on an object.

use std::{
    collections::{BTreeMap, BTreeSet},
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher},
    sync::Arc,
};

use crate::{
    api::{Slot, names::ObjectKey},
    rotation::Rotation,
};

/// A rotation's name, shared by all that refer to it.
pub type Key = Arc<ObjectKey>;

/// The namespace that a watch covers, where `None` is all of them.
pub type Scope = Option<String>;

/// The kinds of object that a rotation depends on.
#[derive(Clone, Copy, Debug, Eq, Hash, Ord, PartialEq, PartialOrd)]
pub enum Dependency {
    Secret,
    ServiceAccount,
    WebhookConfiguration,
    RemoteCluster,
}

#[derive(Default)]
pub struct Store {
    rotations: BTreeMap<Key, Stored>,
    /// By the hash of what they depend on. That comes from the rotation's name and spec, never from the
    /// other object's metadata, which anyone may rewrite.
    dependents: BTreeSet<(u64, Key)>,
}

struct Stored {
    rotation: Arc<Rotation>,
    /// Its version when a list began, until that list shows it.
    before_list: Option<u64>,
}

/// What became of a copy that the server sent.
pub enum Put {
    /// A later copy is known.
    Ignored,
    Added,
    Updated {
        before: Arc<Rotation>,
    },
    /// It is the first since a list began, and was taken whatever its version.
    Relisted {
        before: Arc<Rotation>,
        went_back: bool,
    },
}

impl Store {
    pub fn get(&self, key: &ObjectKey) -> Option<(&Key, &Arc<Rotation>)> {
        self.rotations.get_key_value(key).map(|(key, stored)| (key, &stored.rotation))
    }

    pub fn within(&self, scope: &Scope) -> impl Iterator<Item = (&Key, &Arc<Rotation>)> {
        let from = self.rotations.range(ObjectKey::new(scope.clone().unwrap_or_default(), "")..);
        let within =
            from.take_while(move |(key, _)| scope.as_ref().is_none_or(|only| key.namespace == *only));
        within.map(|(key, stored)| (key, &stored.rotation))
    }

    pub fn dependents(&self, kind: Dependency, object: &ObjectKey) -> impl Iterator<Item = &Key> + use<'_> {
        let wanted = hash(kind, object);
        let from = self.dependents.range((wanted, Arc::new(ObjectKey::new("", "")))..);
        from.take_while(move |(hash, _)| *hash == wanted).map(|(_, key)| key)
    }

    pub fn rotations_of(&self, cluster: &str) -> impl Iterator<Item = &Key> + use<'_> {
        self.dependents(Dependency::RemoteCluster, &ObjectKey::new("", cluster))
    }

    pub fn put(&mut self, rotation: Arc<Rotation>) -> Put {
        let (key, put) = match self.rotations.get_key_value(rotation.key()) {
            None => (Arc::new(rotation.key().clone()), Put::Added),
            Some((_, Stored { rotation: known, before_list: None }))
                if version(known) > version(&rotation) =>
            {
                return Put::Ignored;
            }
            Some((key, stored)) if stored.rotation.owner != rotation.owner => (key.clone(), Put::Added),
            Some((key, Stored { rotation: before, before_list })) => {
                let before = before.clone();
                let put = match before_list {
                    Some(earlier) => Put::Relisted { before, went_back: *earlier > version(&rotation) },
                    None => Put::Updated { before },
                };
                (key.clone(), put)
            }
        };
        self.remove(&key);
        self.dependents.extend(dependencies(&rotation).map(|hash| (hash, key.clone())));
        self.rotations.insert(key, Stored { rotation, before_list: None });
        put
    }

    /// Takes the result of the operator's own write, which changes no spec, before the watch reports it.
    pub fn put_written(&mut self, rotation: &Arc<Rotation>) {
        if let Some(stored) = self.rotations.get_mut(rotation.key())
            && version(rotation) > version(&stored.rotation)
        {
            stored.rotation = rotation.clone();
        }
    }

    pub fn remove(&mut self, key: &ObjectKey) {
        if let Some((key, stored)) = self.rotations.remove_entry(key) {
            dependencies(&stored.rotation).for_each(|hash| _ = self.dependents.remove(&(hash, key.clone())));
        }
    }

    /// A list is the truth whatever came before it, since a restore of etcd takes versions back.
    pub fn begin_list(&mut self, scope: &Scope) {
        for key in self.within(scope).map(|(key, _)| key.clone()).collect::<Vec<_>>() {
            self.rotations
                .entry(key)
                .and_modify(|stored| stored.before_list = Some(version(&stored.rotation)));
        }
    }

    /// The rotations that the list has not shown.
    pub fn unlisted(&self, scope: &Scope) -> Vec<Key> {
        let keys = self.within(scope).map(|(key, _)| key);
        keys.filter(|key| self.rotations[*key].before_list.is_some()).cloned().collect()
    }
}

/// On a server whose versions are not numbers they are all equal, and the last copy to arrive counts.
fn version(rotation: &Rotation) -> u64 {
    rotation.version.parse().unwrap_or(0)
}

fn dependencies(rotation: &Rotation) -> impl Iterator<Item = u64> {
    let (key, spec) = (rotation.key(), rotation.spec.as_ref().ok());
    let targets = spec.into_iter().flat_map(|spec| &spec.targets).map(|(key, _)| key.clone());
    let own = targets.chain([key.ledger()]).map(|key| hash(Dependency::Secret, &key));
    // Nothing on a remote cluster is watched.
    let at_issuer: Vec<u64> = match rotation.named_remote() {
        Some(remote) => vec![hash(Dependency::RemoteCluster, &ObjectKey::new("", &remote.cluster))],
        None => {
            let markers = Slot::BOTH.map(|slot| hash(Dependency::Secret, &key.marker(slot)));
            let account = spec.map(|spec| hash(Dependency::ServiceAccount, &spec.service_account));
            markers.into_iter().chain(account).collect()
        }
    };
    let webhook = spec.and_then(|spec| spec.asked.webhook.as_ref());
    let webhook =
        webhook.map(|webhook| hash(Dependency::WebhookConfiguration, &ObjectKey::new("", &webhook.name)));
    own.chain(at_issuer).chain(webhook)
}

/// A collision costs one needless reconcile.
fn hash(kind: Dependency, object: &ObjectKey) -> u64 {
    BuildHasherDefault::<DefaultHasher>::default().hash_one((kind, object))
}
