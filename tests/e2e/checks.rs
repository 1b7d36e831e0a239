//! No token is delivered unless it passed its check, or the status says that there was none.

use std::sync::atomic::{AtomicU32, Ordering};

use serde_json::{Value, json};
use testbed::{Action, ControlPlane, Identity, eventually, path};

use crate::lab::*;

fn token_review(lab: &Lab, token: &str, audience: &str) -> Value {
    let review = json!({"spec": {"token": token, "audiences": [audience]}});
    lab.admin.post(&path("authentication.k8s.io/v1", "", "tokenreviews", ""), &review).ok()["status"].take()
}

#[test]
fn an_operator_with_a_client_certificate_checks_the_token_and_not_itself() {
    let lab = Lab::new();
    let certificate = lab.plane.authority.issue(&lab.operator_user);
    let _operator = lab
        .start_operator_with(lab.kubeconfig(&lab.plane.server.url, Identity::Certificate(&certificate)), &[]);
    let rotation = lab.apply(json!({"gracePeriod": "0s"}));
    assert_eq!(condition(&rotation.ready_at(1), "Verified")["status"], "True");

    // With the certificate, every probe would be accepted.
    rotation.ask("rotate", "Done");
    assert_eq!(rotation.outcome(1, "Revoked")["probes"], 1);
    let self_reviews = |user: &str| {
        let calls = lab.plane.server.calls_by(user);
        calls.iter().filter(|call| call["objectRef"]["resource"] == "selfsubjectreviews").count()
    };
    assert_eq!((self_reviews(&lab.username()) >= 2, self_reviews(&lab.operator_user)), (true, 0));
}

#[test]
fn a_token_with_its_own_audience_is_checked_and_proven_by_token_review() {
    let lab = Lab::new();
    let _operator = lab.start_operator();
    let rotation =
        lab.apply(json!({"audiences": ["vault"], "gracePeriod": "0s", "verification": "Required"}));
    assert_eq!(condition(&rotation.ready_at(1), "Verified")["status"], "True");
    let old = lab.token();
    assert!(!lab.accepts(&old), "it is not for the API server");
    assert_eq!(token_review(&lab, &old, "vault")["user"]["username"], lab.username());

    rotation.ask("rotate", "Done");
    rotation.outcome(1, "Revoked");
    assert_ne!(token_review(&lab, &old, "vault")["authenticated"], true);
    assert_eq!(token_review(&lab, &lab.token(), "vault")["authenticated"], true);
    assert!(lab.calls().iter().filter(|call| call["objectRef"]["resource"] == "tokenreviews").count() >= 3);
}

#[test]
fn a_rejected_new_token_is_undone_and_the_old_one_stays() {
    let lab = Lab::new();
    let (_operator, proxy) = lab.start_proxied_operator();
    let rotation = lab.apply(json!({}));
    rotation.ready_at(1);
    let old = lab.token();

    proxy.set_rule(|call| {
        if call.is("POST", "/selfsubjectreviews") {
            Action::fail(401, "Unauthorized")
        } else {
            Action::Forward
        }
    });
    rotation.request("rotate");
    assert_eq!(rotation.reports("Verified", "TokenRejected")["status"], "False");
    let status = rotation.status();
    assert_eq!((&status["current"]["revision"], &status["previous"]), (&json!(1), &Value::Null));
    assert_eq!(condition(&status, "Ready")["status"], "True");
    assert_eq!(condition(&status, "Reconciling")["reason"], "TokenRejected");
    assert!(lab.token() == old && lab.accepts(&old));
    eventually("the new marker to be undone", || lab.secret("deployer-slot-b").is_none().then_some(()));

    proxy.clear_rule();
    assert_eq!(condition(&rotation.ready_at(2), "Verified")["status"], "True");
}

#[test]
fn a_brief_rejection_of_a_new_token_is_waited_out() {
    let lab = Lab::new();
    let (_operator, proxy) = lab.start_proxied_operator();
    let reviews = AtomicU32::new(0);
    proxy.set_rule(move |call| {
        let is_early = call.is("POST", "/selfsubjectreviews") && reviews.fetch_add(1, Ordering::Relaxed) < 2;
        if is_early { Action::fail(401, "Unauthorized") } else { Action::Forward }
    });
    lab.apply(json!({})).ready_at(1);
    assert_eq!(lab.mints(), 1);
}

#[test]
fn a_failing_review_is_a_failure_and_not_a_skip() {
    let lab = Lab::new();
    let (_operator, proxy) = lab.start_proxied_operator();
    proxy.set_rule(|call| {
        if call.is("POST", "/selfsubjectreviews") { Action::fail(503, "overloaded") } else { Action::Forward }
    });
    let rotation = lab.apply(json!({}));
    assert_message(
        &rotation.reports("Reconciling", "ApiError"),
        "cannot check the new token: overloaded (HTTP 503)",
    );
    assert_eq!(lab.secret(TARGET), None);
}

#[test]
fn a_token_without_the_binding_that_was_asked_for_is_not_delivered() {
    let lab = Lab::new();
    let (_operator, proxy) = lab.start_proxied_operator();
    proxy.set_rule(|call| {
        let mut request = call.body();
        if !call.is("POST", "/token") {
            return Action::Forward;
        }
        request["spec"]["boundObjectRef"].take();
        Action::Answer(call.forward_with(&request))
    });
    let rotation = lab.apply(json!({}));
    assert_message(
        &rotation.reports("Verified", "TokenRejected"),
        "lacks the subject, binding or attestation",
    );
    assert_eq!(lab.secret(TARGET), None);
}

#[test]
fn a_refused_review_fails_the_rotation_when_verification_is_required() {
    let lab = Lab::new();
    let (_operator, proxy) = lab.start_proxied_operator();
    proxy.set_rule(|call| {
        let is_review = call.is("POST", "/selfsubjectreviews") || call.is("POST", "/tokenreviews");
        if is_review { Action::fail(403, "forbidden") } else { Action::Forward }
    });
    let rotation = lab.apply(json!({"verification": "Required"}));
    assert_message(&rotation.reports("Verified", "ReviewRefused"), "HTTP 403");
    assert_eq!(lab.secret(TARGET), None);

    rotation.change(json!({"verification": "BestEffort"}));
    assert_eq!(condition(&rotation.ready_at(1), "Verified")["reason"], "Skipped");
}

/// Kubernetes 1.25 has no SelfSubjectReview. A newer server refuses it without `system:basic-user`.
#[test]
fn where_self_reviews_are_refused_the_check_is_skipped_or_falls_back_and_the_proof_still_holds() {
    let plane = if ControlPlane::minor_version() > 25 {
        let plane = ControlPlane::start(&[]);
        plane.admin.delete(&path(RBAC, "", "clusterrolebindings", "system:basic-user")).ok();
        plane
    } else {
        // It overestimates the cost of the CRD's rules, and would refuse them.
        ControlPlane::start(&["--feature-gates=CustomResourceValidationExpressions=false"])
    };
    let lab = Lab::without_rights(&plane);
    lab.grant(Some(&lab.namespace), &Lab::named_rules(&["get", "create", "patch", "delete"]));
    let _operator = lab.start_operator();
    let rotation = lab.apply(json!({"gracePeriod": "0s"}));

    let verified = condition(&rotation.ready_at(1), "Verified").clone();
    assert_eq!((text(&verified["status"]), text(&verified["reason"])), ("Unknown", "Skipped"));
    assert_message(&verified, "HTTP 403");
    assert_eq!(lab.await_event("VerificationSkipped")["type"], "Warning");
    let old = lab.token();
    assert!(lab.accepts(&old));

    lab.grant(None, &json!([{"apiGroups": ["authentication.k8s.io"], "resources": ["tokenreviews"], "verbs": ["create"]}]));
    let reviewer = plane.server.anonymous.bearer(&lab.operator_token);
    let reviews = path("authentication.k8s.io/v1", "", "tokenreviews", "");
    eventually("the grant to act", || {
        (reviewer.post(&reviews, &json!({"spec": {"token": "x"}})).status == 201).then_some(())
    });
    assert_eq!(condition(&rotation.ask("rotate", "Done"), "Verified")["status"], "True");
    rotation.outcome(1, "Revoked");
    assert!(!lab.accepts(&old));
}
