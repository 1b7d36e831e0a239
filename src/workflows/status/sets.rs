//! What a set needs of a person. No rotation shows that a set cannot make one, or has orphaned it.

use super::SPEC_NOT_SEEN;
use crate::{
    api::{Condition, TokenRotationSet},
    cluster::{Cluster, Collection},
    fault::Fault,
    hub::set::{Reason, Set},
    rotation::Rotation,
};

/// Empty if the CRD is not installed, or the caller may not list sets.
pub async fn list_sets(cluster: &Cluster, namespace: Option<&str>) -> Result<Vec<Set>, Fault> {
    let mut sets = Vec::new();
    match cluster.list_each(&Collection::of::<TokenRotationSet>(namespace), |set| sets.push(set)).await {
        Err(fault) if !fault.is_refusal() => Err(fault),
        _ => Ok(sets),
    }
}

/// Its worst problem, other than one that it repeats from these rotations.
pub(super) fn problem_of<'a>(
    Set { key, status, generation, .. }: &'a Set,
    rotations: &[&Rotation],
) -> Option<&'a str> {
    if status.observed_generation != Some(*generation) {
        return Some(SPEC_NOT_SEEN);
    }
    let is_repeated = |stalled: &Condition| {
        let cause = status.failures.first().map(|failure| key.rotation_for(&failure.cluster));
        let rotation = rotations.iter().find(|rotation| Some(rotation.key()) == cause.as_ref());
        rotation
            .and_then(|it| it.status.condition(Condition::STALLED))
            .is_some_and(|it| it.reason == stalled.reason)
    };
    let stalled = status.condition(Condition::STALLED).filter(|stalled| !is_repeated(stalled));
    let orphaned = status.condition(Condition::WARNING).filter(|it| it.reason == Reason::Orphaned.name());
    Some(&stalled.or(orphaned)?.message)
}
