//! From a deleted marker to an outcome.

use serde_json::json;

use crate::{
    api::RequestKind::{Finalize, Rotate},
    evidence::Answer,
    model::{
        CallKind, Event, SLOT_A, key,
        scenario::{Scenario, assert_contains},
        start,
    },
    time::Time,
};

/// The marker of revision 1 was deleted at the start.
fn revoking() -> Scenario {
    Scenario::rotated(json!({"gracePeriod": "0s"}))
}

/// The seconds of the last acceptance and of the rejection, and the number of probes.
fn evidence(scenario: &Scenario) -> (Option<i64>, Option<i64>, Option<i32>) {
    let evidence = &scenario.status().history[0].evidence;
    let seconds = |time: Option<Time>| time.map(|time| (time - start()).num_seconds());
    (seconds(evidence.last_accepted_at), seconds(evidence.rejected_at), evidence.probes)
}

fn review(scenario: &mut Scenario, answer: Answer) -> &mut Scenario {
    scenario.server().quirks.edit(|quirks| quirks.answer = Some(answer));
    scenario
}

#[test]
fn the_first_probe_waits_for_the_caches_and_its_rejection_is_the_proof() {
    let mut scenario = revoking();
    assert_eq!(scenario.run(11).take_calls(), [""; 0]);
    assert_contains(&scenario.condition("PreviousRevoked"), "False Revoking");
    assert_eq!(evidence(scenario.run(1)), (None, Some(12), Some(1)));
    assert_contains(&scenario.condition("PreviousRevoked"), "True Revoked");
    assert_eq!(scenario.ledger_json()["retired"][0].get("proof"), None, "the dead token is not kept");
}

#[test]
fn after_an_acceptance_it_takes_two_rejections() {
    let mut scenario = revoking();
    review(&mut scenario, Answer::Accepted(None)).run(12).heal().settle();
    assert_eq!(evidence(&scenario), (Some(12), Some(25), Some(3)));
}

#[test]
fn after_a_probe_that_may_have_been_lost_it_takes_two_rejections() {
    for event in [Event::Crash, Event::Fail] {
        let mut scenario = revoking();
        scenario.run_to(CallKind::Probe(1)).suffer(Event::Wait(1)).suffer(event).settle();
        assert_eq!(evidence(&scenario).2, Some(2), "{event:?}");
    }
}

#[test]
fn a_held_marker_is_still_accepted_until_both_servers_reject_its_token() {
    let mut scenario = Scenario::rotated(json!({}));
    scenario.annotate(SLOT_A, "finalizer", "example.com/backup").ask(Finalize).run(30);
    assert_eq!(scenario.history(), ["1 RotateRequested StillAccepted"]);
    assert_contains(&scenario.events.concat(), "StillAccepted: revision 1 was still accepted");
    assert_eq!(scenario.run(90).history(), ["1 RotateRequested Revoked"]);
}

#[test]
fn a_held_marker_is_named_and_its_slot_is_not_used_again() {
    let mut scenario = Scenario::rotated(json!({}));
    scenario.annotate(SLOT_A, "finalizer", "example.com/backup").ask(Rotate).run(300);
    assert_contains(
        &scenario.condition("Stalled"),
        "ci/deployer-slot-a was deleted but is held by the finalizer example.com/backup",
    );
    assert_eq!(scenario.minted(), 2);
    scenario.server().edit_secret(&key(SLOT_A), |secret| _ = secret.annotations.remove("finalizer"));
    assert_eq!(scenario.suffer(Event::Delete(SLOT_A)).settle().delivered(), Some(3));
}

#[test]
fn a_token_that_cannot_be_probed_is_unconfirmed_until_a_later_proof() {
    let mut scenario = revoking();
    review(&mut scenario, Answer::Refused(403)).run(12);
    assert_contains(&scenario.condition("PreviousRevoked"), "Unknown Unconfirmed");
    assert_contains(&scenario.heal().ask(Rotate).settle().condition("PreviousRevoked"), "True Revoked");
}

#[test]
fn a_failing_review_is_no_proof() {
    let mut scenario = revoking();
    assert_eq!(scenario.fail(CallKind::Probe(1), 500).run(100).history(), ["1 RotateRequested Revoking"]);
    assert_eq!(scenario.heal().settle().history(), ["1 RotateRequested Revoked"]);
}

#[test]
fn a_token_without_a_marker_is_valid_until_70_seconds_past_its_expiry() {
    let mut scenario = Scenario::rotated(json!({"binding": "None", "lifetime": "10m"}));
    scenario.suffer(Event::Suspend).run(669);
    assert_contains(&scenario.condition("PreviousRevoked"), "False ValidUntilExpiry");
    assert_contains(&scenario.run(1).condition("PreviousRevoked"), "True Expired");
}

#[test]
fn the_history_keeps_the_last_ten_tokens() {
    let mut scenario = Scenario::issued(json!({"gracePeriod": "0s", "rotateEvery": "19s"}));
    let revisions: Vec<i64> =
        scenario.run(19 * 14).status().history.iter().map(|record| record.revision).collect();
    assert_eq!(revisions, (5..=14).rev().collect::<Vec<_>>());
}
