//! `--renew`: keeps the reader's own kubeconfig current. A mistake here locks the machine out, so new content
//! takes the file's place only after it has logged in.

use std::path::Path;

use super::{
    file::{PrivateFile, Staged},
    result::Outcome,
    source,
};
use crate::{
    api::names::ObjectKey,
    cluster::{Cluster, Connection},
    sync::{Fetched, OwnKubeconfig, trusting_both},
    workflows::{Error, session::Session},
};

pub struct Renewal {
    pub(super) rotation: ObjectKey,
    file: PrivateFile,
    last: Option<Fetched>,
}

impl Renewal {
    pub fn new(rotation: ObjectKey, kubeconfig: &Path) -> Result<Self, Error> {
        let renewal = Self { rotation, file: PrivateFile::lock(kubeconfig)?, last: None };
        renewal.read().map(|_| renewal)
    }

    /// Fails if a consumer would get the reader's own rights with this token.
    pub(super) fn keep_apart(&self, fetched: &Fetched) -> Result<(), Error> {
        let is_own =
            |own: &Fetched| fetched.cluster.is_none() && own.token.claims().sub == fetched.token.claims().sub;
        match self.last.as_ref().is_some_and(is_own) {
            true => Err(Error::failed(format!(
                "it has the ServiceAccount of {}, so its token could fetch its successor",
                self.rotation
            ))
            .with_hint("give the rotation of --renew a ServiceAccount of its own")),
            false => Ok(()),
        }
    }

    fn read(&self) -> Result<OwnKubeconfig, Error> {
        OwnKubeconfig::parse(&self.file.read()?).ok_or_else(|| {
            self.refusal("must have one cluster, and one user with only a ServiceAccount's token")
        })
    }

    fn refusal(&self, cause: &str) -> Error {
        Error::failed(format!("for --renew, {} {cause}", self.file.path().display()))
            .with_hint(format!("make one with `tokenrotor token {} -o kubeconfig`", self.rotation))
    }

    /// From then on the session uses the renewed credential.
    pub(super) async fn run(
        &mut self,
        session: &mut Session,
        connection: &Connection,
        secrets: &[String],
    ) -> Result<Outcome, Error> {
        let rotation = source::read_rotation(session, &self.rotation).await?;
        if rotation.is_remote() {
            return Err(Error::failed("its token is for another cluster")
                .with_hint("give --renew a rotation without spec.remote"));
        }
        let fetched = source::fetch(&session.cluster, &rotation, secrets).await?;
        let held = self.read()?;
        if held.token.claims().sub != fetched.token.claims().sub {
            return Err(self.refusal("must hold a token of this rotation's ServiceAccount"));
        }
        let is_renewed = |last: &Fetched| (&last.token, &last.ca) == (&fetched.token, &fetched.ca);
        if held.token == fetched.token && self.last.as_ref().is_some_and(is_renewed) {
            return source::acknowledge(&session.cluster, &fetched, false).await;
        }
        if self.last.is_none() && !fetched.awaits_ack {
            session.progress.warn(&format!(
                "set awaitAck on the target {}: without it, this machine is locked out if it is off for a whole grace period",
                fetched.target
            ));
        }

        // The target's CA may be one that the server has yet to use, or may not be for this machine's address.
        let (working, announced) = (session.cluster.own_server().await?.ca, fetched.ca.as_deref());
        let renewed = held.with_token(&fetched.token);
        let with_ca =
            |ca: Option<&str>| if ca == working.as_deref() { renewed.clone() } else { renewed.with_ca(ca) };
        let mut content = with_ca(announced);
        let tried = match try_out(&self.file, &content, connection, &fetched.target).await {
            Ok(success) => Ok(success),
            Err(_) => {
                content = with_ca(trusting_both(working.as_deref(), announced).as_deref());
                try_out(&self.file, &content, connection, &fetched.target).await
            }
        };
        let (staged, cluster) = tried.map_err(|error| {
            error.context(format!(
                "revision {} does not work, so the kubeconfig stays as it is",
                fetched.revision
            ))
        })?;

        let has_changed = content != held;
        if has_changed || !self.file.is_private() {
            staged.commit()?;
        }
        session.cluster = cluster;
        source::acknowledge(&session.cluster, self.last.insert(fetched), has_changed).await
    }
}

/// Logs in with this content, and makes the call on which the next renewal depends.
async fn try_out<'a>(
    file: &'a PrivateFile,
    content: &OwnKubeconfig,
    connection: &Connection,
    target: &ObjectKey,
) -> Result<(Staged<'a>, Cluster), Error> {
    let staged = file.stage(&content.render())?;
    let trial = Connection { kubeconfig: Some(staged.staging_path().to_owned()), ..connection.clone() };
    let cluster = trial.reconnect("").await?;
    cluster.read_secret(target).await.map_err(Error::failed)?;
    Ok((staged, cluster))
}
