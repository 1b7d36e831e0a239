//! When a cluster that stays away is given up. Its tokens then get no proof, so the silence must be the
//! cluster's own: a hub that is down, paused or cut off from its network counts no time.

use std::time::{Duration, Instant};

/// Checks of a silent cluster are 3 to 20 s apart. After a longer gap, nobody was looking.
const LONGEST_GAP: Duration = Duration::from_secs(45);

/// What one check of a cluster found.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Finding {
    /// An API server answered, if only to refuse.
    Answered,
    Unreachable,
    /// Something answered without the cluster's certificate. It may be the hub's own network.
    Untrusted,
    /// No call was made, as for want of a credential.
    NotAsked,
}

/// The last check of another cluster, if it has had one.
pub type Witness = Option<(Finding, Instant)>;

/// How long one cluster has been unreachable, as far as that counts.
#[derive(Clone, Copy, Debug, Default)]
pub struct Absence {
    counted: Duration,
    /// The first of the present run of checks that found the cluster unreachable.
    silent_since: Option<Instant>,
    /// The last check, if its time counts.
    counted_at: Option<Instant>,
}

impl Absence {
    /// Goes on from what an earlier operator has counted.
    pub fn resumed(counted: Duration) -> Self {
        Self { counted, ..Self::default() }
    }

    /// Takes in a check that ended `now`. Any finding but `Unreachable` begins the count anew.
    pub fn after(self, finding: Finding, others: impl Iterator<Item = Witness>, now: Instant) -> Self {
        if finding != Finding::Unreachable {
            return Self::default();
        }
        let silent_since = self.silent_since.unwrap_or(now);
        let counts = have_most_answered(others, silent_since);
        let gap = self.counted_at.map(|last| now.saturating_duration_since(last));
        Self {
            counted: self.counted + gap.filter(|gap| counts && *gap <= LONGEST_GAP).unwrap_or_default(),
            silent_since: Some(silent_since),
            counted_at: counts.then_some(now),
        }
    }

    pub fn counted(self) -> Duration {
        self.counted
    }

    pub fn has_lasted(self, forget_after: Duration) -> bool {
        self.counted_at.is_some() && self.counted >= forget_after
    }
}

/// An answer from before the silence says nothing of the hub's network since. A hub's only cluster has no
/// witness, and needs none.
fn have_most_answered(others: impl Iterator<Item = Witness>, since: Instant) -> bool {
    let (mut asked, mut answered) = (0, 0);
    for other in others.filter(|other| !matches!(other, Some((Finding::NotAsked, _)))) {
        asked += 1;
        answered += usize::from(matches!(other, Some((Finding::Answered, at)) if at >= since));
    }
    asked == 0 || 2 * answered > asked
}

#[cfg(test)]
mod tests {
    use super::{Finding::*, *};

    /// Each check has its second, its finding, and what the other clusters showed at that second.
    fn count(mut absence: Absence, checks: &[(u64, Finding, &[Finding])]) -> Absence {
        let start = Instant::now();
        for (second, finding, others) in checks {
            let now = start + Duration::from_secs(*second);
            absence = absence.after(*finding, others.iter().map(|other| Some((*other, now))), now);
        }
        absence
    }

    fn seconds(checks: &[(u64, Finding, &[Finding])]) -> u64 {
        count(Absence::default(), checks).counted().as_secs()
    }

    #[test]
    fn time_counts_only_while_most_other_clusters_answer() {
        let table: [(&[Finding], u64); 7] = [
            (&[], 10),
            (&[Answered], 10),
            (&[Answered, Answered, Unreachable], 10),
            (&[Answered, NotAsked, NotAsked], 10),
            (&[Answered, Unreachable], 0),
            (&[Unreachable], 0),
            (&[Untrusted], 0),
        ];
        for (others, expected) in table {
            assert_eq!(
                seconds(&[(0, Unreachable, others), (10, Unreachable, others)]),
                expected,
                "{others:?}"
            );
        }
    }

    #[test]
    fn the_hubs_own_outage_or_pause_holds_the_count_and_any_other_finding_ends_it() {
        let (up, down): (&[_], &[_]) = (&[Answered], &[Unreachable]);
        let outage = [(0, up), (10, up), (20, down), (30, up), (40, up)];
        assert_eq!(seconds(&outage.map(|(at, others)| (at, Unreachable, others))), 20);
        assert_eq!(seconds(&[0, 10, 3600, 3610].map(|at| (at, Unreachable, up))), 20);
        for finding in [Answered, Untrusted, NotAsked] {
            let checks =
                [(0, Unreachable), (10, Unreachable), (20, finding), (30, Unreachable), (33, Unreachable)];
            assert_eq!(seconds(&checks.map(|(at, finding)| (at, finding, up))), 3, "{finding:?}");
        }
    }

    #[test]
    fn a_cluster_that_is_unchecked_or_last_answered_before_the_silence_is_no_witness() {
        let before = Instant::now();
        for other in [None, Some((Answered, before))] {
            let check = |absence: Absence, at| {
                absence.after(Unreachable, [other].into_iter(), before + Duration::from_secs(at))
            };
            assert_eq!([1, 11].into_iter().fold(Absence::default(), check).counted(), Duration::ZERO);
        }
    }

    #[test]
    fn an_earlier_operators_count_ends_nothing_until_this_one_has_seen_the_same() {
        let day = Duration::from_secs(24 * 3600);
        let has_lasted =
            |checks: &[(u64, Finding, &[Finding])]| count(Absence::resumed(day), checks).has_lasted(day);
        assert!(has_lasted(&[(0, Unreachable, &[Answered])]));
        assert!(!has_lasted(&[]) && !has_lasted(&[(0, Unreachable, &[Unreachable])]));
        assert!(!has_lasted(&[(0, Answered, &[]), (3, Unreachable, &[])]));
    }
}
