//! What came of a change to one legacy token's Secret.

use serde::Serialize;

use super::kill::Killed;
use crate::{
    api::names::ObjectKey,
    cluster::Cluster,
    legacy::{Remains, Retirement},
    workflows::{Error, request::RequestState},
};

#[derive(Clone, Serialize)]
pub struct SecretResult {
    #[serde(flatten)]
    pub secret: ObjectKey,
    pub server: String,
    pub result: RequestState,
    pub message: String,
    /// What can undo the change, and what is left to do.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<String>,
    /// Absent if the token was not killed.
    #[serde(flatten)]
    pub retirement: Option<Retirement>,
}

impl SecretResult {
    pub fn new(cluster: &Cluster, secret: &ObjectKey, outcome: Result<String, Error>) -> Self {
        let (result, message) = match outcome {
            Ok(done) => (RequestState::Done, done),
            Err(error) => (RequestState::Failed, error.to_string()),
        };
        Self {
            secret: secret.clone(),
            server: cluster.url(),
            result,
            message,
            warnings: Vec::new(),
            retirement: None,
        }
    }

    /// `obstacle` is why the token was not judged.
    pub(super) fn retired(
        cluster: &Cluster,
        Killed { key, retirement, warnings, .. }: Killed,
        obstacle: Option<&str>,
    ) -> Self {
        let message = retirement.describe(obstacle);
        let is_done = retirement.is_proven() && retirement.remains != Remains::DisabledSecret;
        let outcome = if is_done { Ok(message) } else { Err(Error::failed(message)) };
        Self { retirement: Some(retirement), warnings, ..Self::new(cluster, &key, outcome) }
    }

    pub fn has_tombstone(&self) -> bool {
        self.retirement.as_ref().is_some_and(|it| it.remains == Remains::Tombstone)
    }

    pub fn is_done(&self) -> bool {
        self.result == RequestState::Done
    }
}
