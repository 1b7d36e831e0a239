//! Probing retired tokens, and copying the evidence to the ledger.

use crate::{
    api::Outcome,
    evidence::{self, Control, Credential, Slots},
    rotation::{
        ledger::{Ledger, Retired},
        problem::Reason,
        state::{Proofs, State, Task},
        step::Step,
    },
    time::Time,
};

/// A reconcile probes each token at most once, so that it ends even if a token stays accepted.
pub fn probe(state: &State, now: Time) -> Option<Step> {
    let State { ledger, reviews, runtime, .. } = state;
    let mut probes = runtime.proofs.coming_probes(ledger, &runtime.backoffs);
    let probe = probes.find(|probe| probe.at <= now && !reviews.contains_key(&probe.revision))?;
    let credential = Credential { control: control(state, now), ..probe.credential };
    Some(Step::Probe { revision: probe.revision, credential })
}

/// A token of the same ServiceAccount is the best control. The operator's own will do where there is none,
/// unless that is because this account's new tokens do not get through.
fn control(state: &State, now: Time) -> Control {
    let live = state.ledger.deliverable(&state.slots, now).filter(|current| !current.own_audience);
    let failure = state.runtime.backoffs.get(&Task::Issue).map(|backoff| backoff.problem.reason);
    match live.and_then(|current| current.token.clone()) {
        Some(token) => Control::Token(token),
        None if failure == Some(Reason::TokenRejected) => Control::None,
        None => Control::Caller,
    }
}

/// Enters what is newly known of each retired token, and drops the token once its outcome is final.
pub fn enter_evidence(slots: &Slots, proofs: &Proofs, ledger: &mut Ledger, now: Time) {
    for retired in &mut ledger.retired {
        if retired.unrevocable_until().is_some_and(|time| time <= now) {
            retired.record.outcome = Outcome::Expired;
        }
        let Retired { record, proof: Some(open), .. } = retired else { continue };
        open.was_held |= slots[open.marker.slot].holds(&open.marker);
        if record.evidence.marker_deleted_at.is_none() && slots.have_lost(&open.marker) {
            record.evidence.marker_deleted_at = Some(now);
        } else if let Some(mut proof) = proofs.get(record.revision).cloned() {
            if open.token.is_none() && proof.presumed_dead_at() <= now {
                proof.give_up(now);
            }
            record.clone_from(proof.record());
        }
        retired.proof.take_if(|_| !evidence::is_open(&retired.record));
    }
}
