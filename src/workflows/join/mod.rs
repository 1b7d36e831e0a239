//! Lets a hub rotate the tokens of another cluster, mends its credential, or adopts the cluster after a restore.
//!
//! [`Join::prepare`] changes nothing, and every step of [`Join::run`] can be repeated.

mod adoption;
mod connect;
mod credential;
mod declared;
mod gateway;
mod prepare;
mod run;

pub use adoption::{Slots, Strays};
pub use declared::Declared;
pub use prepare::Join;
pub use run::{JoinOutcome, Joined};
