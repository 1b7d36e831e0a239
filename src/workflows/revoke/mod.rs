//! The revocations in which the command does more than make a request.

pub mod direct;
pub mod found;
pub mod named;
mod reachable;
mod requests;
mod revocation;
mod slots;
mod token_result;
mod tokens;

pub use token_result::TokenResult;
