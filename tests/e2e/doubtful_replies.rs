//! Replies that a gateway sends in the API server's place kill no token, and call none dead.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering::SeqCst},
};

use serde_json::{Value, json};
use testbed::{
    Action, Call, ControlPlane, Proxy, Reply, eventually,
    hub::{Hub, REMOTE},
    path,
};

use crate::lab::*;

/// Gives the chosen calls this answer. Returns how many have had it.
fn answer(
    proxy: &Proxy,
    is_chosen: impl Fn(&Call) -> bool + Send + Sync + 'static,
    action: impl Fn() -> Action + Send + Sync + 'static,
) -> Arc<AtomicUsize> {
    let struck = Arc::new(AtomicUsize::new(0));
    let count = struck.clone();
    proxy.set_rule(move |call| {
        if !is_chosen(call) {
            return Action::Forward;
        }
        count.fetch_add(1, SeqCst);
        action()
    });
    struck
}

fn await_count(struck: &AtomicUsize, count: usize) {
    eventually("the wrong replies", || (struck.load(SeqCst) >= count).then_some(()));
}

fn maintenance() -> Action {
    Action::Answer(Reply { status: 200, body: json!({"message": "maintenance"}) })
}

fn is_a_token_of(account: String) -> impl Fn(&Call) -> bool {
    move |call| call.bearer().is_some_and(|token| text(&claims(token)["sub"]).ends_with(&account))
}

#[test]
fn no_wrong_reply_about_the_service_account_or_a_marker_revokes_a_token() {
    let lab = Lab::new();
    let proxy = Proxy::start(&lab.plane.server.anonymous);
    let _operator = lab.start_operator_at(&proxy.url, &["--check-interval=1s"]);
    let rotation = lab.apply(json!({}));
    rotation.ready_at(1);
    let previous = lab.token();
    rotation.ask("rotate", "Done");
    let before = rotation.ready_at(2);

    type WrongReply = fn() -> Action;
    let replies: [(&str, WrongReply); 5] = [
        ("/serviceaccounts/", || Action::Html(404)),
        ("/serviceaccounts/", maintenance),
        // Even the API server's own words cost nothing while no other account has the name.
        ("/serviceaccounts/", || Action::fail(404, "not found")),
        ("-slot-", || Action::Html(404)),
        ("-slot-", maintenance),
    ];
    for (part, action) in replies {
        await_count(
            &answer(&proxy, move |call| call.method() == "GET" && call.path().contains(part), action),
            3,
        );
    }
    proxy.clear_rule();
    let after = rotation.until("it to recover", |status| condition(status, "Reconciling").is_null());
    assert_eq!((&after["previous"], &after["history"], lab.mints()), (&before["previous"], &Value::Null, 2));
    assert!(lab.accepts(&previous) && lab.accepts(&lab.token()));
}

#[test]
fn a_gateway_that_loses_its_route_to_the_hubs_account_does_not_lock_the_hub_out() {
    let hub = Hub::default();
    let front = hub.front();
    let remote = hub.join(json!({"server": front.url}));
    remote.rotate_credential("0s");
    let _operator = hub.start_operator(&["--check-interval=1s"]);
    let renewal = hub.lab.rotation(&remote.credential_name());
    renewal.ready_at(1);

    await_count(
        &answer(
            &front,
            |call| call.method() == "GET" && call.path().contains("/serviceaccounts/"),
            || Action::Html(404),
        ),
        5,
    );
    remote.await_reason(Some("Unreachable"));
    renewal.until("it not to be vouched for", |status| condition(status, "Ready")["status"] == "Unknown");
    front.clear_rule();
    remote.await_reason(None);
    assert!(renewal.ready_at(1)["history"].is_null());
}

#[test]
fn a_gateway_that_refuses_one_accounts_tokens_for_a_while_kills_none_of_them() {
    let hub = Hub::default();
    let front = hub.front();
    let remote = hub.join(json!({"server": front.url}));
    let _operator = hub.start_operator(&["--check-interval=1s"]);
    // One has a free slot for a replacement, and the other has none.
    let [one, two] = ["one", "two"].map(|name| hub.apply(&remote, name, json!({})));
    let token = |name: &str| hub.lab.value(&format!("{name}-token"), "token").unwrap();
    _ = [&one, &two].map(|rotation| rotation.ready_at(1));
    let mut tokens = vec![token("one"), token("two")];
    two.ask("rotate", "Done");
    two.ready_at(2);
    tokens.push(token("two"));

    let namespace = hub.lab.namespace.clone();
    let accounts = ["one", "two"].map(|name| is_a_token_of(format!("{namespace}:{name}")));
    let struck = answer(
        &front,
        move |call| accounts.iter().any(|is_its| is_its(call)),
        || Action::fail(401, "denied"),
    );
    one.reports("Verified", "TokenRejected");
    two.until("its token to be doubted", |status| {
        let ready = condition(status, "Ready");
        ready["status"] == "False" && ready["reason"] == "Rejected"
    });
    await_count(&struck, struck.load(SeqCst) + 12);
    front.clear_rule();

    for rotation in [&one, &two] {
        let status = rotation.until("it to recover", |status| condition(status, "Ready")["status"] == "True");
        assert!(status["history"].is_null(), "{status:#}");
    }
    assert_eq!(hub.markers(&remote).len(), 3 + usize::from(token("one") != tokens[0]));
    assert!(tokens.iter().all(|token| hub.remote_accepts(token)));
}

#[test]
fn a_gateways_401_is_no_proof_while_a_held_markers_token_works() {
    let hub = Hub::default();
    let front = hub.front();
    let remote = hub.join(json!({"server": front.url}));
    let _operator = hub.start_operator(&[]);
    let rotation = hub.apply(&remote, NAME, json!({}));
    rotation.ready_at(1);
    let (token, marker) = (hub.lab.token(), hub.markers(&remote).remove(0));
    let hold = json!({"metadata": {"finalizers": ["example.com/hold"]}});
    remote.admin.patch(&hub.lab.path("secrets", &marker), &hold).ok();
    let refused = token.clone();
    let struck = answer(&front, move |call| call.bearer() == Some(&refused), || Action::fail(401, "denied"));

    assert_says(hub.lab.cli("revoke deployer --timeout 3m", "").ok(), "the proof is in");
    assert!(struck.load(SeqCst) > 2 && !hub.remote_accepts(&token));
    let record = retired(&rotation.status(), 1).clone();
    assert!(seconds_between(&record["markerDeletedAt"], &record["rejectedAt"]) >= 70, "{record}");
}

#[test]
fn a_deletion_waits_out_a_gateways_403_since_no_garbage_collector_may_take_the_marker() {
    let lab = Lab::new();
    let (_operator, proxy) = lab.start_proxied_operator();
    for action in [|| Action::Html(403), || Action::fail(403, "denied")] {
        let rotation = lab.apply(json!({}));
        rotation.ready_at(1);
        let token = lab.token();
        let struck = answer(&proxy, |call| call.path().contains("/secrets/"), action);
        rotation.delete();
        await_count(&struck, 16);
        assert!(rotation.get().is_some() && lab.accepts(&token));

        proxy.clear_rule();
        rotation.await_gone();
        assert!(!lab.accepts(&token));
    }
}

#[test]
fn a_rotation_whose_finalizer_is_removed_by_hand_leaves_a_record_of_its_token() {
    let lab = Lab::new();
    let (operator, proxy) = lab.start_proxied_operator();
    let rotation = lab.apply(json!({}));
    rotation.ready_at(1);
    answer(&proxy, |call| call.method() == "DELETE", || Action::Html(403));
    rotation.delete();
    rotation.reports("Ready", "Deleting");
    lab.kubectl(&["patch", "trot", NAME, "--type=merge", "-p", r#"{"metadata":{"finalizers":null}}"#], "")
        .ok();

    let record =
        eventually("the record", || operator.audit_records().into_iter().find(|it| it["event"] == "retired"));
    assert_eq!((&record["outcome"], &record["marker_deleted_at"]), (&json!("Unconfirmed"), &Value::Null));
}

#[test]
fn a_new_target_gets_no_token_after_consent_is_withdrawn() {
    let lab = Lab::new();
    let _operator = lab.start_operator();
    let rotation = lab.apply(json!({}));
    rotation.ready_at(1);
    lab.kubectl(&["annotate", "serviceaccount", NAME, "tokenrotor.dev/rotations-"], "").ok();
    rotation.reports("Stalled", "NoConsent");

    rotation.change(json!({"secrets": [{"name": TARGET}, {"name": "second"}]}));
    rotation.until("the new target", |status| status["targets"][1]["state"] == "Pending");
    assert_eq!(lab.secret("second"), None);
}

#[test]
fn a_busy_remote_is_left_alone_for_as_long_as_it_asks_and_is_not_called_unreachable() {
    let hub = Hub::default();
    let front = hub.front();
    let remote = hub.join(json!({"server": front.url}));
    let _operator = hub.start_operator(&["--check-interval=1s"]);
    hub.apply(&remote, NAME, json!({})).ready_at(1);

    let calls = Arc::new(std::sync::Mutex::new(Vec::new()));
    let seen = calls.clone();
    front.set_rule(move |call| {
        let mut seen = seen.lock().unwrap();
        seen.push((std::time::Instant::now(), call.query().to_owned()));
        if seen[0].0.elapsed().as_secs() < 20 { Action::Throttle(20) } else { Action::Forward }
    });
    remote.await_reason(Some("Throttled"));
    remote.await_reason(None);
    let calls = calls.lock().unwrap();
    // A few calls may have been under way when the first was answered.
    let too_soon = calls.iter().filter(|(at, _)| (*at - calls[0].0).as_secs() < 20).count();
    assert!(too_soon <= 6, "{too_soon} calls");
    assert!(calls.iter().all(|(_, query)| query.contains("timeout=")));
}

#[test]
fn a_revoke_ends_with_its_proof_when_the_remotes_namespace_is_gone() {
    let (hub, plane) = (Hub::default(), ControlPlane::without_crd(&[]));
    let remote = testbed::Remote::join(hub.lab.plane, &plane, &unique("far"), &hub.lab.namespace, &json!({}));
    let _operator = hub.start_operator(&[]);
    let rotation = hub.apply(&remote, NAME, json!({}));
    rotation.ready_at(1);
    // All that the namespace controller would delete.
    plane
        .kubectl(&["-n", &hub.lab.namespace, "delete", "rolebindings,secrets,serviceaccounts", "--all"], "")
        .ok();

    let revoked = hub.lab.cli("revoke deployer", "").ok();
    assert_says(&revoked, "probably deleted");
    assert_says(&revoked, "was not checked for legacy tokens: pass --remote-context");
    assert!(retired(&rotation.status(), 1)["markerDeletedAt"].is_null());
    rotation.delete();
    rotation.await_gone();
}

#[test]
fn a_revoke_of_a_remote_rotation_names_a_legacy_token_if_it_is_given_the_remotes_context() {
    let hub = Hub::default();
    let remote = hub.join(json!({}));
    let _operator = hub.start_operator(&[]);
    hub.apply(&remote, NAME, json!({})).ready_at(1);
    let metadata = json!({
        "namespace": hub.lab.namespace, "name": "old", "annotations": {"kubernetes.io/service-account.name": NAME},
    });
    let kind = "kubernetes.io/service-account-token";
    remote
        .admin
        .create(&json!({"apiVersion": "v1", "kind": "Secret", "type": kind, "metadata": metadata}))
        .ok();

    let words = format!("revoke deployer --remote-kubeconfig {}", REMOTE.admin_kubeconfig().display());
    assert_says(hub.lab.cli(&words, "").ok(), "also has a legacy token in Secret old");
}

#[test]
fn a_team_whose_calls_to_a_remote_hang_delays_no_other_team_of_that_remote() {
    let hub = Hub::default();
    let front = hub.front();
    let remote = hub.join(json!({"server": front.url}));
    remote.rotate_credential("0s");
    let slow = Lab::without_rights(hub.lab.plane);
    let _operator = hub.start_operator(&["--namespace", &slow.namespace]);
    let (rotation, renewal) =
        (hub.apply(&remote, NAME, json!({})), hub.lab.rotation(&remote.credential_name()));
    _ = [&rotation, &renewal].map(|rotation| rotation.ready_at(1));

    // The calls hang until their deadline, so a turn behind them would come after many have failed.
    let theirs = format!("/namespaces/{}/secrets/", slow.namespace);
    let struck =
        answer(&front, move |call| call.method() != "GET" && call.path().contains(&theirs), || Action::Hang);
    for index in 0..32 {
        let key = (slow.namespace.as_str(), &*format!("r{index}"));
        slow.apply_named(key.1, remote.admit(key, key));
    }
    await_count(&struck, 8);
    rotation.request("revoke");
    renewal.request("rotate");
    _ = [&rotation, &renewal].map(|rotation| rotation.ready_at(2));

    let theirs =
        hub.lab.admin.get(&path("tokenrotor.dev/v1alpha1", &slow.namespace, "tokenrotations", "")).unwrap();
    let waiting = items(&theirs["items"]).iter().filter(|it| it["status"]["conditions"].is_null()).count();
    assert!(waiting > 0, "every slow rotation had its turn first");
}
