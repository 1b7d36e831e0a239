//! The operator's writes to a RemoteCluster. Each is conditional, and returns the object as it then is.

use http::Method;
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
        let patch = json!([
            {"op": "replace", "path": "/metadata/resourceVersion", "value": cluster.metadata.resource_version},
            {"op": "add", "path": "/status", "value": status},
        ]);
        self.call(Method::PATCH, path(cluster) + "/status")
            .body("application/json-patch+json", &patch)
            .send()
            .await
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
