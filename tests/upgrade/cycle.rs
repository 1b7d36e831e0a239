//! The release runs a rotation to the middle of a grace period, and today's binary takes over.

use serde_json::{Value, json};
use testbed::{eventually, throughout};

use crate::{installation::Installation, lab::*, version::Version};

/// Long enough for both swaps on a busy machine.
const GRACE: &str = "60s";
const KUBECONFIG_TARGET: &str = "deployer-kubeconfig";

#[test]
fn todays_binary_ends_a_cycle_under_the_released_manifests() {
    upgrade("cluster-wide", &[Version::Released]);
}

#[test]
fn todays_binary_ends_a_cycle_during_which_the_manifests_are_upgraded() {
    upgrade("cluster-wide", &[Version::Released, Version::Today]);
}

#[test]
fn todays_binary_ends_a_cycle_with_the_released_least_privilege_grant() {
    upgrade("least-privilege", &[Version::Released]);
}

#[test]
fn todays_binary_ends_a_cycle_during_which_the_least_privilege_grant_is_upgraded() {
    upgrade("least-privilege", &[Version::Released, Version::Today]);
}

/// Today's binary runs under the manifests of each of `stages` in turn, and the cycle ends in the last.
fn upgrade(profile: &str, stages: &[Version]) {
    let installation = Installation::printed_by(Version::Released.binary());
    let lab = installation.lab();
    let targets = json!([{"name": TARGET}, {"name": KUBECONFIG_TARGET, "format": "Kubeconfig"}]);
    let rotation = lab.apply(json!({"gracePeriod": GRACE, "secrets": targets}));
    apply_manifests(&lab, Version::Released, profile);

    let mut operator = installation.start_operator_from(Version::Released.binary());
    rotation.ready_at(1);
    let previous = lab.token();
    rotation.request("rotate");
    let before = rotation.until("the grace period", |status| {
        condition(status, "PreviousRevoked")["reason"] == "InGrace"
            && status["requests"]["rotate"]["result"] == "Done"
    });
    let (current, delivered) = (lab.token(), target_data(&lab));

    for (stage, manifests) in stages.iter().enumerate() {
        apply_manifests(&lab, *manifests, profile);
        operator.0.signal("TERM");
        assert!(operator.0.wait().success());
        // This mints nothing, and the status reaches its generation only once the new process has acted.
        rotation.change(json!({"rotateEvery": format!("{}h", 8 + stage)}));
        operator = installation.start_operator();

        let status = rotation.ready_at(2);
        for (field, released) in before["previous"].as_object().unwrap() {
            assert_eq!(&status["previous"][field], released, "{field} under the manifests of {manifests:?}");
        }
        assert!(lab.accepts(&previous) && lab.accepts(&current));
    }

    let grace_ends_at = &before["previous"]["graceEndsAt"];
    throughout(
        "the end of the grace period",
        || rotation.status()["previous"].is_null(),
        || {
            let published = &rotation.status()["previous"]["graceEndsAt"];
            assert!(published.is_null() || published == grace_ends_at, "{grace_ends_at} became {published}");
        },
    );
    let proof = rotation.outcome(1, "Revoked");
    assert!(seconds_between(grace_ends_at, &proof["markerDeletedAt"]) >= 0, "revoked early: {proof}");
    assert!(proof["rejectedAt"].is_string() && proof["probes"].as_i64() >= Some(1), "{proof}");
    assert_eq!(proof["credentialID"], before["previous"]["credentialID"]);
    eventually("the proof in today's log", || {
        operator.audit_records().into_iter().find(|record| record["outcome"] == "Revoked")
    });

    assert!(!lab.accepts(&previous) && lab.accepts(&current));
    assert_eq!(rotation.ready_at(2)["current"], before["current"]);
    assert!(target_data(&lab) == delivered, "a target's data changed");
    assert_eq!(lab.mints(), 2, "only the release minted");
}

/// The CRDs, the RBAC, the policies and the Deployment, and under least privilege the rotation's grant.
fn apply_manifests(lab: &Lab<'_>, version: Version, profile: &str) {
    version.apply_manifests(lab.plane, profile);
    if profile == "least-privilege" {
        let grant = version.cli(lab, &format!("rbac {NAME}"), "").ok();
        lab.plane.kubectl(&["apply", "-f", "-"], &grant).ok();
    }
}

fn target_data(lab: &Lab<'_>) -> [Value; 2] {
    [TARGET, KUBECONFIG_TARGET].map(|name| lab.secret(name).expect("the target exists")["data"].take())
}
