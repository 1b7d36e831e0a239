//! From the preflight to the commit.

use serde_json::json;

use crate::{
    api::RequestKind::Rotate,
    evidence::Answer,
    model::{
        CallKind, Event, LEDGER, SLOT_A, TARGET,
        scenario::{Scenario, assert_contains},
    },
};

#[test]
fn a_first_token_is_checked_and_committed_before_it_is_delivered() {
    let mut scenario = Scenario::new(json!({}));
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
    assert_eq!(scenario.run(0).take_calls(), expected);
    assert_eq!(scenario.delivered(), Some(1));
}

#[test]
fn a_marker_is_marked_for_deletion_in_the_ledger_before_it_is_deleted() {
    let mut scenario = Scenario::rotated(json!({}));
    let expected =
        ["write the ledger", "delete the marker in slot a", "write the ledger", "write the status"];
    assert_eq!(scenario.run(60).take_writes(), expected);
}

#[test]
fn a_rotation_at_rest_reviews_its_token_and_writes_nothing() {
    let mut scenario = Scenario::issued(json!({}));
    assert_eq!(scenario.run(3600).take_calls(), ["run the preflight", "probe revision 1"].repeat(6));
    assert_eq!(scenario.suffer(Event::Crash).run(3600).take_writes(), [""; 0]);
}

#[test]
fn nothing_is_created_while_the_preflight_fails() {
    let cases: [(fn(&mut Scenario), &str); 4] = [
        (
            |scenario| scenario.server().account = None,
            "ServiceAccountNotFound: ServiceAccount ci/deployer does not exist",
        ),
        (
            |scenario| _ = scenario.suffer(Event::WithdrawConsent),
            "serviceaccount deployer tokenrotor.dev/rotations=deployer",
        ),
        (
            |scenario| {
                scenario.server().account.as_mut().unwrap().consent = "other, $(evil) deployers".into()
            },
            "tokenrotor.dev/rotations=other,deployers,deployer",
        ),
        (
            |scenario| {
                scenario
                    .server()
                    .quirks
                    .edit(|quirks| quirks.denied = vec!["delete secrets ci/deployer-slot-b"])
            },
            "MissingPermission: the operator may not delete secrets ci/deployer-slot-b",
        ),
    ];
    for (spoil, message) in cases {
        let mut scenario = Scenario::new(json!({}));
        spoil(&mut scenario);
        assert_eq!(scenario.run(60).take_writes(), ["write the status"]);
        assert_contains(&scenario.condition("PreflightPassed"), message);
        assert_contains(&scenario.condition("Stalled"), message);
    }
}

#[test]
fn withdrawn_consent_stops_minting_and_leaves_the_token_alone() {
    let mut scenario = Scenario::issued(json!({}));
    scenario.suffer(Event::WithdrawConsent).ask(Rotate).run(600);
    assert_eq!((scenario.minted(), scenario.accepted()), (1, vec![1]));
}

#[test]
fn a_failure_before_the_commit_is_undone() {
    fn review(scenario: &mut Scenario, answer: Answer) {
        scenario.server().quirks.edit(|quirks| quirks.answer = Some(answer));
    }
    let cases: [(fn(&mut Scenario), &str); 6] = [
        (|scenario| _ = scenario.fail(CallKind::Mint, 500), "MintFailed"),
        (|scenario| _ = scenario.fail(CallKind::Check, 503), "cannot check the new token"),
        (|scenario| review(scenario, Answer::Rejected), "was rejected by the API server"),
        (|scenario| review(scenario, Answer::Refused(403)), "verification is Required"),
        (|scenario| review(scenario, Answer::OtherUser("admin".into())), "authenticates as \"admin\""),
        (
            |scenario| scenario.server().quirks.edit(|quirks| quirks.ignores_binding = true),
            "lacks the subject, binding",
        ),
    ];
    for (spoil, message) in cases {
        let mut scenario = Scenario::issued(json!({"verification": "Required"}));
        spoil(&mut scenario);
        scenario.ask(Rotate).run(0);
        assert_contains(&scenario.condition("Reconciling"), message);
        assert_eq!((scenario.secret_names(), scenario.delivered()), (vec![LEDGER, SLOT_A, TARGET], Some(1)));
        assert_eq!(scenario.heal().settle().revisions(), (Some(2), None), "{message}");
    }
}

#[test]
fn a_refused_review_is_skipped_and_said_so() {
    let mut scenario = Scenario::new(json!({}));
    scenario.server().quirks.edit(|quirks| quirks.answer = Some(Answer::Refused(404)));
    assert_eq!(scenario.run(0).delivered(), Some(1));
    assert_contains(&scenario.condition("Verified"), "Unknown Skipped");
    assert_contains(&scenario.condition("Verified"), "HTTP 404");
    assert_contains(&scenario.events.concat(), "VerificationSkipped");
}

#[test]
fn a_commit_whose_reply_was_lost_goes_forward() {
    let mut scenario = Scenario::issued(json!({}));
    scenario
        .ask(Rotate)
        .run_to(CallKind::Check)
        .run_to(CallKind::WriteLedger)
        .suffer(Event::LoseReply)
        .settle();
    assert_eq!((scenario.minted(), scenario.delivered()), (2, Some(2)));
}

#[test]
fn a_marker_left_by_a_crash_is_deleted_after_a_ledger_write() {
    let mut scenario = Scenario::issued(json!({}));
    scenario.ask(Rotate).run_to(CallKind::Check).suffer(Event::Crash).take_writes();
    assert_eq!(
        scenario.run_to(CallKind::CreateMarker).take_writes(),
        ["write the ledger", "delete the marker in slot b"]
    );
    assert_eq!(scenario.settle().accepted(), [3]);
}

#[test]
fn a_failing_mint_backs_off_however_often_the_watch_wakes_it() {
    let mut scenario = Scenario::new(json!({}));
    scenario.fail(CallKind::Mint, 500);
    for _ in 0..60 {
        scenario.server();
        scenario.run(1);
    }
    let mints = |scenario: &mut Scenario| {
        scenario.take_writes().iter().filter(|call| call.starts_with("mint")).count()
    };
    assert_eq!(mints(&mut scenario), 6, "at 0, 1, 3, 7, 15 and 31 s");
    assert_eq!(mints(scenario.ask(Rotate).run(0)), 1, "a request skips the wait");
}
