//! Rotations named on the command line, or read from files before they are applied.

use std::{
    fs::File,
    io::Read,
    path::{Path, PathBuf},
};

use serde_json::Value;

use super::{
    Error,
    session::{self, Globals},
};
use crate::{
    api::{
        TokenRotationSpec, annotation,
        names::{self, ObjectKey},
        rules,
    },
    cluster::Subject,
    rotation::{Intent, preflight::Account},
};

const API_VERSION: &str = "tokenrotor.dev/v1alpha1";
const MAX_FILE_BYTES: usize = 16 << 20;

#[derive(Debug, clap::Args)]
#[group(required = true, multiple = false)]
pub struct Source {
    /// The name of a rotation in the cluster
    #[arg(value_parser = session::parse_name)]
    name: Option<String>,

    /// A YAML or JSON file with rotations, or - for standard input; other kinds in it are passed over
    #[arg(short, long = "filename", value_name = "FILE")]
    files: Vec<PathBuf>,
}

/// Whom the operator runs as.
#[derive(Clone, Debug)]
pub enum Operator {
    ServiceAccount(ObjectKey),
    User(String),
}

#[derive(Debug, clap::Args)]
pub struct OperatorIdentity {
    /// The operator's ServiceAccount as NAMESPACE/NAME, or its user name
    #[arg(long, value_name = "IDENTITY", default_value = "tokenrotor-system/tokenrotor", value_parser = Operator::parse)]
    pub operator: Operator,
}

impl Operator {
    fn parse(text: &str) -> Result<Self, &'static str> {
        let as_key =
            text.trim().strip_prefix("system:serviceaccount:").map(|rest| rest.replacen(':', "/", 1));
        match ObjectKey::parse(as_key.as_deref().unwrap_or(text)).filter(ObjectKey::is_valid) {
            Some(key) => Ok(Self::ServiceAccount(key)),
            None if as_key.is_some() || text.trim().is_empty() => {
                Err("must be NAMESPACE/NAME or a user name")
            }
            None => Ok(Self::User(text.trim().to_owned())),
        }
    }

    pub fn subject(&self) -> Subject {
        match self {
            Self::ServiceAccount(key) => Subject::service_account(key),
            Self::User(name) => Subject::User { name: name.clone(), groups: Vec::new() },
        }
        .authenticated()
    }
}

impl std::fmt::Display for Operator {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::ServiceAccount(key) => key.fmt(f),
            Self::User(name) => name.fmt(f),
        }
    }
}

/// A rotation that may not be applied yet.
pub struct Manifest {
    pub key: ObjectKey,
    /// Empty unless it is from the cluster.
    pub uid: String,
    pub intent: Intent,
    /// Its ServiceAccount, if the files hold that too.
    pub account: Option<Account>,
}

impl Source {
    pub async fn read(&self, globals: &Globals) -> Result<Vec<Manifest>, Error> {
        if let Some(name) = &self.name {
            let rotation = globals.connect().await?.get(name).await?.rotation;
            return Ok(vec![Manifest {
                key: rotation.owner.key,
                uid: rotation.owner.uid,
                intent: rotation.intent?,
                account: None,
            }]);
        }
        let mut objects = Vec::new();
        for path in &self.files {
            let in_file = |cause| Error::failed(format!("{}: {cause}", label(path)));
            let found = read_objects(path).map_err(in_file)?;
            objects.extend(found.into_iter().map(|object| (path.as_path(), object)));
        }
        let rotations: Vec<_> =
            objects.iter().filter(|(_, object)| object["kind"] == "TokenRotation").collect();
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
            None if rotations.iter().any(|(_, object)| object["metadata"]["namespace"].is_null()) => {
                globals.connect().await?.namespace
            }
            _ => chosen.unwrap_or_default().to_owned(),
        };
        let manifest = |(path, object): &(&Path, Value)| {
            let key = key_of(object, &default);
            let invalid =
                |cause: String| Error::failed(format!("{}: TokenRotation {key}: {cause}", label(path)));
            if chosen.is_some_and(|chosen| chosen != key.namespace) {
                return Err(Error::WrongCall(format!("{} is not in the namespace given with -n", key)));
            }
            let intent = read_intent(&key, object).map_err(invalid)?;
            let is_its_account = |object: &&Value| {
                object["kind"] == "ServiceAccount" && key_of(object, &default) == intent.service_account
            };
            let account =
                objects.iter().map(|(_, object)| object).rfind(is_its_account).map(|account| Account {
                    uid: String::new(),
                    consent: account["metadata"]["annotations"][annotation::ROTATIONS]
                        .as_str()
                        .unwrap_or_default()
                        .to_owned(),
                });
            Ok(Manifest { key, uid: String::new(), intent, account })
        };
        rotations.into_iter().map(manifest).collect()
    }
}

fn label(path: &Path) -> String {
    if path == "-" { "standard input".to_owned() } else { path.display().to_string() }
}

fn read_objects(path: &Path) -> Result<Vec<Value>, String> {
    let mut reader: Box<dyn Read> = if path == "-" {
        Box::new(std::io::stdin())
    } else {
        Box::new(File::open(path).map_err(|error| error.to_string())?)
    };
    let options = serde_saphyr::options! {
        // The lines around an error may be those of a Secret.
        with_snippet: false,
        budget: serde_saphyr::budget! { max_reader_input_bytes: Some(MAX_FILE_BYTES) },
    };
    let documents: Result<Vec<Value>, _> = serde_saphyr::read_with_options(&mut reader, options).collect();
    let unwrap_list = |mut document: Value| match document.get_mut("items").map(Value::take) {
        Some(Value::Array(items)) => items,
        _ => vec![document],
    };
    Ok(documents.map_err(|error| error.to_string())?.into_iter().flat_map(unwrap_list).collect())
}

fn key_of(object: &Value, default_namespace: &str) -> ObjectKey {
    let field = |name| {
        Some(&object["metadata"][name])
            .filter(|value| !value.is_null())
            .map(|value| value.as_str().unwrap_or_default())
    };
    ObjectKey::new(field("namespace").unwrap_or(default_namespace), field("name").unwrap_or_default())
}

fn read_intent(key: &ObjectKey, object: &Value) -> Result<Intent, String> {
    for (holds, field, rule) in [
        (object["apiVersion"] == API_VERSION, "apiVersion", &*format!("must be {API_VERSION}")),
        (names::is_name(&key.name), "metadata.name", rules::message::NAME),
        (names::is_namespace(&key.namespace), "metadata.namespace", rules::message::NAMESPACE),
    ] {
        if !holds {
            return Err(format!("{field}: {rule}"));
        }
    }
    // As the API server does with `lifetime:` and nothing after it.
    let spec = without_nulls(object["spec"].clone());
    let mut unknown = None;
    let _: Result<TokenRotationSpec, _> = serde_ignored::deserialize(&spec, |field| {
        unknown.get_or_insert(field.to_string().replace(".?", ""));
    });
    match unknown {
        Some(field) => Err(format!("spec.{field}: there is no such field")),
        None => Intent::read(key, spec).map_err(|problem| problem.message),
    }
}

fn without_nulls(value: Value) -> Value {
    match value {
        Value::Object(fields) => fields
            .into_iter()
            .filter(|(_, value)| !value.is_null())
            .map(|(name, value)| (name, without_nulls(value)))
            .collect(),
        Value::Array(items) => items.into_iter().map(without_nulls).collect(),
        other => other,
    }
}
