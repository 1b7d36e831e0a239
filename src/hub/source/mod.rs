//! ClusterSources.
//!
//! A source's [`spec`] says which Secrets hold kubeconfigs, and what each cluster is to [`grant`] the hub. Each
//! RemoteCluster that a source made has a [`record`] of what was applied there. [`next`] compares the two for one
//! cluster, and the [`status`] sums up the clusters.

mod facts;
mod grant;
mod obstacle;
mod plan;
mod record;
mod spec;
mod status;
#[cfg(test)]
mod tests;
mod wanted;

pub use facts::{Done, Facts, Kubeconfig, SourceSecret};
pub use grant::{Grant, for_own_audiences, for_provisioned_hub};
pub use obstacle::{Obstacle, Reason};
pub use plan::{Forgetting, Step, next};
pub use record::{Entry, GrantState, Record};
pub use spec::{Source, ValidSource, maker_of};
pub use status::{Member, status};
pub use wanted::new_cluster;
