//! Two replicas: one works, and the other takes over however the first one ends.

use std::sync::{
    atomic::{AtomicBool, Ordering},
    mpsc,
};

use serde_json::{Value, json};
use testbed::{Action, Call, Identity, Proxy, eventually, path};

use crate::{
    lab::*,
    scrape::{Endpoints, await_record},
};

const LEASES: &str = "coordination.k8s.io/v1";

fn start_replica(lab: &Lab, url: &str) -> Operator {
    let flags =
        ["--leader-elect", "--lease-namespace", &lab.namespace, "--public-server", &lab.plane.server.url];
    lab.start_operator_at(url, &flags)
}

/// A leader that reaches the server at `url`, and a standby.
fn start_pair(lab: &Lab, url: &str) -> (Operator, Operator) {
    let leader = start_replica(lab, url);
    await_record(&leader, "leading");
    let standby = start_replica(lab, &lab.plane.server.url);
    await_record(&standby, "standing by");
    (leader, standby)
}

fn lease_path(lab: &Lab) -> String {
    path(LEASES, &lab.namespace, "leases", "tokenrotor")
}

fn lease(lab: &Lab) -> Value {
    lab.admin.get(&lease_path(lab)).expect("the Lease exists")["spec"].take()
}

fn steps(operator: &Operator) -> usize {
    operator.records().iter().filter(|record| record["step"].is_string()).count()
}

/// Stops the leader with SIGSTOP while it waits for the reply to a call that has landed. The reply is
/// there when it wakes.
fn pause_after(
    (leader, standby): (&Operator, &Operator),
    proxy: &Proxy,
    is_chosen: impl Fn(&Call) -> bool + Send + Sync + 'static,
    provoke: impl FnOnce(),
) {
    let (hold, ()) = proxy.hold_replies(is_chosen, provoke);
    leader.0.signal("STOP");
    await_record(standby, "leading");
    drop(hold);
}

/// Wakes a deposed leader, which must exit without another step.
fn wake(lab: &Lab, mut leader: Operator) {
    let (steps_before, token) = (steps(&leader), lab.token());
    leader.0.signal("CONT");
    assert_eq!(leader.0.wait().code(), Some(1));
    assert_says(leader.0.log(), "error: stopped working: the Lease");
    assert_eq!(steps(&leader), steps_before);
    assert!(lab.token() == token && lab.accepts(&token), "the delivered token changed or is dead");
}

#[test]
fn a_leader_that_is_terminated_frees_the_lease_and_the_standby_carries_on() {
    let lab = Lab::new();
    let proxy = Proxy::start(&lab.plane.server.anonymous);
    let (mut leader, standby) = start_pair(&lab, &proxy.url);
    let rotation = lab.apply(json!({}));
    rotation.ready_at(1);
    let (leading, standing_by) = (Endpoints::of(&lab, &leader), Endpoints::of(&lab, &standby));
    let gauge = format!(r#"leader{{lease="{}/tokenrotor"}}"#, lab.namespace);
    leading.await_readiness(200, "leading");
    standing_by.await_readiness(200, "standing by");
    assert_eq!((leading.value(&gauge), standing_by.value(&gauge)), (Some(1.0), Some(0.0)));
    assert_eq!(steps(&standby), 0);

    let (released, was_released) = mpsc::channel();
    proxy.set_rule(move |call| {
        if call.is("PUT", "/leases/tokenrotor") && call.body()["spec"]["holderIdentity"].is_null() {
            _ = released.send(());
        }
        Action::Forward
    });
    leader.0.signal("TERM");
    assert!(leader.0.wait().success());
    assert_eq!(was_released.try_recv(), Ok(()));

    rotation.ask("rotate", "Done");
    rotation.ready_at(2);
    assert_eq!(lease(&lab)["holderIdentity"], await_record(&standby, "leading")["identity"]);
    assert_eq!((lease(&lab)["leaseTransitions"].as_i64(), standing_by.value(&gauge)), (Some(1), Some(1.0)));
    assert!(lab.accepts(&lab.token()));
    assert_eq!(lab.mints(), 2);
}

#[test]
fn the_standby_waits_out_the_lease_of_a_killed_leader_and_answers_its_requests_once() {
    let lab = Lab::new();
    let (mut leader, _standby) = start_pair(&lab, &lab.plane.server.url);
    let rotation = lab.apply(json!({"gracePeriod": "0s"}));
    rotation.ready_at(1);
    let old = lab.token();

    leader.0.signal("KILL");
    leader.0.wait();
    let last = lease(&lab);
    rotation.ask("rotate", "Done");
    assert!(seconds_between(&last["renewTime"], &lease(&lab)["acquireTime"]) >= 15);
    rotation.outcome(1, "Revoked");
    assert_eq!((lab.accepts(&old), lab.accepts(&lab.token()), lab.mints()), (false, true, 2));
}

#[test]
fn a_leader_paused_before_it_mints_does_not_mint_when_it_wakes() {
    let lab = Lab::new();
    let proxy = Proxy::start(&lab.plane.server.anonymous);
    let (leader, standby) = start_pair(&lab, &proxy.url);
    let rotation = lab.apply(json!({}));
    rotation.ready_at(1);

    let creates_marker = |call: &Call| call.is("PATCH", "-slot-b");
    pause_after((&leader, &standby), &proxy, creates_marker, || _ = rotation.request("rotate"));
    assert_eq!(rotation.ready_at(2)["requests"]["rotate"]["result"], "Done");
    wake(&lab, leader);
    assert_eq!(lab.mints(), 2);
}

#[test]
fn a_leader_paused_after_its_commit_does_not_deliver_a_token_that_was_revoked_meanwhile() {
    let lab = Lab::new();
    let proxy = Proxy::start(&lab.plane.server.anonymous);
    let (leader, standby) = start_pair(&lab, &proxy.url);
    let rotation = lab.apply(json!({}));
    rotation.ready_at(1);

    let is_minted = AtomicBool::new(false);
    let commits = move |call: &Call| {
        is_minted.fetch_or(call.is("POST", "/token"), Ordering::SeqCst) && call.is("PATCH", LEDGER)
    };
    pause_after((&leader, &standby), &proxy, commits, || _ = rotation.request("rotate"));
    assert_eq!(rotation.ready_at(2)["requests"]["rotate"]["result"], "Done");
    assert_eq!(lab.mints(), 2, "the standby delivers the token that was committed");
    rotation.ask("revoke", "Done");
    rotation.ready_at(3);
    wake(&lab, leader);
    assert_eq!(lab.mints(), 3);
}

#[test]
fn a_leader_that_is_cut_off_stops_and_the_standby_takes_over() {
    let lab = Lab::new();
    let proxy = Proxy::start(&lab.plane.server.anonymous);
    let (mut leader, _standby) = start_pair(&lab, &proxy.url);
    let rotation = lab.apply(json!({}));
    rotation.ready_at(1);

    proxy.set_rule(|_| Action::Hang);
    rotation.ask("rotate", "Done");
    assert_eq!(leader.0.wait().code(), Some(1));
    assert_says(leader.0.log(), "/tokenrotor was not renewed for 10s: no answer from the API server");
    assert_eq!(lab.mints(), 2);
}

#[test]
fn a_leader_keeps_the_lease_when_a_renewal_loses_its_reply_and_stops_when_it_is_given_away() {
    let lab = Lab::new();
    let proxy = Proxy::start(&lab.plane.server.anonymous);
    let mut leader = start_replica(&lab, &proxy.url);
    await_record(&leader, "leading");

    proxy.set_rule(|call| {
        if call.method() != "PUT" {
            return Action::Forward;
        }
        call.forward();
        Action::Disconnect
    });
    await_record(&leader, "cannot renew the Lease");
    proxy.clear_rule();
    eventually("the leader to outlast its first term", || {
        leader.0.assert_running();
        let lease = lease(&lab);
        (seconds_between(&lease["acquireTime"], &lease["renewTime"]) > 12).then_some(())
    });

    lab.admin.patch(&lease_path(&lab), &json!({"spec": {"holderIdentity": "another"}})).ok();
    assert_eq!(leader.0.wait().code(), Some(1));
    assert_message(leader.records().last().unwrap(), r#"is now held by "another""#);
    assert_eq!(lease(&lab)["holderIdentity"], "another");
}

#[test]
fn a_replica_is_ready_once_it_may_get_create_and_update_the_lease_in_its_contexts_namespace() {
    let lab = Lab::without_rights(&SHARED);
    lab.grant(Some(&lab.namespace), &Lab::named_rules(&["get", "create", "patch", "delete"]));
    let kubeconfig = lab.kubeconfig(&lab.plane.server.url, Identity::Token(&lab.operator_token));
    let mut config: Value = serde_json::from_slice(&std::fs::read(&kubeconfig).unwrap()).unwrap();
    config["contexts"][0]["context"]["namespace"] = json!(lab.namespace);
    std::fs::write(&kubeconfig, config.to_string()).unwrap();
    let mut operator = lab.start_operator_with(kubeconfig, &["--leader-elect"]);
    let (endpoints, rotation) = (Endpoints::of(&lab, &operator), lab.apply(json!({})));
    assert_says(text(&await_record(&operator, "cannot take part in the election")["fault"]), "forbidden");
    endpoints.await_readiness(503, "cannot read or claim the Lease");
    assert_eq!(steps(&operator), 0);

    let (groups, leases) = (["coordination.k8s.io"], ["leases"]);
    let rules = json!([
        {"apiGroups": groups, "resources": leases, "verbs": ["create"]},
        {"apiGroups": groups, "resources": leases, "resourceNames": ["tokenrotor"], "verbs": ["get", "update"]},
    ]);
    lab.grant(Some(&lab.namespace), &rules);
    rotation.ready_at(1);
    endpoints.await_readiness(200, "leading");
    operator.0.signal("TERM");
    assert!(operator.0.wait().success());
    assert_eq!(lease(&lab)["holderIdentity"], Value::Null);
}

#[test]
fn shards_with_their_own_leases_work_at_once_and_each_only_in_its_namespace() {
    let labs = [Lab::new(), Lab::new()];
    let shards = labs.each_ref().map(|lab| {
        let flags =
            ["--leader-elect", "--lease-namespace", &labs[0].namespace, "--lease-name", &lab.namespace];
        lab.start_operator_at(&lab.plane.server.url, &flags)
    });
    for lab in &labs {
        lab.apply(json!({})).ready_at(1);
    }
    for (lab, shard) in labs.iter().zip(&shards) {
        let lease = lab.admin.get(&path(LEASES, &labs[0].namespace, "leases", &lab.namespace)).unwrap();
        assert_eq!(lease["spec"]["holderIdentity"], await_record(shard, "leading")["identity"]);
        let served: Vec<Value> =
            shard.audit_records().iter().map(|record| record["namespace"].clone()).collect();
        assert_eq!(served, [json!(lab.namespace)]);
    }
}
