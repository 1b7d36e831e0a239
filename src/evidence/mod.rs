//! The rules for killing a token, and for saying that it is dead. The operator and every command use these,
//! and no others. `docs/how-it-works.md` lists them all, with the places of the few that are not here.
//!
//! - A marker is known by its name and UID, never by metadata that others can edit: [`SlotState`].
//! - A marker that the ledger does not name may carry a live token, unless it says otherwise: [`Note`].
//! - A rejection counts only with a TokenReview or a fresh control: [`Review`].
//! - An acceptance counts only as the token's own ServiceAccount: [`Answer`].
//! - Waits are measured on one monotonic clock, and a held marker's leeway is waited out: [`Proof`].
//! - There is no proof without a probe: [`is_proven`].
//! - What was revoked is remembered until it expires: [`Memory`].

mod exec_marker;
mod marker;
mod memory;
mod note;
mod proof;
mod review;

pub use exec_marker::ExecMarker;
pub use marker::{Marker, SlotState, Slots, marker_uid};
pub use memory::Memory;
pub use note::Note;
pub use proof::{LEEWAY, Proof, is_open, is_proven};
pub use review::{Answer, Control, Credential, Identity, Question, Review, Verdict};
