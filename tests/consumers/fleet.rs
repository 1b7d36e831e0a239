//! The example's two objects bring two clusters to the real Argo CD, and nobody runs a command on the hub.

use serde_json::{Value, json};
use testbed::{ControlPlane, cluster_api, eventually, installation::Installation, lab::*, run, throughout};

use crate::{
    ARGO_CD_AGENT,
    argo_cd::{self, ArgoCd},
    assert_only_loopback, calls_from,
};

#[test]
fn argo_cd_syncs_to_clusters_that_joined_by_declaration_while_their_tokens_rotate() {
    assert_only_loopback();
    let _turn = argo_cd::take_turn();
    let installation = Installation::kustomized("default");
    let (hub, _operator) = (&installation.plane, installation.start_operator());
    for namespace in [argo_cd::NAMESPACE, cluster_api::NAMESPACE] {
        hub.kubectl(&["create", "namespace", namespace], "").ok();
    }
    let manifest = include_str!("../../examples/fleet.yaml");
    hub.kubectl(&["apply", "-f", "-"], manifest).ok();

    let [prod, edge] = [(); 2].map(|()| ControlPlane::without_crd(&[]));
    let bundle = run(binary().args(["rbac", "--on-remote", "-f", "-"]), manifest).ok();
    edge.kubectl(&["apply", "--server-side", "-f", "-"], &bundle).ok();
    let of_the_hub = cluster_api::with_token(&edge, &edge.admin.mint("tokenrotor-hubs", "ops"));
    for (name, kubeconfig) in [("prod", cluster_api::with_certificate(&prod)), ("edge", of_the_hub)] {
        hub.admin.create(&cluster_api::kubeconfig_secret(name, &kubeconfig)).ok();
    }
    let lab = Lab { namespace: argo_cd::NAMESPACE.to_owned(), ..installation.lab() };
    let clusters = [("prod", &prod), ("edge", &edge)];
    let token = |name: &str| {
        let config: Value = lab.value(&format!("cluster-{name}"), "config")?.parse().ok()?;
        Some(text(&config["bearerToken"]).to_owned())
    };
    let first = clusters.map(|(name, _)| eventually("a first token", || token(name)));
    let mut argo_cd = ArgoCd::start(hub, &[&prod, &edge]);
    argo_cd.allow_every_destination();
    argo_cd.sync();

    let set = lab.set("argocd");
    set.change(json!({"template": {"rotateEvery": "40s", "gracePeriod": "20s"}}));
    let are_rejected = || {
        clusters.iter().zip(&first).all(|((_, it), token)| it.server.anonymous.bearer(token).knock() == 401)
    };
    throughout("the first tokens to be rejected", are_rejected, || argo_cd.sync());
    argo_cd.sync();
    for call in clusters.iter().flat_map(|(_, remote)| calls_from(remote, ARGO_CD_AGENT)) {
        assert!(!matches!(call["responseStatus"]["code"].as_i64(), Some(401 | 403)), "refused: {call}");
    }
    println!("{} syncs to each of two clusters that joined by declaration", argo_cd.syncs);
}
