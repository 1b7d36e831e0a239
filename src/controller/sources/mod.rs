//! The ClusterSources. The operator that keeps the RemoteClusters serves them.
//!
//! Each source has a task, which follows the names of its Secrets. Its [`agenda`] says which clusters are due a
//! [`visit`], and it writes the source's status. Sources use none of the rotations' workers.

mod agenda;
mod serve;
mod visit;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use futures::{StreamExt, stream::FuturesUnordered};
use tokio::time::{MissedTickBehavior, interval};

use self::visit::Visits;
use super::{
    Context,
    mirror::{self, Mirror},
};
use crate::{api::ClusterSource, cluster::Collection, hub::source::Source};

const TICK: Duration = Duration::from_millis(250);

/// The latest copy of each source.
pub struct Sources(Mirror<Source>);

impl Default for Sources {
    fn default() -> Self {
        Self(Mirror::new(|source| &source.name))
    }
}

impl Sources {
    /// Empty while they cannot be listed.
    pub fn all(&self) -> Vec<Arc<Source>> {
        self.0.listed().iter().flatten().flat_map(BTreeMap::values).cloned().collect()
    }

    /// Fails while they cannot be listed.
    fn get(&self, name: &str) -> Result<Option<Arc<Source>>, Unlisted> {
        match &*self.0.listed() {
            Some(Ok(all)) => Ok(all.get(name).cloned()),
            _ => Err(Unlisted),
        }
    }
}

struct Unlisted;

pub async fn run(context: Arc<Context>) {
    let Some(scope) = context.remotes.keepers_scope() else { return std::future::pending().await };
    let collection = Collection::of::<ClusterSource>(None);
    tokio::join!(
        mirror::follow(&context, &collection, &scope, |news| context.sources.0.take(news)),
        serve_each(&context)
    );
}

async fn serve_each(context: &Context) {
    let (visits, mut served) = (Visits::new(context), BTreeSet::new());
    let (mut tasks, mut ticks) = (FuturesUnordered::new(), interval(TICK));
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    loop {
        tokio::select! {
            Some(name) = tasks.next() => {
                served.remove(&name);
            }
            _ = ticks.tick() => {
                for source in context.sources.all().into_iter().filter(|it| served.insert(it.name.clone())) {
                    let visits = &visits;
                    tasks.push(async move {
                        serve::run(context, visits, &source).await;
                        source.name.clone()
                    });
                }
            }
        }
    }
}
