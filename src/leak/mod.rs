//! What a token that was found is, and what kills it. No I/O and no clock.
//!
//! Two clusters can have the same names, and claims can be forged. So a token is placed only by its credential ID
//! and by UIDs, and is acted on only if it equals the stored token or the API server accepts it.

mod action;
mod advice;
mod bound;
mod class;
mod found;
mod named;
mod place;

pub use action::{Action, RetireCheck};
pub use advice::{claimed, claimed_account};
pub use bound::{BoundKind, BoundTo, Presence, account, account_uid, has_valid_names};
pub use class::{Facts, TokenClass};
pub use found::{ClusterRef, FoundToken, Probe, Side};
pub use named::NamedToken;
pub use place::{Place, Role, named_by_marker};
