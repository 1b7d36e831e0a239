//! What the sets' watches and passes share: the latest copy of each set, and the turns to make a call.

use std::{collections::BTreeMap, sync::Arc};

use parking_lot::{Mutex, MutexGuard};
use tokio::sync::Semaphore;

use crate::{
    api::names::ObjectKey,
    controller::{store::Scope, watches::is_before},
    hub::set::Set,
};

/// How many calls all sets together make at once, so that a whole fleet does not delay a `revoke`.
const CALLS: usize = 8;

pub struct Sets {
    known: Mutex<BTreeMap<ObjectKey, Arc<Set>>>,
    calls: Semaphore,
}

impl Sets {
    pub fn new() -> Self {
        Self { known: Mutex::default(), calls: Semaphore::new(CALLS) }
    }

    pub async fn in_turn<T>(&self, call: impl Future<Output = T>) -> T {
        let _turn = self.calls.acquire().await;
        call.await
    }

    pub fn keys_in(&self, namespace: &str) -> Vec<ObjectKey> {
        let known = self.known();
        let from = known.range(ObjectKey::new(namespace, "")..).map(|(key, _)| key);
        from.take_while(|key| key.namespace == namespace).cloned().collect()
    }

    /// Takes a copy, unless a later one is known.
    pub fn put(&self, mut set: Set) {
        let mut known = self.known();
        let before = known.get(&set.key);
        // The garbage collector takes its finalizer `orphan` off at once, so only one copy shows it.
        set.orphans_its_rotations |=
            before.is_some_and(|it| it.uid == set.uid && it.is_deleted && it.orphans_its_rotations);
        if before.is_none_or(|before| !is_before(&set.version, &before.version)) {
            known.insert(set.key.clone(), Arc::new(set));
        }
    }

    /// Takes the result of a write before the watch reports it. The set may be gone by now.
    pub fn put_written(&self, set: Set) -> Arc<Set> {
        let set = Arc::new(set);
        if let Some(known) = self.known().get_mut(&set.key).filter(|it| is_before(&it.version, &set.version))
        {
            *known = set.clone();
        }
        set
    }

    /// A list is the truth whatever came before it, since a restore of etcd takes versions back.
    pub fn replace(&self, scope: &Scope, listed: Vec<Set>) {
        let mut known = self.known();
        known.retain(|key, _| scope.as_ref().is_some_and(|namespace| key.namespace != *namespace));
        known.extend(listed.into_iter().map(|set| (set.key.clone(), Arc::new(set))));
    }

    pub fn known(&self) -> MutexGuard<'_, BTreeMap<ObjectKey, Arc<Set>>> {
        self.known.lock()
    }
}
