//! The TokenRotation itself. The operator's writes are conditional, so that a paused one cannot put
//! back an old status.

use serde_json::{Value, json};

use super::{
    Cluster, client,
    watch::{Query, Versioned},
};
use crate::{
    api::{TokenRotationStatus, names::ObjectKey},
    fault::{Fault, Found},
    rotation::Rotation,
};

pub const API_VERSION: &str = "tokenrotor.dev/v1alpha1";
pub(super) const ROOT: &str = "/apis/tokenrotor.dev/v1alpha1";
/// Strict, since an older CRD would silently drop a field. Without `spec.remote.name`, for one, a rotation's markers
/// would get other names.
pub(super) const WRITE: &str = "fieldManager=tokenrotor&fieldValidation=Strict";

pub fn missing_crd(kind: &str) -> String {
    format!("the {kind} CRD is not installed")
}

/// The hint for [`missing_crd`].
pub const INSTALL_CRDS: &str = "tokenrotor manifests --crds | kubectl apply -f -";

impl Cluster {
    pub async fn has_crd(&self) -> Result<bool, Fault> {
        self.serves(API_VERSION, "tokenrotations").await
    }

    pub async fn read_rotation(&self, key: &ObjectKey) -> Found<Value> {
        self.get(path(key)).await
    }

    pub async fn list_rotations(
        &self,
        namespace: Option<&str>,
        selector: Option<&str>,
    ) -> Result<Vec<Value>, Fault> {
        self.list(Query { root: ROOT, resource: "tokenrotations", labels: selector, fields: None }, namespace)
            .await
    }

    /// A person's change, which needs no precondition.
    pub async fn patch_rotation(&self, key: &ObjectKey, patch: &Value) -> Result<(), Fault> {
        self.merge_patch(path(key) + "?fieldManager=tokenrotor-cli", patch).execute().await
    }

    /// A rotation that has taken the name since stays.
    pub async fn delete_rotation_by_uid(&self, rotation: &Rotation) -> Result<(), Fault> {
        self.delete_if(path(rotation.key()), Some(&rotation.uid), None).execute().await
    }

    /// Returns the new resourceVersion.
    pub async fn set_finalizers(&self, rotation: &Rotation, finalizers: &[String]) -> Result<String, Fault> {
        // A `Rotation` keeps each run of other controllers' finalizers as one string.
        let finalizers: Vec<&str> = finalizers.iter().flat_map(|joined| joined.split(' ')).collect();
        let patch = json!({"metadata": {"resourceVersion": rotation.version, "finalizers": finalizers}});
        self.merge_patch(path(rotation.key()), &patch).send().await.map(Versioned::version)
    }

    /// Returns the new resourceVersion.
    pub async fn write_status(
        &self,
        rotation: &Rotation,
        status: &TokenRotationStatus,
    ) -> Result<String, Fault> {
        self.replace_status(path(rotation.key()), Some(&rotation.version), status)
            .await
            .map(Versioned::version)
    }
}

pub(super) fn path(key: &ObjectKey) -> String {
    client::path(ROOT, "tokenrotations", key)
}
