//! Writes to the TokenRotation itself. Each is conditional, so that a paused operator cannot put back
//! an old status.

use http::Method;
use kube::core::PartialObjectMeta;
use serde_json::json;

use super::{Cluster, client};
use crate::{
    api::{TokenRotationStatus, names::ObjectKey},
    rotation::{Fault, Rotation},
};

impl Cluster {
    /// Returns the new resourceVersion.
    pub async fn set_finalizers(&self, rotation: &Rotation, finalizers: &[String]) -> Result<String, Fault> {
        let patch = json!({"metadata": {"resourceVersion": rotation.version, "finalizers": finalizers}});
        self.merge_patch(path(rotation.key()), &patch).send().await.map(version)
    }

    /// Returns the new resourceVersion.
    pub async fn write_status(
        &self,
        rotation: &Rotation,
        status: &TokenRotationStatus,
    ) -> Result<String, Fault> {
        let patch = json!([
            {"op": "replace", "path": "/metadata/resourceVersion", "value": rotation.version},
            {"op": "add", "path": "/status", "value": status},
        ]);
        let call = self.call(Method::PATCH, path(rotation.key()) + "/status");
        call.body("application/json-patch+json", &patch).send().await.map(version)
    }
}

fn path(key: &ObjectKey) -> String {
    client::path("/apis/tokenrotor.dev/v1alpha1", "tokenrotations", key)
}

fn version(object: PartialObjectMeta) -> String {
    object.metadata.resource_version.unwrap_or_default()
}
