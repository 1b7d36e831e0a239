//! Clusters behind a proxy or a gateway, callers who are not the remote's administrator, and clusters that are
//! gone for good.

use std::path::PathBuf;

use serde_json::{Value, json};
use testbed::{Action, ControlPlane, Identity, Proxy, eventually, path};

use crate::{fleet::*, kubeconfigs::tunnel::Tunnel, lab::*};

/// The remote administrator's kubeconfig, with other settings for the cluster.
fn admin_kubeconfig_with(hub: &Hub<'_>, settings: Value) -> PathBuf {
    let mut config: Value =
        serde_json::from_slice(&std::fs::read(REMOTE.admin_kubeconfig()).unwrap()).unwrap();
    config["clusters"][0]["cluster"].as_object_mut().unwrap().extend(settings.as_object().unwrap().clone());
    hub.write_file(&config.to_string())
}

#[test]
fn a_cluster_that_only_a_proxy_reaches_is_joined_and_once_destroyed_and_deleted_is_forgotten() {
    let plane = ControlPlane::start(&[]);
    let hub = Hub::install(&plane, &REMOTE, "proxied");
    let operator = hub.start_operator();
    let closed = Proxy::start_https(&REMOTE.server.anonymous, &REMOTE.authority);
    closed.refuse_connections();
    let [own, http, socks] = [(); 3].map(|()| Tunnel::to(&REMOTE.server.url));
    let (http_url, socks_url) = (format!("http://{}", http.address), format!("socks5://{}", socks.address));
    let own_url = format!("http://me:hunter2@{}", own.address);
    let kubeconfig = admin_kubeconfig_with(&hub, json!({"server": closed.url, "proxy-url": own_url}));
    let cli = |words: &str| {
        let output = hub.cli(&format!("{words} --remote-kubeconfig {}", kubeconfig.display()));
        assert!(!format!("{}{}", output.stdout, output.stderr).contains("hunter2"));
        output
    };
    let add = |flags: &str| cli(&format!("cluster add prod --hub proxied --allow-namespace proxied {flags}"));
    let cluster_path = path(GROUP, "", "remoteclusters", "prod");
    let change = |spec: Value| plane.admin.patch(&cluster_path, &json!({"spec": spec}));

    assert_says(add("").failed(1), "pass --proxy-url");
    assert_says(add(&format!("--proxy-url {own_url}")).failed(2), "without a user, a password or a path");
    add(&format!("--proxy-url {http_url}")).ok();
    cli(&format!("create app --remote prod --service-account {NAME} --format Kubeconfig")).ok();
    assert!(http.was_used());
    let refused = change(json!({"proxyURL": own_url}));
    assert!(refused.status == 422 && !refused.body.to_string().contains("hunter2"), "{}", refused.body);

    // Consumers take the hub's route, and follow when it changes.
    let delivered = || hub.tenant.value("app-token", "kubeconfig").unwrap();
    let its_proxy = || delivered().parse::<Value>().unwrap()["clusters"][0]["cluster"]["proxy-url"].take();
    assert_eq!(its_proxy(), http_url);
    add(&format!("--proxy-url {socks_url}")).ok();
    eventually("the new proxy in the target", || (its_proxy() == socks_url).then_some(()));
    let file = hub.write_file(&delivered());
    let whoami = REMOTE.kubectl(&["--kubeconfig", file.to_str().unwrap(), "auth", "whoami"], "").ok();
    assert_says(whoami, "system:serviceaccount:proxied:deployer");
    assert!(socks.was_used());

    let dead_proxy = closed.url.replace("https", "http");
    change(json!({"proxyURL": dead_proxy, "forgetAfter": "1s"})).ok();
    assert_message(&hub.await_cluster("Unreachable"), &format!("the proxy {dead_proxy} gives no connection"));
    plane.admin.delete(&cluster_path).ok();
    // A proxy that is down says nothing of its cluster.
    let checks = || operator.0.log().matches(r#""path":"/api/v1/namespaces/kube-system""#).count();
    let before = checks();
    eventually("more checks", || (checks() > before + 8).then_some(()));
    assert_eq!(hub.cluster().unwrap()["status"]["unreachableFor"], Value::Null);
    change(json!({"proxyURL": format!("http://{}", Tunnel::to(&closed.url).address)})).ok();
    eventually("the cluster to be forgotten", || hub.cluster().is_none().then_some(()));
    assert!(list(&plane.admin, GROUP, "", "tokenrotations").is_empty());
    assert_eq!(names(&list(&plane.admin, "v1", "", "secrets")), [""; 0]);
    for rotation in ["app", RENEWAL] {
        let is_its_end = |record: &&Value| {
            record["event"] == "retired"
                && record["rotation"] == rotation
                && record["cause"] == "RotationDeleted"
        };
        let outcome = || operator.records().iter().rfind(is_its_end).map(|record| record["outcome"].clone());
        assert_eq!(eventually("the token's record", outcome), "Unconfirmed");
    }
    assert!(!operator.0.log().contains("hunter2"));
}

#[test]
fn a_gateway_that_refuses_service_accounts_is_named_and_a_namespaces_admin_can_create_a_rotation() {
    let plane = ControlPlane::start(&[]);
    let hub = Hub::install(&plane, &REMOTE, "gated");
    let _operator = hub.start_operator();
    let gateway = Proxy::start_https(&REMOTE.server.anonymous, &REMOTE.authority);
    gateway.set_rule(|call| match call.bearer().map(claims) {
        Some(claims) if claims["sub"].is_string() => Action::fail(401, "Unauthorized"),
        _ => Action::Forward,
    });
    let gated = admin_kubeconfig_with(&hub, json!({"server": gateway.url}));
    let add = format!(
        "cluster add prod --hub gated --allow-namespace gated --remote-kubeconfig {}",
        gated.display()
    );

    let refusal = hub.cli(&add).failed(1);
    assert_says(&refusal, &format!("{} refuses a valid token of the hub's ServiceAccount", gateway.url));
    assert!(refusal.contains("pass --server") && !refusal.contains("run this again"), "{refusal}");
    assert!(hub.cluster().is_none() && hub.markers().is_empty());
    hub.cli(&format!("{add} --server {}", REMOTE.server.url)).ok();

    for words in [
        "create serviceaccount owner",
        "create role owner --verb=* --resource=serviceaccounts,serviceaccounts/token,secrets,roles,rolebindings",
        "create rolebinding owner --role=owner --serviceaccount=gated:owner",
    ] {
        REMOTE.kubectl(&Vec::from_iter(["-n", "gated"].into_iter().chain(words.split(' '))), "").ok();
    }
    let token = REMOTE.admin.mint("gated", "owner");
    let owners = REMOTE.write_kubeconfig("gated-owner", &REMOTE.server.url, Identity::Token(&token));
    let as_owner = |words: &str| hub.cli(&format!("{words} --remote-kubeconfig {}", owners.display()));
    as_owner(&format!("create app --remote prod --service-account {NAME}")).ok();
    assert!(hub.is_accepted(&hub.token("app")));

    // A look at a token needs the ID itself, and the error says how to get that right.
    let error = as_owner("status app").failed(1);
    for command in error.split('`').filter(|part| part.starts_with("kubectl")) {
        run_printed_kubectl(&REMOTE, &command.replace('\'', ""));
    }
    eventually("the new right", || as_owner("status app").stdout.contains("Ready:").then_some(()));
}

#[test]
fn a_deleted_cluster_is_forgotten_only_while_the_others_answer_and_a_restart_keeps_the_count() {
    let hub = testbed::hub::Hub::default();
    let (front, witness_front) = (hub.front(), hub.front());
    let doomed = hub.join(json!({"server": front.url, "forgetAfter": "1h"}));
    let witness = hub.join(json!({"server": witness_front.url, "forgetAfter": "1s"}));
    let start = || hub.start_operator(&["--check-interval=1s"]);
    let operator = start();
    let [rotation, kept] =
        [(&doomed, "doomed"), (&witness, "kept")].map(|(at, name)| hub.apply(at, name, json!({})));
    for rotation in [&rotation, &kept] {
        rotation.ready_at(1);
    }
    for front in [&front, &witness_front] {
        front.set_rule(|_| Action::Disconnect);
    }
    hub.lab.plane.kubectl(&["delete", "remotecluster", &doomed.name, "--wait=false"], "").ok();
    doomed.await_reason(Some("Unreachable"));
    drop(operator);
    let nearly = json!({"status": {"unreachableFor": "59m59s"}});
    hub.lab.admin.patch(&format!("{}/status", doomed.path()), &nearly).ok();

    let (knocks, counted) = std::sync::mpsc::channel();
    front.set_rule(move |call| {
        if call.is("GET", "/kube-system") {
            _ = knocks.send(());
        }
        Action::Disconnect
    });
    let _operator = start();
    let mut checks = 0;
    eventually("checks for longer than the last second", || {
        checks += counted.try_iter().count();
        (checks >= 5).then_some(())
    });
    assert!(rotation.get().unwrap()["metadata"]["deletionTimestamp"].is_null());

    witness_front.clear_rule();
    eventually("the RemoteCluster to go", || hub.lab.admin.get(&doomed.path()).is_none().then_some(()));
    assert!(rotation.get().is_none() && kept.get().unwrap()["metadata"]["deletionTimestamp"].is_null());
    assert_message(&hub.lab.await_event("DeletedWithoutProof"), "revision 1");
}
