//! Pods that keep the token that they started with, and workloads that consent to restarts.

use serde_json::{Value, json};

use crate::{
    api::{Condition, RequestKind::*, RequestResult, TargetState},
    delivery::Endpoints,
    model::{
        CallKind, Event, TARGET,
        scenario::{Scenario, assert_contains},
    },
    workload::{Obstacle, Via},
};

/// The Deployment has had revision 1 for a minute.
fn deployed(spec: Value, via: Via, consents: bool) -> Scenario {
    let mut scenario = Scenario::issued(spec);
    scenario.run(10).server().deploy(via, consents);
    scenario.run(60).take_writes();
    scenario
}

impl Scenario {
    fn roll_out(&mut self) -> &mut Self {
        while self.world.server.roll_on() {}
        self
    }

    fn restarts(&self) -> u32 {
        self.world.server.deployment.as_ref().unwrap().restarts
    }

    fn target(&self) -> (TargetState, &str) {
        let target = &self.status().targets[0];
        (target.state.clone(), target.message.as_deref().unwrap_or_default())
    }

    fn is_in_grace(&self) -> bool {
        self.grace_end().is_some()
    }
}

#[test]
fn grace_starts_only_when_no_container_has_the_previous_token() {
    let mut scenario = deployed(json!({}), Via::Env, false);
    scenario.ask(Rotate).run(3600);
    assert_eq!((scenario.accepted(), scenario.is_in_grace(), scenario.restarts()), (vec![1, 2], false, 0));
    assert_eq!(
        scenario.target(),
        (TargetState::AwaitingPods, "Pods from before revision 2 are left in Deployment web")
    );
    assert_contains(&scenario.condition(Condition::READY), "True");
    assert_contains(
        &scenario.condition(Condition::PREVIOUS_REVOKED),
        "waiting for the Pods of Secret ci/deployer-token",
    );
    assert_eq!(
        scenario.condition(Condition::WARNING),
        "True PodsNeedRestart: containers of Deployment web still have what Secret ci/deployer-token held when they \
         started; revision 1 works until 2030-01-01T21:37:10Z at the latest: restart them, or have the operator do so \
         at each rotation: kubectl -n ci annotate --overwrite deployment/web tokenrotor.dev/restart=true"
    );

    scenario.suffer(Event::PodIsReplaced).run(60);
    assert_eq!(
        (scenario.is_in_grace(), scenario.target().0, &*scenario.condition(Condition::WARNING)),
        (true, TargetState::Delivered, "absent")
    );
    scenario.settle();
}

#[test]
fn the_wait_has_the_limit_of_an_acknowledgement_and_the_dead_token_holds_no_later_one() {
    let mut scenario = deployed(json!({"lifetime": "1h", "rotateEvery": "50m"}), Via::EnvFrom, false);
    scenario.ask(Rotate).run(54 * 60 - 1);
    assert_eq!(scenario.accepted(), [1, 2]);
    scenario.run(120);
    assert_eq!(
        (scenario.history(), scenario.revisions()),
        (vec!["2 Scheduled Revoked".to_owned(), "1 RotateRequested Revoked".to_owned()], (Some(3), None))
    );
    assert_contains(&scenario.condition(Condition::WARNING), "which may not work any more");
}

#[test]
fn a_mounted_secret_holds_nothing_unless_its_workload_consents() {
    let mut scenario = deployed(json!({}), Via::Mount, false);
    assert!(scenario.ask(Rotate).run(0).is_in_grace());

    let mut scenario = deployed(json!({}), Via::Mount, true);
    assert_eq!((scenario.ask(Rotate).run(30).is_in_grace(), scenario.restarts()), (false, 1));
    assert_contains(scenario.target().1, "Deployment web (restarting)");
    assert_eq!(scenario.condition(Condition::WARNING), "absent");
    assert!(scenario.roll_out().run(10).is_in_grace());
}

#[test]
fn a_consent_that_comes_late_is_followed() {
    let mut scenario = deployed(json!({}), Via::SubPath, false);
    scenario.ask(Rotate).run(3600).world.server.deployment.as_mut().unwrap().rollout.consents = true;
    assert_eq!(scenario.run(60).settle().restarts(), 1);
    assert!(
        scenario.events.contains(&"Restarted: Deployment web in ci was restarted for revision 2".to_owned())
    );
}

#[test]
fn a_rollback_restarts_too_and_a_restart_of_the_operator_does_not() {
    let mut scenario = deployed(json!({}), Via::Env, true);
    scenario.ask(Rotate).run(1).suffer(Event::Crash).run(1).roll_out().run(5);
    assert_eq!((scenario.restarts(), scenario.is_in_grace()), (1, true));
    scenario.ask(Rollback).run(5);
    assert_eq!((scenario.restarts(), scenario.is_in_grace()), (2, false));

    scenario.settle().suffer(Event::Crash).take_calls();
    scenario.fail(CallKind::ListPods, 500).run(3600);
    assert_eq!(
        (scenario.restarts(), &*scenario.condition(Condition::RECONCILING)),
        (2, "absent"),
        "no Pod is listed at rest"
    );
    scenario.ask(Rotate).run(0).heal();
}

#[test]
fn a_rollback_to_the_token_that_the_pods_have_ends_the_wait() {
    let mut scenario = deployed(json!({}), Via::Env, false);
    scenario.ask(Rotate).run(60).ask(Rollback).run(0);
    assert_eq!((scenario.is_in_grace(), scenario.target().0), (true, TargetState::Delivered));
    scenario.settle();
}

#[test]
fn a_rollout_that_is_stuck_keeps_the_previous_token_and_says_why() {
    for (obstacle, waited, cause) in [
        (Some(Obstacle::Paused), 0, "it is paused"),
        (Some(Obstacle::OnDelete), 0, "its update strategy is OnDelete"),
        (Some(Obstacle::DeadlineExceeded), 600, "its rollout has exceeded its progress deadline"),
        (None, 960, "its rollout has not ended within 15 minutes"),
    ] {
        let mut scenario = deployed(json!({}), Via::Env, true);
        scenario.server().obstruct_rollout(obstacle);
        scenario.ask(Rotate).run(waited);
        assert_contains(
            &scenario.condition(Condition::WARNING),
            &format!(
                "True RolloutStuck: Deployment web has Pods from before Secret ci/deployer-token changed, since {cause}; revision 1 works"
            ),
        );
        assert_eq!((scenario.run(3600).accepted(), scenario.restarts()), (vec![1, 2], 1));
        scenario.server().obstruct_rollout(None);
        scenario.settle();
    }
}

#[test]
fn a_refused_restart_is_reported_and_tried_again() {
    let mut scenario = deployed(json!({}), Via::Env, true);
    scenario.fail(CallKind::Restart, 403).ask(Rotate).run(600);
    assert_contains(
        &scenario.condition(Condition::WARNING),
        "the operator cannot restart Deployment web (HTTP 403)",
    );
    assert_eq!(scenario.heal().settle().restarts(), 1);
}

#[test]
fn a_workload_that_cannot_be_read_is_waited_for_unless_that_is_forbidden() {
    for (status, is_in_grace) in [(500, false), (403, true)] {
        let mut scenario = deployed(json!({}), Via::Mount, true);
        assert_eq!(
            scenario.fail(CallKind::ReadWorkload, status).ask(Rotate).run(30).is_in_grace(),
            is_in_grace
        );
    }
}

#[test]
fn an_annotation_that_is_taken_off_is_not_put_back() {
    let mut scenario = deployed(json!({}), Via::Env, true);
    scenario.ask(Rotate).run(0).world.server.deployment.as_mut().unwrap().rollout.restarted_at = None;
    assert_eq!((scenario.run(600).restarts(), scenario.accepted()), (1, vec![1, 2]));
}

#[test]
fn a_revoke_waits_for_no_pod_and_restarts_at_once() {
    let mut scenario = deployed(json!({}), Via::Env, true);
    scenario.ask(Rotate).run(0).roll_out().run(5).ask(Revoke).run(0);
    scenario.assert_answer(Revoke, RequestResult::Done, "");
    assert_eq!((scenario.restarts(), scenario.delivered()), (2, Some(3)));

    scenario.server().quirks.edit(|quirks| quirks.has_slow_pod_lists = true);
    assert_eq!(
        (scenario.ask(Revoke).run(15).accepted(), scenario.target().0),
        (vec![4], TargetState::AwaitingPods)
    );
    assert_eq!(scenario.suffer(Event::Crash).heal().settle().restarts(), 3);
}

#[test]
fn scheduled_restarts_are_ten_minutes_apart_unless_the_token_would_not_last() {
    for (lifetime, apart) in [("24h", 595..605), ("10m", 120..400)] {
        let mut scenario =
            deployed(json!({"lifetime": lifetime, "rotateEvery": "2m", "gracePeriod": "0s"}), Via::Env, true);
        let mut next_restart = || {
            let before = scenario.restarts();
            assert!((0..3600).any(|_| scenario.roll_out().run(1).restarts() > before));
            scenario.world.server.now
        };
        let (first, second) = (next_restart(), next_restart());
        assert!(apart.contains(&(second - first).num_seconds()), "{lifetime}: {first} {second}");
    }
}

#[test]
fn a_list_that_fails_holds_the_token_and_one_that_is_forbidden_does_not() {
    let mut scenario = deployed(json!({}), Via::Mount, false);
    assert!(!scenario.fail(CallKind::ListPods, 500).ask(Rotate).run(600).is_in_grace());
    assert_contains(&scenario.condition(Condition::RECONCILING), "cannot list the Pods in ci");

    scenario.heal().server().quirks.edit(|quirks| quirks.denied = vec!["list pods"]);
    scenario.run_to(CallKind::WriteStatus).run(0);
    assert!(scenario.is_in_grace());
    assert_contains(
        &scenario.condition(Condition::WARNING),
        "True PodsNotChecked: the operator may not list Pods in ci",
    );
    assert!(scenario.events.iter().any(|event| event.starts_with("PodsNotChecked")));
}

#[test]
fn without_await_pods_nothing_is_held_and_a_consenting_workload_is_still_restarted() {
    for consents in [false, true] {
        let mut scenario =
            deployed(json!({"secrets": [{"name": TARGET, "awaitPods": false}]}), Via::Env, consents);
        scenario.ask(Rotate).run(0);
        assert_eq!(
            (scenario.is_in_grace(), scenario.target().0, scenario.restarts()),
            (true, TargetState::Delivered, consents.into())
        );
    }
}

#[test]
fn a_new_address_restarts_and_a_repair_does_not() {
    let mut scenario =
        deployed(json!({"secrets": [{"name": TARGET, "format": "Kubeconfig"}]}), Via::Env, true);
    assert_eq!(scenario.suffer(Event::Delete(TARGET)).run(60).restarts(), 0);
    assert_eq!(scenario.suffer(Event::Delete(TARGET)).suffer(Event::Crash).run(60).restarts(), 0);

    let moved = |scenario: &Scenario| {
        String::from_utf8_lossy(scenario.secret(TARGET).unwrap().data["kubeconfig"].expose())
            .replace("\"server\": \"", "\"server\": \"x")
    };
    let edited = moved(&scenario);
    assert!(edited.contains("\"server\": \"x"));
    assert_eq!(scenario.put(TARGET, "kubeconfig", &edited).run(60).restarts(), 0);

    let mut endpoints = Endpoints::default();
    endpoints.public.url = "https://moved.example.com".to_owned();
    scenario.server().quirks.edit(|quirks| quirks.endpoints = endpoints.into());
    assert_eq!((scenario.run(0).restarts(), scenario.target().0), (1, TargetState::AwaitingPods));
}

#[test]
fn pods_hold_their_token_even_when_the_target_can_no_longer_be_written() {
    let mut scenario = deployed(json!({}), Via::Env, false);
    scenario
        .ask(Rotate)
        .run(5)
        .fail(CallKind::WriteTarget(TARGET), 403)
        .suffer(Event::Delete(TARGET))
        .run(600);
    assert_eq!((scenario.accepted(), scenario.is_in_grace()), (vec![1, 2], false));
}
