//! Finds the Secrets that Pods and their controllers name.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Cluster, lists::Listing, watch::Query};
use crate::api::names::ObjectKey;

/// Where each kind has its Pod's spec.
const POD_SPECS: [&str; 3] = ["/spec", "/spec/template/spec", "/spec/jobTemplate/spec/template/spec"];

#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd, Serialize)]
pub enum WorkloadKind {
    Deployment,
    StatefulSet,
    DaemonSet,
    CronJob,
    Job,
    Pod,
}

/// It is cut down as soon as it is parsed, since a cluster may have very many.
#[derive(Clone, Debug, Deserialize)]
#[serde(from = "Value")]
pub struct Workload {
    pub key: ObjectKey,
    /// The kind and name of what made it. For a Deployment's Pod, that is the Deployment.
    pub controller: Option<(String, String)>,
    /// Empty for a Job that has ended.
    pub references: Vec<Reference>,
}

/// One place where a workload names a Secret of its namespace.
#[derive(Clone, Debug, Eq, PartialEq)]
pub struct Reference {
    pub secret: String,
    pub via: Via,
    /// The JSON pointer to the name.
    pub field: String,
    /// Not so for a volume that no container mounts.
    pub is_taken: bool,
}

#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Via {
    Mount,
    Projection,
    SubPath,
    Env,
    EnvFrom,
}

impl WorkloadKind {
    pub const ALL: [Self; 6] =
        [Self::Deployment, Self::StatefulSet, Self::DaemonSet, Self::CronJob, Self::Job, Self::Pod];
}

impl std::fmt::Display for WorkloadKind {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.serialize(f)
    }
}

impl Cluster {
    /// Those that name a Secret and have not ended.
    pub async fn list_workloads(&self, kind: WorkloadKind, namespaces: &BTreeSet<&str>) -> Listing<Workload> {
        let (root, fields) = match kind {
            WorkloadKind::Pod => ("/api/v1", Some("status.phase!=Succeeded,status.phase!=Failed")),
            WorkloadKind::Job | WorkloadKind::CronJob => ("/apis/batch/v1", None),
            _ => ("/apis/apps/v1", None),
        };
        let query = Query { root, resource: &format!("{kind}s").to_lowercase(), labels: None, fields };
        let listing = self.list_in(query, namespaces).await;
        listing.flat_map(|workload: Workload| (!workload.references.is_empty()).then_some(workload))
    }
}

impl From<Value> for Workload {
    fn from(object: Value) -> Self {
        let metadata = &object["metadata"];
        let has_ended = items(&object["status"]["conditions"]).any(|condition| {
            condition["status"] == "True" && ["Complete", "Failed"].contains(&text(&condition["type"]))
        });
        let spec = POD_SPECS.into_iter().find(|spec| object.pointer(&format!("{spec}/containers")).is_some());
        Self {
            key: ObjectKey::new(text(&metadata["namespace"]), text(&metadata["name"])),
            controller: controller(metadata),
            references: spec.filter(|_| !has_ended).map(|spec| references(&object, spec)).unwrap_or_default(),
        }
    }
}

fn controller(metadata: &Value) -> Option<(String, String)> {
    let owner = items(&metadata["ownerReferences"]).find(|owner| owner["controller"] == true)?;
    let (kind, name) = (text(&owner["kind"]), text(&owner["name"]));
    let hash = format!("-{}", text(&metadata["labels"]["pod-template-hash"]));
    let (kind, name) = match name.strip_suffix(&hash) {
        Some(deployment) if kind == "ReplicaSet" => ("Deployment", deployment),
        _ => (kind, name),
    };
    Some((kind.to_owned(), name.to_owned()))
}

/// `spec` is the pointer to the Pod's spec.
fn references(object: &Value, spec: &str) -> Vec<Reference> {
    let at = |pointer: &str| object.pointer(pointer).unwrap_or(&Value::Null);
    let each = |parent: &str, list: &str| -> Vec<String> {
        let list = format!("{parent}/{list}");
        (0..items(at(&list)).len()).map(|index| format!("{list}/{index}")).collect()
    };
    let mut found = Vec::new();
    let mut add = |field: String, via, is_taken| {
        found.extend(at(&field).as_str().map(|name| Reference {
            secret: name.to_owned(),
            via,
            field,
            is_taken,
        }));
    };

    let containers =
        ["containers", "initContainers", "ephemeralContainers"].map(|list| each(spec, list)).concat();
    for container in &containers {
        for variable in each(container, "env") {
            add(variable + "/valueFrom/secretKeyRef/name", Via::Env, true);
        }
        for source in each(container, "envFrom") {
            add(source + "/secretRef/name", Via::EnvFrom, true);
        }
    }
    for volume in each(spec, "volumes") {
        let mounts = containers.iter().flat_map(|container| items(&at(container)["volumeMounts"]));
        let (by_sub_path, whole): (Vec<_>, Vec<_>) =
            mounts.filter(|mount| mount["name"] == at(&volume)["name"]).partition(|mount| {
                ["subPath", "subPathExpr"].iter().any(|field| !text(&mount[field]).is_empty())
            });
        let sources = each(&volume, "projected/sources").into_iter();
        let projected = sources.map(|source| (source + "/secret/name", Via::Projection));
        for (field, via) in projected.chain([(format!("{volume}/secret/secretName"), Via::Mount)]) {
            if !by_sub_path.is_empty() {
                add(field.clone(), Via::SubPath, true);
            }
            if !whole.is_empty() || by_sub_path.is_empty() {
                add(field, via, !whole.is_empty());
            }
        }
    }
    found
}

fn items(list: &Value) -> std::slice::Iter<'_, Value> {
    list.as_array().map_or(&[][..], Vec::as_slice).iter()
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}
