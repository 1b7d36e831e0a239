//! What the operator is asked to do about single tokens, and what its answer says of each.

use std::collections::{BTreeMap, BTreeSet};

use super::token_result::Ending;
use crate::{
    api::{self, Cause, Requester, names::ObjectKey},
    evidence::{is_open, is_proven},
    leak::{Action, Place},
    rotation::report::describe,
    workflows::{
        Error,
        request::{Batch, RotationResult},
        session::{Listed, Session},
    },
};

pub const NOT_REACHED: &str = "to probe it, pass --remote-context for its cluster";

pub struct Answers {
    /// To `revoke` and `finalize`.
    pub requests: Vec<RotationResult>,
    inspections: Vec<RotationResult>,
}

impl Answers {
    /// Makes the requests that the actions call for, and waits for their results.
    pub async fn get(
        session: &Session,
        requester: &Requester,
        steps: &[(&Place, &Action)],
        timeout: api::Duration,
    ) -> Self {
        let (requests, inspections) = tokio::join!(
            request(session, requester, steps, timeout),
            inspect(session, requester, steps, timeout)
        );
        Self { requests, inspections }
    }

    pub fn to(&self, place: Option<&Place>, action: &Action) -> Option<&RotationResult> {
        let (answers, key) = match action {
            Action::Request(_) => (&self.requests, place?.rotation.key()),
            Action::Inspect => (&self.inspections, place?.rotation.key()),
            _ => return None,
        };
        answers.iter().find(|answer| answer.rotation == *key)
    }
}

/// Only the evidence for this very token counts.
pub fn ending(credential_id: Option<&str>, answer: &RotationResult) -> Ending {
    let record = answer.proof.iter().find(|record| record.credential_id.as_deref() == credential_id);
    if let Some(rejected_at) =
        record.filter(|record| is_proven(record)).and_then(|it| it.evidence.rejected_at)
    {
        return Ok(rejected_at);
    }
    match record {
        Some(record) if record.cause == Cause::Revived && !is_open(record) => {
            Err(format!("a restore of etcd brought it back, and {}: {NOT_REACHED}", describe(record)))
        }
        _ => Err(answer.message.clone()),
    }
}

/// One request for each rotation. A `revoke` ends the previous token too.
async fn request(
    session: &Session,
    requester: &Requester,
    steps: &[(&Place, &Action)],
    timeout: api::Duration,
) -> Vec<RotationResult> {
    let mut requests = BTreeMap::new();
    for (place, action) in steps {
        if let Action::Request(kind) = **action {
            let (chosen, _) = requests.entry(place.rotation.key()).or_insert((kind, place.rotation.clone()));
            *chosen = kind.min(*chosen);
        }
    }
    let keys: Vec<&ObjectKey> = requests.keys().copied().collect();
    let fetch = async || read_all(session, &keys).await;
    Batch::make(session, requester, requests.into_values()).await.wait(timeout, fetch).await
}

/// One request for each rotation, whose answer covers all its retired tokens.
async fn inspect(
    session: &Session,
    requester: &Requester,
    steps: &[(&Place, &Action)],
    timeout: api::Duration,
) -> Vec<RotationResult> {
    let mut rotations = BTreeMap::new();
    for (place, _) in steps.iter().filter(|(_, action)| **action == Action::Inspect) {
        let (_, revisions) =
            rotations.entry(place.rotation.key()).or_insert((place.rotation.clone(), BTreeSet::new()));
        revisions.insert(place.revision);
    }
    let keys: Vec<&ObjectKey> = rotations.keys().copied().collect();
    let batch = Batch::inspect(session, requester, rotations.into_values().collect()).await;
    batch.wait(timeout, async || read_all(session, &keys).await).await
}

async fn read_all(session: &Session, keys: &[&ObjectKey]) -> Result<Vec<Listed>, Error> {
    let mut listed = Vec::new();
    for key in keys {
        listed.extend(session.read(key).await?);
    }
    Ok(listed)
}

/// After a question, a rotation may have moved on, and `finalize` would then end another token.
pub fn check_unchanged<'a>(
    confirmed: impl Iterator<Item = &'a Action>,
    latest: impl Iterator<Item = &'a Action>,
) -> Result<(), Error> {
    if latest.eq(confirmed) {
        return Ok(());
    }
    Err(Error::failed("things have changed while you were asked, so nothing was done")
        .with_hint("run this again"))
}
