//! The rules for saying that a token is dead. The operator and every command use these, and no others.
//!
//! 1. A marker is known by its name and UID, never by metadata that others can edit: [`SlotState`].
//! 2. A rejection counts only on a route that has accepted a live token, its control: [`Review`].
//! 3. An acceptance counts only as the token's own ServiceAccount: [`Answer`].
//! 4. Waits are measured on one monotonic clock, and a jump of the time is a doubt: [`Proof`].
//! 5. There is no proof without a probe: [`is_proven`].
//! 6. The caller says what a proof does not cover, such as the account's legacy tokens.

mod marker;
mod proof;
mod review;

pub use marker::{Marker, SlotState, Slots, marker_uid};
pub use proof::{LEEWAY, Proof, is_open, is_proven};
pub use review::{Answer, Credential, Identity, Question, Review, Verdict};
