//! A RemoteCluster as the server sent it. One whose spec does not parse must still be reported on, and be held
//! or let go.

use std::sync::Arc;

use kube::core::ObjectMeta;
use serde::Deserialize;
use serde_json::Value;
use serde_path_to_error::Segment;

use crate::api::{
    RemoteCluster, RemoteClusterSpec, RemoteClusterStatus,
    names::{FORCE_REMOVAL, FORGOTTEN, is_name, shorten},
};

#[derive(Clone)]
pub enum ClusterObject {
    Whole(Arc<RemoteCluster>),
    /// A field that every spec needs is missing or wrong.
    WithoutSpec(Arc<PartialCluster>),
}

pub struct PartialCluster {
    metadata: ObjectMeta,
    status: Option<RemoteClusterStatus>,
}

#[derive(Deserialize)]
#[serde(try_from = "Value")]
pub(super) struct Received {
    /// Without the optional fields that do not parse.
    pub object: ClusterObject,
    /// The first field that does not parse, and why. Such a cluster is not called.
    pub flaw: Option<String>,
}

impl ClusterObject {
    pub fn whole(&self) -> Option<&Arc<RemoteCluster>> {
        match self {
            Self::Whole(cluster) => Some(cluster),
            Self::WithoutSpec(_) => None,
        }
    }

    pub fn metadata(&self) -> &ObjectMeta {
        match self {
            Self::Whole(cluster) => &cluster.metadata,
            Self::WithoutSpec(partial) => &partial.metadata,
        }
    }

    pub fn spec(&self) -> Option<&RemoteClusterSpec> {
        Some(&self.whole()?.spec)
    }

    pub fn status(&self) -> Option<&RemoteClusterStatus> {
        match self {
            Self::Whole(cluster) => cluster.status.as_ref(),
            Self::WithoutSpec(partial) => partial.status.as_ref(),
        }
    }

    pub fn name(&self) -> &str {
        self.metadata().name.as_deref().unwrap_or_default()
    }

    pub fn annotation(&self, key: &str) -> Option<&str> {
        self.metadata().annotations.as_ref()?.get(key).map(String::as_str)
    }

    pub fn recorded_id(&self) -> Option<&str> {
        self.status()?.recorded_id()
    }

    pub fn is_deleted(&self) -> bool {
        self.metadata().deletion_timestamp.is_some()
    }

    pub fn is_forgotten(&self) -> bool {
        self.is_deleted() && self.annotation(FORCE_REMOVAL) == Some(FORGOTTEN)
    }
}

impl TryFrom<Value> for Received {
    type Error = serde_json::Error;

    fn try_from(mut json: Value) -> Result<Self, Self::Error> {
        if let Some(metadata) = json.get_mut("metadata").and_then(Value::as_object_mut) {
            metadata.remove("managedFields");
        }
        let mut flaw = None;
        loop {
            let error = match serde_path_to_error::deserialize::<_, RemoteCluster>(&json) {
                Ok(cluster) if is_name(&cluster.spec.hub) => {
                    return Ok(Self { object: ClusterObject::Whole(Arc::new(cluster)), flaw });
                }
                Ok(_) => {
                    flaw.get_or_insert_with(|| "spec.hub is not a name".to_owned());
                    break;
                }
                Err(error) => error,
            };
            flaw.get_or_insert_with(|| {
                format!("{}: {}", error.path(), shorten(&error.inner().to_string(), 320))
            });
            let mut path = error.path().iter();
            let (Some(Segment::Map { key: part }), Some(Segment::Map { key: field })) =
                (path.next(), path.next())
            else {
                break;
            };
            if json.get_mut(part).and_then(Value::as_object_mut).and_then(|it| it.remove(field)).is_none() {
                break;
            }
        }
        let partial = PartialCluster {
            metadata: Deserialize::deserialize(&json["metadata"])?,
            status: Deserialize::deserialize(&json["status"]).ok(),
        };
        Ok(Self { object: ClusterObject::WithoutSpec(Arc::new(partial)), flaw })
    }
}
