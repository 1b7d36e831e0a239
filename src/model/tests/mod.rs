//! The plan against the model: by example, by random histories, and by exhaustive search.

mod mutation;

mod doubts;
mod end;
mod evidence;
mod extend;
mod forgery;
mod histories;
mod issue;
mod ledger;
mod model_check;
mod pauses;
mod pods;
mod proof;
mod remote;
mod repair;
mod requests;
mod restores;
mod schedule;
mod spec;
mod status;
mod targets;
mod warnings;
mod windows;
