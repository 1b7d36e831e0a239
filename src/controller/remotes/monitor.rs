//! Checks one remote cluster, on no worker, and tells its rotations and its RemoteCluster what it finds.

use std::{convert::Infallible, sync::Arc, time::Duration};

use serde_json::Value;
use tokio::time::{Instant, sleep_until, timeout_at};

use super::{
    Observation, Remote,
    check::{ClusterHealth, check, knock},
    contact::{count_rotations, require_record},
    forget::{self, Countdown, Write},
    object::{ClusterObject, Received},
    restore,
    status::status,
};
use crate::{
    api::{
        RemoteClusterStatus,
        names::{CLUSTER_FINALIZER, FORCE_REMOVAL, FORGOTTEN, stable_hash},
    },
    controller::Context,
    fault::Fault,
    rotation::{Problem, Reason},
    time::Time,
};

/// The longest time between two checks of a healthy cluster.
const AT_REST: Duration = Duration::from_secs(60);
/// From the start of one check to the next while something is wrong. A `revoke` may be waiting.
const RETRY: Duration = Duration::from_secs(3);
const SECOND_OPINION: Duration = Duration::from_millis(500);
/// However often a check is asked for.
const LEAST_PAUSE: Duration = Duration::from_millis(200);
/// Between two lists of all rotations, for a deleted RemoteCluster that other shards' rotations name.
const RECOUNT: Duration = Duration::from_secs(10);

pub async fn run(context: &Context, remote: Arc<Remote>) {
    let remote = &*remote;
    let longest = context.settings.check_interval.to_std().unwrap_or(AT_REST).min(AT_REST);
    // Each cluster has its own period, so that the checks of a fleet drift apart.
    let period = longest - longest / 1024 * u32::from(stable_hash(&remote.name).to_le_bytes()[0]);
    let now = Instant::now();
    let monitor = Monitor {
        context,
        remote,
        period,
        believed: None,
        suspected: None,
        recount_at: now,
        restore_sought_at: now,
        unrestored_until: None,
        countdown: Countdown::resume(&remote.object()),
    };
    tokio::select! {
        biased;
        _ = remote.ended.wait() => {}
        _ = monitor.run() => {}
    }
}

struct Monitor<'a> {
    context: &'a Context,
    remote: &'a Remote,
    period: Duration,
    /// With the time of the whole check that it comes from.
    believed: Option<(ClusterHealth, Instant)>,
    /// A failure that one check has shown.
    suspected: Option<Reason>,
    recount_at: Instant,
    /// Checks can be asked for at any rate, and this look takes a few more calls.
    restore_sought_at: Instant,
    /// By the remote's clock.
    unrestored_until: Option<Time>,
    countdown: Countdown,
}

impl Monitor<'_> {
    async fn run(mut self) -> Infallible {
        let (Context { remotes, tracker, .. }, remote) = (self.context, self.remote);
        loop {
            let started_at = Instant::now();
            let pause = if remotes.is_keeper() || !tracker.rotations_of(&remote.name).is_empty() {
                let is_kept = !remotes.is_keeper() || self.keep_finalizer().await;
                let pause = self.look().await;
                if remotes.is_keeper() {
                    self.count_down().await;
                }
                let are_deleted = forget::delete_rotations(self.context, remote).await;
                if is_kept && are_deleted { pause } else { pause.min(RETRY) }
            } else {
                self.believed = None;
                remote.observe(None);
                self.period
            };
            _ = timeout_at(started_at + pause, remote.rechecks.notified()).await;
            sleep_until(started_at + LEAST_PAUSE).await;
        }
    }

    /// Returns how long after its start the next look is due.
    async fn look(&mut self) -> Duration {
        let (Context { remotes, tracker, .. }, remote) = (self.context, self.remote);
        let (object, started_at) = (remote.object(), Instant::now());
        let found = self.find().await;
        if let Some(health) = found.as_ref().or(self.believed.as_ref().map(|(known, _)| known)) {
            remote.checked(forget::finding(health.reason()), started_at.into_std());
        }
        let Some(health) = found else { return RETRY };

        // One quick failure may be a broken connection, or a credential that was replaced just then.
        let is_new = self.believed.as_ref().is_none_or(|(known, _)| known.reason() != health.reason());
        let is_repeated = std::mem::replace(&mut self.suspected, health.reason()) == health.reason();
        if health.reach.is_err() && is_new && !is_repeated && started_at.elapsed() < RETRY {
            return SECOND_OPINION;
        }
        let written = if remotes.is_keeper() { self.write_status(&object, &health).await } else { Ok(()) };
        if written.as_ref().is_err_and(Fault::is_conflict) && health.reach.is_ok() {
            return SECOND_OPINION;
        }
        let problem = health.problem().cloned().or_else(|| self.lack_of_record(written.as_ref().err()));
        let locked_out_at = health.credential_expires_at.filter(|_| !health.is_renewed_at_home);
        let pause = if problem.is_none() && written.is_ok() { self.period } else { RETRY.min(self.period) };
        if problem.is_none() {
            let is_back = remote.observation().is_none_or(|seen| seen.problem.is_some());
            if is_back || self.restore_sought_at.elapsed() >= self.period / 2 {
                self.restore_sought_at = Instant::now();
                self.unrestored_until =
                    restore::look(self.context, remote, is_back, self.unrestored_until).await;
            }
        }
        if remote.observe(Some(Observation { problem: problem.clone(), locked_out_at })) {
            let cluster = &remote.name;
            match problem {
                Some(problem) => tracing::warn!(cluster, reason = %problem.reason, "{problem}"),
                None => tracing::info!(cluster, "a remote cluster is ready"),
            }
            tracker.cluster_changed(cluster);
        }
        self.believed = Some((health, Instant::now()));
        pause
    }

    /// Checks the cluster. Returns nothing if it still fails to answer for the same reason. The error's text
    /// may differ at each call, and each of the cluster's rotations copies it into its status, so the text is
    /// refreshed only once in a period.
    async fn find(&self) -> Option<ClusterHealth> {
        let is_reported = !self.context.remotes.is_keeper() || self.is_status_current();
        let silence = self.believed.as_ref().filter(|(health, found_at)| {
            matches!(health.reason(), Some(Reason::Unreachable | Reason::Untrusted | Reason::Throttled))
                && found_at.elapsed() < self.period
                && is_reported
        });
        let Some((known, _)) = silence else { return Some(check(self.context, self.remote).await) };
        match knock(self.remote).await {
            Some(problem) if Some(problem.reason) == known.reason() => None,
            Some(problem) => Some(ClusterHealth { reach: Err(problem), ..known.clone() }),
            None => Some(check(self.context, self.remote).await),
        }
    }

    fn is_status_current(&self) -> bool {
        let (object, now) = (self.remote.object(), self.context.home.cluster.now());
        self.believed
            .as_ref()
            .is_some_and(|(health, _)| object.status() == Some(&status(&object, health, now)))
    }

    /// `object` is the copy that was checked.
    async fn write_status(&self, object: &ClusterObject, health: &ClusterHealth) -> Result<(), Fault> {
        self.put_status(object, &status(object, health, self.context.home.cluster.now())).await
    }

    async fn put_status(&self, object: &ClusterObject, status: &RemoteClusterStatus) -> Result<(), Fault> {
        let Context { home, remotes, .. } = self.context;
        if object.status() == Some(status) {
            return Ok(());
        }
        self.take(
            "write a RemoteCluster's status",
            remotes.at_home(home.cluster.write_cluster_status(object.metadata(), status)).await,
        )
    }

    /// A write that fails is made again after the next check.
    async fn count_down(&mut self) {
        let (Context { home, remotes, .. }, object) = (self.context, self.remote.object());
        match self.countdown.advance(self.context, self.remote).await {
            None => {}
            Some(Write::UnreachableFor(unreachable_for)) => {
                let status =
                    RemoteClusterStatus { unreachable_for, ..object.status().cloned().unwrap_or_default() };
                _ = self.put_status(&object, &status).await;
            }
            Some(Write::Forgotten) => {
                let marking = home.cluster.annotate_cluster(object.metadata(), FORCE_REMOVAL, FORGOTTEN);
                if self.take("mark a RemoteCluster as forgotten", remotes.at_home(marking).await).is_ok() {
                    tracing::warn!(
                        cluster = self.remote.name,
                        "forgetAfter has passed, so the cluster's rotations are deleted without proof"
                    );
                }
            }
        }
    }

    fn lack_of_record(&self, failed_write: Option<&Fault>) -> Option<Problem> {
        let object = self.remote.object();
        match failed_write.filter(|_| object.recorded_id().is_none()) {
            Some(fault) => Some(Reason::of_unread(fault).because(format!(
                "cannot record the cluster's ID in the status of RemoteCluster {}: {fault}",
                self.remote.name,
            ))),
            None => require_record(self.context, object.whole()?).err(),
        }
    }

    /// Returns whether that is settled until something changes.
    async fn keep_finalizer(&mut self) -> bool {
        let (Context { home, remotes, tracker, .. }, name) = (self.context, &self.remote.name);
        let object = self.remote.object();
        let mut finalizers: Vec<&str> =
            object.metadata().finalizers.iter().flatten().map(String::as_str).collect();
        let (is_held, is_deleted) = (finalizers.contains(&CLUSTER_FINALIZER), object.is_deleted());
        // A shard does not hear of the rotations of the others, so it holds every cluster until its deletion.
        let is_needed = tracker.count_rotations_of(name) > 0 || (remotes.is_shard() && !is_deleted);
        match (is_held, is_needed) {
            (false, true) if !is_deleted => finalizers.push(CLUSTER_FINALIZER),
            (true, false) if Instant::now() < self.recount_at => return false,
            (true, false) => {
                if remotes.at_home(count_rotations(self.context, name, None)).await != Ok(0) {
                    self.recount_at = Instant::now() + RECOUNT;
                    return false;
                }
                finalizers.retain(|finalizer| *finalizer != CLUSTER_FINALIZER);
            }
            _ => return true,
        }
        let written =
            remotes.at_home(home.cluster.set_cluster_finalizers(object.metadata(), &finalizers)).await;
        self.take("change a RemoteCluster's finalizers", written).is_ok()
    }

    /// Takes the result of a write, before the watch reports it.
    fn take(&self, attempt: &str, written: Result<Value, Fault>) -> Result<(), Fault> {
        let json = written.inspect_err(|fault| {
            if !fault.is_conflict() && !fault.is_not_found() {
                tracing::warn!(cluster = self.remote.name, %fault, "cannot {attempt}");
            }
        })?;
        if Received::try_from(json).is_ok_and(|received| self.remote.update(received.object, false)) {
            self.context.tracker.cluster_changed(&self.remote.name);
        }
        Ok(())
    }
}
