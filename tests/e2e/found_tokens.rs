//! `revoke --found-in` kills the tokens in a text, and no others.

use std::sync::{
    Arc, Mutex,
    atomic::{AtomicBool, Ordering},
};

use base64::{
    Engine,
    prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD},
};
use serde_json::{Value, json};
use testbed::{Action, ControlPlane, Output};

use crate::{fleet::*, lab::*, signer::Signer};

fn reports(output: &Output) -> Vec<Value> {
    serde_json::from_str(&output.stdout).unwrap_or_else(|_| panic!("{output:?}"))
}

/// The report that has the token's credential ID. A legacy token has none.
#[track_caller]
fn report_on<'a>(reports: &'a [Value], token: &str) -> &'a Value {
    let id = json!(claims(token)["jti"].as_str().map(|id| format!("JTI={id}")));
    reports.iter().find(|report| report["credentialID"] == id).expect("the token was found")
}

fn with_claims(token: &str, change: impl FnOnce(&mut Value)) -> String {
    let (mut parts, mut claims) = (token.split('.').map(str::to_owned).collect::<Vec<_>>(), claims(token));
    change(&mut claims);
    parts[1] = BASE64_URL_SAFE_NO_PAD.encode(claims.to_string());
    parts.join(".")
}

fn build_log(tokens: &[&String]) -> String {
    let forms: [fn(&str) -> String; 5] = [
        |token| format!("\x1b[32m+ export TOKEN={}\x1b[0m\x1b[1m{}\x1b[0m", &token[..70], &token[70..]),
        |token| json!({"level": "debug", "msg": format!("Authorization: Bearer {token}\n")}).to_string(),
        |token| format!("GET https://example.com/hook?access_token={token}&retry=1"),
        |token| format!("data:\r\n  token: {}\r\nkind: Secret", BASE64_STANDARD.encode(token)),
        |token| format!("    token: {token}"),
    ];
    let noise = "\x1b[2mCompiling étape 7 of 9\x1b[0m\r\n".repeat(1000);
    tokens
        .iter()
        .zip(forms.iter().cycle())
        .map(|(token, form)| format!("{noise}{}\r\n", form(token)))
        .collect()
}

/// As the token controller would make it, which this control plane lacks.
fn legacy_token(lab: &Lab, name: &str) -> String {
    let uid = lab.admin.get(&lab.path("serviceaccounts", NAME)).unwrap()["metadata"]["uid"].take();
    let token = Signer::of(lab.plane).sign(&json!({
        "iss": "kubernetes/serviceaccount",
        "sub": lab.username(),
        "kubernetes.io/serviceaccount/namespace": lab.namespace,
        "kubernetes.io/serviceaccount/secret.name": name,
        "kubernetes.io/serviceaccount/service-account.name": NAME,
        "kubernetes.io/serviceaccount/service-account.uid": uid,
    }));
    let annotations =
        json!({"kubernetes.io/service-account.name": NAME, "kubernetes.io/service-account.uid": uid});
    let secret = json!({
        "type": "kubernetes.io/service-account-token",
        "metadata": {"annotations": annotations},
        "stringData": {"token": token},
    });
    lab.create("v1", "Secret", name, secret);
    token
}

fn bound_token(lab: &Lab, kind: &str, rest: Value) -> String {
    lab.create("v1", kind, "theirs", rest);
    let request = json!({"spec": {"boundObjectRef": {"apiVersion": "v1", "kind": kind, "name": "theirs"}}});
    let reply = lab.admin.post(&(lab.path("serviceaccounts", NAME) + "/token"), &request).ok();
    text(&reply["status"]["token"]).to_owned()
}

#[test]
fn each_kind_of_token_in_one_log_gets_only_what_kills_it() {
    let plane = ControlPlane::start(&[]);
    let hub = Hub::install(&plane, &REMOTE, "found");
    let _operator = hub.start_operator();
    hub.add("").ok();
    hub.create("app", "").ok();
    let lab = Lab::without_rights(&plane);
    let create = |name: &str| {
        lab.cli(&format!("create {name} --service-account {NAME}"), "").ok();
        lab.value(&format!("{name}-token"), "token").unwrap()
    };
    let [current, previous, retired] = ["current", "previous", "retired"].map(create);
    lab.cli("rotate previous", "").ok();
    lab.cli("revoke retired", "").ok();
    let successors =
        ["previous", "retired"].map(|name| lab.value(&format!("{name}-token"), "token").unwrap());
    let (remote, credential, legacy) = (hub.token("app"), hub.credential(), legacy_token(&lab, "old"));
    let pod =
        json!({"serviceAccountName": NAME, "containers": [{"name": "main", "image": "localhost/main"}]});
    let (of_a_pod, of_a_secret) =
        (bound_token(&lab, "Pod", json!({"spec": pod})), bound_token(&lab, "Secret", json!({})));
    let unbound = lab.admin.mint(&lab.namespace, NAME);
    let mut old_claims = claims(&lab.admin.mint(&lab.namespace, NAME));
    for time in ["iat", "nbf", "exp"] {
        old_claims[time] = json!(old_claims[time].as_i64().unwrap() - 48 * 3600);
    }
    let expired = Signer::of(&plane).sign(&old_claims);
    let elsewhere = Lab::without_rights(&SHARED);
    let foreign = elsewhere.admin.mint(&elsewhere.namespace, NAME);

    // The token, what it is, what is done, and what the command that would kill it begins with.
    let rows = [
        (&current, "Current", Some("revoke"), None),
        (&remote, "Current", Some("revoke"), None),
        (&previous, "Previous", Some("finalize"), None),
        (&legacy, "Legacy", Some("legacy retire"), None),
        (&retired, "Ended", None, None),
        (&expired, "Ended", None, None),
        (&credential, "HubCredential", None, Some("tokenrotor cluster add prod --replace")),
        (&of_a_pod, "Unmanaged", None, Some("kubectl delete pod theirs -n ")),
        (&of_a_secret, "Unmanaged", None, Some("kubectl delete secret theirs -n ")),
        (&unbound, "Unmanaged", None, Some("kubectl delete serviceaccount deployer -n ")),
        (&foreign, "Foreign", None, None),
    ];
    let log = hub.write_file(&build_log(&rows.map(|row| row.0)));
    let revoke = |flags: &str| hub.cli(&format!("revoke --found-in {} {flags}", log.display()));

    let plan = revoke("--dry-run").failed(1);
    for said in [
        "2 of 11 tokens proven dead",
        "That stops the Pod",
        "https://kubernetes.default.svc",
        "it was revision 1 of",
    ] {
        assert_says(&plan, said);
    }
    assert_says(revoke("").failed(2), "this would kill 4 tokens: pass --yes");
    assert!(
        lab.accepts(&current) && lab.accepts(&previous) && lab.accepts(&legacy) && hub.is_accepted(&remote)
    );

    let output = revoke("--yes --reason build-4711 -o json");
    let found = reports(&output);
    assert_eq!((output.code, found.len()), (Some(1), rows.len()));
    for (token, standing, action, command) in rows {
        let report = report_on(&found, token);
        let is_dead = action.is_some() || standing == "Ended";
        let said = [&report["standing"], &report["action"], &report["dead"]];
        assert_eq!(said, [&json!(standing), &json!(action), &json!(is_dead)], "{report}");
        match command {
            Some(start) => assert_says(text(&report["command"]), start),
            None => assert!(report["command"].is_null(), "{report}"),
        }
        assert_eq!(
            lab.accepts(token) || hub.is_accepted(token) || elsewhere.accepts(token),
            !is_dead,
            "{report}"
        );
    }
    assert!(successors.iter().all(|token| lab.accepts(token)));
    assert_eq!(lab.rotation("current").outcome(1, "Revoked")["requester"]["reason"], "build-4711");

    // Now each of the four is known to be dead, and its successor is left alone.
    let again = lab.cli("revoke --found-in -", build_log(&[&current, &previous, &legacy, &retired])).ok();
    assert_says(again, "4 of 4 tokens proven dead");
    assert_eq!(lab.rotation("current").status()["current"]["revision"], 2);
}

#[test]
fn a_cluster_with_the_same_names_is_not_changed_and_never_gets_the_token() {
    let right = Lab::new();
    REMOTE.kubectl(&["create", "namespace", &right.namespace], "").ok();
    let wrong = Lab { namespace: right.namespace.clone(), ..Lab::without_rights(&REMOTE) };
    wrong.create_account();
    wrong.grant_everything();
    let _operators = [&right, &wrong].map(Lab::start_operator);
    let [_, innocent] = [&right, &wrong].map(|lab| lab.apply(json!({})).ready_at(1));
    let (token, proxy) = (right.token(), wrong.proxy());
    let kubeconfig = wrong.cluster_admin(&proxy.url);
    let trespasses = Arc::new(Mutex::new(Vec::new()));
    let (seen, secret) = (trespasses.clone(), token.clone());
    proxy.set_rule(move |call| {
        let is_harmless = call.method() == "GET" || call.is("POST", "/selfsubjectreviews");
        if !is_harmless || call.bearer() == Some(&secret) || call.text().contains(&secret) {
            seen.lock().unwrap().push(call.path().to_owned());
        }
        Action::Forward
    });

    assert_says(
        wrong.cli_as(&kubeconfig, "revoke --found-in - --yes", &token).failed(1),
        "it is from another cluster",
    );
    let inspected: Value = wrong.cli_as(&kubeconfig, "inspect -o json", &token).ok().parse().unwrap();
    assert_eq!([&inspected["accepted"], &inspected["command"]], [&Value::Null; 2]);
    assert_eq!(*trespasses.lock().unwrap(), [""; 0]);
    assert_eq!(wrong.rotation(NAME).status()["current"], innocent["current"]);
    assert!(right.accepts(&token) && wrong.accepts(&wrong.token()));

    let done = right.cli("revoke --found-in - --yes", &token).ok();
    assert_says(done, &format!("On the cluster {}", right.plane.server.url));
    assert!(!right.accepts(&token));
}

#[test]
fn a_forged_token_kills_nothing_and_gets_no_command() {
    let lab = Lab::new();
    let _operator = lab.start_operator();
    let rotation = lab.apply(json!({}));
    rotation.ready_at(1);
    let token = lab.token();
    let forgeries = [
        with_claims(&token, |claims| claims["nbf"] = json!(1)),
        with_claims(&token, |claims| claims["jti"] = json!("another")),
        with_claims(&token, |claims| claims["kubernetes.io"]["secret"] = Value::Null),
        with_claims(&token, |claims| claims["kubernetes.io"]["secret"]["name"] = json!("x; rm -rf $HOME")),
        with_claims(&token, |claims| {
            claims["kubernetes.io"]["secret"]["name"] = json!("../secrets/deployer-token")
        }),
        with_claims(&token, |claims| {
            (claims["iss"], claims["jti"]) = (json!(token[..100]), json!(token[..100]))
        }),
        with_claims(&token, |claims| claims["kubernetes.io"]["secret"]["uid"] = json!("another")),
        token[..token.len() - 9].to_owned(),
    ];
    for forgery in forgeries {
        let output = lab.cli("revoke --found-in - --yes -o json", &forgery);
        for report in reports(&output) {
            let said = [&report["standing"], &report["dead"], &report["action"], &report["command"]];
            assert_eq!(said, [&json!("Forged"), &json!(false), &Value::Null, &Value::Null], "{report}");
        }
        output.failed(1);
        assert!(!lab.cli("inspect", &forgery).ok().contains("To kill it"));
    }
    assert!(lab.accepts(&token) && rotation.get().unwrap()["metadata"]["annotations"].is_null());
    assert_says(
        lab.cli("revoke --found-in - --yes", "nothing here").failed(1),
        "is not a token, and holds none",
    );
}

#[test]
fn without_the_operator_only_the_found_tokens_marker_is_deleted() {
    let lab = Lab::new();
    let operator = lab.start_operator();
    let rotation = lab.apply(json!({}));
    rotation.ready_at(1);
    let previous = lab.token();
    rotation.request("rotate");
    rotation.ready_at(2);
    drop(operator);

    assert_says(
        lab.cli("inspect", &previous).ok(),
        &format!("tokenrotor finalize -n {} deployer", lab.namespace),
    );
    rotation.request("rollback");
    assert_says(lab.cli("inspect", &previous).ok(), "tokenrotor revoke -n ");
    assert_says(lab.cli("revoke --found-in - --direct --yes", &previous).ok(), "1 of 1 token proven dead");
    assert!(!lab.accepts(&previous) && lab.accepts(&lab.token()));
    assert!(!lab.cli("inspect", &previous).ok().contains("To kill it"));
}

#[test]
fn the_token_of_a_deleted_rotation_does_not_kill_that_of_its_namesake() {
    let lab = Lab::new();
    let _operator = lab.start_operator();
    let rotation = lab.apply(json!({}));
    rotation.ready_at(1);
    let old = lab.token();
    rotation.delete();
    rotation.await_gone();
    lab.admin.delete(&lab.path("secrets", TARGET));
    lab.apply(json!({})).ready_at(1);

    assert!(!lab.cli("inspect", &old).ok().contains("To kill it"));
    assert_says(lab.cli("revoke --found-in -", &old).ok(), "that it was bound to is gone");
    assert!(lab.accepts(&lab.token()));

    let mut broken = lab.token();
    broken.insert_str(200, "\n09:00:00Z ");
    assert_says(
        lab.cli("revoke --found-in - --dry-run", format!("{old}\n{broken}")).failed(1),
        "cut or broken up",
    );
}

#[test]
fn a_direct_proof_waits_as_long_as_the_remote_caches_a_token() {
    let plane = ControlPlane::start(&[]);
    let hub = Hub::install(&plane, &REMOTE, "cached");
    let on_call = Lab::without_rights(&plane);
    on_call.grant(
        None,
        &json!([{"apiGroups": ["", "tokenrotor.dev"], "resources": ["*"], "verbs": ["get", "list"]}]),
    );
    let operator = hub.start_operator();
    hub.add("").ok();
    for name in ["found", "named", "waited"] {
        hub.create(name, "").ok();
    }
    drop(operator);
    let patch = json!({"spec": {"authCacheTTL": "20s"}}).to_string();
    plane.kubectl(&["patch", "remotecluster", "prod", "--type=merge", "-p", &patch], "").ok();
    let time = |value: &Value| text(value).parse::<chrono::DateTime<chrono::Utc>>().unwrap();

    // This revocation's own evidence shows a time from before the other's deletion, by the remote's clock.
    let unproven = reports(&hub.cli_on_both("revoke named --direct --no-wait -o json"));
    let before = time(&unproven[0]["proof"][0]["markerDeletedAt"]);
    let remote = REMOTE.admin_kubeconfig();
    let words =
        format!("revoke --found-in - --direct --yes -o json --remote-kubeconfig {}", remote.display());
    let found = |rotation| reports(&hub.tenant.cli(&words, hub.token(rotation))).remove(0);
    // The RemoteCluster can be read only once, and the flag names a shorter time than it does.
    let (proxy, was_read) = (hub.tenant.proxy(), AtomicBool::new(false));
    proxy.set_rule(move |call| {
        match call.path().contains("/remoteclusters") && was_read.swap(true, Ordering::SeqCst) {
            true => Action::fail(500, "etcd is away"),
            false => Action::Forward,
        }
    });
    let kubeconfig = on_call.cluster_admin(&proxy.url);
    let shorter = format!(
        "revoke waited --direct --auth-cache-ttl 1s -o json --remote-kubeconfig {}",
        remote.display()
    );
    let (deleted, ended, waited) = std::thread::scope(|scope| {
        let ended = scope.spawn(|| found("named"));
        let waited = scope.spawn(|| reports(&hub.tenant.cli_as(&kubeconfig, &shorter, "")).remove(0));
        (found("found"), ended.join().unwrap(), waited.join().unwrap())
    });
    let proof = &waited["proof"][0];
    assert!(seconds_between(&proof["markerDeletedAt"], &proof["rejectedAt"]) >= 20, "{waited}");

    assert_eq!([&deleted["action"], &ended["standing"]], ["delete its marker", "Ended"]);
    for report in [deleted, ended] {
        assert!((time(&report["rejectedAt"]) - before).num_seconds() >= 21, "{before}: {report}");
    }
}

#[test]
fn a_caller_who_may_not_read_the_remote_cluster_must_say_how_long_it_caches() {
    let plane = ControlPlane::start(&[]);
    let hub = Hub::install(&plane, &REMOTE, "unread");
    let operator = hub.start_operator();
    hub.add("").ok();
    hub.create("app", "").ok();
    drop(operator);
    let on_call = Lab::without_rights(&plane);
    let rules = json!([{"apiGroups": ["", "tokenrotor.dev"], "resources": ["secrets", "tokenrotations"], "verbs": ["get"]}]);
    on_call.grant(Some(&hub.name), &rules);
    let kubeconfig = on_call.kubeconfig(&plane.server.url, testbed::Identity::Token(&on_call.operator_token));
    let (token, remote) = (hub.token("app"), REMOTE.admin_kubeconfig());
    let revoke = |flags: &str| {
        let words =
            format!("revoke --found-in - --direct --yes --remote-kubeconfig {} {flags}", remote.display());
        hub.tenant.cli_as(&kubeconfig, words.trim_end(), &token)
    };
    testbed::eventually("the grant to act", || {
        revoke("--dry-run").stdout.contains("delete its marker").then_some(())
    });

    let refusal = revoke("").failed(1);
    assert_says(&refusal, "its marker was not deleted: cannot read the authCacheTTL");
    assert_says(&refusal, "pass --auth-cache-ttl");
    assert_says(revoke("--auth-cache-ttl 10s").ok(), "Action:  delete its marker");
    assert!(!hub.is_accepted(&token));
}

#[test]
fn a_credential_id_kills_its_token_and_no_other() {
    let lab = Lab::new();
    let _operator = lab.start_operator();
    let [current, previous] = ["current", "previous"].map(|name| {
        lab.cli(&format!("create {name} --service-account {NAME}"), "").ok();
        lab.value(&format!("{name}-token"), "token").unwrap()
    });
    lab.cli("rotate previous", "").ok();
    let successor = lab.value("previous-token", "token").unwrap();
    let id = |token: &str| text(&claims(token)["jti"]).to_owned();
    let both = format!("revoke --credential-id JTI={} {}", id(&current), id(&previous).to_uppercase());

    assert_says(lab.cli(&format!("{both} --dry-run"), "").failed(1), "To do:  finalize");
    assert_says(lab.cli(&both, "").failed(2), "this would kill 2 tokens: pass --yes");
    assert!(lab.accepts(&current) && lab.accepts(&previous));

    let unmanaged = lab.admin.mint(&lab.namespace, NAME);
    let output = lab.cli(&format!("{both} --credential-id {} --yes -o json", id(&unmanaged)), "");
    let found = reports(&output);
    for (token, action) in [(&current, Some("revoke")), (&previous, Some("finalize")), (&unmanaged, None)] {
        let report = report_on(&found, token);
        assert_eq!([&report["action"], &report["dead"]], [&json!(action), &json!(action.is_some())]);
        assert_eq!(lab.accepts(token), action.is_none());
    }
    assert_says(output.failed(1), "It may still work");

    assert_says(lab.cli(&both, "").ok(), "2 of 2 tokens proven dead");
    assert!(lab.accepts(&successor) && lab.accepts(&lab.value("current-token", "token").unwrap()));
}
