//! The rotations that this process serves, and whether a change is a reason to look at one.
//!
//! The watches report the operator's own writes back to it. Those echoes wake nothing: the pass that
//! made them has seen their result.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher},
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use tokio::time::Instant;

use super::queue::{Priority, Queue};
use crate::{
    api::names::ObjectKey,
    cluster::Recall,
    rotation::{Memory, Rotation},
};

/// More than a pass writes with 16 targets.
const ECHOES_KEPT: usize = 32;

#[derive(Default)]
pub struct Registry {
    entries: Mutex<BTreeMap<ObjectKey, Box<Entry>>>,
    /// The watches on Secrets and ServiceAccounts that are running, by resource and namespace.
    live_watches: Mutex<BTreeSet<(Watched, Option<String>)>>,
    pub queue: Queue<ObjectKey>,
}

#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub enum Watched {
    Secrets,
    Accounts,
    Webhooks,
}

struct Entry {
    rotation: Arc<Rotation>,
    progress: Progress,
    own_writes: VecDeque<SecretChange>,
    /// During a pass: the changes that are not yet known to be its own.
    unexplained: Option<Vec<SecretChange>>,
    /// Something has changed since the last pass began, so what it read no longer holds.
    is_disturbed: bool,
}

/// What passes hand on to each other.
#[derive(Default)]
pub struct Progress {
    pub memory: Option<Memory>,
    pub recall: Option<Recall>,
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

/// Where a copy of a rotation comes from.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Source {
    Watch,
    FirstList,
    /// The truth whatever came before, since a restore of etcd takes versions back.
    LaterList,
}

/// A finished pass.
pub struct Outcome {
    /// The rotation as the pass left it.
    pub rotation: Arc<Rotation>,
    pub progress: Progress,
    pub writes: Vec<SecretChange>,
    pub next: (Instant, Priority),
}

impl Registry {
    pub fn put(&self, rotation: Rotation, source: Source) {
        let (key, rotation) = (rotation.key().clone(), Arc::new(rotation));
        let mut entries = self.entries();
        match entries.get_mut(&key) {
            Some(entry) if source != Source::LaterList && is_newer(&entry.rotation, &rotation) => {}
            Some(entry) if entry.rotation.owner == rotation.owner => {
                let before = std::mem::replace(&mut entry.rotation, rotation.clone());
                // A pass under way is compared when it ends.
                let is_idle = entry.unexplained.is_none();
                if !before.asks_the_same_as(&rotation) || (is_idle && differs(&before, &rotation)) {
                    self.wake(&rotation, Priority::Normal);
                }
            }
            _ => {
                // Those that can wait are woken once the list is complete, so that they do not slow it.
                if source == Source::Watch || !rotation.looks_settled() {
                    self.wake(&rotation, Priority::Normal);
                }
                let entry = Entry {
                    rotation,
                    progress: Progress::default(),
                    own_writes: VecDeque::new(),
                    unexplained: None,
                    is_disturbed: false,
                };
                entries.insert(key, Box::new(entry));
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
        match self
            .entries()
            .get_mut(rotation)
            .map(Box::as_mut)
            .filter(|entry| !entry.own_writes.contains(&change))
        {
            Some(Entry { unexplained: Some(changes), .. }) => changes.push(change),
            Some(entry) => self.disturb(entry, Priority::Normal),
            None => {}
        }
    }

    pub fn delivering_to(&self, secret: &ObjectKey) -> Vec<ObjectKey> {
        let lists_it = |entry: &Entry| {
            entry.rotation.intent.iter().flat_map(|intent| &intent.targets).any(|(key, _)| key == secret)
        };
        self.entries().iter().filter(|(_, entry)| lists_it(entry)).map(|(key, _)| key.clone()).collect()
    }

    /// Has the chosen rotations, in a namespace or in all, looked at afresh.
    pub fn wake_where(
        &self,
        namespace: Option<&str>,
        priority: Priority,
        is_chosen: impl Fn(&Rotation) -> bool,
    ) {
        let mut entries = self.entries();
        let from = entries.range_mut(ObjectKey::new(namespace.unwrap_or_default(), "")..);
        let within = from.take_while(|(key, _)| namespace.is_none_or(|namespace| key.namespace == namespace));
        for (_, entry) in within.filter(|(_, entry)| is_chosen(&entry.rotation)) {
            self.disturb(entry, priority);
        }
    }

    /// The next rotation to work on, or nothing once the queue is closed.
    pub async fn begin_pass(&self) -> Option<(Arc<Rotation>, Progress)> {
        loop {
            let key = self.queue.take().await?;
            if let Some(entry) = self.entries().get_mut(&key) {
                entry.unexplained = Some(Vec::new());
                entry.progress.recall.take_if(|_| entry.is_disturbed);
                entry.is_disturbed = false;
                return Some((entry.rotation.clone(), std::mem::take(&mut entry.progress)));
            }
            self.queue.release(&key, None);
        }
    }

    pub fn end_pass(&self, Outcome { rotation, progress, writes, next }: Outcome) {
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
            if was_disturbed {
                self.disturb(entry, Priority::Normal);
            } else if differs(&rotation, &entry.rotation) {
                self.wake(&entry.rotation, Priority::Normal);
            }
        }
        self.queue.release(&key, Some(next));
    }

    pub fn set_watching(&self, watched: Watched, namespace: Option<&str>, is_live: bool) {
        let (mut live, watch) = (self.live_watches(), (watched, namespace.map(str::to_owned)));
        _ = if is_live { live.insert(watch) } else { live.remove(&watch) };
    }

    /// Whether a change to this namespace's Secrets and ServiceAccounts would be reported.
    pub fn is_watched(&self, namespace: &str) -> bool {
        let live = self.live_watches();
        [Watched::Secrets, Watched::Accounts].into_iter().all(|watched| {
            live.contains(&(watched, None)) || live.contains(&(watched, Some(namespace.to_owned())))
        })
    }

    fn live_watches(&self) -> MutexGuard<'_, BTreeSet<(Watched, Option<String>)>> {
        self.live_watches.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn disturb(&self, entry: &mut Entry, priority: Priority) {
        entry.is_disturbed = true;
        self.wake(&entry.rotation, priority);
    }

    fn wake(&self, rotation: &Rotation, priority: Priority) {
        self.queue.wake(rotation.key(), if rotation.is_urgent() { Priority::Urgent } else { priority });
    }

    fn entries(&self) -> MutexGuard<'_, BTreeMap<ObjectKey, Box<Entry>>> {
        self.entries.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Spares a pass that would end in a conflict, and keeps a deleted rotation from displacing its successor.
fn is_newer(one: &Rotation, other: &Rotation) -> bool {
    matches!((one.version.parse::<u64>(), other.version.parse::<u64>()), (Ok(one), Ok(other)) if one > other)
}

fn differs(one: &Rotation, other: &Rotation) -> bool {
    // A server that prunes the status stores less than was written, and writing it again would not help.
    one.version != other.version
        && (!one.asks_the_same_as(other) || one.status != other.status || one.finalizers != other.finalizers)
}
