//! Watches that go silent, break or go back in time, and what the operator then says of its health.

use std::{
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use serde_json::{Value, json};
use testbed::{Action, Call, ControlPlane, Identity, Reply, eventually, path};

use crate::{
    lab::*,
    scrape::{Endpoints, await_record},
};

/// The operator logs a call that gets no answer after this time.
const CALL_DEADLINE: Duration = Duration::from_secs(10);

fn is_watch(call: &Call) -> bool {
    call.query().contains("watch=true")
}

fn await_unready(endpoints: &Endpoints, cause: &str) {
    eventually(&format!("/readyz to say {cause:?}"), || {
        Some(endpoints.get("/readyz")).filter(|(status, said)| *status == 503 && said.contains(cause))
    });
}

fn marker_uid(lab: &Lab, token: &str) -> Option<Value> {
    let name = claims(token)["kubernetes.io"]["secret"]["name"].clone();
    Some(lab.secret(text(&name))?["metadata"]["uid"].take())
}

#[track_caller]
fn await_marker_gone(lab: &Lab, token: &str) {
    let bound_to = claims(token)["kubernetes.io"]["secret"]["uid"].clone();
    eventually("the token's marker to go", || {
        (marker_uid(lab, token).as_ref() != Some(&bound_to)).then_some(())
    });
}

#[test]
fn after_a_restore_of_etcd_the_operator_kills_the_revived_token_and_serves_the_next_revoke() {
    let plane = ControlPlane::start(&[]);
    let lab = Lab::without_rights(&plane);
    lab.grant_everything();
    let operator = lab.start_operator_at(&plane.server.url, &["--check-interval=24h"]);
    let rotation = lab.apply(json!({}));
    rotation.ready_at(1);
    let leaked = lab.token();
    plane.snapshot();
    rotation.ask("revoke", "Done");
    rotation.ready_at(2);

    operator.0.signal("STOP");
    plane.restore();
    assert!(lab.accepts(&leaked), "the restore brings the token back");
    // A busy cluster is soon past the version that the operator last saw.
    (0..100).for_each(|_| _ = lab.create("v1", "ConfigMap", &unique("filler"), json!({})));
    operator.0.signal("CONT");
    assert_eq!(await_record(&operator, "as after a restore of etcd")["level"], "WARN");

    assert_eq!(lab.await_event("TokenRevived")["type"], "Warning");
    await_marker_gone(&lab, &leaked);
    eventually("the revived token to be rejected", || (!lab.accepts(&leaked)).then_some(()));

    let delivered = eventually("another token", || Some(lab.token()).filter(|token| *token != leaked));
    rotation.ask("revoke", "Done");
    await_marker_gone(&lab, &delivered);
}

#[test]
fn a_secret_wakes_its_rotation_whatever_the_same_write_does_to_its_metadata() {
    let lab = Lab::new();
    let operator = lab.start_operator_at(&lab.plane.server.url, &["--check-interval=24h"]);
    operator.await_watches();
    let rotation = lab.apply(json!({}));
    rotation.ready_at(1);
    let token = lab.token();
    let edit = |name: &str, patch: Value| _ = lab.admin.patch(&lab.path("secrets", name), &patch).ok();
    let belongs_to =
        |name: &str| json!({"annotations": {"tokenrotor.dev/rotation": format!("{}/{name}", lab.namespace)}});
    let junk = json!({"token": "junk"});

    edit(TARGET, json!({"metadata": belongs_to("another"), "stringData": junk}));
    assert_message(&rotation.reports("Stalled", "TargetConflict"), "belongs to the rotation");
    edit(TARGET, json!({"metadata": belongs_to(NAME)}));
    rotation.ready_at(1);

    edit(TARGET, json!({"metadata": {"labels": null}, "stringData": junk}));
    eventually("the repair", || (lab.token() == token).then_some(()));

    // The status may have nothing to say of these, so the log shows that they were read.
    for name in ["deployer-slot-a", LEDGER] {
        let reads = || {
            operator
                .records()
                .iter()
                .filter(|record| record["method"] == "GET" && text(&record["path"]).ends_with(name))
                .count()
        };
        let before = reads();
        edit(name, json!({"metadata": belongs_to("another")}));
        eventually(&format!("{name} to be read again"), || (reads() > before).then_some(()));
    }
}

#[test]
fn the_periodic_check_finds_damage_that_a_running_watch_never_reported() {
    let lab = Lab::new();
    let proxy = testbed::Proxy::start(&lab.plane.server.anonymous);
    proxy.set_rule(|call| {
        let bookmark = json!({"type": "BOOKMARK", "object": {"metadata": {"resourceVersion": "1"}}});
        let is_blind = is_watch(call) && call.path().ends_with("/secrets");
        if is_blind { Action::Answer(Reply { status: 200, body: bookmark }) } else { Action::Forward }
    });
    let operator =
        lab.start_operator_at(&proxy.url, &["--public-server", &lab.plane.server.url, "--check-interval=2s"]);
    operator.await_watches();
    lab.apply(json!({})).ready_at(1);
    let token = lab.token();

    lab.admin.patch(&lab.path("secrets", TARGET), &json!({"stringData": {"token": "junk"}})).ok();
    eventually("the repair", || (lab.token() == token).then_some(()));
    assert_eq!(operator.0.log().matches("watching secrets").count(), 1);
}

#[test]
fn a_watch_that_goes_silent_is_noticed_and_replaced_and_one_that_is_merely_idle_is_not() {
    let lab = Lab::new();
    let (operator, proxy) = lab.start_proxied_operator();
    // Its targets are read at once, which leaves many idle connections.
    let others = (1..16).map(|index| format!("target-{index}"));
    let targets: Value = others.chain([TARGET.to_owned()]).map(|name| json!({"name": name})).collect();
    let (endpoints, rotation) = (Endpoints::of(&lab, &operator), lab.apply(json!({"secrets": targets})));
    rotation.ready_at(1);
    let staleness = || endpoints.value("watch_staleness_seconds").unwrap();
    let mut before = 0.0;
    eventually("the idle watch to be resumed", || {
        let earlier = std::mem::replace(&mut before, staleness());
        (earlier > 10.0 && earlier > before).then_some(())
    });
    assert!(!operator.0.log().contains("cannot watch"));

    let token = lab.token();
    proxy.silence_connections();
    rotation.request("revoke");
    await_marker_gone(&lab, &token);
    let warning = await_record(&operator, "cannot watch rotations");
    assert_eq!((text(&warning["level"]), text(&warning["error"])), ("WARN", "the watch was silent for 20s"));
    let records = operator.records();
    let listed_at =
        time(&records.iter().rfind(|record| record["message"] == "watching").unwrap()["timestamp"]);
    let waited_in_vain = |record: &&Value| {
        let is_list = record["message"] == "cannot watch rotations" && **record != warning;
        let is_about_a_secret = record["path"].as_str().is_some_and(|path| path.contains("/secrets/"));
        // A reconcile may have been under way before the silence was noticed, and its calls do time out.
        let began_after_the_list = time(&record["timestamp"]) - CALL_DEADLINE >= listed_at;
        is_list || (is_about_a_secret && record["status"].is_null() && began_after_the_list)
    };
    assert_eq!(records.iter().find(waited_in_vain), None, "an idle connection was dead too");
    endpoints.await_readiness(200, "leading");
}

#[test]
fn after_an_outage_neither_a_pending_revoke_nor_a_new_one_waits_for_a_backoff() {
    let lab = Lab::new();
    let (operator, proxy) = lab.start_proxied_operator();
    let endpoints = Endpoints::of(&lab, &operator);
    let (pending, new) = (lab.apply(json!({})), lab.apply_named("new", json!({})));
    pending.ready_at(1);
    new.ready_at(1);
    let token = lab.token();

    let tries = Arc::new(Mutex::new(Vec::new()));
    let seen = tries.clone();
    proxy.set_rule(move |call| {
        if call.method() != "DELETE" {
            return Action::Forward;
        }
        seen.lock().unwrap().push(Instant::now());
        Action::fail(503, "etcd is down")
    });
    pending.request("revoke");
    let backoff_ends_at =
        eventually("five tries", || Some(*tries.lock().unwrap().get(4)? + Duration::from_secs(16)));

    proxy.set_rule(|_| Action::Disconnect);
    proxy.cut_connections();
    await_unready(&endpoints, "the connection to the API server failed");
    new.request("revoke");
    proxy.clear_rule();
    await_marker_gone(&lab, &token);
    assert!(Instant::now() < backoff_ends_at, "it waited for its backoff");
    new.ready_at(2);
    endpoints.await_readiness(200, "leading");
}

#[test]
fn an_operator_whose_credential_is_rejected_is_not_ready() {
    let lab = Lab::new();
    let (operator, proxy) = lab.start_proxied_operator();
    let endpoints = Endpoints::of(&lab, &operator);
    endpoints.await_readiness(200, "leading");
    proxy.set_rule(|_| Action::fail(401, "Unauthorized"));
    await_unready(&endpoints, "Unauthorized (HTTP 401)");
    assert!(endpoints.value("watch_staleness_seconds") > Some(5.0));
    proxy.clear_rule();
    endpoints.await_readiness(200, "leading");
}

#[test]
fn without_the_crd_no_replica_is_ready_and_the_leader_gives_up_the_lease_and_says_why() {
    let plane = ControlPlane::start(&[]);
    let lab = Lab::without_rights(&plane);
    lab.grant_everything();
    let message = plane.file("termination-log");
    std::fs::write(&message, "").unwrap();
    let start = || {
        let mut command =
            lab.operator_command(lab.kubeconfig(&plane.server.url, Identity::Token(&lab.operator_token)));
        lab.start(
            command
                .args(["--leader-elect", "--lease-namespace", &lab.namespace, "--termination-log"])
                .arg(&message),
        )
    };
    let mut leader = start();
    Endpoints::of(&lab, &leader).await_readiness(200, "leading");
    let standby = start();
    let standing_by = Endpoints::of(&lab, &standby);
    standing_by.await_readiness(200, "standing by");

    plane.kubectl(&["delete", "crd", "tokenrotations.tokenrotor.dev"], "").ok();
    await_unready(&Endpoints::of(&lab, &leader), "the TokenRotation CRD is not installed");
    await_unready(&standing_by, "the TokenRotation CRD is not installed");
    assert_eq!(leader.0.wait().code(), Some(1));
    let lease = path("coordination.k8s.io/v1", &lab.namespace, "leases", "tokenrotor");
    assert_eq!(lab.admin.get(&lease).unwrap()["spec"]["holderIdentity"], Value::Null);
    let log = leader.0.log();
    let last: Value = serde_json::from_str(log.lines().last().unwrap()).expect("the last line is JSON too");
    let message = std::fs::read_to_string(&message).unwrap();
    assert_message(&last, message.trim());
    assert_says(&message, "gave up the Lease");
    assert_says(&message, "the TokenRotation CRD is not installed");

    plane.kubectl(&["apply", "-f", testbed::repository("crds").to_str().unwrap()], "").ok();
    standing_by.await_readiness(200, "leading");
    lab.apply(json!({})).ready_at(1);
}
