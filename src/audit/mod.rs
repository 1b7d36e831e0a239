//! What two logs say about tokens. No I/O and no clock: each is fed line by line, in any order.
//!
//! The API server's audit log says who used a token: see [`usage`]. The operator's log says when each was
//! issued, retired and proven dead: see [`trail`].

mod event;
mod prefix;
mod record;
mod span;
pub mod trail;
pub mod usage;
pub mod usage_report;

pub use record::{Line, TARGET};
pub use span::Span;
