//! A token that cannot be printed, and its claims.

mod claims;
#[cfg(feature = "operator")]
mod scan;
#[cfg(feature = "operator")]
mod secret;

#[cfg(feature = "operator")]
pub use claims::{API_GROUPS_ATTESTATION, BoundObject};
pub use claims::{Claims, username};
#[cfg(feature = "operator")]
pub use scan::{Scan, may_be_in};
#[cfg(feature = "operator")]
pub use secret::Token;
