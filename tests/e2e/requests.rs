//! `revoke`, `rollback`, `finalize` and `suspend`, by annotation.

use serde_json::json;
use testbed::{Action, eventually};

use crate::lab::*;

/// Leaves revision 1 in grace and revision 2 current, and returns both tokens.
pub fn in_grace(lab: &Lab, rotation: &Rotation) -> [String; 2] {
    rotation.ready_at(1);
    let old = lab.token();
    rotation.ask("rotate", "Done");
    rotation.reports("PreviousRevoked", "InGrace");
    let tokens = [old, lab.token()];
    assert!(tokens.iter().all(|token| lab.accepts(token)));
    tokens
}

fn assert_revoke_kills(lab: &Lab, rotation: &Rotation, tokens: &[String; 2]) {
    rotation.ask("revoke", "Done");
    assert_eq!(rotation.outcome(2, "Revoked")["cause"], "RevokeRequested");
    assert!(!tokens.iter().any(|token| lab.accepts(token)));
}

#[test]
fn revoke_works_while_suspended_and_the_new_token_waits_for_the_resume() {
    let lab = Lab::new();
    let _operator = lab.start_operator();
    let rotation = lab.apply(json!({}));
    let tokens = in_grace(&lab, &rotation);
    let said = lab.cli("suspend deployer", "").ok();
    assert_says(&said, "suspended; revision 2 expires at");
    assert_says(&said, "nothing replaces it while suspended");
    assert!(rotation.ready_at(2)["nextRotationAt"].is_null());
    assert_message(&rotation.ask("rotate", "Refused")["requests"]["rotate"], "suspended");

    assert_revoke_kills(&lab, &rotation, &tokens);
    assert_eq!(rotation.reports("Ready", "Suspended")["status"], "False");
    assert_eq!((lab.secret_names(), lab.mints()), (vec![LEDGER.to_owned(), TARGET.to_owned()], 2));

    lab.cli("resume deployer", "").ok();
    rotation.ready_at(3);
    assert!(lab.accepts(&lab.token()));
}

#[test]
fn revoke_works_while_minting_is_forbidden() {
    let lab = Lab::without_rights(&SHARED);
    let mut rules = Lab::named_rules(&["get", "create", "patch", "delete"]);
    let role = lab.grant(Some(&lab.namespace), &rules);
    let _operator = lab.start_operator();
    let rotation = lab.apply(json!({}));
    let tokens = in_grace(&lab, &rotation);
    rules.as_array_mut().unwrap().retain(|rule| rule["resources"] != json!(["serviceaccounts/token"]));
    lab.admin.patch(&role, &json!({"rules": rules})).ok();
    eventually("the right to go", || {
        let can_i =
            ["auth", "can-i", "create", "sa/deployer", "--subresource=token", "--as", &lab.operator_user];
        (lab.kubectl(&can_i, "").code == Some(1)).then_some(())
    });

    assert_revoke_kills(&lab, &rotation, &tokens);
    assert!(rotation.status()["current"].is_null());
    assert_message(condition(&rotation.status(), "Ready"), "serviceaccounts/token");
}

#[test]
fn revoke_works_with_a_ruined_ledger() {
    let lab = Lab::new();
    let operator = lab.start_operator();
    let rotation = lab.apply(json!({}));
    let tokens = in_grace(&lab, &rotation);
    drop(operator);
    lab.admin
        .patch(&lab.path("secrets", LEDGER), &json!({"stringData": {"ledger.json": "{\"format\": 1, "}}))
        .ok();
    rotation.request("revoke");

    let _operator = lab.start_operator();
    rotation.ready_at(3);
    rotation.outcome(2, "Revoked");
    rotation.outcome(1, "Unconfirmed");
    assert!(!tokens.iter().any(|token| lab.accepts(token)) && lab.accepts(&lab.token()));
}

#[test]
fn revoke_works_with_a_ledger_of_a_newer_format_and_does_not_touch_it() {
    let lab = Lab::new();
    let _operator = lab.start_operator();
    let rotation = lab.apply(json!({}));
    let tokens = in_grace(&lab, &rotation);
    let ledger = lab
        .admin
        .patch(&lab.path("secrets", LEDGER), &json!({"stringData": {"ledger.json": "{\"format\": 3}"}}))
        .ok();
    assert_message(&rotation.reports("Stalled", "LedgerTooNew"), "format 3");

    assert_revoke_kills(&lab, &rotation, &tokens);
    assert_eq!(lab.secret(LEDGER), Some(ledger));
    assert_eq!(lab.secret_names(), [LEDGER, TARGET]);
}

#[test]
fn revoke_works_while_the_ledger_cannot_be_read_or_written() {
    for method in ["GET", "PATCH"] {
        let lab = Lab::new();
        let (_operator, proxy) = lab.start_proxied_operator();
        let rotation = lab.apply(json!({}));
        let tokens = in_grace(&lab, &rotation);
        proxy.set_rule(move |call| {
            if call.is(method, LEDGER) { Action::fail(500, "cannot decrypt") } else { Action::Forward }
        });
        // A changed ledger has to be read again.
        lab.admin
            .patch(&lab.path("secrets", LEDGER), &json!({"metadata": {"labels": {"touched": "yes"}}}))
            .ok();
        assert_revoke_kills(&lab, &rotation, &tokens);

        proxy.clear_rule();
        rotation.ready_at(3);
        assert!(lab.accepts(&lab.token()));
    }
}

#[test]
fn revoke_is_refused_without_markers_and_says_until_when() {
    let lab = Lab::new();
    let _operator = lab.start_operator();
    let rotation = lab.apply(json!({"binding": "None"}));
    let expiry = rotation.ready_at(1)["current"]["expiresAt"].clone();
    assert_says(lab.cli("revoke deployer", "").failed(1), &format!("stay valid until {}", text(&expiry)));
    assert_eq!(lab.await_event("RequestRefused")["type"], "Warning");
    rotation.ready_at(1);
}

#[test]
fn an_old_request_that_gitops_restores_is_not_replayed() {
    let lab = Lab::new();
    let operator = lab.start_operator_at(&lab.plane.server.url, &["--check-interval=1s"]);
    let rotation = lab.apply(json!({}));
    rotation.ready_at(1);
    let first = rotation.ask("revoke", "Done")["requests"]["revoke"]["id"].clone();
    rotation.ready_at(2);
    rotation.ask("revoke", "Done");
    let status = rotation.ready_at(3);

    rotation.annotate("revoke", text(&first));
    operator.await_reconciles(2);
    drop(operator);
    lab.start_operator_at(&lab.plane.server.url, &["--check-interval=1s"]).await_reconciles(2);
    assert_eq!(
        (&rotation.status()["current"], &rotation.status()["requests"]),
        (&status["current"], &status["requests"])
    );
    assert!(lab.accepts(&lab.token()));
}

#[test]
fn rollback_restores_the_old_token_and_it_stays_although_the_spec_changed() {
    let lab = Lab::new();
    let operator = lab.start_operator_at(&lab.plane.server.url, &["--check-interval=1s"]);
    let rotation = lab.apply(json!({}));
    rotation.ready_at(1);
    let old = lab.token();
    rotation.change(json!({"lifetime": "2h"}));
    rotation.ready_at(2);
    let new = lab.token();
    rotation.ask("rotate", "Pending");

    assert_says(lab.cli("rollback deployer", "").ok(), "revision 1 is current again");
    let status = rotation.ready_at(1);
    assert_eq!(status["previous"]["revision"], 2);
    assert_eq!(status["requests"]["rotate"]["result"], "Refused");
    assert!(lab.token() == old && lab.accepts(&new));

    assert_says(lab.cli("finalize deployer", "").ok(), "2    RolledBack  Revoked");
    operator.await_reconciles(2);
    rotation.ready_at(1);
    assert!(lab.accepts(&old) && !lab.accepts(&new));
    assert_eq!(lab.mints(), 2);

    rotation.change(json!({"lifetime": "3h"}));
    rotation.ready_at(3);
}

#[test]
fn rollback_changes_nothing_when_the_old_marker_is_gone_though_the_cache_accepts_its_token() {
    let lab = Lab::new();
    let (operator, proxy) = lab.start_proxied_operator();
    let rotation = lab.apply(json!({}));
    let [_, new] = in_grace(&lab, &rotation);
    drop(operator);
    let target = lab.secret(TARGET);
    lab.admin.delete(&lab.path("secrets", "deployer-slot-a")).ok();
    rotation.request("rollback");

    // However slow this machine is, every review is answered as by a warm cache.
    let warm = lab.plane.server.anonymous.bearer(&new);
    proxy.set_rule(move |call| {
        if call.is("POST", "/selfsubjectreviews") {
            Action::Answer(warm.post(call.path(), &call.body()))
        } else {
            Action::Forward
        }
    });
    let _operator = lab.start_operator_at(&proxy.url, &["--public-server", &lab.plane.server.url]);
    let status =
        rotation.until("the refusal", |status| status["requests"]["rollback"]["result"] == "Refused");
    assert_message(&status["requests"]["rollback"], "nothing was changed");
    assert_eq!(status["current"]["revision"], 2);
    assert!(lab.secret(TARGET) == target);
}

#[test]
fn in_a_mass_revoke_both_markers_of_every_rotation_go_before_any_new_token_is_minted() {
    let lab = Lab::new();
    let operator = lab.start_operator();
    let rotations: Vec<_> = (0..10).map(|index| lab.apply_named(&format!("r{index}"), json!({}))).collect();
    for rotation in &rotations {
        rotation.ready_at(1);
        rotation.ask("rotate", "Done");
    }
    drop(operator);
    rotations.iter().for_each(|rotation| _ = rotation.request("revoke"));

    let operator = lab.start_operator_at(&lab.plane.server.url, &["--concurrency=1"]);
    rotations.iter().for_each(|rotation| _ = rotation.ready_at(3));
    let steps: Vec<_> =
        operator.records().iter().filter_map(|record| record["step"].as_str().map(str::to_owned)).collect();
    let before_any_mint = steps.iter().take_while(|step| !step.starts_with("mint"));
    assert_eq!(
        before_any_mint.filter(|step| step.starts_with("delete the marker")).count(),
        20,
        "{steps:#?}"
    );
}
