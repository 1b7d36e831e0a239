//! Odd names, odd objects, odd clocks and broken watches.

use std::sync::{
    Arc,
    atomic::{AtomicU32, Ordering},
};

use chrono::{TimeDelta, Utc};
use serde_json::json;
use testbed::{Action, ControlPlane, Reply, eventually, path};

use crate::{lab::*, requests::in_grace, signer::grant_only};

#[test]
fn long_names_with_dots_that_differ_only_at_the_end_each_get_their_own_cycle() {
    let lab = Lab::new();
    let _operator = lab.start_operator();
    let stem = "a.b-c.".repeat(42);
    let names = ["x".repeat(64), format!("{stem}1"), format!("{stem}2")];
    let rotations = names.each_ref().map(|name| lab.apply_named(name, json!({"gracePeriod": "0s"})));
    for rotation in &rotations {
        rotation.ready_at(1);
        rotation.ask("rotate", "Done");
    }
    for (name, rotation) in names.iter().zip(&rotations) {
        rotation.outcome(1, "Revoked");
        let target = rotation.ready_at(2)["targets"][0]["name"].clone();
        assert!(lab.accepts(&lab.value(text(&target), "token").unwrap()));
        eventually("its Event", || {
            lab.events().into_iter().find(|event| event["involvedObject"]["name"] == *name)
        });
        lab.grant_least(&lab.manifest(name, json!({})));
    }
    assert_eq!(lab.secret_names().len(), 9);
}

#[test]
fn one_stored_object_that_no_longer_parses_is_reported_alone_and_can_still_be_revoked_and_deleted() {
    let plane = ControlPlane::start(&[]);
    let lab = Lab::without_rights(&plane);
    lab.grant_everything();
    let operator = lab.start_operator();
    let bad = lab.apply(json!({}));
    bad.ready_at(1);
    let token = lab.token();
    drop(operator);

    let crd =
        path("apiextensions.k8s.io/v1", "", "customresourcedefinitions", "tokenrotations.tokenrotor.dev");
    let anything = json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
    let loosen =
        json!([{"op": "replace", "path": "/spec/versions/0/schema/openAPIV3Schema", "value": anything}]);
    lab.admin.call("PATCH", &crd, "application/json-patch+json", &loosen).ok();
    eventually("the looser schema", || {
        (lab.admin.patch(&bad.path, &json!({"spec": {"secrets": [{"name": 7}]}})).status == 200).then_some(())
    });
    let good = ["a-good", "z-good"].map(|name| lab.apply_named(name, json!({})));

    let _operator = lab.start_operator();
    assert_message(&bad.reports("Stalled", "InvalidSpec"), "spec.secrets[0].name: invalid type");
    good.iter().for_each(|rotation| _ = rotation.ready_at(1));
    assert_says(lab.cli("status", "").ok(), "spec.secrets[0].name");
    assert!(lab.accepts(&token));

    lab.cli("revoke deployer", "").ok();
    assert!(!lab.accepts(&token));
    bad.delete();
    bad.await_gone();
    assert!(lab.secret_names().iter().all(|name| name.contains("-good-")));
}

#[test]
fn a_mint_that_keeps_failing_backs_off_although_its_markers_wake_the_watch() {
    let lab = Lab::new();
    let (operator, proxy) = lab.start_proxied_operator();
    operator.await_watches();
    let attempts = Arc::new(std::sync::Mutex::new(Vec::new()));
    let seen = attempts.clone();
    proxy.set_rule(move |call| {
        if !call.is("POST", "/token") {
            return Action::Forward;
        }
        seen.lock().unwrap().push(Utc::now());
        Action::fail(500, "the signer is down")
    });
    lab.apply(json!({}));

    // Someone else's edits wake it too.
    let touch = || {
        _ = lab
            .admin
            .patch(
                &lab.path("serviceaccounts", NAME),
                &json!({"metadata": {"labels": {"touch": unique("t")}}}),
            )
            .ok()
    };
    testbed::throughout("four mints", || attempts.lock().unwrap().len() >= 4, touch);
    let calls_before = lab.calls().len();
    eventually("seven mints", || (attempts.lock().unwrap().len() >= 7).then_some(()));

    let attempts = attempts.lock().unwrap().clone();
    for (pair, least) in attempts.windows(2).zip([1, 2, 4, 8, 16, 32]) {
        assert!(pair[1] - pair[0] >= TimeDelta::seconds(least), "{attempts:?}");
    }
    let calls = lab.calls().len() - calls_before;
    assert!(calls <= 70, "{calls} calls in the 56 s of the last three tries");
}

#[test]
fn an_operator_that_was_down_past_the_expiry_replaces_the_token_once_and_deletes_the_old_markers() {
    let lab = Lab::new();
    let (operator, proxy) = lab.start_proxied_operator();
    grant_only(45, lab.plane, &proxy);
    let rotation = lab.apply(json!({"rotateEvery": "1h"}));
    in_grace(&lab, &rotation);
    drop(operator);
    let expiry = time(&rotation.status()["current"]["expiresAt"]);
    eventually("the expiry", || (Utc::now() > expiry).then_some(()));
    assert_says(lab.cli("status", "").ok(), "revision 2 expired");

    let _operator = lab.start_operator();
    rotation.ready_at(3);
    rotation.until("both to be dead", |status| condition(status, "PreviousRevoked")["status"] == "True");
    assert_eq!((lab.secret_names().len(), lab.mints()), (3, 3));
    assert!(lab.accepts(&lab.token()));
}

#[test]
fn a_server_that_grants_barely_more_than_the_interval_causes_no_loop_and_no_expiry() {
    let lab = Lab::new();
    let (operator, proxy) = lab.start_proxied_operator();
    grant_only(41, lab.plane, &proxy);
    lab.apply(json!({"rotateEvery": "40s"})).ready_at(3);

    let issued: Vec<_> =
        operator.audit_records().into_iter().filter(|record| record["event"] == "issued").collect();
    for pair in issued.windows(2) {
        assert!(seconds_between(&pair[0]["issued_at"], &pair[1]["issued_at"]) >= 35, "{pair:?}");
        assert!(seconds_between(&pair[1]["issued_at"], &pair[0]["expires_at"]) > 0, "{pair:?}");
    }
    assert_eq!((issued.len(), lab.mints()), (3, 3));
}

#[test]
fn a_cut_watch_and_a_410_lose_no_change() {
    let lab = Lab::new();
    let (operator, proxy) = lab.start_proxied_operator();
    let (kept, removed) = (lab.apply(json!({})), lab.apply_named("removed", json!({"binding": "None"})));
    kept.ready_at(1);
    removed.ready_at(1);
    let token = lab.token();

    let is_watch = |call: &testbed::Call| call.query().contains("watch=true");
    proxy.set_rule(move |call| if is_watch(call) { Action::Disconnect } else { Action::Forward });
    proxy.cut_connections();
    lab.admin.delete(&lab.path("secrets", TARGET)).ok();
    proxy.clear_rule();
    eventually("the repair", || lab.value(TARGET, "token").filter(|repaired| *repaired == token));

    // Until each watch has listed again, the changes that it missed are gone for good.
    let relists = Arc::new(AtomicU32::new(0));
    let counter = relists.clone();
    proxy.set_rule(move |call| {
        counter.fetch_add(u32::from(call.query().contains("limit=") && call.path().ends_with("/tokenrotations")), Ordering::SeqCst);
        let gone = json!({"type": "ERROR", "object": {"kind": "Status", "status": "Failure", "reason": "Expired", "message": "too old", "code": 410}});
        if is_watch(call) { Action::Answer(Reply { status: 200, body: gone }) } else { Action::Forward }
    });
    proxy.cut_connections();
    lab.admin.patch(&removed.path, &json!({"metadata": {"finalizers": null}})).ok();
    removed.delete();
    lab.admin.delete(&lab.path("secrets", TARGET)).ok();
    kept.ask("rotate", "Done");
    assert!(relists.load(Ordering::SeqCst) > 0 && lab.accepts(&lab.token()));
    eventually("the removed rotation to be forgotten", || {
        operator
            .records()
            .into_iter()
            .rfind(|record| record["message"] == "watching")
            .filter(|record| record["rotations"] == 1)
    });
}

#[test]
fn a_revoke_does_not_wait_for_a_slow_list_and_the_older_copy_in_that_list_undoes_nothing() {
    let lab = Lab::new();
    let (first_operator, proxy) = lab.start_proxied_operator();
    let rotation = lab.apply(json!({}));
    rotation.ready_at(1);
    let leaked = lab.token();
    drop(first_operator);

    let (hold, operator) = proxy.hold_replies(
        |call| call.is("GET", "/tokenrotations") && call.query().contains("limit=100"),
        || lab.start_operator_at(&proxy.url, &["--public-server", &lab.plane.server.url]),
    );
    rotation.request("revoke");
    rotation.ready_at(2);

    drop(hold);
    operator.await_watches();
    assert_eq!(rotation.outcome(1, "Revoked")["cause"], "RevokeRequested");
    assert_eq!(rotation.status()["current"]["revision"], 2);
    assert!(!lab.accepts(&leaked) && lab.accepts(&lab.token()));
}
