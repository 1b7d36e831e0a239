//! One round of work on one set: plan, store the status, and change some of its rotations.

use std::{
    collections::{BTreeMap, BTreeSet},
    hash::{DefaultHasher, Hash, Hasher},
    sync::Arc,
    time::Duration,
};

use futures::{StreamExt, stream};
use tokio::time::Instant;

use super::{anchor, shared::Sets};
use crate::{
    api::{RemoteCluster, TokenRotation, TokenRotationSetStatus, TokenRotationSpec, names::ObjectKey},
    cluster::Collection,
    controller::Context,
    fault::Fault,
    hub::set::{Action, Anchor, Change, Digests, Facts, Member, Obstacle, Plan, Reason, Set, plan},
    rotation::{Problem, Rotation, ValidSpec},
    text::with_hint,
};

/// The most changes in one pass. The namespace's other sets then have their turn.
const BATCH: usize = 128;
/// One namespace's share of the calls.
const CONCURRENCY: usize = 4;
const LONGEST_PAUSE: Duration = Duration::from_secs(60);

/// The RemoteClusters at one moment.
pub struct Clusters {
    listed: Result<Vec<Arc<RemoteCluster>>, Obstacle>,
    fingerprint: u64,
}

impl Clusters {
    /// Nothing until it is known whether they can be listed.
    pub fn of(context: &Context) -> Option<Self> {
        let listed = context.remotes.listed()?;
        let versions = listed.iter().flatten().map(|cluster| &cluster.metadata.resource_version);
        let fingerprint = fingerprint([(fingerprint(versions), listed.as_ref().err())]);
        let obstacle = |problem: Problem| Reason::MissingPermission.because(problem.to_string());
        Some(Self { listed: listed.map_err(obstacle), fingerprint })
    }
}

/// What the passes of one set hand on to each other. A restart loses nothing that matters.
#[derive(Default)]
pub struct Memory {
    /// Of all that the last pass read.
    fingerprint: Option<u64>,
    due_at: Option<Instant>,
    generation: i64,
    /// What was last found, and when to look again.
    anchor: Option<(Result<Anchor, Obstacle>, Retry)>,
    digests: Digests,
    /// By cluster, as are the retries.
    failed: BTreeMap<String, Obstacle>,
    retries: BTreeMap<String, Retry>,
    /// For the writes to the set itself.
    own_retry: Option<Retry>,
}

#[derive(Clone, Copy)]
struct Retry {
    at: Instant,
    pause: Duration,
}

impl Retry {
    fn after(last: Option<&Self>) -> Self {
        let pause = last.map_or(Duration::from_secs(1), |last| LONGEST_PAUSE.min(last.pause * 2));
        Self { at: Instant::now() + pause, pause }
    }
}

/// What the sets of one namespace are judged by.
pub struct Pass<'a> {
    context: &'a Context,
    sets: &'a Sets,
    clusters: &'a Clusters,
    rotations: &'a [Arc<Rotation>],
    fingerprint: u64,
}

impl<'a> Pass<'a> {
    pub fn new(
        context: &'a Context,
        sets: &'a Sets,
        clusters: &'a Clusters,
        rotations: &'a [Arc<Rotation>],
    ) -> Self {
        let versions = fingerprint(rotations.iter().map(|rotation| &rotation.version));
        Self {
            context,
            sets,
            clusters,
            rotations,
            fingerprint: fingerprint([versions, clusters.fingerprint]),
        }
    }

    /// Does nothing unless something has changed or fallen due.
    pub async fn run(&self, set: Arc<Set>, memory: &mut Memory) {
        // A deletion is a new generation too.
        if memory.generation != set.generation {
            *memory = Memory { generation: set.generation, ..Memory::default() };
        }
        let (read, now) = (Some(fingerprint([(self.fingerprint, &set.version)])), Instant::now());
        let is_due = memory.fingerprint != read || memory.due_at.is_some_and(|time| time <= now);
        if !is_due || memory.own_retry.is_some_and(|retry| now < retry.at) {
            return;
        }
        if let Err(fault) = self.work(&set, read, memory).await {
            if !fault.is_conflict() && !fault.is_not_found() {
                tracing::warn!(set = %set.key, %fault, "cannot serve a TokenRotationSet");
                memory.own_retry = Some(Retry::after(memory.own_retry.as_ref()));
            }
            memory.fingerprint = None;
        }
    }

    /// `read` is the fingerprint of what this pass goes by.
    async fn work(&self, set: &Arc<Set>, read: Option<u64>, memory: &mut Memory) -> Result<(), Fault> {
        let (anchor, look) = match memory.anchor.clone() {
            Some(known) if Instant::now() < known.1.at => known,
            known => self.look_at_anchor(set, known.filter(|it| it.0.is_err()).map(|it| it.1)).await?,
        };
        memory.anchor = Some((anchor.clone(), look));
        // A plan for a large fleet takes milliseconds, and other namespaces share this task.
        tokio::task::yield_now().await;
        let (now, started_at) = (self.context.home.cluster.now(), Instant::now());
        let facts = Facts {
            set,
            anchor: anchor.as_ref().copied(),
            clusters: self.clusters.listed.as_deref(),
            rotations: &Vec::from_iter(self.rotations.iter().map(|rotation| member(rotation))),
            credential_namespace: self.context.remotes.credential_namespace(),
            failed: &memory.failed,
            check,
            now,
        };
        let Plan { finalizers, status, changes, due_at } = plan(&facts, &mut memory.digests);
        let is_let_go = set.is_deleted && finalizers.is_some();
        if is_let_go {
            self.sets.in_turn(self.confirm_rotations(&set.key)).await?;
        }
        self.write_set(set.clone(), finalizers, status).await?;
        if is_let_go {
            // Not before: a set without its anchor is taken for one that was deleted in the foreground.
            _ = self.sets.in_turn(anchor::delete(&self.context.home.cluster, set)).await;
        }
        let has_tried = self.make_changes(&set.key, changes, memory).await;
        let wait_ends_at = due_at.map(|time| started_at + (time - now).to_std().unwrap_or_default());
        memory.due_at =
            memory.retries.values().chain([&look]).map(|retry| retry.at).chain(wait_ends_at).min();
        // The next pass reports what failed, and goes on with the next batch.
        (memory.fingerprint, memory.own_retry) = (read.filter(|_| !has_tried), None);
        Ok(())
    }

    /// Returns what it found, and when to look again. `last` is of a look that failed.
    async fn look_at_anchor(
        &self,
        set: &Set,
        last: Option<Retry>,
    ) -> Result<(Result<Anchor, Obstacle>, Retry), Fault> {
        let found = match self.sets.in_turn(anchor::keep(&self.context.home.cluster, set)).await {
            Err(fault) if fault.is_refusal() => {
                Err(explain(&set.key, &format!("keep Secret {}", set.key.anchor()), &fault))
            }
            found => found?,
        };
        let pause = self.context.settings.check_interval.to_std().unwrap_or(LONGEST_PAUSE);
        let look = match found {
            Ok(_) => Retry { at: Instant::now() + pause, pause },
            Err(_) => Retry::after(last.as_ref()),
        };
        Ok((found, look))
    }

    /// Fails if the set has a rotation that the watch has yet to bring. Once the set is gone, nothing would delete it.
    async fn confirm_rotations(&self, set: &ObjectKey) -> Result<(), Fault> {
        let known = BTreeSet::from_iter(self.rotations.iter().map(|rotation| &rotation.uid));
        let mut unknown = None;
        let take = |rotation: Rotation| {
            if rotation.membership.as_ref().is_some_and(|it| it.set == set.name)
                && !known.contains(&rotation.uid)
            {
                unknown = Some(rotation.key().clone());
            }
        };
        self.context
            .home
            .cluster
            .list_each(&Collection::of::<TokenRotation>(Some(&set.namespace)), take)
            .await?;
        unknown.map_or(Ok(()), |key| {
            Err(Fault::unanswered(format!("the watch has not reported TokenRotation {key} yet")))
        })
    }

    async fn write_set(
        &self,
        mut set: Arc<Set>,
        finalizers: Option<Vec<String>>,
        status: Option<TokenRotationSetStatus>,
    ) -> Result<(), Fault> {
        let home = &self.context.home.cluster;
        if let Some(finalizers) = finalizers {
            set =
                self.sets.put_written(self.sets.in_turn(home.write_set_finalizers(&set, &finalizers)).await?);
        }
        if let Some(status) = status.filter(|status| *status != set.status) {
            self.sets.put_written(self.sets.in_turn(home.write_set_status(&set, &status)).await?);
        }
        Ok(())
    }

    /// Returns whether any was tried.
    async fn make_changes(&self, set: &ObjectKey, mut changes: Vec<Change>, memory: &mut Memory) -> bool {
        let wanted: BTreeSet<&String> = changes.iter().map(|change| &change.cluster).collect();
        memory.failed.retain(|cluster, _| wanted.contains(cluster));
        memory.retries.retain(|cluster, _| wanted.contains(cluster));
        let (now, retry_at) =
            (Instant::now(), |it: &Change| memory.retries.get(&it.cluster).map(|retry| retry.at));
        changes.retain(|change| retry_at(change).is_none_or(|time| time <= now));
        // A deletion revokes, so it goes first. What has failed before goes last.
        changes.sort_by_key(|change| (retry_at(change), !matches!(change.action, Action::Delete { .. })));
        changes.truncate(BATCH);

        let attempt = |change: Change| async move { (self.sets.in_turn(self.make(&change)).await, change) };
        let results: Vec<_> =
            stream::iter(changes).map(attempt).buffer_unordered(CONCURRENCY).collect().await;
        let has_tried = !results.is_empty();
        for (result, Change { cluster, rotation, action }) in results {
            let (verb, done) = words(&action);
            match result {
                Ok(()) => {
                    tracing::info!(%set, %rotation, cluster, "{done} a set's rotation");
                    memory.failed.remove(&cluster);
                }
                // The watch brings what has changed.
                Err(fault) if fault.is_conflict() => {}
                Err(fault) => {
                    let obstacle = explain(set, &format!("{verb} TokenRotation {rotation}"), &fault);
                    if memory.failed.insert(cluster.clone(), obstacle).is_none() {
                        tracing::warn!(%set, %rotation, cluster, %fault, "cannot {verb} a set's rotation");
                    }
                }
            }
            // After a success too: a mutating webhook may undo the change each time.
            let retry = Retry::after(memory.retries.get(&cluster));
            memory.retries.insert(cluster, retry);
        }
        has_tried
    }

    async fn make(&self, Change { rotation, action, .. }: &Change) -> Result<(), Fault> {
        let home = &self.context.home.cluster;
        match action {
            Action::Create(draft) => home.create_rotation(&rotation.namespace, &draft.rotation()).await,
            Action::SetSpec { version, draft, suspend } => {
                home.replace_rotation_spec(rotation, version, &draft.spec(*suspend)).await
            }
            Action::SetLabels { version, labels } => home.label_rotation(rotation, version, labels).await,
            Action::Delete { version } => home.delete_unchanged_rotation(rotation, version).await,
        }
    }
}

fn member(rotation: &Rotation) -> Member<'_> {
    Member {
        name: &rotation.key().name,
        version: &rotation.version,
        generation: rotation.generation,
        is_deleted: rotation.is_deleted,
        cluster: rotation.named_remote().map(|remote| &*remote.cluster),
        membership: rotation.membership.as_deref(),
        status: &rotation.status,
    }
}

fn check(key: &ObjectKey, spec: &TokenRotationSpec) -> Result<(), String> {
    ValidSpec::new(key, spec.clone()).map(drop).map_err(|problem| problem.to_string())
}

fn words(action: &Action) -> (&'static str, &'static str) {
    match action {
        Action::Create(_) => ("create", "created"),
        Action::SetSpec { .. } => ("change", "changed"),
        Action::SetLabels { .. } => ("label", "labelled"),
        Action::Delete { .. } => ("delete", "deleted"),
    }
}

fn explain(ObjectKey { namespace, name }: &ObjectKey, attempt: &str, fault: &Fault) -> Obstacle {
    // The hint comes before the server's words, since a long message is cut.
    let grant = format!("apply the output of `tokenrotor rbac -n {namespace} --set {name}`");
    let (reason, hint) = match fault {
        _ if fault.is_forbidden() => (Reason::MissingPermission, Some(&*grant)),
        _ if fault.is_refusal() => (Reason::Refused, None),
        _ => (Reason::ApiError, None),
    };
    reason.because(format!("{} ({fault})", with_hint(&format!("cannot {attempt}"), hint)))
}

fn fingerprint(parts: impl IntoIterator<Item: Hash>) -> u64 {
    let mut hasher = DefaultHasher::new();
    parts.into_iter().for_each(|part| part.hash(&mut hasher));
    hasher.finish()
}
