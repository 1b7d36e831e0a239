//! Whether an External Secrets PushSecret has passed a delivery on.
//!
//! A PushSecret does not watch its source, but it pushes when its own annotations change. Its status
//! describes only itself, so the nudge records what the status was, and a push is one that came after.
//! Its `refreshTime` is by another Pod's clock, and is not used.

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};

pub const NUDGE: &str = "tokenrotor.dev/nudge";

#[derive(Clone, Debug, Default, Eq, Hash, PartialEq)]
pub struct PushSecret {
    pub version: String,
    /// The name of the Secret that it selects.
    pub source: Option<String>,
    /// `updatePolicy: IfNotExists`, which reports Ready without writing.
    pub never_updates: bool,
    /// The ClusterPushSecret that made it, and that resets its annotations.
    pub made_by: Option<String>,
    pub nudge: Option<Nudge>,
    pub synced_version: Option<String>,
    pub readiness: Readiness,
}

#[derive(Clone, Debug, Default, Eq, Hash, PartialEq)]
pub enum Readiness {
    #[default]
    Unknown,
    Ready,
    Failing(String),
}

/// The value of the annotation [`NUDGE`].
#[derive(Clone, Debug, Deserialize, Eq, Hash, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Nudge {
    pub revision: i64,
    pub written_at: DateTime<Utc>,
    pub synced_before: Option<String>,
}

#[derive(Debug, Eq, PartialEq)]
pub enum Progress {
    NeedsNudge(Nudge),
    Pushing,
    Failing(String),
    Pushed,
}

impl PushSecret {
    /// What keeps it from serving this target, and the fix.
    pub fn flaw(&self, target_name: &str) -> Option<String> {
        if self.source.as_deref() != Some(target_name) {
            Some(format!("does not select it: set spec.selector.secret.name to {target_name}"))
        } else if let Some(parent) = &self.made_by {
            Some(format!(
                "belongs to the ClusterPushSecret {parent}, which would undo the annotation that makes it push: \
                 give the target a PushSecret of its own"
            ))
        } else {
            self.never_updates.then(|| {
                "has updatePolicy IfNotExists and would never push a new token: set it to Replace".to_owned()
            })
        }
    }

    /// How far the push of a target's write has come.
    pub fn progress(&self, revision: i64, written_at: DateTime<Utc>) -> Progress {
        let is_for_this_write = |nudge: &&Nudge| (nudge.revision, nudge.written_at) == (revision, written_at);
        let Some(nudge) = self.nudge.as_ref().filter(is_for_this_write) else {
            return Progress::NeedsNudge(Nudge {
                revision,
                written_at,
                synced_before: self.synced_version.clone(),
            });
        };
        match &self.readiness {
            Readiness::Ready if self.synced_version != nudge.synced_before => Progress::Pushed,
            Readiness::Failing(cause) => Progress::Failing(cause.clone()),
            Readiness::Ready | Readiness::Unknown => Progress::Pushing,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_ready_sync_after_the_nudge_is_a_push() {
        let at = |millis| DateTime::from_timestamp_millis(millis).unwrap();
        let nudge = Nudge { revision: 2, written_at: at(10_500), synced_before: Some("old".into()) };
        for (synced, readiness, expected) in [
            ("new", Readiness::Ready, Progress::Pushed),
            ("old", Readiness::Ready, Progress::Pushing),
            ("new", Readiness::Unknown, Progress::Pushing),
            ("new", Readiness::Failing("403".into()), Progress::Failing("403".into())),
        ] {
            let push = PushSecret {
                nudge: Some(nudge.clone()),
                synced_version: Some(synced.into()),
                readiness,
                ..PushSecret::default()
            };
            assert_eq!(push.progress(2, at(10_500)), expected, "{push:?}");
            assert!(matches!(push.progress(2, at(12_000)), Progress::NeedsNudge(_)), "a later write");
        }
    }
}
