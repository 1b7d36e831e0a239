//! What the visits of all sources share: their turns, and the clusters that are being worked on.

use std::{collections::BTreeMap, time::Duration};

use parking_lot::Mutex;
use tokio::sync::Semaphore;

use crate::{
    api::{RemoteCluster, RemoteClusterStatus},
    cluster::Cluster,
    controller::{Context, remotes::Lookup},
    hub::{
        HubAccount,
        source::{Obstacle, Reason, Record, Source},
    },
    workflows::{
        Progress,
        source::{Fleet, Visit},
    },
};

/// A join mostly waits for its remote. More of them would only crowd the hub's API server, and delay a `revoke`.
pub const AT_ONCE: usize = 24;

/// The longest pause between two tries, and the least silence after which a cluster's name can pass to another.
pub fn patience(context: &Context) -> Duration {
    const LONGEST: Duration = Duration::from_secs(60);
    context.settings.check_interval.to_std().map_or(LONGEST, |interval| interval.min(LONGEST))
}

pub struct Visits<'a> {
    context: &'a Context,
    turns: Semaphore,
    /// By cluster. Only a visit that joins its cluster has a reservation.
    under_way: Mutex<BTreeMap<String, Option<Reservation>>>,
}

/// A hub's account on one cluster, which only one visit at a time may make.
#[derive(PartialEq)]
struct Reservation {
    hub: String,
    cluster_id: String,
}

impl<'a> Visits<'a> {
    pub fn new(context: &'a Context) -> Self {
        Self { context, turns: Semaphore::new(AT_ONCE), under_way: Mutex::default() }
    }

    pub async fn make(&self, source: &Source, name: &str) -> Result<(), Obstacle> {
        let Context { home, remotes, .. } = self.context;
        let source = source.spec.as_ref().map_err(|cause| Reason::InvalidSpec.because(cause))?;
        let _turn = self.turns.acquire().await;
        let hub_id = remotes.hub_id(&home.cluster).await;
        let hub_id = hub_id.map_err(|fault| Obstacle::of_call("read the hub's own kube-system", &fault))?;
        if self.under_way.lock().contains_key(name) {
            return Err(Reason::JoinFailed.because("another source has a cluster of this name"));
        }
        self.under_way.lock().insert(name.to_owned(), None);
        let visit = Visit {
            source,
            name,
            home: &home.cluster,
            account: HubAccount::new(Some(&source.hub), hub_id.to_owned()),
            credential_namespace: remotes.credential_namespace(),
            fleet: self,
            progress: &Log { source: &source.name, cluster: name },
        };
        // Boxed, so that a visit which waits for its turn takes no room.
        let result = Box::pin(visit.run()).await;
        self.under_way.lock().remove(name);
        result
    }
}

impl Fleet for Visits<'_> {
    fn aliases(&self, name: &str, id: &str) -> Vec<RemoteCluster> {
        let all = self.context.remotes.listed().into_iter().flatten().flatten();
        let has_it = |it: &RemoteCluster| {
            it.recorded_id().map_or_else(|| Record::id_of(it).as_deref() == Some(id), |own| own == id)
        };
        let status =
            RemoteClusterStatus { cluster_id: Some(id.to_owned()), ..RemoteClusterStatus::default() };
        let aliases = all.filter(|it| has_it(it) && it.metadata.name.as_deref() != Some(name));
        aliases
            .map(|alias| RemoteCluster { status: Some(status.clone()), ..RemoteCluster::clone(&alias) })
            .collect()
    }

    fn is_long_away(&self, name: &str) -> bool {
        let Lookup::Found(remote, _) = self.context.remotes.look_up(name) else { return false };
        remote.away_since().is_some_and(|since| since.elapsed() >= patience(self.context))
    }

    fn reserve(&self, name: &str, hub: &str, id: &str) -> Result<(), String> {
        let wanted = Some(Reservation { hub: hub.to_owned(), cluster_id: id.to_owned() });
        let mut under_way = self.under_way.lock();
        if let Some((other, _)) = under_way.iter().find(|(other, its)| *other != name && **its == wanted) {
            return Err(other.clone());
        }
        under_way.insert(name.to_owned(), wanted);
        Ok(())
    }

    fn connection(&self, name: &str) -> Option<Cluster> {
        self.context.remotes.look_up(name).issuer().map(|issuer| issuer.cluster.clone())
    }
}

struct Log<'a> {
    source: &'a str,
    cluster: &'a str,
}

impl Progress for Log<'_> {
    fn did(&self, place: &str, what: &str) {
        self.note(&format!("on {place}: {what}"));
    }

    fn warn(&self, text: &str) {
        tracing::warn!(source = self.source, cluster = self.cluster, "{text}");
    }

    fn note(&self, text: &str) {
        tracing::info!(source = self.source, cluster = self.cluster, "{text}");
    }

    fn waiting(&self, _: Option<&str>) {}
}
