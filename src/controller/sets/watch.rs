//! Follows the sets. An operator without their CRD, or without the rights on it, goes on without them.

use std::{convert::Infallible, time::Duration};

use backon::{BackoffBuilder, ExponentialBuilder};
use tokio::time::{Instant, sleep, sleep_until};

use super::shared::Sets;
use crate::{
    api::TokenRotationSet,
    cluster::{Change, Collection},
    controller::{Context, store::Scope, watches::RETRY},
    fault::Fault,
    hub::set::Set,
};

/// How long it may take to notice that the CRD or the rights have come.
const LONGEST_PAUSE: Duration = Duration::from_secs(60);

pub async fn run(context: &Context, sets: &Sets, scope: &Scope) {
    // A server that has just started refuses everyone for a moment, so the first pauses are short.
    let pauses = ExponentialBuilder::new().with_factor(4.0).with_max_delay(LONGEST_PAUSE).without_max_times();
    let mut after_refusals = pauses.build();
    loop {
        // The rotations are listed first: one of them may be waiting for its `revoke`.
        let Some(list) = context.tracker.last_list(scope) else {
            sleep(RETRY / 10).await;
            continue;
        };
        let mut has_worked = false;
        let Err(fault) = list_and_watch(context, sets, scope, list, &mut has_worked).await;
        tracing::debug!(namespace = scope, error = %fault, "cannot watch the TokenRotationSets");
        // An outdated set would put its rotations back to an outdated template.
        sets.replace(scope, Vec::new());
        if has_worked {
            after_refusals = pauses.build();
        }
        sleep(if fault.is_refusal() { after_refusals.next().unwrap_or(LONGEST_PAUSE) } else { RETRY }).await;
    }
}

/// `list` is the number of the rotations' last list.
async fn list_and_watch(
    context: &Context,
    sets: &Sets,
    scope: &Scope,
    list: u64,
    has_worked: &mut bool,
) -> Result<Infallible, Fault> {
    let (home, collection) = (&context.home.cluster, Collection::of::<TokenRotationSet>(scope.as_deref()));
    let mut listed = Vec::new();
    let mut version = home.list_each(&collection, |set| listed.push(set)).await?;
    // After a restore of etcd, a watch that is resumed is silent. The rotations' watch finds that out.
    while context.tracker.last_list(scope) == Some(list) {
        let opened_at = Instant::now();
        let mut watch = home.watch::<Set>(&collection, &version).await?;
        if !std::mem::replace(has_worked, true) {
            sets.replace(scope, std::mem::take(&mut listed));
        }
        while let Some(change) = watch.next().await? {
            match change {
                Change::Applied(set) => sets.put(set),
                Change::Deleted(set) => _ = sets.known().remove(&set.key),
            }
        }
        version = watch.version;
        sleep_until(opened_at + RETRY).await;
    }
    Err(Fault::unanswered("the rotations were listed again"))
}
