//! A token's whole life: issued, delivered, replaced, in grace, revoked, proven dead.

use chrono::Utc;
use serde_json::{Value, json};
use testbed::throughout;

use crate::lab::*;

/// Checks both tokens until the old one's proof is in, and returns that.
fn watch_the_handover(lab: &Lab, rotation: &Rotation, old: &str) -> Value {
    let status = rotation.until("the grace period", |status| status["previous"]["graceEndsAt"].is_string());
    let (new, grace_end) = (lab.token(), time(&status["previous"]["graceEndsAt"]));
    assert!(new != old);
    assert_eq!(condition(&status, "PreviousRevoked")["reason"], "InGrace");
    assert_ne!(status["current"]["slot"], status["previous"]["slot"]);

    throughout(
        "the proof",
        || retired(&rotation.status(), 1)["outcome"] == "Revoked",
        || {
            assert!(lab.accepts(&new), "the new token works throughout");
            assert!(lab.accepts(old) || Utc::now() >= grace_end, "the old token works through its grace");
        },
    );
    assert!(!lab.accepts(old));

    let entry = rotation.outcome(1, "Revoked");
    assert!(time(&entry["markerDeletedAt"]) >= grace_end);
    assert!(seconds_between(&entry["markerDeletedAt"], &entry["rejectedAt"]) >= 12, "{entry}");
    assert_eq!(entry["credentialID"], status["previous"]["credentialID"]);
    entry
}

#[test]
fn a_requested_rotation_keeps_the_old_token_through_grace_and_then_proves_it_dead() {
    let lab = Lab::new();
    let operator = lab.start_operator_at(&lab.plane.server.url, &["--public-server", &lab.plane.server.url]);
    let targets = json!([{"name": TARGET}, {"name": "config", "format": "Kubeconfig"}]);
    let rotation = lab.apply(json!({"gracePeriod": "15s", "secrets": targets}));

    let status = rotation.ready_at(1);
    let kinds: Vec<_> =
        items(&status["conditions"]).iter().map(|c| (text(&c["type"]), text(&c["status"]))).collect();
    assert_eq!(
        kinds,
        [("Ready", "True"), ("PreflightPassed", "True"), ("Verified", "True"), ("Delivered", "True")]
    );
    assert_eq!(status["grantedLifetime"], "24h");
    assert_eq!(lab.secret_names(), ["config", LEDGER, "deployer-slot-a", TARGET]);
    let marker = lab.secret("deployer-slot-a").unwrap();
    assert_eq!((&marker["immutable"], &marker["data"]), (&json!(true), &Value::Null));
    assert_eq!(lab.value(TARGET, "ca.crt"), Some(lab.plane.authority.pem()));
    assert_eq!(lab.value(TARGET, "namespace").as_ref(), Some(&lab.namespace));
    let annotations = &lab.secret(TARGET).unwrap()["metadata"]["annotations"];
    assert_eq!(annotations["tokenrotor.dev/revision"], "1");
    assert_eq!(annotations["tokenrotor.dev/expires-at"], status["current"]["expiresAt"]);

    let old = lab.token();
    rotation.ask("rotate", "Done");
    let entry = watch_the_handover(&lab, &rotation, &old);
    assert_eq!(entry["cause"], "RotateRequested");
    assert_eq!(rotation.reports("PreviousRevoked", "Revoked")["status"], "True");
    assert_eq!(lab.secret_names(), ["config", LEDGER, "deployer-slot-b", TARGET]);
    assert_eq!(lab.kubectl_identity(&lab.value("config", "kubeconfig").unwrap()), lab.username());

    assert_message(&lab.await_event("Revoked"), "revision 1 was rejected at");
    let mut records = operator.audit_records();
    records.retain(|record| record["event"] != "request");
    let trail: Vec<_> =
        records.iter().map(|record| (text(&record["event"]), record["revision"].as_i64().unwrap())).collect();
    assert_eq!(trail, [("issued", 1), ("issued", 2), ("retired", 1)]);
    assert_eq!(
        (&records[2]["credential_id"], &records[2]["rejected_at"]),
        (&entry["credentialID"], &entry["rejectedAt"])
    );
    assert!(!lab.plane.server.calls_by(&lab.username()).is_empty());
}

#[test]
fn a_scheduled_rotation_runs_with_rights_limited_by_name() {
    let lab = Lab::without_rights(&SHARED);
    lab.grant(Some(&lab.namespace), &Lab::named_rules(&["get", "create", "patch", "delete"]));
    let _operator = lab.start_operator();
    let rotation = lab.apply(json!({"rotateEvery": "20s", "gracePeriod": "10s"}));

    let status = rotation.ready_at(1);
    let old = lab.token();
    assert!((19..=20).contains(&seconds_between(&status["current"]["issuedAt"], &status["nextRotationAt"])));
    let second = rotation.ready_at(2);
    assert!(time(&second["current"]["issuedAt"]) >= time(&status["nextRotationAt"]));
    rotation.change(json!({"rotateEvery": "8h"}));

    assert_eq!(watch_the_handover(&lab, &rotation, &old)["cause"], "Scheduled");
    rotation.delete();
    rotation.await_gone();
    assert_eq!(lab.secret_names(), [""; 0]);
}

#[test]
fn a_rotate_request_waits_for_a_free_slot_and_says_until_when() {
    let lab = Lab::new();
    let _operator = lab.start_operator();
    let rotation = lab.apply(json!({"gracePeriod": "20s"}));
    rotation.ready_at(1);
    let grace_end = rotation.ask("rotate", "Done")["previous"]["graceEndsAt"].clone();

    let status = rotation.ask("rotate", "Pending");
    assert_message(&status["requests"]["rotate"], text(&grace_end));
    assert_message(&status["requests"]["rotate"], "finalize");
    assert!(condition(&status, "Reconciling").is_null() && condition(&status, "Stalled").is_null());

    let status = rotation.ready_at(3);
    assert_eq!(status["requests"]["rotate"]["result"], "Done");
    assert!(time(&status["current"]["issuedAt"]) >= time(&grace_end));
}

#[test]
fn a_changed_lifetime_rotates_and_a_changed_schedule_does_not() {
    let lab = Lab::new();
    let _operator = lab.start_operator();
    let rotation = lab.apply(json!({"lifetime": "1d"}));
    rotation.ready_at(1);

    rotation.change(json!({"lifetime": "24h0m0s", "rotateEvery": "1.5h"}));
    let status = rotation.ready_at(1);
    assert!(
        (5130..=5400).contains(&seconds_between(&status["current"]["issuedAt"], &status["nextRotationAt"]))
    );

    rotation.change(json!({"lifetime": "7d"}));
    assert_eq!(rotation.ready_at(2)["grantedLifetime"], "7d");
    assert_eq!(lab.mints(), 2);
}

#[test]
fn a_server_that_caps_lifetimes_gets_one_mint_and_a_rotation_before_the_expiry() {
    let lab = Lab::new();
    let capped = lab.plane.add_api_server(&["--service-account-max-token-expiration=1h"]);
    let operator = lab.start_operator_at(&capped.url, &["--check-interval=1s"]);
    let rotation = lab.apply(json!({"lifetime": "30d", "rotateEvery": "7d", "gracePeriod": "72h"}));

    let status = rotation.ready_at(1);
    assert_eq!(status["grantedLifetime"], "1h");
    assert!(
        (360..=522).contains(&seconds_between(&status["nextRotationAt"], &status["current"]["expiresAt"])),
        "{status}"
    );
    assert_message(
        &lab.await_event("LifetimeCapped"),
        "granted 1h of the 30d asked for; the token is replaced every 54m",
    );
    operator.await_reconciles(3);
    let calls = capped.calls_by(&lab.operator_user);
    assert_eq!(calls.iter().filter(|call| call["objectRef"]["subresource"] == "token").count(), 1);

    let status = rotation.ask("rotate", "Done");
    assert_eq!(
        status["previous"]["graceEndsAt"], status["nextRotationAt"],
        "the slot is free when it is next needed"
    );
}

#[test]
fn without_a_binding_the_old_token_is_reported_as_valid_until_it_expires() {
    let lab = Lab::new();
    let _operator = lab.start_operator();
    let rotation = lab.apply(json!({"binding": "None", "gracePeriod": "0s"}));
    let first = rotation.ready_at(1);
    let old = lab.token();

    rotation.ask("rotate", "Done");
    rotation.outcome(1, "ValidUntilExpiry");
    let reported = rotation.reports("PreviousRevoked", "ValidUntilExpiry");
    assert_eq!(reported["status"], "False");
    assert_message(&reported, text(&first["current"]["expiresAt"]));
    assert!(lab.accepts(&old) && lab.token() != old);
    assert_eq!(lab.secret_names(), [LEDGER, TARGET]);
}
