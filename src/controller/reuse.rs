//! Which of a pass's reads may stand for the next one's.

use super::registry::Registry;
use crate::{
    api::{RequestKind, Slot},
    cluster::Recall,
    rotation::Rotation,
};

/// What a pass may start from.
pub fn before_pass(
    recall: Option<Recall>,
    rotation: &Rotation,
    is_first: bool,
    registry: &Registry,
) -> Recall {
    let key = rotation.key();
    // A person who deletes a marker and then asks for a rollback can be faster than the watch.
    let asks_for_rollback = rotation.requests.get(&RequestKind::Rollback).is_some_and(|id| {
        rotation.status.requests.rollback.as_ref().is_none_or(|last| last.id != *id || last.is_pending())
    });
    if rotation.is_deleted || asks_for_rollback || !registry.is_watched(&key.namespace) {
        return Recall::default();
    }
    // The finalizer is added before anything is created.
    let is_new = is_first
        && !rotation.has_finalizer()
        && rotation.status.conditions.is_empty()
        && rotation.requests.is_empty();
    if is_new {
        let derived =
            Slot::BOTH.map(|slot| key.marker(slot)).into_iter().chain([key.ledger(), key.default_target()]);
        return Recall::of_absent(derived);
    }
    recall.unwrap_or_default()
}

/// What is worth keeping, and can be trusted to a watch.
pub fn after_pass(mut recall: Recall, rotation: &Rotation, was_first: bool) -> Recall {
    let key = rotation.key();
    // Anyone's Secret can appear unseen. In a slot that does no harm, since it is only ever created into.
    // But the first pass took the slots' absence on trust, and one that is taken should be reported.
    let is_slot = |secret: &_| Slot::BOTH.iter().any(|&slot| key.marker(slot) == *secret);
    // A Secret that only consents is read at each pass, like the ServiceAccount before each mint.
    recall.retain(|name, secret| match secret {
        Some(secret) => name.namespace == key.namespace && rotation.owner.owns(secret),
        None => is_slot(name) && !was_first,
    });
    // The ledger is the bulk of it, and a rotation at rest needs it once in each check interval.
    if rotation.looks_settled() {
        recall.forget(&key.ledger());
    }
    recall
}
