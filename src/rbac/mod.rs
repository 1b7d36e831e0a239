//! The rights that a rotation needs, the roles that grant them, and how much an account may do. Pure.

mod principal;
pub mod privilege;
pub mod rights;
pub mod roles;

pub use principal::Principal;
