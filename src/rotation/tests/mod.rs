//! The planner against a cluster in memory: by example, by random histories, and by exhaustive search.

#![allow(clippy::type_complexity, reason = "a table reads best with its type in place")]

mod lab;
mod model;
mod mutation;
mod search;

mod evidence;
mod forgery;
mod histories;
mod issue;
mod ledger;
mod model_check;
mod pauses;
mod proof;
mod repair;
mod requests;
mod schedule;
mod spec;
mod status;
mod targets;
mod warnings;
