//! Turning a deleted marker into evidence that its token is dead.
//!
//! Each API server remembers an accepted token for a while, and a probe that is accepted starts that
//! time anew. So the first probe waits until every cache has had time to empty, and once there is any
//! doubt that they did, one rejection is not enough: it may come from one server among several.

use chrono::{SubsecRound, TimeDelta};

use super::{
    Credential, Ledger, Observed, Settings, Step, Time, Verdict,
    ledger::{OpenProof, Retired},
    memory::Task,
    observed::SlotState,
};
use crate::api::{Outcome, RetiredToken};

/// What the API server grants a token past its expiry or its held marker's deletion, and its cache.
pub const LEEWAY: TimeDelta = TimeDelta::seconds(70);

/// How long after a marker's deletion no cache holds its token. The 2 s are for a lagging etcd.
pub fn settling_time(auth_cache_ttl: TimeDelta) -> TimeDelta {
    auth_cache_ttl + TimeDelta::seconds(2)
}

/// How long after a marker's deletion an accepted token is an alarm: 30 s with the usual cache.
pub fn patience(auth_cache_ttl: TimeDelta) -> TimeDelta {
    auth_cache_ttl + TimeDelta::seconds(20)
}

pub(super) fn next_probe_at(record: &RetiredToken, proof: &OpenProof, settings: Settings) -> Option<Time> {
    proof.token.as_ref()?;
    let deleted_at = record.evidence.marker_deleted_at?;
    let settling = settling_time(settings.auth_cache_ttl);
    Some(match (proof.first_rejected_at, proof.last_probe_at) {
        (Some(rejected_at), _) => rejected_at + settling,
        (None, None) => deleted_at + settling,
        (None, Some(last)) if record.outcome == Outcome::StillAccepted => {
            last + ((last - deleted_at) / 10).clamp(TimeDelta::seconds(1), TimeDelta::minutes(5))
        }
        (None, Some(last)) => last + TimeDelta::seconds(1),
    })
}

/// When a token that cannot be probed is taken to be dead.
fn unconfirmed_at(record: &RetiredToken, proof: &OpenProof, settings: Settings) -> Option<Time> {
    let wait = settling_time(if proof.was_held { LEEWAY } else { settings.auth_cache_ttl });
    record.evidence.marker_deleted_at.filter(|_| proof.token.is_none()).map(|deleted_at| deleted_at + wait)
}

fn expired_at(Retired { record, proof, .. }: &Retired) -> Option<Time> {
    let is_open = match proof {
        Some(_) => record.evidence.marker_deleted_at.is_some(),
        None => record.outcome == Outcome::ValidUntilExpiry,
    };
    is_open.then(|| record.expires_at + LEEWAY)
}

/// The times at which an entry changes without a probe, or stops holding up a deletion.
pub(super) fn deadlines(retired: &Retired, settings: Settings) -> impl Iterator<Item = Time> {
    let Retired { record, proof, .. } = retired;
    let unconfirmed = proof.as_ref().and_then(|proof| unconfirmed_at(record, proof, settings));
    let given_up = proof
        .as_ref()
        .and(record.evidence.marker_deleted_at)
        .map(|at| at + patience(settings.auth_cache_ttl));
    [unconfirmed, given_up, expired_at(retired)].into_iter().flatten()
}

impl Observed {
    pub(super) fn probe_retired(&self, now: Time) -> Option<Step> {
        self.ledger.open_proofs().find_map(|(record, proof)| {
            let revision = record.revision;
            let is_due = next_probe_at(record, proof, self.settings)? <= now;
            let credential = Credential { token: proof.token.clone()?, own_audience: proof.own_audience };
            (is_due && !self.verdicts.contains_key(&revision) && self.may_try(&Task::Probe(revision)))
                .then_some(Step::Probe { revision, credential })
        })
    }

    /// Enters what is newly known of each retired token.
    pub(super) fn gather_evidence(&self, ledger: &mut Ledger, now: Time) {
        for retired in &mut ledger.retired {
            if let Retired { record, proof: Some(proof), .. } = retired {
                self.note_deletion(record, proof, now);
                self.note_probe(record, proof);
                if unconfirmed_at(record, proof, self.settings).is_some_and(|time| time <= now) {
                    record.outcome = Outcome::Unconfirmed;
                }
            }
            if retired.record.outcome != Outcome::Revoked
                && expired_at(retired).is_some_and(|time| time <= now)
            {
                retired.record.outcome = Outcome::Expired;
            }
            if !matches!(retired.record.outcome, Outcome::Revoking | Outcome::StillAccepted) {
                retired.proof = None;
            }
        }
    }

    fn note_deletion(&self, record: &mut RetiredToken, proof: &mut OpenProof, now: Time) {
        let slot = &self.slots[proof.marker.slot as usize];
        proof.was_held |= matches!(slot, SlotState::Held { uid, .. } if *uid == proof.marker.uid);
        if self.is_deleted(&proof.marker) {
            record.evidence.marker_deleted_at.get_or_insert(now);
        }
    }

    fn note_probe(&self, record: &mut RetiredToken, proof: &mut OpenProof) {
        let (Some(due_at), Some(deleted_at)) =
            (next_probe_at(record, proof, self.settings), record.evidence.marker_deleted_at)
        else {
            return;
        };
        // An earlier verdict was entered already, or is from before the token was retired.
        let Some((verdict, at)) = self.verdicts.get(&record.revision).filter(|(_, at)| *at >= due_at) else {
            return;
        };
        let evidence = &mut record.evidence;
        let ttl = self.settings.auth_cache_ttl;
        match verdict {
            Verdict::Unjudged(_) => return proof.token = None,
            Verdict::Accepted(_) => {
                evidence.last_accepted_at = Some(*at);
                proof.first_rejected_at = None;
                if *at >= deleted_at + patience(ttl) {
                    record.outcome = Outcome::StillAccepted;
                }
            }
            Verdict::Rejected => {
                // A probe that was lost in a crash or a fault may have been accepted.
                let may_have_lost_a_probe = self.memory.probes_known_since > deleted_at + settling_time(ttl);
                let is_in_doubt =
                    evidence.last_accepted_at.is_some() || proof.was_held || may_have_lost_a_probe;
                if is_in_doubt && proof.first_rejected_at.is_none() {
                    proof.first_rejected_at = Some(*at);
                } else {
                    evidence.rejected_at = Some(*at);
                    record.outcome = Outcome::Revoked;
                }
            }
        }
        proof.last_probe_at = Some(*at);
        evidence.probes = Some(evidence.probes.unwrap_or(0).saturating_add(1));
    }
}

/// A record as it stands in the status.
pub(super) fn in_whole_seconds(record: &RetiredToken) -> RetiredToken {
    let mut record = record.clone();
    let evidence = &mut record.evidence;
    for time in [&mut evidence.marker_deleted_at, &mut evidence.last_accepted_at, &mut evidence.rejected_at] {
        *time = time.map(|time| time.trunc_subsecs(0));
    }
    record
}
