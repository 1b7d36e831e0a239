//! `tokenrotor revoke --direct`: what the operator would do, with the caller's own rights.
//!
//! It writes no ledger. The operator finds the markers gone when it returns, and issues a new token.

use std::time::Duration;

use chrono::{SubsecRound, TimeDelta};
use futures::{StreamExt, stream};
use tokio::{
    sync::Semaphore,
    time::{Instant, sleep, timeout_at},
};

use super::{
    Error, output,
    request::{self, Report, RevokeArgs, Standing},
    selection::CONCURRENCY,
    session::Globals,
    token::readable_tokens,
};
use crate::{
    api::{Binding, Cause, Evidence, Outcome, RetiredToken, Slot},
    cluster::Cluster,
    rotation::{Credential, Fault, Rotation, Verdict, proof},
};

/// A token whose marker was deleted.
struct Victim {
    record: RetiredToken,
    credential: Option<Credential>,
    is_held: bool,
}

pub async fn run(
    globals: &Globals,
    RevokeArgs { request: args, auth_cache_ttl, .. }: RevokeArgs,
) -> Result<(), Error> {
    let session = globals.connect().await?;
    let listed = args.subjects.confirmed(&session, "revoke").await?;
    let (cluster, deadline) = (&session.cluster, args.deadline());

    let spinner = output::spinner().with_message("deleting the markers");
    let deletions = stream::iter(&listed).map(|listed| delete_markers(cluster, &listed.rotation));
    let deletions: Vec<_> = deletions.buffered(CONCURRENCY).collect().await;

    spinner.set_message("the markers are deleted; waiting for the proof");
    let prover = Prover { cluster, ttl: auth_cache_ttl.into(), deadline, calls: Semaphore::new(CONCURRENCY) };
    let reports = listed.iter().zip(deletions).map(async |(listed, deletion)| {
        let key = listed.rotation.key();
        match deletion {
            Err(error) => Report::new(key, Standing::Failed, error.to_string()),
            Ok(_) if args.no_wait => Report::new(key, Standing::Done, "the markers are deleted"),
            Ok(victims) => {
                let proof =
                    futures::future::join_all(victims.into_iter().map(|victim| prover.prove(victim))).await;
                let mut report = Report::of_proof(key, "the markers are deleted", proof);
                if report.standing.is_open() {
                    report.time_out();
                }
                report.remarks.push("the operator issues a new token when it next runs".to_owned());
                report
            }
        }
    });
    let reports = futures::future::join_all(reports).await;
    drop(spinner);
    request::print(&args.output, reports)
}

async fn delete_markers(cluster: &Cluster, rotation: &Rotation) -> Result<Vec<Victim>, Error> {
    if rotation.intent.as_ref().is_ok_and(|intent| intent.binding != Binding::Marker) {
        return Err(Error::failed(
            "its tokens have no markers: to end them, delete the ServiceAccount and create it again",
        ));
    }
    // Both are read before either is deleted, so that a running operator's replacement is not.
    let mut markers = Vec::new();
    for slot in Slot::BOTH {
        let key = rotation.key().marker(slot);
        let marker = cluster.read_secret(&key).await?.filter(|marker| rotation.owner.owns(marker));
        markers.extend(marker.map(|marker| (key, marker.uid)));
    }
    let tokens = readable_tokens(cluster, rotation).await.unwrap_or_default();

    let mut deletions = Vec::new();
    for (key, uid) in &markers {
        deletions.push(cluster.delete_secret(key, uid).await);
    }
    // A conflict means that another marker has taken the place of this one.
    let is_held = |deletion: Result<Option<_>, Fault>| match deletion {
        Err(fault) if !fault.is_conflict() => Err(fault),
        deletion => Ok(deletion.is_ok_and(|kept| kept.is_some())),
    };
    let is_held = deletions.into_iter().map(is_held).collect::<Result<Vec<_>, _>>()?.contains(&true);

    // The status names the tokens that cannot be read.
    let unreadable = rotation.status.current.iter().chain(&rotation.status.previous);
    let unreadable = unreadable.filter(|named| tokens.iter().all(|issued| issued.revision != named.revision));
    let named = tokens
        .iter()
        .map(|issued| (issued.status(None), issued.credential()))
        .chain(unreadable.map(|named| (named.clone(), None)));
    let victim = |(token, credential): (crate::api::TokenStatus, _)| Victim {
        record: RetiredToken {
            revision: token.revision,
            credential_id: token.credential_id,
            issued_at: token.issued_at,
            expires_at: token.expires_at,
            cause: Cause::RevokeRequested,
            outcome: Outcome::Revoking,
            evidence: Evidence {
                marker_deleted_at: Some(cluster.now().trunc_subsecs(0)),
                ..Evidence::default()
            },
        },
        credential,
        is_held,
    };
    Ok(named.map(victim).collect())
}

struct Prover<'a> {
    cluster: &'a Cluster,
    ttl: TimeDelta,
    deadline: Instant,
    calls: Semaphore,
}

impl Prover<'_> {
    async fn prove(&self, mut victim: Victim) -> RetiredToken {
        _ = timeout_at(self.deadline, self.probe_until_settled(&mut victim)).await;
        victim.record
    }

    /// By the operator's rules, which [`proof`] explains.
    async fn probe_until_settled(&self, Victim { record, credential, is_held }: &mut Victim) {
        let settling = proof::settling_time(self.ttl).to_std().unwrap_or_default();
        sleep(settling).await;
        let Some(credential) = credential else { return record.outcome = Outcome::Unconfirmed };
        let (evidence, mut is_in_doubt) = (&mut record.evidence, *is_held);
        loop {
            let permit = self.calls.acquire().await;
            let verdict = self.cluster.probe(credential).await;
            drop(permit);
            let now = Some(self.cluster.now().trunc_subsecs(0));
            evidence.probes = Some(evidence.probes.unwrap_or(0) + i32::from(verdict.is_ok()));
            match verdict {
                Ok(Verdict::Unjudged(_)) => return record.outcome = Outcome::Unconfirmed,
                Ok(Verdict::Rejected) if !is_in_doubt => {
                    return (evidence.rejected_at, record.outcome) = (now, Outcome::Revoked);
                }
                Ok(Verdict::Rejected) => {
                    is_in_doubt = false;
                    sleep(settling).await;
                    continue;
                }
                Ok(Verdict::Accepted(_)) => {
                    (evidence.last_accepted_at, record.outcome) = (now, Outcome::StillAccepted)
                }
                Err(_) => {}
            }
            is_in_doubt = true;
            sleep(Duration::from_secs(1)).await;
        }
    }
}
