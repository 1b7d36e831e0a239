//! What the built-in roles may do once tokenrotor is installed.

use std::sync::LazyLock;

use serde_json::json;
use testbed::{Process, eventually};

use super::{INSTALLED, annotated, assert_refused, rule};
use crate::{installation::*, lab::*};

static ROLE_AGGREGATION: LazyLock<Process> = LazyLock::new(|| INSTALLED.plane.start_controller_manager());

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
fn a_namespaces_admin_may_grant_a_readers_verbs() {
    let lab = INSTALLED.lab();
    LazyLock::force(&ROLE_AGGREGATION);
    let owner = account_bound_to(&lab, "owner", "ClusterRole", "admin");
    let mut reading = rule("secrets", &["get", "patch", "acknowledge"], &[TARGET]);
    reading["apiGroups"] = json!([""]);
    let role = lab.object(RBAC, "Role", "reader", json!({"rules": [reading]}));
    eventually("admin to be aggregated", || (owner.create(&role).status == 201).then_some(()));
}
