//! What a person asks of rotations, and what came of it for each.

mod batch;
mod edits;
mod follow_up;
mod result;
mod tracking;

pub use batch::{Batch, GraceEnd};
pub use edits::{acknowledge, set_suspended};
pub use follow_up::{OPEN_WATCHES, add_follow_up, how_it_refreshes};
pub use result::{Detail, RequestState, RotationResult};
