//! Rotates ServiceAccount tokens, revokes the old ones and records the proof.

#[cfg(any(feature = "operator", feature = "verify"))]
mod token;

#[cfg(test)]
mod testing;
