//! Carries a retirement out: the kills, then the proofs, then the records.

use futures::{StreamExt, future::join_all, stream};

use super::{
    kill::{Killed, kill, take_name},
    plan::{CONTROL_TRIES, Plan, may_review},
    result::SecretResult,
};
use crate::{
    api::{self, names::ObjectKey},
    cluster::{Cluster, ObjectRef},
    evidence::{Control, Credential},
    legacy::{LegacySecret, Retirement, TOKEN_LOST, Tombstone, caveats},
    rotation::MintRequest,
    time::Time,
    token::{BoundObject, Token},
    workflows::{
        CONCURRENCY, Progress,
        legacy::selection::Chosen,
        prover::{Loss, Prover},
    },
};

/// The least that the API server grants.
const CONTROL_LIFETIME: api::Duration = api::Duration::from_secs(600);

impl Plan {
    pub async fn apply(self, prover: &Prover<'_>, progress: &dyn Progress) -> Vec<SecretResult> {
        retire(prover, progress, self.chosen).await
    }
}

/// What came of [`retire_one`].
pub struct Retired {
    /// When the token was seen rejected, or why there is no proof.
    pub rejection: Result<Time, String>,
    /// What can bring the token back, and what is left to do.
    pub warnings: Vec<String>,
}

impl Retired {
    pub fn not(cause: String) -> Self {
        Self { rejection: Err(cause), warnings: Vec::new() }
    }
}

pub async fn retire_one(prover: &Prover<'_>, progress: &dyn Progress, secret: &LegacySecret) -> Retired {
    let chosen = Chosen { secrets: vec![secret.clone()], ..Chosen::default() };
    let Some(result) = retire(prover, progress, chosen).await.pop() else {
        return Retired::not("it was not retired".to_owned());
    };
    let not_final = (result.is_done() && result.has_tombstone()).then(|| caveats::NOT_FINAL.to_owned());
    let rejected_at = result.retirement.filter(Retirement::is_proven).and_then(|it| it.rejected_at);
    Retired {
        rejection: rejected_at.ok_or(result.message),
        warnings: result.warnings.into_iter().chain(not_final).collect(),
    }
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
        let killed = match secret {
            Some(secret) => kill(prover, secret).await,
            None => take_name(prover, key).await,
        };
        let killed = killed.map_err(|error| SecretResult::new(cluster, key, Err(error)))?;
        // Until now, someone could have brought the token back.
        let loss = Loss { at: Some(prover.now()), ..Loss::default() };
        Ok((killed, loss, secret.and_then(|it| it.token.clone())))
    };
    let replaced: Vec<_> = stream::iter(names).map(replace).buffered(CONCURRENCY).collect().await;

    progress.waiting(Some("waiting for the proof"));
    let lost = |killed| (killed, Some(TOKEN_LOST.to_owned()));
    let prove = async |replaced: Result<(Killed, Loss, Option<Token>), SecretResult>| {
        let (mut killed, loss, token) = replaced?;
        let Some(token) = token else { return Ok(lost(killed)) };
        let proven = prover
            .prove(loss, Some(&Credential { control: control.clone(), ..Credential::new(token) }))
            .await;
        killed.retirement.take_proof(proven.record);
        Ok((killed, proven.obstacle))
    };
    let proven: Vec<Result<_, SecretResult>> = join_all(replaced.into_iter().map(prove)).await;

    let (unfinished, finished): (Vec<_>, Vec<_>) =
        tombstones.into_iter().map(Killed::from).partition(|it| it.retirement.is_unfinished());
    let open = proven.into_iter().chain(unfinished.into_iter().map(lost).map(Ok));
    let conclusions = stream::iter(open).map(async |proven| match proven {
        Ok((killed, obstacle)) => conclude(cluster, progress, killed, obstacle).await,
        Err(failure) => failure,
    });
    let mut results: Vec<SecretResult> = conclusions.buffered(CONCURRENCY).collect().await;
    progress.waiting(None);
    results.extend(finished.into_iter().map(|killed| {
        let result = SecretResult::retired(cluster, killed, Some(TOKEN_LOST));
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

/// Checks that the kill still holds, and keeps the outcome on the tombstone.
async fn conclude(
    cluster: &Cluster,
    progress: &dyn Progress,
    mut killed: Killed,
    obstacle: Option<String>,
) -> SecretResult {
    let key = killed.key.clone();
    if let Err(error) = killed.confirm(cluster).await {
        return SecretResult { warnings: killed.warnings, ..SecretResult::new(cluster, &key, Err(error)) };
    }
    killed.retirement.finish();
    if let Some(uid) = killed.tombstone_uid.clone() {
        let patch = Tombstone { key: key.clone(), uid, retirement: killed.retirement.clone() }.patch();
        if let Err(fault) = cluster.patch_object(&ObjectRef::core("Secret", &key), &patch).await {
            progress.warn(&format!("the outcome is not kept on Secret {key}, so keep this output: {fault}"));
        }
    }
    SecretResult::retired(cluster, killed, obstacle.as_deref())
}
