//! The rules between a hub and its remote clusters. Pure.

mod access;
mod account;
pub mod address;
pub mod forget;
mod identity;
pub mod join;
pub mod leave;
mod refusal;
mod remote;
pub mod set;
pub mod source;
mod summary;
#[cfg(test)]
pub mod testing;
mod validation;

pub use access::may_use;
pub use account::{HubAccount, parse_hub_name};
pub use identity::{IdMismatch, check_id, id_at, is_same_cluster};
pub use refusal::{Purpose, Refusal};
pub use remote::ReachedRemote;
