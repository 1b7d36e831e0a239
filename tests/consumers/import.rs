//! `tokenrotor cluster import`, while Argo CD syncs to the clusters that it imports.

use std::thread;

use serde_json::{Value, json};
use testbed::{ControlPlane, Output, argocd, installation::Installation, lab::*, path, run, throughout};

use crate::{
    ARGO_CD_AGENT, CLUSTER_SECRET, LEGACY_SECRET,
    argo_cd::{self, ArgoCd, NAMESPACE, PROJECT},
    assert_only_loopback, calls_from, register_as_argo_cd_does,
};

#[test]
fn import_takes_argo_cd_from_a_legacy_token_and_a_client_certificate_to_rotating_tokens_with_no_failed_sync()
{
    assert_only_loopback();
    let _turn = argo_cd::take_turn();
    let installation = Installation::kustomized("default");
    let (hub, _operator) = (&installation.plane, installation.start_operator());
    let [prod, edge] = [(); 2].map(|()| ControlPlane::without_crd(&[]));
    let legacy_token = register_as_argo_cd_does(hub, &prod);
    let again = json!({"name": "team", "server": format!("{}?team=a", prod.server.url)});
    let limited =
        json!({"name": "admin@edge", "server": edge.server.url, "project": PROJECT, "namespaces": "default"});
    for (name, entries, config) in [
        ("cluster-team", again, argocd::with_token(&prod, &legacy_token)),
        ("cluster-edge", limited, argocd::with_certificate(&edge, "kubernetes-admin")),
    ] {
        hub.admin.create(&argocd::cluster_secret(NAMESPACE, name, entries, &config)).ok();
    }
    hub.kubectl(&["-n", NAMESPACE, "label", "secret", "cluster-team", "later=true"], "").ok();
    let mut argo_cd = ArgoCd::start(hub, &[&prod, &edge]);
    argo_cd.sync();
    let legacy_status = || prod.server.anonymous.bearer(&legacy_token).knock();

    let first = import_while_syncing(hub, &mut argo_cd, "-l !later").failed(1);
    assert_says(&first, "it was not retired: the hub still has it in Secret argocd/cluster-team");
    assert_says(&first, "client certificate in Secret argocd/cluster-edge. It stays valid");
    assert_eq!(legacy_status(), 200);

    let second: Value = import_while_syncing(hub, &mut argo_cd, "-o json").ok().parse().unwrap();
    let rows = items(&second["items"]).iter().map(|it| {
        json!([
            it["secret"]["name"],
            it["outcome"],
            it["cluster"],
            it["rotation"]["name"],
            it["retirement"]["outcome"]
        ])
    });
    let expected = [
        json!(["cluster-edge", "Rotating", "admin-edge", "admin-edge", null]),
        json!([CLUSTER_SECRET, "Rotating", "production", "production", "Revoked"]),
        json!(["cluster-team", "Imported", "production", "team", "Revoked"]),
    ];
    assert_eq!(Vec::from_iter(rows), expected);
    assert_eq!(legacy_status(), 401);
    assert_eq!(
        prod.admin.get(&path("v1", "kube-system", "secrets", LEGACY_SECRET)).unwrap()["type"],
        "Opaque"
    );

    let lab = Lab { namespace: NAMESPACE.to_owned(), ..installation.lab() };
    let rotations = [(&prod, lab.rotation("production")), (&edge, lab.rotation("admin-edge"))];
    rotations.iter().for_each(|(_, rotation)| drop(rotation.request("rotate")));
    for (remote, rotation) in &rotations {
        let credential = rotation.ready_at(2)["current"]["credentialID"].take();
        let has_written = |call: &Value| {
            call["verb"] == "patch"
                && call["user"]["extra"]["authentication.kubernetes.io/credential-id"][0] == credential
        };
        let has_switched = || calls_from(remote, ARGO_CD_AGENT).iter().any(has_written);
        throughout("Argo CD to use the second token", has_switched, || argo_cd.sync());
    }
    for call in [&prod, &edge].into_iter().flat_map(|remote| calls_from(remote, ARGO_CD_AGENT)) {
        assert!(!matches!(call["responseStatus"]["code"].as_i64(), Some(401 | 403)), "refused: {call}");
    }
    let again = import_while_syncing(hub, &mut argo_cd, "").ok();
    assert!(again.matches("Rotating").count() == 3 && !again.contains("legacy"), "{again}");
    println!("{} syncs to each of two clusters, through their import", argo_cd.syncs);
}

/// With a kubeconfig for the hub alone. The command's own timeouts end the loop.
fn import_while_syncing(hub: &ControlPlane, argo_cd: &mut ArgoCd<'_>, flags: &str) -> Output {
    let mut command = binary();
    command.env("KUBECONFIG", hub.admin_kubeconfig()).args(["cluster", "import", "-n", NAMESPACE]);
    command.args(["--retire", "--retire-after=10s", "--yes"]).args(flags.split_whitespace());
    let output = thread::scope(|scope| {
        let import = scope.spawn(|| run(&mut command, ""));
        while !import.is_finished() {
            argo_cd.sync();
        }
        import.join().unwrap()
    });
    argo_cd.sync();
    assert_no_token(&format!("{}{}", output.stdout, output.stderr));
    output
}
