use serde_json::{Value, json};
use testbed::{Identity, eventually};

use super::*;

#[test]
fn a_disabled_token_is_refused_shows_a_try_on_the_same_day_and_works_again_when_enabled() {
    let lab = lab();
    let token = issue(&lab, "old", NAME, json!({}));
    eventually("the token to work", || lab.accepts(&token).then_some(()));
    let today = last_used(&lab, "old");
    let state = || ["disabled", "tried", "next"].map(|key| listed(&lab, "old")[key].clone());

    let disabled = lab.cli("legacy disable old", "");
    assert_says(&disabled.stderr, "it was used lately");
    assert_says(disabled.ok(), &format!("on the cluster {}: disabled the token", lab.plane.server.url));
    assert_says(lab.cli("legacy disable old", "").ok(), "already disabled");
    assert_says(lab.cli("inspect", &token).ok(), "is disabled. It was not sent");
    assert_eq!(state(), [json!(true), json!(false), json!("retire")]);
    assert_eq!(listed(&lab, "old")["lastUsed"], today);

    eventually("the token to be refused", || (!lab.accepts(&token)).then_some(()));
    assert_eq!(state(), [json!(true), json!(true), json!("enable")]);
    assert_says(lab.cli("legacy list", "").ok(), "disabled, tried");
    assert_says(lab.cli("legacy retire old", "").failed(2), "someone tried it");

    let enabled: serde_json::Value =
        serde_json::from_str(&lab.cli("legacy enable old -o json", "").ok()).unwrap();
    assert_eq!([&enabled[0]["name"], &enabled[0]["result"]], ["old", "Done"]);
    eventually("the token to work again", || lab.accepts(&token).then_some(()));
    assert_eq!(state(), [json!(false), json!(false), json!("migrate")]);
}

#[test]
fn enable_says_that_the_cleaner_disables_a_generated_token_again_if_it_has_long_been_idle() {
    let lab = lab();
    for (name, metadata) in
        [("idle", used_on("2020-01-01")), ("new", json!({})), ("manual", used_on("2020-01-01"))]
    {
        issue(&lab, name, NAME, metadata);
    }
    let generated = json!({"secrets": [{"name": "idle"}, {"name": "new"}]});
    lab.admin.patch(&lab.path("serviceaccounts", NAME), &generated).ok();
    lab.cli("legacy disable --all --yes", "").ok();
    assert_says(lab.cli("legacy enable idle", "").ok(), "again within a day");
    assert!(!lab.cli("legacy enable new manual", "").ok().contains("cleaner"));
}

#[test]
fn many_tokens_are_chosen_by_label_or_by_disuse_and_are_listed_before_the_question() {
    let lab = lab();
    issue(&lab, "stale", NAME, used_on("2020-01-01"));
    issue(&lab, "new", NAME, json!({"labels": {"team": "payments"}}));
    let are_disabled = || ["stale", "new"].map(|name| listed(&lab, name)["disabled"] == true);

    assert_says(lab.cli("legacy disable", "").failed(2), "required arguments");
    let asked = lab.cli("legacy disable --unused-for 90d", "").failed(2);
    assert_says(&asked, "/stale: the token of deployer; last used: 2020-01-01");
    assert_says(&asked, "this would disable 1 legacy token");
    assert_eq!(are_disabled(), [false, false]);

    lab.cli("legacy disable --unused-for 90d --yes", "").ok();
    assert_eq!(are_disabled(), [true, false]);
    lab.cli("legacy disable -l team=payments --yes", "").ok();
    assert_says(lab.cli("legacy enable --all", "").failed(2), "this would enable 2 legacy tokens");
    lab.cli("legacy enable --all --yes", "").ok();
    let advice = lab.cli("legacy disable --all --yes", "").ok();
    lab.cli(advice.lines().last().unwrap().strip_prefix("  tokenrotor ").unwrap(), "").ok();
    assert_eq!(are_disabled(), [false, false]);
    assert_eq!([last_used(&lab, "stale"), last_used(&lab, "new")], [json!("2020-01-01"), Value::Null]);
}

#[test]
fn another_type_of_secret_a_copied_token_and_the_callers_own_are_refused() {
    let lab = lab();
    let token = issue(&lab, "old", NAME, json!({}));
    lab.create("v1", "Secret", "plain", json!({"stringData": {"token": token}}));
    let mut copy = manifest(&lab, "copy", NAME, json!({}));
    copy["stringData"] = json!({"token": token});
    lab.admin.create(&copy).ok();
    for verb in ["disable", "enable", "retire"] {
        assert_says(lab.cli(&format!("legacy {verb} old plain --yes"), "").failed(1), "is of type Opaque");
    }
    assert_says(lab.cli("legacy disable absent", "").failed(1), "there is no Secret");

    lab.grant_the_account(
        Some(&lab.namespace),
        json!([{"apiGroups": ["*"], "resources": ["*"], "verbs": ["*"]}]),
    );
    let itself = lab.kubeconfig(&lab.plane.server.url, Identity::Token(&token));
    eventually("the grant to act", || (lab.cli_as(&itself, "legacy list", "").code == Some(0)).then_some(()));
    for verb in ["disable", "retire"] {
        assert_says(lab.cli(&format!("legacy {verb} copy --yes"), "").failed(1), "has no effect on it");
        assert_says(
            lab.cli_as(&itself, &format!("legacy {verb} old --yes"), "").failed(1),
            "lock yourself out",
        );
    }
    assert!(listed(&lab, "copy")["notUsedSince"].is_null());
    assert!(["old", "copy"].iter().all(|name| listed(&lab, name)["disabled"] == false));
}
