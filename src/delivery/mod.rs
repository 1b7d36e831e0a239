//! What goes into a target, and whether it may. Pure: no client, no clock.
//!
//! [`formats`] turns a token into a format's keys and labels. [`target`] compares them with a
//! [`StoredSecret`] and returns the [`SecretPatch`] that closes the gap. Where the Secret's owner has
//! written a kubeconfig or Argo CD's `config`, [`existing`] replaces only the credential in that.

mod argocd;
mod document;
pub mod existing;
pub mod formats;
pub mod login;
mod ownership;
mod receipt;
mod secret;
mod server;
pub mod target;

pub use secret::{Hidden, Owner, OwnerReference, SecretPatch, SecretRole, StoredSecret};
pub use server::{Address, Endpoints, Fallback, Server};
