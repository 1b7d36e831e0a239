//! A RemoteCluster's status. Pure.

use chrono::SubsecRound;

use super::{check::ClusterHealth, object::ClusterObject};
use crate::{
    api::{Condition, ConditionStatus, RemoteClusterStatus},
    time::Time,
};

/// The same health gives the same status at any time, so that nothing is written at rest.
pub fn status(cluster: &ClusterObject, health: &ClusterHealth, now: Time) -> RemoteClusterStatus {
    let mut status = cluster.status().cloned().unwrap_or_default();
    let (holds, reason, message) = match &health.reach {
        Ok(answer) => {
            status.cluster_id = Some(answer.id.clone());
            status.version = answer.version.clone().or(status.version);
            (
                ConditionStatus::True,
                "Connected".to_owned(),
                "the cluster accepts the hub's credential".to_owned(),
            )
        }
        Err(problem) => (ConditionStatus::False, problem.reason.to_string(), problem.to_string()),
    };
    let before =
        status.conditions.iter().find(|before| before.kind == Condition::READY && before.status == holds);
    status.conditions = vec![Condition {
        kind: Condition::READY.to_owned(),
        status: holds,
        reason,
        message,
        observed_generation: cluster.metadata().generation.unwrap_or_default(),
        last_transition_time: before.map_or(now.trunc_subsecs(0), |before| before.last_transition_time),
    }];
    status.observed_generation = cluster.metadata().generation;
    status.credential_expires_at = health.credential_expires_at;
    status
}
