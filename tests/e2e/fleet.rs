//! A hub and a remote, as a user of `tokenrotor cluster` and `tokenrotor create` has them.

use std::{path::PathBuf, sync::LazyLock};

use serde_json::{Value, json};
use testbed::{Api, ControlPlane, Identity, Output, Proxy, eventually, path};

use crate::lab::*;

pub const SYSTEM: &str = "tokenrotor-system";
pub const HUBS: &str = "tokenrotor-hubs";
pub const GROUP: &str = "tokenrotor.dev/v1alpha1";
/// The credential rotation of the cluster `prod`, and its Secret.
pub const RENEWAL: &str = "cluster-prod";
pub const CONSENT: &str = "tokenrotor.dev/rotations";

/// Shared by hubs with different names. Its own account keeps the policy there while they come and go.
pub static REMOTE: LazyLock<ControlPlane> = LazyLock::new(|| {
    let plane = ControlPlane::start(&[]);
    plane.kubectl(&["create", "namespace", HUBS], "").ok();
    plane.kubectl(&["-n", HUBS, "create", "serviceaccount", "resident"], "").ok();
    plane
});

pub struct Hub<'a> {
    /// Not a shared one, since an operator writes the status of every RemoteCluster that it sees.
    pub plane: &'a ControlPlane,
    pub remote: &'a ControlPlane,
    /// Its name on the remote, and that of the namespace with the test's objects in both clusters.
    pub name: String,
    pub tenant: Lab<'a>,
    system: Lab<'a>,
}

impl<'a> Hub<'a> {
    /// With the least-privilege install, so that the operator has only what the commands grant.
    pub fn install(plane: &'a ControlPlane, remote: &'a ControlPlane, name: &str) -> Self {
        let manifests = ["manifests", "--image=localhost/tokenrotor:dev", "--profile=least-privilege"];
        plane.kubectl(&["apply", "-f", "-"], &testbed::run(binary().args(manifests), "").ok()).ok();
        plane.kubectl(&["create", "namespace", name], "").ok();
        // A clone finds these there.
        remote.admin.create(&json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}}));
        let account = json!({"namespace": name, "name": NAME});
        remote.admin.create(&json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": account}));
        Self::of(plane, remote, name)
    }

    /// One that is installed already.
    pub fn of(plane: &'a ControlPlane, remote: &'a ControlPlane, name: &str) -> Self {
        let [tenant, system] = [name, SYSTEM].map(|namespace| Lab {
            plane,
            admin: &plane.admin,
            namespace: namespace.to_owned(),
            operator_user: format!("system:serviceaccount:{SYSTEM}:tokenrotor"),
            operator_token: plane.admin.mint(SYSTEM, "tokenrotor"),
        });
        Self { plane, remote, name: name.to_owned(), tenant, system }
    }

    pub fn start_operator(&self) -> Operator {
        self.start_operator_with(&[])
    }

    pub fn start_operator_with(&self, flags: &[&str]) -> Operator {
        let kubeconfig =
            self.system.kubeconfig(&self.plane.server.url, Identity::Token(&self.system.operator_token));
        let mut command = binary();
        command.args(["run", "--listen=127.0.0.1:0", "--log-format=json", "--kubeconfig"]).arg(kubeconfig);
        self.system.start(command.args(flags))
    }

    /// The command line as the hub's admin, in the test's namespace. `words` are separated by spaces.
    #[track_caller]
    pub fn cli(&self, words: &str) -> Output {
        let mut command = binary();
        command.env("KUBECONFIG", self.plane.admin_kubeconfig()).env("RUST_LOG", "trace");
        let namespace = if words.contains(" -n ") { vec![] } else { vec!["-n", &self.name] };
        let output = testbed::run(command.args(namespace).args(words.split_whitespace()), "");
        assert_no_token(&format!("{}{}", output.stdout, output.stderr));
        output
    }

    /// As the remote's admin too.
    #[track_caller]
    pub fn cli_on_both(&self, words: &str) -> Output {
        self.cli(&format!("{words} --remote-kubeconfig {}", self.remote.admin_kubeconfig().display()))
    }

    /// Adds the remote as `prod`.
    #[track_caller]
    pub fn add(&self, flags: &str) -> Output {
        self.cli_on_both(&format!("cluster add prod --hub {0} --allow-namespace {0} {flags}", self.name))
    }

    /// Adds the remote as `prod`, at an address where the operator's calls can be broken.
    #[track_caller]
    pub fn add_behind_a_gateway(&self) -> Proxy {
        let gateway = Proxy::start_https(&self.remote.server.anonymous, &self.remote.authority);
        self.add(&format!("--server {}", gateway.url)).ok();
        gateway
    }

    /// Runs a shell script as the admin of both clusters. The remote's context is `prod`.
    pub fn run_script(&self, script: &str) -> Output {
        let kubeconfig = testbed::admin_of_both(self.plane, self.remote, "prod");
        testbed::run(self.tenant.with_programs("sh", kubeconfig).args(["-ec", script]), "")
    }

    /// Creates a rotation for the test's ServiceAccount on the remote.
    #[track_caller]
    pub fn create(&self, name: &str, flags: &str) -> Output {
        self.cli_on_both(&format!("create {name} --remote prod --service-account {NAME} {flags}"))
    }

    pub fn rotation(&self, name: &str) -> Rotation<'_> {
        self.tenant.rotation(name)
    }

    pub fn renewal(&self) -> Rotation<'_> {
        self.system.rotation(RENEWAL)
    }

    #[track_caller]
    pub fn token(&self, rotation: &str) -> String {
        self.plane.admin.secret_value(&self.name, &format!("{rotation}-token"), "token").expect("a token")
    }

    #[track_caller]
    pub fn credential(&self) -> String {
        self.plane.admin.secret_value(SYSTEM, RENEWAL, "token").expect("a credential")
    }

    pub fn cluster(&self) -> Option<Value> {
        self.plane.admin.get(&path(GROUP, "", "remoteclusters", "prod"))
    }

    #[track_caller]
    pub fn await_cluster(&self, reason: &str) -> Value {
        eventually(&format!("the cluster to say {reason}"), || {
            let cluster = self.cluster()?;
            Some(condition(&cluster["status"], "Ready").clone()).filter(|ready| ready["reason"] == reason)
        })
    }

    pub fn on_remote(&self, token: &str) -> Api {
        self.remote.server.anonymous.bearer(token)
    }

    #[track_caller]
    pub fn is_accepted(&self, token: &str) -> bool {
        let status = self.on_remote(token).knock();
        assert!(matches!(status, 200 | 401), "the remote answered {status}");
        status == 200
    }

    /// This hub's Secrets on the remote, in every namespace.
    pub fn markers(&self) -> Vec<Value> {
        let prefix = format!("{}.", self.name);
        let mut secrets = list(&self.remote.admin, "v1", "", "secrets");
        secrets.retain(|secret| text(&secret["metadata"]["name"]).starts_with(&prefix));
        secrets
    }

    pub fn account_path(&self) -> String {
        path("v1", &self.name, "serviceaccounts", NAME)
    }

    pub fn consent(&self) -> Value {
        self.remote.admin.get(&self.account_path()).unwrap()["metadata"]["annotations"][CONSENT].take()
    }

    pub fn set_consent(&self, list: &str) {
        self.remote
            .admin
            .patch(&self.account_path(), &json!({"metadata": {"annotations": {CONSENT: list}}}))
            .ok();
    }

    pub fn write_file(&self, content: &str) -> PathBuf {
        let file = self.plane.file(&unique("file"));
        std::fs::write(&file, content).unwrap();
        file
    }
}

pub fn list(api: &Api, api_version: &str, namespace: &str, resource: &str) -> Vec<Value> {
    items(&api.get(&path(api_version, namespace, resource, "")).unwrap()["items"]).to_vec()
}

pub fn names(objects: &[Value]) -> Vec<&str> {
    objects.iter().map(|object| text(&object["metadata"]["name"])).collect()
}

/// Runs each kubectl command that a message or an output holds, to the end of its line.
#[track_caller]
pub fn run_printed_kubectl(plane: &ControlPlane, printed: &str) {
    let commands: Vec<_> = printed.lines().filter_map(|line| Some(line.split_once("kubectl ")?.1)).collect();
    assert!(!commands.is_empty(), "no kubectl command is in: {printed}");
    for command in commands {
        plane.kubectl(&command.split(' ').collect::<Vec<_>>(), "").ok();
    }
}

/// Writes a Secret as a hub's operator does. `rest` replaces the fields of a marker.
pub fn apply_secret(api: &Api, namespace: &str, name: &str, rest: &Value) -> testbed::Reply {
    let mut secret = json!({"apiVersion": "v1", "kind": "Secret", "immutable": true});
    secret.as_object_mut().unwrap().extend(rest.as_object().unwrap().clone());
    secret["metadata"]["name"] = json!(name);
    let path = path("v1", namespace, "secrets", name) + "?fieldManager=test&force=true";
    api.call("PATCH", &path, "application/apply-patch+yaml", &secret)
}

pub fn mint_bound(api: &Api, namespace: &str, account: &str, secret: Option<&str>) -> testbed::Reply {
    let bound = secret.map(|name| json!({"apiVersion": "v1", "kind": "Secret", "name": name}));
    api.post(
        &(path("v1", namespace, "serviceaccounts", account) + "/token"),
        &json!({"spec": {"boundObjectRef": bound}}),
    )
}
