//! One pass over one rotation: observe, then plan and perform until nothing is left, then report.

use std::{sync::Arc, time::Duration};

use tokio::time::Instant;

use super::{
    Operator, audit,
    registry::{Outcome, Progress, SecretChange},
};
use crate::rotation::{Fault, Memory, Notice, Observed, Reply, Rotation, Stale, Step, Time, plan, summarize};

/// Far more than a pass needs. It bounds the harm of a server whose answers make no sense.
const MAX_STEPS: usize = 256;

/// Why a pass did not get to its end.
enum CutShort {
    Stale,
    Failed(&'static str, Fault),
}

pub async fn work(operator: Arc<Operator>) {
    while let Some((rotation, progress)) = operator.registry.begin_pass().await {
        let pass = Pass { operator: &operator, writes: Vec::new(), is_issuing: false };
        let started_at = Instant::now();
        operator.registry.end_pass(pass.run(rotation, progress).await);
        operator.metrics.reconciled(started_at.elapsed());
    }
}

struct Pass<'a> {
    operator: &'a Operator,
    writes: Vec<SecretChange>,
    /// It has begun on a new token, and not committed it.
    is_issuing: bool,
}

impl Pass<'_> {
    async fn run(mut self, mut rotation: Arc<Rotation>, Progress { memory, cut_short }: Progress) -> Outcome {
        let sighting = self.operator.performer.observe(&rotation).await;
        let mut memory = memory.unwrap_or_else(|| Memory::new(&rotation, self.now()));
        let result = match Observed::new(
            rotation.clone(),
            sighting,
            &mut memory,
            self.operator.settings,
            self.now(),
        ) {
            Ok(mut observed) => {
                let result = self.reconcile(&mut observed).await;
                rotation = observed.rotation.clone();
                let due_at;
                (memory, due_at) = observed.finish(*result.as_ref().unwrap_or(&self.now()));
                result.map(|_| (due_at - self.now()).to_std().unwrap_or_default())
            }
            Err(fault) => Err(CutShort::Failed("read the ledger", fault)),
        };

        if self.is_issuing && !matches!(result, Err(CutShort::Stale)) {
            self.operator.metrics.issue_failed();
        }

        let cut_short = if result.is_ok() { 0 } else { cut_short.saturating_add(1) };
        let wait = result.unwrap_or_else(|cause| {
            match cause {
                CutShort::Stale => {
                    tracing::debug!(rotation = %rotation.key(), "changed meanwhile; looking again")
                }
                CutShort::Failed(attempt, fault) => {
                    tracing::warn!(rotation = %rotation.key(), %fault, "cannot {attempt}")
                }
            }
            // From 100 ms, since a conflict is over at once, to under a minute.
            Duration::from_millis(50 << cut_short.min(10))
        });
        let progress = Progress { memory: Some(memory), cut_short };
        Outcome { rotation, progress, writes: self.writes, wake_at: Instant::now() + wait }
    }

    /// Returns the time at which nothing was left to do.
    async fn reconcile(&mut self, observed: &mut Observed) -> Result<Time, CutShort> {
        let was_finalized = observed.rotation.has_finalizer();
        let now = self.converge(observed).await?;
        if observed.rotation.is_deleted && !observed.rotation.has_finalizer() {
            self.announce(&observed.rotation, observed.parting_notice().filter(|_| was_finalized));
            return Ok(now);
        }

        let status = summarize(observed, now);
        if status != observed.rotation.status {
            let version =
                match self.operator.performer.cluster.write_status(&observed.rotation, &status).await {
                    Ok(version) => version,
                    Err(fault) if fault.is_conflict() => return Err(CutShort::Stale),
                    Err(fault) => return Err(CutShort::Failed("write the status", fault)),
                };
            self.announce(&observed.rotation, Notice::between(&observed.rotation.status, &status));
            let rotation = Arc::make_mut(&mut observed.rotation);
            (rotation.status, rotation.version) = (status, version);
        }
        Ok(now)
    }

    async fn converge(&mut self, observed: &mut Observed) -> Result<Time, CutShort> {
        for _ in 0..MAX_STEPS {
            let notices = observed.take_notices();
            self.is_issuing &= !notices.iter().any(|notice| matches!(notice, Notice::Issued { .. }));
            self.announce(&observed.rotation, notices);
            let now = self.now();
            let Some(step) = plan(observed, now) else { return Ok(now) };
            self.is_issuing |= matches!(step, Step::CreateMarker(_) | Step::Mint(_));

            let result = self.operator.performer.perform(&observed.rotation, &step).await;
            tracing::debug!(rotation = %observed.rotation.key(), %step, fault = result.as_ref().err().map(ToString::to_string));
            self.writes.extend(change_made(&step, &result));
            observed.fold(step, result, self.now()).map_err(|Stale| CutShort::Stale)?;
        }
        Err(CutShort::Failed("finish a pass", Fault::unanswered("it takes too many steps")))
    }

    fn announce(&self, rotation: &Rotation, notices: impl IntoIterator<Item = Notice>) {
        for notice in notices {
            audit::log(rotation, &notice);
            self.operator.metrics.announced(&notice);
            self.operator.events.send(&rotation.owner, notice);
        }
    }

    fn now(&self) -> Time {
        self.operator.performer.cluster.now()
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
