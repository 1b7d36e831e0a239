//! The `tokenrotor` binary.

fn main() {}
