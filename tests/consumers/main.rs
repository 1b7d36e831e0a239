//! The real Argo CD, Prometheus and Vault use a remote cluster while their tokens rotate.
//! `make test-consumers` installs them, and runs this in a network namespace of its own.

mod argo_cd;
mod fleet;
mod import;
mod prometheus;
mod vault;

use std::{fs, net::TcpStream, path::Path, process::Command};

use serde_json::{Value, json};
use testbed::{
    ControlPlane, Process, admin_of_both, argocd, eventually, installation::Installation, lab::*, run,
    throughout,
};

use crate::{argo_cd::ArgoCd, prometheus::Prometheus};

const ROTATIONS: i64 = 3;
const CLUSTER_SECRET: &str = "cluster-prod";
const LEGACY_SECRET: &str = "argocd-manager-long-lived-token";
const ARGO_CD_AGENT: &str = "argocd";
const PROMETHEUS_AGENT: &str = "Prometheus/";

#[test]
fn argo_cd_and_prometheus_go_from_a_legacy_token_through_several_rotations_without_a_failure() {
    assert_only_loopback();
    let _turn = argo_cd::take_turn();
    let (installation, remote) = (Installation::kustomized("default"), ControlPlane::without_crd(&[]));
    let (hub, _operator) = (&installation.plane, installation.start_operator());
    let legacy_token = register_as_argo_cd_does(hub, &remote);
    let mut argo_cd = ArgoCd::start(hub, &[&remote]);
    argo_cd.sync();

    hub.kubectl(&["create", "namespace", prometheus::NAMESPACE], "").ok();
    create_account(&remote, "scraper", "system:monitoring");
    for command in [
        "cluster add prod --remote-context prod --allow-namespace argocd --allow-namespace monitoring",
        "create prod -n argocd --remote prod --remote-context prod --yes \
         --service-account kube-system/argocd-manager --secret cluster-prod --format ArgoCD",
        "create prod -n monitoring --remote prod --remote-context prod \
         --service-account kube-system/scraper --secret scraper-token",
    ] {
        tokenrotor(hub, &remote, command);
    }
    let prometheus = Prometheus::start(hub, &remote);
    let labs = [argo_cd::NAMESPACE, prometheus::NAMESPACE]
        .map(|namespace| Lab { namespace: namespace.to_owned(), ..installation.lab() });
    let rotations = labs.each_ref().map(|lab| lab.rotation("prod"));

    let is_rejected = |token: &str| remote.server.anonymous.bearer(token).knock() == 401;
    let mut outgoing = vec![legacy_token];
    for revision in 1..=ROTATIONS + 1 {
        // The grace period, which `finalize` ends, lasts until each consumer has used its new token.
        let [for_argo_cd, for_prometheus] = rotations
            .each_ref()
            .map(|rotation| rotation.ready_at(revision)["current"]["credentialID"].take());
        prometheus.update_mount();
        let has_used = |agent, verbs: &[&str], credential: &Value| {
            calls_from(&remote, agent).iter().any(|call| {
                call["user"]["extra"]["authentication.kubernetes.io/credential-id"][0] == *credential
                    && verbs.contains(&text(&call["verb"]))
            })
        };
        let have_switched = || {
            has_used(ARGO_CD_AGENT, &["patch"], &for_argo_cd)
                && has_used(PROMETHEUS_AGENT, &["get"], &for_prometheus)
        };
        throughout("both consumers to use their new tokens", have_switched, || argo_cd.sync());

        if revision == 1 {
            let retire = format!("legacy retire kube-system/{LEGACY_SECRET} --context prod --yes");
            tokenrotor(hub, &remote, &retire);
        } else {
            rotations.iter().for_each(|rotation| drop(rotation.request("finalize")));
        }
        let are_rejected = || outgoing.iter().all(|token| is_rejected(token));
        throughout("the outgoing tokens to be rejected", are_rejected, || argo_cd.sync());
        argo_cd.sync();

        let config: Value = labs[0].value(CLUSTER_SECRET, "config").unwrap().parse().unwrap();
        outgoing = vec![
            text(&config["bearerToken"]).to_owned(),
            labs[1].value(prometheus::SECRET, "token").unwrap(),
        ];
        if revision <= ROTATIONS {
            rotations.iter().for_each(|rotation| drop(rotation.request("rotate")));
        }
    }

    for rotation in &rotations {
        (1..=ROTATIONS).for_each(|revision| drop(rotation.outcome(revision, "Revoked")));
    }
    for (key, kept) in [("name", "production"), ("server", &remote.server.url), ("project", argo_cd::PROJECT)]
    {
        assert_eq!(labs[0].value(CLUSTER_SECRET, key).as_deref(), Some(kept));
    }
    eventually("Prometheus to have the remote's metrics", || prometheus.has_metrics().then_some(()));
    let [from_argo_cd, scrapes] = [ARGO_CD_AGENT, PROMETHEUS_AGENT].map(|agent| calls_from(&remote, agent));
    for call in from_argo_cd.iter().chain(&scrapes) {
        assert!(!matches!(call["responseStatus"]["code"].as_i64(), Some(401 | 403)), "refused: {call}");
    }
    println!("{} syncs and {} scrapes, through {ROTATIONS} rotations", argo_cd.syncs, scrapes.len());
}

/// Argo CD's controller serves its metrics on every interface, and has no flag to change that.
fn assert_only_loopback() {
    let interfaces = fs::read_to_string("/proc/net/dev").unwrap();
    let names: Vec<_> = interfaces.lines().filter_map(|line| Some(line.split_once(':')?.0.trim())).collect();
    assert_eq!(names, ["lo"], "run this test by make test-consumers");
}

/// Leaves what `argocd cluster add` leaves on both clusters, and returns the legacy token.
fn register_as_argo_cd_does(hub: &ControlPlane, remote: &ControlPlane) -> String {
    create_account(remote, "argocd-manager", "cluster-admin");
    let annotations = json!({"kubernetes.io/service-account.name": "argocd-manager"});
    let legacy = json!({
        "apiVersion": "v1",
        "kind": "Secret",
        "type": "kubernetes.io/service-account-token",
        "metadata": {"name": LEGACY_SECRET, "namespace": "kube-system", "annotations": annotations},
    });
    remote.admin.create(&legacy).ok();
    let _token_controller = remote.start_token_controller();
    let token =
        eventually("the legacy token", || remote.admin.secret_value("kube-system", LEGACY_SECRET, "token"));
    assert_eq!(claims(&token)["iss"], "kubernetes/serviceaccount");

    hub.kubectl(&["create", "namespace", argo_cd::NAMESPACE], "").ok();
    let entries = json!({"name": "production", "server": remote.server.url, "project": argo_cd::PROJECT});
    let secret = argocd::cluster_secret(
        argo_cd::NAMESPACE,
        CLUSTER_SECRET,
        entries,
        &argocd::with_token(remote, &token),
    );
    hub.admin.create(&secret).ok();
    token
}

fn create_account(remote: &ControlPlane, name: &str, role: &str) {
    remote.kubectl(&["create", "serviceaccount", name, "-n", "kube-system"], "").ok();
    let subject = format!("--serviceaccount=kube-system:{name}");
    remote.kubectl(&["create", "clusterrolebinding", name, "--clusterrole", role, &subject], "").ok();
}

/// As the administrator of both clusters, with the remote as the context `prod`.
#[track_caller]
fn tokenrotor(hub: &ControlPlane, remote: &ControlPlane, words: &str) {
    let kubeconfig = admin_of_both(hub, remote, "prod");
    assert_no_token(&run(binary().env("KUBECONFIG", kubeconfig).args(words.split_whitespace()), "").ok());
}

/// From the audit log. A rejected call has no user, so the user agent tells who made it.
fn calls_from(plane: &ControlPlane, agent: &str) -> Vec<Value> {
    let (log, needle) =
        (fs::read_to_string(&plane.server.audit_log).unwrap(), format!(r#""userAgent":"{agent}"#));
    let lines = log.split_inclusive('\n').filter(|line| line.ends_with('\n') && line.contains(&needle));
    lines.map(|line| line.parse().unwrap()).collect()
}

fn program(name: &str) -> Command {
    let directory = std::env::var_os("CONSUMER_TOOLS").expect("run this test by make test-consumers");
    Command::new(Path::new(&directory).join(name))
}

/// Fixed ports are free, since the network namespace is the test's own.
fn start_server(command: &mut Command, log: &Path, port: u16) -> Process {
    let mut server = Process::start(command, log);
    eventually(&format!("port {port} to open"), || {
        server.assert_running();
        TcpStream::connect(("127.0.0.1", port)).ok()
    });
    server
}
