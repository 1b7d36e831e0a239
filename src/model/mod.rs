//! A cluster in memory, on which the production plan, cache and order of reads run.
//!
//! The [`Server`] knows Kubernetes and nothing of rotations. An [`Operator`] is the controller's loop, cut
//! at each [`Call`]. The [`Witness`] sees every call and knows the promises. A [`World`] holds the three.
//! A test steers one by hand in a [`scenario`], or has [`search`] try every short history.

#![allow(clippy::type_complexity, reason = "a table reads best with its type in place")]

mod call;
mod event;
mod hubs;
mod operator;
mod remote;
mod scenario;
mod search;
mod server;
mod shared;
mod tests;
mod witness;
mod world;

use self::{
    call::{Call, CallKind},
    event::Event,
    operator::Operator,
    server::{Server, start, token},
    witness::{Violation, Witness},
    world::World,
};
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

fn rotation_key() -> ObjectKey {
    key("deployer")
}

/// An object in the rotation's namespace, or in another as `<namespace>/<name>`.
fn key(name: &str) -> ObjectKey {
    ObjectKey::parse(name).unwrap_or_else(|| ObjectKey::new("ci", name))
}

fn is_slot(key: &ObjectKey) -> bool {
    key.name.contains("-slot-")
}

const TARGET: &str = "deployer-token";
const LEDGER: &str = "deployer-ledger";
const SLOT_A: &str = "deployer-slot-a";
const SLOT_B: &str = "deployer-slot-b";
