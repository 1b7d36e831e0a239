//! Delivery, consent and letting go.

use serde_json::json;

use super::{
    lab::{Lab, assert_contains},
    model::{Event, TARGET, key},
};
use crate::{
    api::{
        RequestKind::Rotate,
        annotation::{ACCEPT_FROM, ROTATION},
    },
    delivery::push::{PushSecret, Readiness},
};

const FAR: &str = "cd/far";

/// With a second target that is someone's own, in another namespace.
fn sharing() -> Lab {
    let mut lab = Lab::new(json!({"secrets": [{"name": TARGET}, {"name": "far", "namespace": "cd"}]}));
    lab.annotate(FAR, "owner", "someone").annotate(FAR, ACCEPT_FROM, "ci/deployer").put(FAR, "theirs", "x");
    lab
}

#[test]
fn a_damaged_target_gets_the_same_token_again() {
    let cases: [fn(&mut Lab); 4] = [
        |lab| _ = lab.suffer(Event::Delete(TARGET)),
        |lab| _ = lab.put(TARGET, "token", ""),
        |lab| lab.server().edit_secret(&key(TARGET), |secret| secret.labels.clear()),
        |lab| lab.server().edit_secret(&key(TARGET), |secret| secret.annotations.clear()),
    ];
    let mut lab = Lab::issued(json!({}));
    for damage in cases.repeat(5) {
        damage(&mut lab);
        assert_eq!(lab.run(0).take_writes(), ["write Secret ci/deployer-token"]);
        assert_eq!(lab.delivered(), Some(1));
    }
}

#[test]
fn a_dropped_target_is_deleted_if_it_is_ours_and_otherwise_emptied() {
    let mut lab = sharing();
    let before = lab.secret(FAR).unwrap().clone();
    assert_eq!(lab.run(0).token_in(FAR), Some(1));
    lab.server().edit_spec(|spec| spec.secrets = Some(vec![crate::api::Target::new("other")]));
    let after = lab.settle().secret(FAR).unwrap().clone();
    assert_eq!(
        (after.data, after.labels, after.annotations),
        (before.data, before.labels, before.annotations)
    );
    assert!(lab.secret(TARGET).is_none());
    assert_eq!(lab.ledger_json()["targets"], json!([{"namespace": "ci", "name": "other"}]));
}

#[test]
fn a_secret_that_withdraws_its_consent_holds_nothing_up() {
    let mut lab = sharing();
    lab.run(0).annotate(FAR, ACCEPT_FROM, "").ask(Rotate).run(72);
    assert_eq!((lab.token_in(FAR), lab.accepted()), (Some(1), vec![2]));
    assert_contains(
        &lab.condition("Delivered"),
        "False TargetNoConsent: Secret cd/far does not exist or has not consented",
    );
}

#[test]
fn a_target_of_another_rotation_is_never_fought_over() {
    let mut lab = Lab::new(json!({}));
    assert_eq!(lab.annotate(TARGET, ROTATION, "ci/first").run(600).take_writes(), ["write the status"]);
    assert_contains(
        &lab.condition("Stalled"),
        "TargetConflict: Secret ci/deployer-token belongs to the rotation ci/first",
    );
}

#[test]
fn one_broken_target_delays_no_other() {
    let mut lab = sharing();
    lab.server().quirks.edit(|quirks| quirks.denied = vec!["patch secrets ci/deployer-token"]);
    assert_eq!(lab.fail("write Secret ci/", 403).run(0).token_in(FAR), Some(1));
    assert_contains(&lab.condition("Delivered"), "cannot write Secret ci/deployer-token");
    assert_eq!(lab.heal().settle().delivered(), Some(1));
}

#[test]
fn a_target_that_cannot_be_read_may_carry_the_previous_token() {
    let mut lab = sharing();
    lab.run(0).fail("read Secret cd/far", 500).ask(Rotate).run(600);
    assert_eq!((lab.revisions(), lab.grace_end()), ((Some(2), Some(1)), None));
}

#[test]
fn grace_starts_once_the_push_secret_has_pushed() {
    let mut lab = Lab::new(json!({"secrets": [{"name": TARGET, "pushSecret": {"name": "github"}}]}));
    assert_contains(
        &lab.run(0).condition("Stalled"),
        "PushSecret ci/github of Secret ci/deployer-token does not exist",
    );
    lab.server().push_secret = Some(PushSecret { source: Some(TARGET.into()), ..PushSecret::default() });
    assert_eq!(lab.ask(Rotate).run(30).grace_end(), None);
    assert_eq!(lab.status().targets[0].state, "AwaitingPush");

    let push = lab.server().push_secret.as_mut().unwrap();
    assert_eq!(push.nudge.as_ref().unwrap().revision, 2);
    (push.synced_version, push.readiness) = (Some("2".into()), Readiness::Ready);
    assert_eq!(lab.run(0).grace_end(), Some(90));
}

#[test]
fn a_target_is_not_written_before_the_ledger_names_it() {
    let mut lab = Lab::issued(json!({}));
    assert_eq!(
        lab.fail("write the ledger", 500).suffer(Event::ChangeTargets).run(5).token_in("second"),
        None
    );
    assert_eq!(lab.heal().settle().token_in("second"), Some(1));
}

#[test]
fn a_push_secret_that_keeps_losing_its_annotation_is_named_and_not_nudged_for_ever() {
    let mut lab = Lab::new(json!({"secrets": [{"name": TARGET, "pushSecret": {"name": "github"}}]}));
    for _ in 0..10 {
        lab.server().push_secret = Some(PushSecret { source: Some(TARGET.into()), ..PushSecret::default() });
        lab.run(60);
    }
    assert_eq!(lab.take_writes().iter().filter(|write| write.starts_with("annotate")).count(), 3);
    assert_contains(&lab.condition("Stalled"), "keeps losing the annotation tokenrotor.dev/nudge");
}
