//! One test's namespace, operator and rotation.

mod json;
mod operator;
mod preflight;
mod rotation;
mod secrets;
mod users;

use std::{
    ffi::OsStr,
    path::{Path, PathBuf},
    process::Command,
    sync::{
        LazyLock,
        atomic::{AtomicU32, Ordering},
    },
};

use serde_json::{Value, json};

pub use self::{json::*, operator::*, rotation::*};
use crate::{Api, ControlPlane, Identity, Output, Process, Proxy, eventually, path};

/// The name of the lab's rotation and of its ServiceAccount.
pub const NAME: &str = "deployer";
pub const TARGET: &str = "deployer-token";
pub const LEDGER: &str = "deployer-ledger";
pub const RBAC: &str = "rbac.authorization.k8s.io/v1";

pub static SHARED: LazyLock<ControlPlane> = LazyLock::new(|| ControlPlane::start(&[]));

static SERIAL: AtomicU32 = AtomicU32::new(0);

pub fn unique(prefix: &str) -> String {
    format!("{prefix}-{}", SERIAL.fetch_add(1, Ordering::Relaxed))
}

pub struct Lab<'a> {
    pub plane: &'a ControlPlane,
    pub admin: &'a Api,
    pub namespace: String,
    /// The user that this lab's operators run as. It has no rights until it is granted some.
    pub operator_user: String,
    pub operator_token: String,
}

impl Lab<'static> {
    /// On the shared control plane, with an operator identity that may do everything it could need.
    #[expect(clippy::new_without_default, reason = "it creates a namespace, which no default should")]
    pub fn new() -> Self {
        let lab = Lab::without_rights(&SHARED);
        lab.grant_everything();
        lab
    }
}

impl<'a> Lab<'a> {
    /// A namespace with a ServiceAccount that consents.
    pub fn without_rights(plane: &'a ControlPlane) -> Self {
        let (admin, namespace) = (&plane.admin, create_namespace(&plane.admin));
        let account = json!({"name": "operator", "namespace": namespace});
        admin.create(&json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": account})).ok();
        let operator_user = format!("system:serviceaccount:{namespace}:operator");
        let lab = Self {
            plane,
            admin,
            operator_token: admin.mint(&namespace, "operator"),
            operator_user,
            namespace,
        };
        lab.create_account();
        lab
    }

    pub fn create_account(&self) {
        let consent = json!({"tokenrotor.dev/rotations": "*"});
        self.create("v1", "ServiceAccount", NAME, json!({"metadata": {"annotations": consent}}));
    }

    pub fn grant_everything(&self) {
        self.grant(None, &json!([{"apiGroups": ["*"], "resources": ["*"], "verbs": ["*"]}]));
    }

    /// Grants the operator these rules in a namespace or everywhere, and returns the role's path.
    pub fn grant(&self, namespace: Option<&str>, rules: &Value) -> String {
        let (name, kind) = (unique("operator"), if namespace.is_some() { "Role" } else { "ClusterRole" });
        let metadata = json!({"name": name, "namespace": namespace});
        self.admin
            .create(&json!({"apiVersion": RBAC, "kind": kind, "metadata": metadata, "rules": rules}))
            .ok();
        let binding = json!({
            "apiVersion": RBAC,
            "kind": format!("{kind}Binding"),
            "metadata": metadata,
            "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": kind, "name": name},
            "subjects": [{"kind": "User", "name": self.operator_user}],
        });
        self.admin.create(&binding).ok();
        path(RBAC, namespace.unwrap_or_default(), &format!("{}s", kind.to_lowercase()), &name)
    }

    /// All that the lab's rotation needs, by name: no list or watch of Secrets or ServiceAccounts.
    pub fn named_rules(secret_verbs: &[&str]) -> Value {
        let secrets = ["deployer-slot-a", "deployer-slot-b", LEDGER, TARGET];
        json!([
            {"apiGroups": ["tokenrotor.dev"], "resources": ["tokenrotations", "tokenrotations/status"], "verbs": ["list", "watch", "patch"]},
            {"apiGroups": ["events.k8s.io"], "resources": ["events"], "verbs": ["create"]},
            {"apiGroups": [""], "resources": ["serviceaccounts"], "resourceNames": [NAME], "verbs": ["get"]},
            {"apiGroups": [""], "resources": ["serviceaccounts/token"], "resourceNames": [NAME], "verbs": ["create"]},
            {"apiGroups": [""], "resources": ["secrets"], "resourceNames": secrets, "verbs": secret_verbs},
        ])
    }

    pub fn start_operator(&self) -> Operator {
        self.start_operator_at(&self.plane.server.url, &[])
    }

    pub fn proxy(&self) -> Proxy {
        Proxy::start(&self.plane.server.anonymous)
    }

    /// An operator whose every call passes the returned proxy.
    pub fn start_proxied_operator(&self) -> (Operator, Proxy) {
        let proxy = self.proxy();
        (self.start_operator_at(&proxy.url, &["--public-server", &self.plane.server.url]), proxy)
    }

    pub fn start_operator_at(&self, url: &str, flags: &[&str]) -> Operator {
        self.start_operator_with(self.kubeconfig(url, Identity::Token(&self.operator_token)), flags)
    }

    pub fn start_operator_with(&self, kubeconfig: PathBuf, flags: &[&str]) -> Operator {
        self.start(self.operator_command(kubeconfig).args(flags))
    }

    pub fn operator_command(&self, kubeconfig: PathBuf) -> Command {
        let mut command = binary();
        command
            .args([
                "run",
                "--listen=127.0.0.1:0",
                "--log-format=json",
                "--namespace",
                &self.namespace,
                "--kubeconfig",
            ])
            .arg(kubeconfig);
        command
    }

    pub fn start(&self, command: &mut Command) -> Operator {
        Operator(Process::start(command.env("RUST_LOG", "trace"), &self.plane.file(&unique("operator.log"))))
    }

    pub fn kubeconfig(&self, url: &str, identity: Identity<'_>) -> PathBuf {
        self.plane.write_kubeconfig(&unique("user"), url, identity)
    }

    /// As the admin, in the lab's namespace.
    pub fn kubectl(&self, args: &[&str], stdin: &str) -> Output {
        self.plane.kubectl(&[&["--namespace", &self.namespace], args].concat(), stdin)
    }

    /// The command line as the admin, in the lab's namespace. `words` are separated by spaces.
    #[track_caller]
    pub fn cli(&self, words: &str, stdin: impl AsRef<[u8]>) -> Output {
        self.cli_as(&self.plane.admin_kubeconfig(), words, stdin)
    }

    #[track_caller]
    pub fn cli_as(&self, kubeconfig: &Path, words: &str, stdin: impl AsRef<[u8]>) -> Output {
        let mut command = binary();
        command.env("KUBECONFIG", kubeconfig).env("RUST_LOG", "trace").args(["-n", &self.namespace]);
        let output = crate::run(command.args(words.split(' ')), stdin);
        assert_no_token(&output.stderr);
        if !words.starts_with("token ") {
            assert_no_token(&output.stdout);
        }
        assert!(
            !format!("{}{}", output.stdout, output.stderr).contains('\x1b'),
            "no colour without a terminal"
        );
        output
    }

    /// A command that finds tokenrotor and the control plane's kubectl on its PATH.
    pub fn with_programs(&self, program: &str, kubeconfig: impl AsRef<OsStr>) -> Command {
        let (kubectl, tokenrotor) = (self.plane.kubectl_command(), binary());
        let [first, second] = [&tokenrotor, &kubectl]
            .map(|command| Path::new(command.get_program()).parent().unwrap().display());
        let mut command = Command::new(program);
        command
            .envs(kubectl.get_envs().map(|(name, value)| (name, value.unwrap())))
            .env("PATH", format!("{first}:{second}:{}", std::env::var("PATH").unwrap()))
            .env("KUBECONFIG", kubeconfig);
        command
    }

    /// Who kubectl is with this kubeconfig.
    pub fn kubectl_identity(&self, kubeconfig: &str) -> String {
        let file = self.plane.file(&unique("delivered"));
        std::fs::write(&file, kubeconfig).unwrap();
        let whoami = ["auth", "whoami", "-o", "jsonpath={.status.userInfo.username}"];
        crate::run(self.plane.kubectl_command().env("KUBECONFIG", file).args(whoami), "").ok()
    }

    pub fn username(&self) -> String {
        format!("system:serviceaccount:{}:{NAME}", self.namespace)
    }

    pub fn object(&self, api_version: &str, kind: &str, name: &str, mut rest: Value) -> Value {
        (rest["apiVersion"], rest["kind"]) = (json!(api_version), json!(kind));
        rest["metadata"]["name"] = json!(name);
        if rest["metadata"]["namespace"].is_null() {
            rest["metadata"]["namespace"] = json!(self.namespace);
        }
        rest
    }

    #[track_caller]
    pub fn create(&self, api_version: &str, kind: &str, name: &str, rest: Value) -> Value {
        self.admin.create(&self.object(api_version, kind, name, rest)).ok()
    }

    pub fn manifest(&self, name: &str, mut spec: Value) -> Value {
        if spec["serviceAccountName"].is_null() {
            spec["serviceAccountName"] = json!(NAME);
        }
        self.object("tokenrotor.dev/v1alpha1", "TokenRotation", name, json!({"spec": spec}))
    }

    #[track_caller]
    pub fn apply(&self, spec: Value) -> Rotation<'_> {
        self.apply_named(NAME, spec)
    }

    #[track_caller]
    pub fn apply_named(&self, name: &str, spec: Value) -> Rotation<'_> {
        self.admin.create(&self.manifest(name, spec)).ok();
        self.rotation(name)
    }

    pub fn rotation(&self, name: &str) -> Rotation<'_> {
        Rotation {
            admin: self.admin,
            path: path("tokenrotor.dev/v1alpha1", &self.namespace, "tokenrotations", name),
        }
    }

    /// Creates a TokenRotationSet. It is changed and waited on like a rotation.
    #[track_caller]
    pub fn apply_set(&self, name: &str, spec: Value) -> Rotation<'_> {
        self.create("tokenrotor.dev/v1alpha1", "TokenRotationSet", name, json!({"spec": spec}));
        self.set(name)
    }

    pub fn set(&self, name: &str) -> Rotation<'_> {
        Rotation {
            admin: self.admin,
            path: path("tokenrotor.dev/v1alpha1", &self.namespace, "tokenrotationsets", name),
        }
    }

    pub fn path(&self, resource: &str, name: &str) -> String {
        path("v1", &self.namespace, resource, name)
    }

    pub fn secret(&self, name: &str) -> Option<Value> {
        self.admin.get(&self.path("secrets", name))
    }

    pub fn secret_names(&self) -> Vec<String> {
        let list = self.admin.get(&self.path("secrets", "")).unwrap();
        items(&list["items"]).iter().map(|secret| text(&secret["metadata"]["name"]).to_owned()).collect()
    }

    pub fn value(&self, secret: &str, key: &str) -> Option<String> {
        self.admin.secret_value(&self.namespace, secret, key)
    }

    /// The token in the default target.
    #[track_caller]
    pub fn token(&self) -> String {
        self.value(TARGET, "token").expect("a delivered token")
    }

    #[track_caller]
    pub fn accepts(&self, token: &str) -> bool {
        match self.plane.server.anonymous.bearer(token).knock() {
            200 | 403 => true,
            401 => false,
            status => panic!("the API server answered {status}"),
        }
    }

    pub fn events(&self) -> Vec<Value> {
        items(&self.admin.get(&self.path("events", "")).unwrap()["items"]).to_vec()
    }

    #[track_caller]
    pub fn await_event(&self, reason: &str) -> Value {
        eventually(&format!("the Event {reason}"), || {
            self.events().into_iter().find(|event| event["reason"] == reason)
        })
    }

    /// The operator's calls so far, from the audit log, without the watches.
    pub fn calls(&self) -> Vec<Value> {
        let mut calls = self.plane.server.calls_by(&self.operator_user);
        calls.retain(|call| call["verb"] != "watch");
        calls
    }

    /// The calls that change something. A review is a POST, but stores nothing.
    pub fn writes(&self) -> Vec<Value> {
        let is_read = |call: &Value| {
            matches!(text(&call["verb"]), "get" | "list") || text(&call["requestURI"]).contains("reviews?")
        };
        self.calls().into_iter().filter(|call| !is_read(call)).collect()
    }

    pub fn mints(&self) -> usize {
        self.calls().iter().filter(|call| call["objectRef"]["subresource"] == "token").count()
    }
}

/// Cargo names the binary in the environment of each test and benchmark that it runs.
pub fn binary() -> Command {
    Command::new(std::env::var_os("CARGO_BIN_EXE_tokenrotor").expect("run this through cargo"))
}

pub fn create_namespace(admin: &Api) -> String {
    let name = unique("lab");
    admin.create(&json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}})).ok();
    name
}
