//! A copy of a collection, kept up to date by a watch. An operator without the kind's CRD, or without the rights on
//! it, goes on without the copy.

use std::{
    collections::BTreeMap,
    convert::Infallible,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use backon::{BackoffBuilder, ExponentialBuilder};
use serde::de::DeserializeOwned;
use tokio::time::{Instant, sleep, sleep_until};

use super::{Context, store::Scope, watches::RETRY};
use crate::{
    cluster::{Change, Collection},
    fault::Fault,
};

/// How long it may take to notice that the CRD or the rights have come.
const LONGEST_PAUSE: Duration = Duration::from_secs(60);

/// The objects by their names, or why they cannot be listed.
pub type Listed<T> = Result<BTreeMap<String, Arc<T>>, Fault>;

pub struct Mirror<T> {
    listed: Mutex<Option<Listed<T>>>,
    name: fn(&T) -> &str,
}

impl<T: DeserializeOwned + Send + 'static> Mirror<T> {
    pub fn new(name: fn(&T) -> &str) -> Self {
        Self { listed: Mutex::default(), name }
    }

    /// Nothing until the first list has ended.
    pub fn listed(&self) -> MutexGuard<'_, Option<Listed<T>>> {
        self.listed.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// It lists whenever the rotations of `scope` have been listed. They come first, since one may be waiting for
    /// its `revoke`, and their watch is the one that notices a restore of etcd.
    pub async fn follow(&self, context: &Context, collection: &Collection, scope: &Scope) -> Infallible {
        // A server that has just started refuses everyone for a moment, so the first pauses are short.
        let pauses =
            ExponentialBuilder::new().with_factor(4.0).with_max_delay(LONGEST_PAUSE).without_max_times();
        let mut after_refusals = pauses.build();
        loop {
            let Some(list) = context.tracker.last_list(scope) else {
                sleep(RETRY / 10).await;
                continue;
            };
            let is_current = || context.tracker.last_list(scope) == Some(list);
            let Err(fault) = self.list_and_watch(context, collection, is_current).await else { continue };
            tracing::debug!(error = %fault, "cannot watch {}", collection.resource);
            let before = self.listed().replace(Err(fault.clone()));
            if before.is_some_and(|before| before.is_ok()) {
                after_refusals = pauses.build();
            }
            sleep(if fault.is_refusal() { after_refusals.next().unwrap_or(LONGEST_PAUSE) } else { RETRY })
                .await;
        }
    }

    async fn list_and_watch(
        &self,
        context: &Context,
        collection: &Collection,
        is_current: impl Fn() -> bool,
    ) -> Result<(), Fault> {
        let (home, mut listed) = (&context.home.cluster, BTreeMap::new());
        let put = |all: &mut BTreeMap<_, _>, it: T| _ = all.insert((self.name)(&it).to_owned(), Arc::new(it));
        let mut version = home.list_each(collection, |object| put(&mut listed, object)).await?;
        let mut listed = Some(listed);
        while is_current() {
            let opened_at = Instant::now();
            let mut watch = home.watch::<T>(collection, &version).await?;
            // A list is used only with a watch, or the copy would never change.
            if let Some(listed) = listed.take() {
                *self.listed() = Some(Ok(listed));
            }
            while let Some(change) = watch.next().await? {
                match (change, &mut *self.listed()) {
                    (Change::Applied(object), Some(Ok(all))) => put(all, object),
                    (Change::Deleted(object), Some(Ok(all))) => _ = all.remove((self.name)(&object)),
                    _ => {}
                }
            }
            version = watch.version;
            sleep_until(opened_at + RETRY).await;
        }
        Ok(())
    }
}
