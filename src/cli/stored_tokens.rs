//! Reads a rotation's tokens from the Secrets that the caller may read.

use super::Error;
use crate::{
    api::{TokenStatus, annotation},
    cluster::Cluster,
    delivery::target::{annotated_revision, carried_tokens},
    rotation::{
        Ledger, Rotation,
        ledger::{self, Issued},
    },
};

/// The current token: from the ledger, or else from a target that holds the one in the status.
pub async fn read_current(cluster: &Cluster, rotation: &Rotation) -> Result<Option<Issued>, Error> {
    rotation.intent.as_ref().map_err(Error::failed)?;
    if let Some(current) = read_ledger(cluster, rotation).await.and_then(|ledger| ledger.current) {
        return Ok(Some(current));
    }
    let is_current = |issued: &Issued| rotation.status.current == Some(issued.status(None));
    Ok(read_targets(cluster, rotation).await?.into_iter().find(is_current))
}

/// Nothing if the ledger cannot be read, or holds a token that is not this rotation's.
pub async fn read_ledger(cluster: &Cluster, rotation: &Rotation) -> Option<Ledger> {
    let key = rotation.key();
    let ledger = Ledger::read(&cluster.read_secret(&key.ledger()).await.ok()??).ok()?;
    rotation.intent.iter().all(|intent| ledger.holds_only_tokens_of(key, intent)).then_some(ledger)
}

/// This rotation's tokens in its targets. It fails only if there are none and a target could not be read.
pub async fn read_targets(cluster: &Cluster, rotation: &Rotation) -> Result<Vec<Issued>, Error> {
    let intent = rotation.intent.as_ref().map_err(Error::failed)?;
    let in_use = || rotation.status.current.iter().chain(&rotation.status.previous);
    let (mut found, mut refusal) = (Vec::new(), None);
    for (target, _) in &intent.targets {
        let secret = cluster.read_secret(target).await.unwrap_or_else(|fault| {
            refusal = Some(fault);
            None
        });
        let Some(secret) = secret else { continue };
        found.extend(carried_tokens(&secret).into_iter().filter_map(|token| {
            let marker = ledger::marker_of(&token, rotation.key(), intent).ok()?;
            let annotated = annotated_revision(&secret, annotation::REVISION).unwrap_or_default();
            let issued = Issued::new(annotated, token, marker, intent)?;
            // The annotation can be edited, so the revision is the status's wherever that names the token.
            let as_named = |named: &&TokenStatus| {
                TokenStatus { revision: named.revision, ..issued.status(named.grace_ends_at) } == **named
            };
            let revision = in_use().find(as_named).map_or(annotated, |named| named.revision);
            Some(Issued { revision, ..issued })
        }));
    }
    match refusal {
        Some(fault) if found.is_empty() => Err(fault.into()),
        _ => Ok(found),
    }
}
