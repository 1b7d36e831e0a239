//! What `tokenrotor rbac` reads from the clusters: which grants are stale, and which hub a remote grant is for.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize, de::DeserializeOwned};

use super::{
    error::Error,
    handle::ClusterHandle,
    remote::{self, CallersRemote},
    session::Session,
};
use crate::{
    api::{
        RemoteCluster,
        names::{ObjectKey, SET_KIND},
    },
    cluster::API_VERSION,
    fault::Fault,
    hub::{self, set::Set},
    rbac::roles::{
        ATTEST_PREFIX, HOME_PREFIX, PODS_PREFIX, RBAC, SET_PODS_PREFIX, SET_PREFIX, home_of, remote_prefix,
        role_name,
    },
    rotation::{Manifest, Rotation},
    text::some_of,
};

#[derive(Deserialize)]
struct Object {
    metadata: Metadata,
}

#[derive(Deserialize, Serialize)]
struct Metadata {
    #[serde(skip_serializing_if = "Option::is_none")]
    namespace: Option<String>,
    name: String,
}

/// Enough of a role or a binding for `kubectl delete -f -`.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct StaleGrant {
    api_version: String,
    kind: &'static str,
    metadata: Metadata,
}

/// The grants whose rotation or set is gone, on `remote` or else at home. Each still gives its rights.
pub async fn stale(session: &Session, remote: Option<&CallersRemote>) -> Result<Vec<StaleGrant>, Error> {
    let (handle, prefixes) = match remote {
        Some(remote) => (
            ClusterHandle::remote(&remote.cluster, &*session.progress),
            prefixes_on(remote, session.handle()).await?,
        ),
        None => (
            session.handle(),
            [HOME_PREFIX, ATTEST_PREFIX, PODS_PREFIX, SET_PREFIX, SET_PODS_PREFIX]
                .map(str::to_owned)
                .to_vec(),
        ),
    };
    let scope = session.is_namespace_chosen.then_some(session.namespace.as_str());
    let kinds = ["RoleBinding", "Role", "ClusterRoleBinding", "ClusterRole"];
    let (api_version, mut stale) = (format!("{RBAC}/v1"), Vec::new());
    let mut owners: BTreeMap<(&String, String), BTreeSet<ObjectKey>> = BTreeMap::new();
    for kind in kinds.into_iter().filter(|kind| scope.is_none() || !kind.starts_with("Cluster")) {
        for Object { metadata: Metadata { namespace, name } } in
            handle.list(&api_version, kind, scope).await?
        {
            let Some((prefix, home)) =
                prefixes.iter().find_map(|prefix| Some((prefix, home_of(&name, prefix)?)))
            else {
                continue;
            };
            let place = (prefix, home.to_owned());
            if !owners.contains_key(&place) {
                owners.insert(
                    place.clone(),
                    owners_in(session.handle(), home, prefix, remote.is_some()).await?,
                );
            }
            if owners[&place].iter().all(|key| role_name(prefix, key) != name) {
                stale.push(StaleGrant {
                    api_version: api_version.clone(),
                    kind,
                    metadata: Metadata { namespace, name },
                });
            }
        }
    }
    Ok(stale)
}

/// The prefixes of this hub's grants on the remote.
async fn prefixes_on(remote: &CallersRemote, hub: ClusterHandle<'_>) -> Result<Vec<String>, Error> {
    let clusters: Vec<RemoteCluster> = hub.list(API_VERSION, "RemoteCluster", None).await?;
    let known = clusters.iter().filter(|cluster| hub::is_same_cluster(cluster.recorded_id(), &remote.id));
    let mut prefixes = Vec::new();
    for cluster in known {
        let account = hub::HubAccount::new(Some(&cluster.spec.hub), hub.id().await?);
        let stored = account.read(ClusterHandle::remote(&remote.cluster, hub.progress)).await?;
        if let Some(other) = stored.as_ref().and_then(|stored| account.other_hub(stored)) {
            let account = account.object_ref();
            return Err(Error::failed(format!(
                "{account} on the remote belongs to another hub, with the ID {other}"
            ))
            .with_hint("run this there"));
        }
        prefixes.push(remote_prefix(&cluster.spec.hub));
    }
    if prefixes.is_empty() {
        return Err(Error::failed(format!(
            "{hub} has no RemoteCluster that has reached {}",
            remote.cluster.url()
        ))
        .with_hint("run `tokenrotor cluster list` to see those that it has"));
    }
    Ok(prefixes)
}

/// The rotations and sets that grants with this prefix are named after. On a remote, a set counts too, since it has
/// its grant before it has any rotation.
async fn owners_in(
    home: ClusterHandle<'_>,
    namespace: &str,
    prefix: &str,
    is_on_remote: bool,
) -> Result<BTreeSet<ObjectKey>, Error> {
    let (is_for_a_set, mut names) = ([SET_PREFIX, SET_PODS_PREFIX].contains(&prefix), BTreeSet::new());
    if is_for_a_set || is_on_remote {
        let sets: Vec<Set> =
            list_if_served(home, SET_KIND, "sets", namespace, home.cluster.has_set_crd()).await?;
        names.extend(sets.into_iter().map(|set| set.key));
    }
    if !is_for_a_set {
        let rotations: Vec<Rotation> =
            list_if_served(home, "TokenRotation", "rotations", namespace, home.cluster.has_crd()).await?;
        names.extend(rotations.iter().map(|rotation| {
            let key = rotation.key();
            key.sibling(rotation.remote_name().filter(|_| is_on_remote).unwrap_or(&key.name))
        }));
    }
    Ok(names)
}

async fn list_if_served<T: DeserializeOwned + Send + 'static>(
    home: ClusterHandle<'_>,
    kind: &str,
    noun: &str,
    namespace: &str,
    is_served: impl Future<Output = Result<bool, Fault>>,
) -> Result<Vec<T>, Error> {
    match home.cluster.list_objects(API_VERSION, kind, Some(namespace)).await {
        Ok(list) => Ok(list),
        Err(fault) if fault.is_not_found() && is_served.await == Ok(false) => Ok(Vec::new()),
        Err(fault) => Err(home.cannot(format!("list the {noun} of {namespace}"))(fault)),
    }
}

/// Sets `hub` in the manifests of one cluster only, so that the output grants nothing there that was meant for
/// another cluster.
pub async fn name_the_hub(
    session: &Session,
    remote: Option<&CallersRemote>,
    manifests: &mut [Manifest],
) -> Result<(), Error> {
    let names: BTreeSet<&String> =
        manifests.iter().filter_map(|manifest| manifest.spec.cluster.as_ref()).collect();
    let id = remote.map(|remote| &remote.id);
    let mut hubs = BTreeMap::new();
    for name in &names {
        let cluster = remote::read_cluster(&session.cluster, name).await?;
        if id.is_none_or(|id| hub::is_same_cluster(cluster.recorded_id(), id)) {
            hubs.insert((*name).clone(), cluster.spec.hub);
        }
    }
    let names = some_of(names);
    match remote {
        None if hubs.len() > 1 => {
            return Err(Error::wrong_call(format!("the rotations are for {names}"))
                .with_hint("choose one with --remote-context"));
        }
        Some(remote) if hubs.is_empty() => {
            return Err(Error::failed(format!(
                "{} is not the cluster that the hub knows as {names}",
                remote.cluster.url()
            ))
            .with_hint("choose another --remote-context"));
        }
        _ => {}
    }
    for manifest in manifests {
        manifest.hub = manifest.spec.cluster.as_ref().and_then(|name| hubs.get(name)).cloned();
    }
    Ok(())
}
