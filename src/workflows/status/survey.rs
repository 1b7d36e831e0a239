//! What is wrong with many rotations, with each cluster's fault said once. It reads only their statuses, so it
//! takes no right to the RemoteClusters.

use std::collections::{BTreeMap, BTreeSet};

use super::{needs_a_person, problems, readiness, sets};
use crate::{
    api::{ConditionStatus, names::ObjectKey},
    hub::set::Set,
    rotation::{Reason, Rotation},
    time::Time,
    workflows::Grade,
};

/// The reasons that a rotation takes over from its cluster.
const OF_THE_CLUSTER: [Reason; 8] = [
    Reason::Unreachable,
    Reason::Throttled,
    Reason::Untrusted,
    Reason::Unauthorized,
    Reason::CredentialMissing,
    Reason::ClusterChanged,
    Reason::HubChanged,
    Reason::RemoteClusterNotFound,
];

#[derive(Default)]
pub struct Survey<'a> {
    /// Those of sets come first, and then those of whole clusters.
    pub troubles: Vec<Trouble<'a>>,
    pub rotations: usize,
    pub ready: usize,
    pub ended: usize,
    pub needing_a_person: usize,
    pub clusters: BTreeSet<&'a str>,
    pub faulty_clusters: usize,
    pub sets_needing_a_person: usize,
}

pub enum Trouble<'a> {
    Set {
        key: &'a ObjectKey,
        message: &'a str,
    },
    Cluster {
        name: &'a str,
        rotations: usize,
        message: &'a str,
    },
    /// A rotation's worst problem, other than its cluster's.
    Rotation {
        key: &'a ObjectKey,
        grade: Grade,
        message: String,
    },
}

impl<'a> Survey<'a> {
    pub fn of(rotations: &[&'a Rotation], now: Time) -> Self {
        let mut survey = Self { rotations: rotations.len(), ..Self::default() };
        let mut faults: BTreeMap<&str, (usize, &str)> = BTreeMap::new();
        let mut own = Vec::new();
        for rotation in rotations {
            let cluster = rotation.named_remote().map(|remote| remote.cluster.as_str());
            let fault =
                cluster.filter(|_| !rotation.is_over()).and_then(|cluster| fault_of(cluster, rotation));
            if let Some((cluster, fault)) = cluster.zip(fault) {
                faults.entry(cluster).or_insert((0, fault)).0 += 1;
            }
            let mut problems = problems(rotation, now).into_iter();
            let worst = problems.find(|(_, message)| fault.is_none_or(|fault| !message.contains(fault)));
            own.extend(worst.map(|(grade, message)| Trouble::Rotation {
                key: rotation.key(),
                grade,
                message,
            }));
            survey.clusters.extend(cluster);
            survey.ready += usize::from(readiness(rotation) == ConditionStatus::True);
            survey.ended += usize::from(rotation.reports_its_end());
            survey.needing_a_person += usize::from(fault.is_some() || needs_a_person(rotation, now));
        }
        survey.faulty_clusters = faults.len();
        let of_clusters = faults.into_iter().map(|(name, (rotations, message))| Trouble::Cluster {
            name,
            rotations,
            message,
        });
        survey.troubles = of_clusters.chain(own).collect();
        survey
    }

    pub fn with_sets(mut self, sets: &'a [Set], rotations: &[&Rotation]) -> Self {
        let trouble =
            |set: &'a Set| Some(Trouble::Set { key: &set.key, message: sets::problem_of(set, rotations)? });
        let troubles = Vec::from_iter(sets.iter().filter_map(trouble));
        self.sets_needing_a_person = troubles.len();
        self.troubles.splice(..0, troubles);
        self
    }
}

/// The fault of its cluster that a rotation reports.
fn fault_of<'a>(cluster: &str, rotation: &'a Rotation) -> Option<&'a str> {
    let of_its_spec = format!("RemoteCluster {cluster}: ");
    let condition = rotation.status.conditions.iter().find(|it| {
        OF_THE_CLUSTER.iter().any(|reason| it.reason == *reason)
            || (it.reason == Reason::InvalidSpec && it.message.starts_with(&of_its_spec))
    })?;
    Some(condition.message.strip_prefix(&format!("cluster {cluster}: ")).unwrap_or(&condition.message))
}
