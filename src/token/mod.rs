//! A token that cannot be printed, and its claims.

mod claims;
#[cfg(feature = "operator")]
mod secret;

pub use claims::{API_GROUPS_ATTESTATION, BoundObject, Claims, username};
#[cfg(feature = "operator")]
pub use secret::{NotAToken, Token};
