//! Quotas and policies that stand in a tombstone's way.

use serde_json::{Value, json};
use testbed::{Action, eventually, path};

use super::*;

/// Returns once the quota has counted the Secrets that are there.
pub fn limit_secrets(lab: &Lab, limit: usize) {
    lab.create("v1", "ResourceQuota", "few", json!({"spec": {"hard": {"secrets": limit.to_string()}}}));
    let count = lab.secret_names().len().to_string();
    eventually("the quota to count", || {
        (lab.admin.get(&lab.path("resourcequotas", "few"))?["status"]["used"]["secrets"] == *count)
            .then_some(())
    });
}

/// Each new Opaque Secret in the lab's namespace must meet `rule`, which one without any metadata does not.
fn demand(lab: &Lab, rule: &str) {
    const GROUP: &str = "admissionregistration.k8s.io/v1";
    let secrets =
        json!({"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["secrets"]});
    let here = json!({"matchLabels": {"kubernetes.io/metadata.name": lab.namespace}});
    let policy = json!({
        "matchConstraints": {"resourceRules": [secrets], "namespaceSelector": here},
        "validations": [{"expression": format!("object.type != 'Opaque' || {rule}"), "message": "house rule"}],
    });
    let binding = json!({"policyName": lab.namespace, "validationActions": ["Deny"]});
    for (resource, spec) in
        [("validatingadmissionpolicies", policy), ("validatingadmissionpolicybindings", binding)]
    {
        let object = json!({"metadata": {"name": lab.namespace}, "spec": spec});
        lab.admin.post(&path(GROUP, "", resource, ""), &object).ok();
    }
    let (dry_run, bare) =
        (lab.path("secrets", "") + "?dryRun=All", lab.object("v1", "Secret", "bare", json!({})));
    eventually("the policy to act", || {
        lab.admin.post(&dry_run, &bare).body["message"].to_string().contains("house rule").then_some(())
    });
}

fn retire(lab: &Lab, name: &str) -> (Option<i32>, Value) {
    let output = lab.cli(&format!("legacy retire {name} {AT_ONCE} --timeout 10s -o json"), "");
    (output.code, parse(&output.stdout).remove(0))
}

#[test]
fn at_a_full_quota_and_under_a_policy_a_leaked_token_dies_and_its_tombstone_has_its_labels() {
    let lab = lab();
    let labels = json!({
        "team": "payments", "app.kubernetes.io/instance": "shop",
        "kustomize.toolkit.fluxcd.io/name": "apps", "jenkins.io/credentials-type": "secretText",
    });
    let token = issue(&lab, "old", NAME, json!({"labels": labels, "annotations": {"note": "for CI"}}));
    eventually("the token to work", || lab.accepts(&token).then_some(()));
    demand(&lab, "object.metadata.?labels.?team.hasValue()");
    limit_secrets(&lab, 1);

    let said = lab.cli("revoke --found-in - --yes", &token).ok();
    assert_says(&said, "1 of 1 token proven dead");
    assert_says(&said, "dead while its tombstone");
    assert!(is_tombstone(&lab, "old") && !lab.accepts(&token));
    let metadata = lab.secret("old").unwrap()["metadata"].take();
    let kept =
        json!({"team": "payments", "app.kubernetes.io/instance": "shop", "tokenrotor.dev/tombstone": "true"});
    assert_eq!((&metadata["labels"], &metadata["annotations"]["note"]), (&kept, &Value::Null));
    assert_says(text(&metadata["annotations"]["argocd.argoproj.io/sync-options"]), "Prune=false");
}

#[test]
fn a_tombstone_takes_the_annotations_or_leaves_the_labels_if_a_policy_wants_that() {
    let lab = lab();
    issue(&lab, "annotated", NAME, json!({"annotations": {"owner": "alice"}}));
    issue(&lab, "labelled", NAME, json!({"labels": {"reserved": "true"}}));
    let is_plain = "object.metadata.name == 'labelled' && !object.metadata.?labels.?reserved.hasValue()";
    demand(&lab, &format!("object.metadata.?annotations.?owner.hasValue() || {is_plain}"));
    lab.cli(&format!("legacy retire annotated labelled {AT_ONCE}"), "").ok();
    assert!(is_tombstone(&lab, "annotated") && is_tombstone(&lab, "labelled"));
}

#[test]
fn past_its_quota_a_token_dies_without_a_tombstone_and_the_next_run_makes_one() {
    let lab = lab();
    let token = issue(&lab, "old", NAME, json!({}));
    limit_secrets(&lab, 0);
    let (code, report) = retire(&lab, "old");
    assert_eq!(
        (code, &report["outcome"], &report["remains"]),
        (Some(0), &json!("Revoked"), &json!("Nothing"))
    );
    assert_says(text(&report["warnings"][0]), "exceeded quota");
    assert!(lab.secret("old").is_none() && !lab.accepts(&token));

    lab.admin.delete(&lab.path("resourcequotas", "few")).ok();
    assert_eq!(retire(&lab, "old").1["remains"], "Tombstone");
}

#[test]
fn where_no_tombstone_is_admitted_a_token_is_deleted_unless_a_tool_would_make_it_again() {
    let lab = lab();
    let leaked = issue(&lab, "leaked", NAME, json!({}));
    let of_flux =
        issue(&lab, "of-flux", NAME, json!({"labels": {"kustomize.toolkit.fluxcd.io/name": "apps"}}));
    demand(&lab, "false");

    assert_says(
        lab.cli("legacy retire leaked", "").failed(2),
        "may come back, since its tombstone is refused",
    );
    let said = lab.cli(&format!("revoke --found-in - {AT_ONCE}"), &leaked).ok();
    assert_says(&said, "The token works again if anyone makes that Secret again");
    assert!(lab.secret("leaked").is_none() && !lab.accepts(&leaked) && !said.contains("while its tombstone"));

    let (code, report) = retire(&lab, "of-flux");
    assert_eq!(
        (code, &report["outcome"], &report["remains"]),
        (Some(1), &json!("Revoked"), &json!("DisabledSecret"))
    );
    assert_says(text(&report["warnings"][0]), "Flux would make it again");
    assert_eq!(
        ["revived", "next"].map(|key| listed(&lab, "of-flux")[key].take()),
        [json!(false), json!("retire")]
    );
    assert_says(lab.cli("legacy enable --all --yes", "").stderr, "whose token was retired");
    assert_says(lab.cli("legacy enable of-flux", "").failed(2), "it was retired at");
    assert!(!lab.accepts(&of_flux));
}

#[test]
fn a_secret_that_is_made_again_where_no_tombstone_is_admitted_is_disabled() {
    let lab = lab();
    let token = issue(&lab, "old", NAME, json!({}));
    demand(&lab, "false");
    let (proxy, admin, again) = (lab.proxy(), lab.admin.clone(), manifest(&lab, "old", NAME, json!({})));
    let user = lab.namespace_admin(&proxy.url);
    proxy.set_rule(move |call| {
        if call.is("POST", "/secrets") {
            admin.create(&again);
        }
        Action::Forward
    });
    assert_says(lab.cli_as(&user, &format!("legacy retire old {AT_ONCE}"), "").failed(1), "is only disabled");
    assert!(eventually("the token to be filled in", || lab.value("old", "token")) == token);
    assert!(!lab.accepts(&token));
}
