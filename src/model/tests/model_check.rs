//! Every history of up to a few events, with two operators. `MODEL_CHECK_DEPTH` allows more events.

use serde_json::{Value, json};

use crate::{
    api::RequestKind::*,
    model::{
        Event::{self, *},
        Fence, LEDGER, SLOT_A, TARGET, World,
        scenario::{Scenario, assert_contains},
        search::search,
        server::Etcd,
    },
    workload::Via,
};

/// Half a minute after the start.
const END: &str = "2030-01-01T00:00:30Z";

/// Where a search starts.
#[derive(Clone, Copy, Debug)]
enum Start {
    FirstIssue,
    Rotation,
    Revocation,
    RollingBack,
    /// A grace period is about to end, and more time was asked for.
    Extension,
    /// A rotation and a revocation, after a snapshot of etcd.
    BackedUp,
    /// A snapshot of etcd, and then a rotation.
    RotationAfterBackup,
    /// The first token was pushed, and a rotation follows.
    Push,
    /// A Deployment that consents to restarts has the first token by `env`, and a rotation follows.
    Rollout,
    Deletion,
    /// The spec's end comes within a grace period.
    End,
}

impl Start {
    fn world(self, without: Option<Fence>, is_watched: bool) -> World {
        self.world_of(json!({}), without, is_watched)
    }

    fn world_of(self, spec: Value, without: Option<Fence>, is_watched: bool) -> World {
        let mut scenario = Scenario::new(spec);
        scenario.world = World::new((*scenario.world.server.spec).clone(), without);
        scenario.world.is_watched = is_watched;
        match self {
            Self::FirstIssue => &mut scenario,
            Self::Rotation => scenario.run(0).ask(Rotate),
            Self::Revocation => scenario.run(0).ask(Rotate).run(0).ask(Revoke),
            Self::RollingBack => scenario.run(0).ask(Rotate).run(0).ask(Rollback),
            Self::Extension => scenario.run(0).ask(Rotate).run(59).ask(Extend),
            Self::BackedUp => scenario.run(0).suffer(Backup).ask(Rotate).run(0).ask(Revoke),
            Self::RotationAfterBackup => scenario.run(0).suffer(Backup).ask(Rotate),
            Self::Push => {
                scenario.server().install_pusher();
                scenario.settle().ask(Rotate)
            }
            Self::Rollout => {
                scenario.run(0).server().deploy(Via::Env, true);
                scenario.run(0).ask(Rotate)
            }
            Self::Deletion => scenario.run(0).ask(Rotate).run(0).suffer(DeleteRotation),
            Self::End => scenario.run(0).ask(Rotate).run(0),
        };
        scenario.world.clone()
    }
}

/// Where Secrets cannot be watched, the operator has no cache.
fn check_without_watches(start: Start, events: &[Event], budget: usize) {
    check_in(&start.world(None, false), start, events, budget);
}

fn check(start: Start, events: &[Event], budget: usize) {
    check_in(&start.world(None, true), start, events, budget);
}

fn check_remote(start: Start, events: &[Event], budget: usize) {
    check_in(&start.world_of(json!({"remote": {"cluster": "prod"}}), None, false), start, events, budget);
}

fn check_in(world: &World, start: Start, events: &[Event], budget: usize) {
    let depth = std::env::var("MODEL_CHECK_DEPTH").map_or(Ok(0), |depth| depth.parse::<usize>());
    let budget = budget + depth.expect("MODEL_CHECK_DEPTH must be a number of further events");
    let states = search(world, events, budget).unwrap_or_else(|found| panic!("{start:?}: {found}"));
    let menu = if events == Event::ALL { "all events".to_owned() } else { format!("{events:?}") };
    println!("{start:?}, up to {budget} of {menu}: {states} states");
}

#[test]
fn a_first_issue_survives_any_event() {
    check(Start::FirstIssue, Event::ALL, 1);
}

#[test]
fn a_rotation_survives_any_event() {
    check(Start::Rotation, Event::ALL, 1);
    check_without_watches(Start::Rotation, Event::ALL, 1);
}

#[test]
fn a_revocation_survives_any_event() {
    check(Start::Revocation, Event::ALL, 1);
}

#[test]
fn a_rollback_survives_any_event() {
    check(Start::RollingBack, Event::ALL, 1);
}

#[test]
fn an_extension_survives_any_event() {
    check(Start::Extension, Event::ALL, 1);
}

#[test]
fn a_rotation_survives_two_operators_and_a_lost_ledger() {
    check_without_watches(Start::Rotation, &[TakeOver, Switch, Delete(LEDGER)], 2);
}

#[test]
fn a_rotation_survives_requests_that_overtake_a_paused_operator() {
    check(Start::Rotation, &[TakeOver, Request(Rotate), Request(Rollback)], 2);
}

#[test]
fn a_revocation_survives_two_operators_and_a_lost_ledger() {
    check(Start::Revocation, &[TakeOver, Switch, Delete(LEDGER)], 2);
}

#[test]
fn a_revocation_survives_a_stripped_marker_and_the_loss_of_its_uid() {
    check(Start::Revocation, &[Strip(SLOT_A), Delete(LEDGER), Delete(TARGET), Crash], 2);
}

#[test]
fn an_outdated_cache_breaks_no_promise() {
    for start in [Start::Rotation, Start::RollingBack] {
        check(start, &[LagWatch, WithdrawConsent, Delete(TARGET), Delete(LEDGER), Delete(SLOT_A)], 2);
    }
}

#[test]
fn a_remote_rotation_survives_any_event_on_either_cluster() {
    for start in [Start::FirstIssue, Start::Rotation, Start::Revocation, Start::RollingBack] {
        check_remote(start, Event::ALL, 1);
    }
}

#[test]
fn a_remote_revocation_survives_an_outage_or_another_cluster_together_with_a_loss() {
    check_remote(Start::Revocation, &[RemoteDown, SwapCluster, Delete(LEDGER), Crash], 2);
}

#[test]
fn a_remote_rotation_survives_a_long_outage_with_a_request_in_it() {
    check_remote(Start::Rotation, &[RemoteDown, Wait(90), Request(Revoke)], 2);
}

#[test]
fn a_revocation_survives_a_restore_of_etcd() {
    check(Start::BackedUp, &[Restore(Etcd::Hub), Fail, LoseReply], 2);
    check_remote(Start::BackedUp, &[Restore(Etcd::Remote), Fail, LoseReply], 2);
}

/// The crash comes after the revocation. One between a marker's deletion and the next write forgets that marker.
#[test]
fn a_revocation_survives_a_restore_that_ends_the_operator() {
    for (spec, etcd) in [(json!({}), Etcd::Hub), (json!({"remote": {"cluster": "prod"}}), Etcd::Remote)] {
        let mut scenario = Scenario::new(json!({}));
        scenario.world = Start::BackedUp.world_of(spec, None, false);
        check_in(&scenario.run(0).world, Start::BackedUp, &[Restore(etcd), Crash], 2);
    }
}

#[test]
fn a_restored_hub_revokes_no_token_that_it_does_not_know() {
    check_remote(Start::RotationAfterBackup, &[Restore(Etcd::Hub), Crash, Fail], 2);
    check_remote(Start::BackedUp, &[Restore(Etcd::Hub), Crash], 2);
}

#[test]
fn a_copy_of_the_hub_revokes_no_delivered_token() {
    check_remote(Start::RotationAfterBackup, &[CopyRuns, Crash], 2);
    check_remote(Start::Rotation, &[Backup, CopyRuns], 2);
}

#[test]
fn no_token_is_revoked_before_its_successor_is_pushed() {
    let spec = json!({"gracePeriod": "0s", "secrets": [{"name": TARGET, "pushSecret": {"name": "push"}}]});
    check_in(
        &Start::Push.world_of(spec, None, false),
        Start::Push,
        &[SlowPush, PushEnds, Crash, LoseReply],
        2,
    );
}

#[test]
fn no_token_is_revoked_under_a_running_container() {
    let world = |grace| Start::Rollout.world_of(json!({"gracePeriod": grace}), None, false);
    check_in(&world("0s"), Start::Rollout, &[PodIsReplaced, RollsOn, Crash, Fail, LoseReply], 2);
    check_in(&world("0s"), Start::Rollout, &[TakeOver, Refuse, Delete(TARGET), Delete(LEDGER), Wait(90)], 1);
    check_in(&world("1m"), Start::Rollout, &[Request(Rollback), Request(Revoke), RollsOn, Crash], 2);
}

#[test]
fn a_deletion_survives_any_event() {
    check(Start::Deletion, Event::ALL, 1);
    check_remote(Start::Deletion, Event::ALL, 1);
}

#[test]
fn an_end_survives_any_event() {
    let (local, remote) = (json!({"endsAt": END}), json!({"endsAt": END, "remote": {"cluster": "prod"}}));
    check_in(&Start::End.world_of(local.clone(), None, true), Start::End, Event::ALL, 1);
    check_in(&Start::End.world_of(remote, None, false), Start::End, Event::ALL, 1);
    check_in(&Start::FirstIssue.world_of(local, None, true), Start::FirstIssue, &[Wait(90), Crash], 1);
}

#[test]
fn an_end_that_was_moved_in_time_revokes_nothing() {
    let world = Start::End.world_of(json!({"endsAt": END}), None, false);
    check_in(&world, Start::End, &[MoveEnd(30), Wait(40)], 2);
}

#[test]
fn a_rotation_survives_two_wrong_replies() {
    check_without_watches(Start::Rotation, &[WrongReply], 2);
    check_remote(Start::Rotation, &[WrongReply], 2);
}

/// With the fences in, the searches above cover each of these.
#[test]
fn without_any_one_fence_the_search_finds_a_broken_promise() {
    let cases: [(Fence, &[Event], &str); 8] = [
        (Fence::LedgerVersion, &[TakeOver], "once: "),
        (Fence::TargetVersion, &[TakeOver, Request(Rollback)], "P2: a revoked token was delivered"),
        (Fence::RotationVersion, &[TakeOver, Delete(LEDGER)], "once: "),
        (Fence::MarkerUid, &[TakeOver], "P2: a token that a target carries"),
        (Fence::WriteCounter, &[TakeOver, Switch], "P2: a token that a target carries"),
        (Fence::Handover, &[TakeOver, Request(Rollback)], "P2: a revoked token was delivered"),
        (Fence::TargetsBeforeLedger, &[TakeOver, Fail], "P2: a revoked token was delivered"),
        (Fence::LedgerBeforeMarkers, &[TakeOver], "P2: a token that a target carries"),
    ];
    for (fence, events, violation) in cases {
        let found =
            search(&Start::Rotation.world(Some(fence), false), events, 2).expect_err(&format!("{fence:?}"));
        assert_contains(&found.violation, violation);
    }
}
