//! Vault's Kubernetes auth method reviews logins on a remote cluster, with a token that `sync` keeps current.

use std::fs;

use serde_json::json;
use testbed::{
    Api, ControlPlane, Identity, Process, eventually, installation::Installation, lab::*, repository,
    throughout,
};

use crate::{ROTATIONS, assert_only_loopback, create_account, program, start_server, tokenrotor};

const PORT: u16 = 8200;
const NAMESPACE: &str = "vault";

#[test]
fn vault_keeps_its_reviewers_token_through_several_rotations_without_a_failed_login() {
    assert_only_loopback();
    let (installation, remote) = (Installation::kustomized("default"), ControlPlane::without_crd(&[]));
    let (hub, _operator) = (&installation.plane, installation.start_operator());
    let lab = Lab { namespace: NAMESPACE.to_owned(), ..installation.lab() };
    hub.kubectl(&["create", "namespace", NAMESPACE], "").ok();
    create_account(&remote, "vault", "system:auth-delegator");
    for command in [
        "cluster add prod --remote-context prod --allow-namespace vault",
        "create prod -n vault --remote prod --remote-context prod --service-account kube-system/vault",
    ] {
        tokenrotor(hub, &remote, command);
    }
    // With no grace period, only the acknowledgement keeps the previous token alive.
    let rotation = lab.rotation("prod");
    let target = json!({"name": "prod-token", "awaitAck": true});
    rotation.change(json!({"gracePeriod": "0s", "secrets": [target]}));
    rotation.ready_at(1);

    let (address, root_token) = (format!("http://127.0.0.1:{PORT}"), unique("root"));
    let mut server = program("vault");
    server.args(["server", "-dev", "-dev-no-store-token"]).env("VAULT_DEV_ROOT_TOKEN_ID", &root_token);
    let _server = start_server(server.env("HOME", hub.file("")), &hub.file("vault.log"), PORT);
    let client = |identity| {
        Api::from_kubeconfig(
            &fs::read_to_string(hub.write_kubeconfig(&unique("vault"), &address, identity)).unwrap(),
        )
    };
    let vault = client(Identity::Token(&root_token));
    eventually("Vault to be unsealed", || {
        (vault.post("/v1/sys/auth/prod", &json!({"type": "kubernetes"})).status == 204).then_some(())
    });
    // This account may not review tokens, so Vault cannot make do with the token of the login.
    remote.kubectl(&["create", "serviceaccount", "shop", "-n", "default"], "").ok();
    let role = json!({"bound_service_account_names": "shop", "bound_service_account_namespaces": "default"});
    vault.post("/v1/auth/prod/role/shop", &role).ok();
    let login = json!({"role": "shop", "jwt": remote.admin.mint("default", "shop")});
    let log_in = || vault.post("/v1/auth/prod/login", &login);

    lab.kubectl(&["create", "serviceaccount", "fetcher"], "").ok();
    lab.kubectl(&["apply", "-f", "-"], &lab.cli("rbac --reader vault/fetcher vault/prod", "").ok()).ok();
    let fetcher = lab.kubeconfig(&hub.server.url, Identity::Token(&hub.admin.mint(NAMESPACE, "fetcher")));
    let mut shell = lab.with_programs("sh", fetcher);
    let script = format!("PATH=$PATH:$CONSUMER_TOOLS; exec {} --interval 1s", command_in_the_docs());
    shell.args(["-c", &script]).env("VAULT_ADDR", &address).env("VAULT_TOKEN", &root_token);
    let sync = Process::start(shell.env("HOME", hub.file("")), &hub.file("sync.log"));
    rotation.until("the first delivery", |status| status["targets"][0]["state"] == "Delivered");

    let mut logins = 0;
    for revision in 1..=ROTATIONS {
        rotation.request("rotate");
        let is_revoked = || retired(&rotation.status(), revision)["outcome"] == "Revoked";
        throughout("the previous token to be proven dead", is_revoked, || {
            let reply = log_in();
            assert_eq!(reply.status, 200, "{}\n{}", reply.body["errors"], sync.log());
            logins += 1;
        });
    }
    assert_no_token(&sync.log());
    println!("{logins} logins, through {ROTATIONS} rotations");

    // The control: the logins did depend on the token that `sync` delivered.
    drop(sync);
    rotation.ask("revoke", "Done");
    eventually("a login to fail", || (log_in().status == 403).then_some(()));
}

fn command_in_the_docs() -> String {
    let docs = fs::read_to_string(repository("docs/outside.md")).unwrap();
    let mut blocks = docs.split("```").filter_map(|block| block.strip_prefix("sh\n"));
    blocks.find(|block| block.contains("token_reviewer_jwt")).unwrap().trim().to_owned()
}
