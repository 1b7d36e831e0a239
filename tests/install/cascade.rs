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
fn a_sets_rotations_outlive_cascade_orphan_and_a_new_uid_also_while_the_operator_is_down() {
    let plane = ControlPlane::start(&[]);
    let (_controllers, hub) = (plane.start_controller_manager(), Hub::on(&plane));
    let (lab, cluster, operator) = (&hub.lab, hub.join(json!({})), hub.start_operator(&[]));
    let apply =
        |name| lab.apply_set(name, json!({"clusterSelector": {}, "template": {"serviceAccountName": NAME}}));
    let delete = |name, cascade| lab.kubectl(&["delete", "trotset", name, cascade, "--wait=false"], "").ok();
    let [seen, unseen, restored, foreground, background] =
        ["seen", "unseen", "restored", "foreground", "background"].map(|name| {
            cluster.admit((&lab.namespace, NAME), (&lab.namespace, name));
            let set = apply(name);
            set.until("its rotation", |status| status["ready"] == 1);
            (set, lab.rotation(&format!("{name}-{}", cluster.name)))
        });
    delete("seen", "--cascade=orphan");
    seen.0.await_gone();

    drop(operator);
    delete("unseen", "--cascade=orphan");
    delete("foreground", "--cascade=foreground");
    delete("background", "--cascade=background");
    // To the garbage collector, a restore looks like this: the UID that the dependents name is gone.
    lab.admin.patch(&restored.0.path, &json!({"metadata": {"finalizers": null}})).ok();
    restored.0.delete();
    apply("restored");
    eventually("the garbage collector", || {
        let has_only_ours =
            |set: &Rotation<'_>| items(&set.get().unwrap()["metadata"]["finalizers"]).len() == 1;
        (has_only_ours(&unseen.0)
            && has_only_ours(&foreground.0)
            && lab.secret("restored-set-anchor").is_none())
        .then_some(())
    });

    let _operator = hub.start_operator(&[]);
    for (set, rotation) in [&foreground, &background] {
        set.await_gone();
        assert!(rotation.get().is_none());
    }
    unseen.0.await_gone();
    for set in [&apply("seen"), &restored.0] {
        set.until("the rotation of the set before", |status| status["ready"] == 1);
    }
    for (_, rotation) in [&seen, &unseen, &restored] {
        assert!(rotation.get().unwrap()["metadata"]["deletionTimestamp"].is_null());
        assert_eq!(rotation.status()["current"]["revision"], 1);
    }
    restored.0.delete();
    restored.1.await_gone();
}
