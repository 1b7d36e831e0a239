//! A control plane with tokenrotor installed. There is no kubelet, so the operator is started by hand
//! as the stored Deployment describes it.

use std::process::Command;

use serde_json::{Value, json};

use crate::{Api, ControlPlane, Identity, Output, Process, eventually, lab::*, path, repository, run};

pub const NAMESPACE: &str = "tokenrotor-system";
pub const IMAGE: &str = "localhost/tokenrotor:dev";

pub struct Installation {
    pub plane: ControlPlane,
    pub namespace: &'static str,
    /// The one that describes the operator.
    pub deployment: &'static str,
}

impl Installation {
    /// `directory` is in `config`.
    pub fn kustomized(directory: &str) -> Self {
        let installation = Self::by(NAMESPACE, |plane| apply_kustomization(plane, directory));
        installation.await_consumer_policies();
        installation
    }

    pub fn from_chart(namespace: &'static str, profile: &str) -> Self {
        Self::from_values(namespace, &json!({"image": IMAGE, "profile": profile}))
    }

    pub fn from_values(namespace: &'static str, values: &Value) -> Self {
        Self::by(namespace, |plane| {
            run_with_chart(helm_on(plane).args(["install", "--create-namespace", "-n", namespace]), values)
                .ok();
        })
    }

    pub fn printed_by(mut program: Command) -> Self {
        let manifests = run(program.args(["manifests", "--image", IMAGE]), "").ok();
        Self::by(NAMESPACE, |plane| drop(plane.kubectl(&["apply", "-f", "-"], &manifests).ok()))
    }

    fn by(namespace: &'static str, install: impl FnOnce(&ControlPlane)) -> Self {
        let plane = ControlPlane::without_crd(&[]);
        install(&plane);
        let installation = Self { plane, namespace, deployment: "tokenrotor" };
        installation.await_policies();
        installation
    }

    /// A new policy takes a moment to act, and a test that ran before then would prove nothing.
    fn await_policies(&self) {
        let lab = Lab::without_rights(&self.plane);
        let rules =
            json!([{"apiGroups": ["*"], "resources": ["secrets", "tokenrotations"], "verbs": ["create"]}]);
        let namesake = account_with(&lab, "tokenrotor", &rules);
        eventually("the policies to act", || {
            let secret = lab.object("v1", "Secret", &unique("probe"), json!({}));
            let rotation = lab.manifest(NAME, json!({}));
            let rotations = path("tokenrotor.dev/v1alpha1", &lab.namespace, "tokenrotations", "");
            [namesake.create(&secret), namesake.post(&(rotations + "?dryRun=All"), &rotation)]
                .iter()
                .all(|reply| reply.body["message"].to_string().contains("ValidatingAdmissionPolicy"))
                .then_some(())
        });
    }

    /// The policies on workloads and readers, which an older release's install lacks.
    fn await_consumer_policies(&self) {
        let lab = Lab::without_rights(&self.plane);
        let resources = ["secrets", "deployments", "tokenrotations"];
        let rules = json!([{"apiGroups": ["*"], "resources": resources, "verbs": ["patch", "acknowledge"]}]);
        let namesake = account_with(&lab, "tokenrotor", &rules);
        let consent = json!({"tokenrotor.dev/accept-from": "ci/deployer"});
        lab.create("v1", "Secret", "probe", json!({"metadata": {"annotations": consent}}));
        lab.kubectl(&["create", "deployment", "probe", "--image=probe"], "").ok();
        for (probe, policy) in [
            (lab.path("secrets", "probe"), "tokenrotor-readers"),
            (path("apps/v1", &lab.namespace, "deployments", "probe"), "tokenrotor-workloads"),
        ] {
            eventually(policy, || {
                let reply = namesake.patch(&probe, &json!({"metadata": {"labels": {"probe": unique("a")}}}));
                reply.body["message"].to_string().contains(policy).then_some(())
            });
        }
    }

    pub fn operator_user(&self) -> String {
        format!("system:serviceaccount:{}:{}", self.namespace, self.service_account())
    }

    pub fn operator_token(&self) -> String {
        self.plane.admin.mint(self.namespace, &self.service_account())
    }

    fn service_account(&self) -> String {
        text(&self.pod()["spec"]["serviceAccountName"]).to_owned()
    }

    /// A new namespace, whose operator is the installed one.
    pub fn lab(&self) -> Lab<'_> {
        let (operator_user, operator_token) = (self.operator_user(), self.operator_token());
        Lab { operator_user, operator_token, ..Lab::without_rights(&self.plane) }
    }

    pub fn pod(&self) -> Value {
        let deployment =
            self.plane.admin.get(&path("apps/v1", self.namespace, "deployments", self.deployment));
        deployment.expect("the Deployment exists")["spec"]["template"].take()
    }

    pub fn container(&self) -> Value {
        self.pod()["spec"]["containers"][0].take()
    }

    /// The Deployment's own, but for the address.
    pub fn arguments(&self) -> Vec<String> {
        let on_loopback = |argument: &Value| match text(argument) {
            listen if listen.starts_with("--listen=") => "--listen=127.0.0.1:0".to_owned(),
            other => other.to_owned(),
        };
        items(&self.container()["args"]).iter().map(on_loopback).collect()
    }

    pub fn start_operator(&self) -> Operator {
        self.start_operator_from(binary())
    }

    pub fn start_operator_from(&self, mut program: Command) -> Operator {
        let (plane, token) = (&self.plane, self.operator_token());
        let kubeconfig = plane.write_kubeconfig(&unique("pod"), &plane.server.url, Identity::Token(&token));
        let enter_namespace = ["config", "set-context", "--current", "--namespace", self.namespace];
        run(plane.kubectl_command().env("KUBECONFIG", &kubeconfig).args(enter_namespace), "").ok();
        // A new Pod has a new `emptyDir`.
        let state = plane.file(&unique("state"));
        let in_that_directory = |argument: String| match argument.starts_with("--state-dir=") {
            true => format!("--state-dir={}", state.display()),
            false => argument,
        };
        program
            .args(self.arguments().into_iter().map(in_that_directory))
            .env("KUBECONFIG", kubeconfig)
            .env("RUST_LOG", "trace");
        Operator(Process::start(&mut program, &plane.file(&unique("operator.log"))))
    }

    /// What the lab's rotation needs under the least-privilege profile.
    pub fn grant_for(&self, lab: &Lab<'_>) -> String {
        let mut rbac = binary();
        rbac.args(["rbac", "-n", &lab.namespace, NAME, "--operator"])
            .arg(format!("{}/{}", self.namespace, self.service_account()))
            .env("KUBECONFIG", self.plane.admin_kubeconfig());
        run(&mut rbac, "").ok()
    }

    pub fn grant(&self, lab: &Lab<'_>) {
        self.plane.kubectl(&["apply", "-f", "-"], &self.grant_for(lab)).ok();
    }
}

pub fn apply_kustomization(plane: &ControlPlane, directory: &str) {
    let directory = repository("config").join(directory);
    let output = plane.kubectl(&["apply", "-k", directory.to_str().unwrap()], "");
    assert_eq!(output.stderr, "", "it applies without a warning");
    output.ok();
}

pub fn helm_on(plane: &ControlPlane) -> Command {
    let mut helm = Command::new("helm");
    helm.env("KUBECONFIG", plane.admin_kubeconfig()).env("KUBECACHEDIR", plane.file("kubectl-cache"));
    helm
}

/// Completes a helm command with the release's name, the chart and these values, and runs it.
pub fn run_with_chart(helm: &mut Command, values: &Value) -> Output {
    run(helm.arg("tokenrotor").arg(repository("config/chart")).args(["--values", "-"]), values.to_string())
}

/// A new ServiceAccount with these rules in the lab's namespace.
pub fn account_with(lab: &Lab<'_>, name: &str, rules: &Value) -> Api {
    lab.create(RBAC, "Role", name, json!({"rules": rules}));
    account_bound_to(lab, name, "Role", name)
}

/// The role must have a rule on rotations.
pub fn account_bound_to(lab: &Lab<'_>, name: &str, kind: &str, role: &str) -> Api {
    lab.create("v1", "ServiceAccount", name, json!({}));
    let subjects = json!([{"kind": "ServiceAccount", "name": name}]);
    lab.create(
        RBAC,
        "RoleBinding",
        name,
        json!({"roleRef": {"kind": kind, "name": role}, "subjects": subjects}),
    );
    let account = lab.plane.server.anonymous.bearer(&lab.admin.mint(&lab.namespace, name));
    // The authorizer learns of a binding a moment after it is stored.
    eventually("the binding to act", || {
        let review = json!({"spec": {"namespace": lab.namespace}});
        let rules = account.post("/apis/authorization.k8s.io/v1/selfsubjectrulesreviews", &review).ok();
        rules["status"]["resourceRules"].to_string().contains("tokenrotations").then_some(())
    });
    account
}
