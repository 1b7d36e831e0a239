//! What a command or the operator does from start to end: gather facts, call a pure plan, and apply it.
//!
//! A workflow parses no flags and prints nothing. It reports to the [`Progress`] that its caller gives it,
//! and fails with an [`Error`].

pub mod clusters;
mod consent;
pub mod create;
mod error;
pub mod exec;
mod grade;
pub mod grants;
mod handle;
mod hubs;
pub mod identify;
pub mod import;
pub mod join;
pub mod leave;
pub mod legacy;
mod neighbours;
pub mod new_rotation;
pub mod preflight;
mod progress;
pub mod prover;
pub mod remote;
pub mod request;
pub mod requester;
pub mod retire;
pub mod revoke;
pub mod session;
pub mod sets;
pub mod source;
pub mod status;
pub mod stored_tokens;
pub mod sync;
pub mod token_check;
pub mod wait;
pub mod workloads;

pub use error::{Error, ErrorKind};
pub use grade::Grade;
pub use handle::ClusterHandle;
pub use progress::Progress;

/// How many calls a workflow has under way at once.
pub const CONCURRENCY: usize = 16;
