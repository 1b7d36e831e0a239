//! Who may write a rotation, a set, a source or a RemoteCluster: the policy tokenrotor-rotations.

use serde_json::{Value, json};
use testbed::{Api, Reply, eventually, path};

use super::{INSTALLED, annotated, assert_refused, operator, rule};
use crate::{installation::*, lab::*};

const CANNOT_MINT: &str = "you need the right to create serviceaccounts/token for";

/// Someone who may write rotations, and has these rules besides.
fn author(lab: &Lab<'_>, rules: &[Value]) -> Api {
    let rules = [&[rule("tokenrotations", &["create", "patch"], &[])], rules].concat();
    account_with(lab, &unique("author"), &json!(rules))
}

/// Someone who may write RemoteClusters, and get one Secret in the operator's namespace.
fn cluster_author(installation: &Installation, secret: &str) -> Api {
    let lab = Lab::without_rights(&installation.plane);
    lab.grant(Some(installation.namespace), &json!([rule("secrets", &["get"], &[secret])]));
    lab.grant(None, &json!([rule("remoteclusters", &["create", "patch"], &[])]));
    let may_create = ["auth", "can-i", "create", "remoteclusters", "--as", &lab.operator_user];
    eventually("the grants to act", || (lab.kubectl(&may_create, "").code == Some(0)).then_some(()));
    operator(&lab)
}

fn remote_cluster(name: &str, secret: &str) -> Value {
    json!({
        "apiVersion": "tokenrotor.dev/v1alpha1",
        "kind": "RemoteCluster",
        "metadata": {"name": name},
        "spec": {"server": "https://127.0.0.1:1", "credentialSecretName": secret, "hub": "ops", "namespaces": ["ci"]},
    })
}

#[test]
fn creating_a_rotation_takes_the_rights_to_mint_and_to_create_secrets() {
    let lab = INSTALLED.lab();
    let rotation = lab.manifest(NAME, json!({}));
    let mint = |account| rule("serviceaccounts/token", &["create"], &[account]);
    let secrets = || rule("secrets", &["create"], &[]);

    let cannot_mint = format!("{CANNOT_MINT} {}/{NAME}", lab.namespace);
    assert_refused(author(&lab, &[secrets()]).create(&rotation), &cannot_mint);
    assert_refused(author(&lab, &[secrets(), mint("other")]).create(&rotation), &cannot_mint);
    assert_refused(author(&lab, &[]).create(&lab.manifest(NAME, json!({"suspend": true}))), &cannot_mint);
    assert_refused(author(&lab, &[mint(NAME)]).create(&rotation), "you need the right to create secrets in");

    let entitled = author(&lab, &[secrets(), mint(NAME)]);
    entitled.create(&rotation).ok();
    entitled.patch(&lab.rotation(NAME).path, &json!({"spec": {"lifetime": "2h"}})).ok();
}

#[test]
fn the_right_to_patch_allows_requests_and_no_change_of_spec() {
    let lab = INSTALLED.lab();
    let rotation = lab.apply(json!({"lifetime": "1h", "secrets": [{"name": "one"}]}));
    let on_call = author(&lab, &[]);
    for request in ["rotate", "revoke", "rollback", "finalize"] {
        on_call.patch(&rotation.path, &annotated(request, "now")).ok();
    }
    for spec in [
        json!({"lifetime": "2h"}),
        json!({"lifetime": null}),
        json!({"audiences": ["vault"]}),
        json!({"secrets": [{"name": "one", "namespace": "elsewhere"}]}),
        json!({"suspend": true, "secrets": [{"name": "two"}]}),
        json!({"suspend": true, "gracePeriod": "2h"}),
    ] {
        assert_refused(on_call.patch(&rotation.path, &json!({"spec": spec})), CANNOT_MINT);
    }
}

#[test]
fn the_right_to_patch_suspends_but_does_not_resume() {
    let lab = INSTALLED.lab();
    let rotation = lab.apply(json!({"secrets": [{"name": "one", "labels": {"team": "ci"}}]}));
    let on_call = author(&lab, &[]);
    on_call.patch(&rotation.path, &json!({"spec": {"suspend": true}})).ok();
    on_call.patch(&rotation.path, &annotated("revoke", "now")).ok();
    for resumed in [json!(false), Value::Null] {
        assert_refused(on_call.patch(&rotation.path, &json!({"spec": {"suspend": resumed}})), CANNOT_MINT);
    }
    rotation.change(json!({"suspend": false}));
}

#[test]
fn a_remote_rotation_takes_the_rights_to_get_and_create_secrets_and_not_that_to_mint() {
    let lab = INSTALLED.lab();
    let rotation = lab.manifest(NAME, json!({"remote": {"cluster": "prod"}}));
    let secrets = |verb, names| rule("secrets", &[verb], names);
    let cannot_get = format!("you need the right to get secrets in {}", lab.namespace);

    let minter = author(&lab, &[secrets("create", &[]), rule("serviceaccounts/token", &["create"], &[])]);
    assert_refused(minter.create(&rotation), &cannot_get);
    let reader_of_one = author(&lab, &[secrets("create", &[]), secrets("get", &[TARGET])]);
    assert_refused(reader_of_one.create(&rotation), &cannot_get);
    assert_refused(author(&lab, &[secrets("get", &[])]).create(&rotation), "the right to create secrets in");

    let entitled = author(&lab, &[secrets("create", &[]), secrets("get", &[])]);
    assert_refused(entitled.create(&lab.manifest(NAME, json!({}))), CANNOT_MINT);
    entitled.create(&rotation).ok();

    let path = lab.rotation(NAME).path;
    minter.patch(&path, &annotated("revoke", "now")).ok();
    assert_refused(minter.patch(&path, &json!({"spec": {"lifetime": "2h"}})), &cannot_get);
    let made_local = entitled.patch(&path, &json!({"spec": {"remote": null}}));
    assert_eq!(made_local.status, 422, "{}", made_local.body["message"]);
}

#[test]
fn a_set_takes_the_rights_of_a_remote_rotation_and_its_schema_refuses_what_cannot_work() {
    let lab = INSTALLED.lab();
    let set = |template: Value| {
        let spec = json!({"clusterSelector": {}, "template": template});
        lab.object("tokenrotor.dev/v1alpha1", "TokenRotationSet", NAME, json!({"spec": spec}))
    };
    let [creator, reader, entitled] = [&["create"][..], &["get"], &["create", "get"]].map(|verbs| {
        author(&lab, &[rule("tokenrotationsets", &["create", "patch"], &[]), rule("secrets", verbs, &[])])
    });
    let target = json!({"name": "to-{cluster}", "pushSecret": {"name": "{cluster}"}});
    let valid = set(json!({"serviceAccountName": NAME, "remote": {"namespace": "a"}, "secrets": [target]}));
    assert_refused(creator.create(&valid), "you need the right to get secrets in");
    assert_refused(reader.create(&valid), "you need the right to create secrets in");
    entitled.create(&valid).ok();

    let path = path("tokenrotor.dev/v1alpha1", &lab.namespace, "tokenrotationsets", NAME);
    assert_refused(creator.patch(&path, &json!({"spec": {"copyLabels": ["env"]}})), "to get secrets in");
    creator.patch(&path, &json!({"metadata": {"finalizers": ["example.com/backup"]}})).ok();
    let forger = author(
        &lab,
        &[rule("tokenrotationsets", &["get"], &[]), rule("tokenrotationsets/status", &["patch"], &[])],
    );
    assert_refused(
        forger.patch(&format!("{path}/status"), &json!({"status": {"ready": 1}})),
        "to get secrets in",
    );
    for (template, message) in [
        (json!({"serviceAccountName": "other"}), "cannot be changed: create another set"),
        (json!({"remote": {"namespace": "b"}}), "remote cannot be changed"),
        (json!({"remote": null}), "remote cannot be changed"),
        (json!({"secrets": [{"name": "shared"}]}), "must contain {cluster}"),
        (json!({"secrets": [{"name": "{cluster}-{name}"}]}), "must be an object name"),
        (json!({"suspend": true}), "tokenrotor suspend --set"),
        (json!({"lifetime": "1m"}), "must be between 10m"),
    ] {
        assert_message(&entitled.patch(&path, &json!({"spec": {"template": template}})).body, message);
    }
}

#[test]
fn a_source_takes_the_right_to_list_the_kubeconfigs_and_the_credentials() {
    let (lab, author) = (INSTALLED.lab(), Lab::without_rights(&INSTALLED.plane));
    author.grant(None, &json!([rule("clustersources", &["create", "patch"], &[])]));
    let (api, name) = (operator(&author), unique("source"));
    let spec = json!({"hub": "ops", "secrets": {"namespace": lab.namespace}});
    let source = json!({"apiVersion": "tokenrotor.dev/v1alpha1", "kind": "ClusterSource", "metadata": {"name": name}, "spec": spec});
    let refusal = format!("you need the right to list secrets in {} and in {NAMESPACE}", lab.namespace);
    let is_refused = |reply: Reply| (reply.status == 403 && says(&reply.body, &refusal)).then_some(());
    let to_list = json!([rule("secrets", &["list"], &[])]);
    let for_credentials = author.grant(Some(NAMESPACE), &to_list);
    eventually("the refusal", || is_refused(api.create(&source)));
    author.grant(Some(&lab.namespace), &to_list);
    eventually("the source to be admitted", || (api.create(&source).status == 201).then_some(()));

    let path = path("tokenrotor.dev/v1alpha1", "", "clustersources", &name);
    assert_refused(
        api.patch(&path, &json!({"spec": {"secrets": {"namespace": "kube-system"}}})),
        "in kube-system and",
    );
    assert_message(&api.patch(&path, &json!({"spec": {"hub": "other"}})).body, "cannot be changed");
    let grants = json!([{"set": "argocd", "serviceAccount": "a/b"}]);
    assert_message(&api.patch(&path, &json!({"spec": {"grants": grants}})).body, "must be NAMESPACE/NAME");
    lab.admin.delete(&for_credentials).ok();
    let relabel = || api.patch(&path, &json!({"spec": {"labels": {"fleet": unique("fleet")}}}));
    eventually("the refusal", || is_refused(relabel()));
}

#[test]
fn writing_a_remote_cluster_takes_the_right_to_get_its_credential() {
    let lab = INSTALLED.lab();
    let (name, author) = (unique("prod"), cluster_author(&INSTALLED, "mine"));
    let cannot_get = |secret| format!("you need the right to get the secret {NAMESPACE}/{secret}");
    assert_refused(author.create(&remote_cluster(&name, "theirs")), &cannot_get("theirs"));

    author.create(&remote_cluster(&name, "mine")).ok();
    let cluster = path("tokenrotor.dev/v1alpha1", "", "remoteclusters", &name);
    let (take_theirs, redirect) = (
        json!({"spec": {"credentialSecretName": "theirs"}}),
        json!({"spec": {"server": "https://127.0.0.1:2"}}),
    );
    assert_refused(author.patch(&cluster, &take_theirs), &cannot_get("theirs"));

    lab.admin.patch(&cluster, &take_theirs).ok();
    let detour = json!({"spec": {"proxyURL": "http://127.0.0.1:2"}});
    for change in
        [redirect, detour, json!({"spec": {"namespaces": ["*"]}}), json!({"spec": {"namespaces": null}})]
    {
        assert_refused(author.patch(&cluster, &change), &cannot_get("theirs"));
    }
    author.patch(&cluster, &json!({"metadata": {"finalizers": ["example.com/backup"]}})).ok();
}

#[test]
fn the_charts_policy_looks_for_the_credential_in_the_releases_namespace() {
    let installation = Installation::from_chart("platform", "cluster-wide");
    let author = cluster_author(&installation, "mine");
    assert_refused(author.create(&remote_cluster("prod", "theirs")), "get the secret platform/theirs");
    author.create(&remote_cluster("prod", "mine")).ok();
}
