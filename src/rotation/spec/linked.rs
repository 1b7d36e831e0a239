//! A remote rotation together with what its RemoteCluster says.

use super::{remote::Link, rotation::Rotation};
use crate::{
    api::names::{self, RotationNames},
    evidence::is_open,
    rotation::problem::{Problem, Reason},
};

impl Rotation {
    /// The copy of a remote rotation to work with. It may be linked again.
    pub fn linked(&self, link: Link) -> Self {
        let mut linked = self.clone();
        let Some(remote) = &mut linked.remote else { return linked };
        let key = self.key();
        let mut targets = self.spec.iter().flat_map(|spec| &spec.targets);
        remote.is_feeding = key.namespace == link.credential.namespace
            && (key.name == names::feeding_rotation(&remote.cluster)
                || targets.any(|(target, _)| *target == link.credential));

        let is_deleted = self.is_deleted || remote.is_deletion_deferred;
        remote.is_deletion_deferred =
            is_deleted && remote.is_feeding && link.other_users > 0 && self.has_finalizer();
        linked.is_deleted = is_deleted && !remote.is_deletion_deferred;

        linked.spec.iter_mut().for_each(|spec| spec.feeds_hub = remote.is_feeding);
        linked.owner.is_referenced = !remote.is_feeding;
        linked.owner.name_on_remote =
            Some(RotationNames::remote(key, &link.hub, &remote.namespace).consent());
        remote.link = Some(link);
        linked
    }

    /// Whether its RemoteCluster and the hub's credential must stay for it. Anyone can name a cluster, so one
    /// whose namespace may not use the cluster counts only while it has tokens from there.
    pub fn needs_its_cluster(&self, may_use_it: bool) -> bool {
        let status = &self.status;
        let has_tokens =
            status.current.is_some() || status.previous.is_some() || status.history.iter().any(is_open);
        !self.is_released() && (may_use_it || has_tokens)
    }

    pub fn link(&self) -> Option<&Link> {
        self.remote.as_ref()?.link.as_ref()
    }

    pub fn is_feeding(&self) -> bool {
        self.remote.as_ref().is_some_and(|remote| remote.is_feeding)
    }

    /// It is remote, and its RemoteCluster is not known. Nor then are the names of its markers.
    pub fn lacks_its_link(&self) -> bool {
        self.names().hub == Some("")
    }

    /// Why its remote cluster cannot be used.
    pub fn cut_off_by(&self) -> Option<Problem> {
        self.remote.as_ref()?.origin().err()
    }

    pub fn why_not_to_revoke(&self) -> Option<String> {
        Some(self.remote.as_ref().filter(|remote| remote.is_feeding)?.why_its_credential_is_spared())
    }

    /// Why the hub mints nothing for it. Its tokens are still revoked.
    pub fn refused_by_the_hub(&self) -> Option<Problem> {
        let cluster = &self.remote.as_ref()?.cluster;
        if let Some(refusal) = self.link()?.refusal(cluster, &self.key().namespace) {
            return Some(refusal);
        }
        (self.is_feeding() && self.spec.as_ref().is_ok_and(|spec| spec.has_own_audience())).then(|| {
            Reason::InvalidSpec.because("spec.audiences").with_hint(format!(
                "remove it, since this token is the hub's credential for the API server of {cluster}"
            ))
        })
    }
}
