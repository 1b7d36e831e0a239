//! What must hold before a token is minted, and before its predecessor's grace starts.

pub mod confirmation;
pub mod pods;
pub mod preflight;
pub mod webhook;
