//! The release takes a remote rotation for a local one, and says that it has revoked its tokens.

use serde_json::json;
use testbed::{ControlPlane, Remote, cluster_id};

use crate::{installation::*, lab::*, version::Version};

#[test]
fn a_revoke_that_the_release_answered_for_a_remote_rotation_is_served_again() {
    let (installation, remote) = (Installation::printed_by(binary()), ControlPlane::without_crd(&[]));
    let lab = installation.lab();
    let cluster = Remote::join(lab.plane, &remote, "prod", NAMESPACE, &json!({}));
    let rotation = lab.apply(cluster.admit(("ci", NAME), (&lab.namespace, NAME)));
    let is_accepted = |token: &str| remote.server.anonymous.bearer(token).knock() == 200;

    // An earlier answer of today's must not lend its clusterID to the release's.
    let operator = installation.start_operator();
    rotation.ready_at(1);
    rotation.ask("revoke", "Done");
    rotation.ready_at(2);
    let token = lab.token();
    stop(operator);

    let operator = installation.start_operator_from(Version::Released.binary());
    let claimed = rotation.ask("revoke", "Done")["requests"]["revoke"].take();
    stop(operator);
    let marker = text(&claims(&token)["kubernetes.io"]["secret"]["name"]).to_owned();
    assert!(is_accepted(&token));
    assert!(
        remote.admin.get(&testbed::path("v1", "ci", "secrets", &marker)).is_some(),
        "nothing was revoked"
    );

    let _operator = installation.start_operator();
    let proof = rotation.outcome(2, "Revoked");
    assert!(proof["rejectedAt"].is_string() && proof["probes"].as_i64() >= Some(1), "{proof}");
    let answer = &rotation.ready_at(3)["requests"]["revoke"];
    assert_eq!((&answer["id"], text(&answer["result"])), (&claimed["id"], "Done"));
    assert_eq!(answer["clusterID"], cluster_id(&remote.admin));
    assert!(!is_accepted(&token) && is_accepted(&lab.token()));
}

fn stop(mut operator: Operator) {
    operator.0.signal("TERM");
    assert!(operator.0.wait().success());
}
