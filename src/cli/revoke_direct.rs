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
    api::{Binding, Cause, RetiredToken, Slot},
    cluster::Cluster,
    rotation::{
        Fault, Ledger, Rotation,
        evidence::{Credential, Proof},
        ledger::{Issued, Marker},
    },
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
    let status = &rotation.status;
    let named = || status.current.iter().chain(&status.previous);
    let is_unbound = rotation.intent.as_ref().is_ok_and(|intent| intent.binding != Binding::Marker);
    if is_unbound || named().any(|token| token.slot.is_none()) {
        return Err(Error::failed(
            "its tokens have no markers: to end them, delete the ServiceAccount and create it again",
        ));
    }
    // Both are read before either is deleted, so that a running operator's replacement is not.
    let mut markers = Vec::new();
    for slot in Slot::BOTH {
        let key = rotation.key().marker(slot);
        match cluster.read_secret(&key).await? {
            Some(marker) if rotation.owner.owns(&marker) => markers.push((key, marker.uid)),
            Some(_) if named().any(|token| token.slot == Some(slot)) => {
                return Err(Error::failed(format!(
                    "Secret {key} is not marked as this rotation's: look at it, and delete it yourself"
                )));
            }
            _ => {}
        }
    }
    let mut victims = known_tokens(cluster, rotation).await;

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
    if victims.is_empty() && !markers.is_empty() {
        return Err(Error::failed(
            "the markers are deleted, but their tokens are not known, so there is no proof",
        ));
    }
    for victim in &mut victims {
        victim.is_held = is_held;
        victim.record.evidence.marker_deleted_at.get_or_insert(cluster.now().trunc_subsecs(0));
    }
    Ok(victims)
}

/// The tokens in use and those that await a proof: by the ledger if it can be read, else by the status.
async fn known_tokens(cluster: &Cluster, rotation: &Rotation) -> Vec<Victim> {
    let readable = readable_tokens(cluster, rotation).await.unwrap_or_default();
    let ledger = cluster.read_secret(&rotation.key().ledger()).await;
    let mut ledger = ledger.iter().flatten().find_map(|secret| Ledger::read(secret).ok()).unwrap_or_default();
    let status = &rotation.status;

    (ledger.current, ledger.previous) = (None, None);
    let unreadable = status.current.iter().chain(&status.previous).map(|named| Issued {
        revision: named.revision,
        credential_id: named.credential_id.clone(),
        issued_at: named.issued_at,
        expires_at: named.expires_at,
        marker: named.slot.map(|slot| Marker { slot, uid: String::new() }),
        ..Issued::default()
    });
    for issued in readable.into_iter().chain(unreadable) {
        if ledger.retired.iter().all(|retired| retired.record.revision != issued.revision) {
            ledger.retire(issued, Cause::RevokeRequested);
        }
    }
    let probed = ledger.open_proofs().map(|(record, proof)| {
        (record, proof.credential().map(|credential| Credential { has_control: false, ..credential }))
    });
    let is_unknown = |record: &&RetiredToken| {
        ledger.retired.iter().all(|retired| retired.record.revision != record.revision)
    };
    let only_named = status.history.iter().filter(|record| request::is_open(record)).filter(is_unknown);
    let victim = |(record, credential): (&RetiredToken, _)| Victim {
        record: record.clone(),
        credential,
        is_held: false,
    };
    probed.chain(only_named.map(|record| (record, None))).map(victim).collect()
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

    async fn probe_until_settled(&self, Victim { record, credential, is_held }: &mut Victim) {
        let clock = self.cluster.clock(Duration::ZERO).await;
        let mut proof = Proof::begin(record.clone(), self.ttl, clock.now());
        if *is_held {
            proof.marker_was_held();
        }
        while let Some(at) = proof.next_probe_at() {
            sleep((at - clock.now()).to_std().unwrap_or(Duration::from_secs(1))).await;
            let _permit = self.calls.acquire().await;
            match credential {
                None => proof.give_up(clock.now()),
                Some(credential) => match self.cluster.probe(credential).await {
                    Ok(review) => proof.take(review.verdict(), clock.now()),
                    Err(_) => proof.probe_was_lost(),
                },
            }
            record.clone_from(proof.record());
        }
    }
}
