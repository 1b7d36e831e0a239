//! Removing tokenrotor, in the right order and in the wrong one.

use serde_json::json;
use testbed::{eventually, repository, run};

use crate::{installation::*, lab::*};

#[test]
fn uninstalling_the_chart_leaves_only_the_crds() {
    let Installation { plane, .. } = Installation::from_chart(NAMESPACE, "cluster-wide");
    run(helm_on(&plane).args(["uninstall", "tokenrotor", "--namespace", NAMESPACE]), "").ok();

    let kinds = "crd,clusterroles,clusterrolebindings,roles,rolebindings,serviceaccounts,deployments,pdb,\
                 validatingadmissionpolicies,validatingadmissionpolicybindings";
    let names = "--output=jsonpath={.items[*].metadata.name}";
    let left = plane.kubectl(&["get", kinds, "-A", "-l", "app.kubernetes.io/managed-by=Helm", names], "");
    assert_eq!(
        left.ok(),
        "clustersources.tokenrotor.dev remoteclusters.tokenrotor.dev tokenrotations.tokenrotor.dev tokenrotationsets.tokenrotor.dev"
    );
}

#[test]
fn a_rotation_that_outlives_the_operator_waits_and_its_token_dies_once_it_is_let_go() {
    let installation = Installation::kustomized("default");
    let _controllers = installation.plane.start_controller_manager();
    let (operator, lab) = (installation.start_operator(), installation.lab());
    let rotation = lab.apply(json!({}));
    rotation.ready_at(1);
    let token = lab.token();
    drop(operator);

    rotation.delete();
    assert!(rotation.get().is_some() && lab.accepts(&token));
    lab.admin.patch(&rotation.path, &json!({"metadata": {"finalizers": null}})).ok();
    eventually("its Secrets to be collected", || lab.secret_names().is_empty().then_some(()));
    eventually("the token to be rejected", || (!lab.accepts(&token)).then_some(()));

    let directory = repository("config/default");
    installation.plane.kubectl(&["delete", "-k", directory.to_str().unwrap(), "--timeout=120s"], "").ok();
}

#[test]
fn a_removal_that_hangs_on_a_rotation_ends_with_its_proof_once_the_install_is_applied_again() {
    let installation = Installation::kustomized("default");
    let _controllers = installation.plane.start_controller_manager();
    let (operator, lab) = (installation.start_operator(), installation.lab());
    let rotation = lab.apply(json!({}));
    rotation.ready_at(1);
    installation.grant(&lab);
    let token = lab.token();
    drop(operator);

    let directory = repository("config/default");
    let kubectl =
        |verb, flag| installation.plane.kubectl(&[verb, "-k", directory.to_str().unwrap(), flag], "");
    kubectl("delete", "--wait=false").ok();
    let namespace = format!("/api/v1/namespaces/{NAMESPACE}");
    eventually("the namespace to go", || lab.admin.get(&namespace).is_none().then_some(()));
    assert!(rotation.get().is_some() && lab.accepts(&token));

    kubectl("apply", "--wait=false").ok();
    let operator = installation.start_operator();
    let is_proof =
        |record: &serde_json::Value| record["event"] == "retired" && record["outcome"] == "Revoked";
    eventually("the proof", || operator.audit_records().into_iter().find(is_proof));
    assert!(!lab.accepts(&token));
    let crd = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions/tokenrotations.tokenrotor.dev";
    eventually("the CRD to go", || lab.admin.get(crd).is_none().then_some(()));
    let is_stale = || lab.cli("rbac --stale", "").stdout.contains(&format!(":{NAME}")).then_some(());
    eventually("its grant to count as stale", is_stale);
    assert_says(lab.cli(&format!("status {NAME}"), "").failed(1), "the TokenRotation CRD is not installed");
    kubectl("delete", "--ignore-not-found").ok();
    eventually("that to hold with no CRD at all", is_stale);
}
