//! What the status and the Events say.

use serde_json::json;

use crate::{
    api::RequestKind::{Revoke, Rollback, Rotate},
    model::{CallKind, Event, TARGET, scenario::Scenario, start},
};

/// Each condition but `PreflightPassed`, `Verified` and `Delivered` while they are true.
fn conditions(scenario: &Scenario) -> String {
    let lines = scenario.status().conditions.iter().map(|c| format!("{} {} {}", c.kind, c.status, c.reason));
    let is_routine = |line: &String| {
        ["PreflightPassed True", "Verified True", "Delivered True"].iter().any(|ok| line.starts_with(ok))
    };
    lines.filter(|line| !is_routine(line)).collect::<Vec<_>>().join(", ")
}

#[test]
fn each_state_has_its_conditions() {
    let cases: [(fn(&mut Scenario) -> &mut Scenario, &str); 7] = [
        (|scenario| scenario, "Ready True TokenDelivered"),
        (|scenario| scenario.ask(Rotate), "Ready True TokenDelivered, PreviousRevoked False InGrace"),
        (|scenario| scenario.ask(Rotate).settle(), "Ready True TokenDelivered, PreviousRevoked True Revoked"),
        (
            |scenario| scenario.ask(Rotate).run(0).suffer(Event::ChangeAudience),
            "Ready False Outdated, Reconciling True WaitingForSlot, PreviousRevoked False InGrace",
        ),
        (
            |scenario| scenario.suffer(Event::WithdrawConsent),
            "Ready True TokenDelivered, Stalled True NoConsent, PreflightPassed False NoConsent",
        ),
        (
            |scenario| scenario.fail(CallKind::WriteTarget(TARGET), 500).ask(Rotate),
            "Ready False DeliveryFailed, Reconciling True DeliveryFailed, Delivered False DeliveryFailed, \
             PreviousRevoked False AwaitingDelivery",
        ),
        (
            |scenario| scenario.suffer(Event::Suspend).ask(Revoke),
            "Ready False Suspended, Delivered False NoToken, PreviousRevoked False Revoking",
        ),
    ];
    for (change, expected) in cases {
        assert_eq!(conditions(change(&mut Scenario::issued(json!({}))).run(0)), expected);
    }
}

#[test]
fn a_transition_time_moves_only_with_its_status() {
    let mut scenario = Scenario::issued(json!({}));
    scenario.run(100).suffer(Event::ChangeAudience).settle();
    let since =
        |kind| (scenario.status().condition(kind).unwrap().last_transition_time - start()).num_seconds();
    assert_eq!((since("Ready"), since("PreviousRevoked")), (0, 172));
    assert_eq!(scenario.status().observed_generation, Some(2));
}

#[test]
fn each_issue_and_retirement_is_announced_once_across_restarts() {
    let mut scenario = Scenario::rotated(json!({}));
    scenario
        .suffer(Event::Crash)
        .ask(Rollback)
        .run(0)
        .suffer(Event::Crash)
        .settle()
        .suffer(Event::Crash)
        .run(0);
    let reasons: Vec<&str> = scenario.events.iter().filter_map(|event| event.split(':').next()).collect();
    assert_eq!(reasons, ["Issued", "Issued", "RolledBack", "Revoked"]);
}
