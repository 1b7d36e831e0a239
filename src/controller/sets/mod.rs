//! The TokenRotationSets.
//!
//! A watch keeps a copy of each set. The rotations and the RemoteClusters are those that the operator has
//! anyway. Twice a second their versions are compared, and a set for which any has changed gets a [`pass`]: so a
//! burst of changes costs one plan and one write of the status. Sets use none of the rotations' workers.

mod anchor;
mod pass;
mod shared;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use futures::{StreamExt, future::join_all, stream::FuturesUnordered};
use tokio::time::{MissedTickBehavior, interval};

use self::{
    pass::{Clusters, Memory, Pass},
    shared::Sets,
};
use super::{
    Context,
    mirror::{self, News},
    store::Scope,
};
use crate::{
    api::TokenRotationSet,
    cluster::{Change, Collection},
    hub::set::Set,
};

const TICK: Duration = Duration::from_millis(500);

/// By the set's UID.
type Memories = BTreeMap<String, Memory>;

pub async fn run(context: Arc<Context>, scopes: BTreeSet<Scope>) {
    let sets = Sets::new();
    let watches = join_all(scopes.iter().map(|scope| watch(&context, &sets, scope)));
    tokio::join!(watches, work(&context, &sets));
}

async fn watch(context: &Context, sets: &Sets, scope: &Scope) {
    let take = |news: News<Set>| match news {
        News::Listed(listed) => sets.replace(scope, listed),
        News::Changed(Change::Applied(set)) => sets.put(set),
        News::Changed(Change::Deleted(set)) => _ = sets.known().remove(&set.key),
        // An outdated set would put its rotations back to an outdated template.
        News::Failed(_) => sets.replace(scope, Vec::new()),
    };
    mirror::follow(context, &Collection::of::<TokenRotationSet>(scope.as_deref()), scope, take).await;
}

/// Namespaces are served side by side, and the sets of one namespace in turn. So a tenant gains nothing by
/// having many sets.
async fn work(context: &Context, sets: &Sets) {
    let (mut idle, mut busy) = (BTreeMap::<String, Memories>::new(), BTreeSet::new());
    let (mut turns, mut ticks) = (FuturesUnordered::new(), interval(TICK));
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    loop {
        tokio::select! {
            Some((namespace, memories)) = turns.next() => {
                busy.remove(&namespace);
                idle.insert(namespace, memories);
            }
            _ = ticks.tick() => {
                let namespaces: BTreeSet<String> = sets.known().keys().map(|key| key.namespace.clone()).collect();
                idle.retain(|namespace, _| namespaces.contains(namespace));
                let Some(clusters) = namespaces.first().and_then(|_| Clusters::of(context)).map(Arc::new) else {
                    continue;
                };
                for namespace in namespaces.into_iter().filter(|namespace| busy.insert(namespace.clone())) {
                    let memories = idle.remove(&namespace).unwrap_or_default();
                    turns.push(serve(context, sets, clusters.clone(), namespace, memories));
                }
            }
        }
    }
}

async fn serve(
    context: &Context,
    sets: &Sets,
    clusters: Arc<Clusters>,
    namespace: String,
    mut before: Memories,
) -> (String, Memories) {
    let Some(rotations) = context.tracker.rotations_in(&namespace) else { return (namespace, before) };
    let (pass, mut after) = (Pass::new(context, sets, &clusters, &rotations), Memories::new());
    for key in sets.keys_in(&namespace) {
        let Some(set) = sets.known().get(&key).cloned() else { continue };
        let memory = after.entry(set.uid.clone()).or_insert(before.remove(&set.uid).unwrap_or_default());
        pass.run(set, memory).await;
    }
    (namespace, after)
}
