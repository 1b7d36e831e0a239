//! Who may get a remote's tokens: the three locks, hubs that share a remote, and the remote's policy.

use serde_json::{Value, json};
use testbed::{ControlPlane, eventually, path};

use crate::{fleet::*, lab::*};

#[test]
fn each_lock_refuses_by_itself_with_its_fix_and_a_closed_one_stops_no_revocation() {
    let plane = ControlPlane::start(&[]);
    let hub = Hub::install(&plane, &REMOTE, "locks");
    let _operator = hub.start_operator();
    hub.add("").ok();
    hub.create("app", "").ok();
    let (rotation, cluster) = (hub.rotation("app"), path(GROUP, "", "remoteclusters", "prod"));
    // The fix of the lock that is closed, once a request has made the operator look.
    let refusal = |expected: &str| {
        rotation.request("rotate");
        let status = rotation.until(expected, |status| says(condition(status, "PreflightPassed"), expected));
        assert_eq!(condition(&status, "PreflightPassed")["status"], "False");
        text(&condition(&status, "PreflightPassed")["message"]).to_owned()
    };

    let first = hub.token("app");
    hub.plane.admin.patch(&cluster, &json!({"spec": {"namespaces": ["another"]}})).ok();
    assert_says(
        hub.create("second", "").failed(1),
        "may not use the cluster prod: tokenrotor cluster add prod",
    );
    assert_says(refusal("does not allow rotations in the namespace locks"), "add it to spec.namespaces");
    assert!(hub.token("app") == first);
    rotation.request("revoke");
    rotation.outcome(1, "Revoked");
    assert!(!hub.is_accepted(&first));
    hub.add("").ok();
    assert_eq!(hub.cluster().unwrap()["spec"]["namespaces"], json!(["another", "locks"]));
    rotation.ready_at(2);

    let grant = list(&REMOTE.admin, RBAC, "locks", "rolebindings");
    REMOTE.admin.delete(&path(RBAC, "locks", "rolebindings", names(&grant)[0])).ok();
    assert_says(refusal("--on-remote"), "tokenrotor rbac");
    assert_eq!(rotation.status()["current"]["revision"], 2);
    REMOTE.kubectl(&["apply", "-f", "-"], &hub.cli("rbac app --on-remote").ok()).ok();
    rotation.ready_at(3);

    let third = hub.token("app");
    hub.set_consent("*,app,other/locks/app");
    let fix = refusal("has not consented");
    assert!(hub.token("app") == third);
    rotation.request("revoke");
    rotation.outcome(3, "Revoked");
    run_printed_kubectl(&REMOTE, &fix.replace('\'', ""));
    rotation.ready_at(4);
    assert_eq!(hub.consent(), "*,app,other/locks/app,locks/locks/app");
}

#[test]
fn two_hubs_and_a_local_operator_share_a_service_account_and_leave_each_others_markers() {
    let local = Lab::without_rights(&REMOTE);
    local.grant_everything();
    let _local_operator = local.start_operator();
    // The one's name begins with the other's.
    let planes = [(); 2].map(|()| ControlPlane::start(&[]));
    let hubs = [Hub::install(&planes[0], &REMOTE, "team"), Hub::install(&planes[1], &REMOTE, "team-b")];
    let _operators = hubs.each_ref().map(Hub::start_operator);
    for hub in &hubs {
        hub.add("").ok();
        hub.cli_on_both(&format!("create {NAME} --remote prod --service-account {}/{NAME}", local.namespace))
            .ok();
    }
    local.apply(json!({})).ready_at(1);
    let [one, other] = &hubs;
    let markers_but = |prefix: &str| -> Vec<Value> {
        let secrets = list(&REMOTE.admin, "v1", &local.namespace, "secrets").into_iter();
        let is_kept = |name: &str| name.contains("-slot-") && !name.starts_with(prefix);
        secrets.filter(|secret| is_kept(text(&secret["metadata"]["name"]))).collect()
    };

    let before = markers_but(NAME);
    assert_eq!(names(&before), ["team-b.team-b.deployer-slot-a", "team.team.deployer-slot-a"]);
    local.rotation(NAME).ask("revoke", "Done");
    local.rotation(NAME).ready_at(2);
    assert_eq!(markers_but(NAME), before);

    let (before, revoked) = (markers_but("team."), one.token(NAME));
    one.rotation(NAME).ask("revoke", "Done");
    let removed = one.cli_on_both("cluster remove prod --yes").ok();
    assert!(!removed.contains("ValidatingAdmissionPolicy"), "{removed}");
    assert!(one.markers().is_empty() && !one.is_accepted(&revoked));
    assert_eq!(markers_but("team."), before);
    assert!(other.is_accepted(&other.token(NAME)) && local.accepts(&local.token()));
    let account = REMOTE.admin.get(&local.path("serviceaccounts", NAME)).unwrap();
    assert_eq!(account["metadata"]["annotations"][CONSENT], "*,team-b/team-b/deployer");
    other.cli("rotate deployer").ok();
}

#[test]
fn the_policy_lets_a_hub_with_every_right_make_only_markers_and_tokens_that_die_with_them() {
    let policy = testbed::repository("config/remote/policy.yaml");
    // This fails if another test's `cluster add` was first, and the wait below covers both cases.
    REMOTE.kubectl(&["create", "-f", policy.to_str().unwrap()], "");
    let lab = Lab::without_rights(&REMOTE);
    let namespace = &lab.namespace;
    REMOTE.kubectl(&["-n", HUBS, "create", "serviceaccount", "almighty"], "").ok();
    REMOTE.make_admin(HUBS, "almighty");
    let hub = REMOTE.server.anonymous.bearer(&REMOTE.admin.mint(HUBS, "almighty"));
    let mint = |secret| mint_bound(&hub, namespace, NAME, secret);
    let write = |name, rest| apply_secret(&hub, namespace, name, &rest);
    eventually("the policy to act", || says(&mint(None).body, "a hub may mint only").then_some(()));

    lab.create("v1", "Secret", "almighty.theirs", json!({"stringData": {"a": "b"}}));
    apply_secret(&REMOTE.admin, namespace, "almighty-b.ci.a-slot-a", &json!({})).ok();
    write("almighty.ci.a-slot-a", json!({})).ok();
    mint(Some("almighty.ci.a-slot-a")).ok();
    let held = json!({"metadata": {"finalizers": ["example.com/hold"]}});
    let legacy = json!({"type": "kubernetes.io/service-account-token", "metadata": {"annotations": {"kubernetes.io/service-account.name": NAME}}});
    let to_pod =
        json!({"spec": {"boundObjectRef": {"apiVersion": "v1", "kind": "Pod", "name": "almighty.pod"}}});
    let emptied = json!({"data": null, "immutable": true});
    for (reply, expected) in [
        (mint(Some("almighty-b.ci.a-slot-a")), "may mint only"),
        (hub.post(&(lab.path("serviceaccounts", NAME) + "/token"), &to_pod), "may mint only"),
        (write("almighty.b", json!({"stringData": {"a": "b"}})), "may write only"),
        (write("almighty.b", json!({"immutable": false})), "may write only"),
        (write("almighty.b", legacy), "may write only"),
        (write("unprefixed", json!({})), "may write only"),
        (hub.patch(&lab.path("secrets", "almighty.theirs"), &emptied), "may write only"),
        (hub.delete(&lab.path("secrets", "almighty.theirs")), "may write only"),
        (hub.delete(&lab.path("secrets", "almighty-b.ci.a-slot-a")), "may write only"),
        (write("almighty.b", held.clone()), "may not put a finalizer"),
        (write("almighty.ci.a-slot-a", held.clone()), "may not put a finalizer"),
    ] {
        assert_eq!(reply.status, 403, "{expected}");
        assert_message(&reply.body, expected);
    }

    // Someone else's finalizer keeps the hub from neither mending nor deleting its marker.
    let marker = lab.path("secrets", "almighty.ci.a-slot-a");
    REMOTE.admin.patch(&marker, &held).ok();
    hub.patch(&marker, &json!({"metadata": {"labels": {"a": "b"}}})).ok();
    hub.delete(&marker).ok();
}
