//! When tokens are replaced, and how long the previous one is kept.

use chrono::TimeDelta;
use proptest::prelude::*;
use serde_json::json;

use crate::{
    api::{RequestKind::Rotate, annotation::ACKNOWLEDGED},
    model::{
        CallKind, Event, TARGET,
        scenario::{Scenario, assert_contains},
        start,
    },
};

fn next_rotation(scenario: &Scenario) -> i64 {
    (scenario.status().next_rotation_at.unwrap() - start()).num_seconds()
}

fn capped(fields: serde_json::Value, seconds: i64) -> Scenario {
    let mut scenario = Scenario::new(fields);
    scenario.server().quirks.edit(|quirks| quirks.longest_lifetime = Some(TimeDelta::seconds(seconds)));
    scenario.run(0);
    scenario
}

#[test]
fn a_token_is_replaced_at_its_published_time() {
    for (fields, interval) in [
        (json!({"lifetime": "1h"}), 2400),
        (json!({"lifetime": "1h", "rotateEvery": "10m"}), 600),
        (json!({"lifetime": "1h", "rotateEvery": "1h"}), 3240),
        (json!({"rotateEvery": "10s"}), 10),
    ] {
        let mut scenario = Scenario::issued(fields);
        let due = next_rotation(&scenario);
        assert!((interval * 19 / 20..=interval).contains(&due), "{due} for {interval}");
        assert_eq!(scenario.run(due - 1).minted(), 1);
        assert_eq!(scenario.run(1).delivered(), Some(2));
    }
}

#[test]
fn a_capped_lifetime_is_announced_and_causes_no_loop() {
    let mut scenario = capped(json!({"lifetime": "30d", "rotateEvery": "7d", "gracePeriod": "72h"}), 3600);
    assert_eq!(scenario.status().granted_lifetime.unwrap().to_string(), "1h");
    assert_contains(&scenario.events.concat(), "LifetimeCapped: the API server granted 1h of the 30d");
    assert_eq!(scenario.run(3000).minted(), 1);
    assert_eq!(scenario.run(300).delivered(), Some(2));
    assert_eq!(scenario.grace_end(), Some(3600), "the grace ends with the token");
}

#[test]
fn only_a_change_of_what_was_asked_for_rotates() {
    for (event, minted) in [(Event::ChangeAudience, 2), (Event::ChangeTargets, 1)] {
        assert_eq!(Scenario::issued(json!({})).suffer(event).settle().minted(), minted, "{event:?}");
    }
}

#[test]
fn suspension_stops_minting_while_grace_proof_and_repair_go_on() {
    let mut scenario = Scenario::rotated(json!({"lifetime": "10m"}));
    scenario.suffer(Event::Suspend).suffer(Event::Delete(TARGET)).run(590);
    assert_eq!(
        (scenario.minted(), scenario.delivered(), scenario.status().next_rotation_at),
        (2, Some(2), None)
    );
    assert_eq!(scenario.history(), ["1 RotateRequested Revoked"]);
    assert_contains(&scenario.run(10).condition("Ready"), "False Expired");
}

#[test]
fn an_operator_that_was_down_past_the_expiry_issues_at_once() {
    let mut scenario = Scenario::rotated(json!({"lifetime": "10m"}));
    assert_eq!(scenario.suffer(Event::Wait(7200)).suffer(Event::Crash).run(0).delivered(), Some(3));
    assert_eq!(scenario.settle().accepted(), [3]);
}

#[test]
fn the_previous_token_works_to_the_end_of_its_grace() {
    let mut scenario = Scenario::rotated(json!({}));
    assert_eq!(scenario.grace_end(), Some(60));
    assert_eq!(scenario.run(59).revisions(), (Some(2), Some(1)));
    assert_eq!(scenario.run(1).revisions(), (Some(2), None));
    assert_eq!(Scenario::rotated(json!({"gracePeriod": "0s"})).revisions(), (Some(2), None));
}

#[test]
fn grace_ends_in_time_for_the_next_rotation() {
    let scenario = Scenario::rotated(json!({"rotateEvery": "5m", "gracePeriod": "1h"}));
    assert_eq!(scenario.grace_end(), Some(next_rotation(&scenario)));
}

#[test]
fn a_published_grace_period_outlasts_a_change_of_the_spec() {
    let mut scenario = Scenario::rotated(json!({}));
    scenario
        .server()
        .edit_spec(|spec| (spec.grace_period, spec.rotate_every) = ("0s".parse().ok(), "10s".parse().ok()));
    assert_eq!((scenario.run(59).grace_end(), scenario.minted()), (Some(60), 2));
    assert_eq!(scenario.run(1).minted(), 3);
}

#[test]
fn grace_starts_with_the_acknowledgement_of_the_new_revision() {
    let mut scenario = Scenario::rotated(json!({"secrets": [{"name": TARGET, "awaitAck": true}]}));
    assert_eq!(scenario.annotate(TARGET, ACKNOWLEDGED, "1").run(100).grace_end(), None);
    assert_contains(&scenario.condition("PreviousRevoked"), "AwaitingDelivery");
    assert_contains(&scenario.condition("Ready"), "True");
    assert_eq!(scenario.annotate(TARGET, ACKNOWLEDGED, "2").run(0).grace_end(), Some(160));
}

#[test]
fn a_target_that_cannot_be_written_keeps_the_previous_token_until_the_published_limit() {
    let mut scenario = Scenario::issued(json!({"lifetime": "10m"}));
    scenario.fail(CallKind::WriteTarget(TARGET), 403).ask(Rotate).run(539);
    assert_contains(
        &scenario.condition("PreviousRevoked"),
        "Secret ci/deployer-token, at most until 2030-01-01T00:09:00Z",
    );
    assert_eq!((scenario.delivered(), scenario.revisions()), (Some(1), (Some(2), Some(1))));
    assert_eq!(scenario.run(1).revisions(), (Some(3), Some(2)));
}

proptest! {
    #![proptest_config(crate::testing::seeded(32))]

    #[test]
    fn whatever_the_durations_each_token_is_replaced_in_time_and_only_once(
        asked in 600..5000_i64, cap in 600..5000_i64, every in prop::option::of(10..6000_i64), grace in 0..6000_i64,
    ) {
        let text = |seconds| format!("{seconds}s");
        let fields = json!({"lifetime": text(asked), "rotateEvery": every.map(text), "gracePeriod": text(grace)});
        let mut scenario = capped(fields, cap);
        let lifetime = asked.min(cap);
        let interval = every.unwrap_or(lifetime * 2 / 3).min(lifetime * 9 / 10);
        let mut issued_at = 0;
        for revision in 2..=4 {
            let due = next_rotation(&scenario);
            prop_assert!((interval * 19 / 20..=interval).contains(&(due - issued_at)));
            prop_assert_eq!(scenario.run(due - issued_at).minted(), revision);
            prop_assert_eq!(scenario.delivered(), Some(revision));
            let expected = (due + grace).min(issued_at + lifetime).min(next_rotation(&scenario));
            prop_assert_eq!(scenario.grace_end().unwrap_or(due), expected);
            issued_at = due;
        }
    }
}
