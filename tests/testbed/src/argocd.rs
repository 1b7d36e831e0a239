//! Cluster Secrets as `argocd cluster add` writes them.

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};

use crate::ControlPlane;

/// `entries` are the keys beside `config`.
pub fn cluster_secret(namespace: &str, name: &str, mut entries: Value, config: &Value) -> Value {
    entries["config"] = json!(config.to_string());
    let labels = json!({"argocd.argoproj.io/secret-type": "cluster"});
    let metadata = json!({"name": name, "namespace": namespace, "labels": labels});
    json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": entries})
}

/// A `config`.
pub fn with_token(remote: &ControlPlane, token: &str) -> Value {
    json!({"bearerToken": token, "tlsClientConfig": tls(remote)})
}

/// A `config` with the client certificate of a new administrator of the remote.
pub fn with_certificate(remote: &ControlPlane, user: &str) -> Value {
    remote
        .kubectl(&["create", "clusterrolebinding", user, "--clusterrole=cluster-admin", "--user", user], "")
        .ok();
    let (pair, mut tls) = (remote.authority.issue(user), tls(remote));
    tls["certData"] = json!(BASE64_STANDARD.encode(pair.certificate));
    tls["keyData"] = json!(BASE64_STANDARD.encode(pair.key));
    json!({"tlsClientConfig": tls})
}

fn tls(remote: &ControlPlane) -> Value {
    json!({"insecure": false, "caData": BASE64_STANDARD.encode(remote.authority.pem())})
}
