//! The flags that name a remote cluster in the caller's kubeconfig.

use std::path::PathBuf;

use super::session::Globals;
use crate::{
    cluster::{Cluster, Connection},
    rotation::Rotation,
    workflows::{
        Error,
        remote::{self, CallersRemote},
    },
};

#[derive(Debug, clap::Args)]
pub struct RemoteAccess {
    /// The kubeconfig's context for the remote cluster
    #[arg(long, value_name = "NAME", help_heading = "Cluster")]
    remote_context: Option<String>,

    /// The kubeconfig for the remote cluster [default: the one for the hub]
    #[arg(long, value_name = "FILE", help_heading = "Cluster")]
    remote_kubeconfig: Option<PathBuf>,
}

impl RemoteAccess {
    pub fn is_given(&self) -> bool {
        self.remote_context.is_some() || self.remote_kubeconfig.is_some()
    }

    /// Nothing if neither flag is given.
    pub fn connection(&self, globals: &Globals) -> Option<Connection> {
        let kubeconfig = self.remote_kubeconfig.clone().or_else(|| globals.connection.kubeconfig.clone());
        self.is_given().then(|| Connection { kubeconfig, context: self.remote_context.clone() })
    }

    pub async fn connect(&self, globals: &Globals) -> Result<Option<Cluster>, Error> {
        let Some(connection) = self.connection(globals) else { return Ok(None) };
        let connected = connection.connect("remote-").await;
        connected.map(Some).map_err(|error| Error::from(error).context("for the remote cluster"))
    }

    pub async fn identify(&self, globals: &Globals) -> Result<Option<CallersRemote>, Error> {
        let Some(cluster) = self.connect(globals).await? else { return Ok(None) };
        Ok(Some(CallersRemote::identify(cluster).await?))
    }

    /// Like [`CallersRemote::identify_for_setup`].
    pub async fn identify_for_setup(&self, globals: &Globals) -> Result<Option<CallersRemote>, Error> {
        let Some(cluster) = self.connect(globals).await? else { return Ok(None) };
        Ok(Some(CallersRemote::identify_for_setup(cluster, &globals.connect().await?.cluster).await?))
    }

    /// Like [`remote::resolve`]. It connects to the remote cluster only for a remote rotation.
    pub async fn resolve(
        &self,
        globals: &Globals,
        home: &Cluster,
        rotation: &Rotation,
    ) -> Result<(Rotation, Option<Cluster>), Error> {
        let remote = if rotation.is_remote() { self.identify(globals).await? } else { None };
        remote::resolve(home, remote, rotation).await
    }

    /// The flags, for a command that is printed to be run next.
    pub fn as_typed(&self) -> String {
        let typed =
            Connection { kubeconfig: self.remote_kubeconfig.clone(), context: self.remote_context.clone() };
        typed.as_flags("remote-").trim_start().to_owned()
    }
}
