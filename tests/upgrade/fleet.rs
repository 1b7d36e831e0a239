//! A hub with one version installed, and a remote that the same version has joined to it.

use serde_json::{Value, json};
use testbed::{ControlPlane, Output, path};

use crate::{
    installation::{Installation, NAMESPACE},
    lab::*,
    version::Version,
};

pub const CLUSTER: &str = "prod";
/// The rotation that feeds the hub's credential, and its target.
pub const RENEWAL: &str = "cluster-prod";
/// The remote rotation, and its target.
pub const REMOTE_ROTATION: &str = "app";
const REMOTE_TARGET: &str = "app-token";

/// A namespace on each side. Neither control plane is shared, since an operator serves every RemoteCluster.
pub struct Fleet<'a> {
    pub hub: Lab<'a>,
    pub remote: Lab<'a>,
    /// The operator's namespace on the hub.
    system: Lab<'a>,
}

impl<'a> Fleet<'a> {
    pub fn new(installation: &'a Installation, remote: &'a ControlPlane) -> Self {
        let remote = Lab::without_rights(remote);
        // A `*` stands for local rotations only, and the consent is for `create` to give.
        let no_consent = json!({"metadata": {"annotations": null}});
        remote.admin.patch(&remote.path("serviceaccounts", NAME), &no_consent).ok();
        let system = Lab { namespace: NAMESPACE.to_owned(), ..installation.lab() };
        Self { hub: installation.lab(), remote, system }
    }

    /// Adds the cluster and creates the remote rotation. The operator must be running.
    pub fn join(&self, version: Version, grace_period: &str) {
        let (namespace, account) = (&self.hub.namespace, format!("{}/{NAME}", self.remote.namespace));
        self.cli_on_both(version, &format!("cluster add {CLUSTER} --allow-namespace {namespace}"), "").ok();
        let flags = format!("--remote {CLUSTER} --service-account {account} --grace-period {grace_period}");
        self.cli_on_both(version, &format!("create {REMOTE_ROTATION} {flags}"), "").ok();
    }

    /// The command line as the administrator of the hub and of the remote.
    #[track_caller]
    pub fn cli_on_both(&self, version: Version, words: &str, stdin: &str) -> Output {
        version.cli(&self.hub, &format!("{words} {}", self.remote_flag()), stdin)
    }

    pub fn remote_flag(&self) -> String {
        format!("--remote-kubeconfig {}", self.remote.plane.admin_kubeconfig().display())
    }

    pub fn rotation(&self) -> Rotation<'_> {
        self.hub.rotation(REMOTE_ROTATION)
    }

    pub fn renewal(&self) -> Rotation<'_> {
        self.system.rotation(RENEWAL)
    }

    #[track_caller]
    pub fn token(&self) -> String {
        self.hub.value(REMOTE_TARGET, "token").expect("a delivered token")
    }

    #[track_caller]
    pub fn credential(&self) -> String {
        self.system.value(RENEWAL, "token").expect("a credential")
    }

    #[track_caller]
    pub fn cluster(&self) -> Value {
        let path = path("tokenrotor.dev/v1alpha1", "", "remoteclusters", CLUSTER);
        self.hub.admin.get(&path).expect("the RemoteCluster exists")
    }

    /// How many tokens the hub has asked the remote for, by the remote's audit log.
    pub fn mints(&self) -> usize {
        let user = format!("system:serviceaccount:tokenrotor-hubs:{}", text(&self.cluster()["spec"]["hub"]));
        let calls = self.remote.plane.server.calls_by(&user);
        calls.iter().filter(|call| call["objectRef"]["subresource"] == "token").count()
    }
}
