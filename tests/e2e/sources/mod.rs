//! ClusterSources, under the least-privilege install with only the grants that `tokenrotor rbac` prints.

mod grants;
mod joining;
mod mending;
mod safety;

use std::ops::Deref;

use serde_json::{Value, json};
use testbed::{ControlPlane, cluster_api, eventually, path};

use crate::{fleet::*, lab::*};

/// Shortens every pause, so that a test does not wait a minute for the next look.
const EAGER: [&str; 1] = ["--check-interval=2s"];

/// A hub with the two objects of the example.
struct Declared<'a> {
    hub: Hub<'a>,
    file: String,
}

impl<'a> Deref for Declared<'a> {
    type Target = Hub<'a>;

    fn deref(&self) -> &Hub<'a> {
        &self.hub
    }
}

impl<'a> Declared<'a> {
    /// `name` is that of the hub on the remotes, of the set's namespace, and of its ServiceAccount's namespace.
    fn apply(plane: &'a ControlPlane, remote: &'a ControlPlane, name: &str) -> Self {
        let manifest = include_str!("../../../examples/fleet.yaml")
            .replace("hub: ops", &format!("hub: {name}"))
            .replace("kube-system", &format!("{name}-access"))
            .replace("set: argocd/", &format!("set: {name}/"))
            .replace("namespace: argocd", &format!("namespace: {name}"));
        let hub = Hub::install(plane, remote, name);
        let file = hub.write_file(&manifest).display().to_string();
        plane.kubectl(&["create", "namespace", cluster_api::NAMESPACE], "").ok();
        let this = Self { hub, file };
        plane.kubectl(&["apply", "-f", "-"], &this.rbac("")).ok();
        plane.kubectl(&["apply", "-f", &this.file], "").ok();
        this
    }

    /// With no cluster to ask.
    fn rbac(&self, flags: &str) -> String {
        let mut command = binary();
        command
            .env("KUBECONFIG", "/nonexistent")
            .args(["rbac", "-f", &self.file])
            .args(flags.split_whitespace());
        testbed::run(&mut command, "").ok()
    }

    /// It is changed and waited on like a rotation.
    fn source(&self) -> Rotation<'_> {
        Rotation { admin: &self.plane.admin, path: path(GROUP, "", "clustersources", "main") }
    }

    fn put(&self, cluster: &str, kubeconfig: &Value) {
        let secret = cluster_api::kubeconfig_secret(cluster, kubeconfig);
        if self.plane.admin.create(&secret).status == 409 {
            self.plane.admin.patch(&secret_path(cluster), &json!({"stringData": secret["stringData"]})).ok();
        }
    }

    fn delete_secret(&self, cluster: &str) {
        self.plane.admin.delete(&secret_path(cluster)).ok();
    }

    fn remote_cluster(&self, name: &str) -> Option<Value> {
        self.plane.admin.get(&path(GROUP, "", "remoteclusters", name))
    }

    fn argo_cds_config(&self, cluster: &str) -> Option<Value> {
        self.tenant.value(&format!("cluster-{cluster}"), "config")?.parse().ok()
    }

    /// Waits until Argo CD's Secret has a token that is an administrator of `remote`.
    #[track_caller]
    fn working_token(&self, cluster: &str, remote: &ControlPlane) -> String {
        let mut token = String::new();
        let works = testbed::patiently(|| {
            token = self
                .argo_cds_config(cluster)
                .map(|it| text(&it["bearerToken"]).to_owned())
                .unwrap_or_default();
            !token.is_empty() && list_secrets(remote, &token) == 200
        });
        assert!(works, "Argo CD has no working token for {cluster}: {}", self.source().status());
        token
    }

    #[track_caller]
    fn await_ready(&self, clusters: i64) {
        self.source().until("every cluster to be ready", |status| {
            (&status["clusters"], &status["ready"]) == (&json!(clusters), &json!(clusters))
                && condition(status, "Ready")["status"] == "True"
        });
    }

    #[track_caller]
    fn await_failure(&self, cluster: &str, reason: &str) -> Value {
        let find = |status: &Value| {
            items(&status["failures"])
                .iter()
                .find(|it| it["cluster"] == cluster && it["reason"] == reason)
                .cloned()
        };
        find(&self.source().until(reason, |status| find(status).is_some())).unwrap()
    }

    fn account_on_remote(&self) -> String {
        path("v1", &format!("{}-access", self.name), "serviceaccounts", "argocd-manager")
    }

    /// The UIDs of the hub's markers on the remote.
    fn marker_uids(&self) -> Vec<Value> {
        self.markers().iter().map(|marker| marker["metadata"]["uid"].clone()).collect()
    }

    fn await_no_first_token(&self) {
        let is_first = |name: &&str| name.ends_with(".first-token");
        eventually("the first token to be revoked", || {
            (!names(&self.markers()).iter().any(is_first)).then_some(())
        });
    }
}

fn secret_path(cluster: &str) -> String {
    path("v1", cluster_api::NAMESPACE, "secrets", &format!("{cluster}-kubeconfig"))
}

fn list_secrets(remote: &ControlPlane, token: &str) -> u16 {
    let api = remote.server.anonymous.bearer(token);
    api.call("GET", "/api/v1/namespaces/default/secrets", "application/json", &Value::Null).status
}
