//! Who may write the Lease, and when. Pure: the time is passed in.
//!
//! A holder counts its term from before it sent a renewal, and the other replicas count the Lease's duration
//! from after they saw that renewal, so the term ends first whatever their clocks say. The Lease's
//! `renewTime` has one use: if it is long past, the others wait only as long as two renewals take.

use std::time::Duration;

use tokio::time::Instant;

/// How long a Lease must stay unchanged before it is taken from its holder.
pub const LEASE_DURATION: Duration = Duration::from_secs(15);
/// How long a renewal lets the leader work. The rest of the duration is for calls under way to land.
pub const TERM: Duration = Duration::from_secs(10);
/// A Lease whose last renewal is dated this long ago was left behind, as by an outage of the API server.
pub const ABANDONED_AFTER: Duration = Duration::from_secs(60);
/// How long such a Lease must stay unchanged, in case its holder's clock is wrong.
const ABANDONED_WAIT: Duration = Duration::from_secs(4);

/// What matters of a Lease.
#[derive(Clone, Debug, Eq, PartialEq)]
pub struct Record {
    pub version: String,
    pub holder: Option<String>,
    pub duration: Duration,
    pub looks_abandoned: bool,
}

#[derive(Debug, Eq, PartialEq)]
pub enum Move {
    /// Create, take or renew the Lease.
    Claim,
    /// Leave it to the replica of this name, which holds it.
    Defer(String),
}

/// One replica's view of the Lease.
pub struct Candidate {
    pub identity: String,
    /// The last reading, and since when it has been the same.
    seen: Option<(Option<Record>, Instant)>,
    /// Another replica that may be at work, and for how long after the Lease's last change.
    rival: Option<(String, Duration)>,
}

impl Candidate {
    pub fn new(identity: String) -> Self {
        Self { identity, seen: None, rival: None }
    }

    /// `now` is a time after the Lease was read.
    pub fn consider(&mut self, lease: Option<Record>, now: Instant) -> Move {
        // Deleting the Lease does not stop its holder, so the rival is remembered.
        if let Some(Record { holder, duration, looks_abandoned, .. }) = &lease {
            let rival = holder.clone().filter(|holder| *holder != self.identity);
            let is_abandoned = *looks_abandoned && *duration <= LEASE_DURATION;
            let wait = if is_abandoned { ABANDONED_WAIT } else { LEASE_DURATION.max(*duration) };
            self.rival = rival.map(|rival| (rival, wait));
        }
        self.seen.take_if(|(before, _)| *before != lease);
        let (_, since) = self.seen.get_or_insert((lease, now));
        match &self.rival {
            Some((rival, duration)) if now.duration_since(*since) < *duration => Move::Defer(rival.clone()),
            _ => Move::Claim,
        }
    }
}

/// The end of a term after a renewal. One that has ended stays ended, however good the renewal.
pub fn extended(ends_at: Instant, renewal_sent_at: Instant, now: Instant) -> Instant {
    if now < ends_at { renewal_sent_at + TERM } else { ends_at }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn lease(version: u32, holder: Option<&str>, seconds: u64) -> Option<Record> {
        let (version, holder) = (version.to_string(), holder.map(str::to_owned));
        Some(Record { version, holder, duration: Duration::from_secs(seconds), looks_abandoned: false })
    }

    #[test]
    fn a_lease_is_claimed_only_when_no_other_replica_can_be_at_work() {
        let theirs = |version| lease(version, Some("them"), 15);
        let lasting = |seconds| lease(1, Some("them"), seconds);
        let old = |version| theirs(version).map(|record| Record { looks_abandoned: true, ..record });
        let cases = [
            ("never seen", vec![(0, None)], true),
            ("released", vec![(0, theirs(1)), (1, lease(2, None, 15))], true),
            (
                "ours, by a write whose reply was lost",
                vec![(0, theirs(1)), (1, lease(2, Some("me"), 15))],
                true,
            ),
            ("ours, and deleted", vec![(0, lease(1, Some("me"), 15)), (1, None)], true),
            ("theirs, at first sight", vec![(900, theirs(1))], false),
            ("theirs, not yet run out", vec![(0, theirs(1)), (14, theirs(1))], false),
            ("theirs, run out", vec![(0, theirs(1)), (14, theirs(1)), (15, theirs(1))], true),
            ("theirs, renewed while we could not look", vec![(0, theirs(1)), (900, theirs(2))], false),
            ("theirs, for longer than ours", vec![(0, lasting(60)), (59, lasting(60))], false),
            ("theirs, with no duration", vec![(0, lasting(0)), (14, lasting(0))], false),
            ("theirs, for ever", vec![(0, lasting(u64::MAX)), (900, lasting(u64::MAX))], false),
            ("theirs, dated long ago", vec![(0, old(1)), (4, old(1))], true),
            ("theirs, dated long ago by a wrong clock", vec![(0, old(1)), (2, old(2)), (5, old(2))], false),
            ("theirs, and deleted", vec![(0, theirs(1)), (10, None), (24, None)], false),
            ("theirs, and deleted long ago", vec![(0, theirs(1)), (10, None), (25, None)], true),
        ];
        for (case, readings, is_claimed) in cases {
            let (mut candidate, start) = (Candidate::new("me".to_owned()), Instant::now());
            let mut last = None;
            for (second, lease) in readings {
                last = Some(candidate.consider(lease, start + Duration::from_secs(second)));
            }
            let expected = if is_claimed { Move::Claim } else { Move::Defer("them".to_owned()) };
            assert_eq!(last, Some(expected), "{case}");
        }
    }

    #[test]
    fn a_term_counts_from_the_sending_of_a_renewal_and_is_never_revived() {
        let start = Instant::now();
        let at = |second| start + Duration::from_secs(second);
        for (sent, answered, ends) in [(2, 2, 12), (2, 9, 12), (9, 10, 10), (60, 60, 10)] {
            assert_eq!(extended(at(10), at(sent), at(answered)), at(ends), "sent at {sent}");
        }
    }
}
