//! Every decision about a rotation. Pure: no client, no clock, no async.
//!
//! A reconcile starts from a [`State`]: the [`Rotation`], its targets, its ledger and its slots. [`plan`]
//! returns the next [`Step`], the caller carries it out, and [`apply_result`] takes in the [`Reply`]. When
//! no step is left, [`report::status`] gives the status and [`schedule::next_reconcile`] says when to
//! come back.
//!
//! A token moves through the ledger in one direction, except for a rollback:
//!
//! ```text
//! candidate ──commit──▶ current ──commit──▶ previous ──retire──▶ retired ──proof──▶ Revoked
//!     └─▶ undone                            (in grace)           (marker deleted)
//! ```

// Each group imports only from those below it.
mod apply;
mod plan;

mod phases;

mod step;

pub mod report;

pub mod schedule;

mod set_manifest;

pub mod grants;

mod manifest;

pub mod state;

pub mod checks;

pub mod spec;

pub mod ledger;

mod problem;

pub use apply::{Stale, apply_result};
pub use ledger::Ledger;
pub use manifest::Manifest;
pub use plan::plan;
pub use problem::{Problem, Reason, StateReason, Warning, WarningReason};
pub use report::RotationEvent;
pub use set_manifest::{SetManifest, consenting_accounts};
pub use spec::{Rotation, ValidSpec};
pub use state::{RuntimeState, SecretReads, Settings, State, TargetView};
pub use step::{MintRequest, PodReply, PodStep, Reply, Step};
