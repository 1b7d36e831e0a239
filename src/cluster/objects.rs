//! Objects of any kind, for the workflows that set things up and take them down. Also the conditional write
//! of a status, which all of the operator's kinds share.

use std::fmt;

use http::Method;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::{
    Cluster,
    reply::resource_of,
    secrets::{SECRETS, stored},
    watch::Query,
};
use crate::{
    api::names::ObjectKey,
    delivery::StoredSecret,
    fault::{Fault, Found},
    json::PatchOperation,
};

const WRITE: &str = "fieldManager=tokenrotor-cli&fieldValidation=Strict";

/// One object, printed as `Role ci/deployer`.
#[derive(Clone, Debug, Eq, PartialEq)]
pub struct ObjectRef {
    api_version: String,
    kind: String,
    namespace: Option<String>,
    name: String,
}

impl ObjectRef {
    pub fn new(api_version: &str, kind: &str, namespace: Option<&str>, name: &str) -> Self {
        Self {
            api_version: api_version.to_owned(),
            kind: kind.to_owned(),
            namespace: namespace.map(str::to_owned),
            name: name.to_owned(),
        }
    }

    /// A namespaced object of the core group.
    pub fn core(kind: &str, key: &ObjectKey) -> Self {
        Self::new("v1", kind, Some(&key.namespace), &key.name)
    }

    pub fn of(object: &Value) -> Self {
        let text = |pointer| object.pointer(pointer).and_then(Value::as_str);
        let [api_version, kind, name] =
            ["/apiVersion", "/kind", "/metadata/name"].map(|pointer| text(pointer).unwrap_or_default());
        Self::new(api_version, kind, text("/metadata/namespace"), name)
    }

    fn path(&self) -> String {
        let scope = self.namespace.as_ref().map(|name| format!("/namespaces/{name}")).unwrap_or_default();
        format!("{}{scope}/{}/{}", root(&self.api_version), resource_of(&self.kind), self.name)
    }
}

impl fmt::Display for ObjectRef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.namespace {
            Some(namespace) => write!(f, "{} {namespace}/{}", self.kind, self.name),
            None => write!(f, "{} {}", self.kind, self.name),
        }
    }
}

fn root(api_version: &str) -> String {
    format!("{}/{api_version}", if api_version == "v1" { "/api" } else { "/apis" })
}

impl Cluster {
    /// Fails with a conflict unless the object at `path` is still at `version`.
    pub(super) async fn replace_status<T: DeserializeOwned>(
        &self,
        path: String,
        version: Option<&str>,
        status: &impl serde::Serialize,
    ) -> Result<T, Fault> {
        let patch = (
            PatchOperation::Replace { path: "/metadata/resourceVersion", value: version },
            PatchOperation::Add { path: "/status", value: status },
        );
        self.json_patch(path + "/status", &patch).send().await
    }

    pub async fn read_object<T: DeserializeOwned>(&self, object: &ObjectRef) -> Found<T> {
        self.get(object.path()).await
    }

    /// Without a namespace, in the whole cluster.
    pub async fn list_objects<T: DeserializeOwned + Send + 'static>(
        &self,
        api_version: &str,
        kind: &str,
        namespace: Option<&str>,
    ) -> Result<Vec<T>, Fault> {
        let query =
            Query { root: &root(api_version), resource: &resource_of(kind), labels: None, fields: None };
        self.list(query, namespace).await
    }

    /// The Secrets that `keep` picks by name. Only the metadata of the others is fetched.
    pub async fn list_secrets(
        &self,
        namespace: Option<&str>,
        labels: Option<&str>,
        keep: impl Fn(&str) -> bool,
    ) -> Result<Vec<(ObjectKey, StoredSecret)>, Fault> {
        let query = Query { labels, ..SECRETS };
        let mut secrets = Vec::new();
        for key in self.list_names(query, namespace).await? {
            if keep(&key.name) {
                let secret = self.read_object(&ObjectRef::core("Secret", &key)).await?;
                secrets.extend(secret.map(|secret| (key, stored(secret))));
            }
        }
        Ok(secrets)
    }

    /// Creates the object, or sets the fields that it names. Returns it as it is stored.
    pub async fn apply_object(&self, object: &Value) -> Result<Value, Fault> {
        self.send_apply(object, "").await
    }

    /// Whether admission would let the object be applied.
    pub async fn try_object(&self, object: &Value) -> Result<(), Fault> {
        self.send_apply(object, "&dryRun=All").await.map(drop)
    }

    async fn send_apply(&self, object: &Value, options: &str) -> Result<Value, Fault> {
        let path = format!("{}?{WRITE}&force=true{options}", ObjectRef::of(object).path());
        self.call(Method::PATCH, path).body("application/apply-patch+yaml", object).send().await
    }

    pub async fn patch_object(&self, object: &ObjectRef, patch: &Value) -> Result<(), Fault> {
        self.merge_patch(format!("{}?{WRITE}", object.path()), patch).execute().await
    }

    pub async fn patch_object_status(&self, object: &ObjectRef, status: &Value) -> Result<(), Fault> {
        let path = format!("{}/status?{WRITE}", object.path());
        self.merge_patch(path, &json!({"status": status})).execute().await
    }

    /// Returns whether it was there.
    pub async fn delete_object(&self, object: &ObjectRef) -> Result<bool, Fault> {
        match self.call(Method::DELETE, object.path()).execute().await {
            Err(fault) if fault.is_not_found() => Ok(false),
            result => result.map(|()| true),
        }
    }
}
