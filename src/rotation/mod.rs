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

pub mod state;

pub mod ledger;

pub mod evidence;

mod problem;
mod time;

pub use apply::{Stale, apply_result};
pub use ledger::Ledger;
pub use plan::plan;
pub use problem::{Fault, Found, Problem, Reason, Warning};
pub use report::RotationEvent;
pub use state::{Rotation, RuntimeState, SecretReads, Settings, State, TargetView, ValidSpec};
pub use step::{MintRequest, Reply, Step};
pub use time::{Time, parse_stamp, stamp};
