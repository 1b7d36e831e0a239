//! The markers of earlier runs that were killed before they could delete them.

use futures::{StreamExt, stream};

use crate::{cluster::Cluster, evidence::ExecMarker, workflows::CONCURRENCY};

/// Returns how many it deleted. Their tokens have expired, so no failure here matters to the command.
pub async fn clear(cluster: &Cluster, namespace: &str) -> usize {
    let mut markers = cluster.list_labelled(ExecMarker::LABEL, &[namespace].into()).await.items;
    let now = cluster.clock(std::time::Duration::ZERO).await.now();
    markers.retain(|(key, secret)| {
        secret.held_by.is_none() && ExecMarker::read(&key.name, secret).is_some_and(|it| it.is_left_over(now))
    });
    let deletions = stream::iter(&markers)
        .map(|(key, secret)| cluster.delete_unchanged_secret(key, &secret.uid, &secret.version));
    deletions
        .buffer_unordered(CONCURRENCY)
        .filter(|deleted| std::future::ready(deleted.is_ok()))
        .count()
        .await
}
