//! The operator's clock is ten minutes off the API server's, which is a token's whole life here.

use chrono::{TimeDelta, Utc};
use serde_json::json;
use testbed::Identity;

use crate::lab::*;

fn run_a_cycle(offset: &str) {
    let lab = Lab::new();
    let mut command =
        lab.operator_command(lab.kubeconfig(&lab.plane.server.url, Identity::Token(&lab.operator_token)));
    command.env("LD_PRELOAD", std::env::var("LIBFAKETIME").expect("LIBFAKETIME names libfaketimeMT.so.1"));
    let operator = lab.start(command.env("FAKETIME", offset).env("FAKETIME_DONT_FAKE_MONOTONIC", "1"));
    let rotation = lab.apply(json!({"lifetime": "10m", "gracePeriod": "5s"}));
    rotation.ready_at(1);
    let (old, asked_at) = (lab.token(), Utc::now());

    rotation.request("rotate");
    let entry = rotation.outcome(1, "Revoked");
    assert!(!lab.accepts(&old) && lab.accepts(&lab.token()));
    // The server's time is known to within a second or two.
    let slack = TimeDelta::seconds(2);
    assert!(time(&entry["markerDeletedAt"]) + slack >= asked_at + TimeDelta::seconds(5), "{entry}");
    assert!(time(&entry["rejectedAt"]) - slack <= Utc::now(), "{entry}");
    assert_eq!(lab.mints(), 2);
    assert_says(operator.0.log(), "clock differs from ours");
}

#[test]
fn an_operator_whose_clock_is_ahead_goes_by_the_servers() {
    run_a_cycle("+10m");
}

#[test]
fn an_operator_whose_clock_is_behind_goes_by_the_servers() {
    run_a_cycle("-10m");
}
