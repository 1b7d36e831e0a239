//! What two logs say about tokens. No files and no clock: each log is fed record by record, in any order.
//!
//! The API server's audit log says who used a token: see [`usage`]. The operator's log says when each was
//! issued, retired and proven dead: see [`trail`]. [`reader`] finds the records of both.

mod event;
mod number;
pub mod reader;
mod record;
mod span;
pub mod trail;
pub mod usage;

pub use record::{OperatorLog, Record, TARGET};
pub use span::Span;
