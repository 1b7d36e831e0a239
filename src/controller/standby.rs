//! What a replica does while another leads: it checks that it could take over, and learns what is revoked.

use std::{convert::Infallible, time::Duration};

use serde::de::IgnoredAny;
use tokio::time::{Instant, sleep, sleep_until};

use super::{
    Context,
    store::Scope,
    watches::{RETRY, is_before, report_failure},
};
use crate::{
    api::TokenRotation,
    cluster::{Change, Collection},
    fault::Fault,
    rotation::Rotation,
};

const CHECK_EVERY: Duration = Duration::from_secs(10);
/// A replica that finds the Lease free leads before this has passed, and is spared a second list.
const FIRST_LIST_AFTER: Duration = Duration::from_secs(1);
const RELIST_AFTER: Duration = Duration::from_secs(5);

pub async fn run(context: &Context, scope: &Scope) -> Infallible {
    let collection = Collection::of::<TokenRotation>(scope.as_deref());
    let learn = async {
        sleep(FIRST_LIST_AFTER).await;
        loop {
            let Err(error) = learn(context, &collection).await;
            tracing::debug!(namespace = scope, %error, "cannot follow the revocations");
            sleep(RELIST_AFTER).await;
        }
    };
    tokio::select! {
        never = check(context, scope, &collection) => never,
        never = learn => never,
    }
}

/// Keeps the replica's health up to date with whether it could list and watch these rotations.
async fn check(context: &Context, scope: &Scope, collection: &Collection) -> Infallible {
    let cluster = &context.home.cluster;
    loop {
        let check = async {
            cluster.watch::<IgnoredAny>(collection, &cluster.latest_version(collection).await?).await
        };
        let wait = match check.await {
            Ok(_) => {
                context.health.watching(scope);
                CHECK_EVERY
            }
            Err(fault) => {
                report_failure(context, scope, &fault);
                RETRY
            }
        };
        sleep(wait).await;
    }
}

/// Reads the revoked markers from each status, and keeps nothing else of it.
async fn learn(context: &Context, collection: &Collection) -> Result<Infallible, Fault> {
    let cluster = &context.home.cluster;
    let take = |rotation: Rotation| context.memories.learn(&rotation, rotation.memory(), cluster.now());
    let mut version = cluster.list_each(collection, take).await?;
    tracing::debug!("following the revocations");
    loop {
        let opened_at = Instant::now();
        let mut watch = cluster.watch(collection, &version).await?;
        while let Some(Change::Applied(rotation) | Change::Deleted(rotation)) = watch.next().await? {
            take(rotation);
        }
        version = watch.version;
        if is_before(&cluster.latest_version(collection).await?, &version) {
            return Err(Fault::unanswered("resourceVersions went back"));
        }
        sleep_until(opened_at + RETRY).await;
    }
}
