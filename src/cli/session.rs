//! The flags that choose a cluster and a namespace, and the names that commands take.

use std::sync::Arc;

use super::output::Terminal;
use crate::{
    api::{names, rules},
    cluster::Connection,
    workflows::{Error, session::Session},
};

#[derive(Debug, clap::Args)]
pub struct Globals {
    #[command(flatten)]
    pub connection: Connection,

    /// The namespace [default: the context's]
    #[arg(short, long = "namespace", global = true, value_name = "NAME", value_parser = names::parse_namespace, help_heading = "Cluster")]
    namespaces: Vec<String>,
}

impl Globals {
    /// Only `run` takes several.
    pub fn namespace(&self) -> Result<Option<&str>, Error> {
        match self.namespaces.as_slice() {
            [] | [_] => Ok(self.namespaces.first().map(String::as_str)),
            _ => Err(Error::wrong_call("give one namespace, or -A for all")),
        }
    }

    pub async fn connect(&self) -> Result<Session, Error> {
        let chosen = self.namespace()?;
        Session::new(self.connection.connect("").await?, chosen, Arc::new(Terminal))
    }
}

/// For an argument: a rotation's `[NAMESPACE/]NAME`, which [`Session::get`] takes.
pub fn parse_name(text: &str) -> Result<String, &'static str> {
    parse_name_of(&["tokenrotation.tokenrotor.dev", "tokenrotations", "tokenrotation", "trot"], text)
}

pub fn parse_set_name(text: &str) -> Result<String, &'static str> {
    parse_name_of(
        &["tokenrotationset.tokenrotor.dev", "tokenrotationsets", "tokenrotationset", "trotset"],
        text,
    )
}

/// For an argument: a Secret's `[NAMESPACE/]NAME`.
pub fn parse_secret_name(text: &str) -> Result<String, &'static str> {
    parse_name_of(&["secret", "secrets"], text)
}

/// Reads `NAME`, `NAMESPACE/NAME` as we print it, or `KIND/NAME` as kubectl does, and drops the kind.
fn parse_name_of(kinds: &[&str], text: &str) -> Result<String, &'static str> {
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

/// For an argument: a RemoteCluster's name, also as kubectl prints it.
pub fn parse_cluster_name(text: &str) -> Result<String, &'static str> {
    let kinds = ["remotecluster.tokenrotor.dev/", "remoteclusters/", "remotecluster/"];
    let name = kinds.iter().find_map(|kind| text.trim().strip_prefix(kind)).unwrap_or(text.trim());
    names::is_name(name).then(|| name.to_owned()).ok_or(rules::message::NAME)
}

/// The rotation's own validation judges the key and the value.
pub fn parse_label(text: &str) -> Result<(String, String), &'static str> {
    let (key, value) = text.split_once('=').ok_or("must be a key and a value, such as team=platform")?;
    Ok((key.trim().to_owned(), value.trim().to_owned()))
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
