//! Finds out whether the cluster that answers is the RemoteCluster's, and is still this hub's to write to.

use kube::ResourceExt;

use super::Remote;
use crate::{
    api::{
        RemoteCluster, TokenRotation,
        names::{HUBS_NAMESPACE, ObjectKey},
    },
    cluster::{Cluster, Collection},
    controller::Context,
    fault::{Fault, FaultKind},
    hub::{self, IdMismatch},
    rotation::{Problem, Reason, Rotation},
};

/// The cluster's ID, read now and found to be the recorded one. A failure has the cluster checked.
pub async fn confirm(context: &Context, remote: &Remote) -> Result<String, Problem> {
    let (server, object) = remote.usable()?;
    let id = identify(context, &object, &server.issuer.cluster).await;
    id.and_then(|id| require_record(context, &object).map(|()| id)).inspect_err(|_| remote.recheck())
}

/// The cluster's ID, if no other is recorded.
pub(super) async fn identify(
    context: &Context,
    object: &RemoteCluster,
    cluster: &Cluster,
) -> Result<String, Problem> {
    let (name, hub) = (object.name_any(), &object.spec.hub);
    let (id, joined_hub) = tokio::join!(cluster.id(), cluster.recorded_hub_id(hub));
    let id = id.map_err(|fault| explain(&name, &fault))?;
    if let Err(IdMismatch::Different { recorded }) = hub::check_id(object.recorded_id(), &id) {
        return Err(Reason::ClusterChanged
            .because(format!(
                "cluster {name} has the ID {recorded}, but one with the ID {id} answers at {}",
                cluster.url()
            ))
            .with_hint(format!(
                "correct the address, or if the cluster was rebuilt, run `tokenrotor cluster add {name} \
                 --replace`"
            )));
    }
    let Some(joined_hub) = joined_hub.map_err(|fault| explain(&name, &fault))? else { return Ok(id) };
    let own = context.remotes.hub_id(&context.home.cluster).await.map_err(|fault| {
        let message = format!("cannot tell whether this is the hub that cluster {name} has joined: {fault}");
        Reason::of_unread(&fault).because(message)
    })?;
    if joined_hub == own {
        return Ok(id);
    }
    Err(Reason::HubChanged
        .because(format!(
            "on cluster {name}, ServiceAccount {} belongs to the hub with the ID {joined_hub}, and this \
             one has {own}",
            ObjectKey::new(HUBS_NAMESPACE, hub)
        ))
        .with_hint(format!(
            "if this hub was rebuilt and is to take its place, run `tokenrotor cluster adopt {name}`"
        )))
}

/// Without a recorded ID, nothing would tell the next cluster at that address from this one.
pub(super) fn require_record(context: &Context, object: &RemoteCluster) -> Result<(), Problem> {
    object.recorded_id().map(drop).ok_or_else(|| {
        Reason::Unreachable.because(format!(
            "RemoteCluster {} has no status.clusterID yet: the operator that serves the namespace {} records it",
            object.name_any(),
            context.remotes.credential_namespace,
        ))
    })
}

pub(super) fn explain(cluster: &str, fault: &Fault) -> Problem {
    let (reason, hint) = match fault.status {
        None if fault.kind == FaultKind::Untrusted => {
            (Reason::Untrusted, Some("check the RemoteCluster's certificateAuthority and tlsServerName"))
        }
        Some(401) => (
            Reason::Unauthorized,
            Some(
                "it refuses the hub's credential: run `tokenrotor cluster add` again, or `cluster adopt` if this hub was restored; \
                 if a gateway there refuses ServiceAccounts, pass --server with the API server's own address",
            ),
        ),
        Some(403) => (Reason::Unauthorized, Some("run `tokenrotor cluster add` again, which grants that")),
        Some(300..=399) => {
            (Reason::Unreachable, Some("no redirect is followed: check the RemoteCluster's server"))
        }
        Some(429) => (Reason::Throttled, None),
        _ if fault.kind == FaultKind::Intercepted(404) => {
            (Reason::Unreachable, Some("no Kubernetes API is there: check the RemoteCluster's server"))
        }
        _ => (Reason::Unreachable, None),
    };
    Problem { reason, cause: format!("cluster {cluster}: {fault}"), hint: hint.map(str::to_owned) }
}

/// How many rotations other than `except` need the cluster, by a new list. The store will not do for a
/// decision that none is left: it may be incomplete, and lacks the namespaces of other shards.
pub(super) async fn count_rotations(
    context: &Context,
    cluster: &str,
    except: Option<&ObjectKey>,
) -> Result<usize, Fault> {
    let needs_it = context.remotes.is_needed_by(cluster);
    let count_in = async |namespace: Option<&str>| {
        let mut count = 0;
        let take = |rotation: Rotation| {
            let is_named = rotation.named_remote().is_some_and(|issuer| issuer.cluster == cluster);
            count += usize::from(is_named && needs_it(&rotation) && Some(rotation.key()) != except);
        };
        context.home.cluster.list_each(&Collection::of::<TokenRotation>(namespace), take).await?;
        Ok::<_, Fault>(count)
    };
    match count_in(None).await {
        Err(fault) if fault.is_forbidden() && context.remotes.is_shard() => {}
        everywhere => return everywhere,
    }
    let mut count = 0;
    for scope in &context.remotes.scopes {
        count += count_in(scope.as_deref()).await?;
    }
    Ok(count)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cluster_is_untrusted_by_the_kind_of_its_fault_and_not_by_the_text() {
        let reworded = Fault { kind: FaultKind::Untrusted, ..Fault::unanswered("bad chain") };
        assert_eq!(explain("edge", &reworded).reason, Reason::Untrusted);
        let quoted = Fault::intercepted(403, "upstream: invalid peer certificate");
        assert_eq!(explain("edge", &quoted).reason, Reason::Unreachable);
    }
}
