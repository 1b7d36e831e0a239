//! A rotation with `endsAt`.

use chrono::TimeDelta;
use serde_json::{Value, json};

use crate::{
    api::{
        Condition,
        RequestKind::{Extend, Rollback, Rotate},
        RequestResult::Refused,
        annotation,
    },
    model::{
        CallKind,
        Event::*,
        LEDGER, TARGET,
        scenario::{Scenario, assert_contains},
        start,
    },
    time::stamp,
};

const HOUR: i64 = 3600;

fn at(seconds: i64) -> String {
    stamp(start() + TimeDelta::seconds(seconds))
}

fn ending(seconds: i64, mut fields: Value) -> Value {
    fields["endsAt"] = json!(at(seconds));
    fields
}

#[track_caller]
fn assert_over(scenario: &Scenario, history: &[&str]) {
    assert_contains(&scenario.condition(Condition::READY), "False Ended: the rotation ended at");
    assert_eq!(
        (scenario.accepted(), scenario.history()),
        (vec![], history.iter().map(|it| it.to_string()).collect())
    );
    for kind in [Condition::STALLED, Condition::RECONCILING, Condition::WARNING, Condition::DELIVERED] {
        assert_eq!(scenario.condition(kind), "absent");
    }
}

#[test]
fn one_token_lasts_until_the_end_and_is_then_revoked_whatever_else_the_spec_says() {
    let closed = json!({"windows": [{"cron": "0 12 1 6 *", "duration": "1h"}]});
    for (fields, change) in [(json!({"rotateEvery": "1m"}), None), (closed, None), (json!({}), Some(Suspend))]
    {
        let mut scenario = Scenario::issued(ending(HOUR, fields));
        change.into_iter().for_each(|event| _ = scenario.suffer(event));
        let status = scenario.run(HOUR - 1).status();
        assert_eq!(
            (stamp(status.current.as_ref().unwrap().expires_at), status.next_rotation_at),
            (at(HOUR), None)
        );
        assert_eq!((scenario.accepted(), scenario.condition(Condition::WARNING)), (vec![1], "absent".into()));

        assert_contains(&scenario.suffer(Crash).run(1).condition(Condition::READY), "False Ending");
        assert_eq!(scenario.secret_names(), [LEDGER]);
        assert_over(scenario.run(12), &["1 Ended Revoked"]);
        scenario.take_writes();
        scenario.server().account = None;
        assert_eq!(scenario.run(HOUR).take_writes(), [""; 0]);
    }
}

#[test]
fn shorter_tokens_rotate_until_one_lasts_and_none_is_asked_to_last_longer_than_the_server_demands() {
    let mut scenario = Scenario::issued(ending(HOUR + 60, json!({"lifetime": "1h"})));
    let last = scenario.run(HOUR).status().current.clone().unwrap();
    assert_eq!((last.revision, stamp(last.expires_at)), (2, at(HOUR + 60)));
    assert_over(scenario.run(72), &["2 Ended Revoked", "1 Scheduled Revoked"]);

    let short = Scenario::issued(ending(30, json!({})));
    assert_eq!(short.status().granted_lifetime, "10m".parse().ok());
}

#[test]
fn a_time_in_the_past_creates_nothing() {
    let scenario = Scenario::issued(ending(0, json!({})));
    assert_over(&scenario, &[]);
    assert_eq!((scenario.minted(), scenario.secret_names()), (0, vec![]));
}

#[test]
fn a_token_that_is_on_its_way_when_the_end_comes_is_never_delivered() {
    let mut scenario = Scenario::new(ending(30, json!({})));
    scenario.run_to(CallKind::Mint).suffer(Wait(90)).run(20);
    assert_over(&scenario, &[]);
    assert_eq!(scenario.secret_names(), [LEDGER]);
}

#[test]
fn a_later_end_gets_a_later_token_and_no_warning() {
    let mut scenario = Scenario::issued(ending(HOUR, json!({})));
    assert_eq!(scenario.suffer(MoveEnd(HOUR)).run(0).condition(Condition::WARNING), "absent");
    assert_eq!(scenario.run(2 * HOUR - 1).accepted(), [2]);
    assert_over(scenario.run(13), &["2 Ended Revoked", "1 Scheduled Revoked"]);
}

#[test]
fn a_later_end_takes_nothing_from_the_token_that_was_given_until_the_old_end() {
    let mut scenario = Scenario::issued(ending(3 * HOUR, json!({"gracePeriod": "1m"})));
    scenario.suffer(MoveEnd(9 * HOUR));
    assert_eq!(scenario.run(3 * HOUR - 30).accepted(), [1, 2]);
}

#[test]
fn only_a_change_of_the_spec_undoes_an_end() {
    let mut scenario = Scenario::issued(ending(30, json!({})));
    scenario.run(42).suffer(ClockJump(-HOUR)).ask(Rotate).ask(Rollback).run(60);
    scenario.assert_answer(Rotate, Refused, "the rotation has ended");
    scenario.assert_answer(Rollback, Refused, "there is no previous token");
    assert_over(&scenario, &["1 Ended Revoked"]);

    scenario.suffer(Crash).suffer(MoveEnd(HOUR)).run(0);
    assert_eq!((scenario.delivered(), scenario.accepted()), (Some(2), vec![2]));
}

#[test]
fn no_grace_period_outlasts_the_end() {
    let mut scenario = Scenario::rotated(ending(300, json!({"gracePeriod": "1h"})));
    assert_eq!(scenario.grace_end(), Some(300));
    scenario.world.request(Extend, &at(400));
    scenario.world.notify();
    scenario.run(0).assert_answer(Extend, Refused, "2030-01-01T00:05:00Z, when the rotation ends");
    assert_over(scenario.run(312), &["2 Ended Revoked", "1 Ended Revoked"]);
}

#[test]
fn neither_an_invalid_spec_nor_a_ledger_that_cannot_be_written_puts_the_end_off() {
    let mut invalid = Scenario::issued(ending(30, json!({})));
    invalid.server().edit_spec(|spec| spec.rotate_every = "1s".parse().ok());
    let mut unwritable = Scenario::issued(ending(30, json!({})));
    unwritable.fail(CallKind::WriteLedger, 403);
    for scenario in [&mut invalid, &mut unwritable] {
        assert_eq!(scenario.run(42).history(), ["1 Ended Revoked"]);
        assert_eq!((scenario.accepted(), scenario.delivered()), (vec![], None));
    }
    assert_over(&invalid, &["1 Ended Revoked"]);
}

#[test]
fn a_ledger_that_cannot_be_read_does_not_put_the_end_off() {
    let mut scenario = Scenario::issued(ending(30, json!({})));
    assert!(scenario.fail(CallKind::Read(LEDGER), 500).run(120).accepted().is_empty());
}

#[test]
fn a_token_that_cannot_be_revoked_keeps_the_rotation_ending_until_it_expires() {
    let mut scenario = Scenario::issued(ending(30, json!({"binding": "None"})));
    assert_contains(
        &scenario.run(60).condition(Condition::READY),
        "Ending: the rotation ended at 2030-01-01T00:00:30Z, but a token may work until 2030-01-01T00:11:10Z: it has no marker",
    );
    assert_eq!(scenario.delivered(), None);
    assert_over(scenario.run(610), &["1 Ended Expired"]);
}

#[test]
fn a_remote_that_is_away_at_the_end_has_the_token_revoked_when_it_is_back() {
    let mut scenario = Scenario::issued(ending(30, json!({"remote": {"cluster": "prod"}})));
    assert_contains(&scenario.suffer(RemoteDown).run(60).condition(Condition::READY), "False Ending");
    assert_eq!((scenario.accepted(), scenario.delivered()), (vec![1], None));
    assert_over(scenario.settle(), &["1 Ended Revoked"]);
    assert_over(scenario.suffer(RemoteDown).run(60), &["1 Ended Revoked"]);
}

#[test]
fn someone_elses_secret_stays_and_loses_only_the_token() {
    let mut scenario = Scenario::new(ending(30, json!({"secrets": [{"name": TARGET}]})));
    scenario.annotate(TARGET, "owner", "someone").annotate(TARGET, annotation::ACCEPT_FROM, "ci/deployer");
    assert_eq!(scenario.put(TARGET, "theirs", "kept").run(0).delivered(), Some(1));
    assert_over(scenario.run(42), &["1 Ended Revoked"]);
    assert_eq!(Vec::from_iter(scenario.secret(TARGET).unwrap().data.keys()), ["theirs"]);
}

#[test]
fn the_hubs_own_credential_goes_on_and_asks_for_its_end_to_be_removed() {
    let mut scenario = Scenario::new(ending(30, json!({"remote": {"cluster": "prod"}})));
    scenario.server().remote.as_mut().unwrap().is_renewed_by_the_rotation = true;
    assert_contains(&scenario.run(60).condition(Condition::STALLED), "InvalidSpec: spec.endsAt is ignored");
    assert_eq!((scenario.status().ends_at, scenario.status().granted_lifetime), (None, "24h".parse().ok()));

    scenario.server().remote.as_mut().unwrap().is_missing = true;
    assert_eq!((scenario.run(60).delivered(), scenario.accepted()), (Some(1), vec![1]));
}
