//! From a deleted marker to an outcome.

use serde_json::json;

use super::{
    lab::{Lab, assert_contains},
    model::{Event, SLOT_A, key, start},
};
use crate::{
    api::RequestKind::{Finalize, Rotate},
    rotation::{Time, evidence::Answer},
};

/// The marker of revision 1 was deleted at the start.
fn revoking() -> Lab {
    Lab::rotated(json!({"gracePeriod": "0s"}))
}

/// The seconds of the last acceptance and of the rejection, and the number of probes.
fn evidence(lab: &Lab) -> (Option<i64>, Option<i64>, Option<i32>) {
    let evidence = &lab.status().history[0].evidence;
    let seconds = |time: Option<Time>| time.map(|time| (time - start()).num_seconds());
    (seconds(evidence.last_accepted_at), seconds(evidence.rejected_at), evidence.probes)
}

fn review(lab: &mut Lab, answer: Answer) -> &mut Lab {
    lab.server().quirks.edit(|quirks| quirks.answer = Some(answer));
    lab
}

#[test]
fn the_first_probe_waits_for_the_caches_and_its_rejection_is_the_proof() {
    let mut lab = revoking();
    assert_eq!(lab.run(11).take_calls(), [""; 0]);
    assert_contains(&lab.condition("PreviousRevoked"), "False Revoking");
    assert_eq!(evidence(lab.run(1)), (None, Some(12), Some(1)));
    assert_contains(&lab.condition("PreviousRevoked"), "True Revoked");
    assert_eq!(lab.ledger_json()["retired"][0].get("proof"), None, "the dead token is not kept");
}

#[test]
fn after_an_acceptance_it_takes_two_rejections() {
    let mut lab = revoking();
    review(&mut lab, Answer::Accepted(None)).run(12).heal().settle();
    assert_eq!(evidence(&lab), (Some(12), Some(25), Some(3)));
}

#[test]
fn after_a_probe_that_may_have_been_lost_it_takes_two_rejections() {
    for event in [Event::Crash, Event::Fail] {
        let mut lab = revoking();
        lab.run_to("probe revision 1").suffer(Event::Wait(1)).suffer(event).settle();
        assert_eq!(evidence(&lab).2, Some(2), "{event:?}");
    }
}

#[test]
fn a_held_marker_is_still_accepted_until_both_servers_reject_its_token() {
    let mut lab = Lab::rotated(json!({}));
    lab.annotate(SLOT_A, "finalizer", "example.com/backup").ask(Finalize).run(30);
    assert_eq!(lab.history(), ["1 RotateRequested StillAccepted"]);
    assert_contains(&lab.notices.concat(), "StillAccepted: revision 1 was still accepted");
    assert_eq!(lab.run(90).history(), ["1 RotateRequested Revoked"]);
}

#[test]
fn a_held_marker_is_named_and_its_slot_is_not_used_again() {
    let mut lab = Lab::rotated(json!({}));
    lab.annotate(SLOT_A, "finalizer", "example.com/backup").ask(Rotate).run(300);
    assert_contains(
        &lab.condition("Stalled"),
        "ci/deployer-slot-a was deleted but is held by the finalizer example.com/backup",
    );
    assert_eq!(lab.minted(), 2);
    lab.server().edit_secret(&key(SLOT_A), |secret| _ = secret.annotations.remove("finalizer"));
    assert_eq!(lab.suffer(Event::Delete(SLOT_A)).settle().delivered(), Some(3));
}

#[test]
fn a_token_that_cannot_be_probed_is_unconfirmed_until_a_later_proof() {
    let mut lab = revoking();
    review(&mut lab, Answer::Refused(403)).run(12);
    assert_contains(&lab.condition("PreviousRevoked"), "Unknown Unconfirmed");
    assert_contains(&lab.heal().ask(Rotate).settle().condition("PreviousRevoked"), "True Revoked");
}

#[test]
fn a_failing_review_is_no_proof() {
    let mut lab = revoking();
    assert_eq!(lab.fail("probe", 500).run(100).history(), ["1 RotateRequested Revoking"]);
    assert_eq!(lab.heal().settle().history(), ["1 RotateRequested Revoked"]);
}

#[test]
fn a_token_without_a_marker_is_valid_until_70_seconds_past_its_expiry() {
    let mut lab = Lab::rotated(json!({"binding": "None", "lifetime": "10m"}));
    lab.suffer(Event::Suspend).run(669);
    assert_contains(&lab.condition("PreviousRevoked"), "False ValidUntilExpiry");
    assert_contains(&lab.run(1).condition("PreviousRevoked"), "True Expired");
}

#[test]
fn the_history_keeps_the_last_ten_tokens() {
    let mut lab = Lab::issued(json!({"gracePeriod": "0s", "rotateEvery": "19s"}));
    let revisions: Vec<i64> =
        lab.run(19 * 14).status().history.iter().map(|record| record.revision).collect();
    assert_eq!(revisions, (5..=14).rev().collect::<Vec<_>>());
}
