//! Follows a collection other than the rotations. An operator without the kind's CRD, or without the rights on it,
//! goes on without that collection.

use std::{collections::BTreeMap, convert::Infallible, sync::Arc, time::Duration};

use backon::{BackoffBuilder, ExponentialBuilder};
use parking_lot::{Mutex, MutexGuard};
use serde::de::DeserializeOwned;
use tokio::time::{Instant, sleep, sleep_until};

use super::{Context, store::Scope, watches::RETRY};
use crate::{
    cluster::{Change, Cluster, Collection},
    fault::Fault,
};

/// How long it may take to notice that the CRD or the rights have come.
const LONGEST_PAUSE: Duration = Duration::from_secs(60);

pub enum News<T> {
    Listed(Vec<T>),
    Changed(Change<T>),
    /// What came before may be outdated from now on.
    Failed(Fault),
}

/// Lists the collection whenever the rotations of `scope` have been listed. They come first, since one may be waiting
/// for its `revoke`, and their watch is the one that notices a restore of etcd.
pub async fn follow<T: DeserializeOwned + Send + 'static>(
    context: &Context,
    collection: &Collection,
    scope: &Scope,
    mut take: impl FnMut(News<T>),
) -> Infallible {
    // A server that has just started refuses everyone for a moment, so the first pauses are short.
    let pauses = ExponentialBuilder::new().with_factor(4.0).with_max_delay(LONGEST_PAUSE).without_max_times();
    let mut after_refusals = pauses.build();
    loop {
        let Some(list) = context.tracker.last_list(scope) else {
            sleep(RETRY / 10).await;
            continue;
        };
        let is_current = || context.tracker.last_list(scope) == Some(list);
        let take_and_reset = |news| {
            after_refusals = pauses.build();
            take(news);
        };
        let Err(fault) = list_and_watch(&context.home.cluster, collection, is_current, take_and_reset).await;
        tracing::debug!(namespace = scope, error = %fault, "cannot watch {}", collection.resource);
        let pause = if fault.is_refusal() { after_refusals.next().unwrap_or(LONGEST_PAUSE) } else { RETRY };
        take(News::Failed(fault));
        sleep(pause).await;
    }
}

async fn list_and_watch<T: DeserializeOwned + Send + 'static>(
    home: &Cluster,
    collection: &Collection,
    is_current: impl Fn() -> bool,
    mut take: impl FnMut(News<T>),
) -> Result<Infallible, Fault> {
    let mut listed = Vec::new();
    let mut version = home.list_each(collection, |object| listed.push(object)).await?;
    let mut listed = Some(listed);
    while is_current() {
        let opened_at = Instant::now();
        let mut watch = home.watch::<T>(collection, &version).await?;
        // A list is used only with a watch, or the copy would never change.
        listed.take().into_iter().for_each(|listed| take(News::Listed(listed)));
        while let Some(change) = watch.next().await? {
            take(News::Changed(change));
        }
        version = watch.version;
        sleep_until(opened_at + RETRY).await;
    }
    Err(Fault::unanswered("the rotations were listed again"))
}

/// The objects by their names, or why they cannot be listed.
pub type Listed<T> = Result<BTreeMap<String, Arc<T>>, Fault>;

/// A copy of a collection.
pub struct Mirror<T> {
    listed: Mutex<Option<Listed<T>>>,
    name: fn(&T) -> &str,
}

impl<T> Mirror<T> {
    pub fn new(name: fn(&T) -> &str) -> Self {
        Self { listed: Mutex::default(), name }
    }

    /// Nothing until the first list has ended.
    pub fn listed(&self) -> MutexGuard<'_, Option<Listed<T>>> {
        self.listed.lock()
    }

    pub fn take(&self, news: News<T>) {
        let entry = |object: T| ((self.name)(&object).to_owned(), Arc::new(object));
        match (news, &mut *self.listed()) {
            (News::Listed(all), listed) => *listed = Some(Ok(all.into_iter().map(entry).collect())),
            (News::Failed(fault), listed) => *listed = Some(Err(fault)),
            (News::Changed(Change::Applied(object)), Some(Ok(all))) => all.extend([entry(object)]),
            (News::Changed(Change::Deleted(object)), Some(Ok(all))) => _ = all.remove((self.name)(&object)),
            (News::Changed(_), _) => {}
        }
    }
}
