//! What the commands say of a token is what they saw.
