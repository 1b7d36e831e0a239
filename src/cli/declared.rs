//! The objects that are named on the command line, or read from files before they are applied.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
    sync::Arc,
};

use serde::de::DeserializeOwned;
use serde_json::Value;

use super::{
    filenames,
    files::{self, DeclaredAccount, DeclaredObject, Metadata},
    session::{self, Globals},
};
use crate::{
    api::{
        ClusterSourceSpec, RemoteCluster, RemoteClusterSpec, TokenRotationSetSpec, TokenRotationSpec,
        names::{self, ObjectKey, SET_KIND, SOURCE_KIND},
        rules,
    },
    cluster::API_VERSION,
    hub::{parse_hub_name, set::ValidSet, source::ValidSource},
    json::{parse_field, without_nulls},
    rotation::{Manifest, SetManifest, ValidSpec, checks::preflight::Account},
    unpack,
    workflows::{Error, sets},
};

/// The targets of all rotations in the files together. `rbac` prints a role for each target's namespace,
/// so this bounds its output.
const MAX_TARGETS: usize = 10_000;

#[derive(Debug, clap::Args)]
#[group(skip)]
#[command(group = clap::ArgGroup::new("input").required(true).args(["name", "files"]))]
pub struct Input {
    /// The name of a rotation in the cluster
    #[arg(value_parser = session::parse_name)]
    pub name: Option<String>,

    /// A YAML or JSON file with rotations, sets, sources or RemoteClusters, a directory of such files, or - for standard input; other kinds
    /// are passed over. It can be repeated
    #[arg(short, long = "filename", value_name = "FILE")]
    files: Vec<PathBuf>,

    /// Read the directories inside a directory too
    #[arg(short = 'R', long, conflicts_with = "name")]
    recursive: bool,
}

/// The objects that an [`Input`] names.
#[derive(Default)]
pub struct Declared {
    pub rotations: Vec<Manifest>,
    pub sets: Vec<SetManifest>,
    pub sources: Vec<ValidSource>,
    /// By name. One that is invalid matters only to a command that checks it.
    pub clusters: BTreeMap<String, Result<RemoteCluster, String>>,
}

impl Declared {
    /// The hub's name on each RemoteCluster in the files.
    pub fn hubs(&self) -> BTreeMap<String, String> {
        let valid = self.clusters.iter().filter_map(|(name, cluster)| Some((name, cluster.as_ref().ok()?)));
        valid.map(|(name, cluster)| (name.clone(), cluster.spec.hub.clone())).collect()
    }
}

impl Input {
    /// `set` is the value of `--set`.
    pub async fn read(&self, globals: &Globals, set: Option<&str>) -> Result<Declared, Error> {
        if let Some(set) = set {
            return Ok(Declared {
                sets: vec![sets::get(&globals.connect().await?, set).await?],
                ..Declared::default()
            });
        }
        let Some(name) = &self.name else { return self.read_files(globals).await };
        let rotation = globals.connect().await?.get(name).await?.rotation;
        let manifest = Manifest {
            key: rotation.owner.key,
            uid: Some(rotation.uid),
            status: rotation.status,
            spec: rotation.spec?,
            account: None,
            hub: None,
        };
        Ok(Declared { rotations: vec![manifest], ..Declared::default() })
    }

    async fn read_files(&self, globals: &Globals) -> Result<Declared, Error> {
        let (mut reader, mut objects, mut accounts) = (files::Reader::default(), Vec::new(), Vec::new());
        let (paths, mut declared) =
            (filenames::expand(&self.files, self.recursive).map_err(Error::failed)?, Declared::default());
        for path in &paths {
            let found = reader.read(path).map_err(|cause| in_file(path, cause))?;
            objects.extend(found.rotations.into_iter().map(|rotation| (path, "TokenRotation", rotation)));
            objects.extend(found.sets.into_iter().map(|set| (path, SET_KIND, set)));
            declared
                .clusters
                .extend(found.clusters.iter().map(|it| (it.metadata.name.clone(), read_cluster(it))));
            for source in &found.sources {
                let invalid =
                    |cause| in_file(path, format!("{SOURCE_KIND} {}: {cause}", source.metadata.name));
                declared.sources.push(read_source(source).map_err(invalid)?);
            }
            accounts.extend(found.accounts);
        }
        if objects.is_empty() && declared.sources.is_empty() && declared.clusters.is_empty() {
            let files: Vec<_> = self.files.iter().map(|path| unpack::name(path)).collect();
            return Err(Error::failed(format!(
                "there is no object of kind TokenRotation in {}, and no {SET_KIND}, {SOURCE_KIND} or RemoteCluster",
                files.join(", ")
            )));
        }

        // A file that names its namespaces needs no cluster.
        let chosen = globals.namespace()?;
        let default = match chosen {
            None if objects.iter().any(|(.., object)| object.metadata.namespace.is_none()) => {
                globals.connect().await?.namespace
            }
            _ => chosen.unwrap_or_default().to_owned(),
        };
        // Of two ServiceAccounts with one name the later counts, as it does when they are applied.
        let mut by_key = BTreeMap::new();
        for DeclaredAccount { metadata, consent } in accounts {
            by_key.insert(key_of(&metadata, &default), Arc::new(Account { uid: None, consent }));
        }

        let mut targets = 0;
        for (path, kind, object) in objects {
            let key = key_of(&object.metadata, &default);
            if chosen.is_some_and(|chosen| chosen != key.namespace) && names::is_namespace(&key.namespace) {
                return Err(Error::wrong_call(format!("{key} is not in the namespace given with -n")));
            }
            let invalid = |cause| in_file(path, format!("{kind} {key}: {cause}"));
            let spec = read_spec(&object, Some(&key.namespace)).map_err(invalid)?;
            let account = |spec: &ValidSpec| by_key.get(&spec.service_account).cloned();
            if kind == SET_KIND {
                let mut set = read_set(&key, &spec).map_err(invalid)?;
                set.sample.account = account(&set.sample.spec);
                targets += set.sample.spec.targets.len();
                declared.sets.push(set);
            } else {
                let spec = read_rotation(&key, spec).map_err(invalid)?;
                targets += spec.targets.len();
                let (account, status) = (account(&spec), Default::default());
                declared.rotations.push(Manifest { key, uid: None, spec, account, hub: None, status });
            }
            if targets > MAX_TARGETS {
                return Err(in_file(path, files::over_the_limit(format!("{MAX_TARGETS} targets"))));
            }
        }
        Ok(declared)
    }
}

fn in_file(path: &Path, cause: String) -> Error {
    Error::failed(format!("{}: {cause}", unpack::name(path)))
}

fn key_of(Metadata { namespace, name }: &Metadata, default_namespace: &str) -> ObjectKey {
    ObjectKey::new(namespace.as_deref().unwrap_or(default_namespace), name)
}

fn read_spec(object: &DeclaredObject, namespace: Option<&str>) -> Result<Value, String> {
    for (holds, field, rule) in [
        (object.api_version == API_VERSION, "apiVersion", &*format!("must be {API_VERSION}")),
        (names::is_name(&object.metadata.name), "metadata.name", rules::message::NAME),
        (namespace.is_none_or(names::is_namespace), "metadata.namespace", rules::message::NAMESPACE),
    ] {
        if !holds {
            return Err(format!("{field}: {rule}"));
        }
    }
    // As the API server does with `lifetime:` and nothing after it.
    Ok(without_nulls(serde_json::from_slice(&object.spec).map_err(|error| format!("spec: {error}"))?))
}

fn read_rotation(key: &ObjectKey, spec: Value) -> Result<ValidSpec, String> {
    refuse_unknown_fields::<TokenRotationSpec>("spec", &spec)?;
    ValidSpec::read(key, spec).map_err(|problem| problem.to_string())
}

fn read_set(key: &ObjectKey, spec: &Value) -> Result<SetManifest, String> {
    refuse_unknown_fields::<TokenRotationSetSpec>("spec", spec)?;
    // Within a set, serde does not tell which of a rotation's fields it passed over, or failed on.
    if let Some(mut template) = spec["template"].as_object().cloned() {
        template.remove("remote");
        let template = Value::from(template);
        refuse_unknown_fields::<TokenRotationSpec>("spec.template", &template)?;
        parse_field::<TokenRotationSpec>("spec.template", &template)?;
    }
    ValidSet::parse(key, &spec.to_string()).and_then(SetManifest::new)
}

fn read_source(object: &DeclaredObject) -> Result<ValidSource, String> {
    let spec = read_spec(object, None)?;
    refuse_unknown_fields::<ClusterSourceSpec>("spec", &spec)?;
    ValidSource::parse(&object.metadata.name, &spec.to_string())
}

fn read_cluster(object: &DeclaredObject) -> Result<RemoteCluster, String> {
    let spec = read_spec(object, None)?;
    refuse_unknown_fields::<RemoteClusterSpec>("spec", &spec)?;
    let mut cluster = RemoteCluster::new(&object.metadata.name, parse_field("spec", &spec)?);
    parse_hub_name(&cluster.spec.hub).map_err(|rule| format!("spec.hub: {rule}"))?;
    let labels = serde_json::from_slice(&object.labels);
    cluster.metadata.labels = labels.map_err(|_| "metadata.labels: each value must be text")?;
    Ok(cluster)
}

fn refuse_unknown_fields<T: DeserializeOwned>(place: &str, value: &Value) -> Result<(), String> {
    let mut unknown = None;
    let _: Result<T, _> = serde_ignored::deserialize(value, |field| {
        unknown.get_or_insert(field.to_string().replace(".?", ""));
    });
    unknown.map_or(Ok(()), |field| Err(format!("{place}.{field}: there is no such field")))
}
