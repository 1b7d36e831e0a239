//! Markers, ledgers and targets are all Secrets, and every write of one is conditional.

use std::collections::BTreeMap;

use base64::{Engine, prelude::BASE64_STANDARD};
use http::Method;
use k8s_openapi::{api::core::v1::Secret, apimachinery::pkg::apis::meta::v1 as meta};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{Cluster, client, watch::Query};
use crate::{
    api::names::{LEGACY_TOKEN_TYPE, ObjectKey, shorten},
    delivery::{Hidden, OwnerReference, SecretPatch, StoredSecret},
    fault::{Fault, Found},
    time::Time,
};

pub(super) const SECRETS: Query<'_> =
    Query { root: "/api/v1", resource: "secrets", labels: None, fields: None };
const MAX_UID: usize = 128;

impl Cluster {
    pub async fn read_secret(&self, key: &ObjectKey) -> Found {
        Ok(self.get(path(key)).await?.map(stored))
    }

    /// Writes the Secret if it is still `version`, or still absent. Otherwise the fault is a conflict.
    pub async fn write_secret(
        &self,
        key: &ObjectKey,
        version: Option<&str>,
        patch: &SecretPatch,
    ) -> Result<StoredSecret, Fault> {
        // Field validation makes the server parse an apply twice, for warnings that nobody would read.
        let path = format!("{}?fieldManager=tokenrotor&fieldValidation=Ignore", path(key));
        let Some(version) = version else {
            // Unlike a POST, an apply can be limited by name in RBAC. No Secret has the resourceVersion 1,
            // which makes it create-only.
            let body = Body::new(patch, "1").creating(key);
            let create = self.call(Method::PATCH, path).body("application/apply-patch+yaml", &body);
            return create.send().await.map(stored);
        };
        // An apply would bring a deleted Secret back; a merge patch does not.
        self.merge_patch(path, &json!(Body::new(patch, version)))
            .send()
            .await
            .map(stored)
            .map_err(|fault| if fault.is_not_found() { Fault { status: Some(409), ..fault } } else { fault })
    }

    /// For a name that no Role could list. Unlike [`Self::write_secret`], it needs no right to patch.
    pub async fn create_secret(&self, key: &ObjectKey, patch: &SecretPatch) -> Result<StoredSecret, Fault> {
        let body = Body::new(patch, "").creating(key);
        self.post(format!("/api/v1/namespaces/{}/secrets", key.namespace), &body).send().await.map(stored)
    }

    /// Deletes the Secret if it is still the one with this UID, and returns what finalizers keep of it.
    pub async fn delete_secret(&self, key: &ObjectKey, uid: &str) -> Found {
        self.delete_secret_if(key, uid, None).await
    }

    /// Like [`Self::delete_secret`], but the fault is a conflict if the Secret has changed at all.
    pub async fn delete_unchanged_secret(&self, key: &ObjectKey, uid: &str, version: &str) -> Found {
        self.delete_secret_if(key, uid, Some(version)).await
    }

    async fn delete_secret_if(&self, key: &ObjectKey, uid: &str, version: Option<&str>) -> Found {
        #[derive(Deserialize)]
        #[serde(untagged)]
        enum Deleted {
            Secret(Box<Secret>),
            Status {},
        }
        match self.delete_if(path(key), Some(uid), version).send().await {
            Ok(Deleted::Secret(secret)) => {
                Ok(Some(stored(*secret)).filter(|secret| secret.held_by.is_some()))
            }
            Ok(Deleted::Status {}) => Ok(None),
            Err(fault) if fault.is_not_found() => Ok(None),
            Err(fault) => Err(fault),
        }
    }
}

fn path(key: &ObjectKey) -> String {
    client::path("/api/v1", "secrets", key)
}

/// Not a [`Secret`]: a patch removes a key with a null, which that type cannot hold.
#[derive(Serialize)]
struct Body<'a> {
    #[serde(flatten)]
    kind: Option<Kind>,
    metadata: Metadata<'a>,
    /// An immutable Secret refuses even an empty patch of its data.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    data: BTreeMap<&'a str, Option<String>>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    immutable: bool,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Kind {
    api_version: &'static str,
    kind: &'static str,
    r#type: &'static str,
}

const OPAQUE_SECRET: Kind = Kind { api_version: "v1", kind: "Secret", r#type: "Opaque" };

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Metadata<'a> {
    #[serde(skip_serializing_if = "Option::is_none")]
    name: Option<&'a str>,
    resource_version: &'a str,
    labels: &'a BTreeMap<String, Option<String>>,
    annotations: &'a BTreeMap<String, Option<String>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    owner_references: Option<&'a [OwnerReference]>,
}

impl<'a> Body<'a> {
    fn new(patch: &'a SecretPatch, version: &'a str) -> Self {
        let encode = |value: &Hidden| BASE64_STANDARD.encode(value.expose());
        Self {
            kind: None,
            metadata: Metadata {
                name: None,
                resource_version: version,
                labels: &patch.labels,
                annotations: &patch.annotations,
                owner_references: patch.owners.as_deref(),
            },
            data: patch.data.iter().map(|(key, value)| (&**key, value.as_ref().map(encode))).collect(),
            immutable: patch.immutable,
        }
    }

    fn creating(mut self, key: &'a ObjectKey) -> Self {
        (self.kind, self.metadata.name) = (Some(OPAQUE_SECRET), Some(key.name.as_str()));
        self
    }
}

pub(super) fn stored(Secret { metadata, data, type_, immutable, .. }: Secret) -> StoredSecret {
    StoredSecret {
        // It goes into the ledger, and a remote cluster can send anything.
        uid: shorten(&metadata.uid.unwrap_or_default(), MAX_UID),
        version: metadata.resource_version.unwrap_or_default(),
        created_at: metadata
            .creation_timestamp
            .and_then(|time| Time::from_timestamp(time.0.as_second(), 0))
            .unwrap_or_default(),
        is_opaque: type_.as_deref() == Some("Opaque"),
        is_legacy_token: type_.as_deref() == Some(LEGACY_TOKEN_TYPE),
        is_immutable: immutable == Some(true),
        held_by: metadata.deletion_timestamp.and(metadata.finalizers),
        owners: metadata.owner_references.into_iter().flatten().map(owner_reference).collect(),
        labels: metadata.labels.unwrap_or_default(),
        annotations: metadata.annotations.unwrap_or_default(),
        data: data.into_iter().flatten().map(|(key, value)| (key, Hidden::new(value.0))).collect(),
    }
}

fn owner_reference(owner: meta::OwnerReference) -> OwnerReference {
    let meta::OwnerReference { api_version, kind, name, uid, controller, block_owner_deletion } = owner;
    OwnerReference { api_version, kind, name, uid, controller, block_owner_deletion }
}
