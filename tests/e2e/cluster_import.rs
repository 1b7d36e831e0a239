//! `tokenrotor cluster import` without Argo CD. `tests/consumers` has Argo CD itself, and legacy tokens.

use serde_json::{Value, json};
use testbed::{ControlPlane, Output, Proxy, Remote, argocd};

use crate::{fleet::*, kubeconfigs::tunnel::Tunnel, lab::*};

/// Each Secret's name with its outcome, and all that was said of them.
fn outcomes(output: &Output) -> (Vec<String>, String) {
    let result: Value = output.stdout.parse().unwrap_or_else(|_| panic!("{}", output.stderr));
    let row = |it: &Value| format!("{} {}", text(&it["secret"]["name"]), text(&it["outcome"]));
    (items(&result["items"]).iter().map(row).collect(), result.to_string())
}

#[test]
fn import_goes_past_clusters_that_fail_and_a_second_run_finishes_what_the_first_left() {
    let (plane, remote) = (ControlPlane::start(&[]), ControlPlane::without_crd(&[]));
    let hub = Hub::install(&plane, &remote, "argocd");
    remote.make_admin("argocd", NAME);
    remote.kubectl(&["-n", "argocd", "create", "serviceaccount", "tenant"], "").ok();
    let dead = Proxy::start_https(&remote.server.anonymous, &remote.authority);
    dead.refuse_connections();
    let (url, ran) = (&remote.server.url, plane.file("ran"));
    let [admin, weak] =
        [NAME, "tenant"].map(|name| argocd::with_token(&remote, &remote.admin.mint("argocd", name)));
    let limited = json!({"name": "team", "server": format!("{url}?team=a"), "namespaces": "shop"});
    for (name, entries, config) in [
        ("dead", json!({"server": dead.url}), argocd::with_token(&remote, "static")),
        (
            "plugin",
            json!({"server": url}),
            json!({"execProviderConfig": {"command": "touch", "args": [ran]}}),
        ),
        ("prod", json!({"name": "admin@Prod", "server": url}), admin),
        ("stale", json!({"server": url}), argocd::with_token(&remote, "revoked")),
        ("team", limited, argocd::with_certificate(&remote, "founder")),
        ("weak", json!({"server": url}), weak),
    ] {
        plane.admin.create(&argocd::cluster_secret("argocd", name, entries, &config)).ok();
    }
    let config = |name| hub.tenant.value(name, "config").unwrap().parse::<Value>().unwrap();
    let import = |flags: &str, [prod, team]: [&str; 2]| {
        let output = hub.cli(&format!("cluster import -o json {flags}"));
        let (rows, said) = outcomes(&output);
        let expected =
            format!("dead Failed, plugin Skipped, prod {prod}, stale Failed, team {team}, weak Failed");
        assert_eq!((rows.join(", "), output.code), (expected, Some(1)), "{said}");
        said
    };
    let before = ["prod", "team"].map(config);

    let planned = import("--dry-run", ["Planned"; 2]);
    for expected in
        ["cannot reach", "(HTTP 401)", "is no administrator's", "every right in the namespaces shop"]
    {
        assert_says(&planned, expected);
    }
    assert_says(hub.cli("cluster import").failed(2), "pass --yes");
    assert!(list(&plane.admin, GROUP, "", "remoteclusters").is_empty());

    assert_says(import("--yes --timeout 1s", ["Failed"; 2]), "gave up after 1s");
    let _operator = hub.start_operator();
    assert_eq!(["prod", "team"].map(config), before);
    assert_says(import("--yes", ["Imported", "Failed"]), "cannot apply Role shop/");
    assert_eq!(config("team"), before[1]);
    remote.kubectl(&["create", "namespace", "shop"], "").ok();
    import("--yes", ["Rotating", "Imported"]);

    assert_eq!(names(&list(&plane.admin, GROUP, "", "remoteclusters")), ["admin-prod"]);
    assert_eq!(names(&list(&plane.admin, GROUP, "argocd", "tokenrotations")), ["admin-prod", "team"]);
    let [prod, team] = ["prod", "team"].map(|name| text(&config(name)["bearerToken"]).to_owned());
    assert_eq!(claims(&prod)["sub"], format!("system:serviceaccount:argocd:{NAME}"));
    assert!(prod != before[0]["bearerToken"] && hub.is_accepted(&prod));
    assert!(config("team")["tlsClientConfig"]["keyData"].is_null() && !ran.exists());
    let may_write = |namespace: &str| {
        let object = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"namespace": namespace, "name": "a"}});
        hub.on_remote(&team).create(&object).status
    };
    assert_eq!(["shop", "default"].map(may_write), [201, 403]);

    assert_says(hub.cli("cluster import -l tokenrotor.dev/role=target --retire").ok(), "Rotating");
    assert_says(hub.cli("cluster import -n default").failed(1), "name Argo CD's namespace with -n");
}

#[test]
fn import_goes_through_argo_cds_proxy_and_keeps_a_credential_that_was_made_by_hand() {
    let (plane, remote) = (ControlPlane::start(&[]), ControlPlane::without_crd(&[]));
    let hub = Hub::install(&plane, &REMOTE, "importer");
    let _operator = hub.start_operator();
    let closed = Proxy::start_https(&REMOTE.server.anonymous, &REMOTE.authority);
    closed.refuse_connections();
    let proxy = format!("http://{}", Tunnel::to(&REMOTE.server.url).address);
    let mut proxied = argocd::with_certificate(&REMOTE, "importer");
    proxied["proxyUrl"] = json!(proxy);
    let edge = Remote::join(&plane, &remote, "edge", SYSTEM, &json!({"hub": "other", "namespaces": ["ci"]}));
    edge.await_reason(None);
    let credential = || plane.admin.secret_value(SYSTEM, &edge.credential_name(), "token");
    let before = credential();
    for (name, server, config) in [
        ("far", &closed.url, proxied),
        ("known", &remote.server.url, argocd::with_certificate(&remote, "founder")),
    ] {
        plane
            .admin
            .create(&argocd::cluster_secret("importer", name, json!({"server": server}), &config))
            .ok();
    }

    let (rows, said) = outcomes(&hub.cli("cluster import --yes --hub importer -o json"));
    assert_eq!(rows, ["far Imported", "known Imported"], "{said}");
    let specs =
        Vec::from_iter(list(&plane.admin, GROUP, "", "remoteclusters").iter().map(|it| it["spec"].clone()));
    assert_eq!((&specs[0]["namespaces"], &specs[1]["proxyURL"]), (&json!(["ci", "importer"]), &json!(proxy)));
    let config = |name| hub.tenant.value(name, "config").unwrap().parse::<Value>().unwrap();
    assert!(config("far")["proxyUrl"] == proxy && hub.is_accepted(text(&config("far")["bearerToken"])));
    assert_eq!(remote.server.anonymous.bearer(text(&config("known")["bearerToken"])).knock(), 200);
    assert!(credential() == before);
}
