//! One-time requests, made by annotation and answered in the status.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Requester;

/// What a person can ask of a rotation. Open requests are served in this order, except that `Extend`
/// comes before `Rotate`.
#[derive(Clone, Copy, Debug, Eq, Hash, Ord, PartialEq, PartialOrd)]
#[non_exhaustive]
pub enum RequestKind {
    /// Delete both markers now, then issue a new token.
    Revoke,
    /// Deliver the previous token again.
    Rollback,
    /// End the previous token's grace period now.
    Finalize,
    /// Issue a new token as soon as a slot is free.
    Rotate,
    /// Move the end of the running grace period later. The annotation's value is the new end, in RFC 3339.
    Extend,
    /// Look at both slots now, and delete the marker of any retired token that has come back.
    Inspect,
}

impl RequestKind {
    #[cfg(feature = "operator")]
    pub(crate) const ALL: [Self; 6] =
        [Self::Revoke, Self::Rollback, Self::Finalize, Self::Extend, Self::Rotate, Self::Inspect];

    /// The annotation on the rotation. Each new value of it is one request.
    pub fn annotation(self) -> String {
        format!("{}{self}", super::rules::RESERVED_PREFIX)
    }
}

impl fmt::Display for RequestKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Revoke => "revoke",
            Self::Rollback => "rollback",
            Self::Finalize => "finalize",
            Self::Rotate => "rotate",
            Self::Extend => "extend",
            Self::Inspect => "inspect",
        })
    }
}

/// The last request seen of each kind.
#[derive(Clone, Debug, Default, Deserialize, Eq, Hash, JsonSchema, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Requests {
    /// The answer to the annotation tokenrotor.dev/revoke.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub revoke: Option<RequestStatus>,
    /// The answer to the annotation tokenrotor.dev/rollback.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rollback: Option<RequestStatus>,
    /// The answer to the annotation tokenrotor.dev/finalize.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub finalize: Option<RequestStatus>,
    /// The answer to the annotation tokenrotor.dev/rotate.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rotate: Option<RequestStatus>,
    /// The answer to the annotation tokenrotor.dev/extend.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub extend: Option<RequestStatus>,
    /// The answer to the annotation tokenrotor.dev/inspect.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub inspect: Option<Box<RequestStatus>>,
}

impl Requests {
    /// The last request seen of this kind.
    pub fn get(&self, kind: RequestKind) -> Option<&RequestStatus> {
        match kind {
            RequestKind::Revoke => self.revoke.as_ref(),
            RequestKind::Rollback => self.rollback.as_ref(),
            RequestKind::Finalize => self.finalize.as_ref(),
            RequestKind::Rotate => self.rotate.as_ref(),
            RequestKind::Extend => self.extend.as_ref(),
            RequestKind::Inspect => self.inspect.as_deref(),
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}

/// The answer to one request.
#[derive(Clone, Debug, Deserialize, Eq, Hash, JsonSchema, PartialEq, Serialize)]
#[non_exhaustive]
pub struct RequestStatus {
    /// The annotation's value.
    pub id: String,
    /// Pending, Done or Refused.
    pub result: RequestResult,
    /// What was done, what is awaited, or why it was refused.
    pub message: String,
    /// With spec.remote: the ID of the cluster that the answer is about, or "unknown" before the first contact.
    #[serde(rename = "clusterID", skip_serializing_if = "Option::is_none")]
    pub cluster_id: Option<String>,
    /// Who asked, and why.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub requester: Option<Box<Requester>>,
    /// The earlier values of the annotation, newest first. One that is put back is not served again.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub earlier: Vec<String>,
}

impl RequestStatus {
    /// Whether the answer is still to come.
    pub fn is_pending(&self) -> bool {
        self.result == RequestResult::Pending
    }

    /// Whether the operator has taken in this value of the annotation, now or earlier.
    #[cfg(feature = "operator")]
    pub(crate) fn has_seen(&self, id: &str) -> bool {
        self.id == id || self.earlier.iter().any(|earlier| earlier == id)
    }
}

/// How far a request is.
#[derive(Clone, Copy, Debug, Deserialize, Eq, Hash, JsonSchema, PartialEq, Serialize)]
pub enum RequestResult {
    /// Seen, and not yet carried out.
    Pending,
    /// Carried out.
    Done,
    /// Not carried out, and never will be.
    Refused,
}
