//! What goes into a target, and whether it may. Pure: no client, no clock.
//!
//! [`formats`] turns a token into a format's keys and labels. [`target`] compares them with a
//! [`StoredSecret`] and returns the [`SecretPatch`] that closes the gap.

pub mod formats;
mod secret;
pub mod target;

pub use formats::{Endpoints, Fallback, Server};
pub use secret::{Hidden, Owner, OwnerReference, SecretPatch, SecretRole, StoredSecret};
