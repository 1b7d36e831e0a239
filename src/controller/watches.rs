//! The watches. Only the one on rotations is needed. The others carry metadata alone and make repairs
//! prompt; where they are forbidden, the check interval finds the same damage later.
//!
//! A watch is resumed only if the server ended it in good order. After any other end, anything may have
//! happened, a restore of etcd included, so everything that it covers is read again.

use std::{collections::BTreeSet, convert::Infallible, pin::pin, sync::Arc, time::Duration};

use k8s_openapi::api::{
    admissionregistration::v1::{MutatingWebhookConfiguration, ValidatingWebhookConfiguration},
    core::v1::{Secret, ServiceAccount},
};
use serde::Deserialize;
use tokio::{
    sync::{Notify, SetOnce},
    task::JoinSet,
    time::{Instant, sleep, sleep_until},
};

use super::{
    Context,
    store::{Dependency, Scope},
    tracker::SecretChange,
};
use crate::{
    api::{TokenRotation, names::ObjectKey},
    cluster::{Change, Collection, INSTALL_CRDS, Watch, missing_crd},
    fault::Fault,
    rotation::Rotation,
};

/// How often a server that fails is asked whether it is back. That is one small call, and a `revoke`
/// may be waiting.
pub(super) const RETRY: Duration = Duration::from_secs(1);
/// The longest wait before reading everything again, if watches keep breaking right after that.
const MAX_RESYNC_BACKOFF: Duration = Duration::from_secs(30);
const FORBIDDEN_RETRY: Duration = Duration::from_secs(600);
const LONG_LIST: Duration = Duration::from_secs(1);

pub fn spawn(tasks: &mut JoinSet<()>, context: &Arc<Context>, scopes: &BTreeSet<Scope>) {
    let went_back = Arc::new(Notify::new());
    let optional = |kind, scope: &Scope, collection: Collection| DependencyWatch {
        context: context.clone(),
        kind,
        scope: scope.clone(),
        collection: collection.metadata_only(),
        went_back: went_back.clone(),
    };
    for scope in scopes {
        let (namespace, listed) = (scope.as_deref(), Arc::new(SetOnce::new()));
        let rotations = RotationWatch {
            context: context.clone(),
            scope: scope.clone(),
            collection: Collection::of::<TokenRotation>(namespace),
            listed: listed.clone(),
            went_back: went_back.clone(),
            version: String::new(),
            breaks: 0,
        };
        tasks.spawn(rotations.run());
        let secrets =
            optional(Dependency::Secret, scope, Collection::of::<Secret>(namespace).with_our_label());
        let accounts =
            optional(Dependency::ServiceAccount, scope, Collection::of::<ServiceAccount>(namespace));
        tasks.spawn(async move {
            // The rotations are listed first: one of them may be waiting for its `revoke`.
            listed.wait().await;
            tokio::join!(secrets.run(), accounts.run());
        });
    }
    for collection in [
        Collection::of::<ValidatingWebhookConfiguration>(None),
        Collection::of::<MutatingWebhookConfiguration>(None),
    ] {
        tasks.spawn(optional(Dependency::WebhookConfiguration, &None, collection).run());
    }
}

pub(super) fn report_failure(context: &Context, scope: &Scope, fault: &Fault) {
    let cause = if fault.is_not_found() {
        &format!("{}: {INSTALL_CRDS}", missing_crd("TokenRotation"))
    } else {
        &fault.message
    };
    match (context.health.failed(scope, cause), fault.status) {
        (false, _) => {}
        (true, Some(404)) => tracing::error!("{cause}"),
        // The server has let go of the changes since our version, which is no fault.
        (true, Some(410)) => tracing::info!(namespace = scope, error = %fault, "listing the rotations again"),
        (true, _) => tracing::warn!(namespace = scope, error = %fault, "cannot watch rotations"),
    }
}

/// The wait after a watch has broken this many times in a row.
fn resync_backoff(breaks: u32) -> Duration {
    MAX_RESYNC_BACKOFF.min(Duration::from_millis(125 << breaks.min(8)))
}

struct RotationWatch {
    context: Arc<Context>,
    scope: Scope,
    collection: Collection,
    listed: Arc<SetOnce<()>>,
    /// Tells the other watches that their versions mean nothing any more.
    went_back: Arc<Notify>,
    /// The last one seen.
    version: String,
    breaks: u32,
}

impl RotationWatch {
    async fn run(mut self) {
        loop {
            let Err(fault) = self.list_and_watch().await;
            report_failure(&self.context, &self.scope, &fault);
            self.breaks = self.breaks.saturating_add(1);
            sleep(resync_backoff(self.breaks)).await;
            if fault.status.is_none() {
                self.context.home.cluster.shed_dead_connections(&self.collection).await;
            }
            while let Err(fault) = self.context.home.cluster.latest_version(&self.collection).await {
                report_failure(&self.context, &self.scope, &fault);
                sleep(RETRY).await;
            }
        }
    }

    async fn list_and_watch(&mut self) -> Result<Infallible, Fault> {
        self.version = self.list().await?;
        let context = self.context.clone();
        let mut is_resumed = false;
        loop {
            let opened_at = Instant::now();
            let mut watch = context.home.cluster.watch(&self.collection, &self.version).await?;
            let result = tokio::try_join!(self.follow(&mut watch), self.check_version(is_resumed));
            self.version = watch.version;
            result?;
            (self.breaks, is_resumed) = (0, true);
            // In case something on the way ends every watch at once.
            sleep_until(opened_at + RETRY).await;
        }
    }

    /// Returns the version from which to watch.
    async fn list(&self) -> Result<String, Fault> {
        let Context { home, tracker, health, .. } = &*self.context;
        let mut went_back = false;
        tracker.begin_list(&self.scope);
        let version = {
            let mut list =
                pin!(home.cluster.list_each(&self.collection, |rotation| went_back |= tracker.put(rotation)));
            tokio::select! {
                version = &mut list => version?,
                Err(error) = self.find_urgent_rotations() => {
                    tracing::debug!(%error, "cannot look for urgent rotations");
                    list.await?
                }
            }
        };
        if went_back || is_before(&version, &self.version) {
            self.report_going_back();
        }
        let rotations = tracker.end_list(&self.scope, home.cluster.now());
        health.listed(&self.scope);
        _ = self.listed.set(());
        tracing::info!(namespace = self.scope, rotations, "watching");
        Ok(version)
    }

    /// Serves revocations while a long list is under way, since the watch begins only after its last page.
    /// The server's cache may lag, so it only says where to look.
    async fn find_urgent_rotations(&self) -> Result<(), Fault> {
        let Context { home, tracker, .. } = &*self.context;
        sleep(LONG_LIST).await;
        let mut watch = home.cluster.watch_from_cache::<Rotation>(&self.collection).await?;
        while let Some(change) = watch.next().await? {
            if let Change::Applied(cached) = change
                && cached.is_urgent()
            {
                // A list of one, since the operator has no right to `get`.
                let ObjectKey { namespace, name } = cached.key();
                let one = Collection::of::<TokenRotation>(Some(namespace)).named(name);
                home.cluster.list_each(&one, |fresh| tracker.changed(fresh)).await?;
            }
        }
        Ok(())
    }

    async fn follow(&self, watch: &mut Watch<Rotation>) -> Result<(), Fault> {
        while let Some(change) = watch.next().await? {
            match change {
                Change::Applied(rotation) => self.context.tracker.changed(rotation),
                Change::Deleted(rotation) => {
                    let key = rotation.key().clone();
                    self.context.tracker.put(rotation);
                    self.context.tracker.remove(&key);
                }
            }
        }
        Ok(())
    }

    /// A watch that is resumed at a version in the server's future is silent, and ends in good order. So
    /// does one on a server that has lost its etcd.
    async fn check_version(&self, is_resumed: bool) -> Result<(), Fault> {
        if is_resumed {
            let latest = self.context.home.cluster.latest_version(&self.collection).await?;
            if is_before(&latest, &self.version) {
                return Err(Fault::unanswered(format!(
                    "the server is at version {latest}, behind {}",
                    self.version
                )));
            }
        }
        self.context.health.watching(&self.scope);
        Ok(())
    }

    fn report_going_back(&self) {
        tracing::warn!(
            namespace = self.scope,
            "resourceVersions went back, as after a restore of etcd: the rotations were listed again, and the \
             tokens that this replica knows to be revoked are revoked again"
        );
        self.went_back.notify_waiters();
    }
}

pub fn is_before(one: &str, other: &str) -> bool {
    matches!((one.parse::<u64>(), other.parse::<u64>()), (Ok(one), Ok(other)) if one < other)
}

/// A watch that only says when to look again, so it needs no list.
struct DependencyWatch {
    context: Arc<Context>,
    kind: Dependency,
    scope: Scope,
    collection: Collection,
    went_back: Arc<Notify>,
}

/// All that is parsed of such an object.
#[derive(Deserialize)]
struct Object {
    metadata: Metadata,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Metadata {
    namespace: String,
    name: String,
    uid: String,
    resource_version: String,
}

impl DependencyWatch {
    async fn run(self) {
        let (namespace, resource) = (self.scope.as_deref(), &self.collection.resource);
        let (mut breaks, mut has_worked) = (0_u32, false);
        loop {
            let mut has_begun = false;
            let fault = tokio::select! {
                Err(fault) = self.watch(&mut has_begun, &mut breaks) => fault,
                () = self.went_back.notified() => Fault::unanswered("resourceVersions went back"),
            };
            self.context.tracker.watch_ended(self.kind, &self.scope);
            has_worked |= has_begun;
            breaks = breaks.saturating_add((has_begun || fault.is_forbidden()).into());
            // A server that has just started refuses everyone until it has loaded the roles.
            if fault.is_forbidden() && (!has_worked || resync_backoff(breaks) == MAX_RESYNC_BACKOFF) {
                tracing::info!(
                    namespace,
                    "may not watch {resource}; changes to them are found at the check interval"
                );
                sleep(FORBIDDEN_RETRY).await;
            } else {
                tracing::debug!(namespace, error = %fault, "cannot watch {resource}");
                sleep(RETRY.max(resync_backoff(breaks))).await;
            }
        }
    }

    async fn watch(&self, has_begun: &mut bool, breaks: &mut u32) -> Result<Infallible, Fault> {
        let Context { home, tracker, .. } = &*self.context;
        let mut version = home.cluster.latest_version(&self.collection).await?;
        loop {
            let opened_at = Instant::now();
            let mut watch = home.cluster.watch::<Object>(&self.collection, &version).await?;
            if !std::mem::replace(has_begun, true) {
                tracker.watch_began(self.kind, &self.scope);
                tracing::debug!(namespace = self.scope, "watching {}", self.collection.resource);
            }
            while let Some(change) = watch.next().await? {
                let (metadata, is_gone) = match change {
                    Change::Applied(object) => (object.metadata, false),
                    Change::Deleted(object) => (object.metadata, true),
                };
                let change =
                    SecretChange::new(&metadata.uid, (!is_gone).then_some(&metadata.resource_version));
                tracker.dependency_changed(
                    self.kind,
                    &ObjectKey::new(metadata.namespace, metadata.name),
                    change,
                );
            }
            (version, *breaks) = (watch.version, 0);
            sleep_until(opened_at + RETRY).await;
        }
    }
}
