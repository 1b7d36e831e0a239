use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};

use serde_json::json;
use testbed::{Action, ControlPlane, Process, Proxy, eventually};

use super::*;

fn is_creation(call: &testbed::Call) -> bool {
    call.is("POST", "/secrets") && !call.query().contains("dryRun")
}

/// A proxy, and the kubeconfig of a user behind it who may do everything in the lab's namespace.
fn behind_a_proxy(lab: &Lab) -> (Proxy, std::path::PathBuf) {
    let proxy = lab.proxy();
    let kubeconfig = lab.namespace_admin(&proxy.url);
    (proxy, kubeconfig)
}

#[test]
fn a_retired_token_is_proven_dead_and_its_old_manifest_does_not_bring_it_back() {
    let lab = lab();
    let token = issue(&lab, "old", NAME, used_on("2020-01-01"));
    let apply = || lab.kubectl(&["apply", "-f", "-"], &manifest(&lab, "old", NAME, json!({})).to_string());

    // This is why a deletion is not enough.
    lab.admin.delete(&lab.path("secrets", "old")).ok();
    apply().ok();
    assert!(eventually("the token to be filled in", || lab.value("old", "token")) == token);

    assert_says(lab.cli("legacy retire old", "").failed(2), "would not be known");
    let retired = lab.cli("legacy retire old --yes -o json", "");
    assert_says(&retired.stderr, "dead while its tombstone");
    let report = &parse(&retired.ok())[0];
    assert_eq!((&report["result"], &report["outcome"]), (&json!("Done"), &json!("Revoked")));
    assert_eq!((&report["serviceAccount"], &report["server"]), (&json!(NAME), &json!(lab.plane.server.url)));
    assert!(seconds_between(&report["retiredAt"], &report["rejectedAt"]) >= 11);

    assert_says(apply().failed(1), "field is immutable");
    assert!(is_tombstone(&lab, "old") && !lab.accepts(&token));
    assert_eq!(parse(&lab.cli("legacy retire old -o json", "").ok())[0]["rejectedAt"], report["rejectedAt"]);
    assert_says(lab.cli("legacy enable old", "").failed(1), "is retired");
    assert_says(lab.cli("inspect", &token).ok(), "rejects it");
    assert_says(lab.cli("legacy list", "").ok(), "There are no legacy tokens");
}

#[test]
fn retire_asks_first_about_a_token_that_is_in_use_or_that_a_tool_would_make_again() {
    let lab = lab();
    let token = issue(&lab, "used", NAME, json!({}));
    eventually("the token to work", || lab.accepts(&token).then_some(()));
    issue(&lab, "of-flux", NAME, json!({"labels": {"kustomize.toolkit.fluxcd.io/name": "apps"}}));
    issue(&lab, "mounted", NAME, json!({}));
    create_controller(&lab, "Deployment", "web", mounting("mounted"));
    for (name, concern) in [
        ("used", "it was used lately"),
        ("of-flux", "Flux made it, going by kustomize.toolkit.fluxcd.io/name=apps"),
        ("mounted", "it is named by Deployment web"),
        ("misspelt", "check the name"),
    ] {
        let asked = lab.cli(&format!("legacy retire {name}"), "").failed(2);
        assert_says(&asked, concern);
        assert_says(&asked, "pass --yes to confirm");
        assert!(!is_tombstone(&lab, name));
    }
}

#[test]
fn a_tool_that_makes_the_secret_again_at_once_loses_the_name() {
    let lab = lab();
    let token = issue(&lab, "old", NAME, json!({}));
    let (proxy, user) = behind_a_proxy(&lab);
    let (admin, again, races) =
        (lab.admin.clone(), manifest(&lab, "old", NAME, json!({})), AtomicUsize::new(0));
    proxy.set_rule(move |call| {
        if is_creation(call) && races.fetch_add(1, SeqCst) < 3 {
            admin.create(&again).ok();
        }
        Action::Forward
    });
    // This user may not create TokenReviews, so the proof rests on a control.
    assert_says(lab.cli_as(&user, "legacy retire old --yes", "").ok(), "the proof is in");
    assert!(is_tombstone(&lab, "old") && !lab.accepts(&token));
}

#[test]
fn an_interrupted_retirement_is_finished_by_the_next_run_which_says_unconfirmed() {
    let lab = lab();
    for name in ["deleted", "replaced"] {
        issue(&lab, name, NAME, used_on("2020-01-01"));
    }
    let (proxy, user) = behind_a_proxy(&lab);
    proxy.set_rule(|call| match is_creation(call) && call.body()["metadata"]["name"] == "deleted" {
        true => Action::Hang,
        false => Action::Forward,
    });
    let mut command = binary();
    command.env("KUBECONFIG", user).args([
        "legacy",
        "retire",
        "--unused-for=90d",
        "--yes",
        "-n",
        &lab.namespace,
    ]);
    let running = Process::start(&mut command, &lab.plane.file(&unique("retire.log")));
    eventually("both deletions", || {
        (lab.secret("deleted").is_none() && is_tombstone(&lab, "replaced")).then_some(())
    });
    drop(running);

    for (name, words) in [("replaced", "--unused-for 90d"), ("deleted", "deleted"), ("replaced", "replaced")]
    {
        let again = lab.cli(&format!("legacy retire {words} --yes -o json"), "");
        let [report] = &parse(&again.stdout)[..] else { panic!("{again:?}") };
        assert_eq!((&report["name"], &report["outcome"]), (&json!(name), &json!("Unconfirmed")));
        assert!(again.code == Some(1) && report["rejectedAt"].is_null() && is_tombstone(&lab, name));
    }
}

#[test]
fn there_is_no_proof_behind_a_gateway_or_once_the_tombstone_is_gone() {
    let lab = lab();
    let retire = |name: &str, rule: Box<dyn Fn(&testbed::Call) -> Action + Send + Sync>| {
        issue(&lab, name, NAME, json!({}));
        let (proxy, user) = behind_a_proxy(&lab);
        proxy.set_rule(rule);
        lab.cli_as(&user, &format!("legacy retire {name} --yes --auth-cache-ttl 0s"), "").failed(1)
    };
    let is_probe =
        |call: &testbed::Call| call.bearer().is_some_and(|token| text(&claims(token)["sub"]).ends_with(NAME));
    let said = retire(
        "gated",
        Box::new(move |call| if is_probe(call) { Action::fail(401, "no") } else { Action::Forward }),
    );
    assert_says(&said, "Unconfirmed: its tombstone stands, but there is no proof");
    assert_says(&said, "as a gateway");

    let (admin, tombstone) = (lab.admin.clone(), lab.path("secrets", "pruned"));
    let prune = move |call: &testbed::Call| {
        if call.bearer().is_some_and(|token| claims(token)["iss"] == "kubernetes/serviceaccount") {
            admin.delete(&tombstone);
        }
        Action::Forward
    };
    assert_says(retire("pruned", Box::new(prune)), "someone has removed its tombstone");

    // Right after the proof, as `kubectl apply --force` would.
    let (admin, tombstone) = (lab.admin.clone(), lab.path("secrets", "forced"));
    let (again, is_probed) = (manifest(&lab, "forced", NAME, json!({})), AtomicBool::new(false));
    let force = move |call: &testbed::Call| {
        if call.bearer().is_some_and(|token| claims(token)["iss"] == "kubernetes/serviceaccount") {
            is_probed.store(true, SeqCst);
        } else if call.is("GET", "/forced") && is_probed.swap(false, SeqCst) {
            admin.delete(&tombstone).ok();
            admin.create(&again).ok();
        }
        Action::Forward
    };
    assert_says(retire("forced", Box::new(force)), "brought its token back, which is now only disabled");
    assert_eq!(listed(&lab, "forced")["disabled"], true);
}

#[test]
fn a_caller_with_few_rights_gets_as_far_as_those_allow_and_is_told_what_remains() {
    let lab = lab();
    let retire_with = |name: &str, resources: &[&str], verbs: &[&str]| {
        let rules = json!([{"apiGroups": [""], "resources": resources, "verbs": verbs}]);
        let user = lab.user_with(&lab.plane.server.url, rules);
        lab.cli_as(&user, &format!("legacy retire {name} {AT_ONCE}"), "").failed(1)
    };
    let (both, token) = (["secrets", "serviceaccounts"], issue(&lab, "old", NAME, json!({})));
    assert_says(retire_with("old", &["secrets"], &["get", "delete"]), "may hold another cluster's token");
    assert_says(retire_with("old", &both, &["get"]), "its token may still work");
    assert_eq!(listed(&lab, "old")["disabled"], false);

    assert_says(
        retire_with("old", &both, &["get", "patch"]),
        "is still there, since it could not be deleted",
    );
    assert!(listed(&lab, "old")["disabled"] == true && !lab.accepts(&token));

    let said = retire_with("old", &both, &["get", "delete"]);
    assert_says(&said, "there will be no proof");
    assert_says(&said, "it has no tombstone, since the tombstone was refused");
    assert_says(&said, "`legacy list` cannot tell");
    assert!(lab.secret("old").is_none());

    let held = issue(&lab, "held", NAME, json!({"finalizers": ["example.com/hold"]}));
    let said = lab.cli(&format!("legacy retire held {AT_ONCE} --timeout 1s"), "").failed(1);
    assert_says(said, "it has no tombstone, since a finalizer holds it");
    assert!(!lab.accepts(&held));
}

#[test]
fn a_server_that_never_looks_at_the_secret_gives_still_accepted() {
    let plane = ControlPlane::without_crd(&["--service-account-lookup=false"]);
    let (lab, _controller) = (Lab::without_rights(&plane), plane.start_token_controller());
    let token = issue(&lab, "old", NAME, json!({}));
    let said = lab.cli("legacy retire old --yes --auth-cache-ttl 0s --timeout 25s", "").failed(1);
    assert!(lab.accepts(&token) && !said.contains("the proof is in") && !said.contains("is dead"), "{said}");
    assert_says(&said, "its tombstone stands, but the token still worked");
}
