//! What the operator reports. Times are in whole seconds.

use std::fmt;

use chrono::{DateTime, Utc};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Duration, Requester, Requests, Signature};

/// The state of the tokens, and the evidence that retired ones are dead. It holds no token.
#[derive(Clone, Debug, Default, Deserialize, Eq, Hash, JsonSchema, PartialEq, Serialize)]
#[schemars(extend("default" = {"observedGeneration": -1}))]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct TokenRotationStatus {
    /// The generation that this status describes, or -1 until the operator has seen the rotation.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub observed_generation: Option<i64>,

    /// Ready, Reconciling, Stalled, PreflightPassed, Verified, Delivered, PreviousRevoked and Warning.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Vec<Condition>,

    /// With spec.remote: the ID of the cluster that the tokens come from.
    #[serde(rename = "clusterID", skip_serializing_if = "Option::is_none")]
    pub cluster_id: Option<String>,

    /// The token is the hub's own credential for the remote cluster, so a revoke is refused.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub feeds_hub: bool,

    /// The lifetime that the server granted to the current token.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub granted_lifetime: Option<Duration>,

    /// When the current token is to be replaced. Absent while suspended, and if it lasts until endsAt.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub next_rotation_at: Option<DateTime<Utc>>,

    /// When the operator ends the rotation. If spec.endsAt is set and this is absent, the rotation does not end.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ends_at: Option<DateTime<Utc>>,

    /// Who gave the access, and why. It is not verified once the end is later than the one that they gave.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub granted_by: Option<Box<Signature>>,

    /// While the rotation is suspended: who suspended it, and why.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub suspended_by: Option<Box<Signature>>,

    /// The token that the targets should hold.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub current: Option<TokenStatus>,

    /// The token that was replaced and still works.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub previous: Option<TokenStatus>,

    /// The state of each target, in the order of the spec.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub targets: Vec<TargetStatus>,

    /// The last request seen of each kind. Requests do not change the generation, so scripts wait here.
    #[serde(default, skip_serializing_if = "Requests::is_empty")]
    pub requests: Requests,

    /// The last 10 retired tokens, newest first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub history: Vec<RetiredToken>,
}

impl TokenRotationStatus {
    /// The condition of this type, if it is present.
    pub fn condition(&self, kind: &str) -> Option<&Condition> {
        self.conditions.iter().find(|condition| condition.kind == kind)
    }
}

#[cfg(feature = "operator")]
impl TokenRotationStatus {
    /// The current token, and then the previous token.
    pub(crate) fn in_use(&self) -> impl Iterator<Item = &TokenStatus> {
        self.current.iter().chain(&self.previous)
    }
}

/// One aspect of a rotation's state.
#[derive(Clone, Debug, Deserialize, Eq, Hash, JsonSchema, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Condition {
    /// Which aspect.
    #[serde(rename = "type")]
    pub kind: String,
    /// True, False or Unknown.
    pub status: ConditionStatus,
    /// Why, in one word for programs.
    pub reason: String,
    /// Why, and what to do, for people.
    pub message: String,
    /// The generation that this condition describes.
    #[serde(default)]
    pub observed_generation: i64,
    /// When the status last changed.
    pub last_transition_time: DateTime<Utc>,
}

impl Condition {
    /// Every target holds the current token, which is live and matches the spec.
    pub const READY: &str = "Ready";
    /// Present while the operator retries, or waits to apply a change.
    pub const RECONCILING: &str = "Reconciling";
    /// Present while a person has to act.
    pub const STALLED: &str = "Stalled";
    /// The ServiceAccount consents, and the operator has every right that it needs.
    pub const PREFLIGHT_PASSED: &str = "PreflightPassed";
    /// The API server accepted the last new token.
    pub const VERIFIED: &str = "Verified";
    /// Every target was written.
    pub const DELIVERED: &str = "Delivered";
    /// Every replaced token is dead.
    pub const PREVIOUS_REVOKED: &str = "PreviousRevoked";
    /// Present while the rotation works, but not as its spec reads.
    pub const WARNING: &str = "Warning";
}

/// Whether a condition holds.
#[derive(Clone, Copy, Debug, Deserialize, Eq, Hash, JsonSchema, PartialEq, Serialize)]
pub enum ConditionStatus {
    /// It does.
    True,
    /// It does not.
    False,
    /// The operator cannot tell.
    Unknown,
}

/// A token in use.
#[derive(Clone, Debug, Deserialize, Eq, Hash, JsonSchema, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct TokenStatus {
    /// The token's number within the rotation, from 1.
    pub revision: i64,
    /// The slot of its marker.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub slot: Option<Slot>,
    /// Its name in the API server's audit log.
    #[serde(rename = "credentialID", skip_serializing_if = "Option::is_none")]
    pub credential_id: Option<String>,
    /// When it was minted.
    pub issued_at: DateTime<Utc>,
    /// When it expires.
    pub expires_at: DateTime<Utc>,
    /// When the previous token's grace period ends. Absent while delivery is awaited. It never moves earlier.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub grace_ends_at: Option<DateTime<Utc>>,
    /// Why the previous token was replaced, such as Scheduled or SpecChanged.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>")]
    pub cause: Option<Cause>,
}

/// One of the two places for a marker.
#[derive(Clone, Copy, Debug, Deserialize, Eq, Hash, JsonSchema, Ord, PartialEq, PartialOrd, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Slot {
    /// The Secret with the suffix -slot-a.
    A,
    /// The Secret with the suffix -slot-b.
    B,
}

/// How far the current token got with one target.
#[derive(Clone, Debug, Deserialize, Eq, Hash, JsonSchema, PartialEq, Serialize)]
#[non_exhaustive]
pub struct TargetStatus {
    /// The Secret's name.
    pub name: String,
    /// The Secret's namespace.
    pub namespace: String,
    /// The revision that it holds.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub revision: Option<i64>,
    /// Delivered, AwaitingAck, AwaitingPush, AwaitingPods, Pending (no token yet) or Failed.
    #[schemars(with = "String")]
    pub state: TargetState,
    /// What is awaited, or what failed and how to mend it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub message: Option<String>,
}

/// Where a target stands.
#[derive(Clone, Debug, Deserialize, Eq, Hash, PartialEq, Serialize)]
#[non_exhaustive]
pub enum TargetState {
    /// It holds the current token, and nothing is awaited.
    Delivered,
    /// Its consumer has yet to acknowledge the token.
    AwaitingAck,
    /// Its PushSecret has yet to push the token.
    AwaitingPush,
    /// Pods that started before the token was delivered are still running.
    AwaitingPods,
    /// There is no token yet.
    Pending,
    /// The token could not be written or passed on.
    Failed,
    /// A state that a later release knows.
    #[serde(untagged)]
    Other(String),
}

/// A token that is out of use, and what became of it.
#[derive(Clone, Debug, Deserialize, Eq, Hash, JsonSchema, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct RetiredToken {
    /// The token's number within the rotation.
    pub revision: i64,
    /// Its name in the API server's audit log.
    #[serde(rename = "credentialID", skip_serializing_if = "Option::is_none")]
    pub credential_id: Option<String>,
    /// The UID of its marker, by which the marker is recognised if a restore of etcd brings it back.
    #[serde(rename = "markerUID", skip_serializing_if = "Option::is_none")]
    pub marker_uid: Option<String>,
    /// When it was minted.
    pub issued_at: DateTime<Utc>,
    /// When it expires.
    pub expires_at: DateTime<Utc>,
    /// Why it was retired, such as Scheduled, RotateRequested or RevokeRequested.
    #[schemars(with = "String")]
    pub cause: Cause,
    /// Revoking, Revoked, StillAccepted, Unconfirmed, ValidUntilExpiry or Expired.
    #[schemars(with = "String")]
    pub outcome: Outcome,
    /// What the outcome rests on.
    #[serde(flatten)]
    pub evidence: Evidence,
    /// Who made the last request that replaced or ended it, and why. With the cause Ended: who gave the access.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub requester: Option<Box<Requester>>,
}

/// What was seen of a token after its retirement.
#[derive(Clone, Debug, Default, Deserialize, Eq, Hash, JsonSchema, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Evidence {
    /// When the wait for its consumers reached its limit, if that retired it. A consumer may have been cut off.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub wait_timed_out_at: Option<DateTime<Utc>>,
    /// When its marker was seen deleted.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub marker_deleted_at: Option<DateTime<Utc>>,
    /// The last probe that the API server accepted.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_accepted_at: Option<DateTime<Utc>>,
    /// The probe whose rejection completed the proof.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rejected_at: Option<DateTime<Utc>>,
    /// How many probes were answered.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub probes: Option<i32>,
}

/// Why a token was retired.
#[derive(Clone, Debug, Deserialize, Eq, Hash, PartialEq, Serialize)]
#[non_exhaustive]
pub enum Cause {
    /// Its time was up.
    Scheduled,
    /// Someone asked for a rotation.
    RotateRequested,
    /// Someone asked for a revocation.
    RevokeRequested,
    /// Someone asked for the token before it.
    RolledBack,
    /// `audiences`, `lifetime` or `webhook` changed.
    SpecChanged,
    /// The webhook configuration was recreated, or its address changed.
    WebhookChanged,
    /// Someone else deleted its marker.
    MarkerDeleted,
    /// Its ServiceAccount was deleted or recreated.
    ServiceAccountDeleted,
    /// The API server stopped accepting it.
    Rejected,
    /// The ledger was lost, or belonged to an earlier object of this name.
    Recovered,
    /// The rotation was deleted.
    RotationDeleted,
    /// The rotation reached its `endsAt`.
    Ended,
    /// It was retired before, and a restore of etcd brought its marker back.
    Revived,
    /// Another cluster has taken the place of the one that it came from.
    ClusterChanged,
    /// This ledger did not issue it, and `cluster adopt` took it over.
    Adopted,
    /// This ledger did not issue it. It had expired, or the rotation's own token needed its slot.
    UnknownMarker,
    /// A cause that a later release knows.
    #[serde(untagged)]
    Other(String),
}

/// What became of a retired token.
#[derive(Clone, Debug, Deserialize, Eq, Hash, PartialEq, Serialize)]
#[non_exhaustive]
pub enum Outcome {
    /// The proof is not in yet.
    Revoking,
    /// It was seen rejected, after the API servers' caches had time to drop it.
    Revoked,
    /// It was still accepted when it should have been dead.
    StillAccepted,
    /// No probe was possible, or none was judged. The evidence says whether its marker was seen deleted.
    Unconfirmed,
    /// It has no marker.
    ValidUntilExpiry,
    /// Its expiry, and the API server's leeway, have passed.
    Expired,
    /// An outcome that a later release knows.
    #[serde(untagged)]
    Other(String),
}

/// These print as they stand in the status.
macro_rules! display_as_serialized {
    ($($name:ty),+) => {$(
        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.serialize(f)
            }
        }
    )+};
}

display_as_serialized!(
    Cause,
    ConditionStatus,
    Outcome,
    Slot,
    TargetState,
    super::RequestResult,
    super::Binding,
    super::Format,
    super::WebhookKind
);
