//! The objects of OpenShift and Rancher, shaped as their source makes them. Neither platform runs here.

use serde_json::json;

use super::*;

fn assert_only_a_name_selects(lab: &Lab, name: &str, platform: &str) {
    for verb in ["disable", "retire"] {
        let bulk = lab.cli(&format!("legacy {verb} --all --yes"), "");
        assert_says(&bulk.stderr, &format!("that {platform} uses, which only a name selects"));
        bulk.ok();
    }
    assert_says(
        lab.cli(&format!("legacy disable {name}"), "").failed(2),
        "does not replace a disabled token",
    );
    assert_eq!(listed(lab, name)["disabled"], false);
}

#[test]
fn openshifts_token_shows_its_pull_secret_and_is_retired_with_it() {
    let lab = lab();
    let mark = json!({"annotations": {"kubernetes.io/created-by": "openshift.io/create-dockercfg-secrets"}});
    let token = issue(&lab, "deployer-token-x7k2p", NAME, mark);
    for (name, token_secret) in [("deployer-dockercfg-9q3zb", "deployer-token-x7k2p"), ("unrelated", "other")]
    {
        let config = json!({"registry:5000": {"username": "serviceaccount", "password": token_secret}});
        let metadata = json!({"annotations": {"openshift.io/token-secret.name": token_secret}});
        let data = json!({".dockercfg": config.to_string().replace("deployer-token-x7k2p", &token)});
        lab.create(
            "v1",
            "Secret",
            name,
            json!({"type": "kubernetes.io/dockercfg", "metadata": metadata, "stringData": data}),
        );
    }
    assert_says(lab.cli("legacy list", "").ok(), "pull Secret deployer-dockercfg-9q3zb  OpenShift  replace");
    let users = parse(&lab.cli("legacy list --copies -o json", "").ok())[0]["usedBy"].take();
    let pull_secret = json!({"kind": "Secret", "namespace": lab.namespace, "name": "deployer-dockercfg-9q3zb", "via": ["pullSecret"]});
    assert_eq!(users, json!([pull_secret]));
    assert_only_a_name_selects(&lab, "deployer-token-x7k2p", "OpenShift");

    assert_says(
        lab.cli("legacy retire deployer-token-x7k2p", "").failed(2),
        "Its pull Secret is deleted with it",
    );
    assert_says(
        lab.cli(&format!("revoke --found-in - {AT_ONCE}"), &token).ok(),
        "OpenShift replaces this token",
    );
    assert_eq!(lab.secret_names(), ["unrelated"]);
    assert!(!lab.accepts(&token));
}

#[test]
fn ranchers_token_dies_and_its_name_stays_free() {
    let lab = lab();
    let labelled =
        issue(&lab, "labelled", "u-1", json!({"labels": {"cattle.io/service-account.name": "u-1"}}));
    let referred = issue(&lab, "referred", NAME, json!({}));
    let reference = json!({"rancher.io/service-account.secret-ref": format!("{}/referred", lab.namespace)});
    lab.admin
        .patch(&lab.path("serviceaccounts", NAME), &json!({"metadata": {"annotations": reference}}))
        .ok();
    for name in ["labelled", "referred"] {
        let entry = listed(&lab, name);
        assert_eq!([&entry["madeBy"]["tool"], &entry["next"]], ["Rancher", "keep"]);
        assert_only_a_name_selects(&lab, name, "Rancher");
    }

    assert_says(
        lab.cli(&format!("legacy retire labelled {AT_ONCE}"), "").ok(),
        "Rancher replaces this token",
    );
    lab.cli(&format!("revoke --found-in - {AT_ONCE}"), &referred).ok();
    assert_says(lab.cli("legacy retire referred --yes", "").failed(1), "which would lock out");
    assert!(lab.secret_names().is_empty() && !lab.accepts(&labelled) && !lab.accepts(&referred));
}
