//! Finds legacy tokens, their rights and their users, and moves those users to a rotation.
//!
//! No token is sent to the API server while its Secret holds it: the server would record that as a use.

mod accounts;
pub mod concerns;
pub mod contexts;
pub mod list;
pub mod migrate;
mod rights;
pub mod selection;
pub mod users;

pub use accounts::{LegacyTokens, command, consult_account};
