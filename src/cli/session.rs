//! The cluster and namespace that a command works on, and the rotations in them.

use serde::de::IgnoredAny;
use serde_json::Value;

use super::{Error, output::some_of, setup::Site};
use crate::{
    api::{
        names::{self, ObjectKey},
        rules,
    },
    cluster::{Cluster, Connection, missing_crd},
    rotation::{Fault, Rotation},
};

#[derive(Debug, clap::Args)]
pub struct Globals {
    #[command(flatten)]
    pub connection: Connection,

    /// The namespace [default: the context's]
    #[arg(short, long = "namespace", global = true, value_name = "NAME", value_parser = names::parse_namespace, help_heading = "Cluster")]
    namespaces: Vec<String>,
}

pub struct Session {
    pub cluster: Cluster,
    pub namespace: String,
    /// Whether the namespace was given with `-n`, and is not merely the context's.
    is_namespace_chosen: bool,
}

/// A rotation, and the object that it was read from.
pub struct Listed {
    pub rotation: Rotation,
    pub object: Value,
}

impl Globals {
    /// Only `run` takes several.
    pub fn namespace(&self) -> Result<Option<&str>, Error> {
        match self.namespaces.as_slice() {
            [] | [_] => Ok(self.namespaces.first().map(String::as_str)),
            _ => Err(Error::WrongCall("give one namespace, or -A for all".to_owned())),
        }
    }

    pub async fn connect(&self) -> Result<Session, Error> {
        let chosen = self.namespace()?;
        let cluster = self.connection.connect("").await.map_err(Error::failed)?;
        let namespace = names::parse_namespace(chosen.unwrap_or(cluster.kube_client().default_namespace()))
            .map_err(|rule| Error::failed(format!("the context's namespace {rule}")))?;
        Ok(Session { cluster, namespace, is_namespace_chosen: chosen.is_some() })
    }
}

/// For an argument: a rotation's `[NAMESPACE/]NAME`, which [`Session::get`] takes.
pub fn parse_name(text: &str) -> Result<String, &'static str> {
    parse_name_of(&["tokenrotation.tokenrotor.dev", "tokenrotations", "tokenrotation", "trot"], text)
}

/// Reads `NAME`, `NAMESPACE/NAME` as we print it, or `KIND/NAME` as kubectl does, and drops the kind.
pub fn parse_name_of(kinds: &[&str], text: &str) -> Result<String, &'static str> {
    let (namespace, name) = match text.trim().split_once('/') {
        Some((kind, name)) if kinds.contains(&kind) => (None, name.trim()),
        Some((namespace, name)) => (Some(names::parse_namespace(namespace)?), name.trim()),
        None => (None, text.trim()),
    };
    match namespace {
        _ if !names::is_name(name) => Err(rules::message::NAME),
        Some(namespace) => Ok(format!("{namespace}/{name}")),
        None => Ok(name.to_owned()),
    }
}

impl Session {
    /// Prints as `the cluster <address>`. A command that changes something says where, since two clusters
    /// can have the same names: see [`Site::did`].
    pub fn site(&self) -> Site<'_> {
        Site::local(&self.cluster)
    }

    /// The object that `[NAMESPACE/]NAME` stands for.
    pub fn key(&self, name: &str) -> ObjectKey {
        ObjectKey::parse(name).unwrap_or_else(|| ObjectKey::new(&self.namespace, name))
    }

    /// Like [`Self::key`], but refuses a name whose namespace contradicts `-n`.
    pub fn checked_key(&self, name: &str) -> Result<ObjectKey, Error> {
        let key = self.key(name);
        if self.is_namespace_chosen && key.namespace != self.namespace {
            return Err(Error::WrongCall(format!("{key} is not in the namespace given with -n")));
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
            None => Err(Error::failed(missing_crd("TokenRotation"))),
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
        Error::failed(format!("there is no rotation {key}{cause}: {advice}"))
    }

    /// A list in a namespace that does not exist is empty, so a typing error would look like good news.
    /// This passes if the caller may not read the namespace.
    pub async fn require_namespace(&self, namespace: &str) -> Result<(), Error> {
        match self.cluster.get::<IgnoredAny>(format!("/api/v1/namespaces/{namespace}")).await {
            Ok(None) => Err(Error::failed(format!("{} has no namespace {namespace}", self.site()))),
            Ok(Some(_)) | Err(_) => Ok(()),
        }
    }

    pub async fn list(&self, namespace: Option<&str>, selector: Option<&str>) -> Result<Vec<Listed>, Error> {
        let objects = self.cluster.list_rotations(namespace, selector).await.map_err(|fault: Fault| {
            match fault.status {
                Some(404) => Error::failed(missing_crd("TokenRotation")),
                Some(400) => Error::WrongCall(format!("the selector is wrong: {fault}")),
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

impl Listed {
    fn new(mut object: Value) -> Result<Self, Error> {
        if let Some(metadata) = object.get_mut("metadata").and_then(Value::as_object_mut) {
            metadata.remove("managedFields");
        }
        let rotation = serde::Deserialize::deserialize(&object).map_err(Error::failed)?;
        Ok(Self { rotation, object })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_is_taken_as_we_and_kubectl_print_it() {
        for (typed, name) in [
            (" deployer\r\n", "deployer"),
            ("ci/deployer", "ci/deployer"),
            (" ci / deployer ", "ci/deployer"),
            ("trot/deployer", "deployer"),
            ("tokenrotation.tokenrotor.dev/deployer", "deployer"),
        ] {
            assert_eq!(parse_name(typed).as_deref(), Ok(name));
        }
        for typed in ["", "ci/", "ci/a/b", "ci/../x"] {
            assert_eq!(parse_name(typed), Err(rules::message::NAME), "{typed}");
        }
        for typed in ["/deployer", "c.i/deployer"] {
            assert_eq!(parse_name(typed), Err(rules::message::NAMESPACE), "{typed}");
        }
    }
}
