//! Whom a verified token identifies, and which API group they may ask about.

use super::error::Cause;

/// The holder of a verified token. The layer puts one in the extensions of each request that it passes on.
#[derive(Clone, Debug)]
pub struct Caller {
    pub(super) username: String,
    pub(super) credential_id: Option<String>,
    pub(super) attested_group: Option<String>,
}

impl Caller {
    /// `system:serviceaccount:<namespace>:<name>`.
    pub fn username(&self) -> &str {
        &self.username
    }

    /// The token's name in the API server's audit log, which is safe to log. Absent before Kubernetes 1.30.
    pub fn credential_id(&self) -> Option<&str> {
        self.credential_id.as_deref()
    }

    /// The API group that the token attests, which may be `*`. A marker-bound token has no attestation.
    pub fn attested_group(&self) -> Option<&str> {
        self.attested_group.as_deref()
    }

    /// The only group that the caller may ask about, if there is such a limit.
    pub(super) fn confined_to(&self) -> Option<&str> {
        self.attested_group().filter(|&group| group != "*")
    }

    pub(super) fn may_ask_about(&self, group: &str) -> Result<(), Cause> {
        match self.confined_to() {
            Some(attested) if attested != group => {
                Err(Cause::OtherGroup { attested: attested.into(), requested: group.into() })
            }
            _ => Ok(()),
        }
    }
}
