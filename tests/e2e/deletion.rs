//! `kubectl delete` returns when the tokens are dead, or warns that it could not wait for that.

use serde_json::json;
use testbed::Action;

use crate::lab::*;

#[test]
fn kubectl_delete_returns_when_both_tokens_are_dead_and_nothing_is_left() {
    let lab = Lab::new();
    let operator = lab.start_operator();
    let rotation = lab.apply(json!({}));
    rotation.ready_at(1);
    let old = lab.token();
    rotation.ask("rotate", "Done");
    let new = lab.token();
    assert!(lab.accepts(&old) && lab.accepts(&new));

    lab.kubectl(&["delete", "trot", NAME, "--timeout=120s"], "").ok();
    assert!(!lab.accepts(&old) && !lab.accepts(&new));
    assert_eq!(lab.secret_names(), [""; 0]);
    let records = operator.audit_records();
    let proven = records
        .iter()
        .filter(|record| record["cause"] == "RotationDeleted" && record["outcome"] == "Revoked");
    assert_eq!(proven.count(), 2);
}

#[test]
fn a_deletion_warns_of_a_token_that_has_no_marker() {
    let lab = Lab::new();
    let _operator = lab.start_operator();
    let rotation = lab.apply(json!({"binding": "None"}));
    let expiry = rotation.ready_at(1)["current"]["expiresAt"].clone();
    rotation.delete();
    rotation.await_gone();
    assert_message(&lab.await_event("DeletedWithoutProof"), &format!("stays valid until {}", text(&expiry)));
    assert_eq!(lab.secret_names(), [""; 0]);
}

#[test]
fn a_deletion_does_not_wait_for_ever_on_a_held_marker() {
    let lab = Lab::new();
    let _operator = lab.start_operator();
    let rotation = lab.apply(json!({}));
    rotation.ready_at(1);
    lab.admin
        .patch(
            &lab.path("secrets", "deployer-slot-a"),
            &json!({"metadata": {"finalizers": ["example.com/backup"]}}),
        )
        .ok();
    rotation.delete();
    rotation.await_gone();
    assert_message(&lab.await_event("DeletedWithoutProof"), "held by the finalizer example.com/backup");
    assert_eq!(lab.secret_names(), ["deployer-slot-a"]);
}

#[test]
fn a_deletion_outlasts_a_failing_server_but_not_the_loss_of_its_rights() {
    let lab = Lab::new();
    let (_operator, proxy) = lab.start_proxied_operator();
    let rotation = lab.apply(json!({}));
    rotation.ready_at(1);
    proxy.set_rule(
        |call| if call.is("DELETE", "-slot-a") { Action::fail(500, "no") } else { Action::Forward },
    );
    rotation.delete();
    assert_message(
        &rotation.reports("Reconciling", "RevocationFailed"),
        "cannot delete the marker in slot a",
    );

    proxy.set_rule(|call| match call.path() {
        _ if call.is("DELETE", "-slot-a") => Action::fail(403, "no"),
        path if path.ends_with("/selfsubjectaccessreviews") => {
            let body = json!({"kind": "SelfSubjectAccessReview", "status": {"allowed": false}});
            Action::Answer(testbed::Reply { status: 201, body })
        }
        _ => Action::Forward,
    });
    rotation.await_gone();
    assert_message(&lab.await_event("DeletedWithoutProof"), "HTTP 403");
}
