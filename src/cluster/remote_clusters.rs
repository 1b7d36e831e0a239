//! The operator's writes to a RemoteCluster or a ClusterSource. Each change of an existing object is
//! conditional on its resourceVersion or its UID.

use kube::core::ObjectMeta;
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use super::{
    Cluster,
    rotations::{API_VERSION, ROOT, WRITE},
};
use crate::{
    api::{
        ClusterSourceStatus, RemoteCluster, RemoteClusterStatus,
        names::{FORCE_REMOVAL, FORGOTTEN},
    },
    fault::Fault,
    hub::source::Source,
    json::PatchOperation,
};

impl Cluster {
    pub async fn write_cluster_status(
        &self,
        cluster: &ObjectMeta,
        status: &RemoteClusterStatus,
    ) -> Result<Value, Fault> {
        self.replace_status(path(cluster), cluster.resource_version.as_deref(), status).await
    }

    pub async fn set_cluster_finalizers(
        &self,
        cluster: &ObjectMeta,
        finalizers: &[&str],
    ) -> Result<Value, Fault> {
        let metadata = json!({"resourceVersion": cluster.resource_version, "finalizers": finalizers});
        self.merge_patch(path(cluster), &json!({"metadata": metadata})).send().await
    }

    pub async fn annotate_cluster(
        &self,
        cluster: &ObjectMeta,
        key: &str,
        value: &str,
    ) -> Result<Value, Fault> {
        let metadata = json!({"resourceVersion": cluster.resource_version, "annotations": {key: value}});
        self.merge_patch(path(cluster), &json!({"metadata": metadata})).send().await
    }

    pub async fn create_cluster(&self, cluster: &RemoteCluster) -> Result<(), Fault> {
        self.post(format!("{ROOT}/remoteclusters?{WRITE}"), cluster).execute().await
    }

    /// Stores its labels, annotations and spec.
    pub async fn update_cluster(&self, cluster: &RemoteCluster) -> Result<RemoteCluster, Fault> {
        let RemoteCluster { metadata, spec, .. } = cluster;
        let patch = (
            PatchOperation::Replace { path: "/metadata/resourceVersion", value: &metadata.resource_version },
            PatchOperation::Add { path: "/metadata/labels", value: &metadata.labels },
            PatchOperation::Add { path: "/metadata/annotations", value: &metadata.annotations },
            PatchOperation::Replace { path: "/spec", value: spec },
        );
        self.json_patch(format!("{}?{WRITE}", path(metadata)), &patch).send().await
    }

    /// Deletes it, and then marks it as forgotten. The mark alone would let later deletions leave live tokens.
    pub async fn forget_cluster(&self, cluster: &ObjectMeta) -> Result<(), Fault> {
        self.delete_if(path(cluster), None, cluster.resource_version.as_deref()).execute().await?;
        let mark = json!({"metadata": {"uid": cluster.uid, "annotations": {FORCE_REMOVAL: FORGOTTEN}}});
        match self.merge_patch(path(cluster), &mark).execute().await {
            Err(fault) if !fault.is_not_found() => Err(fault),
            _ => Ok(()),
        }
    }

    pub async fn has_source_crd(&self) -> Result<bool, Fault> {
        self.serves(API_VERSION, "clustersources").await
    }

    pub async fn write_source_status(
        &self,
        source: &Source,
        status: &ClusterSourceStatus,
    ) -> Result<(), Fault> {
        let path = format!("{ROOT}/clustersources/{}", source.name);
        self.replace_status::<IgnoredAny>(path, Some(&source.version), status).await.map(drop)
    }
}

fn path(cluster: &ObjectMeta) -> String {
    let name = cluster.name.as_deref().unwrap_or_default();
    format!("{ROOT}/remoteclusters/{name}")
}
