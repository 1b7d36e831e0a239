//! The TokenRotation itself. The operator's writes are conditional, so that a paused one cannot put
//! back an old status.

use http::Method;
use kube::{
    Resource,
    api::ListParams,
    core::{ListMeta, Request},
};
use serde::{Deserialize, de::IgnoredAny};
use serde_json::{Value, json};

use super::{Cluster, client, watch::Versioned};
use crate::{
    api::{TokenRotation, TokenRotationStatus, names::ObjectKey},
    rotation::{Fault, Found, Rotation},
};

const ROOT: &str = "/apis/tokenrotor.dev/v1alpha1";

impl Cluster {
    pub async fn has_crd(&self) -> Result<bool, Fault> {
        Ok(self.get::<IgnoredAny>(ROOT).await?.is_some())
    }

    pub async fn read_rotation(&self, key: &ObjectKey) -> Found<Value> {
        self.get(path(key)).await
    }

    pub async fn list_rotations(
        &self,
        namespace: Option<&str>,
        selector: Option<&str>,
    ) -> Result<Vec<Value>, Fault> {
        #[derive(Deserialize)]
        struct Page {
            metadata: ListMeta,
            items: Vec<Value>,
        }
        let collection = Request::new(TokenRotation::url_path(&(), namespace));
        let mut params =
            ListParams { label_selector: selector.map(str::to_owned), ..ListParams::default().limit(500) };
        let mut rotations = Vec::new();
        loop {
            let request = collection.list(&params).map_err(|error| Fault::unanswered(error.to_string()))?;
            let page: Page = self.call(Method::GET, request.uri().to_string()).send().await?;
            rotations.extend(page.items);
            params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
            if params.continue_token.is_none() {
                return Ok(rotations);
            }
        }
    }

    /// A person's change, which needs no precondition.
    pub async fn patch_rotation(&self, key: &ObjectKey, patch: &Value) -> Result<(), Fault> {
        self.merge_patch(path(key) + "?fieldManager=tokenrotor-cli", patch)
            .send::<IgnoredAny>()
            .await
            .map(drop)
    }

    /// Returns the new resourceVersion.
    pub async fn set_finalizers(&self, rotation: &Rotation, finalizers: &[String]) -> Result<String, Fault> {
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
        let patch = json!([
            {"op": "replace", "path": "/metadata/resourceVersion", "value": rotation.version},
            {"op": "add", "path": "/status", "value": status},
        ]);
        let call = self.call(Method::PATCH, path(rotation.key()) + "/status");
        call.body("application/json-patch+json", &patch).send().await.map(Versioned::version)
    }
}

fn path(key: &ObjectKey) -> String {
    client::path(ROOT, "tokenrotations", key)
}
