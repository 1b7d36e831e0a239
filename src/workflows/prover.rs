//! The one way in which a command kills a token and proves it dead.
//!
//! A proof must wait as long as the cluster's API servers remember an accepted token. So a prover for a remote is
//! made from its RemoteCluster, and no caller passes that time to a single proof.

use std::time::Duration;

use backon::Retryable;
use chrono::TimeDelta;
use tokio::{
    sync::{Mutex, Semaphore},
    time::{sleep, timeout},
};

use super::{CONCURRENCY, error::Error, remote::CallersRemote, session::Session, wait::EVERY_SECOND};
use crate::{
    api::{self, RemoteCluster, RetiredToken, names::ObjectKey},
    cluster::{API_VERSION, Clock, Cluster},
    evidence::{Credential, Proof, Verdict},
    fault::{Fault, Found},
    hub,
    rotation::spec::remote::DEFAULT_AUTH_CACHE_TTL,
    time::{Time, stamp},
};

#[derive(Clone, Copy, Debug)]
pub struct ProofLimits {
    /// What the caller says of the API servers' cache. A RemoteCluster's longer `authCacheTTL` goes before it.
    pub cache_ttl: Option<api::Duration>,
    /// How long each proof may take.
    pub timeout: api::Duration,
}

/// How a token lost the object that it needs.
#[derive(Clone, Debug, Default)]
pub struct Loss {
    /// When the object was seen to go. Absent if it went at an unknown time, perhaps a moment ago.
    pub at: Option<Time>,
    /// What a rotation has recorded of the token.
    pub record: Option<RetiredToken>,
    /// The API server may accept the token for another minute, as when a finalizer keeps the object.
    pub has_leeway: bool,
    /// An earlier probe may have put the token back in a cache.
    pub may_be_cached_anew: bool,
}

/// How a proof ended.
pub struct Proven {
    pub record: RetiredToken,
    /// Why the server did not judge the token, if it did not.
    pub obstacle: Option<String>,
}

pub struct Prover<'a> {
    pub cluster: &'a Cluster,
    clock: Clock,
    cache_ttl: TimeDelta,
    timeout: Duration,
    calls: Semaphore,
}

impl Proven {
    /// When the token was seen rejected, or why there is no proof.
    pub fn rejection(self) -> Result<Time, String> {
        let evidence = self.record.evidence;
        evidence.rejected_at.ok_or_else(|| match (self.obstacle, evidence.last_accepted_at) {
            (Some(obstacle), _) => obstacle,
            (None, Some(accepted_at)) => format!("it was still accepted at {}", stamp(accepted_at)),
            (None, None) => "it was not seen rejected in time".to_owned(),
        })
    }
}

impl<'a> Prover<'a> {
    /// For the tokens of the session's own cluster.
    pub async fn local(session: &'a Session, limits: ProofLimits) -> Self {
        Self::new(&session.cluster, [], limits).await
    }

    /// For the tokens of a remote whose RemoteClusters the caller has read, or has found to be gone.
    pub async fn joined(
        remote: &'a Cluster,
        joined: impl IntoIterator<Item = &RemoteCluster>,
        limits: ProofLimits,
    ) -> Self {
        Self::new(remote, joined, limits).await
    }

    /// For the tokens of a remote. Their rotations give the `names` of its RemoteClusters. Without a name, those
    /// are found by the cluster's ID. Fails if they cannot be read, unless the caller says how long the cache lasts.
    pub async fn remote(
        hub: &Cluster,
        remote: &'a CallersRemote,
        names: &[&str],
        limits: ProofLimits,
    ) -> Result<Self, Error> {
        match read_joined(hub, remote, names).await {
            Ok(joined) => Ok(Self::new(&remote.cluster, &joined, limits).await),
            Err(_) if limits.cache_ttl.is_some() => Ok(Self::new(&remote.cluster, [], limits).await),
            Err(fault) => {
                let url = remote.cluster.url();
                Err(Error::failed(format!(
                    "cannot read the authCacheTTL of the remote {url} from its RemoteCluster: {fault}"
                ))
                .with_hint("pass --auth-cache-ttl"))
            }
        }
    }

    async fn new(
        cluster: &'a Cluster,
        joined: impl IntoIterator<Item = &RemoteCluster>,
        limits: ProofLimits,
    ) -> Self {
        let recorded =
            joined.into_iter().map(|it| it.spec.auth_cache_ttl.unwrap_or(DEFAULT_AUTH_CACHE_TTL).into());
        Self {
            cache_ttl: recorded
                .fold(limits.cache_ttl.unwrap_or(DEFAULT_AUTH_CACHE_TTL).into(), TimeDelta::max),
            timeout: limits.timeout.to_std(),
            clock: cluster.clock(Duration::ZERO).await,
            calls: Semaphore::new(CONCURRENCY),
            cluster,
        }
    }

    /// By the clock that measures the waits.
    pub fn now(&self) -> Time {
        self.clock.now()
    }

    pub fn timeout(&self) -> Duration {
        self.timeout
    }

    /// Deletes the Secret that tokens are bound to. Returns it if finalizers keep it.
    pub async fn delete(&self, key: &ObjectKey, uid: &str) -> Found {
        match self.cluster.delete_secret(key, uid).await {
            // Another Secret has taken its place, so it is gone.
            Err(fault) if fault.is_conflict() => Ok(None),
            held => held,
        }
    }

    /// The record of a token whose proof nobody waits for.
    pub fn unproven(&self, loss: Loss) -> Proven {
        Proven { record: self.begin(loss).record().clone(), obstacle: None }
    }

    /// Probes until the outcome is final or the time is up. Without a credential, it waits until the token should
    /// be dead.
    pub async fn prove(&self, loss: Loss, credential: Option<&Credential>) -> Proven {
        let (mut proof, mut obstacle) = (self.begin(loss), None);
        _ = timeout(self.timeout, self.settle(&mut proof, credential, &mut obstacle)).await;
        Proven { record: proof.record().clone(), obstacle }
    }

    /// Waits until tokens that nobody can probe should be dead, however long that takes.
    pub async fn outwait(&self, loss: Loss) {
        self.sleep_until(self.begin(loss).presumed_dead_at()).await;
    }

    /// How long [`Self::outwait`] would take.
    pub fn time_to_outwait(&self, loss: Loss) -> TimeDelta {
        (self.begin(loss).presumed_dead_at() - self.now()).max(TimeDelta::zero())
    }

    fn begin(&self, Loss { at, record, has_leeway, may_be_cached_anew }: Loss) -> Proof {
        let mut proof = match (at, record) {
            (Some(at), Some(record)) => Proof::begin(record, self.cache_ttl, at),
            (Some(at), None) => Proof::begin_unrecorded(self.cache_ttl, at),
            (None, Some(record)) => Proof::begin_unseen(record, self.cache_ttl, self.now()),
            (None, None) => Proof::begin_late(self.cache_ttl, self.now()),
        };
        if has_leeway {
            proof.marker_was_held();
        }
        if may_be_cached_anew {
            proof.probe_was_lost();
        }
        proof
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
        let state = Mutex::new((proof, obstacle));
        let attempt = || async {
            let (proof, obstacle) = &mut *state.lock().await;
            self.probe_until_final(proof, credential, obstacle).await
        };
        _ = attempt.retry(EVERY_SECOND).await;
    }

    /// Fails at the first probe that gets no answer.
    async fn probe_until_final(
        &self,
        proof: &mut Proof,
        credential: &Credential,
        obstacle: &mut Option<String>,
    ) -> Result<(), Fault> {
        while let Some(time) = proof.next_probe_at() {
            self.sleep_until(time).await;
            let _permit = self.calls.acquire().await;
            let review = self.cluster.probe(credential).await.inspect_err(|fault| {
                proof.probe_was_lost();
                *obstacle = Some(format!("its last probe got no answer: {fault}"));
            })?;
            proof.take(review.verdict(), self.clock.now());
            *obstacle = (review.verdict() == Verdict::Unjudged).then(|| review.obstacle());
        }
        Ok(())
    }

    async fn sleep_until(&self, time: Time) {
        sleep((time - self.clock.now()).to_std().unwrap_or_default()).await;
    }
}

async fn read_joined(
    home: &Cluster,
    remote: &CallersRemote,
    names: &[&str],
) -> Result<Vec<RemoteCluster>, Fault> {
    const KIND: &str = "RemoteCluster";
    let mut joined = Vec::new();
    for name in names {
        joined.extend(home.read_object(&super::clusters::cluster_ref(name)).await?);
    }
    if joined.is_empty() {
        joined = match home.list_objects(API_VERSION, KIND, None).await {
            // Without the CRD, the home cluster is no hub.
            Err(fault) if fault.is_not_found() => Vec::new(),
            listed => listed?,
        };
        joined.retain(|it: &RemoteCluster| hub::is_same_cluster(it.recorded_id(), &remote.id));
    }
    Ok(joined)
}
