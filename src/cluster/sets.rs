//! A TokenRotationSet, and its writes to its rotations. Each write is conditional.

use serde_json::json;

use super::{
    Cluster, client,
    rotations::{API_VERSION, ROOT, WRITE, path as rotation_path},
};
use crate::{
    api::{TokenRotation, TokenRotationSetStatus, TokenRotationSpec, names::ObjectKey},
    fault::{Fault, Found},
    hub::set::Set,
    json::PatchOperation,
};

impl Cluster {
    pub async fn has_set_crd(&self) -> Result<bool, Fault> {
        self.serves(API_VERSION, "tokenrotationsets").await
    }

    pub async fn read_set(&self, key: &ObjectKey) -> Found<Set> {
        self.get(set_path(key)).await
    }

    pub async fn write_set_status(&self, set: &Set, status: &TokenRotationSetStatus) -> Result<Set, Fault> {
        self.replace_status(set_path(&set.key), Some(&set.version), status).await
    }

    pub async fn write_set_finalizers(&self, set: &Set, finalizers: &[String]) -> Result<Set, Fault> {
        let patch = json!({"metadata": {"resourceVersion": set.version, "finalizers": finalizers}});
        self.merge_patch(set_path(&set.key), &patch).send().await
    }

    pub async fn create_rotation(&self, namespace: &str, rotation: &TokenRotation) -> Result<(), Fault> {
        let path = format!("{ROOT}/namespaces/{namespace}/tokenrotations?{WRITE}");
        self.post(path, rotation).execute().await
    }

    pub async fn replace_rotation_spec(
        &self,
        key: &ObjectKey,
        version: &str,
        spec: &TokenRotationSpec,
    ) -> Result<(), Fault> {
        let patch = (
            PatchOperation::Replace { path: "/metadata/resourceVersion", value: version },
            PatchOperation::Replace { path: "/spec", value: spec },
        );
        self.json_patch(format!("{}?{WRITE}", rotation_path(key)), &patch).execute().await
    }

    pub async fn label_rotation(
        &self,
        key: &ObjectKey,
        version: &str,
        labels: &impl serde::Serialize,
    ) -> Result<(), Fault> {
        let patch = json!({"metadata": {"resourceVersion": version, "labels": labels}});
        self.merge_patch(format!("{}?{WRITE}", rotation_path(key)), &patch).execute().await
    }

    pub async fn delete_unchanged_rotation(&self, key: &ObjectKey, version: &str) -> Result<(), Fault> {
        match self.delete_if(rotation_path(key), None, Some(version)).execute().await {
            Err(fault) if !fault.is_not_found() => Err(fault),
            _ => Ok(()),
        }
    }
}

fn set_path(key: &ObjectKey) -> String {
    client::path(ROOT, "tokenrotationsets", key)
}
