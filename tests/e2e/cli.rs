//! The commands that only look, and what all commands share.

use std::process::Command;

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use serde_json::{Value, json};
use testbed::{Action, ControlPlane, Identity, Proxy, run};

use crate::{lab::*, requests::in_grace};

fn parsed(text: String) -> Value {
    serde_saphyr::from_str(&text).unwrap()
}

#[test]
fn status_and_history_show_the_slots_the_next_steps_the_fix_and_the_evidence() {
    let lab = Lab::new();
    let _operator = lab.start_operator();
    let rotation = lab.apply(json!({}));
    in_grace(&lab, &rotation);
    rotation.ask("finalize", "Done");
    let entry = rotation.outcome(1, "Revoked");
    rotation.ask("rotate", "Done");
    lab.apply_named("orphan", json!({"serviceAccountName": "nobody"}))
        .reports("Stalled", "ServiceAccountNotFound");

    let overview = lab.cli("status", "").ok();
    let rows: Vec<Vec<&str>> = overview.lines().map(|line| line.split_whitespace().collect()).collect();
    assert_eq!((&rows[1][..3], rows[1].last()), (&["deployer", "True", "3"][..], Some(&"InGrace")));
    assert_eq!(rows[2][..3], ["orphan", "False", "-"]);
    assert_says(&overview, "create serviceaccount nobody");
    assert_says(lab.cli("status -A", "").ok(), "NAMESPACE");

    let detail = lab.cli("status deployer", "").ok();
    for expected in [
        "slot a  rev 3  current",
        "slot b  rev 2  previous",
        "revision 2 is revoked",
        "revision 3 is replaced",
        "RotateRequested  Revoked",
    ] {
        assert_says(&detail, expected);
    }
    assert!(detail.lines().all(|line| line.chars().count() <= 80), "{detail}");
    assert_eq!(parsed(lab.cli("status deployer -o yaml", "").ok())["status"], rotation.status());
    assert_eq!(items(&parsed(lab.cli("status -o json", "").ok())["items"]).len(), 2);

    assert_says(lab.cli("history deployer --wide", "").ok(), text(&entry["credentialID"]));
    let mut audited = entry;
    (audited["namespace"], audited["name"]) = (json!(lab.namespace), json!(NAME));
    assert_eq!(parsed(lab.cli("history -o json", "").ok()), json!([audited]));
}

#[test]
fn token_prints_the_current_token_in_each_shape_and_nothing_once_it_is_revoked() {
    let lab = Lab::new();
    let _operator = lab.start_operator();
    let rotation = lab.apply(json!({}));
    let [_, current] = in_grace(&lab, &rotation);
    assert!(lab.cli("token deployer", "").ok() == format!("{current}\n"));
    assert_eq!(lab.kubectl_identity(&lab.cli("token deployer -o kubeconfig", "").ok()), lab.username());

    let mut with_plugin = parsed(lab.cli("token deployer -o kubeconfig", "").ok());
    with_plugin["users"][0]["user"] = json!({"exec": {
        "apiVersion": "client.authentication.k8s.io/v1",
        "interactiveMode": "Never",
        "command": env!("CARGO_BIN_EXE_tokenrotor"),
        "args": ["token", NAME, "-o", "exec-credential", "-n", lab.namespace, "--kubeconfig", lab.plane.admin_kubeconfig()],
    }});
    assert_eq!(lab.kubectl_identity(&with_plugin.to_string()), lab.username());

    let reader = Lab::without_rights(&SHARED);
    let rule = json!({"apiGroups": ["", "tokenrotor.dev"], "resources": ["secrets", "tokenrotations"], "resourceNames": [NAME, TARGET], "verbs": ["get"]});
    reader.grant(Some(&lab.namespace), &json!([rule]));
    let kubeconfig = lab.kubeconfig(&lab.plane.server.url, Identity::Token(&reader.operator_token));
    let from_target = testbed::eventually("the grant", || {
        Some(lab.cli_as(&kubeconfig, "token deployer", "")).filter(|output| output.code == Some(0))
    });
    assert!(from_target.ok().trim() == current);

    lab.admin.patch(&lab.path("secrets", TARGET), &json!({"immutable": true})).ok();
    rotation.ask("rollback", "Done");
    assert_says(lab.cli_as(&kubeconfig, "token deployer", "").failed(1), "in no Secret that you may read");

    rotation.change(json!({"suspend": true}));
    rotation.ask("revoke", "Done");
    assert_says(lab.cli("token deployer", "").failed(1), "has no token");
}

#[test]
fn inspect_says_whose_a_token_is_and_whether_it_works() {
    let lab = Lab::new();
    let _operator = lab.start_operator();
    let rotation = lab.apply(json!({}));
    let current = rotation.ready_at(1)["current"].clone();
    lab.apply_named("vault", json!({"audiences": ["vault"]})).ready_at(1);
    let token = lab.token();

    let report = lab.cli("inspect", format!("\"Bearer {token}\"\r\n")).ok();
    let revoke = format!("tokenrotor revoke -n {} deployer", lab.namespace);
    for expected in [
        &format!("{}/deployer", lab.namespace),
        "Secret deployer-slot-a",
        text(&current["expiresAt"]),
        &revoke,
        "yes, by https://",
    ] {
        assert_says(&report, expected);
    }
    assert_says(
        lab.cli("inspect", lab.value("vault-token", "token").unwrap()).ok(),
        "yes, for its audiences",
    );
    assert_says(
        lab.cli("inspect", lab.admin.mint(&lab.namespace, NAME)).ok(),
        "kubectl delete serviceaccount deployer",
    );
    for command in ["inspect", "legacy retire", "revoke deployer --reason", "usage --credential-id"] {
        assert_says(lab.cli(&format!("{command} {token}"), "").failed(2), "an argument holds a token");
    }
    assert_says(lab.cli("inspect", "hunter2").failed(1), "is not a token");

    let offline = parsed(lab.cli_as("/nonexistent".as_ref(), "inspect --offline -o json", &token).ok());
    assert_eq!((&offline["credentialID"], &offline["accepted"]), (&current["credentialID"], &Value::Null));
    lab.cli("revoke deployer", "").ok();
    assert_eq!(parsed(lab.cli("inspect -o json", &token).ok())["accepted"], false);
}

/// It would reverse the line, clear the screen and start a line of its own.
const HOSTILE: &str = "a\u{202e}b\u{9b}2J\nforged";

#[track_caller]
fn assert_only_text(output: testbed::Output) -> String {
    let said = output.stdout.clone() + &output.stderr;
    assert!(said.contains(r"\u202eb"), "{said:?}");
    assert!(!said.contains(['\u{202e}', '\u{9b}']), "{said:?}");
    assert!(!said.lines().any(|line| line.trim_start().starts_with("forged")), "{said:?}");
    output.stdout
}

#[test]
fn text_from_a_token_a_file_or_the_cluster_cannot_steer_the_terminal() {
    let lab = Lab::new();
    let claims =
        json!({"iss": HOSTILE, "sub": format!("system:serviceaccount:ci:{HOSTILE}"), "aud": [HOSTILE]});
    let token = format!("eyJhbGciOiJub25lIn0.{}.c2ln", BASE64_URL_SAFE_NO_PAD.encode(claims.to_string()));
    assert_only_text(lab.cli("inspect", &token));
    for encoding in ["json", "yaml"] {
        let findings = assert_only_text(lab.cli(&format!("inspect --offline -o {encoding}"), &token));
        assert_eq!(parsed(findings)["issuer"], HOSTILE);
    }

    for command in ["rbac -f -", "preflight -f -"] {
        let file = lab.manifest(HOSTILE, json!({})).to_string().replace('\u{9b}', r"\u009b");
        assert_only_text(lab.cli(command, file));
    }

    let rotation = lab.apply(json!({}));
    let time = "2026-01-01T00:00:00Z";
    let status = json!({
        "observedGeneration": 1,
        "conditions": [{"type": "Ready", "status": "False", "reason": HOSTILE, "message": HOSTILE, "lastTransitionTime": time}],
        "targets": [{"name": HOSTILE, "namespace": HOSTILE, "state": HOSTILE, "message": HOSTILE}],
        "history": [{"revision": 1, "credentialID": HOSTILE, "issuedAt": time, "expiresAt": time, "cause": HOSTILE, "outcome": HOSTILE}],
    });
    lab.admin.patch(&format!("{}/status", rotation.path), &json!({"status": status})).ok();
    for command in ["status", "status deployer", "history --wide", "history -o json", "history -o yaml"] {
        assert_only_text(lab.cli(command, ""));
    }
    for encoding in ["json", "yaml"] {
        let object = assert_only_text(lab.cli(&format!("status deployer -o {encoding}"), ""));
        assert_eq!(parsed(object)["status"], rotation.status());
    }

    let proxy = Proxy::start(&lab.plane.server.anonymous);
    proxy.set_rule(|call| if call.method() == "GET" { Action::Forward } else { Action::fail(422, HOSTILE) });
    let kubeconfig = lab.kubeconfig(&proxy.url, Identity::Token(&lab.operator_token));
    for command in ["rotate deployer", "suspend deployer -o json", "preflight deployer"] {
        assert_only_text(lab.cli_as(&kubeconfig, command, ""));
    }
}

#[track_caller]
fn assert_one_line(output: testbed::Output, expected: &str) {
    let said = output.failed(1);
    assert_says(&said, expected);
    assert_eq!(said.lines().count(), 1, "{said}");
}

#[test]
fn an_unreachable_cluster_a_missing_right_and_a_missing_rotation_each_get_one_line() {
    let lab = Lab::without_rights(&SHARED);
    let proxy = Proxy::start(&lab.plane.server.anonymous);
    proxy.set_rule(|_| Action::Disconnect);
    let url = &lab.plane.server.url;
    let unreachable = lab.kubeconfig(&proxy.url, Identity::Anonymous);
    let without_rights = lab.kubeconfig(url, Identity::Token(&lab.operator_token));
    let logged_out = lab.kubeconfig(url, Identity::Token("expired"));
    let broken = lab.plane.file(&unique("broken"));
    std::fs::write(&broken, format!("users:\n- user: {{token: {}\n", lab.operator_token)).unwrap();

    for command in ["status", "revoke deployer", "preflight deployer"] {
        assert_one_line(
            lab.cli_as(&unreachable, command, ""),
            &format!("cannot reach the API server at {}", proxy.url),
        );
        assert_one_line(lab.cli_as(&without_rights, command, ""), "resource \"tokenrotations\"");
        assert_one_line(lab.cli_as(&logged_out, command, ""), "log in again");
        assert_one_line(lab.cli_as(&broken, command, ""), "cannot load the cluster's configuration");
    }
    assert_one_line(lab.cli("status --context elsewhere", ""), "elsewhere");
    assert_one_line(
        lab.cli("history deployer", ""),
        &format!("there is no rotation {}/deployer", lab.namespace),
    );
    assert_says(lab.cli("status ci/deployer", "").failed(2), "is not in the namespace given with -n");
}

#[test]
fn a_missing_crd_gets_one_line() {
    let plane = ControlPlane::without_crd(&[]);
    let lab = Lab::without_rights(&plane);
    for command in ["status", "revoke deployer"] {
        assert_one_line(lab.cli(command, ""), "the TokenRotation CRD is not installed");
    }
    assert_says(lab.cli("preflight -f -", lab.manifest(NAME, json!({})).to_string()).failed(1), "✗ CRD");
}

#[test]
fn linked_as_a_plugin_it_runs_under_kubectl_in_the_contexts_namespace() {
    let lab = Lab::new();
    lab.apply(json!({}));
    let directory = tempfile::tempdir().unwrap();
    std::os::unix::fs::symlink(env!("CARGO_BIN_EXE_tokenrotor"), directory.path().join("kubectl-tokenrotor"))
        .unwrap();
    let kubeconfig = directory.path().join("kubeconfig");
    std::fs::copy(lab.plane.admin_kubeconfig(), &kubeconfig).unwrap();
    let kubectl = |args: &[&str]| {
        run(
            lab.plane
                .kubectl_command()
                .env("PATH", directory.path())
                .env("KUBECONFIG", &kubeconfig)
                .args(args),
            "",
        )
        .ok()
    };
    kubectl(&["config", "set-context", "--current", "--namespace", &lab.namespace]);

    assert_says(kubectl(&["tokenrotor", "status"]), "deployer: the operator has not seen this spec yet");
    assert_says(kubectl(&["tokenrotor", "revoke", "--help"]), "Usage: kubectl tokenrotor revoke");
}

#[test]
fn bash_completes_a_command() {
    let script = run(binary().args(["completions", "bash"]), "").ok();
    let typing = r#"COMP_WORDS=(tokenrotor rev); COMP_CWORD=1; _tokenrotor tokenrotor rev tokenrotor; echo "${COMPREPLY[@]}""#;
    assert_eq!(run(&mut Command::new("bash"), script + typing).ok(), "revoke\n");
}

#[test]
fn a_name_is_taken_as_it_is_printed_and_a_wrong_namespace_is_named() {
    let lab = Lab::new();
    let name = unique("only-here");
    lab.apply_named(&name, json!({}));
    let key = format!("{}/{name}", lab.namespace);
    let cli = |words: String| {
        testbed::run(binary().env("KUBECONFIG", lab.plane.admin_kubeconfig()).args(words.split(' ')), "")
    };

    for command in ["status", "history", "rbac", "resume"] {
        cli(format!("{command} {key}")).ok();
    }
    assert_says(cli(format!("suspend {key}")).ok(), &lab.plane.server.url);
    assert_says(cli(format!("revoke {name}")).failed(1), &format!("in another namespace, as {key}"));
    for command in ["status", "history", "revoke --all --yes", "legacy list"] {
        assert_says(cli(format!("{command} -n paymnets")).failed(1), "has no namespace paymnets");
    }
}
