//! The rights that a rotation needs, the roles that grant them, the ways to escalate, and how much an
//! account may do. Pure.

pub mod containment;
pub mod escalation;
mod principal;
pub mod privilege;
pub mod reader;
pub mod rights;
pub mod roles;
mod rules;

pub use principal::Principal;
