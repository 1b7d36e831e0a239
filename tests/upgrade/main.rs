//! What the last release stored and offered goes on working.
