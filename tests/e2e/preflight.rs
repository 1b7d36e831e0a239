//! What is missing is named before anything is created.

use serde_json::json;

use crate::lab::*;

#[test]
fn a_missing_delete_verb_is_named_before_anything_is_created() {
    let lab = Lab::without_rights(&SHARED);
    let role = lab.grant(Some(&lab.namespace), &Lab::named_rules(&["get", "create", "patch"]));
    let _operator = lab.start_operator();
    let rotation = lab.apply(json!({}));

    // The first answers may be from before the grant took effect.
    let missing = format!(
        "may not delete secrets {0}/deployer-slot-a, delete secrets {0}/deployer-slot-b",
        lab.namespace
    );
    let status =
        rotation.until("the verb to be named", |status| says(condition(status, "PreflightPassed"), &missing));
    for kind in ["PreflightPassed", "Stalled", "Ready"] {
        assert_eq!(condition(&status, kind)["reason"], "MissingPermission");
    }
    assert_eq!((lab.secret_names(), lab.mints()), (vec![], 0));
    assert!(rotation.get().unwrap()["metadata"]["finalizers"].is_null());

    lab.admin.patch(&role, &json!({"rules": Lab::named_rules(&["get", "create", "patch", "delete"])})).ok();
    assert!(condition(&rotation.ready_at(1), "Stalled").is_null());
}

#[test]
fn missing_consent_is_named_with_the_line_that_mends_it() {
    let lab = Lab::new();
    let account = lab.path("serviceaccounts", NAME);
    let consent = |names| json!({"metadata": {"annotations": {"tokenrotor.dev/rotations": names}}});
    lab.admin.patch(&account, &consent("nightly, deploy")).ok();
    let _operator = lab.start_operator();
    let rotation = lab.apply(json!({}));

    let refusal = rotation.reports("PreflightPassed", "NoConsent");
    rotation.ask("rotate", "Pending");
    assert_eq!((lab.secret_names(), lab.mints()), (vec![], 0));
    assert_eq!(lab.await_event("NoConsent")["type"], "Warning");

    let (_, fix) = text(&refusal["message"]).split_once("kubectl ").unwrap();
    assert!(fix.ends_with("tokenrotor.dev/rotations=nightly,deploy,deployer"), "{fix}");
    lab.plane.kubectl(&fix.split(' ').collect::<Vec<_>>(), "").ok();
    assert_eq!(rotation.ready_at(1)["requests"]["rotate"]["result"], "Done");

    lab.admin.patch(&account, &consent("")).ok();
    rotation.reports("Stalled", "NoConsent");
    assert_message(&rotation.ask("rotate", "Pending")["requests"]["rotate"], "has not consented");
    assert_eq!(lab.mints(), 1);
}

#[test]
fn a_missing_service_account_is_named() {
    let lab = Lab::new();
    let _operator = lab.start_operator();
    let rotation = lab.apply(json!({"serviceAccountName": "nobody"}));
    assert_message(
        &rotation.reports("PreflightPassed", "ServiceAccountNotFound"),
        "create serviceaccount nobody",
    );
    assert_eq!(lab.secret_names(), [""; 0]);
}
