//! A marker whose metadata was stripped still dies, under the installed role and policies.

use serde_json::json;
use testbed::eventually;

use crate::{installation::*, lab::*};

#[test]
fn a_token_whose_marker_was_stripped_dies_by_revoke_and_by_deletion() {
    let installation = Installation::kustomized("default");
    let mut operator = installation.start_operator();
    let labs = [(); 4].map(|()| installation.lab());
    let tokens = labs.each_ref().map(|lab| {
        lab.apply(json!({})).ready_at(1);
        lab.token()
    });

    // Stopped, so that it neither remembers the markers nor repairs the ledgers.
    operator.0.signal("TERM");
    operator.0.wait();
    for (index, lab) in labs.iter().enumerate() {
        let stripped = json!({"metadata": {"labels": null, "annotations": null, "ownerReferences": null}});
        lab.admin.patch(&lab.path("secrets", "deployer-slot-a"), &stripped).ok();
        if index >= 2 {
            let mut ledger: serde_json::Value = lab.value(LEDGER, "ledger.json").unwrap().parse().unwrap();
            ledger.as_object_mut().unwrap().remove("current");
            let patch = json!({"stringData": {"ledger.json": ledger.to_string()}});
            lab.admin.patch(&lab.path("secrets", LEDGER), &patch).ok();
        }
        if index % 2 == 0 { _ = lab.rotation(NAME).request("revoke") } else { lab.rotation(NAME).delete() }
    }

    let _operator = installation.start_operator();
    for (index, (lab, token)) in labs.iter().zip(&tokens).enumerate() {
        if index % 2 == 0 {
            lab.rotation(NAME).outcome(1, "Revoked");
            assert!(lab.accepts(&lab.token()));
        } else {
            lab.rotation(NAME).await_gone();
            eventually("no Secret to be left", || lab.secret_names().is_empty().then_some(()));
        }
        assert!(!lab.accepts(token), "case {index}");
    }
}
