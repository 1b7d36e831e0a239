//! One reconcile of one rotation: read, then plan and run steps until none is left, then write the status.

use std::{sync::Arc, time::Duration};

use futures::{StreamExt, stream};
use tokio::time::{Instant, sleep_until};

use super::{
    Context, audit,
    cache::ReadCache,
    reads::{Read, ReadResult, Reads},
    scheduler::Priority,
    tracker::{Carryover, Job, Reconciled, SecretChange, Tenant},
};
use crate::{
    api::{RequestStatus, rules::MAX_TARGETS},
    cluster::Clock,
    rotation::{
        Fault, Memory, Notice, Observed, Reply, Rotation, Sighting, Stale, Step, Time, plan, summarize,
    },
};

/// Far more than a reconcile needs. It bounds the harm of a server whose answers make no sense.
const MAX_STEPS: usize = 256;
/// How long the server's clock must be off from ours at the start, before it is believed.
const CLOCK_STEADY_FOR: Duration = Duration::from_secs(5);
/// How long a new revocation waits for the rotation's running reconcile. Most end by themselves in that time.
const PREEMPT_AFTER: Duration = Duration::from_millis(250);
/// After a call this slow, the answer to a `revoke` is published before the deliveries.
const SLOW_CALL: Duration = Duration::from_secs(3);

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
    let Carryover { mut memory, cache, failures } = carryover;
    let clock = context.runner.cluster.clock(CLOCK_STEADY_FOR).await;
    let started_at = Instant::now();
    let mut reconcile = Reconcile {
        context: &context,
        job: &job,
        rotation: job.rotation.clone(),
        clock,
        cache,
        writes: Vec::new(),
        is_on_revocation_worker: job.priority == Priority::Revocation,
        has_markers: true,
        is_issuing: false,
    };
    let result = reconcile.run(&mut memory).await;
    context.tracker.finish(&job, reconcile.conclude(result, memory, failures));
    context.metrics.reconciled(started_at.elapsed());
}

struct Reconcile<'a> {
    context: &'a Context,
    job: &'a Job,
    /// With this reconcile's own writes.
    rotation: Arc<Rotation>,
    /// One for the whole reconcile, so that the time cannot jump within it.
    clock: Clock,
    cache: ReadCache,
    writes: Vec<SecretChange>,
    is_on_revocation_worker: bool,
    /// It has not seen both slots without a marker at its end.
    has_markers: bool,
    /// It has begun on a new token, and not committed it.
    is_issuing: bool,
}

impl Reconcile<'_> {
    /// Returns the time until the next reconcile is due.
    async fn run(&mut self, memory: &mut Option<Memory>) -> Result<Duration, Interruption> {
        let settings = self.context.settings;
        self.cache.begin(
            &self.rotation,
            self.job.watches,
            memory.is_none(),
            settings.check_interval,
            self.now(),
        );
        if let Some(memory) = memory.as_mut().filter(|_| self.job.follows_relist) {
            memory.clear_backoffs();
        }
        let sighting = self.read().await.ok_or(Interruption::Preempted)?;
        let memory = memory.get_or_insert_with(|| Memory::new(&self.rotation, self.now()));
        memory.follow_clock(self.clock.offset);
        let mut observed = Observed::new(self.rotation.clone(), sighting, memory, settings, self.now())
            .map_err(|fault| Interruption::Failed("read the rotation's Secrets", fault))?;

        let mut result = self.converge(&mut observed).await;
        if let Ok(now) = result {
            result = self.report(&mut observed, now).await.map(|()| now);
        }
        (self.rotation, self.has_markers) = (observed.rotation.clone(), observed.has_markers());
        let due_at;
        (*memory, due_at) = observed.finish(*result.as_ref().unwrap_or(&self.now()));
        result.map(|_| (due_at - self.now()).to_std().unwrap_or_default())
    }

    /// Nothing if it is preempted.
    async fn read(&mut self) -> Option<Sighting> {
        let cluster = &self.context.runner.cluster;
        let read = |read| async move {
            match read {
                Read::Secret(key) => ReadResult::Secret(key.clone(), cluster.read_secret(&key).await),
                Read::PushSecretOf(key, spec) => ReadResult::PushSecretOf(
                    key.clone(),
                    cluster.read_push_secret_of(&key, Some(&spec)).await,
                ),
            }
        };
        let mut reads = Reads::new(self.rotation.clone(), &mut self.cache);
        while !reads.due().is_empty() {
            let batch = stream::iter(reads.due().to_vec()).map(read).buffer_unordered(MAX_TARGETS);
            for result in self.unless_preempted(batch.collect::<Vec<_>>()).await? {
                reads.apply_result(result, &mut self.cache);
            }
        }
        Some(reads.finish(&mut self.cache, self.clock.now()))
    }

    /// Returns the time at which nothing was left to do.
    async fn converge(&mut self, observed: &mut Observed) -> Result<Time, Interruption> {
        let mut is_consent_cached = self.cache.account().is_some();
        let (mut has_revoked, mut has_met_slow_call) = (false, false);
        for _ in 0..MAX_STEPS {
            let notices = observed.take_notices();
            self.is_issuing &= !notices.iter().any(|notice| matches!(notice, Notice::Issued { .. }));
            self.announce(notices);
            let now = self.now();
            let Some(step) = plan(observed, now) else { return Ok(now) };
            let is_issue = matches!(step, Step::CreateMarker(_) | Step::Mint(_));

            if has_revoked && !observed.has_markers() && self.must_give_way() {
                return Err(Interruption::Requeued);
            }
            if is_issue || is_delivery(&step) {
                self.leave_revocation(observed, std::mem::take(&mut has_met_slow_call), now).await?;
            }
            // A watch can lag, and no token is minted on a consent that was not just read.
            if is_issue && std::mem::take(&mut is_consent_cached) {
                self.cache.forget_account();
                observed.forget_preflight();
                continue;
            }

            self.is_issuing |= is_issue;
            has_revoked |= matches!(step, Step::DeleteMarker(_));
            let started_at = Instant::now();
            self.run_step(observed, step).await?;
            has_met_slow_call |= started_at.elapsed() >= SLOW_CALL;
        }
        Err(Interruption::Failed("finish a reconcile", Fault::unanswered("it takes too many steps")))
    }

    async fn run_step(&mut self, observed: &mut Observed, step: Step) -> Result<(), Interruption> {
        let call = self.context.runner.run(&observed.rotation, &step, self.cache.account());
        let answered = self.unless_preempted(call).await;
        let is_preempted = answered.is_none();
        // A call that is given up may still land, like one whose reply was lost.
        let result = answered.unwrap_or_else(|| Err(Fault::unanswered("interrupted by a revocation")));
        let fault = result.as_ref().err().map(ToString::to_string);
        tracing::debug!(rotation = %self.rotation.key(), %step, fault);
        self.cache.apply_result(self.rotation.key(), &step, &result, self.clock.now());
        self.writes.extend(change_made(&step, &result));
        observed.fold(step, result, self.now()).map_err(|Stale| Interruption::Stale)?;
        if is_preempted { Err(Interruption::Preempted) } else { Ok(()) }
    }

    /// Whether it should free its worker at once, now that its own markers are deleted.
    fn must_give_way(&self) -> bool {
        self.is_on_revocation_worker
            && self.context.tracker.scheduler.is_in_mass_revocation(&Tenant::of(&self.rotation))
    }

    /// Issues and deliveries can take long, so they never run on a worker for revocations. If they will
    /// not be over soon, the status answers the `revoke` first.
    async fn leave_revocation(
        &mut self,
        observed: &mut Observed,
        is_slow: bool,
        now: Time,
    ) -> Result<(), Interruption> {
        let scheduler = &self.context.tracker.scheduler;
        let must_queue =
            self.is_on_revocation_worker && !scheduler.try_continue_as_replacement(&self.job.key);
        self.is_on_revocation_worker = must_queue;
        if (must_queue || is_slow) && observed.rotation.is_urgent() {
            self.report(observed, now).await?;
        }
        if must_queue { Err(Interruption::Requeued) } else { Ok(()) }
    }

    async fn unless_preempted<T>(&self, call: impl Future<Output = T>) -> Option<T> {
        let preempted = async { sleep_until(*self.job.preempted.wait().await + PREEMPT_AFTER).await };
        tokio::select! {
            biased;
            () = preempted, if !self.is_on_revocation_worker => None,
            result = call => Some(result),
        }
    }

    async fn report(&self, observed: &mut Observed, now: Time) -> Result<(), Interruption> {
        if observed.rotation.is_deleted && !observed.rotation.has_finalizer() {
            self.announce(observed.parting_notice().filter(|_| self.rotation.has_finalizer()));
            return Ok(());
        }
        let status = summarize(observed, now);
        if status == observed.rotation.status {
            return Ok(());
        }
        let write = self.context.runner.cluster.write_status(&observed.rotation, &status);
        let version = match self.unless_preempted(write).await.ok_or(Interruption::Preempted)? {
            Ok(version) => version,
            Err(fault) if fault.is_conflict() || fault.is_not_found() => return Err(Interruption::Stale),
            Err(fault) => return Err(Interruption::Failed("write the status", fault)),
        };
        self.announce(Notice::between(&observed.rotation.status, &status));
        // This copy stays, and a clone has no spare capacity.
        let rotation = Arc::make_mut(&mut observed.rotation);
        (rotation.status, rotation.version) = (status.clone(), version);
        Ok(())
    }

    /// What is handed on, and when and how urgently the next reconcile is due.
    fn conclude(
        self,
        result: Result<Duration, Interruption>,
        memory: Option<Memory>,
        failures: u32,
    ) -> Reconciled {
        let Self { context, job, rotation, mut cache, writes, has_markers, is_issuing, .. } = self;
        if is_issuing && matches!(result, Ok(_) | Err(Interruption::Failed(..))) {
            context.metrics.issue_failed();
        }
        let is_sound = matches!(result, Ok(_) | Err(Interruption::Requeued));
        if is_sound {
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
        let is_urgent = rotation.is_urgent() && !is_revocation_served;
        let priority = match result {
            Err(Interruption::Requeued) => Priority::Replacement,
            _ if is_urgent => Priority::Revocation,
            Err(_) if job.priority <= Priority::Replacement => Priority::Replacement,
            _ => Priority::Normal,
        };
        let wait = match result.inspect_err(|cause| cause.log(&rotation)) {
            Ok(wait) => wait,
            Err(Interruption::Requeued) => Duration::ZERO,
            // Short at first, since a conflict is over at once. At most 3 s for a revocation, else 51 s.
            Err(_) => Duration::from_millis(50 << failures.min(if is_urgent { 6 } else { 10 })),
        };
        let (carryover, next) = (Carryover { memory, cache, failures }, (Instant::now() + wait, priority));
        Reconciled { rotation, carryover, writes, is_revocation_served, next }
    }

    fn announce(&self, notices: impl IntoIterator<Item = Notice>) {
        for notice in notices {
            audit::log(&self.rotation, &notice);
            self.context.metrics.announced(&notice);
            self.context.events.send(&self.rotation, notice, self.now());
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

fn is_delivery(step: &Step) -> bool {
    matches!(step, Step::WriteTarget { .. } | Step::DeleteTarget { .. } | Step::Nudge { .. })
}

fn change_made(step: &Step, result: &Result<Reply, Fault>) -> Option<SecretChange> {
    match (step, result) {
        (_, Ok(Reply::Secret(Some(secret)))) => Some(SecretChange::new(&secret.uid, Some(&secret.version))),
        (Step::DeleteMarker(marker), Ok(_)) => Some(SecretChange::new(&marker.uid, None)),
        (Step::DeleteTarget { uid, .. } | Step::DeleteLedger { uid }, Ok(_)) => {
            Some(SecretChange::new(uid, None))
        }
        _ => None,
    }
}
