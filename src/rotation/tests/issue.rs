//! From the preflight to the commit.

use serde_json::json;

use super::{
    lab::{Lab, assert_contains},
    model::{Event, LEDGER, SLOT_A, TARGET},
};
use crate::{api::RequestKind::Rotate, rotation::evidence::Answer};

#[test]
fn a_first_token_is_checked_and_committed_before_it_is_delivered() {
    let mut lab = Lab::new(json!({}));
    let expected = [
        "run the preflight",
        "change the rotation's finalizers",
        "write the ledger",
        "create the marker in slot a",
        "mint a token for ServiceAccount ci/deployer",
        "check the new token",
        "write the ledger",
        "write Secret ci/deployer-token",
        "write the status",
    ];
    assert_eq!(lab.run(0).take_calls(), expected);
    assert_eq!(lab.delivered(), Some(1));
}

#[test]
fn a_marker_is_doomed_in_the_ledger_before_it_is_deleted() {
    let mut lab = Lab::rotated(json!({}));
    let expected =
        ["write the ledger", "delete the marker in slot a", "write the ledger", "write the status"];
    assert_eq!(lab.run(60).take_writes(), expected);
}

#[test]
fn a_rotation_at_rest_reviews_its_token_and_writes_nothing() {
    let mut lab = Lab::issued(json!({}));
    assert_eq!(lab.run(3600).take_calls(), ["run the preflight", "probe revision 1"].repeat(6));
    assert_eq!(lab.suffer(Event::Crash).run(3600).take_writes(), [""; 0]);
}

#[test]
fn nothing_is_created_while_the_preflight_fails() {
    let cases: [(fn(&mut Lab), &str); 4] = [
        (
            |lab| lab.server().account = None,
            "ServiceAccountNotFound: ServiceAccount ci/deployer does not exist",
        ),
        (
            |lab| _ = lab.suffer(Event::WithdrawConsent),
            "serviceaccount deployer tokenrotor.dev/rotations=deployer",
        ),
        (
            |lab| lab.server().account.as_mut().unwrap().consent = "other, $(evil) deployers".into(),
            "tokenrotor.dev/rotations=other,deployers,deployer",
        ),
        (
            |lab| {
                lab.server().quirks.edit(|quirks| quirks.denied = vec!["delete secrets ci/deployer-slot-b"])
            },
            "MissingPermission: the operator may not delete secrets ci/deployer-slot-b",
        ),
    ];
    for (spoil, message) in cases {
        let mut lab = Lab::new(json!({}));
        spoil(&mut lab);
        assert_eq!(lab.run(60).take_writes(), ["write the status"]);
        assert_contains(&lab.condition("PreflightPassed"), message);
        assert_contains(&lab.condition("Stalled"), message);
    }
}

#[test]
fn withdrawn_consent_stops_minting_and_leaves_the_token_alone() {
    let mut lab = Lab::issued(json!({}));
    lab.suffer(Event::WithdrawConsent).ask(Rotate).run(600);
    assert_eq!((lab.minted(), lab.accepted()), (1, vec![1]));
}

#[test]
fn a_failure_before_the_commit_is_undone() {
    fn review(lab: &mut Lab, answer: Answer) {
        lab.server().quirks.edit(|quirks| quirks.answer = Some(answer));
    }
    let cases: [(fn(&mut Lab), &str); 6] = [
        (|lab| _ = lab.fail("mint", 500), "MintFailed"),
        (|lab| _ = lab.fail("check", 503), "cannot check the new token"),
        (|lab| review(lab, Answer::Rejected), "was rejected by the API server"),
        (|lab| review(lab, Answer::Refused(403)), "verification is Required"),
        (|lab| review(lab, Answer::OtherUser("admin".into())), "authenticates as \"admin\""),
        (
            |lab| lab.server().quirks.edit(|quirks| quirks.ignores_binding = true),
            "lacks the subject, binding",
        ),
    ];
    for (spoil, message) in cases {
        let mut lab = Lab::issued(json!({"verification": "Required"}));
        spoil(&mut lab);
        lab.ask(Rotate).run(0);
        assert_contains(&lab.condition("Reconciling"), message);
        assert_eq!((lab.secret_names(), lab.delivered()), (vec![LEDGER, SLOT_A, TARGET], Some(1)));
        assert_eq!(lab.heal().settle().revisions(), (Some(2), None), "{message}");
    }
}

#[test]
fn a_refused_review_is_skipped_and_said_so() {
    let mut lab = Lab::new(json!({}));
    lab.server().quirks.edit(|quirks| quirks.answer = Some(Answer::Refused(404)));
    assert_eq!(lab.run(0).delivered(), Some(1));
    assert_contains(&lab.condition("Verified"), "Unknown Skipped");
    assert_contains(&lab.condition("Verified"), "HTTP 404");
    assert_contains(&lab.notices.concat(), "VerificationSkipped");
}

#[test]
fn a_commit_whose_reply_was_lost_goes_forward() {
    let mut lab = Lab::issued(json!({}));
    lab.ask(Rotate).run_to("check").run_to("write the ledger").suffer(Event::LoseReply).settle();
    assert_eq!((lab.minted(), lab.delivered()), (2, Some(2)));
}

#[test]
fn a_marker_left_by_a_crash_is_deleted_after_a_ledger_write() {
    let mut lab = Lab::issued(json!({}));
    lab.ask(Rotate).run_to("check").suffer(Event::Crash).take_writes();
    assert_eq!(
        lab.run_to("create the marker").take_writes(),
        ["write the ledger", "delete the marker in slot b"]
    );
    assert_eq!(lab.settle().accepted(), [3]);
}

#[test]
fn a_failing_mint_backs_off_however_often_the_watch_wakes_it() {
    let mut lab = Lab::new(json!({}));
    lab.fail("mint", 500);
    for _ in 0..60 {
        lab.server();
        lab.run(1);
    }
    let mints = |lab: &mut Lab| lab.take_writes().iter().filter(|call| call.starts_with("mint")).count();
    assert_eq!(mints(&mut lab), 6, "at 0, 1, 3, 7, 15 and 31 s");
    assert_eq!(mints(lab.ask(Rotate).run(0)), 1, "a request skips the wait");
}
