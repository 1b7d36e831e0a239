//! `tokenrotor legacy retire`: puts a tombstone in the place of a token's Secret, and then probes the token.
//!
//! The token is kept only in memory, so a run that is interrupted after the deletion loses it. The next run
//! still makes the tombstone, and says `Unconfirmed`.

mod replace;
mod report;

use std::time::Duration;

use chrono::{SubsecRound, TimeDelta};
use futures::{StreamExt, future::join_all, stream};
use k8s_openapi::api::authorization::v1::ResourceAttributes;
use tokio::time::{Instant, sleep};

pub use self::report::NOT_FINAL;
use self::report::Report;
use super::{plan, selection::Subjects};
use crate::workflows::{
    ClusterHandle,
    legacy::{
        concerns::{self, Item},
        selection::Chosen,
    },
};
use crate::{
    api::{self, Outcome, names::ObjectKey},
    cli::{
        output::{self, Output, Spinner, count},
        session::Globals,
        setup::confirm,
    },
    cluster::{Cluster, ObjectRef, Subject},
    evidence::{Credential, Proof},
    legacy::{Creator, LegacySecret, Occupant, Tombstone},
    rotation::MintRequest,
    time::Time,
    token::{BoundObject, Token},
    workflows::{CONCURRENCY, Error, prover::Prover},
};

/// How many accounts are tried in search of a control.
const CONTROL_TRIES: usize = 3;
const READ_RETRIES: usize = 5;
/// The least that the API server grants.
const CONTROL_LIFETIME: api::Duration = api::Duration::from_secs(600);

#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(flatten)]
    subjects: Subjects,

    /// How long the API servers remember that they accepted a token
    #[arg(long, value_name = "DURATION", default_value = "10s")]
    auth_cache_ttl: api::Duration,

    /// How long to wait for the proof
    #[arg(long, value_name = "DURATION", default_value = "2m")]
    timeout: api::Duration,

    #[command(flatten)]
    output: Output,
}

pub async fn run(
    globals: &Globals,
    Args { subjects, auth_cache_ttl, timeout, output }: Args,
) -> Result<(), Error> {
    let session = globals.connect().await?;
    let (cluster, handle) = (&session.cluster, session.handle());
    let mut chosen = subjects.fetch(&session).await?;
    concerns::spare(session.handle(), subjects.are_named(), &mut chosen.secrets).await?;
    if !subjects.are_named() {
        // A selector no longer matches what an interrupted run has replaced.
        let listed = cluster.list_tombstones(subjects.filter().namespace(&session)).await;
        chosen.tombstones = listed.map_err(handle.cannot("list Secrets"))?;
        chosen.tombstones.retain(|tombstone| tombstone.retirement.outcome == Outcome::Revoking);
    }

    let may_review = may_review(cluster).await;
    let items = items(cluster, &chosen, may_review).await;
    if !items.is_empty() {
        plan::show(&items);
        let is_plain = subjects.are_named() && items.iter().all(|item| item.concerns.is_empty());
        let action =
            format!("retire {} on {handle}, which cannot be taken back", count(items.len(), "legacy token"));
        confirm(&action, subjects.yes || is_plain)?;
    } else if chosen.tombstones.is_empty() {
        output::note(format!("There is no legacy token to retire {}.", subjects.filter().describe(&session)));
    }

    let has_control = !may_review && find_control(cluster, &chosen.secrets).await;
    let time_limit = Duration::from_secs(timeout.as_secs().into());
    let reports = retire(cluster, chosen, has_control, auth_cache_ttl.into(), time_limit).await;
    report::print(&output, &reports)
}

/// What speaks against retiring one token, or why it must be left alone.
pub async fn concerns(cluster: &Cluster, secret: &LegacySecret) -> Result<Vec<String>, String> {
    if let Some((cause, hint)) =
        concerns::objection(cluster, cluster.caller().await.ok().as_ref(), secret).await
    {
        return Err(format!("Secret {} {cause}: {hint}", secret.key));
    }
    let tracked_since = cluster.read_tracking_start().await.ok().flatten();
    let chosen = Chosen { secrets: vec![secret.clone()], tracked_since, ..Chosen::default() };
    Ok(items(cluster, &chosen, may_review(cluster).await)
        .await
        .into_iter()
        .flat_map(|item| item.concerns)
        .collect())
}

/// Returns when the token was seen rejected, or why there is no proof.
pub async fn retire_one(
    cluster: &Cluster,
    secret: &LegacySecret,
    cache_ttl: TimeDelta,
    time_limit: Duration,
) -> Result<Time, String> {
    let chosen = Chosen { secrets: vec![secret.clone()], ..Chosen::default() };
    let has_control = !may_review(cluster).await && find_control(cluster, &chosen.secrets).await;
    retire(cluster, chosen, has_control, cache_ttl, time_limit)
        .await
        .pop()
        .ok_or_else(String::new)?
        .into_rejection()
}

async fn may_review(cluster: &Cluster) -> bool {
    may(cluster, "authentication.k8s.io", "tokenreviews", "", None).await
}

async fn items(cluster: &Cluster, chosen: &Chosen, may_review: bool) -> Vec<Item> {
    let mut items = concerns::items(ClusterHandle::local(cluster, &output::Terminal), chosen).await;
    let mut can_be_proven = may_review;
    for secret in chosen.secrets.iter().take(CONTROL_TRIES) {
        can_be_proven =
            can_be_proven || may(cluster, "", "serviceaccounts", "token", Some(&secret.account)).await;
    }
    for (Item { concerns, .. }, secret) in items.iter_mut().zip(&chosen.secrets) {
        concerns.extend(secret.creator.as_ref().map(|Creator { tool, sign }| {
            format!(
                "{tool} made it, going by {sign}. Remove it there first, without letting it be pruned: {tool} will fail to make it again, or if \
                 it replaces Secrets by force, bring the token back"
            )
        }));
        if !can_be_proven {
            concerns.push(
                "there will be no proof, since you may create neither TokenReviews nor tokens".to_owned(),
            );
        }
    }
    items.extend(chosen.absent.iter().map(|key| Item {
        key: key.clone(),
        state: "there is none".to_owned(),
        concerns: vec![
                "if it was a legacy token's, a tombstone keeps that from coming back; else check the name"
                    .to_owned(),
            ],
    }));
    items
}

/// Whether the caller may create this.
async fn may(
    cluster: &Cluster,
    group: &str,
    resource: &str,
    subresource: &str,
    key: Option<&ObjectKey>,
) -> bool {
    let [verb, group, resource, subresource] =
        ["create", group, resource, subresource].map(|it| Some(it.to_owned()));
    let (namespace, name) = key.map(|key| (key.namespace.clone(), key.name.clone())).unzip();
    let right =
        ResourceAttributes { verb, group, resource, subresource, namespace, name, ..Default::default() };
    cluster.may(&Subject::Caller, right).await == Ok(Some(true))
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

async fn retire(
    cluster: &Cluster,
    Chosen { secrets, tombstones, absent, .. }: Chosen,
    has_control: bool,
    cache_ttl: TimeDelta,
    time_limit: Duration,
) -> Vec<Report> {
    let (clock, spinner) = (cluster.clock(Duration::ZERO).await, Spinner::start());
    spinner.show("replacing the Secrets");
    let victims =
        secrets.iter().map(|secret| (&secret.key, Some(secret))).chain(absent.iter().map(|key| (key, None)));
    let replace = async |(key, secret): (&ObjectKey, Option<&LegacySecret>)| {
        let replaced = replace::with_tombstone(cluster, key, secret, time_limit).await;
        let tombstone = replaced.map_err(|cause| Report::failure(cluster, key, cause))?;
        // Until the tombstone stands, someone could have brought the token back.
        Ok((
            tombstone,
            Proof::begin_unrecorded(cache_ttl, clock.now()),
            secret.and_then(|it| it.token.clone()),
        ))
    };
    let replaced: Vec<Result<_, Report>> =
        stream::iter(victims).map(replace).buffered(CONCURRENCY).collect().await;

    spinner.show("waiting for the proof");
    let prover = Prover::new(cluster, clock, has_control, Instant::now() + time_limit);
    let prove = async |replaced: Result<(Tombstone, Proof, Option<Token>), Report>| {
        let (mut tombstone, mut proof, token) = replaced?;
        let Some(token) = token else { return Ok((tombstone, Some(report::TOKEN_LOST.to_owned()))) };
        let obstacle = prover.prove(&mut proof, Some(&Credential::new(token))).await;
        let (record, retirement) = (proof.record(), &mut tombstone.retirement);
        (retirement.outcome, retirement.probes) = (record.outcome.clone(), record.evidence.probes);
        [retirement.last_accepted_at, retirement.rejected_at] =
            [record.evidence.last_accepted_at, record.evidence.rejected_at]
                .map(|it| Some(it?.trunc_subsecs(0)));
        Ok((tombstone, obstacle))
    };
    let proven: Vec<Result<_, Report>> = join_all(replaced.into_iter().map(prove)).await;

    let (unfinished, finished): (Vec<_>, Vec<_>) =
        tombstones.into_iter().partition(|tombstone| tombstone.retirement.outcome == Outcome::Revoking);
    let unfinished = unfinished.into_iter().map(|tombstone| (tombstone, Some(report::TOKEN_LOST.to_owned())));
    let conclusions =
        stream::iter(proven.into_iter().chain(unfinished.map(Ok))).map(async |proven| match proven {
            Ok((tombstone, obstacle)) => conclude(cluster, tombstone, obstacle, &spinner).await,
            Err(failure) => failure,
        });
    let mut reports: Vec<Report> = conclusions.buffered(CONCURRENCY).collect().await;
    reports.extend(finished.into_iter().map(|tombstone| Report::as_recorded(cluster, tombstone)));
    reports
}

/// Checks that the tombstone still stands, and keeps the outcome on it.
async fn conclude(
    cluster: &Cluster,
    mut tombstone: Tombstone,
    obstacle: Option<String>,
    spinner: &Spinner,
) -> Report {
    let key = tombstone.key.clone();
    // The token is lost after this run, so one failed read must not cost the proof.
    let mut read = cluster.read_occupant(&key).await;
    for _ in 0..READ_RETRIES {
        if read.is_err() {
            sleep(Duration::from_secs(1)).await;
            read = cluster.read_occupant(&key).await;
        }
    }
    match read {
        Ok(Some(Occupant::Tombstone(latest))) if latest.uid == tombstone.uid => {}
        Ok(_) => {
            let cause = "someone has removed its tombstone, so the token may work again: stop whatever makes this \
                         Secret, and run this again with its name";
            return Report::failure(cluster, &key, cause.to_owned());
        }
        Err(fault) => {
            return Report::failure(
                cluster,
                &key,
                format!("cannot tell whether its tombstone stands: {fault}"),
            );
        }
    }
    let outcome = &mut tombstone.retirement.outcome;
    if *outcome == Outcome::Revoking {
        *outcome = Outcome::Unconfirmed;
    }
    if let Err(fault) = cluster.patch_object(&ObjectRef::core("Secret", &key), &tombstone.patch()).await {
        spinner.warn(&format!("the outcome is not kept on Secret {key}, so keep this output: {fault}"));
    }
    Report::new(cluster, tombstone, obstacle)
}
