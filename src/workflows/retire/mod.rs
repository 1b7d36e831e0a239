//! Ends legacy tokens: for a while by disabling them, or for good, with a proof and where possible a tombstone.
//!
//! A retired token is kept only in memory, so a run that is interrupted after the deletion loses it. The next run
//! still makes the tombstone, and says `Unconfirmed`.

mod kill;
mod plan;
mod replace;
mod result;
mod run;
mod switch;

pub use plan::{Plan, check_one};
pub use result::SecretResult;
pub use run::{Retired, retire_one};
pub use switch::Switch;
