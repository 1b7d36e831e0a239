//! The cluster that the caller takes for a remote.

use super::{
    identity::{IdMismatch, check_id},
    refusal::{Purpose, Refusal},
};
use crate::api::RemoteCluster;

#[derive(Clone, Debug)]
pub struct ReachedRemote {
    /// As in `the remote https://k8s.example.com`.
    pub label: String,
    pub id: String,
}

impl ReachedRemote {
    /// Refuses if the RemoteCluster records another cluster's ID. Until the operator records one, any passes.
    pub fn must_be(&self, stored: Option<&RemoteCluster>, purpose: Purpose) -> Result<(), Refusal> {
        let Some(stored) = stored else { return Ok(()) };
        match check_id(stored.recorded_id(), &self.id) {
            Ok(()) | Err(IdMismatch::Unrecorded) => Ok(()),
            Err(IdMismatch::Different { recorded }) => Err(Refusal::OtherCluster {
                remote: self.label.clone(),
                name: kube::ResourceExt::name_any(stored),
                id: self.id.clone(),
                recorded: recorded.to_owned(),
                purpose,
            }),
        }
    }
}
