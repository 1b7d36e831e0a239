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
    deliveries: BTreeMap<ObjectKey, Delivery>,
    has_selected: bool,
    has_failed: bool,
}

enum Delivery {
    /// The command must run, whatever the acknowledgement says: the file has changed, or a failed run may have
    /// done half of its work.
    Owed,
    Taken(Box<Fetched>),
}

impl Follower {
    /// Refuses what no later round could mend.
    pub fn new(session: Session, connection: Connection, request: Request) -> Result<Self, Error> {
        if let Some(Destination { file, .. }) = &request.destination {
            file.must_not_be_used_by(&connection)?;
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
        Ok(Self {
            request,
            session,
            connection,
            deliveries: BTreeMap::new(),
            has_selected: false,
            has_failed: false,
        })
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
                self.has_selected = true;
                let (cluster, secrets) = (&self.session.cluster, &*secrets);
                let fetches = stream::iter(rotations).map(async |(key, rotation)| match rotation {
                    Ok(rotation) => (key, source::fetch(cluster, &rotation, secrets).await),
                    Err(error) => (key, Err(error)),
                });
                let mut members: Vec<_> = fetches.buffered(CONCURRENCY).collect().await;
                for (_, member) in &mut members {
                    if let (Some(renewal), Ok(fetched)) = (&renewal, &member)
                        && let Err(error) = renewal.keep_apart(fetched)
                    {
                        *member = Err(error);
                    }
                }
                results.extend(self.deliver(members).await);
            }
            // A selector that has worked once is not to blame for a gateway's 400.
            Err(error) if error.kind == ErrorKind::WrongCall && !self.has_selected => return Err(error),
            Err(error) => results.push(SyncResult::new(None, Err(error))),
        }
        self.has_failed = results.iter().any(|result| matches!(result.outcome, Outcome::Failed { .. }));
        Ok(results)
    }

    async fn deliver(&mut self, mut members: Vec<source::Member<Fetched>>) -> Vec<SyncResult> {
        let Request { destination, followed, .. } = &self.request;
        let changes = destination.as_ref().map(|to| to.write(followed, &mut members)).unwrap_or_default();
        self.deliveries.retain(|rotation, _| members.iter().any(|(member, _)| member == rotation));
        self.deliveries.extend(changes.written.into_iter().map(|rotation| (rotation, Delivery::Owed)));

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

    async fn hand_over(&mut self, mut fetched: Fetched) -> Result<Outcome, Error> {
        let has_hook = self.request.hook.is_some();
        let is_due = match self.deliveries.insert(fetched.rotation.clone(), Delivery::Owed) {
            Some(Delivery::Owed) => true,
            Some(Delivery::Taken(last)) => has_hook && fetched.is_news(Some(&last)),
            None => has_hook && fetched.is_news(None),
        };
        if let Some(hook) = self.request.hook.as_ref().filter(|_| is_due) {
            source::withdraw_acknowledgement(&self.session.cluster, &mut fetched).await;
            let undelivered = format!("revision {} is not delivered", fetched.revision);
            hook.run(&fetched).await.map_err(|error| error.context(undelivered))?;
        }
        self.deliveries.insert(fetched.rotation.clone(), Delivery::Taken(Box::new(fetched.clone())));
        source::acknowledge(&self.session.cluster, &fetched, is_due).await
    }
}
