//! Nothing is called deleted or dead that is not, whatever happens to markers, routes, clocks and etcd.

use serde_json::json;

use crate::{
    api::{
        RequestKind::{Finalize, Revoke, Rotate},
        RequestResult::{Done, Pending},
        Slot,
    },
    model::{
        CallKind,
        Event::*,
        LEDGER, SLOT_A, SLOT_B, TARGET,
        scenario::{Scenario, assert_contains},
        server::Etcd,
    },
};

fn forget_current(scenario: &mut Scenario) -> &mut Scenario {
    scenario.edit_ledger(|ledger| _ = ledger.as_object_mut().unwrap().remove("current"))
}

/// Each takes away one more place that has the marker's UID.
const LOSSES: [fn(&mut Scenario) -> &mut Scenario; 4] = [
    |scenario| scenario,
    |scenario| forget_current(scenario).suffer(Crash),
    |scenario| forget_current(scenario).suffer(Delete(TARGET)),
    |scenario| forget_current(scenario).suffer(Delete(TARGET)).suffer(Crash),
];

#[test]
fn revoke_and_deletion_kill_a_token_whose_marker_was_stripped() {
    for (case, lose) in LOSSES.into_iter().enumerate() {
        let mut scenario = Scenario::issued(json!({}));
        lose(scenario.suffer(Strip(SLOT_A))).ask(Revoke).run(12).assert_answer(
            Revoke,
            Done,
            "the markers are deleted",
        );
        assert_eq!(scenario.accepted(), [2], "case {case}");

        let mut scenario = Scenario::issued(json!({}));
        lose(scenario.suffer(Strip(SLOT_A))).server().edit_rotation(|rotation| rotation.is_deleted = true);
        assert!(scenario.run(12).accepted().is_empty() && scenario.secret_names().is_empty(), "case {case}");
    }
}

#[test]
fn a_stripped_marker_changes_nothing_about_a_rotation() {
    let mut scenario = Scenario::issued(json!({}));
    assert_eq!(scenario.suffer(Strip(SLOT_A)).run(600).take_writes(), [""; 0]);
    assert_eq!(scenario.ask(Rotate).settle().history(), ["1 RotateRequested Revoked"]);
}

#[test]
fn an_unclaimed_marker_is_left_to_a_revoke_and_not_called_deleted_before() {
    let mut scenario = Scenario::issued(json!({}));
    scenario.suffer(Strip(SLOT_A)).suffer(Delete(LEDGER)).suffer(Delete(TARGET)).suffer(Crash).run(600);
    assert_contains(&scenario.condition("Stalled"), "ci/deployer-slot-a looks like a marker");
    assert_eq!((scenario.history().len(), scenario.accepted()), (0, vec![1]));

    scenario.fail(CallKind::DeleteMarker(Slot::A), 403).ask(Revoke).run(60).assert_answer(
        Revoke,
        Pending,
        "cannot delete",
    );
    assert_eq!(scenario.status().history[0].evidence.marker_deleted_at, None);
    assert_eq!(scenario.heal().settle().history(), ["1 RevokeRequested Unconfirmed"]);
    assert_eq!(scenario.accepted(), [2]);
}

#[test]
fn someones_secret_in_a_slot_is_named_and_delays_neither_a_revoke_nor_the_replacement() {
    let mut scenario = Scenario::issued(json!({}));
    scenario.annotate(SLOT_B, "owner", "someone").put(SLOT_B, "password", "theirs").ask(Revoke).run(12);
    scenario.assert_answer(Revoke, Done, "Secret ci/deployer-slot-b is no marker, and was left alone");
    assert_eq!((scenario.accepted(), scenario.delivered()), (vec![2], Some(2)));
}

#[test]
fn a_slot_that_cannot_be_read_spares_not_the_other_and_keeps_the_revoke_pending() {
    let mut scenario = Scenario::rotated(json!({}));
    scenario.fail(CallKind::Read(SLOT_A), 403).ask(Revoke).run(15);
    scenario.assert_answer(Revoke, Pending, "cannot read Secret ci/deployer-slot-a");
    assert_eq!(scenario.accepted(), [1]);
}

#[test]
fn a_revoke_is_not_done_while_a_marker_that_the_ledger_lacks_stands() {
    let mut scenario = Scenario::issued(json!({}));
    forget_current(&mut scenario).suffer(Delete(TARGET)).fail(CallKind::WriteLedger, 500).ask(Revoke).run(15);
    scenario.assert_answer(Revoke, Pending, "cannot write the ledger");
    assert_eq!(scenario.heal().settle().run(10).accepted(), [2]);
}

#[test]
fn without_a_control_a_401_is_no_proof_unless_a_token_review_agrees() {
    for (refuses_token_reviews, outcome) in [(true, "Unconfirmed"), (false, "Revoked")] {
        let mut scenario = Scenario::issued(json!({}));
        scenario.server().quirks.edit(|quirks| {
            (quirks.has_gateway, quirks.refuses_token_reviews) = (true, refuses_token_reviews)
        });
        // The token passed its check, and the gateway began to refuse tokens after that.
        scenario.ask(Revoke).run(12);
        assert_eq!(scenario.history(), [format!("1 RevokeRequested {outcome}")]);
        assert_eq!(scenario.events.concat().contains("ProbeInconclusive"), refuses_token_reviews);
    }
}

#[test]
fn a_new_token_that_a_gateway_refuses_is_not_delivered_and_the_gateway_is_named() {
    let mut scenario = Scenario::new(json!({}));
    scenario.server().quirks.edit(|quirks| quirks.has_gateway = true);
    assert_contains(&scenario.run(0).condition("Verified"), "answered with 401, as a gateway");
    assert_eq!(scenario.delivered(), None);
}

#[test]
fn an_expired_token_is_proven_by_a_probe_like_any_other() {
    let mut scenario = Scenario::rotated(json!({"lifetime": "10m"}));
    scenario.suffer(Wait(7200)).suffer(Crash).settle();
    assert!(scenario.status().history.iter().all(|record| record.evidence.rejected_at.is_some()));
}

#[test]
fn a_jump_of_the_clock_ends_no_grace_period_and_no_proof_early() {
    let mut scenario = Scenario::rotated(json!({}));
    assert_eq!(scenario.run(10).suffer(ClockJump(3600)).run(49).revisions(), (Some(2), Some(1)));
    assert_eq!(scenario.run(1).revisions(), (Some(2), None));
    assert_eq!(scenario.suffer(ClockJump(3600)).run(23).history(), ["1 RotateRequested Revoking"]);
    assert_eq!(scenario.run(1).history(), ["1 RotateRequested Revoked"]);
}

#[test]
fn a_token_that_a_restore_revives_is_revoked_again_and_no_revision_is_reused() {
    let mut scenario = Scenario::issued(json!({}));
    scenario.suffer(Backup).ask(Revoke).settle().suffer(Restore(Etcd::Hub));
    assert_eq!(scenario.accepted(), [1]);
    assert_eq!((scenario.run(12).accepted(), scenario.revisions()), (vec![3], (Some(3), None)));
    assert_eq!(scenario.history(), ["1 Revived Revoked"]);
    assert_contains(&scenario.events.concat(), "TokenRevived: revision 1 was retired");
}

#[test]
fn a_restore_spares_a_token_that_was_still_in_use() {
    let mut scenario = Scenario::rotated(json!({}));
    scenario.suffer(Backup).ask(Finalize).settle().suffer(Restore(Etcd::Hub)).run(12);
    assert_eq!((scenario.accepted(), scenario.minted()), (vec![2], 2));
}
