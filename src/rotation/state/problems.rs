//! What is wrong with a rotation, the most basic problem first.

use super::{LedgerSecret, State, TargetProgress};
use crate::{
    api::{Slot, names::ObjectKey},
    evidence::SlotState,
    rotation::{
        problem::{Problem, Reason},
        spec::Rotation,
    },
};

pub fn all(state: &State) -> Vec<Problem> {
    let failures = state.runtime.backoffs.iter().map(|(_, backoff)| backoff.problem.clone());
    let of_the_spec = state.rotation.spec.clone().err().filter(|_| !state.has_ended);
    let ignored_end = state.rotation.why_it_cannot_end();
    of_the_spec.into_iter().chain(found_by_reading(state)).chain(failures).chain(ignored_end).collect()
}

/// The problems that show in what was read, before any step has failed.
pub fn found_by_reading(state: &State) -> Vec<Problem> {
    // What is left is a record, and its ServiceAccount, its grants and its cluster may go.
    if state.is_finished() {
        return Vec::new();
    }
    let cut_off = state.rotation.cut_off_by();
    let of_the_slots = of_the_slots(state).filter(|_| cut_off.is_none());
    (cut_off.clone().into_iter())
        .chain(of_the_preflight(state))
        .chain(of_the_ledger(state))
        .chain(of_the_slots)
        .chain(of_the_targets(state))
        .collect()
}

pub fn of_the_preflight(state: &State) -> Option<Problem> {
    state.checks()?.problem(&state.rotation, state.rotation.spec.as_ref().ok()?)
}

fn of_the_ledger(State { stored, rotation, .. }: &State) -> Option<Problem> {
    match &stored.secret {
        LedgerSecret::Absent | LedgerSecret::Own { .. } => None,
        LedgerSecret::Newer { format, .. } => Some(
            Reason::LedgerTooNew
                .because(format!(
                    "the ledger {} has format {format}, from a newer release",
                    rotation.key().ledger()
                ))
                .with_hint("upgrade the operator"),
        ),
        LedgerSecret::Foreign => Some(name_taken(&rotation.key().ledger())),
        LedgerSecret::Unread(fault) => Some(Problem::unread(&rotation.key().ledger(), fault)),
    }
}

fn of_the_slots(State { slots, rotation, .. }: &State) -> impl Iterator<Item = Problem> {
    slots.iter().filter_map(|(slot, state)| of_a_slot(rotation, slot, state))
}

fn of_a_slot(rotation: &Rotation, slot: Slot, state: &SlotState) -> Option<Problem> {
    let key = rotation.marker(slot)?;
    match state {
        SlotState::Unknown { .. } => {
            let cluster = &rotation.named_remote()?.cluster;
            let cause = format!(
                "the marker {key} on {cluster} was not made by this ledger, and consumers may be using its token, \
                 so it is left alone"
            );
            Some(Reason::UnknownMarker.because(cause).with_hint(format!(
                "if this hub was restored or rebuilt, run `tokenrotor cluster adopt {cluster}`; if a copy of \
                 this hub is running, stop that first"
            )))
        }
        SlotState::Free | SlotState::Marked { .. } => None,
        SlotState::Held { finalizers, .. } => Some(
            Reason::MarkerHeld
                .because(format!(
                    "the marker {key} was deleted but is held by the finalizer {}, so its slot cannot be used",
                    finalizers.join(", ")
                ))
                .with_hint("have the finalizer's owner remove it"),
        ),
        SlotState::Unclaimed { .. } => Some(
            Reason::SecretNameTaken
                .because(format!("Secret {key} looks like a marker, but nothing ties it to this rotation"))
                .with_hint("delete it, or `tokenrotor revoke`, which kills any token that is bound to it"),
        ),
        SlotState::Foreign => Some(name_taken(&key)),
        SlotState::Unread(fault) => Some(Problem::unread(&key, fault)),
    }
}

fn of_the_targets(state: &State) -> impl Iterator<Item = Problem> {
    let targets = state.targets();
    targets.listed().filter(|_| !state.rotation.is_deleted && !state.has_ended).filter_map(move |target| {
        match (targets.ownership(target), targets.state(target)) {
            (Err(problem), _) | (_, TargetProgress::NotPassedOn(problem)) => Some(problem),
            _ => None,
        }
    })
}

pub fn name_taken(key: &ObjectKey) -> Problem {
    Reason::SecretNameTaken
        .because(format!("Secret {key} exists and is not this rotation's"))
        .with_hint("remove it, or give the rotation another name")
}
