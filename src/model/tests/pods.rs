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
    let mut lab = Scenario::issued(spec);
    lab.run(10).server().deploy(via, consents);
    lab.run(60).take_writes();
    lab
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
    let mut lab = deployed(json!({}), Via::Env, false);
    lab.ask(Rotate).run(3600);
    assert_eq!((lab.accepted(), lab.is_in_grace(), lab.restarts()), (vec![1, 2], false, 0));
    assert_eq!(
        lab.target(),
        (TargetState::AwaitingPods, "Pods from before revision 2 are left in Deployment web")
    );
    assert_contains(&lab.condition(Condition::READY), "True");
    assert_contains(
        &lab.condition(Condition::PREVIOUS_REVOKED),
        "waiting for the Pods of Secret ci/deployer-token",
    );
    assert_eq!(
        lab.condition(Condition::WARNING),
        "True PodsNeedRestart: containers of Deployment web still have what Secret ci/deployer-token held when they \
         started; revision 1 works until 2030-01-01T21:37:10Z at the latest: restart them, or have the operator do so \
         at each rotation: kubectl -n ci annotate --overwrite deployment/web tokenrotor.dev/restart=true"
    );

    lab.suffer(Event::PodIsReplaced).run(60);
    assert_eq!(
        (lab.is_in_grace(), lab.target().0, &*lab.condition(Condition::WARNING)),
        (true, TargetState::Delivered, "absent")
    );
    lab.settle();
}

#[test]
fn the_wait_has_the_limit_of_an_acknowledgement_and_the_dead_token_holds_no_later_one() {
    let mut lab = deployed(json!({"lifetime": "1h", "rotateEvery": "50m"}), Via::EnvFrom, false);
    lab.ask(Rotate).run(54 * 60 - 1);
    assert_eq!(lab.accepted(), [1, 2]);
    lab.run(120);
    assert_eq!(
        (lab.history(), lab.revisions()),
        (vec!["2 Scheduled Revoked".to_owned(), "1 RotateRequested Revoked".to_owned()], (Some(3), None))
    );
    assert_contains(&lab.condition(Condition::WARNING), "which may not work any more");
}

#[test]
fn a_mounted_secret_holds_nothing_unless_its_workload_consents() {
    let mut lab = deployed(json!({}), Via::Mount, false);
    assert!(lab.ask(Rotate).run(0).is_in_grace());

    let mut lab = deployed(json!({}), Via::Mount, true);
    assert_eq!((lab.ask(Rotate).run(30).is_in_grace(), lab.restarts()), (false, 1));
    assert_contains(lab.target().1, "Deployment web (restarting)");
    assert_eq!(lab.condition(Condition::WARNING), "absent");
    assert!(lab.roll_out().run(10).is_in_grace());
}

#[test]
fn a_consent_that_comes_late_is_followed() {
    let mut lab = deployed(json!({}), Via::SubPath, false);
    lab.ask(Rotate).run(3600).world.server.deployment.as_mut().unwrap().rollout.consents = true;
    assert_eq!(lab.run(60).settle().restarts(), 1);
    assert!(lab.events.contains(&"Restarted: Deployment web in ci was restarted for revision 2".to_owned()));
}

#[test]
fn a_rollback_restarts_too_and_a_restart_of_the_operator_does_not() {
    let mut lab = deployed(json!({}), Via::Env, true);
    lab.ask(Rotate).run(1).suffer(Event::Crash).run(1).roll_out().run(5);
    assert_eq!((lab.restarts(), lab.is_in_grace()), (1, true));
    lab.ask(Rollback).run(5);
    assert_eq!((lab.restarts(), lab.is_in_grace()), (2, false));

    lab.settle().suffer(Event::Crash).take_calls();
    lab.fail(CallKind::ListPods, 500).run(3600);
    assert_eq!(
        (lab.restarts(), &*lab.condition(Condition::RECONCILING)),
        (2, "absent"),
        "no Pod is listed at rest"
    );
    lab.ask(Rotate).run(0).heal();
}

#[test]
fn a_rollback_to_the_token_that_the_pods_have_ends_the_wait() {
    let mut lab = deployed(json!({}), Via::Env, false);
    lab.ask(Rotate).run(60).ask(Rollback).run(0);
    assert_eq!((lab.is_in_grace(), lab.target().0), (true, TargetState::Delivered));
    lab.settle();
}

#[test]
fn a_rollout_that_is_stuck_keeps_the_previous_token_and_says_why() {
    for (obstacle, waited, cause) in [
        (Some(Obstacle::Paused), 0, "it is paused"),
        (Some(Obstacle::OnDelete), 0, "its update strategy is OnDelete"),
        (Some(Obstacle::DeadlineExceeded), 600, "its rollout has exceeded its progress deadline"),
        (None, 960, "its rollout has not ended within 15 minutes"),
    ] {
        let mut lab = deployed(json!({}), Via::Env, true);
        lab.server().obstruct_rollout(obstacle);
        lab.ask(Rotate).run(waited);
        assert_contains(
            &lab.condition(Condition::WARNING),
            &format!(
                "True RolloutStuck: Deployment web has Pods from before Secret ci/deployer-token changed, since {cause}; revision 1 works"
            ),
        );
        assert_eq!((lab.run(3600).accepted(), lab.restarts()), (vec![1, 2], 1));
        lab.server().obstruct_rollout(None);
        lab.settle();
    }
}

#[test]
fn a_refused_restart_is_reported_and_tried_again() {
    let mut lab = deployed(json!({}), Via::Env, true);
    lab.fail(CallKind::Restart, 403).ask(Rotate).run(600);
    assert_contains(
        &lab.condition(Condition::WARNING),
        "the operator cannot restart Deployment web (HTTP 403)",
    );
    assert_eq!(lab.heal().settle().restarts(), 1);
}

#[test]
fn a_workload_that_cannot_be_read_is_waited_for_unless_that_is_forbidden() {
    for (status, is_in_grace) in [(500, false), (403, true)] {
        let mut lab = deployed(json!({}), Via::Mount, true);
        assert_eq!(lab.fail(CallKind::ReadWorkload, status).ask(Rotate).run(30).is_in_grace(), is_in_grace);
    }
}

#[test]
fn an_annotation_that_is_taken_off_is_not_put_back() {
    let mut lab = deployed(json!({}), Via::Env, true);
    lab.ask(Rotate).run(0).world.server.deployment.as_mut().unwrap().rollout.restarted_at = None;
    assert_eq!((lab.run(600).restarts(), lab.accepted()), (1, vec![1, 2]));
}

#[test]
fn a_revoke_waits_for_no_pod_and_restarts_at_once() {
    let mut lab = deployed(json!({}), Via::Env, true);
    lab.ask(Rotate).run(0).roll_out().run(5).ask(Revoke).run(0);
    lab.assert_answer(Revoke, RequestResult::Done, "");
    assert_eq!((lab.restarts(), lab.delivered()), (2, Some(3)));

    lab.server().quirks.edit(|quirks| quirks.has_slow_pod_lists = true);
    assert_eq!((lab.ask(Revoke).run(15).accepted(), lab.target().0), (vec![4], TargetState::AwaitingPods));
    assert_eq!(lab.suffer(Event::Crash).heal().settle().restarts(), 3);
}

#[test]
fn scheduled_restarts_are_ten_minutes_apart_unless_the_token_would_not_last() {
    for (lifetime, apart) in [("24h", 595..605), ("10m", 120..400)] {
        let mut lab =
            deployed(json!({"lifetime": lifetime, "rotateEvery": "2m", "gracePeriod": "0s"}), Via::Env, true);
        let mut next_restart = || {
            let before = lab.restarts();
            assert!((0..3600).any(|_| lab.roll_out().run(1).restarts() > before));
            lab.world.server.now
        };
        let (first, second) = (next_restart(), next_restart());
        assert!(apart.contains(&(second - first).num_seconds()), "{lifetime}: {first} {second}");
    }
}

#[test]
fn a_list_that_fails_holds_the_token_and_one_that_is_forbidden_does_not() {
    let mut lab = deployed(json!({}), Via::Mount, false);
    assert!(!lab.fail(CallKind::ListPods, 500).ask(Rotate).run(600).is_in_grace());
    assert_contains(&lab.condition(Condition::RECONCILING), "cannot list the Pods in ci");

    lab.heal().server().quirks.edit(|quirks| quirks.denied = vec!["list pods"]);
    lab.run_to(CallKind::WriteStatus).run(0);
    assert!(lab.is_in_grace());
    assert_contains(
        &lab.condition(Condition::WARNING),
        "True PodsNotChecked: the operator may not list Pods in ci",
    );
    assert!(lab.events.iter().any(|event| event.starts_with("PodsNotChecked")));
}

#[test]
fn without_await_pods_nothing_is_held_and_a_consenting_workload_is_still_restarted() {
    for consents in [false, true] {
        let mut lab =
            deployed(json!({"secrets": [{"name": TARGET, "awaitPods": false}]}), Via::Env, consents);
        lab.ask(Rotate).run(0);
        assert_eq!(
            (lab.is_in_grace(), lab.target().0, lab.restarts()),
            (true, TargetState::Delivered, consents.into())
        );
    }
}

#[test]
fn a_new_address_restarts_and_a_repair_does_not() {
    let mut lab = deployed(json!({"secrets": [{"name": TARGET, "format": "Kubeconfig"}]}), Via::Env, true);
    assert_eq!(lab.suffer(Event::Delete(TARGET)).run(60).restarts(), 0);
    assert_eq!(lab.suffer(Event::Delete(TARGET)).suffer(Event::Crash).run(60).restarts(), 0);

    let moved = |lab: &Scenario| {
        String::from_utf8_lossy(lab.secret(TARGET).unwrap().data["kubeconfig"].expose())
            .replace("\"server\": \"", "\"server\": \"x")
    };
    let edited = moved(&lab);
    assert!(edited.contains("\"server\": \"x"));
    assert_eq!(lab.put(TARGET, "kubeconfig", &edited).run(60).restarts(), 0);

    let mut endpoints = Endpoints::default();
    endpoints.public.url = "https://moved.example.com".to_owned();
    lab.server().quirks.edit(|quirks| quirks.endpoints = endpoints.into());
    assert_eq!((lab.run(0).restarts(), lab.target().0), (1, TargetState::AwaitingPods));
}

#[test]
fn pods_hold_their_token_even_when_the_target_can_no_longer_be_written() {
    let mut lab = deployed(json!({}), Via::Env, false);
    lab.ask(Rotate).run(5).fail(CallKind::WriteTarget(TARGET), 403).suffer(Event::Delete(TARGET)).run(600);
    assert_eq!((lab.accepted(), lab.is_in_grace()), (vec![1, 2], false));
}
