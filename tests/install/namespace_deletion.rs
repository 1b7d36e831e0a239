//! A rotation's finalizer must not keep a namespace from going, whatever is deleted first.

use serde_json::json;
use testbed::{eventually, path};

use crate::{installation::Installation, lab::*};

#[test]
fn a_namespace_in_mid_grace_goes_under_the_cluster_wide_profile() {
    delete_in_mid_grace(&Installation::kustomized("default"), |_| (), |_| ());
}

#[test]
fn a_namespace_in_mid_grace_goes_under_the_least_privilege_profile() {
    let installation = Installation::kustomized("least-privilege");
    delete_in_mid_grace(&installation, |lab| installation.grant(lab), |_| ());
}

/// The namespace controller deletes in no fixed order, and this is the worst one.
#[test]
fn a_namespace_goes_even_if_the_operators_grant_went_first() {
    let installation = Installation::kustomized("least-privilege");
    let withdraw = |lab: &Lab<'_>| {
        lab.kubectl(&["delete", "rolebindings", "--all"], "").ok();
        let may_read = ["auth", "can-i", "get", "secret/deployer-ledger", "--as", &lab.operator_user];
        eventually("the grant to go", || (lab.kubectl(&may_read, "").stdout.trim() == "no").then_some(()));
    };
    delete_in_mid_grace(&installation, |lab| installation.grant(lab), withdraw);
}

fn delete_in_mid_grace(
    installation: &Installation,
    once_applied: impl FnOnce(&Lab<'_>),
    before_deletion: impl FnOnce(&Lab<'_>),
) {
    let _controllers = installation.plane.start_controller_manager();
    let _operator = installation.start_operator();
    let lab = installation.lab();
    let rotation = lab.apply(json!({"gracePeriod": "1h"}));
    once_applied(&lab);
    rotation.ready_at(1);
    let outgoing = lab.token();
    rotation.request("rotate");
    rotation.reports("PreviousRevoked", "InGrace");
    let tokens = [outgoing, lab.token()];
    assert!(tokens.iter().all(|token| lab.accepts(token)));

    before_deletion(&lab);
    let namespace = path("v1", "", "namespaces", &lab.namespace);
    lab.admin.delete(&namespace).ok();
    eventually("the namespace to go", || lab.admin.get(&namespace).is_none().then_some(()));
    eventually("both tokens to be rejected", || tokens.iter().all(|token| !lab.accepts(token)).then_some(()));
}
