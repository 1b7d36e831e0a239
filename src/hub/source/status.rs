//! A source's status. No text in it depends on the time, so a source at rest is not written.

use super::{
    obstacle::{Obstacle, Reason},
    record::Record,
    spec::{Source, ValidSource},
};
use crate::{
    api::{ClusterSourceStatus, Condition, ConditionStatus, RemoteCluster},
    hub::summary::{Failures, Verdicts},
    text::count,
    time::Time,
};

/// One cluster of a source.
pub struct Member<'a> {
    pub name: &'a str,
    /// Absent unless the source made it.
    pub cluster: Option<&'a RemoteCluster>,
    /// What stopped the last try, and how many tries have failed in a row.
    pub obstacle: Option<(&'a Obstacle, u32)>,
    /// The operator is working on it, or about to. That may well mend what its conditions say.
    pub is_pending: bool,
    /// The condition `Stalled` of the rotation that renews the hub's credential.
    pub credential_rotation_fault: Option<Condition>,
    /// The condition `Stalled` of a granted set's rotation that lacks a consent or a right.
    pub grant_fault: Option<Condition>,
}

/// `obstacle` stops the discovery of new clusters.
pub fn status(
    source: &Source,
    members: &[Member<'_>],
    obstacle: Option<Obstacle>,
    now: Time,
) -> ClusterSourceStatus {
    let (mut failures, mut ready) = (Failures::default(), 0);
    for member in members {
        let is_ready = source.spec.as_ref().is_ok_and(|spec| member.is_ready(spec));
        ready += usize::from(is_ready && member.grant_fault.is_none());
        member.note_failure(&mut failures);
    }
    let invalid = source.spec.as_ref().err().map(|cause| Reason::InvalidSpec.because(cause));
    let obstacle = invalid.or(obstacle);
    let own_fault = obstacle.as_ref().map(|it| (it.reason.to_string(), it.message.clone()));
    let stalled = own_fault.clone().filter(|_| obstacle.as_ref().is_some_and(|it| it.reason.stalls(1)));
    let stalled = stalled.or_else(|| failures.stalled());

    let summary = format!("{ready} of {} ready", count(members.len(), "cluster"));
    let are_all_ready = ready == members.len();
    let not_ready = (!are_all_ready).then(|| ("ClustersNotReady".to_owned(), summary.clone()));
    let fault = own_fault.or(not_ready.clone()).or(stalled.clone());
    let is_empty = members.is_empty() && obstacle.is_none();
    let verdicts = Verdicts {
        is_ready: fault.is_none(),
        ready: fault.unwrap_or(("ClustersReady".to_owned(), summary)),
        reconciling: not_ready.filter(|_| stalled.is_none()),
        stalled,
        warning: source
            .spec
            .as_ref()
            .ok()
            .filter(|_| is_empty)
            .map(|it| ("NoClusters".to_owned(), it.no_secrets())),
    };
    ClusterSourceStatus {
        observed_generation: Some(source.generation),
        clusters: members.len().try_into().unwrap_or(i64::MAX),
        ready: ready.try_into().unwrap_or(i64::MAX),
        conditions: verdicts.into_conditions(&source.status.conditions, source.generation, now),
        failures: failures.into_list(),
    }
}

impl Member<'_> {
    fn is_ready(&self, source: &ValidSource) -> bool {
        self.cluster.is_some_and(|cluster| {
            cluster.is_ready() && Record::of(cluster).is_some_and(|record| record.is_settled(&source.grants))
        })
    }

    fn note_failure(&self, failures: &mut Failures) {
        let cut_off =
            self.cluster.and_then(RemoteCluster::ready).filter(|it| it.status != ConditionStatus::True);
        let (needs_a_person, reason, message) = if let Some((obstacle, tries)) = self.obstacle {
            (obstacle.reason.stalls(tries), obstacle.reason.to_string(), &obstacle.message)
        } else if let Some(Condition { reason, message, .. }) = cut_off {
            (!self.is_pending && !["Unreachable", "Throttled"].contains(&&**reason), reason.clone(), message)
        } else if let Some(fault) = &self.grant_fault {
            let is_a_right = fault.reason == Reason::MissingPermission.to_string();
            let reason = if is_a_right { Reason::MissingPermission } else { Reason::ConsentWithdrawn };
            (!self.is_pending, reason.to_string(), &fault.message)
        } else if let Some(fault) = &self.credential_rotation_fault {
            (!self.is_pending, fault.reason.clone(), &fault.message)
        } else {
            return;
        };
        failures.note(self.name, needs_a_person, reason, message);
    }
}
