//! What the user is told: a [`Problem`] stops some work, and a [`Warning`] stops nothing.

use std::fmt;

use crate::{api::names::ObjectKey, fault::Fault, text::with_hint};

/// The reason of a problem's condition and Event.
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
    TargetDeleted,
    TargetLostAnnotations,
    TargetServerUnconfirmed,
    TargetAmbiguous,
    PushSecretUnusable,
    WebhookNotFound,
    WebhookMismatch,
    AttestationNotAllowed,
    WebhookBindingUnsupported,
    RemoteClusterNotFound,
    NamespaceNotAllowed,
    RemoteNameTaken,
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

    pub fn because(self, cause: impl Into<String>) -> Problem {
        Problem { reason: self, cause: cause.into(), hint: None }
    }
}

/// What happened, to which object, and what to do next.
#[derive(Clone, Debug, Eq, Hash, PartialEq, thiserror::Error)]
#[error("{}", with_hint(.cause, .hint.as_deref()))]
pub struct Problem {
    pub reason: Reason,
    pub cause: String,
    /// What to do next.
    pub hint: Option<String>,
}

impl Problem {
    pub fn with_hint(self, hint: impl Into<String>) -> Self {
        Self { hint: Some(hint.into()), ..self }
    }

    pub fn unread(secret: &ObjectKey, fault: &Fault) -> Self {
        Reason::of_unread(fault).because(format!("cannot read Secret {secret}: {fault}"))
    }
}

/// The reason of a warning's Event, and of the condition `Warning`.
#[derive(Clone, Copy, Debug, Eq, Hash, PartialEq)]
pub enum WarningReason {
    AddressChanged,
    DeletedWithoutProof,
    GraceShortened,
    LedgerTooLarge,
    LifetimeCapped,
    NoPublicAddress,
    NoWindowFits,
    PodsNeedRestart,
    PodsNotChecked,
    ProbeInconclusive,
    RequestRefused,
    RolloutStuck,
    RotationShortened,
    TokenRevived,
    VerificationSkipped,
    WildcardAttestation,
}

/// The reason of a condition that reports no problem, no warning and no token's outcome.
#[derive(Clone, Copy, Debug, Eq, Hash, PartialEq)]
pub enum StateReason {
    Accepted,
    AwaitingDelivery,
    Deleting,
    DeletionDeferred,
    Delivered,
    Ended,
    Ending,
    Expired,
    InGrace,
    NoToken,
    NotDelivered,
    Outdated,
    Passed,
    Recovered,
    Rejected,
    Skipped,
    Suspended,
    TokenDelivered,
    WaitingForSlot,
}

/// A reason is written as its name here, so those names are part of the interface.
macro_rules! written_by_name {
    ($($name:ty),+) => {$(
        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                fmt::Debug::fmt(self, f)
            }
        }

        impl PartialEq<$name> for String {
            fn eq(&self, reason: &$name) -> bool {
                reason.to_string().eq(self)
            }
        }
    )+};
}

written_by_name!(Reason, StateReason, WarningReason);

#[derive(Clone, Debug, Eq, Hash, PartialEq)]
pub struct Warning {
    pub reason: WarningReason,
    pub cause: String,
    /// What to do next.
    pub hint: Option<String>,
}

impl Warning {
    /// Stands between the warnings in the message of the condition `Warning`.
    pub const SEPARATOR: &str = "; also, ";

    pub fn new(reason: WarningReason, cause: impl Into<String>) -> Self {
        Self { reason, cause: cause.into(), hint: None }
    }

    pub fn with_hint(self, hint: impl Into<String>) -> Self {
        Self { hint: Some(hint.into()), ..self }
    }
}

impl fmt::Display for Warning {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&with_hint(&self.cause, self.hint.as_deref()))
    }
}
