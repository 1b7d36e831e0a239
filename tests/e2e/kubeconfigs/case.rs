//! One input, given to kubectl and to us.

use std::{fs, process::Command};

use serde_json::{Value, json};
use testbed::run;

use super::tunnel::Tunnel;
use crate::lab::*;

/// A directory with the kubeconfig `config`, and an environment. `KUBECONFIG` names that file.
#[derive(Clone)]
pub struct Case<'a> {
    pub config: Value,
    files: Vec<(String, Vec<u8>)>,
    variables: Vec<(&'static str, String)>,
    tunnel: &'a Tunnel,
}

/// What a program did with it.
#[derive(Debug, PartialEq)]
pub struct Effect {
    /// The API server refuses each call, and its answer names these two.
    pub user: Option<String>,
    pub namespace: Option<String>,
    pub used_the_proxy: bool,
    /// What an exec plugin wrote to the file `runs`.
    pub plugin_runs: String,
}

impl<'a> Case<'a> {
    pub fn new(lab: &Lab, tunnel: &'a Tunnel) -> Self {
        let mut config: Value = fs::read_to_string(lab.plane.admin_kubeconfig()).unwrap().parse().unwrap();
        config["contexts"][0]["context"]["namespace"] = json!(lab.namespace);
        let case = Self { config, files: Vec::new(), variables: Vec::new(), tunnel };
        case.user(json!({"token": lab.operator_token})).variable("KUBECONFIG", "config")
    }

    pub fn user(&self, user: Value) -> Self {
        let mut case = self.clone();
        case.config["users"][0]["user"] = user;
        case
    }

    pub fn cluster(&self, field: &str, value: impl Into<Value>) -> Self {
        let mut case = self.clone();
        case.config["clusters"][0]["cluster"][field] = value.into();
        case
    }

    pub fn file(&self, name: &str, content: impl AsRef<[u8]>) -> Self {
        let mut case = self.clone();
        case.files.push((name.to_owned(), content.as_ref().to_vec()));
        case
    }

    pub fn variable(&self, name: &'static str, value: &str) -> Self {
        let mut case = self.clone();
        case.variables.push((name, value.to_owned()));
        case
    }

    /// Both get in, in the same way.
    #[track_caller]
    pub fn works(&self) -> Effect {
        let ((theirs, they_said), (ours, we_said)) = (self.by_kubectl(), self.by_us());
        assert!(theirs.user.is_some(), "kubectl: {they_said}");
        assert_eq!(ours, theirs, "{we_said}");
        ours
    }

    #[track_caller]
    pub fn is_refused_by_both(&self, expected: &str) {
        assert_eq!(self.by_kubectl().0.user, None);
        self.assert_refusal(expected);
    }

    /// For what a library cannot do.
    #[track_caller]
    pub fn is_refused_by_us_alone(&self, expected: &str) {
        let (theirs, they_said) = self.by_kubectl();
        assert!(theirs.user.is_some(), "kubectl: {they_said}");
        self.assert_refusal(expected);
    }

    /// kubectl has the policy from 1.35 on.
    #[track_caller]
    pub fn is_forbidden_by_kuberc(&self, expected: &str) {
        if testbed::ControlPlane::minor_version() >= 35 {
            assert_eq!(self.by_kubectl().0.plugin_runs, "");
        }
        let (ours, said) = self.by_us();
        assert_says(said, expected);
        assert_eq!(ours.plugin_runs, "");
    }

    #[track_caller]
    fn assert_refusal(&self, expected: &str) {
        let (_, said) = self.by_us();
        assert_says(&said, expected);
        assert!(said.lines().count() == 1 && !said.contains("hunter2"), "{said}");
    }

    fn by_kubectl(&self) -> (Effect, String) {
        self.give_to(SHARED.kubectl_command().args(["get", "tokenrotations"]))
    }

    fn by_us(&self) -> (Effect, String) {
        let (effect, said) = self.give_to(binary().arg("status"));
        assert_no_token(&said);
        (effect, said)
    }

    fn give_to(&self, program: &mut Command) -> (Effect, String) {
        let (output, plugin_runs) = self.run(program);
        let said = output.failed(1);
        let quoted = |after: &str| Some(said.split_once(after)?.1.split('"').next()?.to_owned());
        let (user, namespace) = (quoted("forbidden: User \""), quoted("in the namespace \""));
        (Effect { user, namespace, used_the_proxy: self.tunnel.was_used(), plugin_runs }, said)
    }

    /// In a new directory, since kubectl writes to a kubeconfig. Also returns the file `runs`.
    pub fn run(&self, program: &mut Command) -> (testbed::Output, String) {
        let directory = tempfile::tempdir().unwrap();
        fs::write(directory.path().join("config"), self.config.to_string()).unwrap();
        for (name, content) in &self.files {
            let path = directory.path().join(name);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, content).unwrap();
        }
        for name in [
            "HTTPS_PROXY",
            "https_proxy",
            "NO_PROXY",
            "no_proxy",
            "KUBERNETES_SERVICE_HOST",
            "KUBERC",
            "KUBECTL_KUBERC",
        ] {
            program.env_remove(name);
        }
        program.current_dir(&directory).env("HOME", directory.path()).envs(self.variables.clone());
        (run(program, ""), fs::read_to_string(directory.path().join("runs")).unwrap_or_default())
    }
}
