//! However a rotation is deleted, with the real garbage collector at work, its tokens die.

use serde_json::json;
use testbed::{ControlPlane, eventually};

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
