//! Which webhook a verifier serves.

use std::fmt;

use super::quoted::Quoted;

/// The webhook configuration that a token must be bound to.
#[derive(Clone, Debug, Eq, PartialEq)]
pub struct Webhook {
    kind: &'static str,
    name: String,
}

impl Webhook {
    /// The ValidatingWebhookConfiguration with this `metadata.name`.
    pub fn validating(name: impl Into<String>) -> Self {
        Self { kind: "ValidatingWebhookConfiguration", name: name.into() }
    }

    /// The MutatingWebhookConfiguration with this `metadata.name`.
    pub fn mutating(name: impl Into<String>) -> Self {
        Self { kind: "MutatingWebhookConfiguration", name: name.into() }
    }
}

impl fmt::Display for Webhook {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.kind, Quoted::from(&self.name))
    }
}
