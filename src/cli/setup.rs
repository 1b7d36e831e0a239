//! Changes that a command makes with the caller's rights. Each is printed with the cluster that it was
//! made in, since these commands work on two.

use std::{
    fs::File,
    io::{self, BufRead, BufReader, IsTerminal},
};

use serde::de::DeserializeOwned;
use serde_json::Value;

use super::{
    Error,
    output::{self, Encoding, Grade},
};
use crate::{
    cluster::{Cluster, ObjectRef},
    rotation::Fault,
};

/// A cluster, and what it is to the command.
#[derive(Clone, Copy)]
pub struct Site<'a> {
    pub cluster: &'a Cluster,
    role: &'static str,
}

impl<'a> Site<'a> {
    pub fn hub(cluster: &'a Cluster) -> Self {
        Self { cluster, role: "the hub" }
    }

    pub fn remote(cluster: &'a Cluster) -> Self {
        Self { cluster, role: "the remote" }
    }

    pub fn local(cluster: &'a Cluster) -> Self {
        Self { cluster, role: "the cluster" }
    }

    /// Output that cannot be written must not stop a command between two changes.
    pub fn did(self, what: impl std::fmt::Display) {
        _ = output::print(&Grade::Passed.line(&format!("on {self}: {what}")));
    }

    /// For `map_err`.
    pub fn cannot(self, what: impl std::fmt::Display) -> impl FnOnce(Fault) -> Error {
        move |fault| Error::failed(format!("cannot {what} on {self}: {}", Error::from(fault)))
    }

    /// The UID of the namespace kube-system.
    pub async fn id(self) -> Result<String, Error> {
        super::remote::read_id(self.cluster).await
    }

    pub async fn read<T: DeserializeOwned>(self, object: &ObjectRef) -> Result<Option<T>, Error> {
        self.cluster.read_object(object).await.map_err(self.cannot(format!("read {object}")))
    }

    pub async fn list<T: DeserializeOwned>(
        self,
        api_version: &str,
        kind: &str,
        namespace: Option<&str>,
    ) -> Result<Vec<T>, Error> {
        let listed = self.cluster.list_objects(api_version, kind, namespace).await;
        listed.map_err(self.cannot(format!("list {kind}s")))
    }

    /// Says nothing if the object is already as it should be.
    pub async fn apply(self, object: &Value) -> Result<Value, Error> {
        let name = ObjectRef::of(object);
        let before: Option<Value> = self.read(&name).await?;
        let after = self.cluster.apply_object(object).await.map_err(self.cannot(format!("apply {name}")))?;
        match before {
            None => self.did(format!("created {name}")),
            Some(before) if content(&before) != content(&after) => self.did(format!("updated {name}")),
            Some(_) => {}
        }
        Ok(after)
    }

    pub async fn apply_all(self, objects: &[Value]) -> Result<(), Error> {
        for object in objects {
            self.apply(object).await?;
        }
        Ok(())
    }

    pub async fn delete(self, object: &ObjectRef) -> Result<(), Error> {
        if self.cluster.delete_object(object).await.map_err(self.cannot(format!("delete {object}")))? {
            self.did(format!("deleted {object}"));
        }
        Ok(())
    }
}

impl std::fmt::Display for Site<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} {}", self.role, self.cluster.url())
    }
}

/// The parts of an object that an apply can change.
fn content(object: &Value) -> Vec<&Value> {
    let fields = object.as_object().into_iter().flatten();
    let own =
        fields.filter(|(name, _)| !matches!(name.as_str(), "metadata" | "status")).map(|(_, value)| value);
    own.chain([&object["metadata"]["labels"], &object["metadata"]["annotations"]]).collect()
}

/// Asks whether to go on. `action` completes "this would".
pub fn confirm(action: &str, is_confirmed: bool) -> Result<(), Error> {
    if is_confirmed {
        return Ok(());
    }
    ask(action, Some(io::stdin().lock()).filter(IsTerminal::is_terminal))
}

/// Like [`confirm`], for a command whose standard input may have been a pipe with its data.
pub fn confirm_after_input(action: &str) -> Result<(), Error> {
    ask(action, File::open("/dev/tty").ok().filter(|_| io::stderr().is_terminal()).map(BufReader::new))
}

fn ask(action: &str, terminal: Option<impl BufRead>) -> Result<(), Error> {
    let terminal =
        terminal.ok_or_else(|| Error::WrongCall(format!("this would {action}: pass --yes to confirm")))?;
    output::prompt(format!("This would {action}. Go on? [y/N] "));
    let answer = terminal.lines().next().and_then(Result::ok).unwrap_or_default();
    match answer.trim().to_lowercase().as_str() {
        "y" | "yes" => Ok(()),
        _ => Err(Error::failed("nothing was done")),
    }
}

#[derive(Debug, clap::Args)]
pub struct Export {
    /// Change nothing, and print the manifests: all, or with =hub or =remote those for one cluster
    #[arg(long = "export", value_name = "PART", num_args = 0..=1, require_equals = true, default_missing_value = "all")]
    pub part: Option<Part>,
}

#[derive(Clone, Copy, Debug, Eq, PartialEq, clap::ValueEnum)]
pub enum Part {
    All,
    Hub,
    Remote,
}

impl Part {
    pub fn print(self, on_remote: &[Value], on_hub: &[Value]) -> Result<(), Error> {
        let mut documents = Vec::new();
        for (part, place, objects) in [(Self::Remote, "remote", on_remote), (Self::Hub, "hub", on_hub)] {
            let comment = if on_remote.is_empty() { String::new() } else { format!("# On the {place}\n") };
            for object in objects.iter().filter(|_| self == Self::All || self == part) {
                documents.push(comment.clone() + &Encoding::Yaml.encode(object)?);
            }
        }
        output::print_document(&documents.join("---\n"))
    }
}
