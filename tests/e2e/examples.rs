//! Every file in `examples/` is applied as it stands.

use std::{
    fs,
    process::Command,
    sync::{Arc, Mutex},
};

use serde_json::{Value, json};
use testbed::{Action, Identity, Proxy, Reply, eventually, path, repository, run};

use crate::{external_secrets, lab::*};

#[test]
fn every_example_becomes_ready_and_confirms_its_deliveries() {
    external_secrets::install_crds();
    let mut lab = Lab::new();
    for namespace in ["ci", "argocd", "flux-system", "jenkins", "monitoring"] {
        lab.plane.kubectl(&["create", "namespace", namespace], "").ok();
    }
    lab.namespace = "ci".to_owned();
    let _operator = lab.start_operator_at(&lab.plane.server.url, &["--namespace=monitoring"]);

    let mut applied = 0;
    for file in fs::read_dir(repository("examples")).unwrap().map(|entry| entry.unwrap().path()) {
        if file.extension().is_some_and(|extension| extension == "yaml") {
            lab.plane.kubectl(&["apply", "--validate=strict", "-f", file.to_str().unwrap()], "").ok();
            let preflight = ["preflight", "--operator", &lab.operator_user, "-f", file.to_str().unwrap()];
            run(binary().args(preflight).env("KUBECONFIG", lab.plane.admin_kubeconfig()), "").ok();
            applied += 1;
        }
    }
    let names = [
        "argocd-deployer",
        "deployer",
        "flux-deployer",
        "github-actions",
        "gitlab-ci",
        "jenkins",
        "tekton-deployer",
    ];
    assert_eq!(applied, names.len() + 1);
    for name in names {
        lab.rotation(name).ready_at(1);
    }

    let scraper =
        eventually("the scraper's token", || lab.admin.secret_value("monitoring", "scraper-token", "token"));
    assert!(lab.plane.server.anonymous.bearer(&scraper).get("/metrics").is_some());

    external_secrets::PushSecret::at("ci", "github-actions").push_revision(1);
    lab.rotation("github-actions").until("the push", |status| status["targets"][0]["state"] == "Delivered");
    run_the_gitlab_job(&lab);
}

/// Its script, under its own ServiceAccount, against a mock of GitLab's variables API.
fn run_the_gitlab_job(lab: &Lab) {
    let (gitlab, updates) = (Proxy::start(&lab.plane.server.anonymous), Arc::new(Mutex::new(Vec::new())));
    let job = lab.admin.get(&path("batch/v1", "ci", "cronjobs", "gitlab-sync")).unwrap();
    let command = items(&job["spec"]["jobTemplate"]["spec"]["template"]["spec"]["containers"][0]["command"]);
    let kubectl = lab.plane.kubectl_command();
    let programs = std::path::Path::new(kubectl.get_program()).parent().unwrap();
    let kubeconfig =
        lab.kubeconfig(&lab.plane.server.url, Identity::Token(&lab.admin.mint("ci", "gitlab-sync")));
    let sync = || {
        let mut script = Command::new(text(&command[0]));
        script
            .args(command[1..].iter().map(text))
            .envs(kubectl.get_envs().map(|(name, value)| (name, value.unwrap())));
        script
            .env("PATH", format!("{}:{}", programs.display(), std::env::var("PATH").unwrap()))
            .env("KUBECONFIG", &kubeconfig);
        run(
            script
                .env("VARIABLE_URL", format!("{}/variables/KUBE_TOKEN", gitlab.url))
                .env("GITLAB_TOKEN", "secret"),
            "",
        )
    };
    let rotation = lab.rotation("gitlab-ci");
    rotation.ask("rotate", "Done");

    gitlab.set_rule(|_| Action::fail(500, "down"));
    assert_no_token(&sync().failed(22));
    assert_eq!(
        lab.secret("gitlab-ci-token").unwrap()["metadata"]["annotations"]["tokenrotor.dev/acknowledged"],
        Value::Null
    );

    let received = updates.clone();
    gitlab.set_rule(move |call| {
        received.lock().unwrap().push((call.is("PUT", "/variables/KUBE_TOKEN"), call.text()));
        Action::Answer(Reply { status: 200, body: json!({}) })
    });
    assert_no_token(&(sync().ok() + &sync().ok()));
    assert!(
        *updates.lock().unwrap()
            == [(true, format!("value={}", lab.value("gitlab-ci-token", "token").unwrap()))]
    );
    rotation.reports("PreviousRevoked", "InGrace");
}
