//! What came of one rotation in one round.

use serde::Serialize;

use crate::{api::names::ObjectKey, sync::Fetched, workflows::Error};

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct SyncResult {
    /// Absent if the rotations could not be selected.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rotation: Option<ObjectKey>,
    #[serde(flatten)]
    pub outcome: Outcome,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(tag = "result")]
pub enum Outcome {
    /// The file was written, the command was run, or the target was acknowledged.
    Delivered { revision: i64, acknowledged: bool },
    /// There was nothing to do.
    Unchanged { revision: i64, acknowledged: bool },
    /// It is no longer selected, so its context was taken out of the file.
    Removed,
    /// The target changed before the acknowledgement, so it must be read again.
    Superseded,
    Failed {
        message: String,
        #[serde(skip_serializing_if = "Option::is_none")]
        hint: Option<String>,
    },
}

impl Outcome {
    pub(super) fn done(fetched: &Fetched, has_changed: bool) -> Self {
        let (revision, acknowledged) = (fetched.revision, fetched.awaits_ack);
        if has_changed {
            Self::Delivered { revision, acknowledged }
        } else {
            Self::Unchanged { revision, acknowledged }
        }
    }

    pub fn is_failure(&self) -> bool {
        matches!(self, Self::Failed { .. } | Self::Superseded)
    }
}

impl SyncResult {
    pub(super) fn new(rotation: Option<&ObjectKey>, outcome: Result<Outcome, Error>) -> Self {
        let failed = |Error { cause, hint, .. }| Outcome::Failed { message: cause, hint };
        Self { rotation: rotation.cloned(), outcome: outcome.unwrap_or_else(failed) }
    }
}
