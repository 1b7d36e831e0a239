//! The operator's writes to a RemoteCluster. Each is conditional, and returns the object as it then is.

use serde_json::{Value, json};

use super::Cluster;
use crate::{
    api::{RemoteCluster, RemoteClusterStatus},
    fault::Fault,
};

impl Cluster {
    pub async fn write_cluster_status(
        &self,
        cluster: &RemoteCluster,
        status: &RemoteClusterStatus,
    ) -> Result<Value, Fault> {
        self.replace_status(path(cluster), cluster.metadata.resource_version.as_deref(), status).await
    }

    pub async fn set_cluster_finalizers(
        &self,
        cluster: &RemoteCluster,
        finalizers: &[&str],
    ) -> Result<Value, Fault> {
        let metadata =
            json!({"resourceVersion": cluster.metadata.resource_version, "finalizers": finalizers});
        self.merge_patch(path(cluster), &json!({"metadata": metadata})).send().await
    }
}

fn path(cluster: &RemoteCluster) -> String {
    let name = cluster.metadata.name.as_deref().unwrap_or_default();
    format!("/apis/tokenrotor.dev/v1alpha1/remoteclusters/{name}")
}
