//! Sends the probes that a [`Proof`] asks for.

use std::time::Duration;

use tokio::{
    sync::Semaphore,
    time::{Instant, sleep, timeout_at},
};

use super::CONCURRENCY;
use crate::{
    cluster::{Clock, Cluster},
    evidence::{Control, Credential, Proof, Verdict},
    time::Time,
};

/// The pause after a probe that got no answer.
const RETRY: Duration = Duration::from_secs(1);

pub struct Prover<'a> {
    cluster: &'a Cluster,
    clock: Clock,
    /// A live token was accepted on this route.
    has_control: bool,
    deadline: Instant,
    calls: Semaphore,
}

impl<'a> Prover<'a> {
    pub fn new(cluster: &'a Cluster, clock: Clock, has_control: bool, deadline: Instant) -> Self {
        Self { cluster, clock, has_control, deadline, calls: Semaphore::new(CONCURRENCY) }
    }

    /// Probes until the outcome is final or the deadline passes. Returns why the server did not judge the
    /// token, if it did not.
    pub async fn prove(&self, proof: &mut Proof, credential: Option<&Credential>) -> Option<String> {
        let mut obstacle = None;
        _ = timeout_at(self.deadline, self.settle(proof, credential, &mut obstacle)).await;
        obstacle
    }

    async fn settle(
        &self,
        proof: &mut Proof,
        credential: Option<&Credential>,
        obstacle: &mut Option<String>,
    ) {
        let Some(credential) = credential else {
            self.sleep_until(proof.presumed_dead_at()).await;
            return proof.give_up(self.clock.now());
        };
        let control = if self.has_control { Control::Seen } else { Control::None };
        let credential = Credential { control, ..credential.clone() };
        while let Some(time) = proof.next_probe_at() {
            self.sleep_until(time).await;
            let permit = self.calls.acquire().await;
            let review = self.cluster.probe(&credential).await;
            drop(permit);
            match review {
                Ok(review) => {
                    proof.take(review.verdict(), self.clock.now());
                    *obstacle = (review.verdict() == Verdict::Unjudged).then(|| review.obstacle());
                }
                Err(fault) => {
                    proof.probe_was_lost();
                    *obstacle = Some(format!("its last probe got no answer: {fault}"));
                    sleep(RETRY).await;
                }
            }
        }
    }

    async fn sleep_until(&self, time: Time) {
        sleep((time - self.clock.now()).to_std().unwrap_or_default()).await;
    }
}
