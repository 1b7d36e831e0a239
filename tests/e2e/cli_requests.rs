//! The commands that change something.

use serde_json::{Value, json};
use testbed::{Action, Process, eventually};

use crate::{external_secrets::PushSecret, lab::*, requests::in_grace};

#[test]
fn revoke_in_grace_kills_both_tokens_prints_the_proof_and_delivers_a_third() {
    let lab = Lab::new();
    let _operator = lab.start_operator();
    let rotation = lab.apply(json!({}));
    let tokens = in_grace(&lab, &rotation);

    let output = lab.cli("revoke deployer", "").ok();
    assert!(!tokens.iter().any(|token| lab.accepts(token)) && lab.accepts(&lab.token()));
    for expected in [
        "the proof is in",
        "1    RevokeRequested  Revoked",
        "2    RevokeRequested  Revoked",
        "every target holds revision 3",
    ] {
        assert_says(&output, expected);
    }
    assert!(items(&rotation.status()["history"]).iter().all(|entry| entry["lastAcceptedAt"].is_null()));
}

/// Pods that take the default target, each named after its way, and one that does not take it.
fn create_pods(lab: &Lab) {
    let volume = json!([{"name": "v", "secret": {"secretName": TARGET}}]);
    let projected = json!([{"name": "v", "projected": {"sources": [{"secret": {"name": TARGET}}]}}]);
    let mount = json!({"volumeMounts": [{"name": "v", "mountPath": "/v"}]});
    let variable = json!({"name": "T", "valueFrom": {"secretKeyRef": {"name": TARGET, "key": "token"}}});
    for (name, volumes, mut container) in [
        ("mount", &volume, mount.clone()),
        ("projection", &projected, mount),
        (
            "sub-path",
            &volume,
            json!({"volumeMounts": [{"name": "v", "mountPath": "/v", "subPath": "token"}]}),
        ),
        ("env", &Value::Null, json!({"env": [variable]})),
        ("env-from", &Value::Null, json!({"envFrom": [{"secretRef": {"name": TARGET}}]})),
        ("ended", &Value::Null, json!({"env": [variable]})),
        ("bystander", &Value::Null, json!({"envFrom": [{"secretRef": {"name": "other"}}]})),
    ] {
        (container["name"], container["image"]) = (json!("main"), json!("none"));
        let spec = json!({"serviceAccountName": NAME, "containers": [container], "volumes": volumes});
        lab.create("v1", "Pod", name, json!({"spec": spec}));
    }
    lab.admin
        .patch(&(lab.path("pods", "ended") + "/status"), &json!({"status": {"phase": "Succeeded"}}))
        .ok();
}

#[test]
fn revoke_says_who_is_locked_out_and_what_the_proof_does_not_cover() {
    let lab = Lab::new();
    let (operator, proxy) = lab.start_proxied_operator();
    let _push = PushSecret::create(&lab, "pushed", json!({}));
    let targets = json!([
        {"name": TARGET},
        {"name": "acked", "awaitAck": true},
        {"name": "pushed", "pushSecret": {"name": "github"}},
        {"name": "broken"},
        {"name": "relabelled", "labels": {"team": "ci"}},
    ]);
    lab.apply(json!({"secrets": targets})).ready_at(1);
    // As a mutating admission webhook would.
    proxy.set_rule(|call| {
        if !call.is("PATCH", "/secrets/relabelled") {
            return Action::Forward;
        }
        let mut body = call.body();
        body["metadata"]["labels"]["team"] = json!("platform");
        Action::Answer(call.forward_with(&body))
    });
    lab.admin.patch(&lab.path("secrets", "broken"), &json!({"immutable": true})).ok();
    lab.create_legacy_token("jenkins", NAME, json!({}));
    create_pods(&lab);

    let (report, here) = (lab.cli("revoke deployer", "").ok(), &lab.namespace);
    for expected in [
        &format!("  Secret {here}/{TARGET} holds revision 2\n"),
        &format!("! Secret {here}/acked holds revision 2, but its consumer may be locked out"),
        &format!("! Secret {here}/pushed holds revision 2, but its consumer may be locked out"),
        &format!("! Secret {here}/relabelled holds revision 2, which works, but"),
        "team",
        &format!("! Secret {here}/broken has no working token"),
        "by mount in Pod mount: the kubelet refreshes the file",
        "by projection in Pod projection: the kubelet refreshes the file",
        "by subPath in Pod sub-path: only a restart",
        "by env in Pod env: only a restart",
        "by envFrom in Pod env-from: only a restart",
        "a legacy token in Secret jenkins",
        "watches and exec sessions that were opened with a revoked token go on",
    ] {
        assert_says(&report, expected);
    }
    for untrue in ["every target", "no target", "targets have no", "bystander"] {
        assert!(!report.contains(untrue), "{report}");
    }

    drop(operator);
    let direct: Value = lab.cli("revoke deployer --direct --no-wait -o json", "").ok().parse().unwrap();
    assert_eq!(
        direct[0]["pods"][2],
        json!({"namespace": here, "name": "sub-path", "secret": TARGET, "via": "subPath"})
    );
    assert_eq!((items(&direct[0]["pods"]).len(), &direct[0]["legacyTokens"]), (5, &json!(["jenkins"])));
    for expected in
        ["no target has a working token", "acked is locked out until", "PushSecret github has pushed"]
    {
        assert_says(direct[0]["remarks"].to_string(), expected);
    }
}

#[test]
fn rotate_waits_for_the_delivery_and_a_blocked_one_times_out_with_the_way_on() {
    let lab = Lab::new();
    let _operator = lab.start_operator();
    let rotation = lab.apply(json!({}));
    rotation.ready_at(1);
    let old = lab.token();
    assert_says(lab.cli("rollback deployer", "").failed(1), "there is no previous token");
    assert_says(lab.cli("finalize deployer", "").ok(), "there is no previous token");

    assert_says(
        lab.cli("rotate trot/deployer", "").ok(),
        "revision 2 was issued; every target holds revision 2",
    );
    assert!(lab.token() != old);
    let blocked = lab.cli("rotate deployer --timeout 10s", "").failed(1);
    assert_says(&blocked, "timed out: a new token is due, but both slots are taken until");

    let reports: Value = serde_json::from_str(&lab.cli("finalize deployer -o json", "").ok()).unwrap();
    assert_eq!(
        (&reports[0]["result"], &reports[0]["proof"][0]["outcome"]),
        (&json!("Done"), &json!("Revoked"))
    );
    assert!(!lab.accepts(&old));
    rotation.ready_at(3);
}

#[test]
fn a_selector_acts_on_many_but_only_when_confirmed() {
    let lab = Lab::new();
    let _operator = lab.start_operator();
    let rotations = ["one", "two", "spared"].map(|name| lab.apply_named(name, json!({})));
    for rotation in &rotations {
        rotation.ready_at(1);
    }
    lab.kubectl(&["label", "trot", "one", "two", "team=payments"], "").ok();

    let question = format!("would revoke 2 rotations on the cluster {}: pass --yes", lab.plane.server.url);
    assert_says(lab.cli("revoke -l team=payments", "y\n").failed(2), &question);
    assert_says(lab.cli("revoke -l team=nobody --yes", "").failed(1), "no rotations matching team=nobody");
    assert_says(lab.cli("revoke -l =( --yes", "").failed(2), "the selector is wrong");
    lab.cli("revoke", "").failed(2);
    lab.cli("revoke one -l team=payments", "").failed(2);
    assert!(rotations.iter().all(|rotation| rotation.get().unwrap()["metadata"]["annotations"].is_null()));

    let user = Lab::new();
    let kubeconfig = lab.kubeconfig(&lab.plane.server.url, testbed::Identity::Token(&user.operator_token));
    let report = lab.cli_as(&kubeconfig, "revoke -l team=payments --yes", "").ok();
    assert_eq!(["the proof is in", "watches and exec"].map(|said| report.matches(said).count()), [2, 1]);
    let calls_for =
        |resource| user.calls().iter().filter(|call| call["objectRef"]["resource"] == resource).count();
    assert_eq!(["pods", "secrets"].map(calls_for), [1, 1], "one list serves every rotation");
    let revisions = rotations.each_ref().map(|rotation| rotation.status()["current"]["revision"].clone());
    assert_eq!(revisions, [2, 2, 1]);

    assert_eq!(lab.cli("rotate --all --yes --no-wait", "").ok().matches("rotate is requested").count(), 3);
    rotations[2].ready_at(2);
}

#[test]
fn with_the_operator_down_revoke_suggests_direct_which_kills_and_proves() {
    let lab = Lab::new();
    let operator = lab.start_operator();
    let rotation = lab.apply(json!({}));
    let tokens = in_grace(&lab, &rotation);
    drop(operator);

    let mut revoke = binary();
    revoke.args(["revoke", NAME, "-n", &lab.namespace]).env("KUBECONFIG", lab.plane.admin_kubeconfig());
    let waiting = Process::start(&mut revoke, &lab.plane.file(&unique("revoke.log")));
    eventually("the hint", || waiting.log().contains("run this again with --direct").then_some(()));
    drop(waiting);
    assert!(tokens.iter().all(|token| lab.accepts(token)));

    let output = lab.cli("revoke deployer --direct", "").ok();
    assert_eq!(output.matches("RevokeRequested  Revoked").count(), 2, "{output}");
    assert!(!tokens.iter().any(|token| lab.accepts(token)));

    let _operator = lab.start_operator();
    rotation.ready_at(3);
    rotation.outcome(2, "Revoked");
    assert!(lab.accepts(&lab.token()));
}

#[test]
fn direct_revoke_without_the_right_to_read_the_token_kills_it_and_says_that_there_is_no_proof() {
    let lab = Lab::new();
    let operator = lab.start_operator();
    lab.apply(json!({})).ready_at(1);
    let token = lab.token();
    drop(operator);

    let on_call = Lab::without_rights(&SHARED);
    let rules = json!([
        {"apiGroups": ["tokenrotor.dev"], "resources": ["tokenrotations"], "verbs": ["get"]},
        {"apiGroups": [""], "resources": ["secrets"], "resourceNames": ["deployer-slot-a", "deployer-slot-b"], "verbs": ["get", "delete"]},
    ]);
    on_call.grant(Some(&lab.namespace), &rules);
    let kubeconfig = lab.kubeconfig(&lab.plane.server.url, testbed::Identity::Token(&on_call.operator_token));
    eventually("the grant to act", || {
        (lab.cli_as(&kubeconfig, "status deployer", "").code == Some(0)).then_some(())
    });

    let report = lab.cli_as(&kubeconfig, "revoke deployer --direct", "").failed(1);
    assert_says(&report, "the markers are deleted, but a token could not be probed");
    assert_says(&report, &format!("it is unknown which Pods in {} hold a revoked token", lab.namespace));
    assert!(!lab.accepts(&token));
}

#[test]
fn direct_revoke_proves_the_tokens_that_the_operator_doomed_but_could_not_kill() {
    let lab = Lab::new();
    let (operator, proxy) = lab.start_proxied_operator();
    let rotation = lab.apply(json!({}));
    let tokens = in_grace(&lab, &rotation);
    proxy.set_rule(|call| if call.method() == "DELETE" { Action::fail(403, "no") } else { Action::Forward });
    assert_message(&rotation.ask("revoke", "Pending")["requests"]["revoke"], "cannot delete the marker");
    drop(operator);

    assert_eq!(lab.cli("revoke deployer --direct", "").ok().matches("RevokeRequested  Revoked").count(), 2);
    assert!(!tokens.iter().any(|token| lab.accepts(token)));
}

#[test]
fn finalize_fails_while_a_replaced_token_without_a_marker_is_valid() {
    let lab = Lab::new();
    let _operator = lab.start_operator();
    let rotation = lab.apply(json!({"binding": "None", "gracePeriod": "0s"}));
    rotation.ready_at(1);
    rotation.ask("rotate", "Done");
    assert_says(lab.cli("finalize deployer", "").failed(1), "stay valid until");
    assert_says(lab.cli("revoke deployer --direct --no-wait", "").failed(1), "its tokens have no markers");
}

#[test]
fn a_request_ends_when_its_rotation_is_deleted() {
    let lab = Lab::new();
    let rotation = lab.apply(json!({}));
    std::thread::scope(|scope| {
        let request = scope.spawn(|| lab.cli("rotate deployer --timeout 1h", ""));
        eventually("the request", || rotation.get()?["metadata"]["annotations"].as_object().map(drop));
        rotation.delete();
        assert_says(request.join().unwrap().failed(1), "it was deleted");
    });
}
