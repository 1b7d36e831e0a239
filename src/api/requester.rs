//! Who made a request, and why.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Who made a request, and why. A request that does not say has none.
#[derive(Clone, Debug, Default, Deserialize, Eq, Hash, JsonSchema, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Requester {
    /// The user's name at the API server.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub user: Option<String>,
    /// The reason that they gave.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    /// The admission policy tokenrotor-requesters checked that this user made the request.
    #[serde(default)]
    pub verified: bool,
}

/// Who made a change to the spec, and why.
#[derive(Clone, Debug, Deserialize, Eq, Hash, JsonSchema, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Signature {
    /// Names the change.
    pub id: String,
    /// Who made it.
    #[serde(flatten)]
    pub requester: Requester,
}

/// Such as `alice (unverified): leaked in a build log`.
impl fmt::Display for Requester {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.user {
            Some(user) if self.verified => write!(f, "{user}")?,
            Some(user) => write!(f, "{user} (unverified)")?,
            None => write!(f, "an unknown user")?,
        }
        self.reason.iter().try_for_each(|reason| write!(f, ": {reason}"))
    }
}
