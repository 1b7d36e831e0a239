//! The Secrets that Cluster API keeps for a workload cluster.

use serde_json::{Value, json};

use crate::{ControlPlane, Identity, lab::unique};

pub const NAMESPACE: &str = "clusters";

/// `<cluster>-kubeconfig`.
pub fn kubeconfig_secret(cluster: &str, kubeconfig: &Value) -> Value {
    secret(cluster, "kubeconfig", &serde_saphyr::to_string(kubeconfig).unwrap())
}

/// Its other Secrets have the same label, and some the same key.
pub fn secret(cluster: &str, purpose: &str, value: &str) -> Value {
    let labels = json!({"cluster.x-k8s.io/cluster-name": cluster});
    json!({
        "apiVersion": "v1",
        "kind": "Secret",
        "type": "cluster.x-k8s.io/secret",
        "metadata": {"name": format!("{cluster}-{purpose}"), "namespace": NAMESPACE, "labels": labels},
        "stringData": {"value": value},
    })
}

/// A kubeconfig with the client certificate of a new administrator.
pub fn with_certificate(remote: &ControlPlane) -> Value {
    let user = unique("kubernetes-admin");
    remote
        .kubectl(&["create", "clusterrolebinding", &user, "--clusterrole=cluster-admin", "--user", &user], "")
        .ok();
    read(&remote.write_kubeconfig(
        &user,
        &remote.server.url,
        Identity::Certificate(&remote.authority.issue(&user)),
    ))
}

/// A kubeconfig with this token.
pub fn with_token(remote: &ControlPlane, token: &str) -> Value {
    read(&remote.write_kubeconfig(&unique("user"), &remote.server.url, Identity::Token(token)))
}

/// A kubeconfig with the admin's static token, which passes a [`crate::Proxy`] at `url`.
pub fn at(remote: &ControlPlane, url: &str) -> Value {
    let mut kubeconfig = read(&remote.admin_kubeconfig());
    kubeconfig["clusters"][0]["cluster"]["server"] = json!(url);
    kubeconfig
}

fn read(file: &std::path::Path) -> Value {
    std::fs::read_to_string(file).unwrap().parse().unwrap()
}
