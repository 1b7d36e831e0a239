//! A set's status. No text in it depends on the time, so a set at rest is not written.

use super::{
    member::Member,
    spec::{Set, label_selector},
};
use crate::{
    api::{Condition, TokenRotationSetStatus, names::ORPHANED_LABEL},
    hub::summary::{Failures, Verdict, Verdicts},
    text::count,
    time::Time,
};

/// A set's own reasons, each written as the variant's name. The status also repeats its rotations' reasons.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Reason {
    InvalidSpec,
    NameTaken,
    MissingPermission,
    RemoteClusterNotFound,
    /// The schema or admission refused a write.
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
    failures: Failures,
}

impl Tally {
    pub fn note_obstacle(&mut self, cluster: &str, Obstacle { reason, message }: &Obstacle) {
        self.failures.note(cluster, *reason != Reason::ApiError, reason.name(), message);
    }

    /// A rotation that is on its way to a token has not failed.
    pub fn note_problem_of(&mut self, cluster: &str, rotation: &Member<'_>) {
        let is_on_its_way =
            |ready: &&Condition| ["NoToken", "Outdated", "NotDelivered"].contains(&&*ready.reason);
        if let Some(it) = rotation.stalled().or(rotation.unready().filter(|ready| !is_on_its_way(ready))) {
            self.failures.note(cluster, rotation.stalled().is_some(), it.reason.clone(), &it.message);
        }
    }

    /// With the stages and the templates of the set's present status.
    pub fn into_status(self, set: &Set, now: Time) -> TokenRotationSetStatus {
        let (is_ready, ready) = self.ready(set);
        let obstacle = self.obstacle.as_ref().map(|it| (it.reason.name(), it.message.clone()));
        let (reconciling, stalled) = (self.reconciling(set), obstacle.or_else(|| self.failures.stalled()));
        let verdicts = Verdicts { is_ready, ready, reconciling, stalled, warning: self.warning(set) };
        TokenRotationSetStatus {
            observed_generation: Some(set.generation),
            clusters: self.clusters,
            ready: self.ready,
            orphaned: self.orphaned,
            conditions: verdicts.into_conditions(&set.status.conditions, set.generation, now),
            failures: self.failures.into_list(),
            ..set.status.clone()
        }
    }

    fn ready(&self, set: &Set) -> (bool, Verdict) {
        let summary = format!("{} of {} ready", self.ready, count(self.clusters, "cluster"));
        match &self.obstacle {
            _ if set.is_deleted => (false, self.deleting()),
            Some(Obstacle { reason, message }) => (false, (reason.name(), message.clone())),
            None if self.ready < self.clusters => (false, (Reason::RotationsNotReady.name(), summary)),
            None => (true, (Reason::RotationsReady.name(), summary)),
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

pub fn no_clusters(namespace: &str) -> String {
    format!("no RemoteCluster matches the selector and allows the namespace {namespace}")
}
