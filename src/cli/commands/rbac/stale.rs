//! `tokenrotor rbac --stale`: the grants whose rotation is gone. Each still gives the right to mint.

use std::collections::{BTreeMap, BTreeSet};

use serde::Deserialize;
use serde_json::{Value, json};

use crate::{
    api::{
        RemoteCluster,
        names::{self, ObjectKey},
    },
    cli::{output::Terminal, remote::RemoteAccess, session::Globals},
    cluster::{API_VERSION, Cluster},
    hub::{self, HubAccount},
    json::without_nulls,
    rbac::roles::{ATTEST_PREFIX, HOME_PREFIX, RBAC, remote_prefix, role_name},
    workflows::{ClusterHandle, Error},
};

#[derive(Deserialize)]
struct Object {
    metadata: Metadata,
}

#[derive(Deserialize)]
struct Metadata {
    namespace: Option<String>,
    name: String,
}

/// Enough of each role and binding for `kubectl delete -f -`.
pub async fn find(globals: &Globals, access: &RemoteAccess, on_remote: bool) -> Result<Vec<Value>, Error> {
    let session = globals.connect().await?;
    let remote = if on_remote { Some(connect(globals, access, session.handle()).await?) } else { None };
    let (handle, prefixes) = match &remote {
        Some((cluster, prefixes)) => (ClusterHandle::remote(cluster, &Terminal), prefixes.clone()),
        None => (session.handle(), vec![HOME_PREFIX.to_owned(), ATTEST_PREFIX.to_owned()]),
    };
    let scope = globals.namespace()?;
    let kinds = ["RoleBinding", "Role", "ClusterRoleBinding", "ClusterRole"];
    let (api_version, mut stale) = (format!("{RBAC}/v1"), Vec::new());
    let mut rotations: BTreeMap<String, BTreeSet<ObjectKey>> = BTreeMap::new();
    for kind in kinds.into_iter().filter(|kind| scope.is_none() || !kind.starts_with("Cluster")) {
        for Object { metadata: Metadata { namespace, name } } in
            handle.list(&api_version, kind, scope).await?
        {
            let Some((prefix, home)) =
                prefixes.iter().find_map(|prefix| Some((prefix, home_of(&name, prefix)?)))
            else {
                continue;
            };
            if !rotations.contains_key(home) {
                rotations.insert(home.to_owned(), rotations_in(session.handle(), home).await?);
            }
            if rotations[home].iter().all(|key| role_name(prefix, key) != name) {
                let metadata = without_nulls(json!({"name": name, "namespace": namespace}));
                stale.push(json!({"apiVersion": api_version, "kind": kind, "metadata": metadata}));
            }
        }
    }
    Ok(stale)
}

/// The remote cluster, and the prefixes of this hub's grants there.
async fn connect(
    globals: &Globals,
    access: &RemoteAccess,
    hub: ClusterHandle<'_>,
) -> Result<(Cluster, Vec<String>), Error> {
    let remote = (access.identify(globals).await?)
        .ok_or_else(|| Error::wrong_call("--stale --on-remote reads the remote: pass --remote-context"))?;
    let clusters: Vec<RemoteCluster> = hub.list(API_VERSION, "RemoteCluster", None).await?;
    let known = clusters.iter().filter(|cluster| hub::is_same_cluster(cluster.recorded_id(), &remote.id));
    let mut prefixes = Vec::new();
    for cluster in known {
        let account = HubAccount::new(Some(&cluster.spec.hub), hub.id().await?);
        let stored = account.read(ClusterHandle::remote(&remote.cluster, &Terminal)).await?;
        if let Some(other) = stored.as_ref().and_then(|stored| account.other_hub(stored)) {
            return Err(Error::failed(format!(
                "{} on the remote belongs to another hub, with the ID {other}: run this there",
                account.object_ref()
            )));
        }
        prefixes.push(remote_prefix(account.name()));
    }
    if prefixes.is_empty() {
        return Err(Error::failed(format!(
            "{hub} has no RemoteCluster that has reached {}: run `tokenrotor cluster list` to see those that it has",
            remote.cluster.url()
        )));
    }
    Ok((remote.cluster, prefixes))
}

/// The namespace of the rotation that a role is named for. The rotation's own name may be shortened.
fn home_of<'a>(role: &'a str, prefix: &str) -> Option<&'a str> {
    let (namespace, name) = role.strip_prefix(prefix)?.strip_prefix(':')?.split_once(':')?;
    (names::is_namespace(namespace) && names::is_name(name)).then_some(namespace)
}

async fn rotations_in(home: ClusterHandle<'_>, namespace: &str) -> Result<BTreeSet<ObjectKey>, Error> {
    match home.cluster.list_objects::<Object>(API_VERSION, "TokenRotation", Some(namespace)).await {
        Ok(list) => {
            Ok(list.into_iter().map(|object| ObjectKey::new(namespace, object.metadata.name)).collect())
        }
        Err(fault) if fault.is_not_found() && matches!(home.cluster.has_crd().await, Ok(false)) => {
            Ok(BTreeSet::new())
        }
        Err(fault) => Err(home.cannot(format!("list the rotations of {namespace}"))(fault)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_name_that_rbac_could_have_printed_is_a_grant() {
        let longest = role_name(HOME_PREFIX, &ObjectKey::new("ci", "a".repeat(253)));
        for role in ["tokenrotor:ci:deployer", &longest] {
            assert_eq!(home_of(role, HOME_PREFIX), Some("ci"));
        }
        for role in ["tokenrotor", "tokenrotor:view", "tokenrotor:a:b:c", "tokenrotor-hub:ops:ci:deployer"] {
            assert_eq!(home_of(role, HOME_PREFIX), None, "{role}");
        }
    }
}
