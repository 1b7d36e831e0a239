//! What the commands and the metrics show of several clusters.

use std::{fs, os::unix::fs::PermissionsExt};

use serde_json::{Value, json};
use testbed::{
    Action, eventually,
    hub::{HUB, Hub, REMOTE},
    run,
};

use crate::{lab::*, scrape::Endpoints};

#[test]
fn a_cluster_that_is_down_is_named_once_and_fails_the_checks() {
    let hub = Hub::default();
    let (lab, operator, front) = (&hub.lab, hub.start_operator(&["--check-interval=1s"]), hub.front());
    let (edge, prod) = (hub.join(json!({"server": front.url})), hub.join(json!({})));
    let rotations =
        [(&edge, "a"), (&edge, "b"), (&prod, "c")].map(|(at, name)| hub.apply(at, name, json!({})));
    for rotation in &rotations {
        rotation.ready_at(1);
    }
    // Through the proxy, `cluster list` sees only this test's clusters.
    let admin = lab.cluster_admin(&hub.proxy.url);
    let cli = |words: &str| lab.cli_as(&admin, words, "");
    assert!(
        cli("status --check")
            .ok()
            .ends_with("3 rotations: 3 ready, none needs a person. 2 remote clusters.\n")
    );
    cli("status a --check").ok();
    cli("cluster list --check").ok();
    let table = lab.kubectl(&["get", "trot", "c"], "").ok();
    assert!(table.contains("CLUSTER") && table.contains(&prod.name), "{table}");

    lab.kubectl(&["label", "trot", "a", "tokenrotor.dev/set=argocd"], "").ok();
    let labels = format!(
        r#"rotation_namespace="{}",rotation="a",cluster="{}",set="argocd""#,
        lab.namespace, edge.name
    );
    Endpoints::of(lab, &operator).await_value(&format!("rotation_info{{{labels}}}"), 1.0);

    front.set_rule(|_| Action::Disconnect);
    for rotation in &rotations[..2] {
        rotation.reports("Ready", "Unreachable");
    }
    let shown = cli("status").ok();
    assert!(
        shown.lines().nth(3).is_some_and(|row| row.starts_with("c ") && row.ends_with(&prod.name)),
        "{shown}"
    );
    assert_eq!(shown.matches(&front.url).count(), 1, "{shown}");
    assert_says(&shown, &format!("cluster {}, with 2 rotations: cannot reach", edge.name));
    assert_says(&shown, "1 ready, 2 need a person. 2 remote clusters: 1 cannot be used.");
    for words in ["status --check -o json", "status a --check -o json", "cluster list --check -o json"] {
        let checked = cli(words);
        assert!(checked.code == Some(1) && checked.stdout.parse::<Value>().is_ok(), "{words}");
        assert_says(&checked.stderr, &edge.name);
    }
    cli(&format!("status --check --remote {}", prod.name)).ok();

    let report = |cluster: &str| {
        run(binary().args(["report", "--log=-", "-ojson", "--remote", cluster]), operator.0.log())
    };
    let elsewhere = create_namespace(&REMOTE.admin);
    lab.apply_named("d", prod.admit((&elsewhere, "app"), (&lab.namespace, "d"))).ready_at(1);
    let accounts = eventually("the record", || {
        let tokens = report(&prod.name).ok().parse::<Value>().unwrap()["tokens"].take();
        let account = |token: &Value| json!([token["rotation"], token["serviceAccountNamespace"]]);
        Some(Vec::from_iter(items(&tokens).iter().map(account))).filter(|all| all.len() > 1)
    });
    assert_eq!(accounts, [json!(["c", lab.namespace]), json!(["d", elsewhere])]);
    assert_says(report("typo").failed(1), "the log has no record of the cluster typo");
}

#[test]
fn legacy_tokens_are_listed_once_for_each_cluster_of_a_kubeconfig_and_a_dead_cluster_is_unknown() {
    let (lab, directory) = (Lab::without_rights(&HUB), tempfile::tempdir().unwrap());
    let namespace = &lab.namespace;
    REMOTE.kubectl(&["create", "namespace", namespace], "").ok();
    let metadata = json!({"annotations": {"kubernetes.io/service-account.name": NAME}});
    let legacy = json!({"type": "kubernetes.io/service-account-token", "metadata": metadata});
    for (plane, name) in [(&*HUB, "near"), (&*REMOTE, "far")] {
        plane.admin.create(&lab.object("v1", "Secret", name, legacy.clone())).ok();
    }
    let dead = testbed::Proxy::start_https(&REMOTE.server.anonymous, &REMOTE.authority);
    dead.refuse_connections();

    let [hub, remote] = [&*HUB, &*REMOTE]
        .map(|plane| fs::read_to_string(plane.admin_kubeconfig()).unwrap().parse::<Value>().unwrap());
    let plugin = directory.path().join("login");
    let credential = json!({"status": {"token": remote["users"][0]["user"]["token"]}});
    fs::write(&plugin, format!("#!/bin/sh\necho '{credential}'\n")).unwrap();
    fs::set_permissions(&plugin, fs::Permissions::from_mode(0o700)).unwrap();
    let context = |name, cluster, user| json!({"name": name, "context": {"cluster": cluster, "user": user}});
    let kubeconfig = json!({
        "current-context": "expired",
        "contexts": [
            context("hub", "hub", "hub"), context("hub-again", "hub", "hub"), context("gone", "dead", "hub"),
            context("expired", "remote", "stale"), context("prod", "remote", "plugin"), context("torn", "absent", "hub"),
        ],
        "clusters": [
            {"name": "hub", "cluster": hub["clusters"][0]["cluster"]},
            {"name": "remote", "cluster": remote["clusters"][0]["cluster"]},
            {"name": "dead", "cluster": {"server": dead.url}},
        ],
        "users": [
            {"name": "hub", "user": hub["users"][0]["user"]},
            {"name": "stale", "user": {"token": "stale"}},
            {"name": "plugin", "user": {"exec": {"apiVersion": "client.authentication.k8s.io/v1", "command": plugin}}},
        ],
    });
    let list = |flags: &[&str]| {
        let mut command = binary();
        command.args(["legacy", "list", "--all-contexts", "--kubeconfig=/dev/stdin", "-n", namespace]);
        run(command.args(flags), kubeconfig.to_string())
    };

    let shown = list(&[]);
    let rows =
        shown.stdout.lines().take(5).map(|row| Vec::from_iter(row.split_whitespace().take(2)).join(" "));
    let (near, far) = (format!("hub {namespace}/near"), format!("prod {namespace}/far"));
    assert_eq!(Vec::from_iter(rows), ["CLUSTER SECRET", "gone unknown", &near, &far, "torn unknown"]);
    assert_says(
        &shown.stdout,
        &format!("2 legacy tokens in the namespace {namespace} on 2 clusters, with 2 more unknown"),
    );
    assert_says(shown.failed(1), "gone is unknown: ");

    let listed: Value = list(&["-o", "json"]).stdout.parse().unwrap();
    assert!(listed[0]["tokens"].is_null() && text(&listed[0]["error"]).contains(&dead.url), "{listed}");
    assert_eq!((&listed[2]["context"], &listed[2]["tokens"][0]["name"]), (&json!("prod"), &json!("far")));
    assert_says(list(&["--context=hub"]).failed(2), "and not both");
}
