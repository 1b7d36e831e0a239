//! What a set knows of a rotation, and whether that rotation has taken a change.

use serde::Deserialize;

use crate::{
    api::{
        Cause, Condition, ConditionStatus, Outcome, Remote, RetiredToken, TargetState, TokenRotationSpec,
        TokenRotationStatus,
        names::{CLUSTER_LABEL, MADE_BY_SET, ORPHANED_LABEL, ObjectKey, SET_LABEL, label_value, stable_hash},
    },
    stored::Metadata,
    time::Time,
};

/// The labels that a set keeps on its rotations.
pub(super) const LABELS: [&str; 3] = [SET_LABEL, CLUSTER_LABEL, ORPHANED_LABEL];

/// The values of [`LABELS`].
pub(super) fn labels(set: &ObjectKey, cluster: &str, is_selected: bool) -> [Option<String>; 3] {
    [Some(label_value(&set.name)), Some(label_value(cluster)), (!is_selected).then(|| "true".to_owned())]
}

/// What is kept of a rotation that a set made.
#[derive(Clone, Debug, Eq, Hash, PartialEq)]
pub struct Membership {
    /// The set's name.
    pub set: String,
    /// The values of [`LABELS`].
    pub(super) labels: [Option<String>; 3],
    /// Absent if the spec does not parse.
    spec_hash: Option<u64>,
    pub(super) is_suspended: bool,
}

impl Membership {
    /// `spec` is JSON. A copy of a set's rotation has the annotation too, so the namespace, the name and the name on
    /// the remote must also be those that the set gives.
    pub fn of(metadata: &Metadata, spec: &str) -> Option<Self> {
        #[derive(Deserialize)]
        struct Outline {
            remote: Remote,
            #[serde(default)]
            suspend: bool,
        }
        let set = ObjectKey::parse(metadata.annotations.as_ref()?.get(MADE_BY_SET)?)?;
        let Outline { remote, suspend } = serde_json::from_str(spec).ok()?;
        let is_the_sets = set.rotation_for(&remote.cluster)
            == ObjectKey::new(&metadata.namespace, &metadata.name)
            && remote.name.as_ref() == Some(&set.name);
        is_the_sets.then(|| Self {
            set: set.name,
            labels: LABELS.map(|key| metadata.labels.as_ref()?.get(key).cloned()),
            spec_hash: serde_json::from_str(spec).ok().and_then(hash),
            is_suspended: suspend,
        })
    }

    /// Whether the rotation has the spec with this [`hash`].
    pub(super) fn has(&self, hash: Option<u64>) -> bool {
        self.spec_hash == hash
    }
}

/// A hash of the spec without `suspend`.
pub(super) fn hash(spec: TokenRotationSpec) -> Option<u64> {
    serde_json::to_string(&TokenRotationSpec { suspend: false, ..spec }).ok().as_deref().map(stable_hash)
}

/// A rotation in a set's namespace. It may be someone else's.
#[derive(Clone, Copy, Debug)]
pub struct Member<'a> {
    pub name: &'a str,
    pub version: &'a str,
    pub generation: i64,
    pub is_deleted: bool,
    /// Absent for a local rotation.
    pub cluster: Option<&'a str>,
    pub membership: Option<&'a Membership>,
    pub status: &'a TokenRotationStatus,
}

impl<'a> Member<'a> {
    /// The condition, unless the status is about an earlier spec.
    fn condition(&self, kind: &str) -> Option<&'a Condition> {
        self.status.condition(kind).filter(|_| self.status.observed_generation == Some(self.generation))
    }

    pub(super) fn is_ready(&self) -> bool {
        !self.is_deleted
            && self.condition(Condition::READY).is_some_and(|ready| ready.status == ConditionStatus::True)
    }

    pub(super) fn stalled(&self) -> Option<&'a Condition> {
        self.condition(Condition::STALLED)
    }

    /// Why it is not ready, if the operator has said so.
    pub(super) fn unready(&self) -> Option<&'a Condition> {
        self.condition(Condition::READY).filter(|ready| ready.status != ConditionStatus::True)
    }

    /// Why a rotation that has the template has not taken it yet, as the end of a sentence. `since` is when its
    /// stage got the template.
    pub(super) fn why_it_holds(&self, since: Time) -> Option<String> {
        let status = self.status;
        // A container that crashed on its dead token restarts with the new token. It then looks healthy, but the
        // change has done harm, so the stage must not pass.
        let is_cut_short = |record: &&RetiredToken| record.evidence.wait_timed_out_at >= Some(since);
        if let Some(RetiredToken { revision, .. }) = status.history.iter().find(is_cut_short) {
            return Some(format!(
                "retired revision {revision} before its consumers had the next token: change the template again, \
                 or suspend that rotation to skip it"
            ));
        }
        if let Some(condition) = self.stalled().or(self.unready()) {
            return Some(format!("is not ready ({})", condition.reason));
        }
        if !self.is_ready() {
            return Some("is not ready".to_owned());
        }
        if let Some(target) = status.targets.iter().find(|target| target.state != TargetState::Delivered) {
            return Some(format!("has Secret {} in the state {}", target.name, target.state));
        }
        // Scheduled rotations go on during a wait, and their tokens say nothing about the change.
        let is_of_a_change =
            |cause: &Cause| matches!(cause, Cause::SpecChanged | Cause::RolledBack | Cause::Recovered);
        if let Some(previous) =
            status.previous.as_ref().filter(|it| it.cause.as_ref().is_none_or(is_of_a_change))
        {
            return Some(format!("has revision {} in its grace period", previous.revision));
        }
        let unproven = status.history.iter().find(|record| match record.outcome {
            Outcome::Revoked | Outcome::Expired => false,
            Outcome::StillAccepted => true,
            _ => is_of_a_change(&record.cause),
        })?;
        Some(format!("has no proof that revision {} is dead ({})", unproven.revision, unproven.outcome))
    }
}
