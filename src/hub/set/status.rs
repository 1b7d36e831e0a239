//! A set's status. No text in it depends on the time, so a set at rest is not written.

use chrono::SubsecRound;

use super::{
    member::Member,
    spec::{Set, label_selector},
};
use crate::{
    api::{
        ClusterFailure, Condition,
        ConditionStatus::{self, False, True},
        TokenRotationSetStatus,
        names::{ORPHANED_LABEL, shorten},
    },
    text::count,
    time::Time,
};

/// These three keep the status under 8 KiB, unless its templates are large.
const MAX_FAILURES: usize = 10;
const MAX_FAILURE_MESSAGE: usize = 300;
const MAX_CONDITION_MESSAGE: usize = 400;

/// The reasons of a set's own. It also repeats those of its rotations. Each is written as its name here.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Reason {
    InvalidSpec,
    NameTaken,
    MissingPermission,
    RemoteClusterNotFound,
    /// By the schema or by admission.
    Refused,
    ApiError,

    Deleting,
    NoClusters,
    Orphaned,
    RollingOut,
    RotationsNotReady,
    RotationsReady,
}

/// What keeps the set from making or changing a rotation.
#[derive(Clone, Debug, Eq, PartialEq)]
pub struct Obstacle {
    pub reason: Reason,
    pub message: String,
}

impl Reason {
    pub fn because(self, message: impl Into<String>) -> Obstacle {
        Obstacle { reason: self, message: message.into() }
    }

    pub fn name(self) -> String {
        format!("{self:?}")
    }
}

struct Failure {
    needs_a_person: bool,
    entry: ClusterFailure,
}

/// What a plan has found.
#[derive(Default)]
pub(super) struct Tally {
    pub clusters: i64,
    pub ready: i64,
    pub orphaned: i64,
    /// The rotations that a deleted set waits for.
    pub remaining: usize,
    /// It stops the work on every cluster.
    pub obstacle: Option<Obstacle>,
    /// Why some stage lacks the newest template.
    pub hold: Option<String>,
    /// Some rotation is yet to be made or changed.
    pub has_changes: bool,
    failures: Vec<Failure>,
}

impl Tally {
    pub fn note_obstacle(&mut self, cluster: &str, Obstacle { reason, message }: &Obstacle) {
        self.note(cluster, *reason != Reason::ApiError, reason.name(), message);
    }

    /// A rotation that is on its way to a token has not failed.
    pub fn note_problem_of(&mut self, cluster: &str, rotation: &Member<'_>) {
        let is_on_its_way =
            |ready: &&Condition| ["NoToken", "Outdated", "NotDelivered"].contains(&&*ready.reason);
        if let Some(it) = rotation.stalled().or(rotation.unready().filter(|ready| !is_on_its_way(ready))) {
            self.note(cluster, rotation.stalled().is_some(), it.reason.clone(), &it.message);
        }
    }

    fn note(&mut self, cluster: &str, needs_a_person: bool, reason: String, message: &str) {
        let message = shorten(message, MAX_FAILURE_MESSAGE);
        let entry = ClusterFailure { cluster: cluster.to_owned(), reason, message };
        self.failures.push(Failure { needs_a_person, entry });
    }

    /// With the stages and the templates of the set's present status.
    pub fn into_status(mut self, set: &Set, now: Time) -> TokenRotationSetStatus {
        self.failures.sort_by(|one, other| {
            (!one.needs_a_person, &one.entry.cluster).cmp(&(!other.needs_a_person, &other.entry.cluster))
        });
        let stalled = self.stalled();
        let reconciling = self.reconciling(set);
        let (holds, ready) = self.ready(set);
        let conditions = [
            (Condition::READY, holds, Some(ready)),
            (Condition::RECONCILING, True, reconciling),
            (Condition::STALLED, True, stalled),
            (Condition::WARNING, True, self.warning(set)),
        ];
        let condition = |(kind, status, verdict): (&str, ConditionStatus, Option<Verdict>)| {
            let (reason, message) = verdict?;
            let unchanged = set.status.condition(kind).filter(|before| before.status == status);
            Some(Condition {
                kind: kind.to_owned(),
                status,
                reason,
                message: shorten(&message, MAX_CONDITION_MESSAGE),
                observed_generation: set.generation,
                last_transition_time: unchanged.map_or(now.trunc_subsecs(0), |it| it.last_transition_time),
            })
        };
        TokenRotationSetStatus {
            observed_generation: Some(set.generation),
            clusters: self.clusters,
            ready: self.ready,
            orphaned: self.orphaned,
            conditions: conditions.into_iter().filter_map(condition).collect(),
            failures: self.failures.into_iter().take(MAX_FAILURES).map(|failure| failure.entry).collect(),
            ..set.status.clone()
        }
    }

    fn ready(&self, set: &Set) -> (ConditionStatus, Verdict) {
        let summary = format!("{} of {} ready", self.ready, count(self.clusters, "cluster"));
        match &self.obstacle {
            _ if set.is_deleted => (False, self.deleting()),
            Some(Obstacle { reason, message }) => (False, (reason.name(), message.clone())),
            None if self.ready < self.clusters => (False, (Reason::RotationsNotReady.name(), summary)),
            None => (True, (Reason::RotationsReady.name(), summary)),
        }
    }

    fn deleting(&self) -> Verdict {
        (
            Reason::Deleting.name(),
            format!("waiting for the deletion of {}", count(self.remaining, "rotation")),
        )
    }

    fn reconciling(&self, set: &Set) -> Option<Verdict> {
        match (&self.obstacle, &self.hold) {
            _ if set.is_deleted => Some(self.deleting()),
            (Some(_), _) => None,
            (None, Some(hold)) => Some((Reason::RollingOut.name(), hold.clone())),
            (None, None) => self.has_changes.then(|| {
                (Reason::RollingOut.name(), "rotations are being made or given the template".to_owned())
            }),
        }
    }

    fn stalled(&self) -> Option<Verdict> {
        if let Some(Obstacle { reason, message }) = &self.obstacle {
            return Some((reason.name(), message.clone()));
        }
        let mut stalled = self.failures.iter().filter(|failure| failure.needs_a_person);
        let ClusterFailure { cluster, reason, message } = &stalled.next()?.entry;
        let others = match stalled.count() {
            0 => String::new(),
            more => format!(" and {more} more"),
        };
        Some((reason.clone(), format!("cluster {cluster}{others}: {message}")))
    }

    fn warning(&self, set: &Set) -> Option<Verdict> {
        let namespace = &set.key.namespace;
        if set.is_deleted || self.obstacle.is_some() {
            None
        } else if self.orphaned > 0 {
            let message = format!(
                "the set no longer selects the cluster of {}, whose tokens still work: correct the selector or the \
                 RemoteCluster, or revoke them with `kubectl -n {namespace} delete tokenrotations -l {},{ORPHANED_LABEL}`",
                count(self.orphaned, "rotation"),
                label_selector(&set.key.name),
            );
            Some((Reason::Orphaned.name(), message))
        } else {
            (self.clusters == 0).then(|| (Reason::NoClusters.name(), no_clusters(namespace)))
        }
    }
}

/// A condition's reason and message.
type Verdict = (String, String);

pub fn no_clusters(namespace: &str) -> String {
    format!("no RemoteCluster matches the selector and allows the namespace {namespace}")
}
