//! `revoke`, `rollback`, `finalize` and `rotate`.

use serde_json::json;

use crate::{
    api::{
        RequestKind::{Finalize, Revoke, Rollback, Rotate},
        RequestResult::{Done, Pending, Refused},
        Slot,
    },
    evidence::Answer,
    model::{
        CallKind, Event, LEDGER, SLOT_A, SLOT_B, TARGET,
        scenario::{Scenario, assert_contains},
        start,
    },
};

#[test]
fn revoke_in_grace_kills_both_tokens_before_anything_else_and_delivers_a_third() {
    let mut scenario = Scenario::rotated(json!({}));
    let first = ["write the ledger", "delete the marker in slot a"];
    assert_eq!(scenario.ask(Revoke).run(0).take_calls()[..2], first);
    scenario.assert_answer(Revoke, Done, "the markers are deleted");
    assert_eq!((scenario.run(10).accepted(), scenario.delivered()), (vec![3], Some(3)));
    assert_eq!(scenario.settle().history(), ["2 RevokeRequested Revoked", "1 RevokeRequested Revoked"]);
}

#[test]
fn revoke_works_whatever_else_is_broken() {
    let cases: [fn(&mut Scenario) -> &mut Scenario; 10] = [
        |scenario| scenario.suffer(Event::Suspend),
        |scenario| scenario.suffer(Event::WithdrawConsent),
        |scenario| scenario.fail(CallKind::Mint, 403),
        |scenario| scenario.fail(CallKind::Preflight, 500),
        |scenario| scenario.fail(CallKind::WriteLedger, 500),
        |scenario| scenario.fail(CallKind::Read(LEDGER), 500),
        |scenario| scenario.fail(CallKind::Read(TARGET), 500),
        |scenario| scenario.put(LEDGER, "ledger.json", "{"),
        |scenario| scenario.put(LEDGER, "ledger.json", r#"{"format": 3}"#),
        |scenario| {
            scenario.server().edit_spec(|spec| spec.secrets = Some(Vec::new()));
            scenario
        },
    ];
    for (index, spoil) in cases.into_iter().enumerate() {
        let mut scenario = Scenario::rotated(json!({}));
        spoil(&mut scenario).ask(Revoke).run(15);
        assert!(scenario.accepted().iter().all(|&token| token > 2), "case {index}");
        scenario.assert_answer(Revoke, Done, "the markers are deleted");
    }
}

#[test]
fn revoke_stays_pending_while_a_marker_cannot_be_deleted() {
    let mut scenario = Scenario::rotated(json!({}));
    scenario.fail(CallKind::DeleteMarker(Slot::A), 403).ask(Revoke).run(15);
    scenario.assert_answer(Revoke, Pending, "cannot delete the marker in slot a");
    assert_eq!(scenario.accepted(), [1], "the other is dead, and no third is minted");
}

#[test]
fn revoke_and_finalize_are_refused_without_markers() {
    for kind in [Revoke, Finalize] {
        let mut scenario = Scenario::rotated(json!({"binding": "None"}));
        scenario.ask(kind).run(0).assert_answer(kind, Refused, "stay valid until 2030-01-02T00:00:00Z");
        assert_eq!(scenario.revisions(), (Some(2), Some(1)));
    }
}

#[test]
fn rollback_restores_the_previous_token_for_half_of_its_remaining_life() {
    let mut scenario = Scenario::rotated(json!({}));
    scenario.run(20).ask(Rollback).run(0).assert_answer(Rollback, Done, "revision 1 is current again");
    assert_eq!((scenario.delivered(), scenario.grace_end()), (Some(1), Some(80)));
    assert_eq!((scenario.status().next_rotation_at.unwrap() - start()).num_seconds(), 20 + 86_380 / 2);
    assert_eq!(scenario.settle().history(), ["2 RolledBack Revoked"]);
    assert_eq!(scenario.ask(Rotate).settle().revisions(), (Some(3), None));
}

#[test]
fn rollback_stays_when_a_spec_change_caused_the_rotation() {
    let mut scenario = Scenario::issued(json!({}));
    assert_eq!(scenario.suffer(Event::ChangeAudience).run(0).ask(Rollback).settle().delivered(), Some(1));
    assert_eq!(scenario.suffer(Event::ChangeAudience).settle().delivered(), Some(3));
}

#[test]
fn rollback_changes_nothing_when_the_previous_token_is_dead() {
    let cases: [(fn(&mut Scenario), &str); 3] = [
        (|scenario| _ = scenario.run(60), "no previous token"),
        (|scenario| _ = scenario.suffer(Event::Delete(SLOT_A)), "no previous token"),
        (
            |scenario| scenario.server().quirks.edit(|quirks| quirks.answer = Some(Answer::Rejected)),
            "is rejected",
        ),
    ];
    for (kill, message) in cases {
        let mut scenario = Scenario::rotated(json!({}));
        kill(&mut scenario);
        scenario.ask(Rollback).run(2).assert_answer(Rollback, Refused, message);
        assert_eq!(scenario.delivered(), Some(2));
    }
}

#[test]
fn a_rollback_that_is_served_again_after_the_loss_of_the_ledger_changes_nothing() {
    let two_targets = json!({"secrets": [{"name": TARGET}, {"name": "second"}]});
    let mut outcomes = Vec::new();
    for (fields, crashes) in [json!({}), two_targets].iter().flat_map(|it| [(it, false), (it, true)]) {
        // The ledger is lost after each call in turn, from the first delivery until the answer is published.
        for calls in 0.. {
            let mut scenario = Scenario::rotated(fields.clone());
            scenario.run(20).ask(Rollback);
            while scenario.delivered() != Some(1) {
                assert!(scenario.step());
            }
            (0..calls).for_each(|_| _ = scenario.step());
            if scenario.status().requests.get(Rollback).is_some_and(|request| !request.is_pending()) {
                assert!(calls > 0, "the answer came before the delivery");
                break;
            }
            scenario.suffer(Event::Delete(LEDGER));
            if crashes {
                scenario.suffer(Event::Crash);
            }
            scenario.run(5);
            outcomes.push((scenario.delivered(), scenario.revisions(), scenario.minted()));
        }
    }
    assert!(outcomes.iter().all(|it| *it == (Some(1), (Some(1), Some(2)), 2)), "{outcomes:?}");
}

#[test]
fn a_rollback_whose_token_is_lost_with_the_ledger_before_its_delivery_is_refused() {
    let mut scenario = Scenario::rotated(json!({}));
    scenario.run(20).ask(Rollback);
    while scenario.ledger_json()["current"]["revision"] != 1 {
        assert!(scenario.step());
    }
    scenario.suffer(Event::Delete(LEDGER)).suffer(Event::Crash).run(5);
    scenario.assert_answer(Rollback, Refused, "was lost with the ledger");
    assert_eq!((scenario.delivered(), scenario.minted()), (Some(2), 2));
}

#[test]
fn rollback_cancels_a_pending_rotate() {
    let mut scenario = Scenario::rotated(json!({}));
    scenario.ask(Rotate).run(0).ask(Rollback).settle().assert_answer(
        Rotate,
        Refused,
        "cancelled by a rollback",
    );
    assert_eq!(scenario.minted(), 2);
}

#[test]
fn rotate_waits_for_a_slot_and_finalize_frees_one() {
    let mut scenario = Scenario::rotated(json!({}));
    scenario.ask(Rotate).run(0).assert_answer(
        Rotate,
        Pending,
        "until 2030-01-01T00:01:00Z: `tokenrotor finalize`",
    );
    assert_eq!(scenario.condition("Reconciling"), "absent");
    scenario.ask(Finalize).run(0).assert_answer(Finalize, Done, "revision 1 is over");
    scenario.assert_answer(Rotate, Done, "revision 3 was issued");
    assert_eq!(scenario.revisions(), (Some(3), Some(2)));
}

#[test]
fn rotate_is_refused_while_suspended() {
    let mut scenario = Scenario::issued(json!({}));
    scenario.suffer(Event::Suspend).ask(Rotate).run(0).assert_answer(Rotate, Refused, "suspended");
    assert_eq!(scenario.settle().minted(), 1);
}

#[test]
fn requests_that_are_open_together_are_served_in_their_order() {
    let mut scenario = Scenario::rotated(json!({}));
    scenario.ask(Rotate).ask(Finalize).ask(Rollback).ask(Revoke).run(0);
    scenario.assert_answer(Rollback, Refused, "no previous token");
    scenario.assert_answer(Rotate, Done, "revision 3");
    assert_eq!((scenario.minted(), scenario.secret(SLOT_B).is_some()), (3, false));

    let mut scenario = Scenario::rotated(json!({}));
    scenario.ask(Finalize).ask(Rollback).run(0);
    assert_eq!((scenario.delivered(), scenario.revisions()), (Some(1), (Some(1), None)));
}

#[test]
fn an_id_among_the_last_32_replays_nothing() {
    let mut scenario = Scenario::issued(json!({}));
    for _ in 0..32 {
        scenario.ask(Finalize).run(0);
    }
    scenario.ask(Rotate).run(0).world.request(Finalize, "1");
    scenario.server();
    assert_contains(&scenario.run(0).condition("PreviousRevoked"), "InGrace");
}

#[test]
fn a_target_that_a_machine_fetches_gets_no_token_while_a_revoked_one_could_read_it() {
    let mut scenario =
        Scenario::issued(json!({"secrets": [{"name": TARGET, "awaitAck": true}, {"name": "plain"}]}));
    scenario.ask(Revoke).run(11);
    assert_eq!((scenario.delivered(), scenario.token_in("plain")), (Some(1), Some(2)));
    assert_eq!((scenario.run(1).delivered(), scenario.accepted()), (Some(2), vec![2]));
}
