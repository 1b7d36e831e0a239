//! What came of a change to one legacy token's Secret.

use serde::Serialize;

use crate::{
    api::names::ObjectKey,
    cluster::Cluster,
    legacy::{Retirement, Tombstone},
    workflows::{Error, request::RequestState},
};

pub const NOT_FINAL: &str = "a retired token is dead while its tombstone, the empty Secret under its name, stands: do \
                         not delete that. Only deleting and recreating the ServiceAccount is final";

#[derive(Clone, Serialize)]
pub struct SecretResult {
    #[serde(flatten)]
    pub secret: ObjectKey,
    pub server: String,
    pub result: RequestState,
    pub message: String,
    /// Absent if there is no tombstone.
    #[serde(flatten)]
    pub retirement: Option<Retirement>,
}

impl SecretResult {
    pub fn new(cluster: &Cluster, secret: &ObjectKey, outcome: Result<String, Error>) -> Self {
        let (result, message) = match outcome {
            Ok(done) => (RequestState::Done, done),
            Err(error) => (RequestState::Failed, error.to_string()),
        };
        Self { secret: secret.clone(), server: cluster.url(), result, message, retirement: None }
    }

    /// `obstacle` is why the token was not judged.
    pub fn retired(
        cluster: &Cluster,
        Tombstone { key, retirement, .. }: Tombstone,
        obstacle: Option<&str>,
    ) -> Self {
        let message = retirement.describe(obstacle);
        let outcome = if retirement.is_proven() { Ok(message) } else { Err(Error::failed(message)) };
        Self { retirement: Some(retirement), ..Self::new(cluster, &key, outcome) }
    }

    pub fn is_done(&self) -> bool {
        self.result == RequestState::Done
    }
}
