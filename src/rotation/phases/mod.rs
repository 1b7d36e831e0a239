//! The phases of a rotation. Each is a few functions that return a step, or change the ledger that is about
//! to be written. The plan puts them in order.

pub mod confirm;
pub mod delete;
pub mod deliver;
pub mod end;
pub mod extend;
pub mod grace;
pub mod inspect;
pub mod issue;
pub mod pods;
pub mod preflight;
pub mod proof;
pub mod repair;
pub mod requests;
pub mod revoke;
pub mod rollback;
pub mod save;
pub mod unknown;
