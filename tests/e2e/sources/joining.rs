//! Clusters join when their Secret appears, and come back after the hub is rebuilt.

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};
use testbed::{Action, ControlPlane, Proxy, cluster_api, eventually, path};

use super::*;

#[test]
fn a_secret_that_appears_gives_argo_cd_a_token_and_no_kubeconfig_runs_or_reads_anything() {
    let plane = ControlPlane::start(&[]);
    let hub = Declared::apply(&plane, &REMOTE, "joiner");
    let operator = hub.start_operator();
    assert_message(&hub.source().reports("Warning", "NoClusters"), "has no Secret <cluster>-kubeconfig");

    // Each of these would be noticed if it were followed.
    let (witness, trace) =
        (Proxy::start_https(&REMOTE.server.anonymous, &REMOTE.authority), plane.file("ran"));
    let called = std::sync::Arc::new(std::sync::OnceLock::new());
    let noted = called.clone();
    witness.set_rule(move |_| {
        _ = noted.set(());
        Action::Forward
    });
    let file = hub.write_file("content");
    let refused = [
        (
            "user",
            "exec",
            json!({"apiVersion": "client.authentication.k8s.io/v1", "command": "touch", "args": [trace]}),
        ),
        ("user", "auth-provider", json!({"name": "oidc"})),
        ("user", "tokenFile", json!(file)),
        ("user", "client-key", json!(file)),
        ("cluster", "certificate-authority", json!(REMOTE.file("ca.crt"))),
        ("cluster", "proxy-url", json!(witness.url)),
        ("cluster", "insecure-skip-tls-verify", json!(true)),
    ];
    for (part, setting, value) in &refused {
        let mut kubeconfig = cluster_api::at(&REMOTE, &witness.url);
        kubeconfig[format!("{part}s")][0][part][setting] = value.clone();
        hub.put(&setting.to_lowercase(), &kubeconfig);
    }
    plane.admin.create(&cluster_api::secret("prod", "bootstrap", "#cloud-config")).ok();
    let kubeconfig = cluster_api::with_certificate(&REMOTE);
    let mut secret = cluster_api::kubeconfig_secret("prod", &kubeconfig);
    secret["metadata"]["labels"]["env"] = json!("staging");
    plane.admin.create(&secret).ok();

    let first = hub.working_token("prod", &REMOTE);
    assert_eq!(hub.tenant.secret("cluster-prod").unwrap()["metadata"]["labels"]["env"], "staging");
    for (_, setting, _) in &refused {
        assert_message(
            &hub.await_failure(&setting.to_lowercase(), "InvalidKubeconfig"),
            &format!("with {setting},"),
        );
    }
    hub.source().until("the counts", |status| status["clusters"] == 8 && status["ready"] == 1);
    assert!(called.get().is_none() && !trace.exists());
    assert_says(hub.cli("cluster list --check").stdout, "ClusterSource main: InvalidKubeconfig");
    assert_says(
        hub.cli(&format!("preflight -f {}", hub.file)).stdout,
        "Secret clusters/exec-kubeconfig has a kubeconfig with exec",
    );
    refused.iter().for_each(|(_, setting, _)| hub.delete_secret(&setting.to_lowercase()));
    hub.await_ready(1);
    hub.await_no_first_token();

    let mut stored = operator.0.log();
    for (api, resource) in [
        ("v1", "secrets"),
        ("v1", "events"),
        (GROUP, "remoteclusters"),
        (GROUP, "clustersources"),
        (GROUP, "tokenrotations"),
    ] {
        for object in list(&plane.admin, api, "", resource)
            .iter()
            .filter(|it| it["metadata"]["name"] != "prod-kubeconfig")
        {
            let data = object["data"].as_object().into_iter().flatten();
            stored.extend(
                data.map(|(_, it)| String::from_utf8(BASE64_STANDARD.decode(text(it)).unwrap()).unwrap()),
            );
            stored += &object.to_string();
        }
    }
    for field in ["client-key-data", "client-certificate-data"] {
        let encoded = text(&kubeconfig["users"][0]["user"][field]);
        let pem = String::from_utf8(BASE64_STANDARD.decode(encoded).unwrap()).unwrap();
        assert!(
            !stored.contains(encoded) && !stored.contains(pem.lines().nth_back(2).unwrap()),
            "{field} was kept"
        );
    }

    // A second Secret for the same cluster, and a name that a person has taken.
    hub.put("twin", &kubeconfig);
    assert_message(&hub.await_failure("twin", "AlreadyJoined"), "already added as prod");
    let spec = json!({"server": witness.url, "credentialSecretName": "none", "hub": "joiner"});
    let own =
        json!({"apiVersion": GROUP, "kind": "RemoteCluster", "metadata": {"name": "twin"}, "spec": spec});
    plane.admin.create(&own).ok();
    hub.await_failure("twin", "NameTaken");
    assert_eq!(hub.remote_cluster("twin").unwrap()["spec"], spec);

    // `cluster add` keeps the source's names on the remote, and `cluster remove` would be undone.
    hub.add("").ok();
    hub.cli("rotate --set argocd --yes").ok();
    assert!(hub.working_token("prod", &REMOTE) != first && hub.is_accepted(&first));
    assert_says(
        hub.cli("cluster remove prod --yes").failed(1),
        "first delete Secret clusters/prod-kubeconfig",
    );
    hub.delete_secret("prod");
    hub.cli_on_both("cluster remove prod --yes").ok();
    assert!(!hub.is_accepted(&first) && hub.markers().is_empty());
    let bindings = list(&REMOTE.admin, RBAC, "", "clusterrolebindings");
    assert!(!names(&bindings).iter().any(|name| name.starts_with("tokenrotor-hub:joiner")));
}

#[test]
fn a_provisioned_cluster_joins_with_the_hubs_own_token_and_one_command_brings_a_rebuilt_hub_back() {
    let (plane, rebuilt, edge) =
        (ControlPlane::start(&[]), ControlPlane::start(&[]), ControlPlane::without_crd(&[]));
    let hub = Declared::apply(&plane, &REMOTE, "reborn");
    edge.kubectl(&["create", "namespace", "reborn-access"], "").ok();
    edge.kubectl(&["apply", "--server-side", "-f", "-"], &hub.rbac("--on-remote")).ok();
    let own_token = edge.admin.mint(HUBS, "reborn");
    let kubeconfigs = [
        ("edge", cluster_api::with_token(&edge, &own_token)),
        ("prod", cluster_api::with_certificate(&REMOTE)),
    ];
    let clusters = [("edge", &edge), ("prod", &*REMOTE)];
    let operator = hub.start_operator();
    kubeconfigs.iter().for_each(|(name, kubeconfig)| hub.put(name, kubeconfig));
    let in_use = clusters.map(|(name, remote)| hub.working_token(name, remote));
    hub.await_ready(2);
    assert_ne!(plane.admin.secret_value(SYSTEM, "cluster-edge", "token").unwrap(), own_token);
    drop(operator);

    let hub = Declared::apply(&rebuilt, &REMOTE, "reborn");
    let _operator = hub.start_operator();
    for (name, kubeconfig) in &kubeconfigs {
        hub.put(name, kubeconfig);
        assert_message(&hub.await_failure(name, "HubChanged"), "cluster adopt --all");
        assert_eq!(hub.remote_cluster(name), None);
    }
    let (_, runbook) =
        include_str!("../../../docs/recovery.md").split_once("## A fleet with sources\n").unwrap();
    let adopted = hub.run_script(runbook.split("```").nth(1).unwrap().trim_start_matches("sh")).ok();
    assert_says(adopted, "2 of 2 clusters back");

    for ((name, remote), old) in clusters.iter().zip(&in_use) {
        assert_ne!(
            hub.argo_cds_config(name).unwrap()["bearerToken"],
            *old,
            "the command has waited for the new token"
        );
        let status = hub
            .rotation(&format!("argocd-{name}"))
            .until("grace", |it| it["previous"]["graceEndsAt"].is_string());
        assert_eq!(status["previous"]["credentialID"], format!("JTI={}", text(&claims(old)["jti"])));
        let marker = &claims(old)["kubernetes.io"]["secret"];
        let stored = remote.admin.get(&path("v1", "reborn-access", "secrets", text(&marker["name"])));
        assert_eq!(stored.unwrap()["metadata"]["uid"], marker["uid"]);
        assert_eq!(list_secrets(remote, old), 200);
        hub.working_token(name, remote);
    }
    hub.await_ready(2);
    let again: Value = hub.cli("cluster adopt --all -o json").ok().parse().unwrap();
    assert!(
        items(&again["clusters"]).iter().all(|it| it["rotationsWithUnknownMarkers"] == json!([])),
        "{again}"
    );

    // The hub can change nothing on a provisioned cluster, and says so.
    hub.source().change(json!({"grants": []}));
    assert_message(
        &hub.await_failure("edge", "GrantNotRemoved"),
        "take reborn/reborn/argocd off ServiceAccount",
    );
    eventually("the namespace to go", || {
        hub.remote_cluster("edge").unwrap()["spec"]["namespaces"].is_null().then_some(())
    });
}
