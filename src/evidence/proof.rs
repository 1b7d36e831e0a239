//! From a deleted marker to the evidence that its token is dead.
//!
//! Each API server remembers an accepted token for a while, and a probe that is accepted starts that
//! time anew. So the first probe waits until every cache has had time to empty. Once there is any doubt
//! that they did, one rejection is not enough: it may come from one server among several.

use chrono::TimeDelta;

use super::Verdict;
use crate::{
    api::{Cause, Evidence, Outcome, RetiredToken},
    time::Time,
};

/// How long the API server accepts a token past its expiry or its held marker's deletion, cache included.
pub const LEEWAY: TimeDelta = TimeDelta::seconds(70);
/// How long the API server accepts a token after its held marker's deletion, without the cache.
const HELD_LEEWAY: TimeDelta = TimeDelta::seconds(60);
/// Added to each wait for a cache, for an etcd that lags.
const LAG: TimeDelta = TimeDelta::seconds(2);
/// Added to the cache's time before an accepted token is an alarm.
const PROBING_TIME: TimeDelta = TimeDelta::seconds(20);

/// Whether a token's outcome is still to come.
pub fn is_open(record: &RetiredToken) -> bool {
    matches!(record.outcome, Outcome::Revoking | Outcome::StillAccepted)
}

/// Whether the token was seen rejected. One that has only expired, by some clock, was not.
pub fn is_proven(record: &RetiredToken) -> bool {
    record.outcome == Outcome::Revoked && record.evidence.rejected_at.is_some()
}

/// One proof under way. It lives in one process, and every time given to it must come from one
/// monotonic clock: a stored time may be from another clock, and measures no wait.
#[derive(Clone, Debug, Eq, Hash, PartialEq)]
pub struct Proof {
    record: RetiredToken,
    cache_ttl: TimeDelta,
    began_at: Time,
    next_probe_at: Time,
    /// A finalizer keeps the marker, as far as is known.
    is_held: bool,
    is_in_doubt: bool,
    /// A rejection waits for a second one.
    was_rejected: bool,
}

impl Proof {
    /// For a token whose marker is gone. `record` may have evidence from another process.
    pub fn begin(mut record: RetiredToken, cache_ttl: TimeDelta, now: Time) -> Self {
        let settling = cache_ttl + LAG;
        let deleted_at = *record.evidence.marker_deleted_at.get_or_insert(now);
        // If the first probe was due before, another process may have sent it and lost the answer. The
        // wait between two rejections then stands in for the first wait.
        let is_overdue = deleted_at + settling <= now;
        Self {
            is_in_doubt: is_overdue || record.evidence.probes.is_some(),
            next_probe_at: if is_overdue { now } else { now + settling },
            record,
            cache_ttl,
            began_at: now,
            is_held: false,
            was_rejected: false,
        }
    }

    /// For a token whose marker cannot be looked at, and may have gone at any time.
    pub fn begin_unseen(record: RetiredToken, cache_ttl: TimeDelta, now: Time) -> Self {
        let mut proof = Self { is_in_doubt: true, next_probe_at: now, ..Self::begin(record, cache_ttl, now) };
        proof.record.evidence.marker_deleted_at = None;
        proof
    }

    /// For a token that no ledger has, such as a legacy token, whose Secret has just gone.
    pub fn begin_unrecorded(cache_ttl: TimeDelta, now: Time) -> Self {
        let record = RetiredToken {
            revision: 0,
            credential_id: None,
            marker_uid: None,
            issued_at: Time::MIN_UTC,
            expires_at: Time::MAX_UTC,
            cause: Cause::RevokeRequested,
            outcome: Outcome::Revoking,
            evidence: Evidence::default(),
            requester: None,
        };
        Self::begin(record, cache_ttl, now)
    }

    /// For a token that should have died at an unknown time, perhaps a moment ago.
    pub fn begin_late(cache_ttl: TimeDelta, now: Time) -> Self {
        Self { is_in_doubt: true, next_probe_at: now, ..Self::begin_unrecorded(cache_ttl, now) }
    }

    /// The outcome and the evidence so far.
    pub fn record(&self) -> &RetiredToken {
        &self.record
    }

    /// When to send the next probe, or nothing once the outcome is final.
    pub fn next_probe_at(&self) -> Option<Time> {
        is_open(&self.record).then_some(self.next_probe_at)
    }

    /// From this time on, an accepted token is an alarm: 30 s after the deletion with the usual cache.
    pub fn overdue_at(&self) -> Time {
        self.began_at + self.cache_ttl + PROBING_TIME
    }

    /// When a token that cannot be probed should be dead, which is the time to [`Self::give_up`].
    pub fn presumed_dead_at(&self) -> Time {
        self.leeway_ends_at() + self.cache_ttl + LAG
    }

    /// Until this time the proof may still come in the usual way, and a deletion waits for it.
    pub fn awaited_until(&self) -> Time {
        self.leeway_ends_at() + self.cache_ttl * 2 + PROBING_TIME
    }

    fn leeway_ends_at(&self) -> Time {
        self.began_at + if self.is_held { HELD_LEEWAY } else { TimeDelta::zero() }
    }

    /// A finalizer kept the marker after its deletion.
    pub fn marker_was_held(&mut self) {
        (self.is_held, self.is_in_doubt) = (true, true);
    }

    /// The finalizers have let the marker go, which ends its leeway.
    pub fn marker_is_gone(&mut self) {
        self.is_held = false;
    }

    /// A probe got no answer, and may have been accepted.
    pub fn probe_was_lost(&mut self) {
        self.is_in_doubt = true;
    }

    /// The clock was corrected by `jump`. The waits keep their length.
    pub fn clock_jumped(&mut self, jump: TimeDelta) {
        self.began_at += jump;
        self.next_probe_at += jump;
        self.is_in_doubt = true;
    }

    /// Takes the verdict of a probe that was sent when it was due, and answered at `now`.
    pub fn take(&mut self, verdict: Verdict, now: Time) {
        let (is_overdue, is_in_leeway) = (self.overdue_at() <= now, now < self.leeway_ends_at());
        let RetiredToken { evidence, outcome, .. } = &mut self.record;
        match verdict {
            Verdict::Unjudged => return self.give_up(now),
            Verdict::Accepted => {
                evidence.last_accepted_at = Some(now);
                (self.is_in_doubt, self.was_rejected) = (true, false);
                let mut pause = TimeDelta::seconds(1);
                if is_overdue {
                    *outcome = Outcome::StillAccepted;
                    pause = ((now - self.began_at) / 10).clamp(pause, TimeDelta::minutes(5));
                }
                self.next_probe_at = now + pause;
            }
            // The API server accepts the token during the leeway, so this came from something else.
            Verdict::Rejected if is_in_leeway => self.next_probe_at = now + self.cache_ttl + LAG,
            Verdict::Rejected if self.is_in_doubt && !self.was_rejected => {
                self.was_rejected = true;
                self.next_probe_at = now + self.cache_ttl + LAG;
            }
            Verdict::Rejected => (evidence.rejected_at, *outcome) = (Some(now), Outcome::Revoked),
        }
        evidence.probes = Some(evidence.probes.unwrap_or(0).saturating_add(1));
    }

    /// Ends the proof of a token that cannot be probed.
    pub fn give_up(&mut self, now: Time) {
        let has_expired = self.record.expires_at <= now - LEEWAY;
        self.record.outcome = if has_expired { Outcome::Expired } else { Outcome::Unconfirmed };
    }
}

#[cfg(test)]
mod tests {
    use super::{Verdict::*, *};

    fn at(second: i64) -> Time {
        Time::UNIX_EPOCH + TimeDelta::seconds(second)
    }

    /// Begun at second 0, for a token that expired long ago.
    fn proof(deleted_at: Option<i64>) -> Proof {
        let record = RetiredToken {
            revision: 1,
            credential_id: None,
            marker_uid: None,
            issued_at: at(-2000),
            expires_at: at(-1000),
            cause: Cause::RevokeRequested,
            outcome: Outcome::Revoking,
            evidence: Evidence { marker_deleted_at: deleted_at.map(at), ..Evidence::default() },
            requester: None,
        };
        Proof::begin(record, TimeDelta::seconds(10), at(0))
    }

    /// The second of each probe, if these verdicts come first and rejections after them.
    fn probes(mut proof: Proof, first: &[Verdict]) -> Vec<i64> {
        let mut verdicts = first.iter().copied();
        let probe = || {
            let now = proof.next_probe_at()?;
            proof.take(verdicts.next().unwrap_or(Rejected), now);
            Some(now.timestamp())
        };
        let seconds = std::iter::from_fn(probe).collect();
        assert!(is_proven(proof.record()));
        seconds
    }

    #[test]
    fn without_a_doubt_one_rejection_is_the_proof_even_of_an_expired_token() {
        assert_eq!(probes(proof(None), &[]), [12]);
    }

    #[test]
    fn after_a_doubt_it_takes_two_rejections_in_a_row() {
        assert_eq!(probes(proof(None), &[Accepted, Rejected, Accepted]), [12, 13, 25, 26, 38]);
        let mut proof = proof(None);
        proof.probe_was_lost();
        assert_eq!(probes(proof, &[]), [12, 24]);
    }

    #[test]
    fn no_rejection_counts_while_a_held_markers_leeway_runs() {
        let mut proof = proof(None);
        proof.marker_was_held();
        assert_eq!(probes(proof.clone(), &[]), [12, 24, 36, 48, 60, 72]);
        assert!(at(72) < proof.awaited_until());
        proof.marker_is_gone();
        assert_eq!(probes(proof, &[]), [12, 24]);
    }

    #[test]
    fn a_deletion_by_another_clock_shortens_no_wait() {
        for (deleted_at, expected) in [(-11, &[12][..]), (-3600, &[0, 12]), (3600, &[12])] {
            assert_eq!(probes(proof(Some(deleted_at)), &[]), expected, "{deleted_at}");
        }
    }

    #[test]
    fn a_jump_of_the_clock_shortens_no_wait_and_raises_no_alarm() {
        let mut proof = proof(None);
        proof.clock_jumped(TimeDelta::seconds(3600));
        assert_eq!(proof.overdue_at(), at(3630));
        assert_eq!(probes(proof, &[]), [3612, 3624]);
    }

    #[test]
    fn a_token_that_was_not_judged_is_not_proven() {
        let mut proof = proof(None);
        proof.take(Unjudged, at(12));
        assert_eq!((proof.next_probe_at(), is_proven(proof.record())), (None, false));
    }
}
