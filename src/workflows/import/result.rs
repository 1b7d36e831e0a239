//! What is planned for one of Argo CD's cluster Secrets, and what came of it.

use serde::Serialize;

use crate::{
    api::names::ObjectKey,
    delivery::Address,
    workflows::{Error, retire::SecretResult},
};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Entry {
    pub secret: ObjectKey,
    pub server: Option<Address>,
    pub outcome: Outcome,
    /// The RemoteCluster.
    pub cluster: Option<String>,
    pub rotation: Option<ObjectKey>,
    pub service_account: Option<ObjectKey>,
    /// What the rotation's token takes the place of in this run.
    pub replaces: Option<Replaced>,
    /// On the remote: the Secret of the legacy token that Argo CD had.
    pub legacy_token: Option<ObjectKey>,
    pub retirement: Option<SecretResult>,
    /// Why it was skipped, or failed.
    pub message: Option<String>,
    pub hint: Option<String>,
    pub warnings: Vec<String>,
}

#[derive(Clone, Copy, Debug, Eq, PartialEq, Serialize)]
pub enum Outcome {
    Planned,
    Imported,
    /// A rotation that is ready had the Secret before this run.
    Rotating,
    /// The Secret stores no credential.
    Skipped,
    Failed,
}

#[derive(Clone, Copy, Debug, Eq, PartialEq, Serialize)]
pub enum Replaced {
    LegacyToken,
    OtherToken,
    ClientCertificate,
}

impl Entry {
    pub fn new(secret: ObjectKey, server: Option<Address>) -> Self {
        Self {
            secret,
            server,
            outcome: Outcome::Planned,
            cluster: None,
            rotation: None,
            service_account: None,
            replaces: None,
            legacy_token: None,
            retirement: None,
            message: None,
            hint: None,
            warnings: Vec::new(),
        }
    }

    pub fn fail(&mut self, Error { cause, hint, .. }: Error) {
        (self.outcome, self.message, self.hint) = (Outcome::Failed, Some(cause), hint);
    }

    /// The legacy token that is or will be replaced in the Secret, unless this run has tried to retire it.
    pub fn to_retire(&self) -> Option<&ObjectKey> {
        self.legacy_token.as_ref().filter(|_| self.outcome != Outcome::Failed && self.retirement.is_none())
    }

    pub fn went_well(&self) -> bool {
        self.outcome != Outcome::Failed && self.retirement.as_ref().is_none_or(SecretResult::is_done)
    }
}
