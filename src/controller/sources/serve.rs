//! The task of one source.

use std::{
    collections::BTreeMap,
    sync::Arc,
    time::{Duration, Instant},
};

use futures::{
    FutureExt, StreamExt,
    future::{Fuse, FusedFuture},
    stream::FuturesUnordered,
};
use kube::ResourceExt;
use tokio::time::{MissedTickBehavior, interval};

use super::{
    TICK,
    agenda::{Agenda, Versions},
    visit::{self, Visits},
};
use crate::{
    api::{ClusterSourceStatus, Condition, RemoteCluster},
    controller::{
        Context,
        mirror::{self, Mirror},
    },
    hub::source::{Member, Obstacle, Reason, Source, ValidSource, status},
    rotation::{self, Rotation},
    workflows::source::SecretName,
};

/// How often the status is worked out. A burst of joins then costs one write in this time.
const STATUS_EVERY: Duration = Duration::from_secs(1);

/// How long the first status waits for every cluster's first visit. Without them, it would drop the failures that
/// the last operator found.
const FIRST_LOOK: Duration = Duration::from_secs(15);

/// Ends when the source is gone, or needs the Secrets of another namespace. Visits that are under way end first,
/// since one may have a first token to revoke.
pub async fn run(context: &Context, visits: &Visits<'_>, first: &Source) {
    let (namespace, secrets) = (namespace_of(first), Mirror::new(|it: &SecretName| &it.metadata.name));
    let follow = async {
        match namespace.zip(context.remotes.keepers_scope()) {
            Some((namespace, scope)) => {
                mirror::follow(context, &SecretName::collection(namespace), &scope, |news| secrets.take(news))
                    .await
            }
            None => std::future::pending().await,
        }
    };
    tokio::select! {
        _ = follow => {}
        () = work(context, visits, first, &secrets) => {}
    }
}

fn namespace_of(source: &Source) -> Option<&str> {
    source.spec.as_ref().ok().map(|spec| spec.namespace.as_str())
}

async fn work(context: &Context, visits: &Visits<'_>, first: &Source, secrets: &Mirror<SecretName>) {
    let (mut agenda, mut under_way) = (Agenda::new(visit::patience(context)), FuturesUnordered::new());
    let (mut ticks, mut status_due_at) = (interval(TICK), Instant::now());
    let first_look_ends_at = Instant::now() + FIRST_LOOK;
    let mut writing = std::pin::pin!(Fuse::terminated());
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    loop {
        tokio::select! {
            Some((name, result)) = under_way.next() => {
                let name: String = name;
                if let Some(Obstacle { reason, message }) = agenda.end(&name, result, Instant::now()) {
                    tracing::warn!(source = first.name, cluster = name, %reason, "{message}");
                }
                continue;
            }
            () = &mut writing => continue,
            _ = ticks.tick() => {}
        }
        // While the sources cannot be listed, this one may have changed or gone.
        let Ok(source) = context.sources.get(&first.name) else { continue };
        let Some(source) = source.filter(|it| it.uid == first.uid && namespace_of(it) == namespace_of(first))
        else {
            break;
        };
        let Some(view) = View::of(context, &source, secrets) else { continue };
        let now = Instant::now();
        agenda.update(view.versions(&source));
        for name in agenda.begin(visit::AT_ONCE, now) {
            let source = source.clone();
            under_way.push(async move {
                let result = visits.make(&source, &name).await;
                (name, result)
            });
        }
        if now >= status_due_at
            && (now >= first_look_ends_at || agenda.has_seen_all())
            && writing.is_terminated()
        {
            status_due_at = now + STATUS_EVERY;
            let status = view.status(context, &source, &agenda, now);
            if status != source.status {
                writing.set(write_status(context, source, status).fuse());
            }
        }
    }
    while under_way.next().await.is_some() {}
}

async fn write_status(context: &Context, source: Arc<Source>, status: ClusterSourceStatus) {
    let written = context.home.cluster.write_source_status(&source, &status).await;
    if let Some(fault) = written.err().filter(|fault| !fault.is_conflict() && !fault.is_not_found()) {
        tracing::warn!(source = source.name, %fault, "cannot write a ClusterSource's status");
        tokio::time::sleep(visit::patience(context)).await;
    }
}

/// A source's clusters, as the operator's copies show them.
#[derive(Default)]
struct View {
    clusters: BTreeMap<String, Seen>,
    /// Why there may be more.
    obstacle: Option<Obstacle>,
}

#[derive(Default)]
struct Seen {
    secret_version: Option<String>,
    /// It may be someone else's.
    cluster: Option<Arc<RemoteCluster>>,
}

impl View {
    /// Nothing until the first lists have ended.
    fn of(context: &Context, source: &Source, secrets: &Mirror<SecretName>) -> Option<Self> {
        let mut view = Self::default();
        let Ok(spec) = &source.spec else { return Some(view) };
        let clusters = match context.remotes.listed()? {
            Ok(clusters) => clusters,
            Err(problem) => {
                return Some(Self { obstacle: Some(Reason::MissingPermission.because(problem)), ..view });
            }
        };
        match secrets.listed().as_ref()? {
            Ok(secrets) => view.clusters.extend(secrets.values().filter_map(|secret| {
                let secret_version = Some(secret.metadata.resource_version.clone());
                Some((secret.cluster_for(spec)?.to_owned(), Seen { secret_version, cluster: None }))
            })),
            Err(fault) => {
                view.obstacle =
                    Some(Obstacle::of_call(&format!("list the Secrets in {}", spec.namespace), fault));
            }
        }
        for cluster in clusters {
            let name = cluster.metadata.name.as_deref().unwrap_or_default();
            if view.clusters.contains_key(name) || spec.made(&cluster) {
                view.clusters.entry(name.to_owned()).or_default().cluster = Some(cluster.clone());
            }
        }
        Some(view)
    }

    fn versions(&self, source: &Source) -> BTreeMap<&str, Versions> {
        let of = |Seen { secret_version, cluster }: &Seen| Versions {
            source: (source.generation, source.adopted_at.clone()),
            secret: secret_version.clone(),
            cluster_uid: cluster.as_ref().and_then(|it| it.uid()),
            cluster: cluster.as_ref().and_then(|it| it.resource_version()),
        };
        self.clusters.iter().map(|(name, seen)| (name.as_str(), of(seen))).collect()
    }

    fn status(
        &self,
        context: &Context,
        source: &Source,
        agenda: &Agenda,
        now: Instant,
    ) -> ClusterSourceStatus {
        let members = source.spec.iter().flat_map(|spec| {
            self.clusters.iter().map(move |(name, seen)| Member {
                name,
                cluster: seen.cluster.as_deref().filter(|cluster| spec.made(cluster)),
                obstacle: agenda.obstacle(name),
                is_pending: agenda.is_pending(name, now),
                credential_rotation_fault: context
                    .tracker
                    .get(&context.remotes.credential_rotation(name))
                    .and_then(|it| stalled(&it)),
                grant_fault: lost_grant(context, spec, name),
            })
        });
        status(source, &Vec::from_iter(members), self.obstacle.clone(), context.home.cluster.now())
    }
}

/// The rotations of another shard's namespace are not seen here. Their set reports them.
fn lost_grant(context: &Context, source: &ValidSource, cluster: &str) -> Option<Condition> {
    use rotation::Reason::{MissingPermission, NoConsent, ServiceAccountNotFound};
    source.grants.iter().find_map(|grant| {
        let rotation = context.tracker.get(&grant.set.rotation_for(cluster))?;
        let is_granted =
            rotation.spec.as_ref().is_ok_and(|spec| spec.service_account == grant.service_account);
        stalled(&rotation).filter(|it| {
            is_granted
                && [MissingPermission, NoConsent, ServiceAccountNotFound]
                    .iter()
                    .any(|reason| it.reason == *reason)
        })
    })
}

fn stalled(rotation: &Rotation) -> Option<Condition> {
    rotation.status.condition(Condition::STALLED).cloned()
}
