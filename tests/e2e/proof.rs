//! `Revoked` means that every API server refuses the token.

use serde_json::json;
use testbed::{eventually, throughout};

use crate::lab::*;

#[test]
fn when_the_status_says_revoked_both_of_two_api_servers_refuse_the_token() {
    let lab = Lab::new();
    let second = lab.plane.add_api_server(&[]);
    let _operator = lab.start_operator();
    let rotation = lab.apply(json!({}));
    rotation.ready_at(1);
    let old = lab.token();
    rotation.ask("rotate", "Done");

    // Its first use at the second server is just before the marker goes: the worst case for that cache.
    let elsewhere = second.anonymous.bearer(&old);
    assert_eq!(elsewhere.knock(), 200);
    rotation.request("finalize");
    throughout(
        "the proof",
        || retired(&rotation.status(), 1)["outcome"] == "Revoked",
        || _ = elsewhere.knock(),
    );
    assert_eq!((elsewhere.knock(), lab.accepts(&old)), (401, false));
}

#[test]
fn a_marker_held_by_a_finalizer_gives_still_accepted_until_two_rejections() {
    let lab = Lab::new();
    let _operator = lab.start_operator();
    let rotation = lab.apply(json!({"gracePeriod": "0s"}));
    rotation.ready_at(1);
    let (old, marker) = (lab.token(), lab.path("secrets", "deployer-slot-a"));
    lab.admin.patch(&marker, &json!({"metadata": {"finalizers": ["example.com/backup"]}})).ok();

    rotation.ask("rotate", "Done");
    let entry = rotation.outcome(1, "StillAccepted");
    assert!(seconds_between(&entry["markerDeletedAt"], &entry["lastAcceptedAt"]) >= 30, "{entry}");
    assert!(entry["rejectedAt"].is_null());
    assert_eq!(rotation.reports("PreviousRevoked", "StillAccepted")["status"], "False");
    assert_message(
        &rotation.reports("Stalled", "MarkerHeld"),
        "deployer-slot-a was deleted but is held by the finalizer example.com/backup",
    );
    assert_eq!(lab.await_event("StillAccepted")["type"], "Warning");

    assert_eq!(rotation.ask("rotate", "Pending")["current"]["revision"], 2, "the slot is not reused");
    let entry = rotation.outcome(1, "Revoked");
    assert!(seconds_between(&entry["lastAcceptedAt"], &entry["rejectedAt"]) >= 12, "{entry}");
    assert!(!lab.accepts(&old));
    assert_eq!(lab.admin.get(&marker).unwrap()["metadata"]["finalizers"], json!(["example.com/backup"]));

    lab.admin.patch(&marker, &json!({"metadata": {"finalizers": null}})).ok();
    rotation.ready_at(3);
}

#[test]
fn a_token_that_cannot_be_probed_is_unconfirmed() {
    let lab = Lab::without_rights(&SHARED);
    lab.grant(Some(&lab.namespace), &Lab::named_rules(&["get", "create", "patch", "delete"]));
    let _operator = lab.start_operator();
    let rotation = lab.apply(json!({"audiences": ["vault"], "gracePeriod": "0s"}));
    assert_eq!(condition(&rotation.ready_at(1), "Verified")["reason"], "Skipped");

    rotation.ask("rotate", "Done");
    assert!(rotation.outcome(1, "Unconfirmed")["markerDeletedAt"].is_string());
    assert_eq!(rotation.reports("PreviousRevoked", "Unconfirmed")["status"], "Unknown");
    eventually("the marker to be gone", || lab.secret("deployer-slot-a").is_none().then_some(()));
}
