//! The command's own kubeconfig: the caller's way to the server, and the token as the only credential.

use std::{
    fs::{File, Permissions},
    io::Write,
    os::unix::fs::{OpenOptionsExt, PermissionsExt},
    path::PathBuf,
};

use tempfile::TempDir;

use crate::{
    delivery::{
        Server,
        formats::{self, Route},
    },
    token::Token,
    workflows::{Error, session::Session},
};

/// Dropping it removes the directory, with any lock or backup that kubectl has put beside the file.
pub struct PrivateKubeconfig {
    directory: TempDir,
    server: Server,
    route: Route,
}

impl PrivateKubeconfig {
    pub async fn prepare(Session { cluster, progress, .. }: &Session) -> Result<Self, Error> {
        let (server, route) = (cluster.own_server().await?, cluster.route.clone().unwrap_or_default());
        if route.needs_proxy_login {
            progress.warn("the command does not get the user and password in your proxy-url");
        }
        let directory = tempfile::Builder::new()
            .prefix("tokenrotor-exec-")
            .permissions(Permissions::from_mode(0o700))
            .tempdir()
            .map_err(|error| {
                Error::failed(format!("cannot make a directory for the kubeconfig: {error}"))
                    .with_hint("set TMPDIR to a directory that you may write")
            })?;
        Ok(Self { directory, server, route })
    }

    pub fn path(&self) -> PathBuf {
        self.directory.path().join("kubeconfig")
    }

    pub fn write(&self, token: &Token) -> Result<(), Error> {
        let (path, text) = (self.path(), formats::kubeconfig_by(token, &self.server, &self.route));
        let file = File::options().write(true).create_new(true).mode(0o600).open(&path);
        file.and_then(|mut file| file.write_all(text.as_bytes()))
            .map_err(|error| Error::failed(format!("cannot write {}: {error}", path.display())))
    }
}
