//! The I/O: a file per job, and no decisions. Every call goes through [`client`], to the API server in
//! the process's own configuration or to that of a RemoteCluster.

mod access;
mod accounts;
mod client;
mod clock;
mod connection;
mod endpoints;
mod events;
mod home;
mod issuer;
mod kubeconfig;
mod leases;
mod legacy;
mod lists;
mod markers;
mod mint;
mod objects;
mod policies;
mod push_secrets;
mod remote;
mod remote_clusters;
mod reviewer;
mod roles;
mod rotations;
mod secrets;
mod steps;
mod watch;
mod webhooks;
mod workloads;

pub use access::Subject;
pub use client::Cluster;
pub use clock::Clock;
pub use connection::Connection;
pub use endpoints::{PublicEndpoint, read_ca};
pub use home::Home;
pub use issuer::Issuer;
pub use leases::Lease;
pub use markers::has_marker_label;
pub use objects::ObjectRef;
pub use policies::PolicyBinding;
pub use remote::{HubCredential, RemoteServer};
pub use rotations::{API_VERSION, missing_crd};
pub use steps::StepRunner;
pub use watch::{Change, Collection, Watch};
pub use workloads::{Reference, Via, Workload, WorkloadKind};
