//! Rotates ServiceAccount tokens, revokes the old ones and records the proof.
//!
//! As a library, this crate has two parts, each behind the cargo feature of its name: `api`, the
//! `TokenRotation` types, and `verify`, which authenticates the callers of an admission webhook. The
//! rest is the operator's, and private.

#[cfg(feature = "api")]
pub mod api;
#[cfg(feature = "verify")]
pub mod verify;

// Each of these imports only from those below it.
#[cfg(all(test, feature = "operator"))]
mod model;

#[cfg(feature = "operator")]
mod cli;

#[cfg(feature = "operator")]
mod controller;

#[cfg(feature = "operator")]
mod workflows;

#[cfg(feature = "operator")]
mod cluster;

#[cfg(feature = "operator")]
mod sync;

#[cfg(feature = "operator")]
mod audit;

#[cfg(feature = "operator")]
mod leak;

#[cfg(feature = "operator")]
mod legacy;

#[cfg(feature = "operator")]
mod rotation;

#[cfg(feature = "operator")]
mod hub;

#[cfg(feature = "operator")]
mod rbac;

#[cfg(feature = "operator")]
mod evidence;

#[cfg(feature = "operator")]
mod fault;

#[cfg(feature = "operator")]
mod delivery;

#[cfg(feature = "operator")]
mod workload;

#[cfg(feature = "operator")]
mod consent;

#[cfg(feature = "verify")]
mod token;

#[cfg(feature = "operator")]
mod unpack;

#[cfg(feature = "operator")]
mod stored;

#[cfg(feature = "operator")]
mod text;

#[cfg(feature = "operator")]
mod time;

#[cfg(feature = "operator")]
mod url;

#[cfg(feature = "operator")]
mod json;

#[cfg(test)]
mod testing;

#[cfg(feature = "operator")]
#[doc(hidden)]
pub use cli::main;
