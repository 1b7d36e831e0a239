//! Health and metrics.

use std::net::TcpListener;

use serde_json::json;
use testbed::{Action, ControlPlane, eventually, path};

use crate::{
    lab::*,
    scrape::{Endpoints, await_record},
};

fn series(lab: &Lab, name: &str) -> String {
    format!(r#"{name}{{rotation_namespace="{}",rotation="{NAME}"}}"#, lab.namespace)
}

#[test]
fn the_operator_is_alive_at_once_and_ready_when_it_has_listed_its_rotations() {
    let lab = Lab::without_rights(&SHARED);
    let operator = lab.start_operator();
    let endpoints = Endpoints::of(&lab, &operator);
    await_record(&operator, "cannot watch rotations");
    assert_eq!(endpoints.get("/healthz"), (200, "ok\n".to_owned()));
    endpoints.await_readiness(503, &format!("has not listed the rotations in {}", lab.namespace));

    lab.grant_everything();
    endpoints.await_readiness(200, "leading");
    assert_eq!(endpoints.value(r#"leader{lease=""}"#), Some(1.0));
}

#[test]
fn a_port_that_is_taken_is_one_clear_error() {
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = taken.local_addr().unwrap().to_string();
    let mut command = binary();
    command.args(["run", "--listen", &address, "--kubeconfig"]).arg(SHARED.admin_kubeconfig());
    let said = testbed::run(&mut command, "").failed(1);
    assert_says(&said, &format!("error: cannot listen on {address}: Address already in use"));
    assert_says(&said, "--listen");
    assert_eq!(said.lines().count(), 1, "{said}");
}

#[test]
fn the_metrics_follow_a_rotation_and_its_series_go_with_it() {
    let lab = Lab::new();
    let operator = lab.start_operator();
    let endpoints = Endpoints::of(&lab, &operator);
    let rotation = lab.apply(json!({"gracePeriod": "0s"}));
    rotation.ready_at(1);
    rotation.ask("rotate", "Done");
    let proof = rotation.outcome(1, "Revoked");

    let status = rotation.status();
    for (name, at) in [
        ("token_issue_timestamp_seconds", &status["current"]["issuedAt"]),
        ("token_expiration_timestamp_seconds", &status["current"]["expiresAt"]),
        ("next_rotation_timestamp_seconds", &status["nextRotationAt"]),
    ] {
        endpoints.await_value(&series(&lab, name), time(at).timestamp() as f64);
    }
    for (series, value) in [
        (series(&lab, "rotation_ready").as_str(), 1),
        (&series(&lab, "rotation_stalled"), 0),
        (&series(&lab, "tokens_still_accepted"), 0),
        (r#"rotations_total{result="issued"}"#, 2),
        (r#"rotations_total{result="failed"}"#, 0),
        (r#"retirements_total{outcome="Revoked"}"#, 1),
        ("revocation_duration_seconds_count", 1),
        ("revocation_duration_seconds_sum", seconds_between(&proof["markerDeletedAt"], &proof["rejectedAt"])),
        (r#"api_requests_total{method="DELETE",code="200"}"#, 1),
        (concat!(r#"build_info{version=""#, env!("CARGO_PKG_VERSION"), r#""}"#), 1),
    ] {
        assert_eq!(endpoints.value(series), Some(value as f64), "{series}");
    }
    assert!(endpoints.value("reconcile_duration_seconds_count") >= Some(2.0));

    rotation.change(json!({"suspend": true}));
    endpoints.await_value(&series(&lab, "rotation_suspended"), 1.0);
    rotation.delete();
    rotation.await_gone();
    eventually("its series to go", || (!endpoints.metrics().contains(NAME)).then_some(()));
}

#[test]
fn failed_mints_stalls_and_tokens_that_live_on_are_in_the_metrics() {
    let lab = Lab::new();
    let (operator, proxy) = lab.start_proxied_operator();
    let endpoints = Endpoints::of(&lab, &operator);
    proxy.set_rule(|call| if call.is("POST", "/token") { Action::Disconnect } else { Action::Forward });
    let rotation = lab.apply(json!({"gracePeriod": "0s"}));
    rotation.reports("Reconciling", "MintFailed");
    endpoints.await_value(&series(&lab, "rotation_ready"), 0.0);
    eventually("a failure", || {
        endpoints.value(r#"rotations_total{result="failed"}"#).filter(|count| *count > 0.0)
    });
    assert!(endpoints.value(r#"api_requests_total{method="POST",code="none"}"#) >= Some(1.0));
    assert_eq!(endpoints.value(&series(&lab, "token_expiration_timestamp_seconds")), None);
    proxy.clear_rule();
    rotation.ready_at(1);

    let held = json!({"metadata": {"finalizers": ["example.com/backup"]}});
    lab.admin.patch(&lab.path("secrets", "deployer-slot-a"), &held).ok();
    rotation.ask("rotate", "Done");
    endpoints.await_value(&series(&lab, "rotation_stalled"), 1.0);
    endpoints.await_value(&series(&lab, "tokens_still_accepted"), 1.0);
}

#[test]
fn the_operator_tells_whether_the_admission_policies_are_in_force() {
    const ADMISSION: &str = "admissionregistration.k8s.io/v1";
    const POLICIES: [&str; 5] = [
        "tokenrotor-rotations",
        "tokenrotor-secrets",
        "tokenrotor-requesters",
        "tokenrotor-workloads",
        "tokenrotor-readers",
    ];
    // The names are cluster-wide.
    let plane = ControlPlane::start(&[]);
    let lab = Lab::without_rights(&plane);
    let operator = lab.start_operator_at(&plane.server.url, &["--check-interval=1s"]);
    let endpoints = Endpoints::of(&lab, &operator);
    let state = |policy, state| format!(r#"admission_policy_state{{policy="{policy}",state="{state}"}}"#);
    endpoints.await_value(&state(POLICIES[0], "forbidden"), 1.0);
    await_record(&operator, "may not check an admission policy");

    let resources = ["validatingadmissionpolicies", "validatingadmissionpolicybindings"];
    let groups = ["admissionregistration.k8s.io"];
    lab.grant(
        None,
        &json!([{"apiGroups": groups, "resources": resources, "resourceNames": POLICIES, "verbs": ["get"]}]),
    );
    assert_eq!(await_record(&operator, "is not in force: it does not exist")["level"], "WARN");

    for policy in POLICIES {
        endpoints.await_value(&state(policy, "absent"), 1.0);
        let create = |kind, spec| {
            let metadata = json!({"name": policy});
            lab.admin
                .create(&json!({"apiVersion": ADMISSION, "kind": kind, "metadata": metadata, "spec": spec}))
                .ok()
        };
        let rule = json!({"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods"]});
        let spec =
            json!({"matchConstraints": {"resourceRules": [rule]}, "validations": [{"expression": "true"}]});
        create("ValidatingAdmissionPolicy", spec);
        create(
            "ValidatingAdmissionPolicyBinding",
            json!({"policyName": policy, "validationActions": ["Deny"]}),
        );
        endpoints.await_value(&state(policy, "enforced"), 1.0);
        endpoints.await_value(&state(policy, "absent"), 0.0);
    }

    let only_warns = json!({"spec": {"validationActions": ["Warn"]}});
    lab.admin.patch(&path(ADMISSION, "", resources[1], POLICIES[1]), &only_warns).ok();
    assert_eq!(await_record(&operator, "its binding has no Deny action")["policy"], POLICIES[1]);
    endpoints.await_value(&state(POLICIES[1], "absent"), 1.0);
    assert_eq!(endpoints.value(&state(POLICIES[0], "enforced")), Some(1.0));
}
