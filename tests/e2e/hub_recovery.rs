//! A hub that is restored, copied or rebuilt cuts off no consumer. The commands are those of the runbook, as typed.

use serde_json::{Value, json};
use testbed::{ControlPlane, Output, eventually, path};

use crate::{fleet::*, lab::*};

/// Runs the first script under this heading of the runbook.
fn follow_runbook(hub: &Hub<'_>, heading: &str) -> Output {
    let (_, section) = include_str!("../../docs/recovery.md").split_once(&format!("## {heading}\n")).unwrap();
    let (_, script) = section.split_once("```sh\n").unwrap();
    hub.run_script(script.split_once("```").unwrap().0)
}

fn history(status: &Value) -> Vec<String> {
    let describe = |record: &Value| format!("{} {}", record["revision"], text(&record["cause"]));
    items(&status["history"]).iter().map(describe).collect()
}

#[test]
fn a_copy_of_the_hub_leaves_the_live_tokens_marker_alone() {
    let (plane, copy, remote) =
        (ControlPlane::start(&[]), ControlPlane::start(&[]), ControlPlane::without_crd(&[]));
    let hub = Hub::install(&plane, &remote, "ops");
    let _operator = hub.start_operator();
    hub.add("").ok();
    hub.create("app", "").ok();
    plane.snapshot();
    hub.cli("rotate app").ok();
    let live = hub.token("app");

    copy.restore_from(&plane);
    let copy = Hub::of(&copy, &remote, "ops");
    let operator = copy.start_operator();
    assert_message(
        &copy.rotation("app").reports("Stalled", "UnknownMarker"),
        "tokenrotor cluster adopt prod",
    );
    operator.await_reconciles(operator.reconciles() + 3);
    assert!(
        hub.markers()
            .iter()
            .any(|it| it["metadata"]["uid"] == claims(&live)["kubernetes.io"]["secret"]["uid"])
    );
}

#[test]
fn a_restored_hub_adopts_the_newer_tokens_and_names_the_marker_of_a_rotation_that_it_lacks() {
    let (plane, remote) = (ControlPlane::start(&[]), ControlPlane::without_crd(&[]));
    let hub = Hub::install(&plane, &remote, "ops");
    let mut operator = hub.start_operator();
    hub.add("").ok();
    hub.create("app", "").ok();
    plane.snapshot();
    for rotation in ["app", "-n tokenrotor-system cluster-prod"] {
        hub.cli(&format!("rotate {rotation}")).ok();
        hub.cli(&format!("finalize {rotation}")).ok();
    }
    hub.create("later", "").ok();
    let (in_use, later) = (hub.token("app"), hub.token("later"));
    operator.0.signal("KILL");
    operator.0.wait();
    plane.restore();

    let _operator = hub.start_operator();
    assert_message(&hub.await_cluster("Unauthorized"), "cluster adopt");
    let joined = hub.add("");
    assert_says(&joined.stderr, "tokenrotor cluster adopt prod");
    assert_says(joined.ok(), "delete secret --ignore-not-found ops.ops.later-slot-a");
    hub.rotation("app").reports("Stalled", "UnknownMarker");
    hub.rotation("app").ready_at(3);
    assert!(hub.is_accepted(&in_use));

    let adopted = follow_runbook(&hub, "The hub was restored or rebuilt").ok();
    let status =
        hub.rotation("app").until("the grace period", |status| status["previous"]["graceEndsAt"].is_string());
    assert_eq!(status["previous"]["credentialID"], format!("JTI={}", text(&claims(&in_use)["jti"])));
    assert!(hub.is_accepted(&in_use) && hub.is_accepted(&later) && condition(&status, "Stalled").is_null());

    hub.run_script(adopted.lines().find(|line| line.trim().starts_with("kubectl ")).unwrap()).ok();
    hub.rotation("app").ask("finalize", "Done");
    eventually("both to die", || (!hub.is_accepted(&in_use) && !hub.is_accepted(&later)).then_some(()));
    assert_eq!(history(&hub.rotation("app").status()), ["2 Adopted", "1 MarkerDeleted"]);
}

/// A hub with both slots of `app` in use, which is then lost. Returns its manifests and those two tokens.
fn lose_a_hub(remote: &ControlPlane) -> ([String; 2], [String; 2]) {
    let plane = ControlPlane::start(&[]);
    let hub = Hub::install(&plane, remote, "ops");
    let _operator = hub.start_operator();
    let cluster = hub.add("--export=hub").ok();
    hub.add("").ok();
    let rotation = hub.create("app", "--export=hub").ok();
    hub.create("app", "").ok();
    let older = hub.token("app");
    hub.cli("rotate app").ok();
    hub.cli("rotate -n tokenrotor-system cluster-prod").ok();
    ([cluster, rotation], [older, hub.token("app")])
}

fn assert_adopted(hub: &Hub<'_>, [older, newer]: &[String; 2]) {
    let status = hub.rotation("app").ready_at(3);
    assert_eq!(
        (history(&status), &status["previous"]["revision"]),
        (vec!["1 Adopted".to_owned()], &json!(2))
    );
    assert!(hub.is_accepted(newer) && hub.is_accepted(&hub.token("app")));
    eventually("the older token to die", || (!hub.is_accepted(older)).then_some(()));
    let account = hub.remote.admin.get(&path("v1", HUBS, "serviceaccounts", "ops")).unwrap();
    let id = testbed::cluster_id(&hub.plane.admin);
    assert_eq!(account["metadata"]["annotations"]["tokenrotor.dev/hub-id"], id);
}

#[test]
fn a_hub_that_is_rebuilt_from_git_is_sent_to_adopt_and_cuts_off_no_consumer() {
    let remote = ControlPlane::without_crd(&[]);
    let (manifests, tokens) = lose_a_hub(&remote);
    let plane = ControlPlane::start(&[]);
    let hub = Hub::install(&plane, &remote, "ops");
    plane.kubectl(&["apply", "-f", "-"], &manifests.join("---\n")).ok();
    let _operator = hub.start_operator();

    assert_message(&hub.await_cluster("CredentialMissing"), "cluster adopt");
    assert_says(hub.add("").failed(1), "tokenrotor cluster adopt");
    follow_runbook(&hub, "The hub was restored or rebuilt").ok();
    assert_adopted(&hub, &tokens);
}

#[test]
fn a_hub_that_is_lost_with_its_manifests_adopts_each_token_when_its_rotation_is_made_again() {
    let remote = ControlPlane::without_crd(&[]);
    let (_, tokens) = lose_a_hub(&remote);
    let plane = ControlPlane::start(&[]);
    let hub = Hub::install(&plane, &remote, "ops");
    let _operator = hub.start_operator();

    assert_says(hub.cli_on_both("cluster adopt prod").failed(1), "this one replaces: ops");
    assert_says(follow_runbook(&hub, "The manifests are lost too").ok(), "no rotation for 2 markers");
    assert_adopted(&hub, &tokens);
}
