//! `tokenrotor revoke --direct`: what the operator would do, with the caller's own rights.
//!
//! Deleting comes first, for every rotation, and reading the tokens for the proof comes after. No ledger is
//! written: the operator finds the markers gone when it returns, and issues new tokens.

use std::collections::BTreeMap;

use futures::{StreamExt, future::join_all, stream};

use super::{
    reachable::{self, Reachable},
    revocation::Revocation,
    slots::Labelled,
};
use crate::{
    api::Binding,
    cluster::Cluster,
    evidence::Control,
    rotation::Rotation,
    time::Time,
    workflows::{
        Error,
        prover::{ProofLimits, Prover},
        remote::CallersRemote,
        request::{RequestState, RotationResult, add_follow_up},
        session::{Listed, Session},
    },
};

/// How many rotations have a token probed before their markers are deleted, in search of a control.
const CONTROL_TRIES: usize = 3;
/// How many rotations are worked on at once. It is more than for other commands, since a leak is urgent.
const CONCURRENCY: usize = 32;
const NO_MARKERS: &str =
    "its tokens have no markers: to end them, delete the ServiceAccount and create it again";

/// Waits for the proof if `waits`. `fetch` reads the rotations again.
pub async fn revoke(
    session: &Session,
    remote: Option<&CallersRemote>,
    listed: &[Listed],
    limits: ProofLimits,
    waits: bool,
    fetch: impl AsyncFn() -> Result<Vec<Listed>, Error>,
) -> Vec<RotationResult> {
    let (home, progress) = (&session.cluster, &session.progress);
    let rotations = || listed.iter().map(|listed| &listed.rotation);
    let (local, results) = sort_out_local(rotations());
    let at_home =
        |results: Vec<RotationResult>| results.into_iter().map(|result| result.on(home)).collect::<Vec<_>>();
    let mut results = at_home(results);

    let revoke = async |prover: &Prover<'_>, rotations: Vec<&Rotation>| {
        progress.waiting(Some("deleting the markers"));
        let revocations = delete_markers(home, prover, rotations).await;
        progress.waiting(Some("waiting for the proof"));
        let control = if revocations.iter().any(|it| it.is_control) { Control::Seen } else { Control::None };
        let conclude =
            async |it: &Revocation<'_>| it.conclude(prover, &control, waits).await.on(prover.cluster);
        join_all(revocations.iter().map(conclude)).await
    };
    let revoke_local = async { revoke(&Prover::local(session, limits).await, local).await };
    let revoke_remote = async {
        let (Reachable { linked, clusters }, results) = reachable::sort_out(home, remote, rotations()).await;
        let mut results = at_home(results);
        let Some(remote) = remote.filter(|_| !linked.is_empty()) else { return results };
        let prover = Prover::joined(&remote.cluster, &clusters, limits).await;
        results.extend(revoke(&prover, linked.iter().collect()).await);
        results
    };
    let (on_home, on_remote) = tokio::join!(revoke_local, revoke_remote);
    results.extend(on_home.into_iter().chain(on_remote));
    results.sort_by(|one, other| (&one.server, &one.rotation).cmp(&(&other.server, &other.rotation)));

    // A running operator has delivered new tokens by now.
    let latest = fetch().await.unwrap_or_default();
    let rotations: BTreeMap<_, _> =
        listed.iter().chain(&latest).map(|listed| (listed.rotation.key(), &listed.rotation)).collect();
    let revoked = results.iter_mut().filter(|result| result.has_revoked());
    let revoked = revoked.filter_map(|result| Some((*rotations.get(&result.rotation)?, result)));
    add_follow_up(home, remote, revoked.collect()).await;
    progress.waiting(None);
    results
}

/// The local rotations that have markers, and a result for each of the other local ones.
fn sort_out_local<'a>(
    rotations: impl Iterator<Item = &'a Rotation>,
) -> (Vec<&'a Rotation>, Vec<RotationResult>) {
    let local = rotations.filter(|rotation| !rotation.is_remote());
    let (bound, unbound): (Vec<_>, Vec<_>) = local.partition(|rotation| has_markers(rotation));
    let failed = |rotation: &Rotation| RotationResult::new(rotation.key(), RequestState::Failed, NO_MARKERS);
    (bound, unbound.into_iter().map(failed).collect())
}

fn has_markers(rotation: &Rotation) -> bool {
    let status = &rotation.status;
    rotation.spec.as_ref().map_or(true, |spec| spec.binding == Binding::Marker)
        && status.in_use().all(|token| token.slot.is_some())
}

async fn delete_markers<'a>(
    home: &'a Cluster,
    prover: &Prover<'_>,
    mut rotations: Vec<&'a Rotation>,
) -> Vec<Revocation<'a>> {
    // Where the list is refused, the slots are read one by one, as they are for a single rotation.
    let mut labelled = Labelled::new();
    if rotations.len() > 1 {
        let namespaces = rotations.iter().filter_map(|rotation| Some(rotation.names()?.namespace)).collect();
        labelled.extend(prover.cluster.list_markers(&namespaces).await.items);
    }
    rotations.sort_by_key(|rotation| !could_be_a_control(rotation, prover.now()));
    let mut revocations: Vec<Revocation> = stream::iter(rotations)
        .enumerate()
        .map(|(index, rotation)| Revocation::begin(home, prover, rotation, &labelled, index < CONTROL_TRIES))
        .buffer_unordered(CONCURRENCY)
        .filter_map(std::future::ready)
        .collect()
        .await;
    stream::iter(&mut revocations)
        .for_each_concurrent(CONCURRENCY, |revocation| revocation.finish(prover))
        .await;
    revocations
}

/// Whether it should have a live token that the API server itself accepts.
fn could_be_a_control(rotation: &Rotation, now: Time) -> bool {
    rotation.spec.as_ref().is_ok_and(|spec| !spec.has_own_audience())
        && rotation.status.current.as_ref().is_some_and(|current| now < current.expires_at)
}
