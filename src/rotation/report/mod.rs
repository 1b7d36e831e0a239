//! What the operator says of a rotation: its status, and its Events.

mod conditions;
mod events;
pub mod pods;
mod status;
pub mod warnings;
pub mod windows;

pub use events::{
    RotationEvent, abandoned, describe, new_acts, new_answers, on_deletion, take_events, unproven,
};
pub use status::status;

use chrono::SubsecRound;

use crate::api::RetiredToken;

/// The most bytes in a message of the status.
const MAX_MESSAGE: usize = 8192;

/// A record as it stands in the status and the log.
pub fn in_whole_seconds(record: &RetiredToken) -> RetiredToken {
    let mut record = record.clone();
    let evidence = &mut record.evidence;
    for time in [&mut evidence.marker_deleted_at, &mut evidence.last_accepted_at, &mut evidence.rejected_at] {
        *time = time.map(|time| time.trunc_subsecs(0));
    }
    record
}
