//! The planner against a cluster in memory: by example, by random histories, and by exhaustive search.

mod lab;
mod model;
mod mutation;
mod search;

mod forgery;
mod histories;
mod issue;
mod ledger;
mod pauses;
mod proof;
mod repair;
mod requests;
mod schedule;
mod spec;
mod status;
mod targets;
