//! Swaps a legacy token's Secret for a tombstone. A Secret's type cannot be changed, so that takes a deletion
//! and a creation, and whoever made the old one may come in between.

use std::time::Duration;

use backon::{ConstantBuilder, Retryable};
use chrono::SubsecRound;
use serde_json::Value;
use tokio::{sync::Mutex, time::Instant};

use crate::{
    api::names::ObjectKey,
    cluster::Cluster,
    fault::{Fault, Found},
    legacy::{LegacySecret, Occupant, Tombstone},
    workflows::prover::Prover,
};

/// The longest that one name is fought over, so that it does not hold up the others.
const MAX_TIME_LIMIT: Duration = Duration::from_secs(30);
const RETRIES: ConstantBuilder =
    ConstantBuilder::new().with_delay(Duration::from_millis(100)).without_max_times();

/// Why one try left no tombstone.
enum Setback {
    Final(String),
    /// Another try may get past it.
    Obstacle(String),
}

/// Without a `secret`, there was none under that name. The error says why there is no tombstone, and the Secret
/// may be deleted by then.
pub async fn with_tombstone(
    prover: &Prover<'_>,
    key: &ObjectKey,
    secret: Option<&LegacySecret>,
) -> Result<Tombstone, String> {
    let manifests = || Tombstone::manifests(key, secret, prover.cluster.now().trunc_subsecs(0));
    let give_up_at = Instant::now() + prover.timeout().min(MAX_TIME_LIMIT);
    let in_the_way = Mutex::new(secret.map(|secret| secret.uid.clone()));
    let attempt = || async { swap(prover, key, manifests, &mut *in_the_way.lock().await).await };
    let is_worth_retrying =
        |setback: &Setback| matches!(setback, Setback::Obstacle(_)) && Instant::now() < give_up_at;
    let swapped = attempt.retry(RETRIES).when(is_worth_retrying).await;
    swapped.map_err(|(Setback::Final(cause) | Setback::Obstacle(cause))| cause)
}

/// Why the Secret's tombstone would be refused, by a dry run.
pub async fn foreseen_refusal(cluster: &Cluster, secret: &LegacySecret) -> Option<Fault> {
    let manifests = Tombstone::manifests(&secret.key, Some(secret), cluster.now());
    create(cluster, &secret.key, &manifests, true).await.err().filter(is_lasting)
}

/// `in_the_way` is the UID of the legacy Secret that was last seen under the name.
async fn swap(
    prover: &Prover<'_>,
    key: &ObjectKey,
    manifests: impl Fn() -> Vec<Value>,
    in_the_way: &mut Option<String>,
) -> Result<Tombstone, Setback> {
    if let Some(uid) = in_the_way
        && let Err(fault) = prover.delete(key, uid).await
        && fault.is_refusal()
    {
        return Err(Setback::Final(format!("it could not be deleted: {fault}")));
    }
    match create_or_read(prover.cluster, key, &manifests()).await {
        Ok(Some(Occupant::Tombstone(tombstone))) => Ok(tombstone),
        Ok(Some(Occupant::Legacy(latest))) => {
            let cause = match () {
                () if latest.is_deleted => "a finalizer holds it",
                () if in_the_way.as_ref() == Some(&latest.uid) => "its deletion keeps failing",
                () => "someone keeps making it again",
            };
            *in_the_way = Some(latest.uid);
            Err(Setback::Obstacle(cause.to_owned()))
        }
        Ok(Some(Occupant::Other(kind))) => Err(Setback::Final(format!(
            "someone has made a Secret of type {kind} under its name, which was left alone"
        ))),
        Ok(None) => Err(Setback::Obstacle("someone keeps making and deleting it".to_owned())),
        Err(fault) if is_lasting(&fault) => {
            Err(Setback::Final(format!("the tombstone was refused: {fault}")))
        }
        Err(fault) => Err(Setback::Obstacle(format!("the tombstone could not be made: {fault}"))),
    }
}

async fn create_or_read(cluster: &Cluster, key: &ObjectKey, manifests: &[Value]) -> Found<Occupant> {
    match create(cluster, key, manifests, false).await {
        Err(fault) if fault.is_conflict() => cluster.read_occupant(key).await,
        // A full quota answers before the server looks whether the name is taken.
        Err(fault) if is_over_quota(&fault) => cluster.read_occupant(key).await?.ok_or(fault).map(Some),
        created => created,
    }
}

/// Creates the first of the manifests that admission lets through. If there is none, the fault is the first one's.
async fn create(
    cluster: &Cluster,
    key: &ObjectKey,
    manifests: &[Value],
    is_dry_run: bool,
) -> Found<Occupant> {
    let mut refusal = None;
    for manifest in manifests {
        match cluster.create_tombstone(key, manifest, is_dry_run).await {
            Err(fault) if is_lasting(&fault) => refusal = refusal.or(Some(fault)),
            created => return created.map(Some),
        }
    }
    refusal.map_or(Ok(None), Err)
}

/// A quota's refusal need not last: it has room a moment after the old Secret is deleted.
fn is_lasting(fault: &Fault) -> bool {
    fault.is_refusal() && !is_over_quota(fault)
}

/// Only its words tell this refusal from a policy's.
fn is_over_quota(fault: &Fault) -> bool {
    fault.is_forbidden() && fault.message.contains("exceeded quota")
}
