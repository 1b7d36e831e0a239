//! Delivery, consent and letting go.

use serde_json::json;

use crate::{
    api::{
        RequestKind::Rotate,
        annotation::{ACCEPT_FROM, ROTATION},
    },
    model::{
        CallKind, Event, TARGET, key,
        scenario::{Scenario, assert_contains},
    },
    rotation::checks::confirmation::{PushSecret, Readiness},
};

const FAR: &str = "cd/far";

/// With a second target that is someone's own, in another namespace.
fn sharing() -> Scenario {
    let mut scenario =
        Scenario::new(json!({"secrets": [{"name": TARGET}, {"name": "far", "namespace": "cd"}]}));
    scenario
        .annotate(FAR, "owner", "someone")
        .annotate(FAR, ACCEPT_FROM, "ci/deployer")
        .put(FAR, "theirs", "x");
    scenario
}

#[test]
fn a_damaged_target_gets_the_same_token_again() {
    let cases: [fn(&mut Scenario); 4] = [
        |scenario| _ = scenario.suffer(Event::Delete(TARGET)),
        |scenario| _ = scenario.put(TARGET, "token", ""),
        |scenario| scenario.server().edit_secret(&key(TARGET), |secret| secret.labels.clear()),
        |scenario| scenario.server().edit_secret(&key(TARGET), |secret| secret.annotations.clear()),
    ];
    let mut scenario = Scenario::issued(json!({}));
    for damage in cases.repeat(5) {
        damage(&mut scenario);
        assert_eq!(scenario.run(0).take_writes(), ["write Secret ci/deployer-token"]);
        assert_eq!(scenario.delivered(), Some(1));
    }
}

#[test]
fn a_dropped_target_is_deleted_if_it_is_ours_and_otherwise_emptied() {
    let mut scenario = sharing();
    let before = scenario.secret(FAR).unwrap().clone();
    assert_eq!(scenario.run(0).token_in(FAR), Some(1));
    scenario.server().edit_spec(|spec| spec.secrets = Some(vec![crate::api::Target::new("other")]));
    let after = scenario.settle().secret(FAR).unwrap().clone();
    assert_eq!(
        (after.data, after.labels, after.annotations),
        (before.data, before.labels, before.annotations)
    );
    assert!(scenario.secret(TARGET).is_none());
    assert_eq!(scenario.ledger_json()["targets"], json!([{"namespace": "ci", "name": "other"}]));
}

#[test]
fn a_secret_that_withdraws_its_consent_holds_nothing_up() {
    let mut scenario = sharing();
    scenario.run(0).annotate(FAR, ACCEPT_FROM, "").ask(Rotate).run(72);
    assert_eq!((scenario.token_in(FAR), scenario.accepted()), (Some(1), vec![2]));
    assert_contains(
        &scenario.condition("Delivered"),
        "False TargetNoConsent: Secret cd/far does not exist or has not consented",
    );
}

#[test]
fn a_target_of_another_rotation_is_never_fought_over() {
    let mut scenario = Scenario::new(json!({}));
    assert_eq!(scenario.annotate(TARGET, ROTATION, "ci/first").run(600).take_writes(), ["write the status"]);
    assert_contains(
        &scenario.condition("Stalled"),
        "TargetConflict: Secret ci/deployer-token belongs to the rotation ci/first",
    );
}

#[test]
fn one_broken_target_delays_no_other() {
    let mut scenario = sharing();
    scenario.server().quirks.edit(|quirks| quirks.denied = vec!["patch secrets ci/deployer-token"]);
    assert_eq!(scenario.fail(CallKind::WriteTarget(TARGET), 403).run(0).token_in(FAR), Some(1));
    assert_contains(&scenario.condition("Delivered"), "cannot write Secret ci/deployer-token");
    assert_eq!(scenario.heal().settle().delivered(), Some(1));
}

#[test]
fn a_target_that_cannot_be_read_may_carry_the_previous_token() {
    let mut scenario = sharing();
    scenario.run(0).fail(CallKind::Read(FAR), 500).ask(Rotate).run(600);
    assert_eq!((scenario.revisions(), scenario.grace_end()), ((Some(2), Some(1)), None));
}

#[test]
fn grace_starts_once_the_push_secret_has_pushed() {
    let mut scenario =
        Scenario::new(json!({"secrets": [{"name": TARGET, "pushSecret": {"name": "github"}}]}));
    assert_contains(
        &scenario.run(0).condition("Stalled"),
        "PushSecret ci/github of Secret ci/deployer-token does not exist",
    );
    scenario.server().push_secret = Some(PushSecret { source: Some(TARGET.into()), ..PushSecret::default() });
    assert_eq!(scenario.ask(Rotate).run(30).grace_end(), None);
    assert_eq!(scenario.status().targets[0].state.to_string(), "AwaitingPush");

    let push = scenario.server().push_secret.as_mut().unwrap();
    assert_eq!(push.nudge.as_ref().unwrap().revision, 2);
    (push.synced_version, push.readiness) = (Some("2".into()), Readiness::Ready);
    assert_eq!(scenario.run(0).grace_end(), None, "that push may have begun before the write");

    scenario.server().push_secret.as_mut().unwrap().synced_version = Some("3".into());
    assert_eq!(scenario.run(0).grace_end(), Some(90));
}

#[test]
fn only_a_token_whose_wait_reached_its_limit_is_recorded_as_such() {
    for await_ack in [false, true] {
        let secrets = json!([{"name": "deployer-token", "awaitAck": await_ack}]);
        let mut scenario = Scenario::issued(json!({"lifetime": "1h", "secrets": secrets}));
        scenario.ask(Rotate).run(57 * 60);
        let first = scenario.status().history.last().unwrap();
        assert_eq!((first.revision, first.evidence.wait_timed_out_at.is_some()), (1, await_ack));
    }
}

#[test]
fn a_target_is_not_written_before_the_ledger_names_it() {
    let mut scenario = Scenario::issued(json!({}));
    assert_eq!(
        scenario.fail(CallKind::WriteLedger, 500).suffer(Event::ChangeTargets).run(5).token_in("second"),
        None
    );
    assert_eq!(scenario.heal().settle().token_in("second"), Some(1));
}

#[test]
fn a_push_secret_that_keeps_losing_its_annotation_is_named_and_not_nudged_for_ever() {
    let mut scenario =
        Scenario::new(json!({"secrets": [{"name": TARGET, "pushSecret": {"name": "github"}}]}));
    for _ in 0..10 {
        scenario.server().push_secret =
            Some(PushSecret { source: Some(TARGET.into()), ..PushSecret::default() });
        scenario.run(60);
    }
    assert_eq!(scenario.take_writes().iter().filter(|write| write.starts_with("annotate")).count(), 3);
    assert_contains(&scenario.condition("Stalled"), "keeps losing the annotation tokenrotor.dev/nudge");
}
