//! However a rotation is deleted, with the real garbage collector at work, its tokens die.

use serde_json::json;
use testbed::{ControlPlane, eventually, hub::Hub};

use crate::lab::*;

#[test]
fn foreground_and_orphan_deletion_return_when_the_tokens_are_dead_and_leave_nothing() {
    let plane = ControlPlane::start(&[]);
    let _controllers = plane.start_controller_manager();
    std::thread::scope(|scope| {
        for cascade in ["--cascade=foreground", "--cascade=orphan"] {
            let lab = Lab::without_rights(&plane);
            scope.spawn(move || {
                lab.grant_everything();
                let _operator = lab.start_operator();
                let rotation = lab.apply(json!({}));
                rotation.ready_at(1);
                let outgoing = lab.token();
                rotation.ask("rotate", "Done");
                let tokens = [outgoing, lab.token()];
                assert!(tokens.iter().all(|token| lab.accepts(token)));

                lab.kubectl(&["delete", "trot", NAME, cascade, "--timeout=180s"], "").ok();
                assert!(!tokens.iter().any(|token| lab.accepts(token)), "{cascade}");
                eventually("its Secrets to go", || lab.secret_names().is_empty().then_some(()));
                assert_eq!(lab.mints(), 2, "{cascade}");
            });
        }
    });
}

#[test]
fn a_set_that_is_deleted_with_cascade_orphan_leaves_its_rotations_also_while_the_operator_is_down() {
    let plane = ControlPlane::start(&[]);
    let (_controllers, hub) = (plane.start_controller_manager(), Hub::on(&plane));
    let (lab, cluster, operator) = (&hub.lab, hub.join(json!({})), hub.start_operator(&[]));
    let [seen, unseen, foreground] = ["seen", "unseen", "foreground"].map(|name| {
        cluster.admit((&lab.namespace, NAME), (&lab.namespace, name));
        let set =
            lab.apply_set(name, json!({"clusterSelector": {}, "template": {"serviceAccountName": NAME}}));
        set.until("its rotation", |status| status["ready"] == 1);
        (set, lab.rotation(&format!("{name}-{}", cluster.name)))
    });
    lab.kubectl(&["delete", "trotset", "seen", "--cascade=orphan", "--timeout=180s"], "").ok();
    drop(operator);
    lab.kubectl(&["delete", "trotset", "unseen", "--cascade=orphan", "--wait=false"], "").ok();
    let is_collected =
        || unseen.0.get().filter(|set| !set["metadata"]["finalizers"].to_string().contains("orphan"));
    eventually("the garbage collector", is_collected);

    let _operator = hub.start_operator(&[]);
    unseen.0.await_gone();
    lab.kubectl(&["delete", "trotset", "foreground", "--cascade=foreground", "--timeout=180s"], "").ok();
    assert!(foreground.1.get().is_none());
    for (_, rotation) in [seen, unseen] {
        assert!(rotation.get().unwrap()["metadata"]["deletionTimestamp"].is_null());
    }
}
