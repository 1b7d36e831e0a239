//! What the API server refuses once tokenrotor is installed. No operator runs here.

use std::sync::LazyLock;

use serde_json::{Value, json};
use testbed::{Api, Process, Reply, eventually, path};

use crate::{installation::*, lab::*};

static INSTALLED: LazyLock<Installation> = LazyLock::new(|| Installation::kustomized("default"));
static ROLE_AGGREGATION: LazyLock<Process> = LazyLock::new(|| INSTALLED.plane.start_controller_manager());

const CANNOT_MINT: &str = "you need the right to create serviceaccounts/token for";

fn rule(resource: &str, verbs: &[&str], names: &[&str]) -> Value {
    json!({"apiGroups": ["*"], "resources": [resource], "verbs": verbs, "resourceNames": names})
}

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

fn operator(lab: &Lab<'_>) -> Api {
    lab.plane.server.anonymous.bearer(&lab.operator_token)
}

#[track_caller]
fn assert_refused(reply: Reply, message: &str) {
    assert_eq!(reply.status, 403, "{}", reply.body["message"]);
    assert_message(&reply.body, message);
}

fn annotated(key: &str, value: &str) -> Value {
    json!({"metadata": {"annotations": {format!("tokenrotor.dev/{key}"): value}}})
}

/// The owner must exist, or the garbage collector takes the Secret.
fn owned_by(owner: &Value) -> Value {
    let (name, uid) = (&owner["metadata"]["name"], &owner["metadata"]["uid"]);
    let reference =
        json!({"apiVersion": owner["apiVersion"], "kind": owner["kind"], "name": name, "uid": uid});
    json!({"metadata": {"ownerReferences": [reference]}})
}

fn owned_by_another(lab: &Lab<'_>) -> Value {
    owned_by(&lab.create("v1", "ConfigMap", "owner", json!({})))
}

fn own_marks(lab: &Lab<'_>) -> Value {
    annotated("rotation", &format!("{}/{NAME}", lab.namespace))
}

/// Creates a Secret as the admin, and returns its path.
fn stored(lab: &Lab<'_>, secret: Value) -> String {
    let name = unique("secret");
    lab.create("v1", "Secret", &name, secret);
    lab.path("secrets", &name)
}

fn new_data() -> Value {
    json!({"stringData": {"key": "value"}})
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
    for change in [redirect, json!({"spec": {"namespaces": ["*"]}}), json!({"spec": {"namespaces": null}})] {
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

#[test]
fn the_built_in_roles_bound_cluster_wide_read_remote_clusters_and_do_not_write_them() {
    LazyLock::force(&ROLE_AGGREGATION);
    let may = |user: &str, verb| {
        INSTALLED.plane.kubectl(&["auth", "can-i", verb, "remoteclusters", "--as", user], "").code == Some(0)
    };
    for role in ["view", "edit", "admin"] {
        let user = unique(role);
        let bind = ["create", "clusterrolebinding", &user, "--clusterrole", role, "--user", &user];
        INSTALLED.plane.kubectl(&bind, "").ok();
        eventually("the role to be aggregated", || may(&user, "list").then_some(()));
        for verb in ["create", "update", "patch", "delete"] {
            assert!(!may(&user, verb), "{role} may {verb}");
        }
    }
}

#[test]
fn the_operator_creates_only_opaque_secrets_that_name_a_rotation() {
    let lab = INSTALLED.lab();
    let create = |secret| operator(&lab).create(&lab.object("v1", "Secret", &unique("secret"), secret));
    create(own_marks(&lab)).ok();
    assert_refused(create(json!({})), "belong to a rotation in their namespace");

    let mut everlasting = own_marks(&lab);
    everlasting["type"] = json!("kubernetes.io/service-account-token");
    everlasting["metadata"]["annotations"]["kubernetes.io/service-account.name"] = json!(NAME);
    assert_refused(create(everlasting.clone()), "only Secrets of type Opaque");
    let secret = lab.object("v1", "Secret", "applied", everlasting);
    let path = lab.path("secrets", "applied") + "?fieldManager=tokenrotor";
    let applied = operator(&lab).call("PATCH", &path, "application/apply-patch+yaml", &secret);
    assert_refused(applied, "only Secrets of type Opaque");
    lab.admin.create(&secret).ok();
}

#[test]
fn the_operator_changes_and_deletes_its_own_secrets() {
    let lab = INSTALLED.lab();
    for marks in [own_marks(&lab), owned_by(&lab.apply(json!({})).get().unwrap())] {
        let secret = stored(&lab, marks);
        operator(&lab).patch(&secret, &new_data()).ok();
        operator(&lab).delete(&secret).ok();
    }
}

#[test]
fn the_operator_cannot_touch_a_foreign_secret_or_give_itself_leave_to() {
    let lab = INSTALLED.lab();
    let operator = operator(&lab);
    for foreign in [
        json!({}),
        json!({"metadata": {"labels": {"app.kubernetes.io/managed-by": "tokenrotor"}}}),
        annotated("rotation", "elsewhere/deployer"),
        annotated("accept-from", ""),
        owned_by_another(&lab),
    ] {
        let secret = stored(&lab, foreign);
        for patch in [new_data(), own_marks(&lab), annotated("accept-from", "ci/deployer")] {
            assert_refused(operator.patch(&secret, &patch), "may change only its own Secrets");
        }
        assert_refused(operator.delete(&secret), "belong to a rotation in their namespace");
    }
}

#[test]
fn the_operator_deletes_an_unmarked_secret_only_if_it_has_the_name_and_shape_of_a_marker() {
    let lab = INSTALLED.lab();
    for (name, secret, status) in [
        ("stripped-slot-a", json!({"immutable": true}), 200),
        ("mutable-slot-a", json!({}), 403),
        ("filled-slot-b", json!({"immutable": true, "stringData": {"key": "value"}}), 403),
        ("typed-slot-b", json!({"immutable": true, "type": "example.com/flag"}), 403),
        ("tombstone", json!({"immutable": true}), 403),
    ] {
        let secret = lab.object("v1", "Secret", name, secret);
        assert_eq!(operator(&lab).create(&secret).status, 403, "{name}");
        lab.admin.create(&secret).ok();
        assert_eq!(operator(&lab).delete(&lab.path("secrets", name)).status, status, "{name}");
    }
}

#[test]
fn the_operator_writes_to_a_consenting_secret_but_cannot_take_or_delete_it() {
    let lab = INSTALLED.lab();
    let (operator, consent) = (operator(&lab), annotated("accept-from", "ci/deployer"));
    let secret = stored(&lab, consent.clone());
    operator.patch(&secret, &new_data()).ok();
    for patch in [own_marks(&lab), owned_by_another(&lab)] {
        assert_refused(operator.patch(&secret, &patch), "may not change who owns");
    }
    assert_refused(operator.delete(&secret), "belong to a rotation in their namespace");

    let typed = stored(&lab, json!({"metadata": consent["metadata"], "type": "example.com/licence"}));
    assert_refused(operator.patch(&typed, &new_data()), "only Secrets of type Opaque");
}

#[test]
fn the_built_in_roles_view_and_edit_cover_rotations_but_not_their_status() {
    let lab = INSTALLED.lab();
    LazyLock::force(&ROLE_AGGREGATION);
    let [viewer, editor] = ["view", "edit"].map(|role| account_bound_to(&lab, role, "ClusterRole", role));
    let (manifest, rotation) = (lab.manifest(NAME, json!({})), lab.rotation(NAME).path);
    eventually("edit to be aggregated", || (editor.create(&manifest).status == 201).then_some(()));

    assert!(viewer.get(&rotation).is_some());
    assert_refused(viewer.patch(&rotation, &annotated("revoke", "now")), "cannot patch");
    assert_refused(editor.patch(&format!("{rotation}/status"), &json!({"status": {}})), "cannot patch");
    editor.delete(&rotation).ok();
}

#[test]
fn a_namespaces_admin_may_apply_the_output_of_tokenrotor_rbac() {
    let lab = INSTALLED.lab();
    LazyLock::force(&ROLE_AGGREGATION);
    account_bound_to(&lab, "owner", "ClusterRole", "admin");
    lab.apply(json!({}));
    let (owner, grant) =
        (format!("system:serviceaccount:{}:owner", lab.namespace), INSTALLED.grant_for(&lab));
    eventually("admin to be aggregated", || {
        (lab.kubectl(&["apply", "--as", &owner, "-f", "-"], &grant).code == Some(0)).then_some(())
    });
}

#[test]
fn the_namespace_admits_the_operators_pod_and_no_less_restricted_one() {
    let pods = path("v1", NAMESPACE, "pods", "") + "?dryRun=All";
    let mut pod = INSTALLED.pod();
    pod["metadata"]["name"] = json!("tokenrotor");
    INSTALLED.plane.admin.post(&pods, &pod).ok();

    pod["spec"]["securityContext"]["runAsNonRoot"] = json!(false);
    assert_refused(INSTALLED.plane.admin.post(&pods, &pod), r#"violates PodSecurity "restricted"#);
}
