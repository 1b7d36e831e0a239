//! Carries a retirement out: the tombstones, then the proofs, then the records.

use std::time::Duration;

use backon::{ConstantBuilder, Retryable};
use futures::{StreamExt, future::join_all, stream};

use super::{
    plan::{CONTROL_TRIES, Plan, may_review},
    replace,
    result::SecretResult,
};
use crate::{
    api::{self, names::ObjectKey},
    cluster::{Cluster, ObjectRef},
    evidence::{Control, Credential},
    legacy::{LegacySecret, Occupant, Retirement, TOKEN_LOST, Tombstone},
    rotation::MintRequest,
    time::Time,
    token::{BoundObject, Token},
    workflows::{
        CONCURRENCY, Error, Progress,
        legacy::selection::Chosen,
        prover::{Loss, Prover},
    },
};

const READ_RETRIES: ConstantBuilder =
    ConstantBuilder::new().with_delay(Duration::from_secs(1)).with_max_times(5);
/// The least that the API server grants.
const CONTROL_LIFETIME: api::Duration = api::Duration::from_secs(600);

impl Plan {
    pub async fn apply(self, prover: &Prover<'_>, progress: &dyn Progress) -> Vec<SecretResult> {
        retire(prover, progress, self.chosen).await
    }
}

/// Returns when the token was seen rejected, or why there is no proof.
pub async fn retire_one(
    prover: &Prover<'_>,
    progress: &dyn Progress,
    secret: &LegacySecret,
) -> Result<Time, String> {
    let chosen = Chosen { secrets: vec![secret.clone()], ..Chosen::default() };
    let result = retire(prover, progress, chosen).await.pop().ok_or("it was not retired")?;
    result.retirement.filter(Retirement::is_proven).and_then(|it| it.rejected_at).ok_or(result.message)
}

async fn retire(
    prover: &Prover<'_>,
    progress: &dyn Progress,
    Chosen { secrets, tombstones, absent, .. }: Chosen,
) -> Vec<SecretResult> {
    let cluster = prover.cluster;
    let has_control = !may_review(cluster).await && find_control(cluster, &secrets).await;
    let control = if has_control { Control::Seen } else { Control::None };

    progress.waiting(Some("replacing the Secrets"));
    let names = secrets.iter().map(|it| (&it.key, Some(it))).chain(absent.iter().map(|key| (key, None)));
    let replace = async |(key, secret): (&ObjectKey, Option<&LegacySecret>)| {
        let replaced = replace::with_tombstone(prover, key, secret).await;
        let tombstone = replaced.map_err(|error| SecretResult::new(cluster, key, Err(error)))?;
        // Until the tombstone stands, someone could have brought the token back.
        let loss = Loss { at: Some(prover.now()), ..Loss::default() };
        Ok((tombstone, loss, secret.and_then(|it| it.token.clone())))
    };
    let replaced: Vec<_> = stream::iter(names).map(replace).buffered(CONCURRENCY).collect().await;

    progress.waiting(Some("waiting for the proof"));
    let lost = |tombstone| (tombstone, Some(TOKEN_LOST.to_owned()));
    let prove = async |replaced: Result<(Tombstone, Loss, Option<Token>), SecretResult>| {
        let (mut tombstone, loss, token) = replaced?;
        let Some(token) = token else { return Ok(lost(tombstone)) };
        let proven = prover
            .prove(loss, Some(&Credential { control: control.clone(), ..Credential::new(token) }))
            .await;
        tombstone.retirement.take_proof(proven.record);
        Ok((tombstone, proven.obstacle))
    };
    let proven: Vec<Result<_, SecretResult>> = join_all(replaced.into_iter().map(prove)).await;

    let (unfinished, finished): (Vec<_>, Vec<_>) =
        tombstones.into_iter().partition(|it| it.retirement.is_unfinished());
    let open = proven.into_iter().chain(unfinished.into_iter().map(lost).map(Ok));
    let conclusions = stream::iter(open).map(async |proven| match proven {
        Ok((tombstone, obstacle)) => conclude(cluster, progress, tombstone, obstacle).await,
        Err(failure) => failure,
    });
    let mut results: Vec<SecretResult> = conclusions.buffered(CONCURRENCY).collect().await;
    progress.waiting(None);
    results.extend(finished.into_iter().map(|tombstone| {
        let result = SecretResult::retired(cluster, tombstone, Some(TOKEN_LOST));
        SecretResult { message: format!("as its tombstone records: {}", result.message), ..result }
    }));
    results
}

/// Without TokenReviews, a 401 counts only if a live token gets through on this route. The legacy token would
/// look used, so a new one is sent. It is bound to the legacy Secret, and dies with it.
async fn find_control(cluster: &Cluster, secrets: &[LegacySecret]) -> bool {
    for secret in secrets.iter().filter(|secret| secret.account.is_valid()).take(CONTROL_TRIES) {
        let request = MintRequest {
            service_account: secret.account.clone(),
            audiences: Vec::new(),
            lifetime: CONTROL_LIFETIME,
            marker: Some(BoundObject { name: secret.key.name.clone(), uid: secret.uid.clone() }),
            webhook: None,
        };
        if let Ok(token) = cluster.mint(&request).await
            && cluster.check(&Credential::new(token)).await.is_ok_and(|review| review.is_control())
        {
            return true;
        }
    }
    false
}

/// Checks that the tombstone still stands, and keeps the outcome on it.
async fn conclude(
    cluster: &Cluster,
    progress: &dyn Progress,
    mut tombstone: Tombstone,
    obstacle: Option<String>,
) -> SecretResult {
    let key = tombstone.key.clone();
    // The token is lost after this run, so one failed read must not cost the proof.
    let stands = match (|| cluster.read_occupant(&key)).retry(READ_RETRIES).await {
        Ok(Some(Occupant::Tombstone(latest))) if latest.uid == tombstone.uid => Ok(()),
        Ok(_) => Err(Error::failed("someone has removed its tombstone, so the token may work again")
            .with_hint("stop whatever makes this Secret, and run this again with its name")),
        Err(fault) => Err(Error::failed(format!("cannot tell whether its tombstone stands: {fault}"))),
    };
    if let Err(error) = stands {
        return SecretResult::new(cluster, &key, Err(error));
    }
    tombstone.retirement.finish();
    if let Err(fault) = cluster.patch_object(&ObjectRef::core("Secret", &key), &tombstone.patch()).await {
        progress.warn(&format!("the outcome is not kept on Secret {key}, so keep this output: {fault}"));
    }
    SecretResult::retired(cluster, tombstone, obstacle.as_deref())
}
