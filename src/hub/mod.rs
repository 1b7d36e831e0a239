//! The rules between a hub and its remote clusters. Pure.

mod access;
mod identity;

pub use access::may_use;
pub use identity::{IdMismatch, check_id, is_same_cluster};
