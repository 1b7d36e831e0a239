//! Rotations named on the command line, or read from files before they are applied.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
    sync::Arc,
};

use super::{
    filenames,
    files::{self, DeclaredAccount, DeclaredRotation, Metadata},
    session::{self, Globals},
};
use crate::{
    api::{
        TokenRotationSpec,
        names::{self, ObjectKey},
        rules,
    },
    cluster::API_VERSION,
    json::without_nulls,
    rbac::Principal,
    rotation::{Manifest, ValidSpec, checks::preflight::Account},
    workflows::Error,
};

/// The targets of all rotations in the files together. `rbac` prints a role for each target's namespace,
/// so this bounds its output.
const MAX_TARGETS: usize = 10_000;

#[derive(Debug, clap::Args)]
#[group(skip)]
#[command(group = clap::ArgGroup::new("source").required(true).args(["name", "files"]))]
pub struct Source {
    /// The name of a rotation in the cluster
    #[arg(value_parser = session::parse_name)]
    pub name: Option<String>,

    /// A YAML or JSON file with rotations, a directory of such files, or - for standard input; other kinds
    /// are passed over. It can be repeated
    #[arg(short, long = "filename", value_name = "FILE")]
    files: Vec<PathBuf>,

    /// Read the directories inside a directory too
    #[arg(short = 'R', long, conflicts_with = "name")]
    recursive: bool,
}

#[derive(Debug, clap::Args)]
pub struct OperatorIdentity {
    /// The operator's ServiceAccount as NAMESPACE/NAME, or its user name
    #[arg(long, value_name = "IDENTITY", default_value = "tokenrotor-system/tokenrotor", value_parser = Principal::parse)]
    pub operator: Principal,

    /// Who the operator is on a remote cluster, in the same form [default: tokenrotor-hubs/<hub>]
    #[arg(long, value_name = "IDENTITY", value_parser = Principal::parse)]
    pub remote_operator: Option<Principal>,
}

impl Source {
    pub async fn read(&self, globals: &Globals) -> Result<Vec<Manifest>, Error> {
        if let Some(name) = &self.name {
            let rotation = globals.connect().await?.get(name).await?.rotation;
            return Ok(vec![Manifest {
                key: rotation.owner.key,
                uid: Some(rotation.uid),
                status: rotation.status,
                spec: rotation.spec?,
                account: None,
                hub: None,
            }]);
        }
        let (mut reader, mut rotations, mut accounts) = (files::Reader::new(), Vec::new(), Vec::new());
        let paths = filenames::expand(&self.files, self.recursive).map_err(Error::failed)?;
        for path in &paths {
            let found = reader.read(path).map_err(|cause| in_file(path, cause))?;
            rotations.extend(found.rotations.into_iter().map(|rotation| (path, rotation)));
            accounts.extend(found.accounts);
        }
        if rotations.is_empty() {
            let files: Vec<_> = self.files.iter().map(|path| label(path)).collect();
            return Err(Error::failed(format!(
                "there is no object of kind TokenRotation in {}",
                files.join(", ")
            )));
        }

        // A file that names its namespaces needs no cluster.
        let chosen = globals.namespace()?;
        let default = match chosen {
            None if rotations.iter().any(|(_, rotation)| rotation.metadata.namespace.is_none()) => {
                globals.connect().await?.namespace
            }
            _ => chosen.unwrap_or_default().to_owned(),
        };
        // Of two ServiceAccounts with one name the later counts, as it does when they are applied.
        let mut by_key = BTreeMap::new();
        for DeclaredAccount { metadata, consent } in accounts {
            by_key.insert(key_of(&metadata, &default), Arc::new(Account { uid: None, consent }));
        }

        let (mut manifests, mut targets) = (Vec::new(), 0);
        for (path, rotation) in rotations {
            let key = key_of(&rotation.metadata, &default);
            if chosen.is_some_and(|chosen| chosen != key.namespace) && names::is_namespace(&key.namespace) {
                return Err(Error::wrong_call(format!("{key} is not in the namespace given with -n")));
            }
            let spec = read_spec(&key, &rotation)
                .map_err(|cause| in_file(path, format!("TokenRotation {key}: {cause}")))?;
            targets += spec.targets.len();
            if targets > MAX_TARGETS {
                return Err(in_file(path, files::over_the_limit(format!("{MAX_TARGETS} targets"))));
            }
            let account = by_key.get(&spec.service_account).cloned();
            manifests.push(Manifest { key, uid: None, spec, account, hub: None, status: Default::default() });
        }
        Ok(manifests)
    }
}

fn label(path: &Path) -> String {
    if path == "-" { "standard input".to_owned() } else { path.display().to_string() }
}

fn in_file(path: &Path, cause: String) -> Error {
    Error::failed(format!("{}: {cause}", label(path)))
}

fn key_of(Metadata { namespace, name }: &Metadata, default_namespace: &str) -> ObjectKey {
    ObjectKey::new(namespace.as_deref().unwrap_or(default_namespace), name)
}

fn read_spec(key: &ObjectKey, rotation: &DeclaredRotation) -> Result<ValidSpec, String> {
    for (holds, field, rule) in [
        (rotation.api_version == API_VERSION, "apiVersion", &*format!("must be {API_VERSION}")),
        (names::is_name(&key.name), "metadata.name", rules::message::NAME),
        (names::is_namespace(&key.namespace), "metadata.namespace", rules::message::NAMESPACE),
    ] {
        if !holds {
            return Err(format!("{field}: {rule}"));
        }
    }
    // As the API server does with `lifetime:` and nothing after it.
    let spec =
        without_nulls(serde_json::from_slice(&rotation.spec).map_err(|error| format!("spec: {error}"))?);
    let mut unknown = None;
    let _: Result<TokenRotationSpec, _> = serde_ignored::deserialize(&spec, |field| {
        unknown.get_or_insert(field.to_string().replace(".?", ""));
    });
    match unknown {
        Some(field) => Err(format!("spec.{field}: there is no such field")),
        None => ValidSpec::read(key, spec).map_err(|problem| problem.to_string()),
    }
}
