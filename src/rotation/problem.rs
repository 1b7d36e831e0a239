//! What can go wrong: a [`Fault`] is a failed call, and a [`Problem`] is what the user is told.
//! A [`Warning`] stops nothing.

use std::fmt;

use crate::{api::names::ObjectKey, delivery::StoredSecret};

/// The result of reading one object.
pub type Found<T = StoredSecret> = Result<Option<T>, Fault>;

/// A call to the API server that did not succeed. Its text holds no token.
#[derive(Clone, Debug, Eq, Hash, PartialEq, thiserror::Error)]
#[error("{message}")]
pub struct Fault {
    /// Absent if no answer came from the API server.
    pub status: Option<u16>,
    /// The HTTP status of a reply that came from something else, such as a gateway.
    pub intercepted: Option<u16>,
    pub message: String,
}

impl Fault {
    pub fn unanswered(message: impl Into<String>) -> Self {
        Self { status: None, intercepted: None, message: message.into() }
    }

    pub fn answered(status: u16, message: impl Into<String>) -> Self {
        Self { status: Some(status), ..Self::unanswered(message) }
    }

    pub fn intercepted(status: u16, reply: &str) -> Self {
        let message = format!("{reply}, from something other than the API server, such as a gateway");
        Self { intercepted: Some(status), ..Self::unanswered(message) }
    }

    pub fn is_forbidden(&self) -> bool {
        self.status == Some(403)
    }

    pub fn is_not_found(&self) -> bool {
        self.status == Some(404)
    }

    /// The object is not what was read: it changed, appeared or went.
    pub fn is_conflict(&self) -> bool {
        self.status == Some(409)
    }

    /// The server judged the call and said no, so it had no effect and will not have one if it is
    /// repeated. After any other fault a write may have landed.
    pub fn is_refusal(&self) -> bool {
        matches!(self.status, Some(400 | 403 | 404 | 413 | 422))
    }
}

/// The reason of a condition or an Event. These names are part of the interface.
#[derive(Clone, Copy, Debug, Eq, Hash, PartialEq)]
pub enum Reason {
    InvalidSpec,
    MissingPermission,
    ServiceAccountNotFound,
    NoConsent,
    SecretNameTaken,
    LedgerTooNew,
    MarkerHeld,
    UnknownMarker,
    TargetNoConsent,
    TargetConflict,
    PushSecretUnusable,
    WebhookNotFound,
    WebhookMismatch,
    AttestationNotAllowed,
    WebhookBindingUnsupported,
    RemoteClusterNotFound,
    NamespaceNotAllowed,
    Untrusted,
    Unauthorized,
    CredentialMissing,
    ClusterChanged,
    HubChanged,

    ApiError,
    Unreachable,
    Throttled,
    MintFailed,
    TokenRejected,
    ReviewRefused,
    DeliveryFailed,
    RevocationFailed,
    PushSecretFailing,
}

impl Reason {
    /// Whether a person has to act. Otherwise another try may succeed.
    pub fn stalls(self) -> bool {
        !matches!(
            self,
            Self::ApiError
                | Self::Unreachable
                | Self::Throttled
                | Self::MintFailed
                | Self::TokenRejected
                | Self::ReviewRefused
                | Self::DeliveryFailed
                | Self::RevocationFailed
                | Self::PushSecretFailing
        )
    }

    /// For an object that could not be read.
    pub fn of_unread(fault: &Fault) -> Self {
        if fault.is_forbidden() { Self::MissingPermission } else { Self::ApiError }
    }

    pub fn because(self, message: impl Into<String>) -> Problem {
        Problem { reason: self, message: message.into() }
    }
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}

/// What happened, to which object, and what to do next.
#[derive(Clone, Debug, Eq, Hash, PartialEq, thiserror::Error)]
#[error("{message}")]
pub struct Problem {
    pub reason: Reason,
    pub message: String,
}

impl Problem {
    pub fn unread(secret: &ObjectKey, fault: &Fault) -> Self {
        Reason::of_unread(fault).because(format!("cannot read Secret {secret}: {fault}"))
    }
}

#[derive(Clone, Debug, Eq, Hash, PartialEq)]
pub struct Warning {
    /// The reason of its Event. These names are part of the interface.
    pub reason: String,
    pub message: String,
}

impl Warning {
    pub fn new(reason: impl Into<String>, message: impl Into<String>) -> Self {
        Self { reason: reason.into(), message: message.into() }
    }
}
