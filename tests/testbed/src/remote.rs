//! Joins a remote cluster to a hub object by object, without the command line.

use serde_json::{Value, json};

use crate::{Api, ControlPlane, path};

const HUBS: &str = "tokenrotor-hubs";
const GROUP: &str = "tokenrotor.dev/v1alpha1";

/// A RemoteCluster, and what the hub needs on both sides to use it.
///
/// An operator that serves its own `--credential-namespace` writes the status of every RemoteCluster that
/// it sees. A [`crate::hub::Hub`] keeps those of tests apart.
#[derive(Clone)]
pub struct Remote {
    /// The RemoteCluster's name, and also the hub's name on the remote.
    pub name: String,
    pub credential_namespace: String,
    /// The administrator of each side.
    pub hub: Api,
    pub admin: Api,
    user: String,
}

impl Remote {
    /// The credential is a plain token of the hub's account. The fields of `spec` replace the usual ones,
    /// which open the cluster to every namespace.
    pub fn join(
        hub: &ControlPlane,
        remote: &ControlPlane,
        name: &str,
        credential_namespace: &str,
        spec: &Value,
    ) -> Self {
        let this = Self {
            name: name.to_owned(),
            credential_namespace: credential_namespace.to_owned(),
            hub: hub.admin.clone(),
            admin: remote.admin.clone(),
            user: format!("system:serviceaccount:{HUBS}:{name}"),
        };
        ensure_namespace(&this.hub, credential_namespace);
        ensure_account(&this.admin, HUBS, name);
        this.record_hub_id(&cluster_id(&this.hub));
        this.grant(None, name, &json!([rule("namespaces", &["kube-system"], &["get"])]));
        this.grant(Some(HUBS), name, &json!([rule("serviceaccounts", &[name], &["get"])]));
        this.set_credential(&json!({"token": this.mint_credential()}));

        let mut whole = json!({
            "server": remote.server.url,
            "certificateAuthority": remote.authority.pem(),
            "credentialSecretName": this.credential_name(),
            "hub": name,
            "namespaces": ["*"],
        });
        whole.as_object_mut().unwrap().extend(spec.as_object().unwrap().clone());
        let metadata = json!({"name": name, "labels": {"credentials": credential_namespace}});
        let cluster =
            json!({"apiVersion": GROUP, "kind": "RemoteCluster", "metadata": metadata, "spec": whole});
        this.hub.create(&cluster).ok();
        this
    }

    /// Makes the remote ServiceAccount if need be, with the consent and the hub's rights for one rotation.
    /// Both arguments are a namespace and a name. Returns the spec of that rotation.
    pub fn admit(&self, (namespace, account): (&str, &str), rotation: (&str, &str)) -> Value {
        const CONSENT: &str = "tokenrotor.dev/rotations";
        ensure_account(&self.admin, namespace, account);
        let path = path("v1", namespace, "serviceaccounts", account);
        let before = self.admin.get(&path).unwrap()["metadata"]["annotations"][CONSENT].take();
        let entry = format!("{}/{}/{}", self.name, rotation.0, rotation.1);
        let consent = before.as_str().map_or(entry.clone(), |others| format!("{others},{entry}"));
        self.admin.patch(&path, &json!({"metadata": {"annotations": {CONSENT: consent}}})).ok();

        let [a, b] = ["a", "b"].map(|slot| self.marker_name(rotation, slot));
        let rules = json!([
            rule("serviceaccounts", &[account], &["get"]),
            rule("serviceaccounts/token", &[account], &["create"]),
            rule("secrets", &[&a, &b], &["get", "create", "patch", "delete"]),
        ]);
        self.grant(Some(namespace), &entry.replace('/', "."), &rules);
        json!({"serviceAccountName": account, "remote": {"cluster": self.name, "namespace": namespace}})
    }

    /// Creates the credential rotation, which has the name of the credential Secret.
    pub fn rotate_credential(&self, grace_period: &str) {
        let (namespace, name) = (&self.credential_namespace, self.credential_name());
        let owner = json!({"tokenrotor.dev/rotation": format!("{namespace}/{name}")});
        self.hub.patch(&self.credential_path(), &json!({"metadata": {"annotations": owner}})).ok();
        let mut spec = self.admit((HUBS, &self.name), (namespace, &name));
        (spec["secrets"], spec["gracePeriod"]) = (json!([{"name": name}]), json!(grace_period));
        let metadata = json!({"name": name, "namespace": namespace});
        self.hub
            .create(
                &json!({"apiVersion": GROUP, "kind": "TokenRotation", "metadata": metadata, "spec": spec}),
            )
            .ok();
    }

    /// Replaces the credential Secret with one that has these keys.
    pub fn set_credential(&self, data: &Value) {
        let metadata = json!({"name": self.credential_name(), "namespace": self.credential_namespace});
        let secret = json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": data});
        if self.hub.create(&secret).status == 409 {
            self.hub.call("PUT", &self.credential_path(), "application/json", &secret).ok();
        }
    }

    pub fn mint_credential(&self) -> String {
        self.admin.mint(HUBS, &self.name)
    }

    /// Says on the remote which hub the account belongs to.
    pub fn record_hub_id(&self, id: &str) {
        let patch = json!({"metadata": {"annotations": {"tokenrotor.dev/hub-id": id}}});
        self.admin.patch(&path("v1", HUBS, "serviceaccounts", &self.name), &patch).ok();
    }

    /// Who the hub is on the remote.
    pub fn username(&self) -> String {
        self.user.clone()
    }

    /// Grants this user what the hub is granted from now on, for a credential that comes from elsewhere.
    pub fn act_as(&mut self, user: &str) {
        self.user = user.to_owned();
        self.grant(
            None,
            &format!("{}-other", self.name),
            &json!([rule("namespaces", &["kube-system"], &["get"])]),
        );
    }

    pub fn marker_name(&self, (namespace, rotation): (&str, &str), slot: &str) -> String {
        format!("{}.{namespace}.{rotation}-slot-{slot}", self.name)
    }

    pub fn credential_name(&self) -> String {
        format!("cluster-{}", self.name)
    }

    pub fn credential_path(&self) -> String {
        path("v1", &self.credential_namespace, "secrets", &self.credential_name())
    }

    /// Of the RemoteCluster.
    pub fn path(&self) -> String {
        path(GROUP, "", "remoteclusters", &self.name)
    }

    pub fn change(&self, spec: &Value) {
        self.hub.patch(&self.path(), &json!({"spec": spec})).ok();
    }

    /// Waits for the RemoteCluster's `Ready` to have this reason, or without one to be true. Returns the
    /// status, which has no other condition.
    #[track_caller]
    pub fn await_reason(&self, reason: Option<&str>) -> Value {
        let mut cluster = Value::Null;
        let is_reached = crate::patiently(|| {
            cluster = self.hub.get(&self.path()).expect("the RemoteCluster exists");
            let ready = &cluster["status"]["conditions"][0];
            cluster["status"]["observedGeneration"] == cluster["metadata"]["generation"]
                && reason.map_or(ready["status"] == "True", |reason| ready["reason"] == reason)
        });
        assert!(is_reached, "waited in vain for {}: {}", reason.unwrap_or("Ready"), cluster["status"]);
        cluster["status"].take()
    }

    fn grant(&self, namespace: Option<&str>, name: &str, rules: &Value) {
        let (version, kind) = ("rbac.authorization.k8s.io/v1", namespace.map_or("ClusterRole", |_| "Role"));
        let metadata = json!({"name": name, "namespace": namespace});
        self.admin
            .create(&json!({"apiVersion": version, "kind": kind, "metadata": metadata, "rules": rules}))
            .ok();
        let binding = json!({
            "apiVersion": version,
            "kind": format!("{kind}Binding"),
            "metadata": metadata,
            "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": kind, "name": name},
            "subjects": [{"kind": "User", "name": self.username()}],
        });
        self.admin.create(&binding).ok();
    }
}

/// The UID of kube-system.
pub fn cluster_id(admin: &Api) -> String {
    let namespace = crate::eventually("kube-system", || admin.get("/api/v1/namespaces/kube-system"));
    namespace["metadata"]["uid"].as_str().unwrap().to_owned()
}

fn rule(resource: &str, names: &[&str], verbs: &[&str]) -> Value {
    json!({"apiGroups": [""], "resources": [resource], "resourceNames": names, "verbs": verbs})
}

fn ensure_namespace(admin: &Api, name: &str) {
    ensure(admin, "Namespace", &json!({"name": name}));
}

fn ensure_account(admin: &Api, namespace: &str, name: &str) {
    ensure_namespace(admin, namespace);
    ensure(admin, "ServiceAccount", &json!({"name": name, "namespace": namespace}));
}

fn ensure(admin: &Api, kind: &str, metadata: &Value) {
    let reply = admin.create(&json!({"apiVersion": "v1", "kind": kind, "metadata": metadata}));
    if reply.status != 409 {
        reply.ok();
    }
}
