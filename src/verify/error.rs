//! Why a verification failed.

use std::time::Duration;

use http::StatusCode;

use super::{Webhook, quoted::Quoted};

/// Why a caller was refused or could not be judged. `Display` names the cause, and never the token.
#[derive(Clone, Debug, thiserror::Error)]
#[error(transparent)]
pub struct Error(pub(super) Cause);

/// What an [`Error`] says about the caller.
#[derive(Clone, Copy, Debug, Eq, Hash, PartialEq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The token is missing, or is not a valid one for this webhook.
    Unauthenticated,
    /// The token is valid, but does not cover what the caller asks about.
    Forbidden,
    /// The caller was not judged: the verifier lacks what it needs, such as an answer from the API server.
    Unavailable,
}

impl Error {
    /// The class of the cause, for a program to act on.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind()
    }
}

/// No variant holds anything from a token whose signature has not been checked.
#[derive(Clone, Debug, thiserror::Error)]
pub(super) enum Cause {
    #[error("the request does not have exactly one Authorization header with a bearer token")]
    NoToken,
    #[error("the token is longer than {limit} bytes")]
    TokenTooLong { limit: usize },
    #[error("the token is not a well-formed JWT with a ServiceAccount's claims")]
    Malformed,
    #[error("the token's algorithm is not RS256, ES256 or ES384")]
    UnsupportedAlgorithm,
    #[error("the token names no signing key that this cluster publishes")]
    UnknownKey,
    #[error("the token's signature does not match the cluster's key")]
    BadSignature,
    #[error("the token's issuer is {found}, not {expected}")]
    OtherIssuer { found: Quoted, expected: Quoted },
    #[error("the token has no expiry")]
    NoExpiry,
    #[error("the token expired {seconds} s ago")]
    Expired { seconds: i64 },
    #[error("the token is not valid for another {seconds} s; compare this clock with the API server's")]
    NotYetValid { seconds: i64 },
    #[error("the token's audience is {found}, not {expected}")]
    OtherAudience { found: Quoted, expected: Quoted },
    #[error("the token is not bound to a webhook configuration")]
    NotWebhookBound,
    #[error("the token is bound to {found}, not {expected}")]
    OtherWebhook { found: Webhook, expected: Webhook },
    #[error("the token does not attest exactly one API group")]
    NoAttestation,
    #[error("the token is bound to a Secret, and marker-bound tokens of {username} are not allowed")]
    MarkerBoundNotAllowed { username: Quoted },
    #[error("the API server's TokenReview rejects the token; it may have been revoked")]
    RejectedByReview,

    #[error("the token attests API group {attested}, not {requested}")]
    OtherGroup { attested: Quoted, requested: Quoted },
    #[error("the request's kind is in API group {kind}, but its resource is in {resource}")]
    KindOfOtherGroup { kind: Quoted, resource: Quoted },
    #[error("the request's {field} is {found}, but its kind is {expected}")]
    ObjectOfOtherKind { field: &'static str, found: Quoted, expected: Quoted },

    #[error(transparent)]
    Call(#[from] CallFailed),
    #[error("the token's signing key is not cached, and {0}")]
    KeysOutOfReach(CallFailed),
    #[error("the cluster publishes no RS256, ES256 or ES384 signing key")]
    NoUsableKey,
    #[error("jsonwebtoken was built with two crypto providers; call CryptoProvider::install_default first")]
    NoCryptoProvider,
}

impl Cause {
    pub fn kind(&self) -> ErrorKind {
        match self {
            Self::OtherGroup { .. } | Self::KindOfOtherGroup { .. } | Self::ObjectOfOtherKind { .. } => {
                ErrorKind::Forbidden
            }
            Self::Call(_) | Self::KeysOutOfReach(_) | Self::NoUsableKey | Self::NoCryptoProvider => {
                ErrorKind::Unavailable
            }
            _ => ErrorKind::Unauthenticated,
        }
    }
}

/// A call to the API server that gave no usable answer.
#[derive(Clone, Debug, thiserror::Error)]
#[error("the call to the API server's {path} failed: {failure}")]
pub(super) struct CallFailed {
    pub path: &'static str,
    pub failure: Failure,
}

/// No variant holds any of the reply's body, which may echo a token.
#[derive(Clone, Debug, thiserror::Error)]
pub(super) enum Failure {
    #[error("no answer within {0:?}")]
    Timeout(Duration),
    #[error("{0}")]
    Transport(Quoted),
    #[error("it answered {0}")]
    Status(StatusCode),
    #[error("the reply is not the expected JSON")]
    Unreadable,
}
