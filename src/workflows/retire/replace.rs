//! Swaps a legacy token's Secret for a tombstone. A Secret's type cannot be changed, so that takes a deletion
//! and a creation, and whoever made the old one may come in between.

use std::time::Duration;

use backon::{ConstantBuilder, Retryable};
use chrono::SubsecRound;
use tokio::{sync::Mutex, time::Instant};

use crate::{
    api::names::ObjectKey,
    cluster::Cluster,
    fault::Fault,
    legacy::{LegacySecret, Occupant, Retirement, Tombstone},
    workflows::{Error, prover::Prover},
};

/// The longest that one name is fought over, so that it does not hold up the others.
const MAX_TIME_LIMIT: Duration = Duration::from_secs(30);
const RETRIES: ConstantBuilder =
    ConstantBuilder::new().with_delay(Duration::from_millis(100)).without_max_times();

/// Why one try left no tombstone.
enum Setback {
    Final(Error),
    /// Another try may get past it.
    Obstacle(String),
}

/// Without a `secret`, there was none under that name.
pub async fn with_tombstone(
    prover: &Prover<'_>,
    key: &ObjectKey,
    secret: Option<&LegacySecret>,
) -> Result<Tombstone, Error> {
    let cluster = prover.cluster;
    let account = secret.map(|secret| secret.account.name.clone());
    let manifest =
        || Tombstone::manifest(key, &Retirement::begin(account.clone(), cluster.now().trunc_subsecs(0)));
    if let Err(fault) = cluster.create_tombstone(key, &manifest(), true).await
        && !fault.is_conflict()
    {
        return Err(Error::failed(format!(
            "it was left as it is, since its tombstone could not be made: {fault}"
        )));
    }

    let give_up_at = Instant::now() + prover.timeout().min(MAX_TIME_LIMIT);
    let in_the_way = Mutex::new(secret.map(|secret| secret.uid.clone()));
    let attempt = || async { swap(prover, key, manifest, &mut *in_the_way.lock().await).await };
    let is_worth_retrying =
        |setback: &Setback| matches!(setback, Setback::Obstacle(_)) && Instant::now() < give_up_at;
    attempt.retry(RETRIES).when(is_worth_retrying).await.map_err(|setback| match setback {
        Setback::Final(error) => error,
        Setback::Obstacle(obstacle) => {
            Error::failed(format!("it has no tombstone, so its token may work, now or again: {obstacle}"))
                .with_hint("mend that, and run this again with its name")
        }
    })
}

/// `in_the_way` is the UID of the legacy Secret that was last seen under the name.
async fn swap(
    prover: &Prover<'_>,
    key: &ObjectKey,
    manifest: impl Fn() -> serde_json::Value,
    in_the_way: &mut Option<String>,
) -> Result<Tombstone, Setback> {
    if let Some(uid) = in_the_way
        && let Err(fault) = prover.delete(key, uid).await
        && fault.is_refusal()
    {
        let cause = format!("its token may still work, since it could not be deleted: {fault}");
        return Err(Setback::Final(Error::failed(cause)));
    }
    match create_or_read(prover.cluster, key, &manifest()).await {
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
        Ok(Some(Occupant::Other(kind))) => Err(Setback::Final(Error::failed(format!(
            "someone has made a Secret of type {kind} under its name, which was left alone. There is no \
             proof, and the token comes back if the old Secret does"
        )))),
        Ok(None) => Err(Setback::Obstacle("someone keeps making and deleting it".to_owned())),
        Err(fault) => Err(Setback::Obstacle(fault.to_string())),
    }
}

async fn create_or_read(
    cluster: &Cluster,
    key: &ObjectKey,
    manifest: &serde_json::Value,
) -> Result<Option<Occupant>, Fault> {
    match cluster.create_tombstone(key, manifest, false).await {
        Err(fault) if fault.is_conflict() => cluster.read_occupant(key).await,
        created => created.map(Some),
    }
}
