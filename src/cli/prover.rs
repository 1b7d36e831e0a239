//! Sends the probes that a [`Proof`] asks for.

use std::time::Duration;

use tokio::{
    sync::Semaphore,
    time::{Instant, sleep, timeout_at},
};

use crate::{
    cli::selection::CONCURRENCY,
    cluster::{Clock, Cluster},
    rotation::{
        Time,
        evidence::{Credential, Proof, Verdict},
    },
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
        timeout_at(self.deadline, self.settle(proof, credential)).await.ok().flatten()
    }

    async fn settle(&self, proof: &mut Proof, credential: Option<&Credential>) -> Option<String> {
        let Some(credential) = credential else {
            self.sleep_until(proof.presumed_dead_at()).await;
            proof.give_up(self.clock.now());
            return None;
        };
        let credential = Credential { has_control: self.has_control, ..credential.clone() };
        loop {
            self.sleep_until(proof.next_probe_at()?).await;
            let permit = self.calls.acquire().await;
            let review = self.cluster.probe(&credential).await;
            drop(permit);
            let Ok(review) = review else {
                proof.probe_was_lost();
                sleep(RETRY).await;
                continue;
            };
            proof.take(review.verdict(), self.clock.now());
            if review.verdict() == Verdict::Unjudged {
                return Some(review.obstacle());
            }
        }
    }

    async fn sleep_until(&self, time: Time) {
        sleep((time - self.clock.now()).to_std().unwrap_or_default()).await;
    }
}
