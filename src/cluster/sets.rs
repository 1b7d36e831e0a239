//! A TokenRotationSet, and its writes to its rotations. Each write is conditional.

use http::Method;
use kube::api::{DeleteParams, Preconditions};
use serde::de::IgnoredAny;
use serde_json::json;

use super::{
    Cluster, client,
    rotations::{API_VERSION, ROOT},
};
use crate::{
    api::{TokenRotation, TokenRotationSetStatus, TokenRotationSpec, names::ObjectKey},
    fault::{Fault, Found},
    hub::set::Set,
    json::PatchOperation,
};

/// An older CRD would silently drop `spec.remote.name`, and the markers would get other names.
const WRITE: &str = "fieldManager=tokenrotor&fieldValidation=Strict";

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
        self.post(path, rotation).send::<IgnoredAny>().await.map(drop)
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
        let call = self.call(Method::PATCH, format!("{}?{WRITE}", rotation_path(key)));
        call.body("application/json-patch+json", &patch).send::<IgnoredAny>().await.map(drop)
    }

    pub async fn label_rotation(
        &self,
        key: &ObjectKey,
        version: &str,
        labels: &impl serde::Serialize,
    ) -> Result<(), Fault> {
        let patch = json!({"metadata": {"resourceVersion": version, "labels": labels}});
        self.merge_patch(format!("{}?{WRITE}", rotation_path(key)), &patch)
            .send::<IgnoredAny>()
            .await
            .map(drop)
    }

    pub async fn delete_unchanged_rotation(&self, key: &ObjectKey, version: &str) -> Result<(), Fault> {
        let preconditions = Some(Preconditions { resource_version: Some(version.to_owned()), uid: None });
        let options = DeleteParams { preconditions, ..DeleteParams::default() };
        let call = self.call(Method::DELETE, rotation_path(key)).body("application/json", &options);
        match call.send::<IgnoredAny>().await {
            Err(fault) if !fault.is_not_found() => Err(fault),
            _ => Ok(()),
        }
    }
}

fn set_path(key: &ObjectKey) -> String {
    client::path(ROOT, "tokenrotationsets", key)
}

fn rotation_path(key: &ObjectKey) -> String {
    client::path(ROOT, "tokenrotations", key)
}
