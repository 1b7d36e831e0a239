//! What goes into a target, and whether it may. Pure: no client, no clock.
//!
//! [`formats`] turns a token into a format's keys and labels. [`target`] compares them with a
//! [`StoredSecret`] and returns the [`SecretPatch`] that closes the gap. [`push`] judges whether
//! External Secrets has passed the token on.

pub mod formats;
pub mod push;
mod secret;
pub mod target;

pub use formats::{Endpoints, Fallback, Server};
pub use secret::{Hidden, Owner, OwnerReference, Role, SecretPatch, StoredSecret};
