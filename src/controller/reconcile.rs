//! One reconcile of one rotation: read, then plan and run steps until none is left, then write the status.

use std::{
    pin::pin,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use futures::{StreamExt, stream};
use tokio::time::{Instant, sleep_until, timeout};

use super::{
    Context, audit,
    cache::ReadCache,
    reads::{Read, ReadResult, Reads},
    remotes::{self, Lookup},
    scheduler::Priority,
    tracker::{Carryover, Job, Reconciled, SecretChange},
};
use crate::{
    api::{RequestStatus, rules::MAX_TARGETS},
    cluster::{Clock, Issuer, StepRunner},
    evidence::Verdict,
    fault::Fault,
    rotation::{
        PodStep, Reply, Rotation, RotationEvent, RuntimeState, SecretReads, Settings, Stale, State, Step,
        apply_result, plan, report, schedule,
    },
    time::Time,
};

/// Far more than a reconcile needs. It bounds the harm of a server whose answers make no sense.
const MAX_STEPS: usize = 256;
/// How long the server's clock must be off from ours at the start, before it is believed.
const CLOCK_STEADY_FOR: Duration = Duration::from_secs(5);
/// How long a new revocation waits for the rotation's running reconcile. Most end by themselves in that time.
const PREEMPT_AFTER: Duration = Duration::from_millis(250);
/// After a call this slow, the answer to a `revoke` is published before the deliveries.
const SLOW_CALL: Duration = Duration::from_secs(3);
/// A remote cluster that takes longer is waited for without a worker.
const PARK_AFTER: Duration = Duration::from_millis(250);
/// A remote rotation's slow call to the hub frees its worker too. A namespace has a share of the workers for
/// each of its clusters, and could otherwise hold them all.
const PARK_AT_HOME_AFTER: Duration = Duration::from_secs(1);
/// The least time between two reconciles while the cluster is out of reach. Its return wakes them.
const CUT_OFF_PAUSE: Duration = Duration::from_secs(60);
/// How often a credential rotation whose deletion waits counts the others, which other shards may serve.
const RECOUNT: Duration = Duration::from_secs(10);

/// Why a reconcile did not get to its end.
enum Interruption {
    /// What it read has changed.
    Stale,
    /// A new revocation waits for it.
    Preempted,
    /// It ran on a worker for revocations, and what is left has to queue for another.
    Requeued,
    Failed(&'static str, Fault),
}

pub async fn run(context: Arc<Context>, job: Job, carryover: Carryover) {
    let Carryover { mut runtime, cache, failures } = carryover;
    let remote = job.rotation.is_remote().then(|| {
        job.rotation
            .named_remote()
            .map_or(Lookup::NotFound, |remote| context.remotes.look_up(&remote.cluster))
    });
    let issuer = remote.as_ref().map_or(Some(&context.local_issuer), Lookup::issuer);
    // A remote cluster's clock is set by its monitor.
    let clock = match issuer.filter(|_| remote.is_some()) {
        Some(issuer) => issuer.cluster.last_clock(),
        None => context.home.cluster.clock(CLOCK_STEADY_FOR).await,
    };
    let until_the_end = time_until_the_end(&job.rotation, clock.now());
    let started_at = Instant::now();
    let mut reconcile = Reconcile {
        context: &context,
        remote: remote.as_ref(),
        issuer,
        is_remote_slow: AtomicBool::new(false),
        job: &job,
        rotation: job.rotation.clone(),
        clock,
        ends_at: until_the_end.and_then(|left| started_at.checked_add(left)),
        cache,
        writes: Vec::new(),
        is_on_revocation_worker: job.priority == Priority::Revocation,
        has_markers: true,
        is_issuing: false,
    };
    let result = reconcile.run(&mut runtime).await;
    context.tracker.finish(&job, reconcile.conclude(result, runtime, failures));
    context.metrics.reconciled(started_at.elapsed());
}

struct Reconcile<'a> {
    context: &'a Context,
    /// Absent for a local rotation.
    remote: Option<&'a Lookup>,
    /// Absent if its remote cluster is not to be called.
    issuer: Option<&'a Issuer>,
    is_remote_slow: AtomicBool,
    job: &'a Job,
    /// With this reconcile's own writes, and linked to its remote cluster.
    rotation: Arc<Rotation>,
    /// One for the whole reconcile, so that the time cannot jump within it.
    clock: Clock,
    /// See [`Reconciled::ends_at`].
    ends_at: Option<Instant>,
    cache: ReadCache,
    writes: Vec<SecretChange>,
    is_on_revocation_worker: bool,
    /// False only if the reconcile ended with both slots seen to have no marker.
    has_markers: bool,
    /// It has begun on a new token, and not committed it.
    is_issuing: bool,
}

impl Reconcile<'_> {
    /// Returns the time until the next reconcile is due.
    async fn run(&mut self, runtime: &mut Option<RuntimeState>) -> Result<Duration, Interruption> {
        let checks_requesters = self.context.checks_requesters.load(Relaxed);
        let checks_signatures = self.context.checks_signatures.load(Relaxed);
        let settings = Settings { checks_requesters, checks_signatures, ..self.context.settings };
        self.link().await?;
        self.cache.begin(
            &self.rotation,
            self.job.watches,
            runtime.is_none(),
            settings.check_interval,
            self.now(),
        );
        if let Some(runtime) = runtime.as_mut().filter(|_| self.job.follows_outage) {
            runtime.outage_ended();
        }
        let secret_reads = self.read().await.ok_or(Interruption::Preempted)?;
        let runtime = runtime.get_or_insert_with(|| RuntimeState::new(&self.rotation, self.now()));
        runtime.follow_clock(self.clock.offset);
        let memory = self.context.memories.of(self.rotation.key());
        let mut state =
            State::new(self.rotation.clone(), secret_reads, runtime, &memory, settings, self.now())
                .map_err(|fault| Interruption::Failed("read the rotation's Secrets", fault))?;

        let mut result = self.converge(&mut state).await;
        if let Ok(now) = result {
            result = self.report(&mut state, now).await.map(|()| now);
        }
        (self.rotation, self.has_markers) = (state.rotation.clone(), !state.markers().is_empty());
        let due_at;
        (*runtime, due_at) = schedule::next_reconcile(state, *result.as_ref().unwrap_or(&self.now()));
        result.map(|_| (due_at - self.now()).to_std().unwrap_or_default())
    }

    async fn link(&mut self) -> Result<(), Interruption> {
        let Some(remote) = self.remote else { return Ok(()) };
        if let Some(problem) = self.context.tracker.claim_name(&self.rotation) {
            (self.rotation, self.issuer) = (Arc::new(self.rotation.unavailable_because(problem)), None);
            return Ok(());
        }
        let linked = self
            .call(true, remote.link(self.context, &self.rotation))
            .await
            .ok_or(Interruption::Preempted)?;
        self.rotation =
            linked.map_err(|fault| Interruption::Failed("begin with the remote cluster", fault))?;
        self.issuer.take_if(|_| self.rotation.cut_off_by().is_some());
        Ok(())
    }

    /// Nothing if it is preempted.
    async fn read(&mut self) -> Option<SecretReads> {
        let (home, issuer) = (&self.context.home.cluster, self.issuer);
        let read = |read| async move {
            match &read {
                Read::Secret(key) => ReadResult::Secret(key.clone(), home.read_secret(key).await),
                Read::Marker(slot, key) => ReadResult::Marker(
                    *slot,
                    match issuer {
                        Some(issuer) => issuer.cluster.read_secret(key).await,
                        None => Err(out_of_reach()),
                    },
                ),
                Read::PushSecret(key) => {
                    ReadResult::PushSecret(key.clone(), home.read_push_secret(key).await)
                }
            }
        };
        let mut reads = Reads::new(self.rotation.clone(), &mut self.cache);
        while !reads.due().is_empty() {
            let asks_the_issuer = reads.due().iter().any(|read| matches!(read, Read::Marker(..)));
            let batch = stream::iter(reads.due().to_vec()).map(read).buffer_unordered(MAX_TARGETS);
            for result in self.call(asks_the_issuer, batch.collect::<Vec<_>>()).await? {
                reads.apply_result(result, &mut self.cache);
            }
        }
        Some(reads.finish(&mut self.cache, self.clock.now()))
    }

    /// Returns the time at which nothing was left to do.
    async fn converge(&mut self, state: &mut State) -> Result<Time, Interruption> {
        let (mut has_revoked, mut has_met_slow_call, mut has_last_status) = (false, false, false);
        for _ in 0..MAX_STEPS {
            let events = report::take_events(state);
            self.is_issuing &= !events.iter().any(|event| matches!(event, RotationEvent::Issued { .. }));
            self.announce(events);
            let now = self.now();
            self.context.memories.learn(&self.rotation, state.memory(), now);
            let Some(step) = plan(state, now) else { return Ok(now) };
            if state.rotation.is_deleted && matches!(step, Step::SetFinalizers(_)) {
                self.context.tracker.release(&self.job.key);
                // The last status reaches whoever watches the deletion. Without it the rotation still goes.
                if !std::mem::replace(&mut has_last_status, true) {
                    match self.report(state, now).await {
                        Ok(()) | Err(Interruption::Failed(..)) => continue,
                        Err(interruption) => return Err(interruption),
                    }
                }
            }
            let is_issue = matches!(step, Step::CreateMarker { .. } | Step::Mint(_));

            if has_revoked && state.markers().is_empty() && self.must_give_way() {
                return Err(Interruption::Requeued);
            }
            if is_issue || is_delivery(&step) {
                // There may be many workloads, and a `revoke` waits for none.
                let is_for_a_workload = matches!(step, Step::Pods(PodStep::Read { .. }));
                let is_slow = std::mem::take(&mut has_met_slow_call) || is_for_a_workload;
                self.leave_revocation(state, is_slow, now).await?;
            }
            self.is_issuing |= is_issue;
            has_revoked |= matches!(step, Step::DeleteMarker(_));
            let started_at = Instant::now();
            self.run_step(state, step).await?;
            has_met_slow_call |= started_at.elapsed() >= SLOW_CALL;
        }
        Err(Interruption::Failed("finish a reconcile", Fault::unanswered("it takes too many steps")))
    }

    async fn run_step(&mut self, state: &mut State, step: Step) -> Result<(), Interruption> {
        let answered = self.call(step.calls_the_issuer(), self.carry_out(&state.rotation, &step)).await;
        let is_preempted = answered.is_none();
        // A call that is given up may still land, like one whose reply was lost.
        let result = answered.unwrap_or_else(|| Err(Fault::unanswered("interrupted by a revocation")));
        let fault = result.as_ref().err().map(ToString::to_string);
        tracing::debug!(rotation = %self.rotation.key(), %step, fault);
        self.cache.apply_result(&self.rotation, &result, self.clock.now());
        self.writes.extend(result.as_ref().ok().and_then(change_made));
        apply_result(state, &step, result, self.now()).map_err(|Stale| Interruption::Stale)?;
        if is_preempted { Err(Interruption::Preempted) } else { Ok(()) }
    }

    async fn carry_out(&self, rotation: &Rotation, step: &Step) -> Result<Reply, Fault> {
        let Context { home, local_issuer, remotes, .. } = self.context;
        let issuer =
            if step.calls_the_issuer() { self.issuer.ok_or_else(out_of_reach)? } else { local_issuer };
        let result = StepRunner { home, issuer, rotation, clock: self.clock }
            .run(step.clone(), self.cache.account())
            .await;
        match (&result, self.remote) {
            (Ok(Reply::TargetWritten { key, secret }), _) => remotes.delivered(rotation, key, secret),
            // Another cluster may have taken the address since this reconcile began, and its 401 is no proof.
            (Ok(Reply::Probed { review, .. }), Some(Lookup::Found(remote, _)))
                if review.verdict() == Verdict::Rejected =>
            {
                remotes::confirm(self.context, remote)
                    .await
                    .map_err(|problem| Fault::unanswered(problem.to_string()))?;
            }
            (Err(fault), Some(Lookup::Found(remote, _)))
                if step.calls_the_issuer() && !fault.is_refusal() =>
            {
                remote.recheck()
            }
            _ => {}
        }
        result
    }

    /// Whether it should free its worker at once, now that its own markers are deleted.
    fn must_give_way(&self) -> bool {
        self.is_on_revocation_worker && self.context.tracker.scheduler.is_in_mass_revocation(&self.job.key)
    }

    /// Issues and deliveries can take long, so they never run on a worker for revocations. If they will
    /// not be over soon, the status answers the `revoke` first.
    async fn leave_revocation(
        &mut self,
        state: &mut State,
        is_slow: bool,
        now: Time,
    ) -> Result<(), Interruption> {
        let scheduler = &self.context.tracker.scheduler;
        let must_queue =
            self.is_on_revocation_worker && !scheduler.try_continue_as_replacement(&self.job.key);
        self.is_on_revocation_worker = must_queue;
        if (must_queue || is_slow) && state.rotation.is_urgent() {
            self.report(state, now).await?;
        }
        if must_queue { Err(Interruption::Requeued) } else { Ok(()) }
    }

    /// Nothing if it is preempted. Once a remote cluster has been slow, no worker waits for it again.
    async fn call<T>(&self, asks_the_issuer: bool, call: impl Future<Output = T>) -> Option<T> {
        let mut call = pin!(self.unless_preempted(call));
        let limit = match (asks_the_issuer, self.is_remote_slow.load(Relaxed)) {
            _ if self.remote.is_none() => return call.await,
            (true, true) => Duration::ZERO,
            (true, false) => PARK_AFTER,
            (false, _) => PARK_AT_HOME_AFTER,
        };
        if let Ok(result) = timeout(limit, &mut call).await {
            return result;
        }
        self.is_remote_slow.fetch_or(asks_the_issuer, Relaxed);
        let _parked = self.context.tracker.scheduler.park(&self.job.key);
        call.await
    }

    async fn unless_preempted<T>(&self, call: impl Future<Output = T>) -> Option<T> {
        let preempted = async { sleep_until(*self.job.preempted.wait().await + PREEMPT_AFTER).await };
        tokio::select! {
            biased;
            () = preempted, if !self.is_on_revocation_worker => None,
            result = call => Some(result),
        }
    }

    async fn report(&self, state: &mut State, now: Time) -> Result<(), Interruption> {
        if state.rotation.is_released() {
            self.announce(report::on_deletion(state).filter(|_| self.rotation.has_finalizer()));
            return Ok(());
        }
        let status = report::status(state, now);
        if status == state.rotation.status {
            return Ok(());
        }
        let write = self.context.home.cluster.write_status(&state.rotation, &status);
        let version = match self.unless_preempted(write).await.ok_or(Interruption::Preempted)? {
            Ok(version) => version,
            Err(fault) if fault.is_conflict() || fault.is_not_found() => return Err(Interruption::Stale),
            Err(fault) => return Err(Interruption::Failed("write the status", fault)),
        };
        for (kind, request) in report::new_answers(&state.rotation.status, &status) {
            audit::log_request(&self.rotation, kind, request);
        }
        for (act, record) in report::new_acts(&state.rotation, &status) {
            audit::log_request(&self.rotation, act, &record);
        }
        self.announce(RotationEvent::between(&state.rotation.status, &status));
        // This copy stays, and a clone has no spare capacity.
        let rotation = Arc::make_mut(&mut state.rotation);
        (rotation.status, rotation.version) = (status.clone(), version);
        Ok(())
    }

    /// What is handed on, and when and how urgently the next reconcile is due.
    fn conclude(
        self,
        result: Result<Duration, Interruption>,
        runtime: Option<RuntimeState>,
        failures: u32,
    ) -> Reconciled {
        let Self { context, job, rotation, clock, mut cache, writes, has_markers, is_issuing, .. } = self;
        if is_issuing && matches!(result, Ok(_) | Err(Interruption::Failed(..))) {
            context.metrics.issue_failed();
        }
        let is_sound = matches!(result, Ok(_) | Err(Interruption::Requeued));
        if is_sound && !runtime.as_ref().is_some_and(RuntimeState::needs_fresh_reads) {
            cache.end(&rotation)
        } else {
            cache.clear()
        }
        let failures = if is_sound { 0 } else { failures.saturating_add(1) };

        let is_revocation_served = match result {
            Ok(_) if !rotation.is_deleted => {
                !rotation.status.requests.revoke.iter().any(RequestStatus::is_pending)
            }
            _ => is_sound && !has_markers,
        };
        let is_ending = has_markers && rotation.has_ended(clock.now()) && !rotation.is_over();
        let is_urgent = is_ending || (rotation.is_urgent() && !is_revocation_served);
        let is_cut_off = rotation.cut_off_by().is_some();
        let is_deletion_deferred = rotation.is_deletion_deferred();
        let priority = match result {
            Err(Interruption::Requeued) => Priority::Replacement,
            Ok(_) if is_cut_off => Priority::Routine,
            _ if is_urgent => Priority::Revocation,
            Err(_) if job.priority <= Priority::Replacement => Priority::Replacement,
            _ => Priority::Normal,
        };
        let until_the_end = time_until_the_end(&rotation, clock.now());
        let pause = until_the_end.map_or(CUT_OFF_PAUSE, |left| left.min(CUT_OFF_PAUSE));
        let wait = match result.inspect_err(|cause| cause.log(&rotation)) {
            Ok(wait) if is_deletion_deferred => wait.min(RECOUNT),
            Ok(wait) if is_cut_off && !rotation.is_deleted => wait.max(pause),
            Ok(wait) => wait,
            Err(Interruption::Requeued) => Duration::ZERO,
            // Short at first, since a conflict is over at once. At most 3 s for a revocation, else 51 s.
            Err(_) => Duration::from_millis(50 << failures.min(if is_urgent { 6 } else { 10 })),
        };
        let (carryover, next) = (Carryover { runtime, cache, failures }, (Instant::now() + wait, priority));
        Reconciled {
            rotation: unlinked(rotation, &job.rotation),
            carryover,
            writes,
            is_revocation_served,
            is_ending,
            next,
            ends_at: self.ends_at,
        }
    }

    fn announce(&self, events: impl IntoIterator<Item = RotationEvent>) {
        for event in events {
            if let Some(Lookup::Found(remote, _)) = self.remote.filter(|_| event.hints_at_a_restore()) {
                remote.suspect_restore();
            }
            audit::log(&self.rotation, &event);
            self.context.metrics.announced(&event);
            self.context.events.send(&self.rotation, event, self.now());
        }
    }

    fn now(&self) -> Time {
        self.clock.now()
    }
}

impl Interruption {
    fn log(&self, rotation: &Rotation) {
        let rotation = rotation.key();
        match self {
            Self::Stale => tracing::debug!(%rotation, "changed meanwhile; looking again"),
            Self::Preempted => tracing::debug!(%rotation, "interrupted by a revocation"),
            Self::Requeued => tracing::debug!(%rotation, "freeing its worker for other revocations"),
            Self::Failed(attempt, fault) => tracing::warn!(%rotation, %fault, "cannot {attempt}"),
        }
    }
}

/// The copy to keep: a link holds only for the reconcile that made it.
fn unlinked(written: Arc<Rotation>, read: &Rotation) -> Arc<Rotation> {
    if written.issuer == read.issuer {
        return written;
    }
    let Rotation { version, finalizers, status, .. } = Arc::unwrap_or_clone(written);
    Arc::new(Rotation { version, finalizers, status, ..read.clone() })
}

/// Nothing if the rotation has no end, or is past it.
fn time_until_the_end(rotation: &Rotation, now: Time) -> Option<Duration> {
    (rotation.ends_at()? - now).to_std().ok()
}

fn out_of_reach() -> Fault {
    Fault::unanswered("the remote cluster is out of reach")
}

fn is_delivery(step: &Step) -> bool {
    matches!(step, Step::WriteTarget { .. } | Step::DeleteTarget { .. } | Step::Nudge { .. } | Step::Pods(_))
}

fn change_made(reply: &Reply) -> Option<SecretChange> {
    match reply {
        Reply::LedgerWritten { secret, .. }
        | Reply::MarkerCreated { secret, .. }
        | Reply::MarkerSealed { secret, .. }
        | Reply::TargetWritten { secret, .. }
        | Reply::MarkerDeleted { held: Some(secret), .. }
        | Reply::TargetDeleted { held: Some(secret), .. } => {
            Some(SecretChange::new(&secret.uid, Some(&secret.version)))
        }
        Reply::MarkerDeleted { marker, held: None } => Some(SecretChange::new(marker.known_uid()?, None)),
        Reply::TargetDeleted { uid, held: None, .. } | Reply::LedgerDeleted { uid } => {
            Some(SecretChange::new(uid, None))
        }
        _ => None,
    }
}
