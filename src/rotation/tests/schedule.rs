//! When tokens are replaced, and how long the previous one is kept.

use chrono::TimeDelta;
use proptest::prelude::*;
use serde_json::json;

use super::{
    lab::{Lab, assert_contains},
    model::{Event, TARGET, start},
};
use crate::api::{RequestKind::Rotate, annotation::ACKNOWLEDGED};

fn next_rotation(lab: &Lab) -> i64 {
    (lab.status().next_rotation_at.unwrap() - start()).num_seconds()
}

fn capped(fields: serde_json::Value, seconds: i64) -> Lab {
    let mut lab = Lab::new(fields);
    lab.server().quirks.edit(|quirks| quirks.longest_lifetime = Some(TimeDelta::seconds(seconds)));
    lab.run(0);
    lab
}

#[test]
fn a_token_is_replaced_at_its_published_time() {
    for (fields, interval) in [
        (json!({"lifetime": "1h"}), 2400),
        (json!({"lifetime": "1h", "rotateEvery": "10m"}), 600),
        (json!({"lifetime": "1h", "rotateEvery": "1h"}), 3240),
        (json!({"rotateEvery": "10s"}), 10),
    ] {
        let mut lab = Lab::issued(fields);
        let due = next_rotation(&lab);
        assert!((interval * 19 / 20..=interval).contains(&due), "{due} for {interval}");
        assert_eq!(lab.run(due - 1).minted(), 1);
        assert_eq!(lab.run(1).delivered(), Some(2));
    }
}

#[test]
fn a_capped_lifetime_is_announced_and_causes_no_loop() {
    let mut lab = capped(json!({"lifetime": "30d", "rotateEvery": "7d", "gracePeriod": "72h"}), 3600);
    assert_eq!(lab.status().granted_lifetime.unwrap().to_string(), "1h");
    assert_contains(&lab.notices.concat(), "LifetimeCapped: the API server granted 1h of the 30d");
    assert_eq!(lab.run(3000).minted(), 1);
    assert_eq!(lab.run(300).delivered(), Some(2));
    assert_eq!(lab.grace_end(), Some(3600), "the grace ends with the token");
}

#[test]
fn only_a_change_of_what_was_asked_for_rotates() {
    for (event, minted) in [(Event::ChangeAudience, 2), (Event::ChangeTargets, 1)] {
        assert_eq!(Lab::issued(json!({})).suffer(event).settle().minted(), minted, "{event:?}");
    }
}

#[test]
fn suspension_stops_minting_while_grace_proof_and_repair_go_on() {
    let mut lab = Lab::rotated(json!({"lifetime": "10m"}));
    lab.suffer(Event::Suspend).suffer(Event::Delete(TARGET)).run(590);
    assert_eq!((lab.minted(), lab.delivered(), lab.status().next_rotation_at), (2, Some(2), None));
    assert_eq!(lab.history(), ["1 RotateRequested Revoked"]);
    assert_contains(&lab.run(10).condition("Ready"), "False Expired");
}

#[test]
fn an_operator_that_was_down_past_the_expiry_issues_at_once() {
    let mut lab = Lab::rotated(json!({"lifetime": "10m"}));
    assert_eq!(lab.suffer(Event::Wait(7200)).suffer(Event::Crash).run(0).delivered(), Some(3));
    assert_eq!(lab.settle().accepted(), [3]);
}

#[test]
fn the_previous_token_works_to_the_end_of_its_grace() {
    let mut lab = Lab::rotated(json!({}));
    assert_eq!(lab.grace_end(), Some(60));
    assert_eq!(lab.run(59).revisions(), (Some(2), Some(1)));
    assert_eq!(lab.run(1).revisions(), (Some(2), None));
    assert_eq!(Lab::rotated(json!({"gracePeriod": "0s"})).revisions(), (Some(2), None));
}

#[test]
fn grace_ends_in_time_for_the_next_rotation() {
    let lab = Lab::rotated(json!({"rotateEvery": "5m", "gracePeriod": "1h"}));
    assert_eq!(lab.grace_end(), Some(next_rotation(&lab)));
}

#[test]
fn a_published_grace_period_outlasts_a_change_of_the_spec() {
    let mut lab = Lab::rotated(json!({}));
    lab.server()
        .edit_spec(|spec| (spec.grace_period, spec.rotate_every) = ("0s".parse().ok(), "10s".parse().ok()));
    assert_eq!((lab.run(59).grace_end(), lab.minted()), (Some(60), 2));
    assert_eq!(lab.run(1).minted(), 3);
}

#[test]
fn grace_starts_with_the_acknowledgement_of_the_new_revision() {
    let mut lab = Lab::rotated(json!({"secrets": [{"name": TARGET, "awaitAck": true}]}));
    assert_eq!(lab.annotate(TARGET, ACKNOWLEDGED, "1").run(100).grace_end(), None);
    assert_contains(&lab.condition("PreviousRevoked"), "AwaitingDelivery");
    assert_contains(&lab.condition("Ready"), "True");
    assert_eq!(lab.annotate(TARGET, ACKNOWLEDGED, "2").run(0).grace_end(), Some(160));
}

#[test]
fn a_target_that_cannot_be_written_keeps_the_previous_token_until_the_published_limit() {
    let mut lab = Lab::issued(json!({"lifetime": "10m"}));
    lab.fail("write Secret", 403).ask(Rotate).run(539);
    assert_contains(
        &lab.condition("PreviousRevoked"),
        "Secret ci/deployer-token, at most until 2030-01-01T00:09:00Z",
    );
    assert_eq!((lab.delivered(), lab.revisions()), (Some(1), (Some(2), Some(1))));
    assert_eq!(lab.run(1).revisions(), (Some(3), Some(2)));
}

proptest! {
    #![proptest_config(crate::testing::seeded(32))]

    #[test]
    fn whatever_the_durations_each_token_is_replaced_in_time_and_only_once(
        asked in 600..5000_i64, cap in 600..5000_i64, every in prop::option::of(10..6000_i64), grace in 0..6000_i64,
    ) {
        let text = |seconds| format!("{seconds}s");
        let fields = json!({"lifetime": text(asked), "rotateEvery": every.map(text), "gracePeriod": text(grace)});
        let mut lab = capped(fields, cap);
        let lifetime = asked.min(cap);
        let interval = every.unwrap_or(lifetime * 2 / 3).min(lifetime * 9 / 10);
        let mut issued_at = 0;
        for revision in 2..=4 {
            let due = next_rotation(&lab);
            prop_assert!((interval * 19 / 20..=interval).contains(&(due - issued_at)));
            prop_assert_eq!(lab.run(due - issued_at).minted(), revision);
            prop_assert_eq!(lab.delivered(), Some(revision));
            let expected = (due + grace).min(issued_at + lifetime).min(next_rotation(&lab));
            prop_assert_eq!(lab.grace_end().unwrap_or(due), expected);
            issued_at = due;
        }
    }
}
