//! What came of a request, for one rotation.

use std::collections::BTreeSet;

use serde::Serialize;

use crate::{
    api::{Outcome, RetiredToken, TargetStatus, names::ObjectKey},
    cluster::Cluster,
    evidence::{is_open, is_proven},
    workload::Via,
};

#[derive(Clone, Copy, Debug, Eq, PartialEq, Serialize)]
pub enum RequestState {
    /// Made, and not yet answered.
    Requested,
    /// Blocked by something that the person should be told.
    Pending,
    Working,
    Done,
    Refused,
    Failed,
    TimedOut,
}

impl RequestState {
    pub fn is_open(self) -> bool {
        matches!(self, Self::Requested | Self::Pending | Self::Working)
    }
}

#[derive(Clone, Debug, Serialize)]
pub struct RotationResult {
    #[serde(flatten)]
    pub rotation: ObjectKey,
    /// The API server that was acted on: two clusters can have the same names.
    pub server: Option<String>,
    #[serde(rename = "result")]
    pub state: RequestState,
    pub message: String,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub proof: Vec<RetiredToken>,
    #[serde(rename = "remarks", skip_serializing_if = "Vec::is_empty")]
    pub details: Vec<Detail>,
    #[serde(flatten)]
    pub follow_up: FollowUp,
}

/// A line under a result. For programs, it is a plain string.
#[derive(Clone, Debug, Serialize)]
#[serde(untagged)]
pub enum Detail {
    Fact(String),
    Warning(String),
}

/// The facts behind a revocation's details, for programs.
#[derive(Clone, Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct FollowUp {
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub targets: Vec<TargetStatus>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub pods: Vec<Pod>,
    /// The namespaces of targets in which Pods could not be listed.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub pods_unknown_in: BTreeSet<String>,
    /// Absent if Secrets could not be listed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub legacy_tokens: Option<Vec<String>>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Pod {
    #[serde(flatten)]
    pub key: ObjectKey,
    pub secret: String,
    pub via: Via,
}

impl RotationResult {
    pub fn new(rotation: &ObjectKey, state: RequestState, message: impl Into<String>) -> Self {
        Self {
            rotation: rotation.clone(),
            server: None,
            state,
            message: message.into(),
            proof: Vec::new(),
            details: Vec::new(),
            follow_up: FollowUp::default(),
        }
    }

    pub fn on(self, cluster: &Cluster) -> Self {
        Self { server: Some(cluster.url()), ..self }
    }

    /// `done` says what was done to get the proof.
    pub fn of_proof(rotation: &ObjectKey, done: &str, proof: Vec<RetiredToken>) -> Self {
        let has = |outcome| proof.iter().any(|record| record.outcome == outcome);
        let (state, sequel) = match () {
            () if has(Outcome::StillAccepted) => (RequestState::Pending, ", but a token is still accepted"),
            () if proof.iter().any(is_open) => (RequestState::Working, "; waiting for the proof"),
            () if !proof.iter().all(is_proven) => {
                (RequestState::Failed, ", but a token could not be probed, so there is no proof")
            }
            () if proof.is_empty() => (RequestState::Done, ""),
            () => (RequestState::Done, ", and the proof is in"),
        };
        Self { proof, ..Self::new(rotation, state, format!("{done}{sequel}")) }
    }

    /// For a `revoke`: whether it got as far as killing tokens.
    pub fn has_revoked(&self) -> bool {
        self.state == RequestState::Done || !self.proof.is_empty()
    }

    pub fn time_out(&mut self) {
        self.state = RequestState::TimedOut;
        self.message = format!("timed out: {}", self.message);
    }

    /// A request that nobody waited for counts as good.
    pub fn is_good(&self) -> bool {
        self.state == RequestState::Done || self.state.is_open()
    }
}
