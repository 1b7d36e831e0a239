//! Reads a rotation's tokens from the Secrets that the caller may read.

use super::error::Error;
use crate::{
    api::names::ObjectKey,
    cluster::Cluster,
    delivery::target::carried_tokens,
    rotation::{
        Ledger, Rotation,
        ledger::{self, Issued},
    },
};

/// The current token: from the ledger, or else from a target that holds the one in the status.
pub async fn read_current(cluster: &Cluster, rotation: &Rotation) -> Result<Option<Issued>, Error> {
    rotation.spec.as_ref().map_err(Clone::clone)?;
    if let Some(current) = read_ledger(cluster, rotation).await.and_then(|ledger| ledger.current) {
        return Ok(Some(current));
    }
    let is_current = |issued: &Issued| rotation.status.current == Some(issued.status(None));
    Ok(read_targets(cluster, rotation).await?.into_iter().find(is_current))
}

/// Nothing if the ledger cannot be read, or holds a token that is not this rotation's.
pub async fn read_ledger(cluster: &Cluster, rotation: &Rotation) -> Option<Ledger> {
    read_any_ledger(cluster, rotation.key()).await.filter(|ledger| rotation.can_use(ledger))
}

/// Whatever tokens it holds.
pub async fn read_any_ledger(cluster: &Cluster, rotation: &ObjectKey) -> Option<Ledger> {
    Ledger::read(&cluster.read_secret(&rotation.ledger()).await.ok()??).ok()
}

/// This rotation's tokens in its targets. It fails only if there are none and a target could not be read.
pub async fn read_targets(cluster: &Cluster, rotation: &Rotation) -> Result<Vec<Issued>, Error> {
    let spec = rotation.spec.as_ref().map_err(Clone::clone)?;
    let (mut secrets, mut refusal) = (Vec::new(), None);
    for (target, _) in &spec.targets {
        match cluster.read_secret(target).await {
            Ok(secret) => secrets.extend(secret.map(|secret| (carried_tokens(&secret), secret))),
            Err(fault) => refusal = Some(fault),
        }
    }
    let targets: Vec<_> = secrets.iter().map(|(tokens, secret)| (secret, tokens.as_slice())).collect();
    let found = rotation
        .expected_tokens()
        .map(|it| ledger::tokens_in_targets(&it, &rotation.status, &targets))
        .unwrap_or_default();
    match refusal {
        Some(fault) if found.is_empty() => Err(fault.into()),
        _ => Ok(found),
    }
}
