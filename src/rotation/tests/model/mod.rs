//! A cluster in memory, on which the production planner runs.
//!
//! The [`Server`] knows Kubernetes and nothing of rotations. An [`Operator`] is the controller's loop,
//! cut at each call. The [`Witness`] sees every call and knows the promises. A [`World`] holds the three.

mod event;
mod operator;
mod server;
mod shared;
mod witness;
mod world;

pub use event::Event;
pub use operator::{Call, Operator};
pub use server::{Server, start, token};
pub use witness::{Violation, Witness};
pub use world::World;

use crate::api::names::ObjectKey;

/// A safeguard against a paused operator, which the model can take out to show that it is needed.
#[derive(Clone, Copy, Debug, Eq, Hash, PartialEq)]
pub enum Fence {
    LedgerVersion,
    TargetVersion,
    RotationVersion,
    MarkerUid,
    WriteCounter,
    Handover,
    TargetsBeforeLedger,
    LedgerBeforeMarkers,
}

pub fn rotation_key() -> ObjectKey {
    key("deployer")
}

/// An object in the rotation's namespace, or in another as `<namespace>/<name>`.
pub fn key(name: &str) -> ObjectKey {
    ObjectKey::parse(name).unwrap_or_else(|| ObjectKey::new("ci", name))
}

pub const TARGET: &str = "deployer-token";
pub const LEDGER: &str = "deployer-ledger";
pub const SLOT_A: &str = "deployer-slot-a";
pub const SLOT_B: &str = "deployer-slot-b";
