//! Every decision about a rotation. Pure: no client, no clock, no async.
//!
//! A pass starts from an [`Observed`]: the [`Rotation`], its targets, its [`Ledger`] and its markers.
//! [`plan`] returns the next [`Step`], the caller performs it, and [`Observed::fold`] takes in the
//! reply. When no step is left, [`summarize`] gives the status and [`Observed::finish`] says when to
//! come back.
//!
//! A token moves through the ledger in one direction, except for a rollback:
//!
//! ```text
//! candidate ──commit──▶ current ──commit──▶ previous ──doom──▶ retired ──proof──▶ Revoked
//!     └─▶ undone                            (in grace)         (marker deleted)
//! ```

mod books;
mod conditions;
pub mod evidence;
mod fold;
mod grace;
mod intent;
mod issue;
pub mod ledger;
mod memory;
mod notice;
mod object;
mod observed;
mod plan;
pub mod preflight;
mod problem;
mod proof;
mod recovery;
mod requests;
mod restore;
pub mod rights;
pub mod schedule;
mod step;
mod summary;
mod targets;
pub mod warnings;
pub mod webhook;

#[cfg(test)]
mod tests;

pub use fold::Stale;
pub use intent::Intent;
pub use issue::MintRequest;
pub use ledger::Ledger;
pub use memory::Memory;
pub use notice::Notice;
pub use object::Rotation;
pub use observed::{Found, Observed, Settings, Sighting};
pub use plan::plan;
pub use problem::{Fault, Problem, Reason};
pub use step::{Reply, Step};
pub use summary::summarize;
pub use targets::TargetView;

pub type Time = chrono::DateTime<chrono::Utc>;

/// A time as it stands in messages.
pub fn stamp(time: Time) -> String {
    time.to_rfc3339_opts(chrono::SecondsFormat::Secs, true)
}
