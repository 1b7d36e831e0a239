//! Finds the Secrets that Pods and their controllers name.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::name::WorkloadName;
use crate::{
    api::{annotation, names::ObjectKey},
    json::{items, text},
};

/// Where each kind has its Pod's spec.
const POD_SPECS: [&str; 3] = ["/spec", "/spec/template/spec", "/spec/jobTemplate/spec/template/spec"];

/// A Pod, or an object that makes Pods.
#[derive(Clone, Debug, Deserialize)]
#[serde(from = "Value")]
pub struct Workload {
    pub key: ObjectKey,
    pub controller: Option<WorkloadName>,
    /// It has the annotation [`annotation::RESTART`].
    pub consents: bool,
    /// Empty for a Job that has ended.
    pub references: Vec<Reference>,
}

/// One place where a workload names a Secret of its namespace.
#[derive(Clone, Debug, Eq, PartialEq)]
pub struct Reference {
    pub secret: String,
    /// Absent if it may be any of the Secret's keys.
    pub key: Option<String>,
    pub via: Via,
    /// The JSON pointer to the Secret's name.
    pub field: String,
    /// Absent for a volume from which no container takes this Secret.
    pub container: Option<String>,
}

#[derive(Clone, Copy, Debug, Eq, Hash, Ord, PartialEq, PartialOrd, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Via {
    Mount,
    Projection,
    SubPath,
    Env,
    EnvFrom,
}

impl Reference {
    /// Whether a container keeps the value that this key had when it started.
    pub fn keeps(&self, key: &str) -> bool {
        self.via.is_fixed_at_start() && self.key.as_ref().is_none_or(|taken| taken == key)
    }
}

impl Via {
    /// Whether a container keeps the value that it started with.
    pub fn is_fixed_at_start(self) -> bool {
        matches!(self, Self::SubPath | Self::Env | Self::EnvFrom)
    }
}

impl std::fmt::Display for Via {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.serialize(f)
    }
}

impl From<Value> for Workload {
    fn from(object: Value) -> Self {
        let metadata = &object["metadata"];
        let has_ended = items(&object["status"]["conditions"]).any(|condition| {
            condition["status"] == "True" && ["Complete", "Failed"].contains(&text(&condition["type"]))
        });
        Self {
            key: ObjectKey::new(text(&metadata["namespace"]), text(&metadata["name"])),
            controller: WorkloadName::controller_of(&object),
            consents: consents(&object),
            references: if has_ended { Vec::new() } else { references(&object) },
        }
    }
}

/// The admission policy takes only this very value, so no other counts here.
pub(super) fn consents(object: &Value) -> bool {
    object["metadata"]["annotations"][annotation::RESTART] == "true"
}

pub(super) fn references(object: &Value) -> Vec<Reference> {
    let at = |pointer: &str| object.pointer(pointer).unwrap_or(&Value::Null);
    let each = |parent: &str, list: &str| -> Vec<String> {
        let list = format!("{parent}/{list}");
        (0..items(at(&list)).len()).map(|index| format!("{list}/{index}")).collect()
    };
    let Some(spec) = POD_SPECS.into_iter().find(|spec| !at(spec)["containers"].is_null()) else {
        return Vec::new();
    };
    let mut found = Vec::new();
    let mut add = |field: &str, key: Option<&str>, via, container: Option<&str>| {
        found.extend(at(field).as_str().map(|name| Reference {
            secret: name.to_owned(),
            key: key.map(str::to_owned),
            via,
            field: field.to_owned(),
            container: container.map(str::to_owned),
        }));
    };

    let containers =
        ["containers", "initContainers", "ephemeralContainers"].map(|list| each(spec, list)).concat();
    let mut mounts = Vec::new();
    for container in &containers {
        let name = text(&at(container)["name"]);
        for variable in each(container, "env") {
            let key = at(&variable)["valueFrom"]["secretKeyRef"]["key"].as_str();
            add(&(variable + "/valueFrom/secretKeyRef/name"), key, Via::Env, Some(name));
        }
        for source in each(container, "envFrom") {
            add(&(source + "/secretRef/name"), None, Via::EnvFrom, Some(name));
        }
        mounts.extend(items(&at(container)["volumeMounts"]).map(|mount| (name, mount)));
    }
    for volume in each(spec, "volumes") {
        let projected =
            each(&volume, "projected/sources").into_iter().map(|it| (it, "name", Via::Projection));
        for (source, name, via) in projected.chain([(volume.clone(), "secretName", Via::Mount)]) {
            let (field, source) = (format!("{source}/secret/{name}"), &at(&source)["secret"]);
            let mounts = mounts.iter().filter(|(_, mount)| mount["name"] == at(&volume)["name"]);
            let taken = mounts.flat_map(|(container, mount)| {
                mounted_keys(source, mount, via).into_iter().map(|(key, via)| (key, via, Some(*container)))
            });
            let taken: Vec<_> = taken.collect();
            let untaken = taken.is_empty().then_some((None, via, None));
            for (key, via, container) in taken.into_iter().chain(untaken) {
                add(&field, key, via, container);
            }
        }
    }
    found
}

/// The keys that one mount takes from one Secret of a volume, and how. `whole` is the way without a subPath.
fn mounted_keys<'a>(source: &'a Value, mount: &'a Value, whole: Via) -> Vec<(Option<&'a str>, Via)> {
    let tidy = |path: &'a Value| text(path).trim_start_matches("./").trim_end_matches('/');
    let sub_path = tidy(&mount["subPath"]);
    if !text(&mount["subPathExpr"]).is_empty() {
        return vec![(None, Via::SubPath)];
    }
    if matches!(sub_path, "" | ".") {
        return vec![(None, whole)];
    }
    if items(&source["items"]).len() == 0 {
        return vec![(sub_path.strip_prefix("..data/").or(Some(sub_path)), Via::SubPath)];
    }
    let is_mounted = |item: &&'a Value| std::path::Path::new(tidy(&item["path"])).starts_with(sub_path);
    items(&source["items"]).filter(is_mounted).map(|item| (item["key"].as_str(), Via::SubPath)).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_sub_path_takes_only_the_keys_under_it() {
        let items = json!([{"key": "token", "path": "auth/jwt"}, {"key": "ca.crt", "path": "ca"}]);
        for (mut mount, items, expected) in [
            (json!({}), json!(null), (None, Via::Mount, Some("app"))),
            (json!({"subPath": "token"}), json!(null), (Some("token"), Via::SubPath, Some("app"))),
            (json!({"subPath": "./token"}), json!([]), (Some("token"), Via::SubPath, Some("app"))),
            (json!({"subPath": "auth/"}), items.clone(), (Some("token"), Via::SubPath, Some("app"))),
            (json!({"subPath": "ca"}), items.clone(), (Some("ca.crt"), Via::SubPath, Some("app"))),
            (json!({"subPath": "other"}), items.clone(), (None, Via::Mount, None)),
            (json!({"subPathExpr": "$(FILE)"}), items, (None, Via::SubPath, Some("app"))),
        ] {
            mount["name"] = json!("v");
            let volumes = json!([{"name": "v", "secret": {"secretName": "t", "items": items}}]);
            let containers = json!([{"name": "app", "volumeMounts": [mount]}]);
            let found = references(&json!({"spec": {"containers": containers, "volumes": volumes}}));
            let found: Vec<_> =
                found.iter().map(|it| (it.key.as_deref(), it.via, it.container.as_deref())).collect();
            assert_eq!(found, [expected], "{mount}");
        }
    }
}
