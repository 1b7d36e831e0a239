//! The rotations that this process serves, and whether a change is a reason to look at one.
//!
//! The watches report the operator's own writes back to it. Those echoes wake nothing: the pass that
//! made them has seen their result.

use std::{
    collections::{BTreeMap, VecDeque},
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher},
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use tokio::time::Instant;

use super::queue::{Priority, Queue};
use crate::{
    api::names::ObjectKey,
    rotation::{Memory, Rotation},
};

/// More than a pass writes with 16 targets.
const ECHOES_KEPT: usize = 32;

#[derive(Default)]
pub struct Registry {
    entries: Mutex<BTreeMap<ObjectKey, Entry>>,
    pub queue: Queue<ObjectKey>,
}

struct Entry {
    rotation: Arc<Rotation>,
    progress: Progress,
    own_writes: VecDeque<SecretChange>,
    /// During a pass: the changes that are not yet known to be its own.
    unexplained: Option<Vec<SecretChange>>,
}

/// What passes hand on to each other.
#[derive(Default)]
pub struct Progress {
    pub memory: Option<Memory>,
    /// How many passes in a row did not get to their end.
    pub cut_short: u32,
}

/// The fingerprint of one write to a Secret.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub struct SecretChange(u64);

impl SecretChange {
    /// `version` is absent for a deletion.
    pub fn new(uid: &str, version: Option<&str>) -> Self {
        Self(BuildHasherDefault::<DefaultHasher>::default().hash_one((uid, version)))
    }
}

/// A finished pass.
pub struct Outcome {
    /// The rotation as the pass left it.
    pub rotation: Arc<Rotation>,
    pub progress: Progress,
    pub writes: Vec<SecretChange>,
    pub wake_at: Instant,
}

impl Registry {
    /// `is_listed` tells a list, which is the truth whatever came before, from a watch event.
    pub fn put(&self, rotation: Rotation, is_listed: bool) {
        let (key, rotation) = (rotation.key().clone(), Arc::new(rotation));
        let mut entries = self.entries();
        match entries.get_mut(&key).filter(|entry| entry.rotation.owner == rotation.owner) {
            Some(entry) if !is_listed && is_newer(&entry.rotation, &rotation) => {}
            Some(entry) => {
                let before = std::mem::replace(&mut entry.rotation, rotation.clone());
                // A pass under way is compared when it ends.
                let is_idle = entry.unexplained.is_none();
                if !before.asks_the_same_as(&rotation) || (is_idle && differs(&before, &rotation)) {
                    self.wake(&rotation, Priority::Normal);
                }
            }
            None => {
                self.wake(
                    &rotation,
                    if rotation.looks_settled() { Priority::Routine } else { Priority::Normal },
                );
                let entry = Entry {
                    rotation,
                    progress: Progress::default(),
                    own_writes: VecDeque::new(),
                    unexplained: None,
                };
                entries.insert(key, entry);
            }
        }
    }

    pub fn remove(&self, key: &ObjectKey) {
        self.entries().remove(key);
    }

    pub fn remove_where(&self, is_gone: impl Fn(&ObjectKey) -> bool) {
        self.entries().retain(|key, _| !is_gone(key));
    }

    pub fn snapshot(&self) -> Vec<Arc<Rotation>> {
        self.entries().values().map(|entry| entry.rotation.clone()).collect()
    }

    pub fn secret_changed(&self, rotation: &ObjectKey, change: SecretChange) {
        match self.entries().get_mut(rotation).filter(|entry| !entry.own_writes.contains(&change)) {
            Some(Entry { unexplained: Some(changes), .. }) => changes.push(change),
            Some(entry) => self.wake(&entry.rotation, Priority::Normal),
            None => {}
        }
    }

    /// Wakes the chosen rotations in a namespace, or in all.
    pub fn wake_where(
        &self,
        namespace: Option<&str>,
        priority: Priority,
        is_chosen: impl Fn(&Rotation) -> bool,
    ) {
        let entries = self.entries();
        let from = entries.range(ObjectKey::new(namespace.unwrap_or_default(), "")..);
        let within = from.take_while(|(key, _)| namespace.is_none_or(|namespace| key.namespace == namespace));
        for (_, entry) in within.filter(|(_, entry)| is_chosen(&entry.rotation)) {
            self.wake(&entry.rotation, priority);
        }
    }

    /// The next rotation to work on, or nothing once the queue is closed.
    pub async fn begin_pass(&self) -> Option<(Arc<Rotation>, Progress)> {
        loop {
            let key = self.queue.take().await?;
            if let Some(entry) = self.entries().get_mut(&key) {
                entry.unexplained = Some(Vec::new());
                return Some((entry.rotation.clone(), std::mem::take(&mut entry.progress)));
            }
            self.queue.release(&key, None);
        }
    }

    pub fn end_pass(&self, Outcome { rotation, progress, writes, wake_at }: Outcome) {
        let key = rotation.key().clone();
        let mut entries = self.entries();
        if let Some(entry) = entries.get_mut(&key).filter(|entry| entry.rotation.owner == rotation.owner) {
            entry.progress = progress;
            entry.own_writes.extend(writes);
            let changes = entry.unexplained.take().unwrap_or_default();
            let was_disturbed = changes.iter().any(|change| !entry.own_writes.contains(change));
            entry.own_writes.drain(..entry.own_writes.len().saturating_sub(ECHOES_KEPT));
            if is_newer(&rotation, &entry.rotation) {
                entry.rotation = rotation.clone();
            }
            if was_disturbed || differs(&rotation, &entry.rotation) {
                self.wake(&entry.rotation, Priority::Normal);
            }
        }
        self.queue.release(&key, Some(wake_at));
    }

    fn wake(&self, rotation: &Rotation, priority: Priority) {
        self.queue.wake(rotation.key(), if rotation.is_urgent() { Priority::Urgent } else { priority });
    }

    fn entries(&self) -> MutexGuard<'_, BTreeMap<ObjectKey, Entry>> {
        self.entries.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Only spares a pass that would end in a conflict. Nothing is safe or unsafe by it.
fn is_newer(one: &Rotation, other: &Rotation) -> bool {
    matches!((one.version.parse::<u64>(), other.version.parse::<u64>()), (Ok(one), Ok(other)) if one > other)
}

fn differs(one: &Rotation, other: &Rotation) -> bool {
    !one.asks_the_same_as(other) || one.status != other.status || one.finalizers != other.finalizers
}
