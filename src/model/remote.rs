//! The other cluster of a remote rotation. Its markers share the hub's store, under names of their own.

use super::Call;
use crate::{
    api::{RemoteCluster, RemoteClusterSpec},
    controller::reads::Read,
    rotation::{Reason, Step, spec::remote::Link},
};

pub const CLUSTER: &str = "prod";
pub const HUB: &str = "ops";

#[derive(Clone, Debug, Default, Hash)]
pub struct OtherCluster {
    /// Why the operator cannot use it.
    pub outage: Option<Reason>,
    /// How often another cluster has taken its place.
    pub swaps: u32,
    /// Its RemoteCluster is deleted.
    pub is_missing: bool,
    pub is_closed_to_the_namespace: bool,
    pub is_removal_forced: bool,
    /// The rotation is in the operator's namespace, and its target is the hub's credential.
    pub is_renewed_by_the_rotation: bool,
    pub other_rotations: usize,
}

impl OtherCluster {
    pub fn link(&self) -> Link {
        let mut spec = RemoteClusterSpec::new("https://prod.example.com", super::TARGET, HUB);
        spec.namespaces.extend((!self.is_closed_to_the_namespace).then(|| "ci".to_owned()));
        let reach = match self.outage {
            Some(reason) => Err(reason.because(format!("{CLUSTER} is {reason}"))),
            None => Ok(format!("cluster-{}", self.swaps)),
        };
        let namespace = if self.is_renewed_by_the_rotation { "ci" } else { "tokenrotor-system" };
        let mut link = Link::new(&RemoteCluster::new(CLUSTER, spec), namespace, reach, self.other_rotations);
        link.is_removal_forced = self.is_removal_forced;
        link
    }

    pub fn misses(&self, call: &Call) -> bool {
        let is_its_step = call.step().is_some_and(Step::calls_the_issuer);
        self.outage.is_some() && (matches!(call, Call::Read(Read::Marker(..))) || is_its_step)
    }
}
