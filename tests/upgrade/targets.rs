//! The release writes kubeconfigs and Argo CD's Secrets, and today's binary changes only the token in them.

use serde_json::json;
use testbed::ControlPlane;

use crate::{
    fleet::*,
    installation::Installation,
    version::Version::{Released, Today},
};

#[test]
fn the_targets_that_the_release_wrote_keep_their_names_and_servers() {
    let (installation, remote) =
        (Installation::printed_by(Released.binary()), ControlPlane::without_crd(&[]));
    let fleet = Fleet::new(&installation, &remote);
    let (hub, rotation) = (&fleet.hub, fleet.rotation());
    Released.apply_manifests(&installation.plane, "cluster-wide");
    let mut operator = installation.start_operator_from(Released.binary());
    fleet.join(Released, "0s");
    let consent = json!({"tokenrotor.dev/accept-from": format!("{}/{REMOTE_ROTATION}", hub.namespace)});
    for (name, data) in [
        ("their-argo", json!({"server": remote.server.url, "config": r#"{"bearerToken": "t"}"#})),
        ("their-flux", json!({"value": "clusters: []"})),
    ] {
        hub.create("v1", "Secret", name, json!({"metadata": {"annotations": consent}, "stringData": data}));
    }
    let targets = [("argo", "ArgoCD"), ("their-argo", "ArgoCD"), ("flux", "Flux"), ("their-flux", "Flux")];
    let mut secrets = targets.map(|(name, format)| json!({"name": name, "format": format})).to_vec();
    secrets.push(json!({"name": format!("{REMOTE_ROTATION}-token")}));
    rotation.change(json!({"secrets": secrets}));
    let without_the_token = |revision| {
        rotation.ready_at(revision);
        let token = fleet.token();
        targets.map(|(name, _)| {
            let values = ["name", "server", "config", "value"].map(|key| hub.value(name, key));
            format!("{values:?}").replace(&token, "TOKEN")
        })
    };
    let released = without_the_token(1);
    assert!(released.iter().all(|values| values.contains("TOKEN")));

    operator.0.signal("TERM");
    assert!(operator.0.wait().success());
    let _operator = installation.start_operator();
    Today.cli(hub, &format!("rotate {REMOTE_ROTATION}"), "").ok();
    assert!(without_the_token(2) == released, "more than the token changed");
}
