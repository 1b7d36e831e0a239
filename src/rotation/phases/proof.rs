//! Probing retired tokens, and copying the evidence to the ledger.

use crate::{
    api::Outcome,
    rotation::{
        evidence::{self, Slots},
        ledger::{Ledger, Retired},
        state::{Proofs, Reviews, RuntimeState},
        step::Step,
        time::Time,
    },
};

/// A reconcile probes each token at most once, so that it ends even if a token stays accepted.
pub fn probe(ledger: &Ledger, reviews: &Reviews, runtime: &RuntimeState, now: Time) -> Option<Step> {
    let mut probes = runtime.proofs.coming_probes(ledger, &runtime.backoffs);
    let probe = probes.find(|probe| probe.at <= now && !reviews.contains_key(&probe.revision))?;
    Some(Step::Probe { revision: probe.revision, credential: probe.credential })
}

/// Enters what is newly known of each retired token, and drops the token once its outcome is final.
pub fn enter_evidence(slots: &Slots, proofs: &Proofs, ledger: &mut Ledger, now: Time) {
    for retired in &mut ledger.retired {
        if retired.unrevocable_until().is_some_and(|time| time <= now) {
            retired.record.outcome = Outcome::Expired;
        }
        let Retired { record, proof: Some(open), .. } = retired else { continue };
        open.was_held |= slots[open.marker.slot].holds(&open.marker);
        if let Some(mut proof) = proofs.get(record.revision).cloned() {
            if open.token.is_none() && proof.presumed_dead_at() <= now {
                proof.give_up(now);
            }
            record.clone_from(proof.record());
        } else if slots.have_lost(&open.marker) {
            record.evidence.marker_deleted_at.get_or_insert(now);
        }
        retired.proof.take_if(|_| !evidence::is_open(&retired.record));
    }
}
