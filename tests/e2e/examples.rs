//! Every file in `examples/` is applied as it stands.

use std::{
    fs,
    sync::{Arc, Mutex},
};

use serde_json::{Value, json};
use testbed::{
    Action, ControlPlane, Identity, Proxy, Reply, admin_of_both, eventually, installation::Installation,
    path, repository, run,
};

use crate::{external_secrets, lab::*};

/// Each with its namespace on the hub, its ServiceAccount on the remote, and a Secret and key with the token.
const HUB_EXAMPLES: [[&str; 6]; 3] = [
    ["argo-cd.yaml", "argocd", "ci", "argocd-manager", "cluster-prod", "config"],
    ["flux.yaml", "flux-system", "ci", "flux-deployer", "prod-kubeconfig", "value"],
    ["jenkins.yaml", "jenkins", "ci", "jenkins", "prod-kubeconfig", "data"],
];

#[test]
fn each_hub_example_delivers_a_token_of_the_remote_after_the_commands_in_its_comment() {
    let (installation, remote) = (Installation::printed_by(binary()), ControlPlane::without_crd(&[]));
    let _operator = installation.start_operator();
    remote.kubectl(&["create", "namespace", "ci"], "").ok();
    let kubeconfig = admin_of_both(&installation.plane, &remote, "prod");

    for [file, namespace, account_namespace, account, secret, key] in HUB_EXAMPLES {
        let lab = Lab { namespace: namespace.to_owned(), ..installation.lab() };
        lab.plane.kubectl(&["create", "namespace", namespace], "").ok();
        remote.kubectl(&["-n", account_namespace, "create", "serviceaccount", account], "").ok();

        let example = fs::read_to_string(repository("examples").join(file)).unwrap();
        let commands: Vec<_> = example.lines().filter_map(|line| line.strip_prefix("#   ")).collect();
        let script = format!("kubectl apply --validate=strict -f {file}\n{}", commands.join("\n"));
        let mut shell = lab.with_programs("bash", &kubeconfig);
        run(shell.current_dir(repository("examples")).args(["-eo", "pipefail", "-c", &script]), "").ok();

        lab.rotation("prod").ready_at(1);
        let delivered = lab.value(secret, key).unwrap();
        let token = delivered.split('"').find(|part| claims(part)["sub"].is_string()).expect("a token");
        assert_eq!(claims(token)["sub"], format!("system:serviceaccount:{account_namespace}:{account}"));
        assert_eq!(remote.server.anonymous.bearer(token).knock(), 200, "{file}");
    }
}

#[test]
fn every_local_example_becomes_ready_and_confirms_its_deliveries() {
    external_secrets::install_crds();
    let mut lab = Lab::new();
    for namespace in ["ci", "monitoring"] {
        lab.plane.kubectl(&["create", "namespace", namespace], "").ok();
    }
    lab.namespace = "ci".to_owned();
    let _operator = lab.start_operator_at(&lab.plane.server.url, &["--namespace=monitoring"]);

    let mut applied = 0;
    for file in fs::read_dir(repository("examples")).unwrap().map(|entry| entry.unwrap().path()) {
        // The tests of sources apply fleet.yaml.
        let is_local =
            !HUB_EXAMPLES.iter().any(|[name, ..]| file.ends_with(name)) && !file.ends_with("fleet.yaml");
        if is_local && file.extension().is_some_and(|extension| extension == "yaml") {
            lab.plane.kubectl(&["apply", "--validate=strict", "-f", file.to_str().unwrap()], "").ok();
            let preflight = ["preflight", "--operator", &lab.operator_user, "-f", file.to_str().unwrap()];
            run(binary().args(preflight).env("KUBECONFIG", lab.plane.admin_kubeconfig()), "").ok();
            applied += 1;
        }
    }
    let names =
        ["deployer", "github-actions", "gitlab-ci", "gitlab-deployer", "tekton-deployer", "vault-consumer"];
    assert_eq!(applied, names.len() + 1);
    for name in names {
        lab.rotation(name).ready_at(1);
    }

    let scraper =
        eventually("the scraper's token", || lab.admin.secret_value("monitoring", "scraper-token", "token"));
    assert!(lab.plane.server.anonymous.bearer(&scraper).get("/metrics").is_some());

    for name in ["github-actions", "gitlab-deployer", "vault-consumer"] {
        external_secrets::PushSecret::at("ci", name).push_revision(1);
        lab.rotation(name).until("the push", |status| status["targets"][0]["state"] == "Delivered");
    }
    run_the_github_step(&lab);
    run_the_gitlab_job(&lab);
}

/// The workflow step in the docs, given the value that the example's PushSecret selects.
fn run_the_github_step(lab: &Lab) {
    let push =
        lab.admin.get(&path("external-secrets.io/v1alpha1", "ci", "pushsecrets", "github-actions")).unwrap();
    let (source, selected) =
        (text(&push["spec"]["selector"]["secret"]["name"]), &push["spec"]["data"][0]["match"]);
    let docs = fs::read_to_string(repository("docs/consumers.md")).unwrap();
    let block =
        docs.split("```").filter_map(|block| block.strip_prefix("yaml")).find(|block| block.contains("run:"));
    let step = serde_saphyr::from_str::<Value>(block.unwrap()).unwrap()[0].take();
    let secret = format!("${{{{ secrets.{} }}}}", text(&selected["remoteRef"]["remoteKey"]));
    assert_eq!(step["env"]["KUBE_TOKEN"], secret);

    let runner = tempfile::tempdir().unwrap();
    let mut script = lab.with_programs("bash", runner.path().join("kubeconfig"));
    script
        .args(["-ec", &format!("{}kubectl auth whoami", text(&step["run"]))])
        .env("RUNNER_TEMP", runner.path())
        .env("KUBE_SERVER", &lab.plane.server.url)
        .env("KUBE_CA", lab.value(source, "ca.crt").unwrap())
        .env("KUBE_TOKEN", lab.value(source, text(&selected["secretKey"])).unwrap());
    assert_says(run(&mut script, "").ok(), "system:serviceaccount:ci:github-actions");
}

/// Its command, under its own ServiceAccount, against a mock of GitLab's variables API.
fn run_the_gitlab_job(lab: &Lab) {
    let (gitlab, updates) = (Proxy::start(&lab.plane.server.anonymous), Arc::new(Mutex::new(Vec::new())));
    let job = lab.admin.get(&path("batch/v1", "ci", "cronjobs", "gitlab-sync")).unwrap();
    let command = items(&job["spec"]["jobTemplate"]["spec"]["template"]["spec"]["containers"][0]["command"]);
    let kubeconfig =
        lab.kubeconfig(&lab.plane.server.url, Identity::Token(&lab.admin.mint("ci", "gitlab-sync")));
    let sync = || {
        run(
            lab.with_programs(text(&command[0]), &kubeconfig)
                .args(command[1..].iter().map(text))
                .env("VARIABLE_URL", format!("{}/variables/KUBE_TOKEN", gitlab.url))
                .env("GITLAB_TOKEN", "secret"),
            "",
        )
    };
    let printed: Value =
        lab.cli("rbac --reader ci/gitlab-sync ci/gitlab-ci -o json", "").ok().parse().unwrap();
    assert_eq!(
        lab.admin.get(&path(RBAC, "ci", "roles", "gitlab-sync")).unwrap()["rules"],
        printed["items"][0]["rules"]
    );
    let rotation = lab.rotation("gitlab-ci");
    rotation.ask("rotate", "Done");

    let assert_not_acknowledged = |said: &str, cause: &str| {
        assert_no_token(said);
        assert_says(said, cause);
        let target = lab.secret("gitlab-ci-token").unwrap();
        assert_eq!(target["metadata"]["annotations"]["tokenrotor.dev/acknowledged"], Value::Null);
    };
    for status in [302, 308, 401, 500] {
        gitlab.set_rule(move |_| Action::fail(status, "not stored"));
        assert_not_acknowledged(&sync().failed(1), &format!("GitLab answered HTTP {status}"));
    }
    gitlab.set_rule(|_| Action::Disconnect);
    assert_not_acknowledged(&sync().failed(1), "Empty reply");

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
