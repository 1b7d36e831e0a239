//! The flags that choose a cluster, and the place where its configuration is looked for.

use std::{env, ffi::OsStr, io::ErrorKind, path::PathBuf};

use kube::{Client, Config};
use tokio::sync::Mutex;
use tower::BoxError;

use super::{
    Cluster,
    errors::printable,
    kubeconfig::{self, Kubeconfig},
    settings::{with_our_settings, without_credentials},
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
        self.open(prefix).await.map_err(|cause| {
            cause.downcast().map_or_else(|cause| ConnectError::new(&cause.to_string(), None), |error| *error)
        })
    }

    /// The kubeconfigs that are read.
    pub fn files(&self) -> Vec<PathBuf> {
        self.paths(env::var_os("KUBECONFIG").filter(|list| !list.is_empty()).as_deref())
    }

    async fn open(&self, prefix: &str) -> Result<Cluster, BoxError> {
        let listed = env::var_os("KUBECONFIG").filter(|list| !list.is_empty());
        let paths = self.paths(listed.as_deref());
        let mut files = Kubeconfig::default();
        for path in &paths {
            files.add(path).map_err(|cause| format!("{}: {cause}", path.display()))?;
        }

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
        let in_context = |cause: BoxError| format!("context {context:?}: {cause}");
        let (config, route) = files.load(context).map_err(in_context)?.ok_or_else(|| {
            let advice = format!("pass --{prefix}context with one that `kubectl config get-contexts` lists");
            ConnectError::new(&format!("there is no context {context:?}"), Some(advice))
        })?;
        let own = kubeconfig::log_in(config.clone()).await.map_err(in_context)?;
        Ok(Cluster::new(config.clone(), own, anonymous(config)?).reached_by(route))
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

fn in_pod() -> Result<Cluster, BoxError> {
    let config = with_our_settings(Config::incluster()?);
    Ok(Cluster::new(config.clone(), config.clone().try_into()?, anonymous(config)?))
}

fn anonymous(config: Config) -> Result<Client, kube::Error> {
    without_credentials(config).try_into()
}
