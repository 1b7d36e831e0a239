//! `cluster remove` and `cluster add --replace` end only their own cluster's tokens, and say what they could not prove.

use std::sync::{Arc, Mutex};

use serde_json::{Value, json};
use testbed::{Action, ControlPlane, Proxy, eventually, path};

use crate::{fleet::*, lab::*};

#[test]
fn remove_spares_the_remotes_own_rotation_with_the_hubs_prefix_and_waits_for_no_strangers_finalizer() {
    let (plane, remote) = (ControlPlane::start(&[]), ControlPlane::start(&[]));
    let hub = Hub::install(&plane, &remote, "ci");
    let _operator = hub.start_operator();
    hub.add("").ok();
    let lab = Lab::without_rights(&remote);
    lab.grant_everything();
    let _local_operator = lab.start_operator_at(&remote.server.url, &["--credential-namespace=elsewhere"]);
    lab.kubectl(&["annotate", "--overwrite", "serviceaccount", NAME, "tokenrotor.dev/rotations=*"], "").ok();
    lab.apply_named("ci.example.com", json!({})).ready_at(1);
    let before = lab.secret("ci.example.com-slot-a");

    let metadata = json!({"namespace": "default", "name": "squatter", "finalizers": ["example.com/hold"]});
    let spec = json!({"serviceAccountName": NAME, "remote": {"cluster": "prod"}});
    plane
        .admin
        .create(&json!({"apiVersion": GROUP, "kind": "TokenRotation", "metadata": metadata, "spec": spec}))
        .ok();
    let credential = hub.credential();
    let removed = hub.cli_on_both("cluster remove prod --yes");
    assert!(
        !removed.stderr.contains("no proof") && !removed.stderr.contains("ci.example.com"),
        "{}",
        removed.stderr
    );
    removed.ok();
    assert!(before.is_some() && lab.secret("ci.example.com-slot-a") == before);
    assert!(hub.cluster().is_none() && !hub.is_accepted(&credential));
}

#[test]
fn a_credential_that_another_cluster_shares_is_neither_removed_nor_deleted() {
    let plane = ControlPlane::start(&[]);
    let hub = Hub::install(&plane, &REMOTE, "sharing");
    let _operator = hub.start_operator();
    hub.add("").ok();
    let spec = hub.cluster().unwrap()["spec"].take();
    plane.admin.create(&json!({"apiVersion": GROUP, "kind": "RemoteCluster", "metadata": {"name": "twin"}, "spec": spec})).ok();

    assert_says(hub.cli_on_both("cluster remove prod --yes").failed(1), "remove twin first");
    assert!(hub.renewal().get().unwrap()["metadata"]["deletionTimestamp"].is_null());
    plane.kubectl(&["wait", "remotecluster/twin", "--for=condition=Ready", "--timeout=180s"], "").ok();
    hub.renewal().delete();
    hub.renewal().reports("Reconciling", "DeletionDeferred");
    assert!(hub.is_accepted(&hub.credential()));

    hub.cli_on_both("cluster remove twin --yes").ok();
    hub.renewal().await_gone();
}

#[test]
fn remove_returns_only_when_the_tokens_are_dead_despite_a_held_marker_and_a_gateways_403() {
    let plane = ControlPlane::start(&[]);
    let hub = Hub::install(&plane, &REMOTE, "holding");
    let _operator = hub.start_operator();
    let gateway = hub.add_behind_a_gateway();
    hub.create("app", "").ok();
    let tokens = [hub.token("app"), hub.credential()];
    let hold = json!({"metadata": {"finalizers": ["example.com/hold"]}});
    REMOTE.admin.patch(&path("v1", "holding", "secrets", "holding.holding.app-slot-a"), &hold).ok();

    // It refuses everything for a while, from the deletion of the credential's marker on.
    let refusals = Arc::new(Mutex::new(None));
    let left = refusals.clone();
    gateway.set_rule(move |call| {
        let mut left = left.lock().unwrap();
        if left.is_none() && call.method() == "DELETE" && call.path().contains(HUBS) {
            *left = Some(8);
        }
        match left.as_mut().filter(|left| **left > 0) {
            Some(left) => *left -= 1,
            None => return Action::Forward,
        }
        Action::fail(403, "denied")
    });
    let removed = hub.cli("cluster remove prod --yes --timeout 3m");
    assert_says(
        &removed.stderr,
        "there is no proof for TokenRotation tokenrotor-system/cluster-prod, the hub's own",
    );
    assert!(!removed.stderr.contains("no proof for TokenRotation holding/app"), "{}", removed.stderr);
    removed.ok();
    assert_eq!(*refusals.lock().unwrap(), Some(0));
    assert!(!tokens.iter().any(|token| hub.is_accepted(token)));
}

#[test]
fn remove_fails_if_a_consumers_token_got_no_proof() {
    let plane = ControlPlane::start(&[]);
    let hub = Hub::install(&plane, &REMOTE, "unproven");
    let _operator = hub.start_operator();
    let gateway = hub.add_behind_a_gateway();
    hub.create("app", "").ok();
    gateway.set_rule(|call| {
        if call.is("POST", "/selfsubjectreviews") { Action::Html(502) } else { Action::Forward }
    });
    assert_says(
        hub.cli("cluster remove prod --yes").failed(1),
        "there is no proof for TokenRotation unproven/app",
    );
}

#[test]
fn a_forced_removal_names_each_live_token_and_report_lists_it_as_an_exception() {
    let plane = ControlPlane::start(&[]);
    let hub = Hub::install(&plane, &REMOTE, "forcing");
    let operator = hub.start_operator();
    let gateway = hub.add_behind_a_gateway();
    hub.create("app", "").ok();
    gateway.refuse_connections();

    let removed = hub.cli("cluster remove prod --yes --force");
    assert_says(&removed.stderr, "there is no proof for TokenRotation forcing/app");
    assert_says(&removed.stderr, "so it may work until");
    removed.ok();
    let log = hub.write_file(&operator.0.log());
    // Without -n, which would leave out the hub's own credential.
    let report = testbed::run(binary().args(["report", "-o", "json", "--log"]).arg(log), "");
    let report: Value = serde_json::from_str(&report.stdout).unwrap();
    assert_eq!(items(&report["tokens"]).len(), 2);
    for token in items(&report["tokens"]) {
        assert_eq!(
            (&token["outcome"], &token["exceptions"]),
            (&json!("Unconfirmed"), &json!(["it was retired without proof"]))
        );
    }
}

#[test]
fn a_cluster_that_replaces_another_is_never_sent_the_others_credential() {
    let (plane, other) = (ControlPlane::start(&[]), ControlPlane::without_crd(&[]));
    let hub = Hub::install(&plane, &REMOTE, "moving");
    let _operator = hub.start_operator();
    hub.add("").ok();
    let old = hub.credential();

    let front = Proxy::start_https(&other.server.anonymous, &other.authority);
    let sent = Arc::new(Mutex::new(Vec::new()));
    let seen = sent.clone();
    front.set_rule(move |call| {
        seen.lock().unwrap().push(format!("{:?}{}", call.bearer(), call.text()));
        Action::Forward
    });
    let moved = Hub::of(&plane, &other, "moving");
    moved.add(&format!("--replace --server {}", front.url)).ok();
    eventually("the new credential", || moved.is_accepted(&moved.credential()).then_some(()));
    let sent = sent.lock().unwrap();
    assert!(hub.is_accepted(&old) && !sent.is_empty() && !sent.iter().any(|call| call.contains(&old)));
}
