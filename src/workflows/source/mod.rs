//! What is done for the clusters of a ClusterSource: the operator's [`Visit`] to each, and [`adopt`] for a person.

pub mod adopt;
mod grants;
pub mod manifests;
mod secret;
mod visit;

pub use secret::{SecretName, declaring, flaw_of, list, secrets_of};
pub use visit::{Fleet, Visit};
