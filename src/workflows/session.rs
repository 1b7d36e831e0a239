//! The cluster and namespace that a command works on, and the rotations in them.

use std::sync::Arc;

use serde::de::IgnoredAny;
use serde_json::Value;

use super::{error::Error, handle::ClusterHandle, progress::Progress};
use crate::{
    api::names::{self, ObjectKey},
    cluster::{Cluster, INSTALL_CRDS, missing_crd},
    fault::Fault,
    rotation::Rotation,
    text::some_of,
    time::Time,
};

pub struct Session {
    pub cluster: Cluster,
    pub namespace: String,
    /// Whether the namespace was given with `-n`, and is not merely the context's.
    pub is_namespace_chosen: bool,
    pub progress: Arc<dyn Progress>,
}

/// A rotation, and the object that it was read from.
pub struct Listed {
    pub rotation: Rotation,
    pub object: Value,
}

impl Session {
    /// Without a `chosen` namespace, it has the context's.
    pub fn new(cluster: Cluster, chosen: Option<&str>, progress: Arc<dyn Progress>) -> Result<Self, Error> {
        let namespace = names::parse_namespace(chosen.unwrap_or(cluster.kube_client().default_namespace()))
            .map_err(|rule| Error::failed(format!("the context's namespace {rule}")))?;
        Ok(Self { cluster, namespace, is_namespace_chosen: chosen.is_some(), progress })
    }

    /// Prints as `the cluster <address>`. A command that changes something says where, since two clusters
    /// can have the same names: see [`ClusterHandle::did`].
    pub fn handle(&self) -> ClusterHandle<'_> {
        ClusterHandle::local(&self.cluster, &*self.progress)
    }

    /// The object that `[NAMESPACE/]NAME` stands for.
    pub fn key(&self, name: &str) -> ObjectKey {
        ObjectKey::parse(name).unwrap_or_else(|| ObjectKey::new(&self.namespace, name))
    }

    /// Like [`Self::key`], but refuses a name whose namespace contradicts `-n`.
    pub fn checked_key(&self, name: &str) -> Result<ObjectKey, Error> {
        let key = self.key(name);
        if self.is_namespace_chosen && key.namespace != self.namespace {
            return Err(Error::wrong_call(format!("{key} is not in the namespace given with -n")));
        }
        Ok(key)
    }

    pub async fn find(&self, name: &str) -> Result<Option<Listed>, Error> {
        self.read(&self.checked_key(name)?).await
    }

    pub async fn read(&self, key: &ObjectKey) -> Result<Option<Listed>, Error> {
        let object = self.cluster.read_rotation(key).await?;
        self.set_clock().await;
        object.map(Listed::new).transpose()
    }

    pub async fn get(&self, name: &str) -> Result<Listed, Error> {
        match self.find(name).await? {
            Some(listed) => Ok(listed),
            None if self.cluster.has_crd().await? => Err(self.not_found(&self.key(name)).await),
            None => Err(Error::failed(missing_crd("TokenRotation")).with_hint(INSTALL_CRDS)),
        }
    }

    /// Says where else that name is, if the caller may look.
    async fn not_found(&self, key: &ObjectKey) -> Error {
        let (everywhere, namespace) =
            tokio::join!(self.list(None, None), self.require_namespace(&key.namespace));
        let everywhere = everywhere.unwrap_or_default();
        let keys = everywhere.iter().map(|listed| listed.rotation.key());
        let elsewhere: Vec<_> = keys.filter(|other| other.name == key.name).collect();
        let cause = namespace.err().map(|cause| format!(", since {cause}")).unwrap_or_default();
        let advice = match elsewhere.as_slice() {
            [] => "`tokenrotor status -A` lists them".to_owned(),
            others => format!("that name is in another namespace, as {}", some_of(others)),
        };
        Error::failed(format!("there is no rotation {key}{cause}")).with_hint(advice)
    }

    /// A list in a namespace that does not exist is empty, so a typing error would look like good news.
    /// This passes if the caller may not read the namespace.
    pub async fn require_namespace(&self, namespace: &str) -> Result<(), Error> {
        match self.cluster.get::<IgnoredAny>(format!("/api/v1/namespaces/{namespace}")).await {
            Ok(None) => Err(Error::failed(format!("{} has no namespace {namespace}", self.handle()))),
            Ok(Some(_)) | Err(_) => Ok(()),
        }
    }

    pub async fn list(&self, namespace: Option<&str>, selector: Option<&str>) -> Result<Vec<Listed>, Error> {
        let objects = self.cluster.list_rotations(namespace, selector).await.map_err(|fault: Fault| {
            match fault.status {
                Some(404) => Error::failed(missing_crd("TokenRotation")).with_hint(INSTALL_CRDS),
                Some(400) => wrong_selector(&fault),
                _ => fault.into(),
            }
        })?;
        if let Some(namespace) = namespace.filter(|_| objects.is_empty()) {
            self.require_namespace(namespace).await?;
        }
        self.set_clock().await;
        objects.into_iter().map(Listed::new).collect()
    }

    /// A person waits, so a few replies that agree with each other are enough to correct the clock.
    async fn set_clock(&self) {
        self.cluster.clock(std::time::Duration::ZERO).await;
    }
}

/// For a list that the server answered with 400.
pub fn wrong_selector(fault: &Fault) -> Error {
    Error::wrong_call(format!("the selector is wrong: {fault}"))
}

impl Listed {
    pub fn created_at(&self) -> Option<Time> {
        self.object["metadata"]["creationTimestamp"].as_str()?.parse().ok()
    }

    fn new(mut object: Value) -> Result<Self, Error> {
        if let Some(metadata) = object.get_mut("metadata").and_then(Value::as_object_mut) {
            metadata.remove("managedFields");
        }
        let rotation = serde::Deserialize::deserialize(&object).map_err(Error::failed)?;
        Ok(Self { rotation, object })
    }
}
