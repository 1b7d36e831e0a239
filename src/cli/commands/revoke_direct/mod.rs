//! `tokenrotor revoke --direct`: what the operator would do, with the caller's own rights.
//!
//! Deleting comes first, for every rotation, and reading the tokens for the proof comes after. No ledger is
//! written: the operator finds the markers gone when it returns, and issues new tokens.

mod reachable;
mod revocation;
mod slots;
mod tokens;

use std::{collections::BTreeMap, time::Duration};

use futures::{StreamExt, future::join_all, stream};

use self::{revocation::Revocation, slots::Labelled};
use super::request::RevokeArgs;
use crate::{
    api::Binding,
    cli::{
        aftermath,
        output::Spinner,
        report::{self, Report, RequestState},
        session::Globals,
    },
    cluster::{Clock, Cluster},
    rotation::Rotation,
    workflows::{Error, prover::Prover},
};

/// How many rotations have a token probed before their markers are deleted, in search of a control.
const CONTROL_TRIES: usize = 3;
/// How many rotations are worked on at once. It is more than for other commands, since a leak is urgent.
const CONCURRENCY: usize = 32;
const NO_MARKERS: &str =
    "its tokens have no markers: to end them, delete the ServiceAccount and create it again";

pub async fn run(globals: &Globals, args: RevokeArgs) -> Result<(), Error> {
    let RevokeArgs { request: args, auth_cache_ttl, access, .. } = args;
    let session = globals.connect().await?;
    let listed = args.subjects.to_revoke(&session).await?;
    let (home, deadline) = (&session.cluster, args.deadline());
    let remote = access.identify(globals).await?;
    let rotations = || listed.iter().map(|listed| &listed.rotation);
    let (local, reports) = sort_out_local(rotations());
    let at_home =
        |reports: Vec<Report>| reports.into_iter().map(|report| report.on(home)).collect::<Vec<_>>();
    let mut reports = at_home(reports);
    let spinner = Spinner::start();

    let revoke = async |cluster: &Cluster, rotations: Vec<&Rotation>| {
        let clock = cluster.clock(Duration::ZERO).await;
        spinner.show("deleting the markers");
        let revocations = delete_markers(home, cluster, &clock, rotations).await;
        spinner.show("waiting for the proof");
        let has_control = revocations.iter().any(|revocation| revocation.is_control);
        let prover = (!args.no_wait).then(|| Prover::new(cluster, clock, has_control, deadline));
        let report = async |revocation: &Revocation<'_>| {
            revocation.report(auth_cache_ttl.into(), prover.as_ref()).await.on(cluster)
        };
        join_all(revocations.iter().map(report)).await
    };
    let revoke_remote = async {
        let (linked, reports) = reachable::sort_out(home, remote.as_ref(), rotations()).await;
        let mut reports = at_home(reports);
        if let Some(remote) = &remote {
            reports.extend(revoke(&remote.cluster, linked.iter().collect()).await);
        }
        reports
    };
    let (on_home, on_remote) = tokio::join!(revoke(home, local), revoke_remote);
    reports.extend(on_home.into_iter().chain(on_remote));
    reports.sort_by(|one, other| (&one.server, &one.rotation).cmp(&(&other.server, &other.rotation)));

    // A running operator has delivered new tokens by now.
    let latest = args.subjects.selection.fetch_remaining(&session).await.unwrap_or_default();
    let rotations: BTreeMap<_, _> =
        listed.iter().chain(&latest).map(|listed| (listed.rotation.key(), &listed.rotation)).collect();
    let revoked = reports.iter_mut().filter(|report| report.has_revoked());
    let revoked = revoked.filter_map(|report| Some((*rotations.get(&report.rotation)?, report)));
    aftermath::add(home, remote.as_ref(), revoked.collect()).await;
    drop(spinner);
    report::print_revocations(&args.output, reports)
}

/// The local rotations that have markers, and a report for each of the other local ones.
fn sort_out_local<'a>(rotations: impl Iterator<Item = &'a Rotation>) -> (Vec<&'a Rotation>, Vec<Report>) {
    let local = rotations.filter(|rotation| !rotation.is_remote());
    let (bound, unbound): (Vec<_>, Vec<_>) = local.partition(|rotation| has_markers(rotation));
    let failed = |rotation: &Rotation| Report::new(rotation.key(), RequestState::Failed, NO_MARKERS);
    (bound, unbound.into_iter().map(failed).collect())
}

fn has_markers(rotation: &Rotation) -> bool {
    let status = &rotation.status;
    rotation.spec.as_ref().map_or(true, |spec| spec.binding == Binding::Marker)
        && status.current.iter().chain(&status.previous).all(|token| token.slot.is_some())
}

async fn delete_markers<'a>(
    home: &'a Cluster,
    cluster: &Cluster,
    clock: &Clock,
    mut rotations: Vec<&'a Rotation>,
) -> Vec<Revocation<'a>> {
    // Where the list is refused, the slots are read one by one, as they are for a single rotation.
    let mut labelled = Labelled::new();
    if rotations.len() > 1 {
        let namespaces = rotations.iter().filter_map(|rotation| Some(rotation.names()?.namespace)).collect();
        labelled.extend(cluster.list_markers(&namespaces).await.items);
    }
    rotations.sort_by_key(|rotation| !could_be_a_control(rotation, clock));
    let mut revocations: Vec<Revocation> = stream::iter(rotations)
        .enumerate()
        .map(|(index, rotation)| {
            Revocation::begin(home, cluster, clock, rotation, &labelled, index < CONTROL_TRIES)
        })
        .buffer_unordered(CONCURRENCY)
        .collect()
        .await;
    stream::iter(&mut revocations)
        .for_each_concurrent(CONCURRENCY, |revocation| revocation.finish(cluster, clock))
        .await;
    revocations
}

/// Whether it should have a live token that the API server itself accepts.
fn could_be_a_control(rotation: &Rotation, clock: &Clock) -> bool {
    rotation.spec.as_ref().is_ok_and(|spec| !spec.has_own_audience())
        && rotation.status.current.as_ref().is_some_and(|current| clock.now() < current.expires_at)
}
