//! `revoke`, `rollback`, `finalize` and `rotate`.

use serde_json::json;

use super::{
    lab::{Lab, assert_contains},
    model::{Event, LEDGER, SLOT_A, SLOT_B, start},
};
use crate::{
    api::{
        RequestKind::{Finalize, Revoke, Rollback, Rotate},
        RequestResult::{Done, Pending, Refused},
    },
    rotation::evidence::Answer,
};

#[test]
fn revoke_in_grace_kills_both_tokens_before_anything_else_and_delivers_a_third() {
    let mut lab = Lab::rotated(json!({}));
    let first = ["write the ledger", "delete the marker in slot a"];
    assert_eq!(lab.ask(Revoke).run(0).take_calls()[..2], first);
    lab.assert_answer(Revoke, Done, "the markers are deleted");
    assert_eq!((lab.run(10).accepted(), lab.delivered()), (vec![3], Some(3)));
    assert_eq!(lab.settle().history(), ["2 RevokeRequested Revoked", "1 RevokeRequested Revoked"]);
}

#[test]
fn revoke_works_whatever_else_is_broken() {
    let cases: [fn(&mut Lab) -> &mut Lab; 10] = [
        |lab| lab.suffer(Event::Suspend),
        |lab| lab.suffer(Event::WithdrawConsent),
        |lab| lab.fail("mint", 403),
        |lab| lab.fail("run the preflight", 500),
        |lab| lab.fail("write the ledger", 500),
        |lab| lab.fail("read Secret ci/deployer-ledger", 500),
        |lab| lab.fail("read Secret ci/deployer-token", 500),
        |lab| lab.put(LEDGER, "ledger.json", "{"),
        |lab| lab.put(LEDGER, "ledger.json", r#"{"format": 2}"#),
        |lab| {
            lab.server().edit_spec(|spec| spec.secrets = Some(Vec::new()));
            lab
        },
    ];
    for (index, spoil) in cases.into_iter().enumerate() {
        let mut lab = Lab::rotated(json!({}));
        spoil(&mut lab).ask(Revoke).run(15);
        assert!(lab.accepted().iter().all(|&token| token > 2), "case {index}");
        lab.assert_answer(Revoke, Done, "the markers are deleted");
    }
}

#[test]
fn revoke_stays_pending_while_a_marker_cannot_be_deleted() {
    let mut lab = Lab::rotated(json!({}));
    lab.fail("delete the marker in slot a", 403).ask(Revoke).run(15);
    lab.assert_answer(Revoke, Pending, "cannot delete the marker in slot a");
    assert_eq!(lab.accepted(), [1], "the other is dead, and no third is minted");
}

#[test]
fn revoke_and_finalize_are_refused_without_markers() {
    for kind in [Revoke, Finalize] {
        let mut lab = Lab::rotated(json!({"binding": "None"}));
        lab.ask(kind).run(0).assert_answer(kind, Refused, "stay valid until 2030-01-02T00:00:00Z");
        assert_eq!(lab.revisions(), (Some(2), Some(1)));
    }
}

#[test]
fn rollback_restores_the_previous_token_for_half_of_its_remaining_life() {
    let mut lab = Lab::rotated(json!({}));
    lab.run(20).ask(Rollback).run(0).assert_answer(Rollback, Done, "revision 1 is current again");
    assert_eq!((lab.delivered(), lab.grace_end()), (Some(1), Some(80)));
    assert_eq!((lab.status().next_rotation_at.unwrap() - start()).num_seconds(), 20 + 86_380 / 2);
    assert_eq!(lab.settle().history(), ["2 RolledBack Revoked"]);
    assert_eq!(lab.ask(Rotate).settle().revisions(), (Some(3), None));
}

#[test]
fn rollback_stays_when_a_spec_change_caused_the_rotation() {
    let mut lab = Lab::issued(json!({}));
    assert_eq!(lab.suffer(Event::ChangeAudience).run(0).ask(Rollback).settle().delivered(), Some(1));
    assert_eq!(lab.suffer(Event::ChangeAudience).settle().delivered(), Some(3));
}

#[test]
fn rollback_changes_nothing_when_the_previous_token_is_dead() {
    let cases: [(fn(&mut Lab), &str); 3] = [
        (|lab| _ = lab.run(60), "no previous token"),
        (|lab| _ = lab.suffer(Event::Delete(SLOT_A)), "no previous token"),
        (|lab| lab.server().quirks.edit(|quirks| quirks.answer = Some(Answer::Rejected)), "is rejected"),
    ];
    for (kill, message) in cases {
        let mut lab = Lab::rotated(json!({}));
        kill(&mut lab);
        lab.ask(Rollback).run(0).assert_answer(Rollback, Refused, message);
        assert_eq!(lab.delivered(), Some(2));
    }
}

#[test]
fn rollback_cancels_a_pending_rotate() {
    let mut lab = Lab::rotated(json!({}));
    lab.ask(Rotate).run(0).ask(Rollback).settle().assert_answer(Rotate, Refused, "cancelled by a rollback");
    assert_eq!(lab.minted(), 2);
}

#[test]
fn rotate_waits_for_a_slot_and_finalize_frees_one() {
    let mut lab = Lab::rotated(json!({}));
    lab.ask(Rotate).run(0).assert_answer(
        Rotate,
        Pending,
        "until 2030-01-01T00:01:00Z: `tokenrotor finalize`",
    );
    assert_eq!(lab.condition("Reconciling"), "absent");
    lab.ask(Finalize).run(0).assert_answer(Finalize, Done, "revision 1 is over");
    lab.assert_answer(Rotate, Done, "revision 3 was issued");
    assert_eq!(lab.revisions(), (Some(3), Some(2)));
}

#[test]
fn rotate_is_refused_while_suspended() {
    let mut lab = Lab::issued(json!({}));
    lab.suffer(Event::Suspend).ask(Rotate).run(0).assert_answer(Rotate, Refused, "suspended");
    assert_eq!(lab.settle().minted(), 1);
}

#[test]
fn requests_that_are_open_together_are_served_in_their_order() {
    let mut lab = Lab::rotated(json!({}));
    lab.ask(Rotate).ask(Finalize).ask(Rollback).ask(Revoke).run(0);
    lab.assert_answer(Rollback, Refused, "no previous token");
    lab.assert_answer(Rotate, Done, "revision 3");
    assert_eq!((lab.minted(), lab.secret(SLOT_B).is_some()), (3, false));

    let mut lab = Lab::rotated(json!({}));
    lab.ask(Finalize).ask(Rollback).run(0);
    assert_eq!((lab.delivered(), lab.revisions()), (Some(1), (Some(1), None)));
}

#[test]
fn an_id_among_the_last_32_replays_nothing() {
    let mut lab = Lab::issued(json!({}));
    for _ in 0..32 {
        lab.ask(Finalize).run(0);
    }
    lab.ask(Rotate).run(0).world.request(Finalize, "1");
    lab.server();
    assert_contains(&lab.run(0).condition("PreviousRevoked"), "InGrace");
}
