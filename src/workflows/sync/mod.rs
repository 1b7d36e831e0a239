//! Follows targets from outside the cluster.
//!
//! A round renews the reader's own credential, reads each target, writes the file, runs the command, and only
//! then acknowledges. Each step can be repeated, so a process that was killed needs no state but the file and
//! the acknowledgement.

mod destination;
mod file;
mod hook;
mod renewal;
mod result;
mod source;

use std::collections::BTreeMap;

use futures::{StreamExt, stream};

pub use self::{
    destination::{Destination, FileFormat},
    file::PrivateFile,
    hook::Hook,
    renewal::Renewal,
    result::{Outcome, SyncResult},
    source::Followed,
};
use super::{
    CONCURRENCY,
    error::{Error, ErrorKind},
    session::Session,
};
use crate::{api::names::ObjectKey, cluster::Connection, sync::Fetched};

pub struct Request {
    pub followed: Followed,
    /// Which target to read, of a rotation that has several.
    pub secrets: Vec<String>,
    pub destination: Option<Destination>,
    pub hook: Option<Hook>,
    pub renewal: Option<Renewal>,
}

pub struct Follower {
    request: Request,
    session: Session,
    connection: Connection,
    /// By rotation, the last that the command took. `None` while the command is owed a run, whatever the
    /// acknowledgement says: the file has changed, or a failed run may have done half of its work.
    delivered: BTreeMap<ObjectKey, Option<Fetched>>,
    has_failed: bool,
}

impl Follower {
    /// Refuses what no later round could mend.
    pub fn new(session: Session, connection: Connection, request: Request) -> Result<Self, Error> {
        if let Some(Destination { file, .. }) = &request.destination {
            if connection.files().iter().any(|path| file.is_at(path)) {
                return Err(Error::wrong_call(format!("{} is the kubeconfig in use", file.path().display()))
                    .with_hint("give --to another file, and keep this one current with --renew"));
            }
            file.content()?;
        }
        if let (Some(Renewal { rotation, .. }), Followed::Named(named)) =
            (&request.renewal, &request.followed)
            && named.contains(rotation)
        {
            return Err(Error::wrong_call(format!("{rotation} would be both delivered and used to fetch"))
                .with_hint(
                    "give --renew a rotation of its own, so that a leaked token cannot fetch its successor",
                ));
        }
        Ok(Self { request, session, connection, delivered: BTreeMap::new(), has_failed: false })
    }

    /// One round, and another at once if a target changed meanwhile. It fails only for a wrong call: all other
    /// failures are in the results.
    pub async fn settle(&mut self) -> Result<Vec<SyncResult>, Error> {
        let mut results = self.round().await?;
        if results.iter().any(|result| result.outcome == Outcome::Superseded) {
            for later in self.round().await? {
                match results.iter_mut().find(|earlier| earlier.rotation == later.rotation) {
                    Some(SyncResult { outcome: Outcome::Delivered { .. }, .. })
                        if matches!(later.outcome, Outcome::Unchanged { .. }) => {}
                    Some(earlier) => *earlier = later,
                    None => results.push(later),
                }
            }
        }
        Ok(results)
    }

    async fn round(&mut self) -> Result<Vec<SyncResult>, Error> {
        // Someone may have mended the kubeconfig. But a person's may have another current context by now.
        if self.has_failed
            && let Ok(cluster) = self.connection.reconnect("").await
            && (self.request.renewal.is_some() || cluster.url() == self.session.cluster.url())
        {
            self.session.cluster = cluster;
        }
        let mut results = Vec::new();
        let Request { followed, secrets, renewal, .. } = &mut self.request;
        if let Some(renewal) = renewal {
            let outcome = renewal.run(&mut self.session, &self.connection, secrets).await;
            results.push(SyncResult::new(Some(&renewal.rotation), outcome));
        }
        match followed.select(&self.session, renewal.as_ref().map(|renewal| &renewal.rotation)).await {
            Ok(rotations) => {
                let (cluster, secrets) = (&self.session.cluster, &*secrets);
                let fetches = stream::iter(rotations).map(async |(key, rotation)| match rotation {
                    Ok(rotation) => (key, source::fetch(cluster, &rotation, secrets).await),
                    Err(error) => (key, Err(error)),
                });
                let members = fetches.buffered(CONCURRENCY).collect().await;
                results.extend(self.deliver(members).await);
            }
            Err(error) if error.kind == ErrorKind::WrongCall => return Err(error),
            Err(error) => results.push(SyncResult::new(None, Err(error))),
        }
        self.has_failed = results.iter().any(|result| matches!(result.outcome, Outcome::Failed { .. }));
        Ok(results)
    }

    async fn deliver(&mut self, mut members: Vec<source::Member<Fetched>>) -> Vec<SyncResult> {
        for fetched in members.iter_mut().flat_map(|(_, fetched)| fetched) {
            source::withdraw_acknowledgement(&self.session.cluster, fetched).await;
        }
        let Request { destination, followed, .. } = &self.request;
        let changes = destination.as_ref().map(|to| to.write(followed, &mut members)).unwrap_or_default();
        self.delivered.retain(|rotation, _| members.iter().any(|(member, _)| member == rotation));
        self.delivered.extend(changes.written.into_iter().map(|rotation| (rotation, None)));

        let mut results: Vec<_> = changes
            .removed
            .iter()
            .map(|rotation| SyncResult::new(Some(rotation), Ok(Outcome::Removed)))
            .collect();
        for (rotation, fetched) in members {
            let outcome = async { self.hand_over(fetched?).await }.await;
            results.push(SyncResult::new(Some(&rotation), outcome));
        }
        results
    }

    async fn hand_over(&mut self, fetched: Fetched) -> Result<Outcome, Error> {
        let is_due = match self.delivered.insert(fetched.rotation.clone(), None) {
            Some(None) => true,
            last => self.request.hook.is_some() && fetched.is_news(last.flatten().as_ref()),
        };
        if let Some(hook) = self.request.hook.as_ref().filter(|_| is_due) {
            let undelivered = format!("revision {} is not delivered", fetched.revision);
            hook.run(&fetched).await.map_err(|error| error.context(undelivered))?;
        }
        self.delivered.insert(fetched.rotation.clone(), Some(fetched.clone()));
        source::acknowledge(&self.session.cluster, &fetched, is_due).await
    }
}
