//! Leader election on a Lease: [`rules`] decide, and a [`Term`] holds the workers to the result.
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

use self::rules::{Candidate, LEASE_DURATION, Move, Record, TERM};
pub use self::term::Term;
use super::health::{Health, Role};
use crate::{
    api::names::ObjectKey,
    cluster::{Cluster, Lease},
    rotation::Fault,
};

const RENEW_EVERY: Duration = Duration::from_secs(2);
/// With the leader's 2 s to finish its passes, this keeps a handover under 3 s.
const RETRY_EVERY: Duration = Duration::from_millis(500);
/// One connection that hangs must not use up the term.
const ATTEMPT_TIME: Duration = Duration::from_secs(4);

#[derive(Debug, thiserror::Error)]
pub enum Deposed {
    #[error("stopped working: the Lease {lease} was not renewed for {TERM:?}: {cause}")]
    NotRenewed { lease: ObjectKey, cause: String },
    #[error("stopped working: the Lease {lease} is now held by {holder:?}")]
    Replaced { lease: ObjectKey, holder: String },
}

pub struct Elector {
    cluster: Cluster,
    key: ObjectKey,
    candidate: Candidate,
    /// The Lease as our last write left it, which spares a renewal the read.
    written: Option<Lease>,
}

enum Attempt {
    Claimed { sent_at: Instant },
    HeldBy(String),
}

impl Elector {
    pub fn new(cluster: Cluster, key: ObjectKey, instance: &str) -> Self {
        // A restarted container has the same name, and must not pass for the process before it.
        let identity = format!("{instance}_{:016x}", RandomState::new().hash_one(std::process::id()));
        Self { cluster, key, candidate: Candidate::new(identity), written: None }
    }

    /// Stands by until the Lease is ours.
    pub async fn campaign(&mut self, health: &Health) -> Term {
        let (lease, identity) = (self.key.to_string(), self.candidate.identity.clone());
        let mut reported = None;
        loop {
            match self.attempt().await {
                Ok(Attempt::Claimed { sent_at }) => {
                    tracing::info!(lease, identity, "leading");
                    return Term::new(sent_at);
                }
                Ok(Attempt::HeldBy(holder)) => {
                    health.set_role(Role::Standby);
                    if reported.replace(holder.clone()).as_ref() != Some(&holder) {
                        tracing::info!(lease, identity, holder, "standing by");
                    }
                }
                // Another replica was quicker.
                Err(fault) if fault.is_conflict() => {}
                Err(fault) => {
                    health.set_role(Role::Undecided);
                    if reported.replace(fault.to_string()).as_ref() != Some(&fault.message) {
                        tracing::warn!(lease, %fault, "cannot take part in the election");
                    }
                }
            }
            sleep(RETRY_EVERY).await;
        }
    }

    /// Renews the Lease for as long as it can.
    pub async fn hold(&mut self, term: &Term) -> Deposed {
        let (lease, mut last_fault) = (self.key.clone(), None);
        let renewals = async {
            loop {
                sleep(if last_fault.is_some() { RETRY_EVERY } else { RENEW_EVERY }).await;
                match self.attempt().await {
                    Ok(Attempt::Claimed { sent_at }) => {
                        term.extend(sent_at);
                        last_fault = None;
                    }
                    Ok(Attempt::HeldBy(holder)) => return holder,
                    Err(fault) => {
                        tracing::warn!(%lease, %fault, "cannot renew the Lease");
                        last_fault = Some(fault);
                    }
                }
            }
        };
        let end = async {
            while !term.is_over() {
                sleep_until(term.ends_at()).await;
            }
        };
        tokio::select! {
            holder = term.confine(renewals) => Deposed::Replaced { lease, holder },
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

    async fn attempt(&mut self) -> Result<Attempt, Fault> {
        let attempt = async {
            let lease = match self.written.take() {
                Some(lease) => Some(lease),
                None => self.cluster.read_lease(&self.key).await?,
            };
            let now = Instant::now();
            if let Move::Defer(holder) = self.candidate.consider(lease.as_ref().map(record), now) {
                return Ok(Attempt::HeldBy(holder));
            }
            let claim = self.cluster.claim_lease(&self.key, lease, &self.candidate.identity, LEASE_DURATION);
            self.written = Some(claim.await?);
            Ok(Attempt::Claimed { sent_at: now })
        };
        timeout(ATTEMPT_TIME, attempt).await.unwrap_or_else(|_| Err(no_answer()))
    }
}

fn record(lease: &Lease) -> Record {
    Record {
        version: lease.version().to_owned(),
        holder: lease.holder().map(str::to_owned),
        duration: lease.duration(),
    }
}

fn no_answer() -> Fault {
    Fault::unanswered(format!("no answer from the API server in {ATTEMPT_TIME:?}"))
}
