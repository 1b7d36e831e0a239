//! Finds the Secrets that Pods and their controllers name.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{name::WorkloadName, rollout::Restart};
use crate::{
    api::{
        annotation,
        names::{ObjectKey, is_name, shorten},
    },
    json::{items, text},
};

/// Where each kind has its Pod's spec.
const POD_SPECS: [&str; 3] = ["/spec", "/spec/template/spec", "/spec/jobTemplate/spec/template/spec"];

/// The limit on a volume's files times its mounts. Beyond it, each of the volume's Secrets counts as taken whole,
/// so that one Pod cannot make millions of references.
const MAX_MOUNTED_FILES: usize = 256;
const MAX_KEY_LENGTH: usize = 253;

/// A Pod, or an object that makes Pods.
#[derive(Clone, Debug, Deserialize)]
#[serde(from = "Value")]
pub struct Workload {
    pub key: ObjectKey,
    pub controller: Option<WorkloadName>,
    /// It has the annotation [`annotation::RESTART`].
    pub consents: bool,
    /// For a Pod, the operator's restart that made it.
    pub restart: Option<Box<Restart>>,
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
            restart: Restart::of(metadata).map(Box::new),
            references: if has_ended { Vec::new() } else { references(&object) },
        }
    }
}

/// The admission policy accepts only the exact value `true`, so no other value counts here.
pub(super) fn consents(object: &Value) -> bool {
    object["metadata"]["annotations"][annotation::RESTART] == "true"
}

pub(super) fn references(object: &Value) -> Vec<Reference> {
    let found = POD_SPECS
        .into_iter()
        .find_map(|at| Some((at, object.pointer(at)?)).filter(|(_, it)| it["containers"].is_array()));
    let Some((at, spec)) = found else { return Vec::new() };
    let mut references = Vec::new();
    let mut mounts: BTreeMap<&str, Vec<Mount<'_>>> = BTreeMap::new();
    for list in ["containers", "initContainers", "ephemeralContainers"] {
        for (index, container) in items(&spec[list]).enumerate() {
            references.extend(in_environment(container, &format!("{at}/{list}/{index}")));
            for mount in items(&container["volumeMounts"]) {
                let of_volume = mounts.entry(text(&mount["name"])).or_default();
                of_volume.push(Mount { container: text(&container["name"]), spec: mount });
            }
        }
    }
    for (index, volume) in items(&spec["volumes"]).enumerate() {
        let mounts = mounts.get(text(&volume["name"])).map_or(&[][..], Vec::as_slice);
        references.extend(in_volume(volume, mounts, &format!("{at}/volumes/{index}")));
    }
    references
}

/// One of a container's `volumeMounts`.
struct Mount<'a> {
    container: &'a str,
    spec: &'a Value,
}

/// One Secret of a volume. A projected volume may have several.
struct Source<'a> {
    spec: &'a Value,
    name: &'a Value,
    /// The JSON pointer to the Secret's name.
    field: String,
    /// How a mount without a subPath takes the Secret.
    via: Via,
}

impl Reference {
    /// Nothing unless `name` can be a Secret's.
    fn new(
        name: &Value,
        field: String,
        key: Option<&str>,
        via: Via,
        container: Option<&str>,
    ) -> Option<Self> {
        let secret = name.as_str().filter(|name| is_name(name))?.to_owned();
        let key = key.map(|key| shorten(key, MAX_KEY_LENGTH));
        Some(Self { secret, key, via, field, container: container.map(str::to_owned) })
    }
}

/// `at` is the JSON pointer to the container.
fn in_environment<'a>(container: &'a Value, at: &'a str) -> impl Iterator<Item = Reference> {
    let name = Some(text(&container["name"]));
    let variables = items(&container["env"]).enumerate().filter_map(move |(index, variable)| {
        let source = &variable["valueFrom"]["secretKeyRef"];
        let field = format!("{at}/env/{index}/valueFrom/secretKeyRef/name");
        Reference::new(&source["name"], field, source["key"].as_str(), Via::Env, name)
    });
    variables.chain(items(&container["envFrom"]).enumerate().filter_map(move |(index, source)| {
        Reference::new(
            &source["secretRef"]["name"],
            format!("{at}/envFrom/{index}/secretRef/name"),
            None,
            Via::EnvFrom,
            name,
        )
    }))
}

/// `at` is the JSON pointer to the volume.
fn sources<'a>(volume: &'a Value, at: &str) -> Vec<Source<'a>> {
    let projected = items(&volume["projected"]["sources"]).enumerate().map(|(index, source)| Source {
        spec: &source["secret"],
        name: &source["secret"]["name"],
        field: format!("{at}/projected/sources/{index}/secret/name"),
        via: Via::Projection,
    });
    let plain = Source {
        spec: &volume["secret"],
        name: &volume["secret"]["secretName"],
        field: format!("{at}/secret/secretName"),
        via: Via::Mount,
    };
    projected.chain([plain]).filter(|source| source.spec.is_object()).collect()
}

fn in_volume(volume: &Value, mounts: &[Mount<'_>], at: &str) -> Vec<Reference> {
    let sources = sources(volume, at);
    let files: usize = sources.iter().map(|source| items(&source.spec["items"]).len().max(1)).sum();
    let by_sub_path =
        mounts.iter().find(|mount| !mount.spec["subPath"].is_null() || !mount.spec["subPathExpr"].is_null());

    let mut references = Vec::new();
    for source in sources {
        let mut add = |key, via, container| {
            references.extend(Reference::new(source.name, source.field.clone(), key, via, container));
        };
        if files.saturating_mul(mounts.len()) > MAX_MOUNTED_FILES {
            let container = by_sub_path.or(mounts.first()).map(|mount| mount.container);
            add(None, by_sub_path.map_or(source.via, |_| Via::SubPath), container);
            continue;
        }
        let mut is_mounted = false;
        for mount in mounts {
            for (key, via) in mounted_keys(source.spec, mount.spec, source.via) {
                is_mounted = true;
                add(key, via, Some(mount.container));
            }
        }
        if !is_mounted {
            add(None, source.via, None);
        }
    }
    references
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
    // The kubelet keeps the files in the directory `..data`, and links each into the volume's root.
    if sub_path == "..data" {
        return vec![(None, Via::SubPath)];
    }
    let sub_path = sub_path.strip_prefix("..data/").unwrap_or(sub_path);
    if items(&source["items"]).len() == 0 {
        return vec![(Some(sub_path), Via::SubPath)];
    }
    let is_mounted = |item: &&'a Value| std::path::Path::new(tidy(&item["path"])).starts_with(sub_path);
    items(&source["items"]).filter(is_mounted).map(|item| (item["key"].as_str(), Via::SubPath)).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn very_many_sources_and_mounts_give_one_reference_for_each_source() {
        let volumes =
            json!([{"name": "v", "projected": {"sources": vec![json!({"secret": {"name": "t"}}); 1500]}}]);
        let mounts = vec![json!({"name": "v", "subPath": "other"}); 1500];
        let found = references(
            &json!({"spec": {"containers": [{"name": "app", "volumeMounts": mounts}], "volumes": volumes}}),
        );
        assert!(found.len() == 1500 && found.iter().all(|reference| reference.keeps("token")));
    }

    #[test]
    fn a_sub_path_takes_only_the_keys_under_it() {
        let items = json!([{"key": "token", "path": "auth/jwt"}, {"key": "ca.crt", "path": "ca"}]);
        for (mut mount, items, expected) in [
            (json!({}), json!(null), (None, Via::Mount, Some("app"))),
            (json!({"subPath": "token"}), json!(null), (Some("token"), Via::SubPath, Some("app"))),
            (json!({"subPath": "./token"}), json!([]), (Some("token"), Via::SubPath, Some("app"))),
            (json!({"subPath": "auth/"}), items.clone(), (Some("token"), Via::SubPath, Some("app"))),
            (json!({"subPath": "ca"}), items.clone(), (Some("ca.crt"), Via::SubPath, Some("app"))),
            (json!({"subPath": "..data"}), json!(null), (None, Via::SubPath, Some("app"))),
            (json!({"subPath": "..data/auth"}), items.clone(), (Some("token"), Via::SubPath, Some("app"))),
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
