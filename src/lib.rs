//! Rotates ServiceAccount tokens, revokes the old ones and records the proof.

#[cfg(any(feature = "operator", feature = "verify"))]
mod token;
#[cfg(feature = "verify")]
pub mod verify;

#[cfg(test)]
mod testing;
