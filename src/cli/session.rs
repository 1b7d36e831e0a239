//! The cluster and namespace that a command works on, and the rotations in them.

use serde_json::Value;

pub use super::remote::RemoteAccess;
use super::{Error, setup::Site};
use crate::{
    api::names::{self, ObjectKey},
    cluster::{Cluster, Connection},
    rotation::{Fault, Rotation},
};

pub const MISSING_CRD: &str =
    "the TokenRotation CRD is not installed in this cluster: kubectl apply -f crds/";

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
        let cluster = self.connection.connect().await.map_err(Error::failed)?;
        let namespace = names::parse_namespace(chosen.unwrap_or(cluster.kube_client().default_namespace()))
            .map_err(|rule| Error::failed(format!("the context's namespace {rule}")))?;
        Ok(Session { cluster, namespace })
    }
}

/// For an argument: a rotation's name, also as kubectl prints it.
pub fn parse_name(text: &str) -> Result<String, &'static str> {
    let kinds = ["tokenrotation.tokenrotor.dev/", "tokenrotations/", "tokenrotation/", "trot/"];
    let name = kinds.iter().find_map(|kind| text.trim().strip_prefix(kind)).unwrap_or(text.trim());
    match names::is_name(name) {
        true => Ok(name.to_owned()),
        false if name.contains('/') => Err("give the name alone, and the namespace with -n"),
        false => Err(crate::api::rules::message::NAME),
    }
}

impl Session {
    /// Prints as `the cluster <address>`. A command that changes something says where, since two clusters
    /// can have the same names: see [`Site::did`].
    pub fn site(&self) -> Site<'_> {
        Site::local(&self.cluster)
    }

    pub fn key(&self, name: &str) -> ObjectKey {
        ObjectKey::new(&self.namespace, name)
    }

    pub async fn find(&self, name: &str) -> Result<Option<Listed>, Error> {
        let object = self.cluster.read_rotation(&self.key(name)).await?;
        self.set_clock().await;
        object.map(Listed::new).transpose()
    }

    pub async fn get(&self, name: &str) -> Result<Listed, Error> {
        let key = self.key(name);
        match self.find(name).await? {
            Some(listed) => Ok(listed),
            None if self.cluster.has_crd().await? => {
                Err(Error::failed(format!("there is no rotation {key}: `tokenrotor status -A` lists them")))
            }
            None => Err(Error::failed(MISSING_CRD)),
        }
    }

    pub async fn list(&self, namespace: Option<&str>, selector: Option<&str>) -> Result<Vec<Listed>, Error> {
        let objects = self.cluster.list_rotations(namespace, selector).await.map_err(|fault: Fault| {
            match fault.status {
                Some(404) => Error::failed(MISSING_CRD),
                Some(400) => Error::WrongCall(format!("the selector is wrong: {fault}")),
                _ => fault.into(),
            }
        })?;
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
