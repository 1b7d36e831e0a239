//! What two logs say about tokens. No I/O and no clock: each is fed line by line, in any order.
//!
//! The API server's audit log says who used a token: see [`usage`]. The operator's log says when each was
//! issued, retired and proven dead: see [`trail`].

mod event;
mod record;
pub mod trail;
pub mod usage;

pub use event::Event;
pub use record::{Line, Record};

use crate::time::Time;

/// The target of the operator's records. It is part of the interface.
pub const TARGET: &str = "tokenrotor::audit";

/// From the earliest to the latest of some times.
#[derive(Clone, Copy, Debug, Default, Eq, PartialEq, serde::Serialize)]
pub struct Span {
    pub from: Option<Time>,
    pub to: Option<Time>,
}

impl Span {
    fn extend(&mut self, time: Time) {
        self.from = Some(self.from.map_or(time, |from| from.min(time)));
        self.to = self.to.max(Some(time));
    }
}

/// Splits a line before its JSON. `kubectl logs --prefix --timestamps` and container runtimes write text there.
fn split_prefix(line: &[u8]) -> (&[u8], &[u8]) {
    line.split_at(line.iter().position(|&byte| byte == b'{').unwrap_or(line.len()))
}
