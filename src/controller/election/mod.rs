//! Leader election on a Lease: [`rules`] decide, and a [`Term`] holds the workers to the result.
//! kube has no election, and the crates that add one go on leading when the API server is unreachable.
//!
//! A process leads at most once. When it loses the Lease it exits, so nothing that it knew as leader is
//! ever used again. The election keeps replicas out of each other's way; what keeps tokens safe from a
//! call that lands late is the ledger's fencing.

mod rules;
mod term;

use std::{
    hash::{BuildHasher, RandomState},
    time::Duration,
};

use tokio::time::{Instant, sleep, sleep_until, timeout};

use self::rules::{ABANDONED_AFTER, Candidate, LEASE_DURATION, Move, Record, TERM};
pub use self::term::Term;
use super::health::{Health, Leadership};
use crate::{
    api::names::ObjectKey,
    cluster::{Cluster, Lease},
    fault::Fault,
    time::Time,
};

const RENEW_EVERY: Duration = Duration::from_secs(2);
/// With the leader's 2 s to finish its reconciles, this keeps a handover under 3 s.
const RETRY_EVERY: Duration = Duration::from_millis(500);
/// One connection that hangs must not use up the term.
const ATTEMPT_TIME: Duration = Duration::from_secs(4);

#[derive(Debug, thiserror::Error)]
pub enum Deposed {
    #[error("stopped working: the Lease {lease} was not renewed for {TERM:?}: {cause}")]
    NotRenewed { lease: ObjectKey, cause: String },
    #[error("stopped working: the Lease {lease} is now held by {holder:?}")]
    Replaced { lease: ObjectKey, holder: String },
    #[error("stopped working, and gave up the Lease {lease}: {cause}")]
    Unfit { lease: ObjectKey, cause: String },
}

pub struct Elector {
    cluster: Cluster,
    key: ObjectKey,
    candidate: Candidate,
    /// The Lease as our last write left it, which spares a renewal the read.
    written: Option<Lease>,
}

enum Attempt {
    Claimed {
        sent_at: Instant,
    },
    HeldBy(String),
    /// It is free, but this replica could not do the work.
    Declined,
}

impl Elector {
    pub fn new(cluster: Cluster, key: ObjectKey, instance: &str) -> Self {
        // A restarted container has the same name, and must not pass for the process before it.
        let identity = format!("{instance}_{:016x}", RandomState::new().hash_one(std::process::id()));
        Self { cluster, key, candidate: Candidate::new(identity), written: None }
    }

    /// Stands by until the Lease is free and this replica could do the work.
    pub async fn campaign(&mut self, health: &Health) -> Term {
        let (lease, identity) = (self.key.to_string(), self.candidate.identity.clone());
        let mut reported = None;
        loop {
            match self.attempt(health.can_work()).await {
                Ok(Attempt::Declined) => health.set_leadership(Leadership::Standby),
                Ok(Attempt::Claimed { sent_at }) => {
                    tracing::info!(lease, identity, "leading");
                    return Term::new(sent_at);
                }
                Ok(Attempt::HeldBy(holder)) => {
                    health.set_leadership(Leadership::Standby);
                    if reported.replace(holder.clone()).as_ref() != Some(&holder) {
                        tracing::info!(lease, identity, holder, "standing by");
                    }
                }
                // Another replica was quicker.
                Err(fault) if fault.is_conflict() => {}
                Err(fault) => {
                    health.set_leadership(Leadership::Undecided);
                    if reported.replace(fault.to_string()).as_ref() != Some(&fault.message) {
                        tracing::warn!(lease, %fault, "cannot take part in the election");
                    }
                }
            }
            sleep(RETRY_EVERY).await;
        }
    }

    /// Renews the Lease for as long as it can, and as long as this replica can do the work.
    pub async fn hold(&mut self, term: &Term, health: &Health) -> Deposed {
        let (lease, mut last_fault) = (self.key.clone(), None::<Fault>);
        let renewals = async {
            loop {
                sleep(if last_fault.is_some() { RETRY_EVERY } else { RENEW_EVERY }).await;
                if let Some(cause) = health.lasting_failure() {
                    return Deposed::Unfit { lease: lease.clone(), cause };
                }
                match self.attempt(true).await {
                    Ok(Attempt::Claimed { sent_at }) => {
                        term.extend(sent_at);
                        last_fault = None;
                    }
                    Ok(Attempt::Declined) => {}
                    Ok(Attempt::HeldBy(holder)) => return Deposed::Replaced { lease: lease.clone(), holder },
                    Err(fault) => {
                        tracing::warn!(%lease, %fault, "cannot renew the Lease");
                        last_fault = Some(fault);
                    }
                }
                // A conflict does not make this replica unready: it means that an earlier reply was lost,
                // or that someone edited the Lease.
                health.set_renewal_fault(last_fault.as_ref().filter(|fault| !fault.is_conflict()));
            }
        };
        let end = async {
            while !term.is_over() {
                sleep_until(term.ends_at()).await;
            }
        };
        tokio::select! {
            deposed = term.confine(renewals) => deposed,
            () = end => {
                let cause = last_fault.map_or("this process was paused or starved".to_owned(), |fault| fault.message);
                Deposed::NotRenewed { lease, cause }
            }
        }
    }

    /// Frees the Lease if it is ours, so that a standby need not wait it out. Work must have stopped.
    pub async fn resign(self) {
        let release = async {
            loop {
                let lease = self.cluster.read_lease(&self.key).await?;
                let Some(lease) = lease.filter(|lease| lease.holder() == Some(&self.candidate.identity))
                else {
                    return Ok(());
                };
                match self.cluster.release_lease(&self.key, lease).await {
                    // Our last renewal landed after we stopped waiting for it.
                    Err(fault) if fault.is_conflict() => {}
                    result => return result,
                }
            }
        };
        if let Err(fault) = timeout(ATTEMPT_TIME, release).await.unwrap_or_else(|_| Err(no_answer())) {
            tracing::warn!(lease = %self.key, %fault, "cannot release the Lease; it runs out by itself");
        }
    }

    async fn attempt(&mut self, may_claim: bool) -> Result<Attempt, Fault> {
        let attempt = async {
            let lease = match self.written.take() {
                Some(lease) => Some(lease),
                None => self.cluster.read_lease(&self.key).await?,
            };
            let now = Instant::now();
            let record = lease.as_ref().map(|lease| record(lease, self.cluster.now()));
            match self.candidate.consider(record, now) {
                Move::Defer(holder) => return Ok(Attempt::HeldBy(holder)),
                Move::Claim if !may_claim => return Ok(Attempt::Declined),
                Move::Claim => {}
            }
            let claim = self.cluster.claim_lease(&self.key, lease, &self.candidate.identity, LEASE_DURATION);
            self.written = Some(claim.await?);
            Ok(Attempt::Claimed { sent_at: now })
        };
        timeout(ATTEMPT_TIME, attempt).await.unwrap_or_else(|_| Err(no_answer()))
    }
}

fn record(lease: &Lease, now: Time) -> Record {
    let age = lease.renewed_at().and_then(|renewed_at| (now - renewed_at).to_std().ok());
    Record {
        version: lease.version().to_owned(),
        holder: lease.holder().map(str::to_owned),
        duration: lease.duration(),
        looks_abandoned: age.is_some_and(|age| age > ABANDONED_AFTER),
    }
}

fn no_answer() -> Fault {
    Fault::unanswered(format!("no answer from the API server in {ATTEMPT_TIME:?}"))
}
