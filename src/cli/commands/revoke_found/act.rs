//! What is done about each token, and the proof that it is dead.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use chrono::TimeDelta;
use futures::{StreamExt, future::join_all, stream};
use tokio::time::Instant;

use super::report::{self, Report};
use crate::{
    api::{Cause, RequestKind, Requester, names::ObjectKey},
    cli::{
        batch::Batch,
        commands::{legacy, request::RevokeArgs},
        report::Report as RequestReport,
        trace::{Binding, Presence, Standing, Trace},
    },
    evidence::{Proof, Verdict, is_open, is_proven, marker_uid},
    rotation::report::describe,
    time::{Time, stamp},
    workflows::{
        Error,
        prover::Prover,
        session::{Listed, Session},
    },
};

/// Each mostly waits, for 12 s.
const PROOFS_AT_ONCE: usize = 256;

#[derive(Debug, Eq, PartialEq)]
pub enum Action {
    Request(RequestKind),
    /// With the caller's rights, for when the operator is down.
    DeleteMarker,
    /// With the signs that someone still needs it.
    Retire(Vec<String>),
    /// It should be dead already.
    Prove,
    /// It is retired, and its marker is back or cannot be seen from here. The operator looks, and deletes it.
    Inspect,
    /// With the reason, unless the token's description gives it.
    Nothing(Option<String>),
}

/// When the token was seen rejected, or why there is no proof.
pub type Ending = Result<Time, String>;

impl Action {
    pub async fn choose(trace: &Trace<'_>, is_direct: bool) -> Self {
        match (&trace.standing, &trace.binding, trace.issuer) {
            (Standing::Current | Standing::Previous, _, Some(_)) if is_direct => Self::DeleteMarker,
            (Standing::Current | Standing::Previous, _, None) if is_direct => {
                Self::Nothing(Some("to delete its marker, pass --remote-context for its cluster".to_owned()))
            }
            (Standing::Current | Standing::Previous, ..) => Self::Request(trace.request()),
            (Standing::Legacy, Presence::Legacy(secret), Some(issuer)) => {
                legacy::concerns(issuer.handle.cluster, secret)
                    .await
                    .map_or_else(|cause| Self::Nothing(Some(cause)), Self::Retire)
            }
            (Standing::Unmanaged, Presence::Stands, _) if has_a_retired_marker(trace) => {
                if is_direct {
                    Self::DeleteMarker
                } else {
                    Self::Inspect
                }
            }
            (Standing::Ended, ..) if !is_direct && needs_the_operator(trace) => Self::Inspect,
            (Standing::Ended, ..) => Self::Prove,
            _ => Self::Nothing(None),
        }
    }

    pub fn is_a_change(&self) -> bool {
        matches!(self, Self::Request(_) | Self::DeleteMarker | Self::Retire(_))
    }
}

fn has_a_retired_marker(trace: &Trace<'_>) -> bool {
    trace.record().is_some_and(|record| record.cause != Cause::ClusterChanged)
        && marker_uid(trace.token).is_some()
}

fn needs_the_operator(trace: &Trace<'_>) -> bool {
    has_a_retired_marker(trace) && !can_be_judged(trace) && report::known_rejection(trace).is_none()
}

fn can_be_judged(trace: &Trace<'_>) -> bool {
    trace.verdict().is_some_and(|verdict| verdict != Verdict::Unjudged)
}

pub async fn carry_out<'a>(
    session: &Session,
    requester: &Requester,
    steps: &'a [(Trace<'a>, Action)],
    args: &RevokeArgs,
) -> Result<(), Error> {
    let (deadline, cache_ttl) = (args.request.deadline(), args.auth_cache_ttl.into());
    let by_hand = stream::iter(steps).map(async |(trace, action)| match action {
        Action::DeleteMarker => Some(delete_marker(trace, cache_ttl, deadline).await),
        Action::Retire(_) => Some(retire(trace, cache_ttl, deadline).await),
        Action::Prove => Some(prove_ended(trace, cache_ttl, deadline).await),
        Action::Request(_) | Action::Inspect | Action::Nothing(_) => None,
    });
    let by_hand = by_hand.buffered(PROOFS_AT_ONCE).collect::<Vec<_>>();
    let (endings, answers, inspections) = tokio::join!(
        by_hand,
        request(session, requester, steps, deadline),
        inspect(session, requester, steps, deadline)
    );

    let conclude = async |((trace, action), ending): (&'a (Trace<'a>, Action), Option<Ending>)| {
        let answers = match action {
            Action::Request(_) => &answers[..],
            Action::Inspect => &inspections,
            _ => &[],
        };
        let answer =
            answers.iter().find(|it| trace.place.iter().any(|place| it.rotation == *place.rotation.key()));
        let ending = match (answer.map(|answer| by_the_operator(trace, answer)), action) {
            // The operator keeps no token once it is proven dead, so it cannot probe one that came back.
            (Some(Err(_)), Action::Inspect) if can_be_judged(trace) => {
                Some(prove_ended(trace, cache_ttl, deadline).await)
            }
            (by_the_operator, _) => ending.or(by_the_operator),
        };
        Report::done(trace, action, ending, answer.filter(|_| *action != Action::Inspect))
    };
    let reports = join_all(steps.iter().zip(endings).map(conclude)).await;
    report::print(&args.request.output, &reports, &answers)
}

/// One request for each rotation, whose answer covers all its retired tokens.
async fn inspect(
    session: &Session,
    requester: &Requester,
    steps: &[(Trace<'_>, Action)],
    deadline: Instant,
) -> Vec<RequestReport> {
    let mut rotations = BTreeMap::new();
    for place in steps
        .iter()
        .filter(|(_, action)| *action == Action::Inspect)
        .filter_map(|(trace, _)| trace.place.as_ref())
    {
        let (_, revisions) =
            rotations.entry(place.rotation.key()).or_insert((place.rotation.clone(), BTreeSet::new()));
        revisions.insert(place.revision);
    }
    let keys: Vec<&ObjectKey> = rotations.keys().copied().collect();
    let batch = Batch::inspect(session, requester, rotations.into_values().collect()).await;
    batch.wait(deadline, async || read_all(session, &keys).await).await
}

async fn read_all(session: &Session, keys: &[&ObjectKey]) -> Result<Vec<Listed>, Error> {
    let mut listed = Vec::new();
    for key in keys {
        listed.extend(session.read(key).await?);
    }
    Ok(listed)
}

/// One request for each rotation. A `revoke` ends the previous token too.
async fn request(
    session: &Session,
    requester: &Requester,
    steps: &[(Trace<'_>, Action)],
    deadline: Instant,
) -> Vec<RequestReport> {
    let mut requests = BTreeMap::new();
    for (trace, action) in steps {
        if let (Some(place), &Action::Request(kind)) = (&trace.place, action) {
            let (chosen, _) = requests.entry(place.rotation.key()).or_insert((kind, place.rotation.clone()));
            *chosen = kind.min(*chosen);
        }
    }
    let keys: Vec<&ObjectKey> = requests.keys().copied().collect();
    let fetch = async || read_all(session, &keys).await;
    Batch::make(session, requester, requests.into_values()).await.wait(deadline, fetch).await
}

/// Only the evidence for this very token counts.
fn by_the_operator(trace: &Trace<'_>, answer: &RequestReport) -> Ending {
    let id = trace.token.claims().credential_id();
    match answer.proof.iter().find(|record| record.credential_id == id) {
        Some(record) if is_proven(record) => record.evidence.rejected_at.ok_or_else(String::new),
        Some(record) if record.cause == Cause::Revived && !is_open(record) => Err(format!(
            "a restore of etcd brought it back, and {}: to probe it, pass --remote-context for its cluster",
            describe(record)
        )),
        _ => Err(answer.message.clone()),
    }
}

async fn retire(trace: &Trace<'_>, cache_ttl: TimeDelta, deadline: Instant) -> Ending {
    let (Presence::Legacy(secret), Some(issuer)) = (&trace.binding, trace.issuer) else {
        return Err(trace.description());
    };
    legacy::retire_one(
        issuer.handle.cluster,
        secret,
        cache_ttl,
        deadline.saturating_duration_since(Instant::now()),
    )
    .await
}

async fn delete_marker(trace: &Trace<'_>, cache_ttl: TimeDelta, deadline: Instant) -> Ending {
    let (Some(marker), Some(issuer)) = (Binding::of(trace.token), trace.issuer) else {
        return Err(trace.description());
    };
    let (key, handle) = (trace.account().sibling(marker.name), issuer.handle);
    let deleted = handle.cluster.delete_secret(&key, marker.uid).await;
    let held = deleted.map_err(|fault| handle.cannot(format!("delete Secret {key}"))(fault).to_string())?;
    let begin = |now| {
        let mut proof = Proof::begin_unrecorded(cache_ttl, now);
        held.iter().for_each(|_| proof.marker_was_held());
        proof
    };
    prove(trace, begin, deadline).await
}

async fn prove_ended(trace: &Trace<'_>, cache_ttl: TimeDelta, deadline: Instant) -> Ending {
    match report::known_rejection(trace) {
        Some(rejected_at) => Ok(rejected_at),
        None => {
            let begin = |now| {
                let mut proof = Proof::begin_late(cache_ttl, now);
                if trace.may_be_in_leeway(now) {
                    proof.marker_was_held();
                }
                proof
            };
            prove(trace, begin, deadline).await
        }
    }
}

async fn prove(trace: &Trace<'_>, begin: impl FnOnce(Time) -> Proof, deadline: Instant) -> Ending {
    let cluster = trace.issuer.ok_or("to probe it, pass --remote-context for its cluster")?.handle.cluster;
    let clock = cluster.clock(Duration::ZERO).await;
    let credential = trace.probe.as_ref().map(|probe| &probe.credential).ok_or("it could not be probed")?;
    let has_control = trace.probe.as_ref().is_some_and(|probe| probe.review.is_control());
    let mut proof = begin(clock.now());
    let obstacle =
        Prover::new(cluster, clock, has_control, deadline).prove(&mut proof, Some(credential)).await;
    let evidence = &proof.record().evidence;
    evidence.rejected_at.ok_or_else(|| match (obstacle, evidence.last_accepted_at) {
        (Some(obstacle), _) => obstacle,
        (None, Some(accepted_at)) => format!("it was still accepted at {}", stamp(accepted_at)),
        (None, None) => "it was not seen rejected in time".to_owned(),
    })
}
