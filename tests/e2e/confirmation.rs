//! The previous token is kept until its consumer has the new one.

use chrono::{TimeDelta, Utc};
use serde_json::{Value, json};

use crate::{external_secrets::PushSecret, lab::*, signer::grant_only};

/// A rotation with no grace, whose first token was just replaced and is held back.
fn held_back<'a>(lab: &'a Lab, operator: &Operator, target: Value) -> Rotation<'a> {
    let rotation = lab.apply(json!({"gracePeriod": "0s", "secrets": [target]}));
    rotation.ready_at(1);
    rotation.ask("rotate", "Done");
    assert_still_held(lab, operator, &rotation);
    rotation
}

fn assert_still_held(lab: &Lab, operator: &Operator, rotation: &Rotation) {
    operator.await_reconciles(1);
    let status = rotation.status();
    assert_message(
        condition(&status, "PreviousRevoked"),
        &format!("waiting for Secret {}/{TARGET}, at most until 2", lab.namespace),
    );
    assert_eq!(condition(&status, "Ready")["status"], "True");
    assert!(status["previous"]["graceEndsAt"].is_null() && lab.secret("deployer-slot-a").is_some());
}

fn acked() -> Value {
    json!({"name": TARGET, "awaitAck": true})
}

fn pushed() -> Value {
    json!({"name": TARGET, "pushSecret": {"name": "github"}})
}

#[test]
fn an_unacknowledged_token_keeps_its_marker_until_the_acknowledgement() {
    let lab = Lab::new();
    let operator = lab.start_operator();
    let rotation = held_back(&lab, &operator, acked());
    let status = rotation.status();
    assert_message(&status["targets"][0], "--revision 2");
    assert!(condition(&status, "Reconciling").is_null() && condition(&status, "Stalled").is_null());

    assert_says(lab.cli("ack deployer --revision 3", "").failed(1), "holds revision 2, not 3");
    lab.kubectl(&["annotate", "secret", TARGET, "tokenrotor.dev/acknowledged=1"], "").ok();
    assert_still_held(&lab, &operator, &rotation);

    lab.cli("ack deployer --revision 2", "").ok();
    rotation.outcome(1, "Revoked");
    assert_eq!(rotation.status()["targets"][0]["state"], "Delivered");
}

#[test]
fn each_consumer_acknowledges_for_itself_and_the_operator_needs_no_watch_to_see_it() {
    let lab = Lab::without_rights(&SHARED);
    let manifest = lab.manifest(NAME, json!({"secrets": [acked(), {"name": "second", "awaitAck": true}]}));
    lab.grant_least(&manifest);
    let operator = lab.start_operator();
    lab.admin.create(&manifest).ok();
    let rotation = lab.rotation(NAME);
    rotation.ready_at(1);
    rotation.ask("rotate", "Done");

    assert_says(lab.cli("ack deployer --revision 2", "").failed(2), "pass --secret with one of");
    lab.cli("ack deployer --revision 2 --secret second", "").ok();
    rotation.until("one acknowledgement", |status| status["targets"][1]["state"] == "Delivered");
    assert_still_held(&lab, &operator, &rotation);

    let acknowledged_at = Utc::now();
    lab.cli("ack deployer --revision 2 --secret deployer-token", "").ok();
    rotation.reports("PreviousRevoked", "InGrace");
    assert!(time(&rotation.status()["previous"]["graceEndsAt"]) >= acknowledged_at + TimeDelta::hours(1));
}

#[test]
fn a_push_secret_that_is_ready_from_an_earlier_push_holds_the_token_until_it_pushes_again() {
    let lab = Lab::new();
    let push = PushSecret::create(&lab, TARGET, json!({}));
    let operator = lab.start_operator();
    let rotation = held_back(&lab, &operator, pushed());
    assert_eq!(rotation.status()["targets"][0]["state"], "AwaitingPush");

    push.await_nudge(2);
    push.report("True", "pushed", "1-earlier", "2999-01-01T00:00:00Z");
    assert_still_held(&lab, &operator, &rotation);
    push.report("False", "GitHub answered 403", "1-earlier", "2020-01-01T00:00:01Z");
    assert_message(&rotation.reports("Delivered", "PushSecretFailing"), "GitHub answered 403");
    assert_still_held(&lab, &operator, &rotation);

    push.push_revision(2);
    rotation.outcome(1, "Revoked");
    rotation.ask("revoke", "Done");
    push.await_nudge(3);
}

#[test]
fn finalize_releases_a_token_that_waits_for_an_acknowledgement_or_a_push() {
    for target in [acked(), pushed()] {
        let lab = Lab::new();
        PushSecret::create(&lab, TARGET, json!({}));
        let operator = lab.start_operator();
        let rotation = held_back(&lab, &operator, target);
        assert_eq!(rotation.ask("finalize", "Done")["history"][0]["revision"], 1);
        assert_eq!(lab.secret("deployer-slot-a"), None);
    }
}

fn assert_the_published_limit_releases(target: Value) {
    let lab = Lab::new();
    PushSecret::create(&lab, TARGET, json!({}));
    let (_operator, proxy) = lab.start_proxied_operator();
    grant_only(40, lab.plane, &proxy);
    let rotation = lab.apply(json!({"gracePeriod": "0s", "secrets": [target]}));
    let expiry = rotation.ready_at(1)["current"]["expiresAt"].clone();
    proxy.clear_rule();

    rotation.request("rotate");
    assert_message(
        &rotation.reports("PreviousRevoked", "AwaitingDelivery"),
        &format!("at most until {}", text(&expiry)),
    );
    assert!(seconds_between(&expiry, &rotation.outcome(1, "Revoked")["markerDeletedAt"]) >= 0);
}

#[test]
fn the_published_limit_releases_a_token_that_waits_for_an_acknowledgement() {
    assert_the_published_limit_releases(acked());
}

#[test]
fn the_published_limit_releases_a_token_that_waits_for_a_push() {
    assert_the_published_limit_releases(pushed());
}

#[test]
fn a_push_secret_that_cannot_serve_is_named_and_not_touched() {
    for (source, spec, cause) in [
        ("another", json!({}), "does not select it: set spec.selector.secret.name to deployer-token"),
        (TARGET, json!({"updatePolicy": "IfNotExists"}), "has updatePolicy IfNotExists"),
        (TARGET, json!({}), "belongs to the ClusterPushSecret everywhere"),
    ] {
        let lab = Lab::new();
        let push = PushSecret::create(&lab, source, spec);
        if cause.contains("ClusterPushSecret") {
            let parent = json!({"apiVersion": "external-secrets.io/v1alpha1", "kind": "ClusterPushSecret", "name": "everywhere", "uid": "1"});
            lab.admin.patch(&push.path, &json!({"metadata": {"ownerReferences": [parent]}})).ok();
        }
        let before = push.get();
        let operator = lab.start_operator();
        let rotation = held_back(&lab, &operator, pushed());
        assert_message(&rotation.reports("Delivered", "PushSecretUnusable"), cause);
        assert_says(lab.preflight(&lab.manifest(NAME, json!({"secrets": [pushed()]}))).failed(1), cause);
        assert_eq!(push.get(), before);

        lab.admin.delete(&push.path).ok();
        rotation.until("its absence", |status| says(condition(status, "Delivered"), "does not exist"));
    }
}
