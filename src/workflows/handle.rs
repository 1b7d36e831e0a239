//! Reads and changes with the caller's rights. Each change is reported with the cluster that it was made in,
//! since a workflow may work on two.

use futures::future::try_join_all;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::Value;

use super::{error::Error, progress::Progress};
use crate::{
    api::names::ObjectKey,
    cluster::{Cluster, ObjectRef},
    delivery::StoredSecret,
    fault::Fault,
};

/// A cluster, and what it is to the workflow.
#[derive(Clone, Copy)]
pub struct ClusterHandle<'a> {
    pub cluster: &'a Cluster,
    pub progress: &'a dyn Progress,
    role: &'static str,
}

impl<'a> ClusterHandle<'a> {
    pub fn hub(cluster: &'a Cluster, progress: &'a dyn Progress) -> Self {
        Self { cluster, progress, role: "the hub" }
    }

    pub fn remote(cluster: &'a Cluster, progress: &'a dyn Progress) -> Self {
        Self { cluster, progress, role: "the remote" }
    }

    pub fn local(cluster: &'a Cluster, progress: &'a dyn Progress) -> Self {
        Self { cluster, progress, role: "the cluster" }
    }

    pub fn did(self, what: impl std::fmt::Display) {
        self.progress.did(&self.to_string(), &what.to_string());
    }

    /// For `map_err`.
    pub fn cannot(self, what: impl std::fmt::Display) -> impl FnOnce(Fault) -> Error {
        move |fault| Error::from(fault).context(format!("cannot {what} on {self}"))
    }

    /// The UID of the namespace kube-system.
    pub async fn id(self) -> Result<String, Error> {
        super::remote::read_id(self.cluster).await
    }

    pub async fn read<T: DeserializeOwned>(self, object: &ObjectRef) -> Result<Option<T>, Error> {
        self.cluster.read_object(object).await.map_err(self.cannot(format!("read {object}")))
    }

    pub async fn read_secret(self, key: &ObjectKey) -> Result<Option<StoredSecret>, Error> {
        self.cluster.read_secret(key).await.map_err(self.cannot(format!("read Secret {key}")))
    }

    pub async fn list<T: DeserializeOwned + Send + 'static>(
        self,
        api_version: &str,
        kind: &str,
        namespace: Option<&str>,
    ) -> Result<Vec<T>, Error> {
        let listed = self.cluster.list_objects(api_version, kind, namespace).await;
        listed.map_err(self.cannot(format!("list {kind}s")))
    }

    /// Says nothing if the object is already as it should be.
    pub async fn apply(self, object: &Value) -> Result<Value, Error> {
        let name = ObjectRef::of(object);
        let before: Option<Value> = self.read(&name).await?;
        let after = self.cluster.apply_object(object).await.map_err(self.cannot(format!("apply {name}")))?;
        match before {
            None => self.did(format!("created {name}")),
            Some(before) if content(&before) != content(&after) => self.did(format!("updated {name}")),
            Some(_) => {}
        }
        Ok(after)
    }

    pub async fn apply_all(self, objects: &[Value]) -> Result<(), Error> {
        for object in objects {
            self.apply(object).await?;
        }
        Ok(())
    }

    /// Applies those of the objects that do not exist, in their order.
    pub async fn create_missing(self, objects: &[Value]) -> Result<(), Error> {
        let names = Vec::from_iter(objects.iter().map(ObjectRef::of));
        let stored = try_join_all(names.iter().map(|name| self.read::<IgnoredAny>(name))).await?;
        for ((object, name), _) in objects.iter().zip(&names).zip(stored).filter(|(_, it)| it.is_none()) {
            self.cluster.apply_object(object).await.map_err(self.cannot(format!("create {name}")))?;
            self.did(format!("created {name}"));
        }
        Ok(())
    }

    pub async fn delete(self, object: &ObjectRef) -> Result<(), Error> {
        if self.cluster.delete_object(object).await.map_err(self.cannot(format!("delete {object}")))? {
            self.did(format!("deleted {object}"));
        }
        Ok(())
    }
}

impl std::fmt::Display for ClusterHandle<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} {}", self.role, self.cluster.url())
    }
}

/// The parts of an object that an apply can change.
fn content(object: &Value) -> Vec<&Value> {
    let fields = object.as_object().into_iter().flatten();
    let own =
        fields.filter(|(name, _)| !matches!(name.as_str(), "metadata" | "status")).map(|(_, value)| value);
    own.chain([&object["metadata"]["labels"], &object["metadata"]["annotations"]]).collect()
}
