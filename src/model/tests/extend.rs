//! A person moves the end of a grace period.

use chrono::TimeDelta;
use serde_json::json;

use crate::{
    api::{
        RequestKind::{Extend, Finalize, Revoke, Rotate},
        RequestResult::{Done, Refused},
    },
    model::{Event, TARGET, scenario::Scenario, start},
    time::stamp,
};

fn extend(scenario: &mut Scenario, seconds: i64) -> &mut Scenario {
    ask(scenario, &stamp(start() + TimeDelta::seconds(seconds)))
}

fn ask<'a>(scenario: &'a mut Scenario, value: &str) -> &'a mut Scenario {
    scenario.world.request(Extend, value);
    scenario.world.notify();
    scenario.run(0)
}

#[test]
fn the_previous_token_works_until_the_new_end_also_after_a_crash() {
    let mut scenario = Scenario::rotated(json!({}));
    extend(&mut scenario, 600).assert_answer(Extend, Done, "revision 1 works until 2030-01-01T00:10:00Z");
    assert_eq!(scenario.suffer(Event::Crash).run(599).accepted(), [1, 2]);
    assert_eq!(scenario.run(1).revisions(), (Some(2), None));
}

#[test]
fn the_next_rotation_waits_for_the_slot() {
    let mut scenario = Scenario::rotated(json!({"rotateEvery": "5m"}));
    extend(&mut scenario, 900).assert_answer(
        Extend,
        Done,
        "the next rotation is put off until 2030-01-01T00:15:00Z",
    );
    assert_eq!(scenario.ask(Rotate).run(899).revisions(), (Some(2), Some(1)));
    assert_eq!(scenario.run(1).revisions(), (Some(3), Some(2)));
}

#[test]
fn a_refusal_names_the_cause_and_changes_nothing() {
    let mut late = Scenario::issued(json!({"lifetime": "1h"}));
    late.run(1000).ask(Rotate).run(0);
    let waiting = Scenario::rotated(json!({"secrets": [{"name": TARGET, "awaitAck": true}]}));
    for (mut scenario, seconds, cause) in [
        (
            Scenario::rotated(json!({"lifetime": "1h"})),
            3241,
            "the latest possible time is 2030-01-01T00:54:00Z, when the current",
        ),
        (late, 3601, "the latest possible time is 2030-01-01T01:00:00Z, when revision 1 expires"),
        (Scenario::rotated(json!({})), 30, "only `tokenrotor finalize` ends it sooner"),
        (Scenario::rotated(json!({"binding": "None"})), 600, "has no marker"),
        (Scenario::issued(json!({})), 600, "there is no previous token"),
        (waiting, 600, "has not begun"),
    ] {
        let before = scenario.grace_end();
        extend(&mut scenario, seconds).assert_answer(Extend, Refused, cause);
        assert_eq!(scenario.grace_end(), before);
    }
    ask(&mut Scenario::rotated(json!({})), "2h").assert_answer(Extend, Refused, "must be a time in RFC 3339");
}

#[test]
fn finalize_and_revoke_still_end_it_at_once() {
    for kind in [Finalize, Revoke] {
        let mut scenario = Scenario::rotated(json!({}));
        assert!(!extend(&mut scenario, 3600).ask(kind).run(15).accepted().contains(&1), "{kind}");
    }
}

#[test]
fn a_request_from_before_the_end_counts_if_the_operator_was_down() {
    let mut scenario = Scenario::rotated(json!({}));
    scenario.suffer(Event::Wait(300)).suffer(Event::Crash);
    assert_eq!(extend(&mut scenario, 600).grace_end(), Some(600));
}
