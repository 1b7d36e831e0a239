//! Gives a remote rotation what one reconcile must know of its cluster.

use std::sync::Arc;

use super::{
    Lookup,
    contact::{confirm, count_rotations},
};
use crate::{
    cluster::Issuer,
    controller::Context,
    fault::Fault,
    rotation::{Rotation, spec::remote::Link},
};

impl Lookup {
    pub fn issuer(&self) -> Option<&Issuer> {
        let Self::Found(remote, _) = self else { return None };
        remote.server.as_ref().ok().map(|server| &server.issuer)
    }

    /// The copy of the rotation to reconcile with. It reads the ID of a cluster that is thought to be in
    /// reach, and fails if that is not the recorded one: the monitor then finds out why.
    pub async fn link(&self, context: &Context, rotation: &Arc<Rotation>) -> Result<Arc<Rotation>, Fault> {
        let Some(name) = rotation.named_remote().map(|remote| &remote.cluster) else {
            return Ok(rotation.clone());
        };
        let (cluster, reach) = match self {
            Self::Pending => return Err(Fault::unanswered(format!("cluster {name} has yet to be checked"))),
            Self::NotFound => return Ok(rotation.clone()),
            Self::Unlistable(problem) => return Ok(Arc::new(rotation.unavailable_because(problem.clone()))),
            Self::Found(remote, seen) => {
                let Some(cluster) = remote.object().whole().cloned() else {
                    let problem = remote.usable().err();
                    return Ok(problem
                        .map_or_else(|| rotation.clone(), |it| Arc::new(rotation.unavailable_because(it))));
                };
                let reach = match &seen.problem {
                    Some(problem) => Err(problem.clone()),
                    None => Ok(confirm(context, remote)
                        .await
                        .map_err(|problem| Fault::unanswered(problem.to_string()))?),
                };
                (cluster, reach)
            }
        };
        let namespace = &context.remotes.credential_namespace;
        let with = |others| rotation.linked(Link::new(&cluster, namespace, reach.clone(), others));
        let linked = with(0);
        if linked.renews_credential() && linked.is_deleted && !linked.is_released() {
            // List the rotations only if the store shows no other user of the credential, since a list is
            // costly.
            let known = context.tracker.count_rotations_of(name).saturating_sub(1);
            let others = match known + context.remotes.count_sharing(&cluster) {
                0 => count_rotations(context, name, Some(rotation.key())).await?,
                others => others,
            };
            return Ok(Arc::new(with(others)));
        }
        Ok(Arc::new(linked))
    }
}
