//! The same kubeconfigs, given to kubectl and to us.

mod case;
pub mod tunnel;

use std::{
    fs,
    os::unix::fs::PermissionsExt,
    sync::{Arc, OnceLock},
};

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};
use testbed::{Identity, KeyAndCertificate, serve_https};

use self::{case::Case, tunnel::Tunnel};
use crate::lab::*;

fn setup() -> (Lab<'static>, Tunnel) {
    (Lab::without_rights(&SHARED), Tunnel::to(&SHARED.server.url))
}

fn with_certificate(KeyAndCertificate { key, certificate }: KeyAndCertificate) -> Value {
    let [key, certificate] = [key, certificate].map(|pem| BASE64_STANDARD.encode(pem));
    json!({"client-certificate-data": certificate, "client-key-data": key})
}

/// Runs the file `plugin`.
fn plugin() -> Value {
    let api_version = "client.authentication.k8s.io/v1";
    json!({"exec": {"apiVersion": api_version, "command": "sh", "args": ["plugin"], "interactiveMode": "Never"}})
}

fn printing(status: Value) -> String {
    let credential =
        json!({"apiVersion": "client.authentication.k8s.io/v1", "kind": "ExecCredential", "status": status});
    format!("echo ran >>runs; cat <<'END'\n{credential}\nEND")
}

#[test]
fn files_are_found_and_merged_as_by_kubectl() {
    let (lab, tunnel) = setup();
    let good = Case::new(&lab, &tunnel);
    let effect = good.works();
    assert_eq!(
        (effect.user, effect.namespace),
        (Some(lab.operator_user.clone()), Some(lab.namespace.clone()))
    );

    let (text, after) = (good.config.to_string(), good.variable("KUBECONFIG", "first:config"));
    good.variable("KUBECONFIG", "absent::config:config").works();
    good.variable("KUBECONFIG", "").file(".kube/config", &text).works();
    for first in [
        "",
        "# nothing yet\n",
        "current-context: \"\"\nclusters: null\npreferences: {}\n",
        "contexts: [{name: testbed, context: {cluster: testbed, user: testbed, namespace: first}}]",
        "contexts: [{name: testbed, context: {cluster: testbed, user: testbed, namespace: \"\"}}]",
        "contexts: [{name: other, context: {}}]\nusers: [{name: other, user: {tokenFile: absent}}]",
        "current-context: absent\ncurrent-context: testbed\n",
    ] {
        after.file("first", first).works();
    }
    let yaml = serde_saphyr::to_string(&good.config).unwrap();
    let saved = format!("\u{feff}{}", yaml.replace('\n', "\r\n"));
    good.file("config", &saved).works();
    good.file("config", saved.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>()).works();

    let ca = SHARED.authority.pem();
    let in_lines = BASE64_STANDARD.encode(&ca).as_bytes().chunks(76).collect::<Vec<_>>().join(&b'\n');
    good.cluster("certificate-authority-data", String::from_utf8(in_lines).unwrap()).works();
    let by_path = good.cluster("certificate-authority-data", "").cluster("certificate-authority", "ca.crt");
    by_path
        .file("a/ca.crt", ca)
        .file("a/b", by_path.config.to_string())
        .variable("KUBECONFIG", "a/b")
        .works();
    good.cluster("extensions", json!([{"name": "a"}, {"name": "b", "extension": {"version": 1}}])).works();
    good.cluster("proxy-url", "").cluster("server", format!("{}/", SHARED.server.url)).works();

    after.file("first", "current-context: absent").is_refused_by_both("there is no context \"absent\"");
    good.file("config", BASE64_STANDARD.encode(&text)).is_refused_by_both("it is not a kubeconfig");
    good.user(json!({"token": ["hunter2"]})).is_refused_by_both("has a wrong or missing value at token");
    let pasted = good.user(json!({"token": "hunter2"})).config.to_string();
    assert!(
        !good.variable("KUBECONFIG", &pasted).run(binary().arg("status")).0.failed(1).contains("hunter2")
    );
    let bare = SHARED.server.url.trim_start_matches("https://");
    good.cluster("server", bare).is_refused_by_both("its server is not a URL");
}

#[test]
fn tokens_and_certificates_are_sent_as_by_kubectl() {
    let (lab, tunnel) = setup();
    let (good, token) = (Case::new(&lab, &tunnel), &lab.operator_token);
    good.user(json!({"tokenFile": "token"})).file("token", format!("{token}\r\n")).works();
    good.user(json!({"tokenFile": "token", "token": "old"})).file("token", token).works();
    good.user(json!({"tokenFile": "token", "token": token})).file("token", "\n").works();
    good.user(json!({"token": "hunter2\u{a0}x"})).is_refused_by_both("another character that no token has");
    good.user(json!({"auth-provider": {"name": "azure"}}))
        .is_refused_by_both("no auth-provider azure any more");
    good.user(json!({"tokenFile": "absent"})).is_refused_by_both("cannot read the tokenFile absent");
    good.user(json!({"token": format!("{token}\n")})).is_refused_by_both("the token has a line break");

    let certified = with_certificate(SHARED.authority.issue("zoe"));
    assert_eq!(good.user(certified).works().user.unwrap(), "zoe");
    let admin: Value = fs::read_to_string(SHARED.admin_kubeconfig()).unwrap().parse().unwrap();
    let impersonating = json!({"token": admin["users"][0]["user"]["token"], "as": "yan"});
    assert_eq!(good.user(impersonating).works().user.unwrap(), "yan");
    let without_ca = good.cluster("certificate-authority-data", Value::Null);
    without_ca.cluster("insecure-skip-tls-verify", true).works();

    good.user(with_certificate(SHARED.authority.issue_v1("testbed", "zoe"))).is_refused_by_us_alone(
        "is X.509 v1, which rustls does not read: use a token, or have its key signed again",
    );
    (without_ca.cluster("certificate-authority", SHARED.file("serving.crt").to_str()))
        .is_refused_by_us_alone("set the kubeconfig's certificate-authority to the CA that signed");
}

#[test]
fn a_proxy_is_used_when_kubectl_uses_it() {
    let (lab, tunnel) = setup();
    let (near, address) = (Case::new(&lab, &tunnel), &tunnel.address);
    // It leads to this machine too, but does not count as loopback.
    let far = (near.cluster("server", SHARED.server.url.replace("127.0.0.1", "0.0.0.0")))
        .cluster("tls-server-name", "localhost")
        .variable("HTTPS_PROXY", address);
    for (case, uses_it) in [
        (near.cluster("proxy-url", format!("socks5://{address}")), true),
        (near.cluster("proxy-url", format!("http://u:hunter2@{address}")).variable("NO_PROXY", "*"), true),
        (near.variable("HTTPS_PROXY", &format!("http://{address}")), false),
        (far.variable("NO_PROXY", "other.example,"), true),
        (far.variable("no_proxy", "other.example, 0.0.0.0/32,"), false),
    ] {
        assert_eq!(
            case.works().used_the_proxy,
            uses_it,
            "{}",
            case.config["clusters"][0]["cluster"]["proxy-url"]
        );
    }
    near.cluster("proxy-url", format!("ftp://u:hunter2@{address}"))
        .is_refused_by_both("is not a proxy's URL");
    near.cluster("proxy-url", format!("socks5://u:hunter2@{address}"))
        .is_refused_by_us_alone("has a SOCKS login");
}

#[test]
fn an_exec_plugin_runs_once_and_is_named_if_it_fails() {
    let (lab, tunnel) = setup();
    let (case, token) = (Case::new(&lab, &tunnel).user(plugin()), &lab.operator_token);
    let KeyAndCertificate { key, certificate } = SHARED.authority.issue("zoe");
    for status in [
        json!({"token": token}),
        json!({"token": token, "expirationTimestamp": "2999-01-01T00:00:00Z"}),
        json!({"clientCertificateData": certificate, "clientKeyData": key}),
    ] {
        assert_eq!(case.file("plugin", printing(status)).works().plugin_runs, "ran\n");
    }
    let good = printing(json!({"token": token}));
    let mut informed = plugin();
    informed["exec"]["provideClusterInfo"] = json!(true);
    informed["exec"]["env"] = json!([{"name": "PATTERN", "value": "\"server\":\"[^\"]*\""}]);
    let script = format!("echo \"$KUBERNETES_EXEC_INFO\" | grep -o \"$PATTERN\" >>runs; {good}");
    assert_says(case.user(informed).file("plugin", script).works().plugin_runs, &SHARED.server.url);
    let mut with_token = plugin();
    with_token["token"] = json!(token);
    assert_eq!(case.user(with_token).file("plugin", &good).works().plugin_runs, "");

    let rotation = lab
        .manifest(NAME, json!({}))
        .to_string()
        .replace(&format!(",\"namespace\":\"{}\"", lab.namespace), "");
    let connecting_twice = case.file("plugin", &good).file("rotation", rotation);
    assert_eq!(connecting_twice.run(binary().args(["preflight", "-f", "rotation"])).1, "ran\n");

    let mut missing = plugin();
    (missing["exec"]["command"], missing["exec"]["installHint"]) = (json!("cloud-login"), json!("Ask IT.\n"));
    case.user(missing).is_refused_by_both("the exec plugin cloud-login was not found: install it. Ask IT.");
    case.file("plugin", format!("{good}\nexit 3")).is_refused_by_both("the exec plugin sh failed");
    case.file("plugin", "echo hunter2").is_refused_by_both("the exec plugin sh printed no ExecCredential");
}

fn kuberc(policy: &str, allowlist: Value) -> String {
    let mut file = json!({"apiVersion": "kubectl.config.k8s.io/v1beta1", "kind": "Preference"});
    (file["credentialPluginPolicy"], file["credentialPluginAllowlist"]) = (json!(policy), allowlist);
    file.to_string()
}

#[test]
fn kuberc_is_found_as_by_kubectl_and_may_forbid_every_plugin() {
    let (lab, tunnel) = setup();
    let with_token = Case::new(&lab, &tunnel).file(".kube/kuberc", kuberc("DenyAll", Value::Null));
    with_token.works();
    let denied = with_token.user(plugin()).file("plugin", printing(json!({"token": lab.operator_token})));
    denied.is_forbidden_by_kuberc("the exec plugin sh is forbidden by credentialPluginPolicy DenyAll in /");
    denied.variable("KUBERC", "").is_forbidden_by_kuberc("DenyAll");
    denied.variable("KUBERC", "off").works();
    denied.variable("KUBECTL_KUBERC", "false").works();
    let named = denied.variable("KUBERC", "named");
    named.file("named", kuberc("AllowAll", Value::Null)).works();
    named.is_forbidden_by_kuberc("the kuberc named cannot be used");
    named.file("named", kuberc("Allowlist", json!([]))).is_forbidden_by_kuberc("is missing or empty");
}

#[test]
fn an_allowlist_in_kuberc_lets_only_the_programs_run_that_it_names() {
    let (lab, tunnel) = setup();
    let directory = tempfile::tempdir().unwrap();
    let root = directory.path().to_str().unwrap();
    let [on_path, elsewhere] = ["on-path", "elsewhere"].map(|place| {
        let script =
            format!("#!/bin/sh\necho {place} >>runs\n{}", printing(json!({"token": lab.operator_token})));
        let path = format!("{root}/{place}/test-plugin");
        fs::create_dir(format!("{root}/{place}")).unwrap();
        fs::write(&path, script).unwrap();
        fs::set_permissions(&path, fs::Permissions::from_mode(0o755)).unwrap();
        path
    });
    let case = |command: &str, allowed: &str| {
        let mut user = plugin();
        user["exec"]["command"] = json!(command);
        // The plugin's own PATH must not choose the program.
        user["exec"]["env"] = json!([{"name": "PATH", "value": format!("{root}/elsewhere:/usr/bin:/bin")}]);
        (Case::new(&lab, &tunnel).user(user).variable("PATH", &format!("{root}/on-path")))
            .file(".kube/kuberc", kuberc("Allowlist", json!([{"name": "another"}, {"name": allowed}])))
    };
    for command in ["test-plugin", &on_path] {
        for allowed in ["test-plugin", &on_path] {
            assert_eq!(case(command, allowed).works().plugin_runs, "on-path\nran\n", "{command} {allowed}");
        }
    }
    for (command, allowed) in [
        ("test-plugin", "test"),
        ("test-plugin", &*elsewhere),
        (&elsewhere, "test-plugin"),
        (&format!("{root}/on-path/../elsewhere/test-plugin"), &on_path),
    ] {
        case(command, allowed).is_forbidden_by_kuberc("is not in the credentialPluginAllowlist of /");
    }
    let uninstalled = case("test-plugin", "test-plugin").variable("PATH", root);
    uninstalled.is_forbidden_by_kuberc("the exec plugin test-plugin was not found");
}

/// A plugin that prints the rotation's token. A loop ends at its fifth start, should the guard fail.
fn own_plugin(api_version: &str, flags: &str) -> Value {
    let script = format!(
        "echo ran >>runs; [ $(wc -l <runs) -lt 5 ] && exec \"$0\" token {NAME} -o exec-credential {flags}"
    );
    let mut user = plugin();
    user["exec"]["apiVersion"] = json!(format!("client.authentication.k8s.io/{api_version}"));
    user["exec"]["args"] = json!(["-c", script, env!("CARGO_BIN_EXE_tokenrotor")]);
    user
}

#[test]
fn token_as_the_plugin_of_its_own_context_refuses_to_start_itself_again() {
    let (lab, tunnel) = setup();
    let case = Case::new(&lab, &tunnel).user(own_plugin("v1", ""));
    let (mut kubectl, mut ours) = (SHARED.kubectl_command(), binary());
    for (program, expected_runs) in [(kubectl.args(["get", "--raw", "/api"]), 2), (ours.arg("status"), 1)] {
        let (output, runs) = case.run(program);
        let said = output.failed(1);
        assert_says(&said, "runs tokenrotor, which would run that plugin again to log in");
        assert_says(&said, "pass --context or --kubeconfig");
        assert_eq!(runs.lines().count(), expected_runs);
    }
}

#[test]
fn token_as_a_plugin_answers_in_the_version_asked_for_and_may_log_in_by_another_plugin() {
    let (lab, tunnel) = (Lab::new(), Tunnel::to(&SHARED.server.url));
    let _operator = lab.start_operator();
    lab.apply(json!({})).ready_at(1);
    let direct = Case::new(&lab, &tunnel);
    let case = direct
        .file("other", direct.user(plugin()).config.to_string())
        .file("plugin", printing(json!({"token": lab.operator_token})));
    for version in ["v1", "v1beta1"] {
        let effect = case.user(own_plugin(version, "--kubeconfig other")).works();
        assert_eq!(effect.user.unwrap(), lab.username(), "{version}");
    }
    for (request, refusal) in [(r#"{"apiVersion":"v9"}"#, "the unknown version \"v9\""), ("{", "is not JSON")]
    {
        let asking = direct.variable("KUBERNETES_EXEC_INFO", request);
        let (output, _) = asking.run(binary().args(["token", NAME, "-o", "exec-credential"]));
        assert_says(output.failed(1), refusal);
    }
}

#[test]
fn an_expired_id_token_is_refreshed() {
    let (lab, tunnel) = setup();
    let (own_url, token) = (Arc::new(OnceLock::<String>::new()), lab.operator_token.clone());
    let url = own_url.clone();
    // One answer serves for the discovery and for the refresh. The API server takes that id-token.
    let issuer = serve_https(
        &SHARED.authority,
        move |_| json!({"token_endpoint": url.get(), "access_token": "a", "id_token": token}),
    );
    own_url.set(issuer.clone()).unwrap();
    let oidc = |refresh_token: Option<&str>| {
        let expired = "e30.eyJleHAiOjF9.e30";
        let config = json!({"idp-issuer-url": issuer, "client-id": "cli", "id-token": expired, "refresh-token": refresh_token});
        json!({"auth-provider": {"name": "oidc", "config": config}})
    };
    let case = Case::new(&lab, &tunnel).variable("SSL_CERT_FILE", SHARED.file("ca.crt").to_str().unwrap());
    assert_eq!(case.user(oidc(Some("hunter2"))).works().user.unwrap(), lab.operator_user);
    case.user(oidc(None))
        .is_refused_by_both("your OIDC id-token could not be refreshed: run `kubectl auth whoami`");
}

#[test]
fn the_operator_runs_its_plugin_again_when_the_credential_expires() {
    let lab = Lab::new();
    let kubeconfig = lab.kubeconfig(&SHARED.server.url, Identity::Anonymous);
    let directory = tempfile::tempdir().unwrap();
    let mut config: Value = fs::read_to_string(&kubeconfig).unwrap().parse().unwrap();
    config["users"][0]["user"] = plugin();
    fs::write(&kubeconfig, config.to_string()).unwrap();
    // The second run gives the token that works.
    let [first, second] = [
        json!({"token": "wrong", "expirationTimestamp": "2000-01-01T00:00:00Z"}),
        json!({"token": lab.operator_token}),
    ]
    .map(printing);
    fs::write(directory.path().join("plugin"), format!("if [ -e runs ]; then {second}\nelse {first}\nfi"))
        .unwrap();

    let _operator = lab.start(lab.operator_command(kubeconfig).current_dir(&directory));
    lab.apply(json!({})).ready_at(1);
    assert_eq!(fs::read_to_string(directory.path().join("runs")).unwrap(), "ran\nran\n");
}

#[test]
fn a_printed_kubeconfig_reaches_the_server_as_ours_does_without_our_proxys_password() {
    let (lab, tunnel) = (Lab::new(), Tunnel::to(&SHARED.server.url));
    let _operator = lab.start_operator();
    lab.apply(json!({})).ready_at(1);
    let ours = Case::new(&lab, &tunnel)
        .cluster("certificate-authority-data", Value::Null)
        .cluster("insecure-skip-tls-verify", true)
        .cluster("proxy-url", format!("http://u:hunter2@{}", tunnel.address));
    let (output, _) = ours.run(binary().args(["token", NAME, "-o", "kubeconfig"]));
    assert_says(&output.stderr, "your proxy's user and password are left out");
    let printed = output.ok();
    assert!(tunnel.was_used() && !printed.contains("hunter2"));
    let effect = ours.file("config", printed).works();
    assert_eq!((effect.user.unwrap(), effect.used_the_proxy), (lab.username(), true));
}
