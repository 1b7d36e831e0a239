//! The parts of a status that sums up many clusters, as a set's and a source's do.

use chrono::SubsecRound;

use crate::{
    api::{ClusterFailure, Condition, ConditionStatus, names::shorten},
    time::Time,
};

/// These three keep a status under 8 KiB.
const MAX_FAILURES: usize = 10;
const MAX_FAILURE_MESSAGE: usize = 300;
const MAX_CONDITION_MESSAGE: usize = 400;

/// A condition's reason and message.
pub type Verdict = (String, String);

/// The clusters with a problem.
#[derive(Default)]
pub struct Failures {
    stalled: Vec<ClusterFailure>,
    passing: Vec<ClusterFailure>,
}

impl Failures {
    pub fn note(&mut self, cluster: &str, needs_a_person: bool, reason: String, message: &str) {
        let (cluster, message) = (cluster.to_owned(), shorten(message, MAX_FAILURE_MESSAGE));
        let list = if needs_a_person { &mut self.stalled } else { &mut self.passing };
        list.push(ClusterFailure { cluster, reason, message });
    }

    /// For the condition `Stalled`: the first cluster that needs a person.
    pub fn stalled(&self) -> Option<Verdict> {
        let ClusterFailure { cluster, reason, message } = self.stalled.iter().min_by_key(|it| &it.cluster)?;
        let others = match self.stalled.len() - 1 {
            0 => String::new(),
            more => format!(" and {more} more"),
        };
        Some((reason.clone(), format!("cluster {cluster}{others}: {message}")))
    }

    /// Those that need a person come first.
    pub fn into_list(self) -> Vec<ClusterFailure> {
        let by_name = |mut list: Vec<ClusterFailure>| {
            list.sort_by(|one, other| one.cluster.cmp(&other.cluster));
            list
        };
        [self.stalled, self.passing].into_iter().flat_map(by_name).take(MAX_FAILURES).collect()
    }
}

/// `Ready` is always present, and each other condition only while it holds.
pub struct Verdicts {
    pub is_ready: bool,
    pub ready: Verdict,
    pub reconciling: Option<Verdict>,
    pub stalled: Option<Verdict>,
    pub warning: Option<Verdict>,
}

impl Verdicts {
    pub fn into_conditions(self, before: &[Condition], generation: i64, now: Time) -> Vec<Condition> {
        let condition = |(kind, holds, verdict): (&str, bool, Option<Verdict>)| {
            let (reason, message) = verdict?;
            let status = if holds { ConditionStatus::True } else { ConditionStatus::False };
            let unchanged = before.iter().find(|before| before.kind == kind && before.status == status);
            Some(Condition {
                kind: kind.to_owned(),
                status,
                reason,
                message: shorten(&message, MAX_CONDITION_MESSAGE),
                observed_generation: generation,
                last_transition_time: unchanged.map_or(now.trunc_subsecs(0), |it| it.last_transition_time),
            })
        };
        let all = [
            (Condition::READY, self.is_ready, Some(self.ready)),
            (Condition::RECONCILING, true, self.reconciling),
            (Condition::STALLED, true, self.stalled),
            (Condition::WARNING, true, self.warning),
        ];
        all.into_iter().filter_map(condition).collect()
    }
}
