//! A remote rotation together with what its RemoteCluster says.

use super::{
    issuer::{Issuer, RemoteIssuer},
    remote::Link,
    rotation::Rotation,
};
use crate::{
    api::names,
    evidence::is_open,
    rotation::{
        ledger::Origin,
        problem::{Problem, Reason},
    },
};

impl Rotation {
    /// The copy of a remote rotation to work with. It may be linked again.
    pub fn linked(&self, link: Link) -> Self {
        let mut linked = self.clone();
        let Some(named) = self.named_remote().cloned() else { return linked };
        let key = self.key();
        let mut targets = self.spec.iter().flat_map(|spec| &spec.targets);
        let renews_credential = key.namespace == link.credential.namespace
            && (key.name == names::credential_rotation_name(&named.cluster)
                || targets.any(|(target, _)| *target == link.credential));

        let is_deleted = self.is_deleted || self.is_deletion_deferred();
        let is_deletion_deferred =
            is_deleted && renews_credential && link.other_users > 0 && self.has_finalizer();
        linked.is_deleted = is_deleted && !is_deletion_deferred;

        if let Ok(spec) = &mut linked.spec {
            spec.feeds_hub = renews_credential;
            spec.ends_at = self.asked_end.filter(|_| !renews_credential);
        }
        linked.owner.is_referenced = !renews_credential;
        linked.owner.name_on_remote = named.names(key, &link.hub).signature();
        linked.issuer =
            Issuer::Remote(Box::new(RemoteIssuer { named, link, renews_credential, is_deletion_deferred }));
        linked
    }

    /// The copy to work with while its RemoteCluster cannot be read, or another rotation has its slots.
    pub fn unavailable_because(&self, problem: Problem) -> Self {
        let wanted = self.named_remote().cloned().map(Box::new);
        Self { issuer: Issuer::Unavailable { wanted, problem: Some(Box::new(problem)) }, ..self.clone() }
    }

    /// Whether its RemoteCluster and the hub's credential must stay for it. Anyone can name a cluster, so one
    /// whose namespace may not use the cluster counts only while it has tokens from there.
    pub fn needs_its_cluster(&self, may_use_it: bool) -> bool {
        let status = &self.status;
        let has_tokens =
            status.current.is_some() || status.previous.is_some() || status.history.iter().any(is_open);
        !self.is_released() && (may_use_it || has_tokens)
    }

    pub fn renews_credential(&self) -> bool {
        matches!(&self.issuer, Issuer::Remote(remote) if remote.renews_credential)
    }

    pub fn is_deletion_deferred(&self) -> bool {
        matches!(&self.issuer, Issuer::Remote(remote) if remote.is_deletion_deferred)
    }

    /// Where its tokens now come from, or why that cluster cannot be used. A local rotation has no origin.
    pub fn origin(&self) -> Result<Option<Origin>, Problem> {
        match &self.issuer {
            Issuer::Local => Ok(None),
            Issuer::Remote(remote) => {
                let Link { reach, hub, .. } = &remote.link;
                Ok(Some(Origin { cluster_id: Some(reach.clone()?), hub: Some(hub.clone()) }))
            }
            Issuer::Unavailable { problem: Some(problem), .. } => Err(Problem::clone(problem)),
            Issuer::Unavailable { wanted: None, .. } => {
                Err(Reason::InvalidSpec.because("spec.remote names no valid cluster and namespace"))
            }
            Issuer::Unavailable { wanted: Some(wanted), .. } => Err(Reason::RemoteClusterNotFound
                .because(format!("there is no RemoteCluster {}", wanted.cluster))
                .with_hint(format!("have an administrator run `tokenrotor cluster add {}`", wanted.cluster))),
        }
    }

    /// Why its remote cluster cannot be used.
    pub fn cut_off_by(&self) -> Option<Problem> {
        self.origin().err()
    }

    pub fn why_not_to_revoke(&self) -> Option<String> {
        Some(self.named_remote().filter(|_| self.renews_credential())?.why_its_credential_is_spared())
    }

    /// Why the hub mints nothing for it. Its tokens are still revoked.
    pub fn refused_by_the_hub(&self) -> Option<Problem> {
        let cluster = &self.named_remote()?.cluster;
        if let Some(refusal) = self.link()?.refusal(cluster, &self.key().namespace) {
            return Some(refusal);
        }
        (self.renews_credential() && self.spec.as_ref().is_ok_and(|spec| spec.has_own_audience())).then(
            || {
                Reason::InvalidSpec.because("spec.audiences").with_hint(format!(
                    "remove it, since this token is the hub's credential for the API server of {cluster}"
                ))
            },
        )
    }
}
