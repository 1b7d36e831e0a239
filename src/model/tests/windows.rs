//! Rotations and revocations wait for a window. The model starts on Tuesday, 1 January 2030.

use chrono::{Datelike, TimeDelta, Weekday};
use proptest::prelude::*;
use serde_json::{Value, json};

use crate::{
    api::{
        Duration,
        RequestKind::{Finalize, Revoke, Rotate},
        TokenRotationStatus,
    },
    model::{
        Event,
        scenario::{Scenario, assert_contains},
    },
    rotation::{report::windows::about_gap, schedule},
    time::{Time, stamp},
};

const HOUR: i64 = 3600;
const WARNING: &str = "NoWindowFits";

fn with_window(cron: &str, duration: &str, mut fields: Value) -> Value {
    fields["windows"] = json!([{"cron": cron, "duration": duration}]);
    fields
}

fn now(scenario: &Scenario) -> Time {
    scenario.world.server.now
}

fn next_change(status: &TokenRotationStatus) -> Time {
    let grace = status.previous.as_ref().and_then(|previous| previous.grace_ends_at);
    grace.into_iter().chain(status.next_rotation_at).min().unwrap()
}

/// Leaves out the checks in between, of which a week has a thousand.
fn skip_to(scenario: &mut Scenario, time: Time) -> &mut Scenario {
    let seconds = (time - now(scenario)).num_seconds().max(0);
    scenario.suffer(Event::Wait(seconds)).run(0)
}

fn skip_to_the_next_change(scenario: &mut Scenario) -> String {
    let time = next_change(scenario.status());
    assert!(scenario.world.operator().wake_at <= time, "the operator would sleep through it");
    stamp(now(skip_to(scenario, time)))
}

#[test]
fn a_weekly_window_holds_its_weekday() {
    let fields = json!({"lifetime": "10d", "rotateEvery": "7d", "gracePeriod": "1h"});
    let mut scenario = Scenario::issued(with_window("0 9 * * tue", "6h", fields));
    for _ in 0..40 {
        skip_to_the_next_change(&mut scenario);
        assert_eq!(
            (now(&scenario).weekday(), scenario.condition("Warning")),
            (Weekday::Tue, "absent".into())
        );
    }
    assert_eq!(scenario.minted(), 21);
}

#[test]
fn a_token_that_cannot_last_until_its_next_window_is_replaced_in_the_one_before() {
    let mut scenario = Scenario::issued(with_window("0 9 * * mon-fri", "8h", json!({"lifetime": "6d"})));
    assert_contains(&skip_to_the_next_change(&mut scenario), "2030-01-04T1");
    assert_eq!(scenario.minted(), 2);
}

#[test]
fn the_revocation_waits_for_a_window_and_requests_do_not() {
    let mut scenario = Scenario::rotated(with_window("0 9 * * *", "1h", json!({"lifetime": "7d"})));
    assert!((9 * HOUR..9 * HOUR + 600).contains(&scenario.grace_end().unwrap()));
    assert_eq!(scenario.run(HOUR).accepted(), [1, 2]);
    assert_eq!(scenario.ask(Finalize).run(15).accepted(), [2]);
    assert_eq!(scenario.ask(Revoke).run(15).accepted(), [3]);
}

#[test]
fn a_second_rotate_waits_for_the_published_end_or_a_finalize() {
    let mut scenario = Scenario::issued(with_window("0 9 * * *", "1h", json!({"lifetime": "7d"})));
    scenario.ask(Rotate).run(0).ask(Rotate).run(HOUR);
    assert_eq!(scenario.revisions(), (Some(2), Some(1)));
    assert_eq!(scenario.ask(Finalize).run(0).revisions(), (Some(3), Some(2)));
}

#[test]
fn without_a_window_that_fits_the_token_is_replaced_anyway_and_stays_ready() {
    let mut scenario = Scenario::issued(with_window("0 9 * * mon", "1h", json!({"lifetime": "24h"})));
    assert_contains(
        &scenario.condition("Warning"),
        "True NoWindowFits: revision 1 is replaced at 2030-01-01T15",
    );
    skip_to_the_next_change(&mut scenario);
    assert_eq!(scenario.delivered(), Some(2));
    assert_contains(&scenario.condition("Ready"), "True");
}

#[test]
fn an_operator_that_was_down_through_a_window_waits_for_the_next_if_the_token_can() {
    for (lifetime, minted, next) in [("7d", 1, "2030-01-03T09"), ("40h", 2, "2030-01-03T09")] {
        let fields = json!({"lifetime": lifetime, "rotateEvery": "24h"});
        let mut scenario = Scenario::issued(with_window("0 9 * * *", "1h", fields));
        assert_contains(&stamp(next_change(scenario.status())), "2030-01-02T09");
        scenario.suffer(Event::Wait(35 * HOUR)).suffer(Event::Crash).run(0);
        assert_eq!((scenario.minted(), scenario.events.concat().contains(WARNING)), (minted, minted == 2));
        assert_contains(&stamp(scenario.status().next_rotation_at.unwrap()), next);
    }
}

#[test]
fn a_revocation_whose_window_was_missed_waits_for_the_next() {
    let mut scenario = Scenario::rotated(with_window("0 9 * * *", "1h", json!({"lifetime": "7d"})));
    scenario.suffer(Event::Wait(11 * HOUR)).suffer(Event::Crash).run(0);
    assert_eq!(scenario.accepted(), [1, 2]);
    assert_contains(&skip_to_the_next_change(&mut scenario), "2030-01-02T09:0");
    assert_eq!(scenario.run(15).accepted(), [2]);
}

#[test]
fn a_bad_window_stalls_the_rotation_and_does_not_hold_up_a_revoke() {
    let mut scenario = Scenario::issued(json!({}));
    scenario.server().edit_spec(|spec| {
        spec.windows = vec![crate::api::Window::new("0 0 30 2 *", Duration::from_secs(60))]
    });
    assert_contains(&scenario.run(0).condition("Stalled"), "InvalidSpec: spec.windows[0].cron");
    assert_eq!(scenario.ask(Revoke).run(15).accepted(), [0; 0]);
}

fn any_window() -> impl Strategy<Value = Value> {
    let days = prop::sample::select(&["* * *", "* * mon-thu", "* * sat-sun", "* * 7", "1,15 * *"][..]);
    let zones = prop::sample::select(
        &["UTC", "Europe/Berlin", "America/New_York", "Asia/Kathmandu", "Australia/Lord_Howe"][..],
    );
    (0..60, 0..24, days, 1..900, zones).prop_map(|(minute, hour, days, minutes, zone)| {
        json!({"cron": format!("{minute} {hour} {days}"), "duration": format!("{minutes}m"), "timeZone": zone})
    })
}

/// It starts in January, or shortly before either change of the clocks.
fn any_rotation() -> impl Strategy<Value = (Value, i64)> {
    let hours = |most: i64| (1..most).prop_map(|hours| format!("{hours}h"));
    let windows = prop::collection::vec(any_window(), 1..3);
    let start = (prop::sample::select(&[0, 66, 86, 296][..]), 0..48 * HOUR)
        .prop_map(|(day, second)| day * 24 * HOUR + second);
    (windows, hours(400), prop::option::of(hours(200)), 0..3000, start).prop_map(|(windows, lifetime, every, grace, start)| {
        (json!({"windows": windows, "lifetime": lifetime, "rotateEvery": every, "gracePeriod": format!("{grace}m")}), start)
    })
}

fn begin((fields, start): (Value, i64)) -> Scenario {
    let mut scenario = Scenario::new(fields);
    scenario.suffer(Event::Wait(start)).run(0);
    scenario
}

proptest! {
    #![proptest_config(crate::testing::seeded(32))]

    /// The witness checks that a published end of grace never moves earlier.
    #[test]
    fn tokens_are_replaced_in_time_and_change_outside_a_window_only_with_a_warning(
        rotation in any_rotation(),
        outages in prop::collection::vec(prop::option::weighted(0.2, 1..60 * HOUR), 12),
    ) {
        let mut scenario = begin(rotation);
        let spec = scenario.rotation().spec.clone().unwrap();
        let lifetime = TimeDelta::from(spec.asked.lifetime);
        let mut issues = vec![now(&scenario)];
        for outage in outages {
            let (before, was_warned) = (scenario.status().clone(), scenario.condition("Warning").contains("outside the windows"));
            let current = before.current.as_ref().unwrap();
            prop_assert!(before.next_rotation_at.unwrap() <= current.issued_at + lifetime * 9 / 10);
            scenario.events.clear();
            match outage {
                Some(seconds) => _ = skip_to(scenario.suffer(Event::Crash), next_change(&before) + TimeDelta::seconds(seconds)),
                None => _ = skip_to_the_next_change(&mut scenario),
            }

            let (time, after) = (now(&scenario), scenario.status());
            prop_assert!(after.current.as_ref().unwrap().expires_at > time && next_change(after) > time);
            let is_replaced = after.current != before.current;
            let is_kept = |revision| after.previous.as_ref().is_some_and(|previous| previous.revision == revision);
            let is_revoked = before.previous.iter().any(|token| token.expires_at > time && !is_kept(token.revision));
            // A token that has expired during an outage is replaced as a repair.
            let is_explained = was_warned || scenario.events.concat().contains(WARNING) || current.expires_at <= time;
            prop_assert!(spec.windows.allow(time) || !(is_replaced || is_revoked) || is_explained, "at {time}: {before:#?}");
            issues.extend(is_replaced.then_some(time));
        }
        // No loop: tokens follow each other faster than was asked only to use a window.
        let interval = schedule::interval(lifetime, spec.rotate_every) * 19 / 20;
        for times in issues.windows(3).filter(|times| times[2] - times[0] < interval) {
            prop_assert!(spec.windows.after(times[0]).unwrap().start <= times[2], "{times:?}");
        }
    }

    #[test]
    fn with_a_lifetime_that_preflight_passes_or_names_each_rotation_is_in_a_window((mut fields, start) in any_rotation()) {
        let scenario = begin((fields.clone(), start));
        let spec = scenario.rotation().spec.clone().unwrap();
        if let Some(warning) = about_gap(&spec, spec.asked.lifetime.into(), now(&scenario)) {
            let hint = warning.hint.unwrap();
            let named = hint.split_once("raise spec.lifetime to ").unwrap().1.split_once(',').unwrap().0;
            fields["lifetime"] = json!(named);
        }
        let mut scenario = begin((fields, start));
        let lifetime = scenario.status().granted_lifetime.unwrap();
        prop_assert!(about_gap(&scenario.rotation().spec.clone().unwrap(), lifetime.into(), now(&scenario)).is_none());
        for _ in 0..12 {
            let time = scenario.status().next_rotation_at.unwrap();
            prop_assert!(spec.windows.allow(time), "{:#?}", scenario.status());
            skip_to_the_next_change(&mut scenario);
        }
    }
}
