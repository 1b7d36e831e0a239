//! Argo CD's controller and repo server, with an Application for each remote that deploys a ConfigMap.

use std::{
    fs,
    path::PathBuf,
    process::Command,
    sync::{Mutex, MutexGuard, PoisonError},
};

use serde_json::{Value, json};
use testbed::{ControlPlane, Process, eventually, lab::unique, path, run};

use crate::program;

pub const NAMESPACE: &str = "argocd";
pub const PROJECT: &str = "fleet";
const API: &str = "argoproj.io/v1alpha1";
const REDIS: &str = "--redis=127.0.0.1:6379";

/// Argo CD's ports are fixed, so the tests that run it take turns.
pub fn take_turn() -> MutexGuard<'static, ()> {
    static TURN: Mutex<()> = Mutex::new(());
    TURN.lock().unwrap_or_else(PoisonError::into_inner)
}

pub struct ArgoCd<'a> {
    hub: &'a ControlPlane,
    remotes: Vec<&'a ControlPlane>,
    repository: PathBuf,
    processes: [Process; 3],
    pub syncs: u32,
}

impl<'a> ArgoCd<'a> {
    /// The namespace and each remote's cluster Secret must exist.
    pub fn start(hub: &'a ControlPlane, remotes: &[&'a ControlPlane]) -> Self {
        let repository = hub.file("repository");
        fs::create_dir(&repository).unwrap();
        install(hub, &format!("file://{}", repository.display()), remotes);

        let mut redis = program("redis-server");
        redis.args(["--bind", "127.0.0.1", "--save", ""]);
        let mut repo_server = component(hub, "argocd-repo-server");
        repo_server.args(["--address=127.0.0.1", "--metrics-address=127.0.0.1", "--disable-tls", REDIS]);
        let mut controller = component(hub, "argocd-application-controller");
        controller.args(["--repo-server=127.0.0.1:8081", "--repo-server-plaintext", REDIS, "-n", NAMESPACE]);
        let processes =
            [(redis, "redis", 6379), (repo_server, "repo-server", 8081), (controller, "controller", 8082)]
                .map(|(mut command, name, port)| {
                    crate::start_server(&mut command, &hub.file(&format!("argocd-{name}.log")), port)
                });

        let argo_cd = Self { hub, remotes: remotes.to_vec(), repository, processes, syncs: 0 };
        argo_cd.git(&["init"]);
        argo_cd
    }

    /// For cluster Secrets that name no project.
    pub fn allow_every_destination(&self) {
        let spec = json!({"destinations": [{"server": "*", "namespace": "*"}]});
        self.hub.admin.patch(&path(API, NAMESPACE, "appprojects", PROJECT), &json!({"spec": spec})).ok();
    }

    /// Commits a change, syncs it with no retry, and finds it on each remote.
    #[track_caller]
    pub fn sync(&mut self) {
        self.syncs += 1;
        let data = json!({"release": self.syncs.to_string()});
        let object =
            json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "shop"}, "data": data});
        fs::write(self.repository.join("shop.json"), object.to_string()).unwrap();
        self.git(&["add", "."]);
        self.git(&["commit", "--message=Release"]);
        let commit = self.git(&["rev-parse", "HEAD"]).trim().to_owned();

        let application = |index| path(API, NAMESPACE, "applications", &format!("shop-{index}"));
        for index in 0..self.remotes.len() {
            self.hub
                .admin
                .patch(&application(index), &json!({"operation": {"sync": {"revision": commit}}}))
                .ok();
        }
        for (index, remote) in self.remotes.iter().enumerate() {
            let state = eventually("the sync to end", || {
                self.processes.iter_mut().for_each(Process::assert_running);
                let mut application = self.hub.admin.get(&application(index))?;
                let state = application["status"]["operationState"].take();
                (application["operation"].is_null() && state["operation"]["sync"]["revision"] == commit)
                    .then_some(state)
            });
            assert_eq!(
                state["phase"], "Succeeded",
                "sync {} of shop-{index}: {}",
                self.syncs, state["message"]
            );
            assert_eq!(remote.admin.get(&path("v1", "default", "configmaps", "shop")).unwrap()["data"], data);
        }
    }

    fn git(&self, args: &[&str]) -> String {
        let mut git = Command::new("git");
        git.current_dir(&self.repository).env("GIT_CONFIG_GLOBAL", "/dev/null");
        run(git.args(["-c", "user.name=test", "-c", "user.email=test@example.com"]).args(args), "").ok()
    }
}

/// The one binary is also each of Argo CD's servers.
fn component(hub: &ControlPlane, name: &str) -> Command {
    let home = hub.file(name);
    fs::create_dir(&home).unwrap();
    let mut command = program("argocd");
    command.env("ARGOCD_BINARY_NAME", name).env("KUBECONFIG", hub.admin_kubeconfig());
    command.env("ARGOCD_GPG_ENABLED", "false").env("HOME", &home).env("TMPDIR", &home);
    command
}

fn install(hub: &ControlPlane, repository: &str, remotes: &[&ControlPlane]) {
    let create = |api_version: &str, kind: &str, name: &str, mut object: Value| {
        (object["apiVersion"], object["kind"]) = (json!(api_version), json!(kind));
        object["metadata"] =
            json!({"name": name, "namespace": NAMESPACE, "labels": {"app.kubernetes.io/part-of": "argocd"}});
        eventually(&format!("{kind} to be served"), || {
            Some(hub.admin.create(&object)).filter(|reply| reply.status != 404)
        })
        .ok();
    };
    for kind in ["Application", "AppProject"] {
        hub.admin.create(&schemaless_crd(kind)).ok();
    }
    create("v1", "ConfigMap", "argocd-cm", json!({"data": {"cluster.inClusterEnabled": "false"}}));
    create("v1", "Secret", "argocd-secret", json!({"stringData": {"server.secretkey": unique("key")}}));

    // The project lists no destination: it has the remote only as long as the cluster Secret names it.
    create(API, "AppProject", PROJECT, json!({"spec": {"sourceRepos": [repository]}}));
    for (index, remote) in remotes.iter().enumerate() {
        let spec = json!({
            "project": PROJECT,
            "source": {"repoURL": repository, "path": "."},
            "destination": {"server": remote.server.url, "namespace": "default"},
        });
        create(API, "Application", &format!("shop-{index}"), json!({"spec": spec}));
    }
}

fn schemaless_crd(kind: &str) -> Value {
    let plural = kind.to_lowercase() + "s";
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": format!("{plural}.argoproj.io")},
        "spec": {
            "group": "argoproj.io",
            "scope": "Namespaced",
            "names": {"kind": kind, "plural": plural},
            "versions": [{"name": "v1alpha1", "served": true, "storage": true, "schema": schema}],
        },
    })
}
