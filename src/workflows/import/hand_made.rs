//! A RemoteCluster whose credential `cluster add` did not make. Such a cluster is not joined again.

use std::collections::BTreeSet;

use serde_json::json;

use crate::{
    api::RemoteCluster,
    cluster::{HubCredential, RemoteServer},
    delivery::StoredSecret,
    hub::{join::Request, may_use},
    rbac::Principal,
    workflows::{ClusterHandle, Error, clusters},
};

/// If the cluster's credential is hand-made, allows the request's namespaces and returns who the hub is on the remote.
pub async fn admit(hub: ClusterHandle<'_>, request: &Request) -> Result<Option<Principal>, Error> {
    let Some(cluster) = hub.read(&clusters::cluster_ref(&request.name)).await? else { return Ok(None) };
    let key = request.secret(Some(&cluster));
    let is_hand_made = |stored: &StoredSecret| stored.creator() != Some(request.credential_rotation());
    let Some(credential) = hub.read_secret(&key).await?.filter(is_hand_made) else { return Ok(None) };
    let holder = holder_of(&cluster, &credential).await.map_err(|error| {
        error.context(format!(
            "cannot tell who the hub is on {}, by its credential in Secret {key}",
            request.name
        ))
    })?;

    let (allowed, asked) = (&cluster.spec.namespaces, &request.allowed_namespaces);
    if !asked.iter().all(|namespace| may_use(allowed, Some(&request.credential_namespace), namespace)) {
        let patch = json!({
            "metadata": {"resourceVersion": cluster.metadata.resource_version},
            "spec": {"namespaces": BTreeSet::from_iter(allowed.iter().chain(asked))},
        });
        let name = clusters::cluster_ref(&request.name);
        hub.cluster.patch_object(&name, &patch).await.map_err(hub.cannot(format!("change {name}")))?;
        hub.did(format!("{name} now allows the namespace {}", asked.join(", ")));
    }
    Ok(Some(holder))
}

/// Asks at the RemoteCluster's own address, so that the credential goes only where the operator sends it.
async fn holder_of(cluster: &RemoteCluster, secret: &StoredSecret) -> Result<Principal, Error> {
    let server = RemoteServer::new(&cluster.spec).map_err(Error::failed)?;
    let credential = HubCredential::read(secret).map_err(|cause| Error::failed(format!("it {cause}")))?;
    let caller = server.trying(&server.login(credential)?).caller().await?;
    Ok(Principal::User(caller.username))
}
