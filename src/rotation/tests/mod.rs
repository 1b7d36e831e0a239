//! The planner against a cluster in memory.

mod lab;
mod model;
mod search;
