//! The operator's writes to a RemoteCluster. Each is conditional, and returns the object as it then is.

use kube::core::ObjectMeta;
use serde_json::{Value, json};

use super::Cluster;
use crate::{api::RemoteClusterStatus, fault::Fault};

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
}

fn path(cluster: &ObjectMeta) -> String {
    let name = cluster.name.as_deref().unwrap_or_default();
    format!("/apis/tokenrotor.dev/v1alpha1/remoteclusters/{name}")
}
