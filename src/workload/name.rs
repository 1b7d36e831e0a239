//! What a workload is called.

use std::fmt;

use serde::Serialize;
use serde_json::Value;

use crate::{
    api::names::{is_name, shorten},
    text::plain,
};

#[derive(Clone, Copy, Debug, Eq, Hash, Ord, PartialEq, PartialOrd, Serialize)]
pub enum WorkloadKind {
    Deployment,
    StatefulSet,
    DaemonSet,
    CronJob,
    Job,
    Pod,
}

impl WorkloadKind {
    pub const ALL: [Self; 6] =
        [Self::Deployment, Self::StatefulSet, Self::DaemonSet, Self::CronJob, Self::Job, Self::Pod];
    pub const RESTARTABLE: [Self; 3] = [Self::Deployment, Self::StatefulSet, Self::DaemonSet];
}

impl fmt::Display for WorkloadKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// A workload in a known namespace, printed as `Deployment web`. Its kind may be anyone's custom resource.
#[derive(Clone, Debug, Eq, Hash, Ord, PartialEq, PartialOrd)]
pub struct WorkloadName {
    pub kind: String,
    pub name: String,
}

impl WorkloadName {
    pub fn new(kind: WorkloadKind, name: &str) -> Self {
        Self { kind: kind.to_string(), name: name.to_owned() }
    }

    /// What made the object. For a Deployment's Pod, that is the Deployment.
    pub(super) fn controller_of(object: &Value) -> Option<Self> {
        let metadata = &object["metadata"];
        let mut owners = metadata["ownerReferences"].as_array()?.iter();
        let owner = owners.find(|owner| owner["controller"] == true)?;
        let (kind, name) = (owner["kind"].as_str()?, owner["name"].as_str()?);
        let hash = metadata["labels"]["pod-template-hash"].as_str().filter(|_| kind == "ReplicaSet");
        Some(match hash.and_then(|hash| name.strip_suffix(hash)?.strip_suffix('-')) {
            Some(deployment) => Self::new(WorkloadKind::Deployment, deployment),
            // The API server takes any text in an owner reference.
            None => Self { kind: shorten(&plain(kind), 63), name: shorten(&plain(name), 253) },
        })
    }

    /// Its kind, if a change of its Pod template restarts it.
    pub fn restartable_kind(&self) -> Option<WorkloadKind> {
        let kind = WorkloadKind::RESTARTABLE.into_iter().find(|kind| kind.to_string() == self.kind);
        kind.filter(|_| is_name(&self.name))
    }
}

impl fmt::Display for WorkloadName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.kind, plain(&self.name))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_pods_owner_is_restartable_only_under_a_valid_name() {
        for (kind, name, expected, is_restartable) in [
            ("ReplicaSet", "web-5d9", "Deployment web", true),
            ("ReplicaSet", "canary", "ReplicaSet canary", false),
            ("StatefulSet", "db", "StatefulSet db", true),
            ("Job", "build", "Job build", false),
            ("DaemonSet", "../../secrets/x", "DaemonSet ../../secrets/x", false),
            ("ReplicaSet", "a\nb-5d9", "Deployment a b", false),
        ] {
            let owners =
                json!([{"kind": "Node", "name": "n"}, {"kind": kind, "name": name, "controller": true}]);
            let pod =
                json!({"metadata": {"labels": {"pod-template-hash": "5d9"}, "ownerReferences": owners}});
            let controller = WorkloadName::controller_of(&pod).unwrap();
            assert_eq!(controller.to_string(), expected);
            assert_eq!(controller.restartable_kind().is_some(), is_restartable, "{expected}");
        }
    }
}
