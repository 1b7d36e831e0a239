//! Accidents, and the deletion of a rotation.

use serde_json::json;

use super::{
    lab::{Lab, assert_contains},
    model::{Event, LEDGER, SLOT_A, SLOT_B, TARGET, key, start},
};
use crate::api::{
    RequestKind::{Revoke, Rollback, Rotate},
    RequestResult::Done,
};

fn lose_status(lab: &mut Lab) -> &mut Lab {
    lab.server().edit_rotation(|rotation| rotation.status = Default::default());
    lab
}

fn delete_rotation(lab: &mut Lab) -> &mut Lab {
    lab.server().edit_rotation(|rotation| rotation.is_deleted = true);
    lab
}

#[test]
fn a_deleted_marker_gets_a_new_token_at_once() {
    let mut lab = Lab::issued(json!({}));
    assert_eq!(lab.suffer(Event::Delete(SLOT_A)).run(0).delivered(), Some(2));
    assert_eq!(lab.settle().history(), ["1 MarkerDeleted Revoked"]);
}

#[test]
fn a_recreated_service_account_gets_a_new_token_at_once() {
    let mut lab = Lab::rotated(json!({}));
    lab.server().account.as_mut().unwrap().uid = "account-2".into();
    lab.server().invalidate(start(), |_| true);
    assert_eq!(lab.run(0).delivered(), Some(3));
    assert_eq!(
        lab.settle().history(),
        ["2 ServiceAccountDeleted Revoked", "1 ServiceAccountDeleted Revoked"]
    );
}

#[test]
fn a_token_is_replaced_at_its_second_rejection() {
    let mut lab = Lab::issued(json!({}));
    lab.server().invalidate(start(), |_| true);
    let calls = lab.run(605).take_calls();
    let probes =
        calls.iter().take_while(|call| !call.starts_with("write")).filter(|call| call.starts_with("probe"));
    assert_eq!(probes.count(), 2);
    assert_eq!(lab.settle().history(), ["1 Rejected Revoked"]);
}

#[test]
fn a_lost_status_is_rebuilt_from_the_ledger() {
    let mut lab = Lab::rotated(json!({}));
    let status = lab.status().clone();
    assert_eq!(lose_status(&mut lab).suffer(Event::Crash).run(0).take_writes(), ["write the status"]);
    assert_eq!(*lab.status(), status);
}

#[test]
fn a_lost_ledger_gets_a_new_token_and_the_delivered_one_keeps_its_grace() {
    let cases: [fn(&mut Lab) -> &mut Lab; 3] = [
        |lab| lab.suffer(Event::Delete(LEDGER)),
        |lab| lab.put(LEDGER, "ledger.json", "ruined"),
        |lab| lose_status(lab).suffer(Event::Delete(LEDGER)),
    ];
    for lose in cases {
        let mut lab = Lab::issued(json!({}));
        lose(&mut lab).run(0);
        assert_eq!((lab.revisions(), lab.grace_end()), ((Some(2), Some(1)), Some(60)));
        assert_eq!(lab.settle().history(), ["1 Recovered Revoked"]);
    }
}

#[test]
fn a_ledger_lost_in_grace_keeps_the_published_end() {
    let mut lab = Lab::rotated(json!({}));
    lab.run(30).suffer(Event::Delete(LEDGER)).run(29);
    assert_eq!(
        (lab.revisions(), lab.grace_end(), lab.accepted()),
        ((Some(2), Some(1)), Some(60), vec![1, 2])
    );
    assert_eq!(lab.settle().history(), ["2 Recovered Revoked", "1 Recovered Unconfirmed"]);
}

#[test]
fn a_lost_ledger_replays_no_request() {
    let mut lab = Lab::issued(json!({}));
    lab.ask(Revoke).settle().ask(Rollback).ask(Rotate).settle();
    let answers = lab.status().requests.clone();
    assert_eq!(lab.suffer(Event::Delete(LEDGER)).run(15).accepted(), [3, 4]);
    assert_eq!(lab.status().requests, answers);
}

#[test]
fn a_ledger_of_a_newer_format_stalls_and_only_revoke_touches_anything() {
    let mut lab = Lab::rotated(json!({}));
    lab.edit_ledger(|ledger| ledger["format"] = json!(2)).suffer(Event::Delete(TARGET)).ask(Rotate);
    let ledger = lab.ledger_json();
    assert!(lab.run(600).take_writes().iter().all(|write| write == "write the status"));
    assert_contains(&lab.condition("Stalled"), "LedgerTooNew: the ledger ci/deployer-ledger has format 2");
    lab.ask(Revoke).run(0).assert_answer(Revoke, Done, "deleted");
    assert!(lab.secret_names() == [LEDGER] && lab.ledger_json() == ledger);
}

#[test]
fn a_restore_with_new_uids_is_taken_over_and_gets_a_new_token() {
    let mut lab = Lab::issued(json!({}));
    lab.ask(Revoke).settle().ask(Rotate).run(0);
    for name in [LEDGER, SLOT_A, SLOT_B, TARGET] {
        let mut backup = lab.secret(name).unwrap().clone();
        backup.uid += "-restored";
        lab.server().delete(&key(name));
        lab.server().edit_secret(&key(name), |secret| *secret = backup);
    }
    lose_status(&mut lab).server().edit_rotation(|rotation| rotation.owner.uid = "rotation-2".into());
    assert_eq!(lab.suffer(Event::Crash).settle().accepted(), [4]);
    assert!(
        lab.world.server.secrets().all(|(_, secret)| secret
            .owners
            .iter()
            .map(|owner| &owner.uid)
            .eq(["rotation-2"]))
    );
}

#[test]
fn someones_secret_under_a_derived_name_stalls_the_rotation_and_is_left_alone() {
    for name in [LEDGER, SLOT_A, SLOT_B] {
        let mut lab = Lab::new(json!({}));
        lab.annotate(name, "owner", "someone").run(0).ask(Revoke).run(60);
        assert_contains(&lab.condition("Stalled"), &format!("SecretNameTaken: Secret ci/{name} exists"));
        assert_eq!(lab.secret_names(), [name]);
    }
}

#[test]
fn a_deleted_rotation_goes_once_its_tokens_are_proven_dead() {
    let mut lab = Lab::rotated(json!({}));
    assert!(delete_rotation(&mut lab).run(11).rotation().has_finalizer());
    assert!(lab.run(1).world.server.rotation.is_none());
    assert!(lab.secret_names().is_empty() && lab.accepted().is_empty());
    assert!(!lab.notices.concat().contains("DeletedWithoutProof"));
}

#[test]
fn a_deletion_that_cannot_be_proven_warns_and_lets_go() {
    let cases: [(&str, fn(&mut Lab) -> &mut Lab, &str); 3] = [
        ("None", |lab| lab, "has no marker, and stays valid"),
        (
            "Marker",
            |lab| lab.annotate(SLOT_A, "finalizer", "example.com/x"),
            "held by the finalizer example.com/x",
        ),
        ("Marker", |lab| lab.fail("delete", 403), "cannot delete the marker in slot a"),
    ];
    for (binding, spoil, message) in cases {
        let mut lab = Lab::issued(json!({"binding": binding}));
        assert!(delete_rotation(spoil(&mut lab)).run(30).world.server.rotation.is_none(), "{message}");
        let parting = lab.notices.last().unwrap();
        assert_contains(parting, "DeletedWithoutProof");
        assert_contains(parting, message);
    }
}

#[test]
fn a_deletion_waits_out_a_passing_fault() {
    for call in ["delete the marker", "delete Secret", "delete the ledger", "read Secret ci/deployer-slot-a"]
    {
        let mut lab = Lab::issued(json!({}));
        assert!(delete_rotation(&mut lab).fail(call, 500).run(60).rotation().has_finalizer(), "{call}");
        assert!(lab.heal().settle().secret_names().is_empty(), "{call}");
    }
}

#[test]
fn a_lost_ledger_is_not_rebuilt_while_a_marker_cannot_be_read() {
    let mut lab = Lab::rotated(json!({}));
    lab.suffer(Event::Delete(LEDGER)).fail("read Secret ci/deployer-slot-a", 500).run(5).heal().run(54);
    assert_eq!((lab.revisions(), lab.grace_end()), ((Some(2), Some(1)), Some(60)));
}
