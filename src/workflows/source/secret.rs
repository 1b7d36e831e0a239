//! Reads the sources, and a cluster's Secret. The kubeconfig's credential stays inside the client that is made here.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::Secret;
use kube::ResourceExt;
use serde::Deserialize;

use crate::{
    api::{
        RemoteCluster,
        names::{HUBS_NAMESPACE, ObjectKey, SOURCE_KIND},
    },
    cluster::{API_VERSION, Cluster, Collection},
    delivery::{StoredSecret, login::StoredLogin},
    fault::{Fault, FaultKind},
    hub::source::{Kubeconfig, Obstacle, Reason, Record, Source, SourceSecret, ValidSource, maker_of},
    text::with_hint,
    workflows::{ClusterHandle, Error},
};

/// A Secret in a list. An annotation is not kept, since kubectl copies a whole manifest into one.
#[derive(Deserialize)]
pub struct SecretName {
    pub metadata: Metadata,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Metadata {
    pub name: String,
    pub resource_version: String,
    #[serde(default)]
    pub labels: BTreeMap<String, String>,
}

impl SecretName {
    pub fn collection(namespace: &str) -> Collection {
        Collection::of::<Secret>(Some(namespace)).metadata_only()
    }

    pub fn cluster_for(&self, source: &ValidSource) -> Option<&str> {
        source.cluster_of(&self.metadata.name, &self.metadata.labels)
    }
}

/// Without their CRD there are none.
pub async fn list(hub: ClusterHandle<'_>) -> Result<Vec<Source>, Error> {
    match hub.cluster.list_objects(API_VERSION, SOURCE_KIND, None).await {
        Err(fault) if fault.is_not_found() => Ok(Vec::new()),
        listed => listed.map_err(hub.cannot(format!("list {SOURCE_KIND}s"))),
    }
}

/// The names of the clusters whose Secrets the source selects.
pub async fn secrets_of(hub: ClusterHandle<'_>, source: &ValidSource) -> Result<Vec<String>, Error> {
    let mut names = Vec::new();
    let take = |secret: SecretName| names.extend(secret.cluster_for(source).map(str::to_owned));
    let listed = hub.cluster.list_each(&SecretName::collection(&source.namespace), take).await;
    listed.map_err(hub.cannot(format!("list the Secrets in {}", source.namespace)))?;
    Ok(names)
}

/// The source that would join this cluster again if it were removed, and the Secret that it would use.
pub async fn declaring(
    hub: ClusterHandle<'_>,
    cluster: &RemoteCluster,
) -> Result<Option<(String, ObjectKey)>, Error> {
    if maker_of(cluster).is_none() {
        return Ok(None);
    }
    for source in list(hub).await?.into_iter().filter_map(|it| it.spec.ok()).filter(|it| it.made(cluster)) {
        let key = source.secret_of(&cluster.name_any());
        if hub.read_secret(&key).await?.is_some_and(|it| source.cluster_of(&key.name, &it.labels).is_some()) {
            return Ok(Some((source.name, key)));
        }
    }
    Ok(None)
}

/// Why the cluster's Secret is of no use.
pub async fn flaw_of(home: &Cluster, source: &ValidSource, name: &str) -> Option<String> {
    Some(read(home, source, name, None).await.0.obstacle()?.message.clone())
}

/// The Secret of the cluster `name`, and a client for its kubeconfig. `record` is that of its RemoteCluster.
pub(super) async fn read(
    home: &Cluster,
    source: &ValidSource,
    name: &str,
    record: Option<&Record>,
) -> (SourceSecret, Option<Cluster>) {
    let key = source.secret_of(name);
    let secret = match home.read_secret(&key).await {
        Ok(Some(secret)) if source.cluster_of(&key.name, &secret.labels).is_some() => secret,
        Ok(Some(_)) => return (SourceSecret::Unselected, None),
        Ok(None) => return (why_missing(home, &key, record).await, None),
        Err(fault) => return (unread(&key, &fault), None),
    };
    let opened = open(&secret, source).await;
    let opened = opened.map_err(|cause| Reason::InvalidKubeconfig.because(format!("Secret {key} {cause}")));
    let (kubeconfig, client) = match opened {
        Ok((kubeconfig, client)) => (Ok(kubeconfig), Some(client)),
        Err(obstacle) => (Err(obstacle), None),
    };
    (SourceSecret::Selected { uid: secret.uid, labels: secret.labels, kubeconfig }, client)
}

/// After a slip in the source's namespace or suffix, the Secret is still where it was.
async fn why_missing(home: &Cluster, key: &ObjectKey, record: Option<&Record>) -> SourceSecret {
    let Some(before) = record.map(|record| &record.secret).filter(|before| *before != key) else {
        return SourceSecret::Gone;
    };
    match home.read_secret(before).await {
        Ok(None) => SourceSecret::Gone,
        Ok(Some(_)) => SourceSecret::Unselected,
        Err(fault) => unread(before, &fault),
    }
}

fn unread(key: &ObjectKey, fault: &Fault) -> SourceSecret {
    SourceSecret::Unread(Obstacle::of_call(&format!("read Secret {key}"), fault))
}

/// Makes no call. The error follows the Secret's name.
async fn open(secret: &StoredSecret, source: &ValidSource) -> Result<(Kubeconfig, Cluster), String> {
    let key = &source.key;
    if !secret.data.contains_key(key) {
        return Err(format!("has no key {key}"));
    }
    let login = StoredLogin::of_kubeconfig(secret, key).map_err(|cause| cause.to_string())?;
    let unusable = |cause: String| format!("has a kubeconfig that cannot be used: {cause}");
    let client = Cluster::logged_in(&login).await.map_err(unusable)?;
    // The client's CA has the certificates alone, whatever else stood beside them.
    let server = client.own_server().await.map_err(|fault| unusable(fault.message))?;
    let own = Some((HUBS_NAMESPACE, source.hub.as_str()));
    let is_the_hubs = login.token().is_some_and(|token| token.claims().account() == own);
    Ok((Kubeconfig { server, is_the_hubs }, client))
}

/// The ID of the cluster that a kubeconfig leads to.
pub(super) async fn identify(client: &Cluster, secret: &ObjectKey) -> Result<String, Obstacle> {
    client.id().await.map_err(|fault| {
        let reason = match fault.reply_status() {
            Some(401 | 403) => Reason::KubeconfigRefused,
            _ if fault.kind == FaultKind::Untrusted => Reason::Untrusted,
            _ => Reason::Unreachable,
        };
        // k3s and kind write such an address.
        let is_local = ["https://127.", "https://localhost", "https://0.0.0.0"]
            .iter()
            .any(|it| client.url().starts_with(it));
        let hint = (is_local && reason == Reason::Unreachable)
            .then_some("that address leads the operator to its own Pod");
        reason.because(with_hint(&format!("with the kubeconfig in Secret {secret}: {fault}"), hint))
    })
}
