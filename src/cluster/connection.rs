//! The flags that choose a cluster, and the place where its configuration is looked for.

use std::{
    env,
    ffi::{OsStr, OsString},
    io::ErrorKind,
    path::PathBuf,
};

use kube::{Client, Config};
use tokio::sync::Mutex;
use tower::BoxError;

use super::{
    Cluster,
    errors::printable,
    kubeconfig::{self, Kubeconfig},
    settings::{anonymous_client, with_our_settings},
};
use crate::text;

/// Which cluster to talk to.
#[derive(Clone, Debug, Default, PartialEq, clap::Args)]
#[command(next_help_heading = "Cluster")]
pub struct Connection {
    /// The kubeconfig to use [default: $KUBECONFIG or ~/.kube/config, else the Pod's own identity]
    #[arg(long, global = true, value_name = "FILE")]
    pub kubeconfig: Option<PathBuf>,

    /// The kubeconfig's context to use [default: its current one]
    #[arg(long, global = true, value_name = "NAME")]
    pub context: Option<String>,
}

#[derive(Debug, thiserror::Error)]
#[error("{}", text::with_hint(.cause, .hint.as_deref()))]
pub struct ConnectError {
    pub cause: String,
    pub hint: Option<String>,
}

impl ConnectError {
    fn new(cause: &str, hint: Option<String>) -> Self {
        Self { cause: format!("cannot load the cluster's configuration: {}", printable(cause)), hint }
    }
}

impl From<BoxError> for ConnectError {
    fn from(cause: BoxError) -> Self {
        cause.downcast().map_or_else(|cause| Self::new(&cause.to_string(), None), |error| *error)
    }
}

/// All contexts of a kubeconfig. It is read once, since it may be a pipe.
pub struct Contexts {
    files: Kubeconfig,
    /// A plugin may prompt, so one logs in at a time.
    logging_in: Mutex<()>,
}

impl Contexts {
    /// The contexts' names, in a group for each cluster, or with `by_namespace` for each namespace of it.
    pub fn groups(&self, by_namespace: bool) -> Vec<Vec<&str>> {
        let mut groups: Vec<(_, Vec<&str>)> = Vec::new();
        for name in self.files.contexts() {
            let place = self
                .files
                .destination(name)
                .map(|(cluster, namespace)| (cluster, by_namespace.then_some(namespace)));
            match groups.iter_mut().find(|(other, _)| place.is_some() && *other == place) {
                Some((_, names)) => names.push(name),
                None => groups.push((place, vec![name])),
            }
        }
        groups.into_iter().map(|(_, names)| names).collect()
    }

    pub async fn connect(&self, context: &str) -> Result<Cluster, ConnectError> {
        let _turn = self.logging_in.lock().await;
        Ok(open_context(&self.files, context, "").await?)
    }
}

impl Connection {
    /// For a command that is printed to be run next. Each flag has a space before it, and `prefix` in its name.
    pub fn as_flags(&self, prefix: &str) -> String {
        let file = self.kubeconfig.iter().map(|path| ("kubeconfig", path.display().to_string()));
        let context = self.context.iter().map(|name| ("context", name.clone()));
        let flag = |(name, value): (_, String)| format!(" --{prefix}{name} {}", text::shell_word(&value));
        file.chain(context).map(flag).collect()
    }

    /// Logs in once, however often a command connects, since a plugin may prompt. An error's advice names
    /// the flags with `prefix`.
    pub async fn connect(&self, prefix: &str) -> Result<Cluster, ConnectError> {
        static CONNECTED: Mutex<Vec<(Connection, Cluster)>> = Mutex::const_new(Vec::new());
        let mut connected = CONNECTED.lock().await;
        if let Some((_, cluster)) = connected.iter().find(|(connection, _)| connection == self) {
            return Ok(cluster.clone());
        }
        let cluster = self.reconnect(prefix).await?;
        connected.push((self.clone(), cluster.clone()));
        Ok(cluster)
    }

    /// Reads the kubeconfig anew, and logs in again.
    pub async fn reconnect(&self, prefix: &str) -> Result<Cluster, ConnectError> {
        Ok(self.open(prefix).await?)
    }

    /// The kubeconfigs that are read.
    pub fn files(&self) -> Vec<PathBuf> {
        self.paths(listed_files().as_deref())
    }

    pub fn all_contexts(&self) -> Result<Contexts, ConnectError> {
        let files = read(&self.files())?;
        if files.contexts().is_empty() {
            let hint = "pass --kubeconfig, or set KUBECONFIG".to_owned();
            return Err(ConnectError::new("there is no context", Some(hint)));
        }
        Ok(Contexts { files, logging_in: Mutex::default() })
    }

    async fn open(&self, prefix: &str) -> Result<Cluster, BoxError> {
        let listed = listed_files();
        let paths = self.paths(listed.as_deref());
        let files = read(&paths)?;
        let context = self.context.as_deref().filter(|name| !name.is_empty()).or(files.current_context());
        // A kubeconfig that was asked for and is of no use must not fall back to the Pod's cluster.
        let is_asked_for = *self != Self::default() || listed.is_some();
        if context.is_none() && !is_asked_for && env::var_os("KUBERNETES_SERVICE_HOST").is_some() {
            return in_pod();
        }
        let context = context.ok_or_else(|| match (paths.as_slice(), listed) {
            // The variable is not quoted: a common mistake is to put the file's text there.
            ([], Some(_)) => ConnectError::new(
                "KUBECONFIG names no file that exists",
                Some("set it to a kubeconfig's path".to_owned()),
            ),
            ([], None) => ConnectError::new(
                "~/.kube/config does not exist",
                Some(format!("pass --{prefix}kubeconfig, or set KUBECONFIG")),
            ),
            _ => ConnectError::new("no context is current", Some(format!("pass --{prefix}context"))),
        })?;
        open_context(&files, context, prefix).await
    }

    /// A listed file that is absent is passed over. One that may not be read is not, since the next may be
    /// for another cluster.
    fn paths(&self, listed: Option<&OsStr>) -> Vec<PathBuf> {
        let is_there = |path: &PathBuf| {
            path.try_exists().unwrap_or_else(|error| error.kind() == ErrorKind::PermissionDenied)
        };
        match (&self.kubeconfig, listed) {
            (Some(path), _) => vec![path.clone()],
            (None, Some(list)) => env::split_paths(list).filter(is_there).collect(),
            (None, None) => Vec::from_iter(
                env::home_dir().map(|home| home.join(".kube/config")).filter(|path| path.exists()),
            ),
        }
    }
}

fn listed_files() -> Option<OsString> {
    env::var_os("KUBECONFIG").filter(|list| !list.is_empty())
}

fn read(paths: &[PathBuf]) -> Result<Kubeconfig, BoxError> {
    let mut files = Kubeconfig::default();
    for path in paths {
        files.add(path).map_err(|cause| format!("{}: {cause}", path.display()))?;
    }
    Ok(files)
}

async fn open_context(files: &Kubeconfig, context: &str, prefix: &str) -> Result<Cluster, BoxError> {
    let in_context = |cause: BoxError| format!("context {context:?}: {cause}");
    let (config, route) = files.load(context).map_err(in_context)?.ok_or_else(|| {
        let advice = format!("pass --{prefix}context with one that `kubectl config get-contexts` lists");
        ConnectError::new(&format!("there is no context {context:?}"), Some(advice))
    })?;
    let own = kubeconfig::log_in(config.clone()).await.map_err(in_context)?;
    Ok(Cluster::new(config.clone(), own, anonymous_client(config)?).reached_by(route))
}

fn in_pod() -> Result<Cluster, BoxError> {
    let config = with_our_settings(Config::incluster()?);
    Ok(Cluster::new(config.clone(), Client::try_from(config.clone())?, anonymous_client(config)?))
}
