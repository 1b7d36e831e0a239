//! One test's share of a hub and of a remote cluster.

use std::sync::LazyLock;

use serde_json::{Value, json};

use crate::{
    ControlPlane, Proxy, Remote,
    control_plane::Port,
    lab::{Lab, Operator, Rotation, items, text, unique},
    path,
};

/// Apart from the labs' shared control plane, whose operators see every RemoteCluster.
pub static HUB: LazyLock<ControlPlane> = LazyLock::new(|| ControlPlane::start(&[]));
/// It has its own CA and signing key, and no CRD.
pub static REMOTE: LazyLock<ControlPlane> = LazyLock::new(|| ControlPlane::without_crd(&[]));

/// The lab's namespace holds the credentials. On the remote, the ServiceAccounts are in one of the same name.
pub struct Hub<'a> {
    pub lab: Lab<'a>,
    /// Between the operator and its own cluster. It shows only this test's RemoteClusters.
    pub proxy: Proxy,
}

impl Default for Hub<'static> {
    fn default() -> Self {
        Self::on(&HUB)
    }
}

impl<'a> Hub<'a> {
    pub fn on(plane: &'a ControlPlane) -> Self {
        let (lab, proxy) = (Lab::without_rights(plane), Proxy::start(&plane.server.anonymous));
        lab.grant_everything();
        proxy.show_only_clusters(&format!("labelSelector=credentials={}", lab.namespace));
        Self { lab, proxy }
    }

    pub fn start_operator(&self, flags: &[&str]) -> Operator {
        let Lab { plane, namespace, .. } = &self.lab;
        let own = ["--public-server", &plane.server.url, "--credential-namespace", namespace];
        self.lab.start_operator_at(&self.proxy.url, &[&own, flags].concat())
    }

    /// Joins [`REMOTE`] under a new name.
    pub fn join(&self, spec: Value) -> Remote {
        Remote::join(self.lab.plane, &REMOTE, &unique("far"), &self.lab.namespace, &spec)
    }

    /// An address for [`REMOTE`] at which calls can be broken.
    pub fn front(&self) -> Proxy {
        Proxy::start_https(&REMOTE.server.anonymous, &REMOTE.authority)
    }

    /// A remote rotation, of a ServiceAccount with the same name.
    pub fn apply(&self, remote: &Remote, name: &str, mut spec: Value) -> Rotation<'_> {
        let key = (self.lab.namespace.as_str(), name);
        spec.as_object_mut().unwrap().extend(remote.admit(key, key).as_object().unwrap().clone());
        self.lab.apply_named(name, spec)
    }

    #[track_caller]
    pub fn remote_accepts(&self, token: &str) -> bool {
        match REMOTE.server.anonymous.bearer(token).knock() {
            200 => true,
            401 => false,
            status => panic!("the remote answered {status}"),
        }
    }

    /// The names of this hub's Secrets on the remote, none of which may hold anything.
    pub fn markers(&self, remote: &Remote) -> Vec<String> {
        let list = remote.admin.get(&path("v1", "", "secrets", "")).unwrap();
        let name = |secret: &Value| text(&secret["metadata"]["name"]).to_owned();
        let own = items(&list["items"])
            .iter()
            .filter(|secret| name(secret).starts_with(&format!("{}.", remote.name)));
        own.inspect(|secret| assert!(secret["data"].is_null())).map(name).collect()
    }

    /// How many of the hub's calls so far have changed or minted something on the remote.
    pub fn remote_writes(&self, remote: &Remote) -> usize {
        let is_write =
            |call: &&Value| call["verb"] != "get" && !text(&call["requestURI"]).contains("reviews?");
        REMOTE.server.calls_by(&remote.username()).iter().filter(is_write).count()
    }
}

/// A control plane whose issuer's keys anyone can fetch, and the issuer's URL.
pub fn start_with_public_issuer() -> (ControlPlane, String) {
    let port = Port::reserve();
    let url = format!("https://127.0.0.1:{}", port.number);
    let flags = [
        format!("--service-account-issuer={url}"),
        format!("--service-account-jwks-uri={url}/openid/v1/jwks"),
    ];
    let plane = ControlPlane::start_on(port, &flags.each_ref().map(String::as_str));
    let binding = json!({
        "apiVersion": "rbac.authorization.k8s.io/v1",
        "kind": "ClusterRoleBinding",
        "metadata": {"name": "public-issuer"},
        "roleRef": {"kind": "ClusterRole", "name": "system:service-account-issuer-discovery"},
        "subjects": [{"kind": "Group", "name": "system:unauthenticated"}],
    });
    plane.admin.create(&binding).ok();
    (plane, url)
}
