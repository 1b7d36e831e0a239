//! One pass over one rotation: observe, then plan and perform until nothing is left, then report.

use std::{sync::Arc, time::Duration};

use tokio::time::Instant;

use super::{
    Operator, audit,
    queue::Priority,
    registry::{Outcome, Progress, SecretChange},
    reuse,
};
use crate::{
    cluster::{Clock, Recall},
    rotation::{Fault, Memory, Notice, Observed, Reply, Rotation, Stale, Step, Time, plan, summarize},
};

/// Far more than a pass needs. It bounds the harm of a server whose answers make no sense.
const MAX_STEPS: usize = 256;

/// How long the server's clock must be off from ours at the start, before it is believed.
const CLOCK_STEADY_FOR: Duration = Duration::from_secs(5);

/// Why a pass did not get to its end.
enum CutShort {
    Stale,
    /// Its markers are deleted, and other rotations' are not.
    GaveWay,
    Failed(&'static str, Fault),
}

pub async fn work(operator: Arc<Operator>) {
    while let Some((rotation, progress)) = operator.registry.begin_pass().await {
        let started_at = Instant::now();
        operator.registry.end_pass(Pass::run(&operator, rotation, progress).await);
        operator.metrics.reconciled(started_at.elapsed());
    }
}

struct Pass<'a> {
    operator: &'a Operator,
    rotation: Arc<Rotation>,
    /// One for the whole pass, so that the time cannot jump within it.
    clock: Clock,
    recall: Recall,
    writes: Vec<SecretChange>,
    /// It has begun on a new token, and not committed it.
    is_issuing: bool,
}

impl<'a> Pass<'a> {
    async fn run(operator: &'a Operator, rotation: Arc<Rotation>, progress: Progress) -> Outcome {
        let is_first = progress.memory.is_none();
        let recall = reuse::before_pass(progress.recall, &rotation, is_first, &operator.registry);
        let clock = operator.performer.cluster.clock(CLOCK_STEADY_FOR).await;
        let mut pass = Self { operator, rotation, clock, recall, writes: Vec::new(), is_issuing: false };
        let mut memory = progress.memory;
        let result = pass.reconcile(&mut memory).await;

        let Self { rotation, recall, writes, is_issuing, .. } = pass;
        if is_issuing && !matches!(result, Err(CutShort::Stale)) {
            operator.metrics.issue_failed();
        }
        let is_sound = matches!(result, Ok(_) | Err(CutShort::GaveWay));
        let recall = is_sound.then(|| reuse::after_pass(recall, &rotation, is_first));
        let cut_short = if is_sound { 0 } else { progress.cut_short.saturating_add(1) };
        let is_pressing =
            rotation.is_urgent() && !rotation.is_deleted && !matches!(result, Err(CutShort::GaveWay));
        let priority = if is_pressing { Priority::Urgent } else { Priority::Normal };
        let wait = result.unwrap_or_else(|cause| {
            cause.log(&rotation);
            // Short at first, since a conflict is over at once, and at most under a minute.
            Duration::from_millis(50 << cut_short.min(10))
        });
        Outcome {
            rotation,
            progress: Progress { memory, recall, cut_short },
            writes,
            next: (Instant::now() + wait, priority),
        }
    }

    /// Returns the time until the next pass is due.
    async fn reconcile(&mut self, memory: &mut Option<Memory>) -> Result<Duration, CutShort> {
        let sighting = self.operator.performer.observe(&self.rotation, &mut self.recall).await;
        let memory = memory.get_or_insert_with(|| Memory::new(&self.rotation, self.now()));
        memory.follow_clock(self.clock.offset);
        let mut observed =
            Observed::new(self.rotation.clone(), sighting, memory, self.operator.settings, self.now())
                .map_err(|fault| CutShort::Failed("read the rotation's Secrets", fault))?;

        let mut result = self.converge(&mut observed).await;
        if let Ok(now) = result {
            result = self.report(&mut observed, now).await.map(|()| now);
        }
        self.rotation = observed.rotation.clone();
        let due_at;
        (*memory, due_at) = observed.finish(*result.as_ref().unwrap_or(&self.now()));
        result.map(|_| (due_at - self.now()).to_std().unwrap_or_default())
    }

    /// Returns the time at which nothing was left to do.
    async fn converge(&mut self, observed: &mut Observed) -> Result<Time, CutShort> {
        let mut is_consent_recalled = self.recall.has_account();
        let mut has_revoked = false;
        for _ in 0..MAX_STEPS {
            let notices = observed.take_notices();
            self.is_issuing &= !notices.iter().any(|notice| matches!(notice, Notice::Issued { .. }));
            self.announce(notices);
            let now = self.now();
            let Some(step) = plan(observed, now) else { return Ok(now) };

            match step {
                Step::DeleteMarker(_) => has_revoked = self.rotation.is_urgent(),
                _ if has_revoked && !observed.has_markers() && self.operator.registry.queue.is_rushed() => {
                    return Err(CutShort::GaveWay);
                }
                // A watch can lag, and no token is minted on a consent that was not just read.
                Step::CreateMarker(_) | Step::Mint(_) if is_consent_recalled => {
                    self.recall.forget_account();
                    observed.forget_preflight();
                    is_consent_recalled = false;
                    continue;
                }
                Step::CreateMarker(_) | Step::Mint(_) => self.is_issuing = true,
                _ => {}
            }

            let result = self.operator.performer.perform(&observed.rotation, &step, &mut self.recall).await;
            let fault = result.as_ref().err().map(ToString::to_string);
            tracing::debug!(rotation = %self.rotation.key(), %step, fault);
            self.writes.extend(change_made(&step, &result));
            observed.fold(step, result, self.now()).map_err(|Stale| CutShort::Stale)?;
        }
        Err(CutShort::Failed("finish a pass", Fault::unanswered("it takes too many steps")))
    }

    async fn report(&self, observed: &mut Observed, now: Time) -> Result<(), CutShort> {
        if observed.rotation.is_deleted && !observed.rotation.has_finalizer() {
            self.announce(observed.parting_notice().filter(|_| self.rotation.has_finalizer()));
            return Ok(());
        }
        let status = summarize(observed, now);
        if status == observed.rotation.status {
            return Ok(());
        }
        let version = match self.operator.performer.cluster.write_status(&observed.rotation, &status).await {
            Ok(version) => version,
            Err(fault) if fault.is_conflict() || fault.is_not_found() => return Err(CutShort::Stale),
            Err(fault) => return Err(CutShort::Failed("write the status", fault)),
        };
        self.announce(Notice::between(&observed.rotation.status, &status));
        // This copy stays, and a clone has no spare capacity.
        let rotation = Arc::make_mut(&mut observed.rotation);
        (rotation.status, rotation.version) = (status.clone(), version);
        Ok(())
    }

    fn announce(&self, notices: impl IntoIterator<Item = Notice>) {
        for notice in notices {
            audit::log(&self.rotation, &notice);
            self.operator.metrics.announced(&notice);
            self.operator.events.send(&self.rotation.owner, notice, self.now());
        }
    }

    fn now(&self) -> Time {
        self.clock.now()
    }
}

impl CutShort {
    fn log(&self, rotation: &Rotation) {
        let rotation = rotation.key();
        match self {
            Self::Stale => tracing::debug!(%rotation, "changed meanwhile; looking again"),
            Self::GaveWay => tracing::debug!(%rotation, "giving way to other revocations"),
            Self::Failed(attempt, fault) => tracing::warn!(%rotation, %fault, "cannot {attempt}"),
        }
    }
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
