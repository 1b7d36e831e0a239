use std::{
    fs,
    sync::atomic::{AtomicBool, Ordering::SeqCst},
    thread,
};

use serde_json::{Value, json};
use testbed::{
    admin_of_both, argocd, eventually, installation::Installation, path, repository, run, throughout,
};

use super::*;

/// The guide's blocks of shell commands, in their order.
fn guide() -> Vec<String> {
    let page = fs::read_to_string(repository("docs/legacy-tokens.md")).unwrap();
    page.split("```").filter_map(|block| block.strip_prefix("sh\n")).map(str::to_owned).collect()
}

/// Runs commands as the hub's admin, with [`CLUSTER`] as the context `prod`. A terminal answers yes.
#[track_caller]
fn type_in(lab: &Lab, commands: &str) -> String {
    let mut terminal = lab.with_programs("script", admin_of_both(lab.plane, &CLUSTER.0, "prod"));
    terminal.current_dir(lab.plane.file("")).env("SHELL", "bash").env("NO_COLOR", "1").env("TERM", "dumb");
    terminal.args(["--quiet", "--return", "--command", &format!("set -e\n{commands}"), "/dev/null"]);
    let said = run(&mut terminal, "y\n").ok().replace('\r', "");
    assert_no_token(&said);
    said
}

#[test]
fn the_guide_works_as_typed_and_the_consumer_never_gets_a_401() {
    let installation = Installation::kustomized("default");
    let _processes = (installation.start_operator(), installation.plane.start_token_controller());
    let [list, everywhere, migrate, disable, enable, retire, in_bulk, for_a_hub] = &guide()[..] else {
        panic!("the guide has changed")
    };
    installation.plane.kubectl(&["create", "namespace", "ci"], "").ok();
    let lab = Lab { namespace: "ci".to_owned(), ..installation.lab() };
    let legacy = issue(&lab, "deployer-token", NAME, json!({}));
    create_controller(&lab, "Deployment", "runner", mounting("deployer-token"));
    eventually("the token to work", || lab.accepts(&legacy).then_some(()));

    // As its Pod would, the consumer uses the Secret that the Deployment mounts.
    let mounted = || {
        let deployment = lab.admin.get(&path("apps/v1", "ci", "deployments", "runner")).unwrap();
        let volume = &deployment["spec"]["template"]["spec"]["volumes"][0];
        lab.value(text(&volume["secret"]["secretName"]), "token").unwrap()
    };
    let is_over = AtomicBool::new(false);
    thread::scope(|scope| {
        scope.spawn(|| {
            throughout("the guide to end", || is_over.load(SeqCst), || assert!(lab.accepts(&mounted())))
        });
        assert_says(type_in(&lab, list), "tokenrotor legacy migrate -n ci deployer-token");
        assert_says(type_in(&lab, everywhere), "deployer-token");
        let advice = type_in(&lab, migrate);
        assert_says(&advice, "Its token is in Secret ci/deployer-rotated-token");
        assert_eq!(listed(&lab, "deployer-token")["next"], "switch");
        assert_says(type_in(&lab, migrate), "has this account already");
        let result: Value =
            serde_json::from_str(&lab.cli("legacy migrate deployer-token -o json", "").ok()).unwrap();
        assert_eq!(result["target"], "deployer-rotated-token");
        assert_eq!(result["usedBy"][0]["change"]["patch"][1]["value"], result["target"]);
        assert_says(
            lab.cli("legacy migrate deployer-token -o json --export", "").failed(2),
            "cannot be used with",
        );

        type_in(&lab, advice.lines().find(|line| line.starts_with("  kubectl")).unwrap());
        assert!(mounted() != legacy);
        assert_eq!(listed(&lab, "deployer-token")["next"], "disable");
        assert_says(type_in(&lab, disable), "tokenrotor legacy retire -n ci deployer-token");
        assert_says(type_in(&lab, enable), "enabled the token");
        let retired = type_in(&lab, retire);
        assert_says(&retired, "Go on? [y/N]");
        assert_says(&retired, "the proof is in");
        is_over.store(true, SeqCst);
    });
    assert!(!lab.accepts(&legacy));
    says_what_has_taken_a_targets_name(&lab);
    writes_the_secret_that_was_asked_for(&lab);
    says_that_linkerds_secret_cannot_be_a_target(&lab);

    let stale = issue(&lab, "stale", NAME, used_on("2020-01-01"));
    in_bulk.lines().for_each(|command| drop(type_in(&lab, command)));
    let record = parse(&fs::read_to_string(lab.plane.file("retired.json")).unwrap());
    assert!(record.len() == 1 && record[0]["outcome"] == "Revoked" && !lab.accepts(&stale));

    moves_argo_cd_to_a_hub_rotation(&lab, for_a_hub);
    imports_and_retires_at_a_full_quota(&lab);
}

/// The account has a rotation by now.
fn writes_the_secret_that_was_asked_for(lab: &Lab) {
    let migrate = || -> Value {
        lab.cli("legacy migrate second-token --secret chosen -o json", "").ok().parse().unwrap()
    };
    let (first, again) = (migrate(), migrate());
    assert_eq!((&first["target"], &first["rotation"]), (&json!("chosen"), &again["rotation"]));
    assert!(lab.accepts(&lab.value("chosen", "token").unwrap()));
    let other = lab.cli("legacy migrate second-token --secret other --name deployer-rotated", "");
    assert_says(other.failed(1), "differs in --secret");
}

fn says_that_linkerds_secret_cannot_be_a_target(lab: &Lab) {
    let marks = json!({
        "labels": {"linkerd.io/extension": "multicluster"}, "annotations": {"meta.helm.sh/release-name": "linkerd"},
    });
    let kubeconfig = format!("token: {}", issue(lab, "mirror", NAME, marks));
    let link =
        json!({"type": "mirror.linkerd.io/remote-kubeconfig", "stringData": {"kubeconfig": kubeconfig}});
    lab.create("v1", "Secret", "link", link);
    let said = lab.cli("legacy migrate mirror --copies", "");
    assert_says(
        &said.stderr,
        "mirror.linkerd.io/remote-kubeconfig on the linked cluster, and that Secret cannot",
    );
    assert_says(said.ok(), "Secret ci/link holds a copy of it, and cannot be a target");
}

fn imports_and_retires_at_a_full_quota(lab: &Lab) {
    let remote = super::lab();
    remote.grant_the_account(None, json!([{"apiGroups": ["*"], "resources": ["*"], "verbs": ["*"]}]));
    let legacy = issue(&remote, "old", NAME, json!({"labels": {"team": "a"}}));
    // One more is for the rotation's marker.
    admission::limit_secrets(&remote, 2);
    let entries = json!({"name": "prod", "server": remote.plane.server.url});
    let config = argocd::with_token(remote.plane, &legacy);
    lab.admin.create(&argocd::cluster_secret("ci", "imported", entries, &config)).ok();
    assert_says(lab.cli("cluster import --retire --retire-after 0s --yes", "").ok(), "the proof is in");
    assert!(is_tombstone(&remote, "old") && !remote.accepts(&legacy));
}

fn says_what_has_taken_a_targets_name(lab: &Lab) {
    issue(lab, "second-token", NAME, json!({}));
    lab.admin
        .patch(
            &lab.path("serviceaccounts", NAME),
            &json!({"metadata": {"annotations": {"tokenrotor.dev/rotations": "*"}}}),
        )
        .ok();
    for (name, cause) in [("second", "holds a legacy token"), (NAME, "keeps a retired legacy token dead")] {
        assert_says(lab.cli(&format!("create {name} --service-account {NAME}"), "").failed(1), cause);
        let rotation = lab.apply_named(name, json!({}));
        assert_message(&rotation.reports("Ready", "TargetConflict"), cause);
    }
    assert_says(
        lab.cli("status deployer-rotated", "").ok(),
        "also has a legacy token in Secret second-token",
    );
    assert_eq!(last_used(lab, "second-token"), Value::Null);
}

fn moves_argo_cd_to_a_hub_rotation(lab: &Lab, commands: &str) {
    const SECRET: &str = "argocd-manager-long-lived-token";
    let remote = Lab { namespace: "kube-system".to_owned(), ..super::lab() };
    let legacy = issue(&remote, SECRET, "argocd-manager", json!({}));
    lab.plane.kubectl(&["create", "namespace", "argocd"], "").ok();
    let metadata = json!({"namespace": "argocd", "labels": {"argocd.argoproj.io/secret-type": "cluster"}});
    let data =
        json!({"server": remote.plane.server.url, "config": json!({"bearerToken": legacy}).to_string()});
    lab.create("v1", "Secret", "cluster-prod", json!({"metadata": metadata, "stringData": data}));

    let said = type_in(lab, commands);
    assert_says(said, &format!("tokenrotor legacy disable -n kube-system {SECRET} --context prod"));
    let config: Value = lab.admin.secret_value("argocd", "cluster-prod", "config").unwrap().parse().unwrap();
    let token = text(&config["bearerToken"]);
    assert!(token != legacy && remote.accepts(token));
    assert_eq!(last_used(&remote, SECRET), Value::Null, "the operator has not sent the token that it found");
    assert!(remote.accepts(&legacy));
}
