//! What is done about each token, and the proof that it is dead.

use std::{collections::BTreeMap, time::Duration};

use chrono::TimeDelta;
use futures::{StreamExt, stream};
use tokio::time::Instant;

use super::report::{self, Report};
use crate::{
    api::{RequestKind, Requester, names::ObjectKey},
    cli::{
        Error,
        batch::Batch,
        commands::{legacy, request::RevokeArgs},
        prover::Prover,
        report::Report as RequestReport,
        session::Session,
        trace::{Binding, Presence, Standing, Trace},
    },
    rotation::{
        Time,
        evidence::{Proof, is_proven},
        stamp,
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
                legacy::concerns(issuer.site.cluster, secret)
                    .await
                    .map_or_else(|cause| Self::Nothing(Some(cause)), Self::Retire)
            }
            (Standing::Ended, ..) => Self::Prove,
            _ => Self::Nothing(None),
        }
    }

    pub fn is_a_change(&self) -> bool {
        matches!(self, Self::Request(_) | Self::DeleteMarker | Self::Retire(_))
    }
}

pub async fn carry_out(
    session: &Session,
    requester: &Requester,
    steps: &[(Trace<'_>, Action)],
    args: &RevokeArgs,
) -> Result<(), Error> {
    let (deadline, cache_ttl) = (args.request.deadline(), args.auth_cache_ttl.into());
    let by_hand = stream::iter(steps).map(async |(trace, action)| match action {
        Action::DeleteMarker => Some(delete_marker(trace, cache_ttl, deadline).await),
        Action::Retire(_) => Some(retire(trace, cache_ttl, deadline).await),
        Action::Prove => Some(prove_ended(trace, cache_ttl, deadline).await),
        Action::Request(_) | Action::Nothing(_) => None,
    });
    let by_hand = by_hand.buffered(PROOFS_AT_ONCE).collect::<Vec<_>>();
    let (endings, answers) = tokio::join!(by_hand, request(session, requester, steps, deadline));
    let reports = steps.iter().zip(endings).map(|((trace, action), ending)| {
        let answer = trace.place.as_ref().filter(|_| matches!(action, Action::Request(_)));
        let answer =
            answer.and_then(|place| answers.iter().find(|answer| answer.rotation == *place.rotation.key()));
        Report::done(trace, action, ending.or(answer.map(|answer| by_the_operator(trace, answer))), answer)
    });
    report::print(&args.request.output, &reports.collect::<Vec<_>>(), &answers)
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
    let fetch = async || {
        let mut listed = Vec::new();
        for key in &keys {
            listed.extend(session.read(key).await?);
        }
        Ok(listed)
    };
    Batch::make(session, requester, requests.into_values()).await.wait(deadline, fetch).await
}

/// Only the evidence for this very token counts.
fn by_the_operator(trace: &Trace<'_>, answer: &RequestReport) -> Ending {
    let id = trace.token.claims().credential_id();
    let record = answer.proof.iter().find(|record| record.credential_id == id && is_proven(record));
    record.and_then(|record| record.evidence.rejected_at).ok_or_else(|| answer.message.clone())
}

async fn retire(trace: &Trace<'_>, cache_ttl: TimeDelta, deadline: Instant) -> Ending {
    let (Presence::Legacy(secret), Some(issuer)) = (&trace.binding, trace.issuer) else {
        return Err(trace.description());
    };
    legacy::retire_one(
        issuer.site.cluster,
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
    let (key, site) = (trace.account().sibling(marker.name), issuer.site);
    let deleted = site.cluster.delete_secret(&key, marker.uid).await;
    let held = deleted.map_err(|fault| site.cannot(format!("delete Secret {key}"))(fault).to_string())?;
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
        None => prove(trace, |now| Proof::begin_late(cache_ttl, now), deadline).await,
    }
}

async fn prove(trace: &Trace<'_>, begin: impl FnOnce(Time) -> Proof, deadline: Instant) -> Ending {
    let cluster = trace.issuer.ok_or("to probe it, pass --remote-context for its cluster")?.site.cluster;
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
