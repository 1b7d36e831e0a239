//! Follows the RemoteClusters, and runs a monitor for each. An operator that cannot list them goes on
//! serving local rotations.

use std::{collections::BTreeSet, convert::Infallible, pin::pin, sync::Arc};

use futures::{StreamExt, stream::FuturesUnordered};
use tokio::{
    sync::mpsc,
    time::{Instant, sleep, sleep_until},
};

use super::{Remote, monitor, object::Received};
use crate::{
    api::RemoteCluster,
    cluster::{Change, Collection, INSTALL_CRDS, missing_crd},
    controller::{
        Context,
        watches::{RETRY, is_before},
    },
    fault::Fault,
    rotation::{Problem, Reason},
};

/// A server that has just started refuses everyone for a moment, so one refusal proves little.
const REFUSALS_BELIEVED: u32 = 10;
/// How often an install without the CRD or the rights looks whether it has them now, counted in
/// [`RETRY`]: seldom, unless a remote rotation waits.
const IDLE_RETRIES: u32 = 60;

pub async fn run(context: Arc<Context>) {
    let (started, mut remotes) = mpsc::unbounded_channel();
    let mut watch = pin!(
        ClusterWatch { context: &context, collection: Collection::of::<RemoteCluster>(None), started }.run()
    );
    let mut monitors = FuturesUnordered::new();
    loop {
        tokio::select! {
            () = &mut watch => return,
            Some(remote) = remotes.recv() => monitors.push(monitor::run(&context, remote)),
            Some(()) = monitors.next() => {}
        }
    }
}

struct ClusterWatch<'a> {
    context: &'a Context,
    collection: Collection,
    started: mpsc::UnboundedSender<Arc<Remote>>,
}

impl ClusterWatch<'_> {
    async fn run(self) {
        let Context { remotes, tracker, .. } = self.context;
        let mut refusals = 0_u32;
        loop {
            let Err(fault) = self.list_and_watch(&mut refusals).await;
            tracing::debug!(error = %fault, "cannot watch the RemoteClusters");
            sleep(RETRY).await;
            let Some(problem) = refusal(&fault) else { continue };
            refusals = refusals.saturating_add(1);
            let listing = remotes.registry.lock().listing.clone();
            match listing {
                Some(Ok(())) if refusals < REFUSALS_BELIEVED => continue,
                Some(Err(known)) if known == problem => {}
                _ => {
                    tracing::info!("serving only local rotations: {problem}");
                    self.end_list(&BTreeSet::new(), Err(problem));
                }
            }
            for _ in 0..IDLE_RETRIES {
                sleep(RETRY).await;
                if tracker.has_remote_rotations() {
                    break;
                }
            }
        }
    }

    async fn list_and_watch(&self, refusals: &mut u32) -> Result<Infallible, Fault> {
        let home = &self.context.home.cluster;
        let mut listed = Vec::<Received>::new();
        let mut version = home.list_each(&self.collection, |cluster| listed.push(cluster)).await?;
        let mut listed = Some(listed);
        loop {
            let opened_at = Instant::now();
            let mut watch = home.watch::<Received>(&self.collection, &version).await?;
            // A list is used only with a watch, or a namespace that was taken off a cluster would stay on it.
            match listed.take() {
                Some(listed) => self.take_list(listed),
                None => self.check_version(&version).await?,
            }
            *refusals = 0;
            while let Some(change) = watch.next().await? {
                match change {
                    Change::Applied(cluster) => self.put(cluster, false),
                    Change::Deleted(cluster) => self.remove(cluster.object.name()),
                }
            }
            version = watch.version;
            sleep_until(opened_at + RETRY).await;
        }
    }

    /// After a restore of etcd, a watch that is resumed is silent.
    async fn check_version(&self, version: &str) -> Result<(), Fault> {
        if self.context.remotes.all().is_empty() && !self.context.tracker.has_remote_rotations() {
            return Ok(());
        }
        let latest = self.context.home.cluster.latest_version(&self.collection).await?;
        if is_before(&latest, version) {
            Err(Fault::unanswered("resourceVersions went back"))
        } else {
            Ok(())
        }
    }

    fn take_list(&self, listed: Vec<Received>) {
        let names = listed.iter().map(|cluster| cluster.object.name().to_owned()).collect();
        listed.into_iter().for_each(|cluster| self.put(cluster, true));
        self.end_list(&names, Ok(()));
    }

    fn end_list(&self, names: &BTreeSet<String>, listing: Result<(), Problem>) {
        let Context { remotes, tracker, .. } = self.context;
        let before = remotes.registry.lock().listing.replace(listing.clone());
        remotes
            .all()
            .iter()
            .filter(|remote| !names.contains(&remote.name))
            .for_each(|remote| self.remove(&remote.name));
        if before != Some(listing) {
            tracker.clusters_listed();
        }
    }

    fn put(&self, cluster: Received, is_listed: bool) {
        let Context { remotes, tracker, .. } = self.context;
        let known = remotes.registry.lock().clusters.get(cluster.object.name()).cloned();
        if let Some(remote) = known.filter(|remote| remote.serves(&cluster)) {
            let finalizers = remote.object().metadata().finalizers.clone();
            let has_other_finalizers = finalizers != cluster.object.metadata().finalizers;
            if remote.update(cluster.object, is_listed) {
                tracker.cluster_changed(&remote.name);
            } else if !has_other_finalizers {
                return;
            }
            return remote.recheck();
        }
        let remote = Arc::new(Remote::new(cluster));
        let replaced = remotes.registry.lock().clusters.insert(remote.name.clone(), remote.clone());
        replaced.inspect(|replaced| _ = replaced.ended.set(()));
        _ = self.started.send(remote);
    }

    fn remove(&self, name: &str) {
        let removed = self.context.remotes.registry.lock().clusters.remove(name);
        removed.inspect(|removed| _ = removed.ended.set(()));
        self.context.tracker.cluster_changed(name);
    }
}

fn refusal(fault: &Fault) -> Option<Problem> {
    match fault.status? {
        404 => {
            Some(Reason::RemoteClusterNotFound.because(missing_crd("RemoteCluster")).with_hint(INSTALL_CRDS))
        }
        403 => Some(
            Reason::MissingPermission
                .because("the operator may not list and watch remoteclusters")
                .with_hint("apply the manifests of this version"),
        ),
        _ => None,
    }
}
