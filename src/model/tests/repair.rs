//! Accidents, and the deletion of a rotation.

use serde_json::json;

use crate::{
    api::{
        RequestKind::{Revoke, Rollback, Rotate},
        RequestResult::Done,
        Slot,
    },
    model::{
        CallKind, Event, LEDGER, SLOT_A, SLOT_B, TARGET, key,
        scenario::{Scenario, assert_contains},
        start,
    },
};

fn lose_status(scenario: &mut Scenario) -> &mut Scenario {
    scenario.server().edit_rotation(|rotation| rotation.status = Default::default());
    scenario
}

fn delete_rotation(scenario: &mut Scenario) -> &mut Scenario {
    scenario.server().edit_rotation(|rotation| rotation.is_deleted = true);
    scenario
}

#[test]
fn a_deleted_marker_gets_a_new_token_at_once() {
    let mut scenario = Scenario::issued(json!({}));
    assert_eq!(scenario.suffer(Event::Delete(SLOT_A)).run(0).delivered(), Some(2));
    assert_eq!(scenario.settle().history(), ["1 MarkerDeleted Revoked"]);
}

#[test]
fn a_recreated_service_account_gets_a_slot_for_its_new_token_at_the_second_look() {
    let mut scenario = Scenario::rotated(json!({}));
    scenario.server().account.as_mut().unwrap().uid = Some("account-2".into());
    scenario.server().invalidate(start(), |_| true);
    assert_eq!((scenario.run(1).delivered(), scenario.run(1).delivered()), (Some(2), Some(3)));
    assert_eq!(
        scenario.settle().history(),
        ["2 ServiceAccountDeleted Revoked", "1 ServiceAccountDeleted Revoked"]
    );
}

#[test]
fn a_token_is_replaced_at_its_second_rejection() {
    let mut scenario = Scenario::issued(json!({}));
    scenario.server().invalidate(start(), |_| true);
    let calls = scenario.run(605).take_calls();
    let probes =
        calls.iter().take_while(|call| !call.starts_with("create")).filter(|call| call.starts_with("probe"));
    assert_eq!(probes.count(), 2);
    assert_eq!(scenario.settle().history(), ["1 Rejected Revoked"]);
}

#[test]
fn a_lost_status_is_rebuilt_from_the_ledger() {
    let mut scenario = Scenario::rotated(json!({}));
    let status = scenario.status().clone();
    assert_eq!(lose_status(&mut scenario).suffer(Event::Crash).run(0).take_writes(), ["write the status"]);
    assert_eq!(*scenario.status(), status);
}

#[test]
fn a_lost_ledger_gets_a_new_token_and_the_delivered_one_keeps_its_grace() {
    let cases: [fn(&mut Scenario) -> &mut Scenario; 3] = [
        |scenario| scenario.suffer(Event::Delete(LEDGER)),
        |scenario| scenario.put(LEDGER, "ledger.json", "ruined"),
        |scenario| lose_status(scenario).suffer(Event::Delete(LEDGER)),
    ];
    for lose in cases {
        let mut scenario = Scenario::issued(json!({}));
        lose(&mut scenario).run(0);
        assert_eq!((scenario.revisions(), scenario.grace_end()), ((Some(2), Some(1)), Some(60)));
        assert_eq!(scenario.settle().history(), ["1 Recovered Revoked"]);
    }
}

#[test]
fn a_ledger_lost_in_grace_keeps_the_published_end() {
    let mut scenario = Scenario::rotated(json!({}));
    scenario.run(30).suffer(Event::Delete(LEDGER)).run(29);
    assert_eq!(
        (scenario.revisions(), scenario.grace_end(), scenario.accepted()),
        ((Some(2), Some(1)), Some(60), vec![1, 2])
    );
    assert_eq!(scenario.settle().history(), ["2 Recovered Revoked", "1 Recovered Unconfirmed"]);
}

#[test]
fn a_lost_ledger_replays_no_request() {
    let mut scenario = Scenario::issued(json!({}));
    scenario.ask(Revoke).settle().ask(Rollback).ask(Rotate).settle();
    let answers = scenario.status().requests.clone();
    assert_eq!(scenario.suffer(Event::Delete(LEDGER)).run(15).accepted(), [3, 4]);
    assert_eq!(scenario.status().requests, answers);
}

#[test]
fn a_ledger_of_a_newer_format_stalls_and_only_revoke_touches_anything() {
    let mut scenario = Scenario::rotated(json!({}));
    scenario.edit_ledger(|ledger| ledger["format"] = json!(3)).suffer(Event::Delete(TARGET)).ask(Rotate);
    let ledger = scenario.ledger_json();
    assert!(scenario.run(600).take_writes().iter().all(|write| write == "write the status"));
    assert_contains(
        &scenario.condition("Stalled"),
        "LedgerTooNew: the ledger ci/deployer-ledger has format 3",
    );
    scenario.ask(Revoke).run(0).assert_answer(Revoke, Done, "deleted");
    assert!(scenario.secret_names() == [LEDGER] && scenario.ledger_json() == ledger);
}

#[test]
fn a_restore_with_new_uids_is_taken_over_and_gets_a_new_token() {
    let mut scenario = Scenario::issued(json!({}));
    scenario.ask(Revoke).settle().ask(Rotate).run(0);
    for name in [LEDGER, SLOT_A, SLOT_B, TARGET] {
        let mut backup = scenario.secret(name).unwrap().clone();
        backup.uid += "-restored";
        scenario.server().delete(&key(name));
        scenario.server().edit_secret(&key(name), |secret| *secret = backup);
    }
    lose_status(&mut scenario).server().edit_rotation(|rotation| {
        rotation.uid = "rotation-2".into();
        rotation.owner.uid = Some(rotation.uid.clone());
    });
    assert_eq!(scenario.suffer(Event::Crash).settle().accepted(), [4]);
    assert!(
        scenario.world.server.secrets().all(|(_, secret)| secret
            .owners
            .iter()
            .map(|owner| &owner.uid)
            .eq(["rotation-2"]))
    );
}

#[test]
fn someones_secret_under_a_derived_name_stalls_the_rotation_and_is_left_alone() {
    for name in [LEDGER, SLOT_A, SLOT_B] {
        let mut scenario = Scenario::new(json!({}));
        scenario.annotate(name, "owner", "someone").run(0).ask(Revoke).run(60);
        assert_contains(&scenario.condition("Stalled"), &format!("SecretNameTaken: Secret ci/{name} exists"));
        assert_eq!(scenario.secret_names(), [name]);
    }
}

#[test]
fn a_deleted_rotation_goes_once_its_tokens_are_proven_dead() {
    let mut scenario = Scenario::rotated(json!({}));
    assert!(delete_rotation(&mut scenario).run(11).rotation().has_finalizer());
    assert!(scenario.run(1).world.server.rotation.is_none());
    assert!(scenario.secret_names().is_empty() && scenario.accepted().is_empty());
    assert!(!scenario.events.concat().contains("DeletedWithoutProof"));
}

#[test]
fn a_deletion_that_cannot_be_proven_warns_and_lets_go() {
    let cases: [(&str, fn(&mut Scenario) -> &mut Scenario, &str); 2] = [
        ("None", |scenario| scenario, "has no marker, and stays valid"),
        ("Marker", lose_the_right_to_delete, "cannot delete the marker in slot a"),
    ];
    for (binding, spoil, message) in cases {
        let mut scenario = Scenario::issued(json!({"binding": binding}));
        assert!(delete_rotation(spoil(&mut scenario)).run(0).is_gone(), "{message}");
        let parting = scenario.events.last().unwrap();
        assert_contains(parting, "DeletedWithoutProof");
        assert_contains(parting, message);
    }
}

fn lose_the_right_to_delete(scenario: &mut Scenario) -> &mut Scenario {
    scenario.server().quirks.edit(|quirks| quirks.denied.push("delete secrets ci/deployer-slot-a"));
    scenario.fail(CallKind::DeleteMarker(Slot::A), 403)
}

#[test]
fn a_deletion_waits_while_no_garbage_collector_will_take_its_marker() {
    let cases: [fn(&mut Scenario) -> &mut Scenario; 3] = [
        |scenario| scenario.fail(CallKind::DeleteMarker(Slot::A), 403),
        |scenario| scenario.fail(CallKind::DeleteMarker(Slot::A), 403).fail(CallKind::AskRight, 500),
        |scenario| {
            scenario.server().edit_rotation(|rotation| rotation.orphans_its_secrets = true);
            lose_the_right_to_delete(scenario)
        },
    ];
    for spoil in cases {
        let mut scenario = Scenario::issued(json!({}));
        assert!(!delete_rotation(spoil(&mut scenario)).run(300).is_gone());
        assert_contains(&scenario.condition("Ready"), "the deletion waits until the tokens are revoked");
        assert!(scenario.heal().run(330).is_gone() && scenario.accepted().is_empty());
        assert_contains(scenario.events.last().unwrap(), "Revoked: revision 1");
    }
}

#[test]
fn a_deletion_waits_out_the_leeway_of_a_held_marker() {
    let mut scenario = Scenario::issued(json!({}));
    assert!(!delete_rotation(scenario.annotate(SLOT_A, "finalizer", "example.com/x")).run(70).is_gone());
    assert!(scenario.run(30).is_gone() && scenario.accepted().is_empty());
    assert_contains(&scenario.events.concat(), "Revoked: revision 1");
}

#[test]
fn a_deletion_waits_out_a_transient_fault() {
    for call in [
        CallKind::DeleteMarker(Slot::A),
        CallKind::DeleteTarget(TARGET),
        CallKind::DeleteLedger,
        CallKind::Read(SLOT_A),
    ] {
        let mut scenario = Scenario::issued(json!({}));
        assert!(
            delete_rotation(&mut scenario).fail(call, 500).run(60).rotation().has_finalizer(),
            "{call:?}"
        );
        assert!(scenario.heal().settle().secret_names().is_empty(), "{call:?}");
    }
}

#[test]
fn a_lost_ledger_is_not_rebuilt_while_a_marker_cannot_be_read() {
    let mut scenario = Scenario::rotated(json!({}));
    scenario.suffer(Event::Delete(LEDGER)).fail(CallKind::Read(SLOT_A), 500).run(5).heal().run(54);
    assert_eq!((scenario.revisions(), scenario.grace_end()), ((Some(2), Some(1)), Some(60)));
}
