//! A module per command, each with its `Args` and its `run`.

pub mod ack;
pub mod cluster;
pub mod create;
pub mod exec;
pub mod extend;
pub mod history;
pub mod inspect;
pub mod legacy;
pub mod manifests;
pub mod preflight;
pub mod rbac;
pub mod report;
pub mod request;
pub mod revoke;
pub mod status;
pub mod suspend;
pub mod sync;
pub mod token;
pub mod usage;
pub mod verify;
