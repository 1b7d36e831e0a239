//! Stands between the watches and the reconciles: it decides whether a change is a reason to reconcile
//! a rotation, and how soon, and keeps what one reconcile hands on to the next.
//!
//! The watches report the operator's own writes back to it. Those echoes wake nothing: the reconcile
//! that made them has seen their result.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher},
    sync::Arc,
};

use parking_lot::Mutex;
use tokio::{sync::SetOnce, time::Instant};

use super::{
    audit,
    cache::{ReadCache, WatchReport},
    remotes::Remotes,
    scheduler::{Priority, Scheduler, Timer},
    store::{Dependency, Key, Put, Scope, Store},
    tenant::Tenant,
};
use crate::{
    api::{RequestKind, names::ObjectKey},
    rotation::{Problem, Rotation, RuntimeState},
    time::Time,
};

/// More than a reconcile writes with 16 targets.
const ECHOES_KEPT: usize = 32;

/// What a rotation's reconciles hand on to each other. The tracker never looks inside.
#[derive(Default)]
pub struct Carryover {
    pub runtime: Option<RuntimeState>,
    pub cache: ReadCache,
    /// How many reconciles in a row did not get to their end.
    pub failures: u32,
}

/// A reconcile to be made.
pub struct Job {
    pub key: Key,
    pub rotation: Arc<Rotation>,
    pub priority: Priority,
    pub watches: WatchReport,
    /// The rotations were listed again, or its cluster has changed, so what made calls back off may be over.
    pub follows_outage: bool,
    /// Since when a new revocation waits for this reconcile to end.
    pub preempted: Arc<SetOnce<Instant>>,
}

/// A reconcile that has ended.
pub struct Reconciled {
    /// The rotation as it was left.
    pub rotation: Arc<Rotation>,
    pub carryover: Carryover,
    pub writes: Vec<SecretChange>,
    /// No marker is left that a `revoke` or a deletion asks to have deleted.
    pub is_revocation_served: bool,
    /// The rotation's end has come, and a marker may be left.
    pub is_ending: bool,
    pub next: Timer,
    /// The rotation's end, if that was still to come when the reconcile began.
    pub ends_at: Option<Instant>,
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

pub struct Tracker {
    state: Mutex<State>,
    remotes: Arc<Remotes>,
    pub scheduler: Scheduler<Tenant, Key>,
}

#[derive(Default)]
struct State {
    store: Store,
    tracked: BTreeMap<Key, Box<Tracked>>,
    live_watches: BTreeSet<(Dependency, Scope)>,
    /// How often each scope was listed to its end.
    lists: BTreeMap<Scope, u64>,
    lists_under_way: BTreeSet<Scope>,
}

#[derive(Default)]
struct Tracked {
    carryover: Carryover,
    own_writes: VecDeque<SecretChange>,
    /// Something that it depends on may have changed since its last reconcile began.
    is_disturbed: bool,
    follows_outage: bool,
    /// No marker is left for the last `revoke` or the deletion to delete. The status cannot always tell: it
    /// names only the last request, and a GitOps tool may have restored an earlier request.
    is_revocation_served: bool,
    /// Its end has come, and a marker may be left.
    is_ending: bool,
    /// The operator has let the deleted rotation go, with a record for each token.
    is_released: bool,
    /// A reconcile was told that it has its name on the remote cluster.
    has_its_name: bool,
    running: Option<Running>,
}

#[derive(Default)]
struct Running {
    /// The changes to Secrets that are not yet known to be its own.
    unexplained: Vec<SecretChange>,
    preempted: Arc<SetOnce<Instant>>,
    /// A list has replaced the copy that it began with, so its versions may be from before a restore.
    is_relisted: bool,
}

impl Tracker {
    pub fn new(workers: usize, remotes: Arc<Remotes>) -> Self {
        Self { state: Mutex::default(), remotes, scheduler: Scheduler::new(workers) }
    }

    pub fn snapshot(&self) -> Vec<Arc<Rotation>> {
        self.state.lock().store.within(&None).map(|(_, rotation)| rotation.clone()).collect()
    }

    pub fn get(&self, key: &ObjectKey) -> Option<Arc<Rotation>> {
        self.state.lock().store.get(key).map(|(_, rotation)| rotation.clone())
    }

    pub fn begin_list(&self, scope: &Scope) {
        let state = &mut *self.state.lock();
        state.store.begin_list(scope);
        state.lists_under_way.insert(scope.clone());
    }

    /// The number of the scope's last list. Nothing before its first, or during another.
    pub fn last_list(&self, scope: &Scope) -> Option<u64> {
        let state = self.state.lock();
        state.lists.get(scope).copied().filter(|_| !state.lists_under_way.contains(scope))
    }

    /// Nothing while they are being listed.
    pub fn rotations_in(&self, namespace: &str) -> Option<Vec<Arc<Rotation>>> {
        let (state, scope) = (self.state.lock(), Some(namespace.to_owned()));
        let all = || state.store.within(&scope).map(|(_, rotation)| rotation.clone()).collect();
        (!state.is_listing(namespace)).then(all)
    }

    /// Why a remote rotation may not use the slots of its name. One operator serves all rotations of a
    /// namespace, so no other can decide otherwise.
    pub fn claim_name(&self, rotation: &Rotation) -> Option<Problem> {
        let aliases = self.remotes.aliases_of(&rotation.named_remote()?.cluster);
        let State { store, tracked, .. } = &mut *self.state.lock();
        let keys = aliases.iter().flat_map(|cluster| store.rotations_of(cluster));
        let others = keys.filter_map(|key| Some(&**store.get(key)?.1));
        let problem =
            rotation.outranked_among(others, |it| tracked.get(it.key()).is_some_and(|it| it.has_its_name));
        tracked.get_mut(rotation.key()).into_iter().for_each(|own| own.has_its_name = problem.is_none());
        problem
    }

    /// Takes in a copy from a list or a watch. Returns whether its resourceVersion went back.
    pub fn put(&self, mut rotation: Rotation) -> bool {
        let state = &mut *self.state.lock();
        // The garbage collector takes its finalizer `orphan` off at once, so only one copy shows it.
        let known = state.store.get(rotation.key()).filter(|(_, known)| known.owner == rotation.owner);
        rotation.orphans_its_secrets |=
            rotation.is_deleted && known.is_some_and(|(_, it)| it.orphans_its_secrets);
        let rotation = Arc::new(rotation);
        let put = state.store.put(rotation.clone());
        let Some((key, _)) = state.store.get(rotation.key()) else { return false };
        let tracked = state.tracked.entry(key.clone()).or_default();
        let went_back = matches!(put, Put::Relisted { went_back: true, .. });
        let is_added = matches!(put, Put::Added);
        let is_due = match put {
            Put::Ignored => false,
            Put::Added => {
                **tracked = Tracked::default();
                // The others are woken when the list is complete, so that they do not slow it.
                !rotation.looks_settled()
            }
            Put::Updated { before } => tracked.update(&before, &rotation),
            Put::Relisted { before, .. } => {
                tracked.relist();
                tracked.update(&before, &rotation) || rotation.is_urgent()
            }
        };
        if is_added {
            self.recount(state, &rotation);
        }
        if is_due || went_back {
            // A restore may have brought a revoked token back.
            let priority = if went_back { Priority::Revocation } else { Priority::Normal };
            self.wake(state, rotation.key(), priority);
        }
        went_back
    }

    /// Takes in a rotation that a watch reports as added or changed.
    pub fn changed(&self, rotation: Rotation) {
        let key = rotation.key().clone();
        let is_known =
            self.state.lock().store.get(&key).is_some_and(|(_, known)| known.owner == rotation.owner);
        self.put(rotation);
        if !is_known {
            self.wake(&self.state.lock(), &key, Priority::Normal);
        }
    }

    pub fn remove(&self, key: &ObjectKey) {
        self.forget(&mut self.state.lock(), key);
    }

    /// Call this before the finalizer is removed, since the watch may then be faster than the reconcile.
    pub fn release(&self, key: &ObjectKey) {
        self.state.lock().tracked.get_mut(key).into_iter().for_each(|tracked| tracked.is_released = true);
    }

    /// Forgets the rotations that the list did not show, wakes the others, and returns their number.
    pub fn end_list(&self, scope: &Scope, now: Time) -> usize {
        let state = &mut *self.state.lock();
        state.lists_under_way.remove(scope);
        *state.lists.entry(scope.clone()).or_default() += 1;
        state.store.unlisted(scope).iter().for_each(|key| self.forget(state, key));
        // An end that came while no operator ran has no timer.
        for (key, rotation) in state.store.within(scope) {
            if rotation.has_ended(now) && !rotation.reports_its_end() {
                state.tracked.entry(key.clone()).or_default().is_ending = true;
            }
        }
        self.disturb_all(state, scope, |_| true)
    }

    /// Anything may have happened before a watch began, so the rotations that depend on it are woken.
    pub fn watch_began(&self, kind: Dependency, scope: &Scope) {
        let state = &mut *self.state.lock();
        state.live_watches.insert((kind, scope.clone()));
        self.disturb_all(state, scope, |rotation| {
            kind != Dependency::WebhookConfiguration
                || rotation.spec.as_ref().is_ok_and(|spec| spec.asked.webhook.is_some())
        });
    }

    pub fn watch_ended(&self, kind: Dependency, scope: &Scope) {
        self.state.lock().live_watches.remove(&(kind, scope.clone()));
    }

    /// For a change of a RemoteCluster, or of its reach.
    pub fn cluster_changed(&self, cluster: &str) {
        let state = &mut *self.state.lock();
        for key in state.store.rotations_of(cluster).cloned().collect::<Vec<_>>() {
            state.tracked.entry(key.clone()).or_default().follows_outage = true;
            self.wake(state, &key, Priority::Normal);
        }
    }

    /// The RemoteClusters were listed, or cannot be.
    pub fn clusters_listed(&self) {
        self.disturb_all(&mut self.state.lock(), &None, |rotation| rotation.is_remote());
    }

    pub fn rotations_of(&self, cluster: &str) -> Vec<Arc<Rotation>> {
        let store = &self.state.lock().store;
        store.rotations_of(cluster).filter_map(|key| Some(store.get(key)?.1.clone())).collect()
    }

    /// Those for which the cluster must stay.
    pub fn count_rotations_of(&self, cluster: &str) -> usize {
        let needs_it = self.remotes.is_needed_by(cluster);
        self.rotations_of(cluster).iter().filter(|rotation| needs_it(rotation)).count()
    }

    pub fn has_remote_rotations(&self) -> bool {
        self.state.lock().store.within(&None).any(|(_, rotation)| rotation.is_remote())
    }

    /// `change` tells an echo from someone else's write. The operator writes only Secrets.
    pub fn dependency_changed(&self, kind: Dependency, object: &ObjectKey, change: SecretChange) {
        if kind == Dependency::Secret {
            self.remotes.secret_changed(object);
        }
        let state = &mut *self.state.lock();
        for key in state.store.dependents(kind, object).cloned().collect::<Vec<_>>() {
            let Some(tracked) = state.tracked.get_mut(&key) else { continue };
            match &mut tracked.running {
                _ if tracked.own_writes.contains(&change) => {}
                // More than it can have written are someone else's.
                Some(running) if running.unexplained.len() <= ECHOES_KEPT => running.unexplained.push(change),
                _ => {
                    tracked.is_disturbed = true;
                    self.wake(state, &key, Priority::Normal);
                }
            }
        }
    }

    /// Waits for the next reconcile that may start. The caller must give it to [`Self::finish`].
    pub async fn next_job(&self) -> (Job, Carryover) {
        loop {
            let (key, priority) = self.scheduler.next().await;
            match self.state.lock().start(&key, priority) {
                Some(started) => return started,
                None => self.scheduler.finish(&key, None),
            }
        }
    }

    pub fn finish(&self, job: &Job, reconciled: Reconciled) {
        let Reconciled { rotation, carryover, writes, is_revocation_served, is_ending, next, ends_at } =
            reconciled;
        let state = &mut *self.state.lock();
        // Otherwise the rotation was deleted meanwhile, and perhaps created again.
        if let Some(tracked) = state.tracked.get_mut(&job.key)
            && let Some(running) = tracked.running.take()
        {
            (tracked.carryover, tracked.is_ending) = (carryover, is_ending);
            tracked.is_revocation_served =
                is_revocation_served && !running.preempted.initialized() && !running.is_relisted;
            tracked.own_writes.extend(writes);
            let is_disturbed = running.unexplained.iter().any(|change| !tracked.own_writes.contains(change));
            tracked.is_disturbed |= is_disturbed;
            tracked.own_writes.drain(..tracked.own_writes.len().saturating_sub(ECHOES_KEPT));
            if !running.is_relisted {
                state.store.put_written(&rotation);
            }
            if is_disturbed || state.store.get(&job.key).is_some_and(|(_, latest)| differs(&rotation, latest))
            {
                self.wake(state, &job.key, Priority::Normal);
            }
        }
        // The end has its own timer, since the reconcile before the end may still be queued then.
        let end = ends_at.map(|at| (at, Priority::Revocation));
        self.scheduler.finish(&job.key, end.into_iter().chain([next]));
    }

    fn forget(&self, state: &mut State, key: &ObjectKey) {
        let rotation = state.store.get(key).map(|(_, rotation)| rotation.clone());
        state.store.remove(key);
        if state.tracked.remove(key).is_some_and(|tracked| !tracked.is_released) {
            rotation.as_deref().inspect(|rotation| audit::log_abandoned(rotation));
        }
        let Some(rotation) = rotation else { return };
        self.recount(state, &rotation);
        // One of them may have been waiting for its name.
        for key in rotation.named_remote().iter().flat_map(|remote| state.store.rotations_of(&remote.cluster))
        {
            if state.store.get(key).is_some_and(|(_, other)| rotation.is_rival_of(other)) {
                self.wake(state, key, Priority::Normal);
            }
        }
    }

    /// Tells those who count a cluster's rotations that this one has come or gone.
    fn recount(&self, state: &State, rotation: &Rotation) {
        let Some(remote) = rotation.named_remote() else { return };
        // A cluster is checked and held from its first rotation to its last.
        if state.store.rotations_of(&remote.cluster).nth(1).is_none() {
            self.remotes.recheck(&remote.cluster);
        }
        self.wake(state, &self.remotes.credential_rotation(&remote.cluster), Priority::Routine);
    }

    fn disturb_all(&self, state: &mut State, scope: &Scope, is_chosen: impl Fn(&Rotation) -> bool) -> usize {
        let chosen = state.store.within(scope).filter(|(_, rotation)| is_chosen(rotation));
        let keys: Vec<Key> = chosen.map(|(key, _)| key.clone()).collect();
        for key in &keys {
            state.tracked.entry(key.clone()).or_default().is_disturbed = true;
            self.wake(state, key, Priority::Routine);
        }
        keys.len()
    }

    fn wake(&self, state: &State, key: &ObjectKey, priority: Priority) {
        let (Some((key, rotation)), Some(tracked)) = (state.store.get(key), state.tracked.get(key)) else {
            return;
        };
        // Another rotation with the same name on the remote may come later in the list, so wait. The end of
        // the list wakes both.
        if rotation.is_remote() && !rotation.has_had_tokens() && state.is_listing(&key.namespace) {
            return;
        }
        let Some(tenant) = self.remotes.tenant_of(rotation) else { return };
        let is_urgent = tracked.is_ending || (rotation.is_urgent() && !tracked.is_revocation_served);
        self.scheduler.wake(tenant, key, if is_urgent { Priority::Revocation } else { priority });
    }
}

impl State {
    fn is_listing(&self, namespace: &str) -> bool {
        self.lists_under_way.iter().any(|scope| scope.as_ref().is_none_or(|only| only == namespace))
    }

    fn start(&mut self, key: &Key, priority: Priority) -> Option<(Job, Carryover)> {
        let is_watched = [Dependency::Secret, Dependency::ServiceAccount].into_iter().all(|kind| {
            [None, Some(key.namespace.clone())]
                .into_iter()
                .any(|scope| self.live_watches.contains(&(kind, scope)))
        });
        let (rotation, tracked) = (self.store.get(key)?.1.clone(), self.tracked.get_mut(key)?);
        let watches = match (is_watched, std::mem::take(&mut tracked.is_disturbed)) {
            (false, _) => WatchReport::Unwatched,
            (true, true) => WatchReport::Changed,
            (true, false) => WatchReport::Unchanged,
        };
        let follows_outage = std::mem::take(&mut tracked.follows_outage);
        let preempted = tracked.running.insert(Running::default()).preempted.clone();
        let job = Job { key: key.clone(), rotation, priority, watches, follows_outage, preempted };
        Some((job, std::mem::take(&mut tracked.carryover)))
    }
}

impl Tracked {
    /// Returns whether the change calls for a reconcile.
    fn update(&mut self, before: &Rotation, after: &Rotation) -> bool {
        let revocation =
            |rotation: &Rotation| (rotation.is_deleted, rotation.requests.get(&RequestKind::Revoke).cloned());
        if revocation(before) != revocation(after) && after.is_urgent() {
            self.is_revocation_served = false;
            self.running.iter().for_each(|running| _ = running.preempted.set(Instant::now()));
        }
        // A reconcile under way is compared when it ends.
        !before.asks_the_same_as(after) || (self.running.is_none() && differs(before, after))
    }

    /// After a restore of etcd, versions are used a second time, so no echo can be told by its version.
    /// The rotation's memory stays: it may be all that knows of a `revoke`.
    fn relist(&mut self) {
        self.own_writes.clear();
        (self.is_disturbed, self.follows_outage, self.is_revocation_served) = (true, true, false);
        self.running.iter_mut().for_each(|running| running.is_relisted = true);
    }
}

fn differs(one: &Rotation, other: &Rotation) -> bool {
    // A server that prunes the status stores less than was written, and writing it again would not help.
    one.version != other.version
        && (!one.asks_the_same_as(other) || one.status != other.status || one.finalizers != other.finalizers)
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use futures::FutureExt;
    use serde_json::json;

    use super::*;
    use crate::controller::testing::{key, rotation, rotation_with};

    fn start(tracker: &Tracker) -> Option<Job> {
        tracker.next_job().now_or_never().map(|(job, _)| job)
    }

    fn finish(tracker: &Tracker, job: &Job, writes: Vec<SecretChange>) {
        tracker.finish(job, Reconciled { writes, ..reconciled(job) });
    }

    fn reconciled(job: &Job) -> Reconciled {
        Reconciled {
            rotation: job.rotation.clone(),
            carryover: Carryover { failures: 7, ..Carryover::default() },
            writes: Vec::new(),
            is_revocation_served: true,
            is_ending: false,
            next: (Instant::now() + Duration::from_secs(600), Priority::Normal),
            ends_at: None,
        }
    }

    /// With `ci/deployer` in its first reconcile.
    fn watching() -> (Tracker, Job) {
        let tracker = Tracker::new(16, Arc::new(Remotes::new(String::new(), [None].into())));
        tracker.watch_began(Dependency::Secret, &None);
        tracker.watch_began(Dependency::ServiceAccount, &None);
        tracker.changed(rotation());
        let job = start(&tracker).unwrap();
        (tracker, job)
    }

    fn revoked(version: &str, id: &str) -> Rotation {
        rotation_with(json!({"resourceVersion": version, "annotations": {"tokenrotor.dev/revoke": id}}))
    }

    #[tokio::test]
    async fn someone_elses_write_to_one_of_its_secrets_wakes_a_rotation_and_its_own_does_not() {
        let ((tracker, job), own) = (watching(), SecretChange::new("s", Some("1")));
        tracker.dependency_changed(Dependency::Secret, &key("deployer-token"), own);
        finish(&tracker, &job, vec![own]);
        tracker.dependency_changed(Dependency::Secret, &key("deployer-token"), own);
        tracker.dependency_changed(Dependency::Secret, &key("deployer"), SecretChange::new("s", None));
        assert!(start(&tracker).is_none());

        for name in ["deployer-token", "deployer-ledger", "deployer-slot-a", "deployer-slot-b"] {
            tracker.dependency_changed(Dependency::Secret, &key(name), SecretChange::new("s", None));
            let job = start(&tracker).expect(name);
            assert_eq!(job.watches, WatchReport::Changed);
            finish(&tracker, &job, vec![]);
        }
    }

    #[tokio::test]
    async fn a_revoke_preempts_the_running_reconcile_and_is_urgent_only_until_it_is_served() {
        let (tracker, job) = watching();
        tracker.changed(revoked("11", "restored"));
        assert!(job.preempted.initialized());
        finish(&tracker, &job, vec![]);
        let job = start(&tracker).unwrap();
        assert_eq!(job.priority, Priority::Revocation);

        // The status never names a value that the ledger had seen before.
        finish(&tracker, &job, vec![]);
        tracker.dependency_changed(Dependency::ServiceAccount, &key("deployer"), SecretChange::new("", None));
        let job = start(&tracker).unwrap();
        assert_eq!(job.priority, Priority::Normal);
        finish(&tracker, &job, vec![]);
        tracker.changed(revoked("12", "new"));
        assert_eq!(start(&tracker).unwrap().priority, Priority::Revocation);
    }

    #[tokio::test]
    async fn a_rotation_that_reaches_its_end_starts_as_a_revocation() {
        let (tracker, job) = watching();
        tracker.finish(&job, Reconciled { ends_at: Some(Instant::now()), ..reconciled(&job) });
        assert_eq!(start(&tracker).unwrap().priority, Priority::Revocation);
    }

    #[tokio::test]
    async fn a_rotation_with_a_marker_past_its_end_is_a_revocation_whatever_wakes_it() {
        let (tracker, job) = watching();
        tracker.finish(&job, Reconciled { is_ending: true, ..reconciled(&job) });
        tracker.wake(&tracker.state.lock(), &job.key, Priority::Normal);
        assert_eq!(start(&tracker).unwrap().priority, Priority::Revocation);
    }

    #[tokio::test]
    async fn a_list_starts_a_rotation_as_a_revocation_only_if_its_end_has_passed() {
        let end: Time = "2030-01-31T17:00:00Z".parse().unwrap();
        let object = json!({
            "metadata": {"namespace": "ci", "name": "guest", "uid": "g", "resourceVersion": "11"},
            "spec": {"serviceAccountName": "guest", "endsAt": end},
        });
        for (now, priority) in [(Time::default(), Priority::Normal), (end, Priority::Revocation)] {
            let (tracker, _) = watching();
            tracker.begin_list(&None);
            tracker.put(serde_json::from_value(object.clone()).unwrap());
            tracker.end_list(&None, now);
            assert_eq!(start(&tracker).unwrap().priority, priority);
        }
    }

    #[tokio::test]
    async fn only_a_list_takes_a_version_back_and_a_reconcile_from_before_it_does_not_undo_that() {
        let ((tracker, job), older) = (watching(), || rotation_with(json!({"resourceVersion": "5"})));
        assert!(!tracker.put(older()));
        tracker.begin_list(&None);
        assert!(tracker.put(older()));
        assert_eq!(tracker.end_list(&None, Time::default()), 1);
        finish(&tracker, &job, vec![]);

        let (job, carryover) = tracker.next_job().now_or_never().unwrap();
        assert_eq!((job.rotation.version.as_str(), job.priority), ("5", Priority::Revocation));
        assert_eq!((job.watches, job.follows_outage, carryover.failures), (WatchReport::Changed, true, 7));

        tracker.begin_list(&None);
        assert_eq!((tracker.end_list(&None, Time::default()), tracker.snapshot().len()), (0, 0));
    }
}
