//! The operator's proofs and waits hold when a gateway or a clock lies.

use std::{
    sync::atomic::{AtomicU32, Ordering},
    time::{Duration, Instant, SystemTime},
};

use chrono::Utc;
use serde_json::json;
use testbed::{Action, eventually, throughout};

use crate::lab::*;

const HOUR: Duration = Duration::from_secs(3600);

#[test]
fn one_reply_that_is_dated_a_year_ahead_changes_nothing_about_the_proof() {
    let lab = Lab::new();
    let (_operator, proxy) = lab.start_proxied_operator();
    lab.apply(json!({})).ready_at(1);
    let token = lab.token();
    proxy.set_date(|call| call.is("DELETE", "-slot-a").then(|| SystemTime::now() + HOUR * 24 * 365));

    assert_says(lab.cli("revoke deployer", "").ok(), "the proof is in");
    let entry = retired(&lab.rotation(NAME).status(), 1).clone();
    assert_eq!((&entry["outcome"], &entry["probes"]), (&json!("Revoked"), &json!(1)));
    assert!(time(&entry["rejectedAt"]) <= Utc::now() && !lab.accepts(&token));
}

#[test]
fn a_date_that_is_an_hour_ahead_for_a_moment_or_for_good_ends_no_grace_period() {
    for lasts in [Duration::from_secs(2), HOUR] {
        let lab = Lab::new();
        let proxy = testbed::Proxy::start(&lab.plane.server.anonymous);
        let operator = lab.start_operator_at(&proxy.url, &["--check-interval=1s"]);
        let rotation = lab.apply(json!({"gracePeriod": "30m"}));
        rotation.ready_at(1);
        let old = lab.token();
        let grace_ends_at = rotation.ask("rotate", "Done")["previous"]["graceEndsAt"].clone();

        let until = Instant::now() + lasts;
        proxy.set_date(move |_| (Instant::now() < until).then(|| SystemTime::now() + HOUR));
        let is_believed = || operator.0.log().contains("clock differs from ours");
        eventually("the glitch to end, or to be believed", || {
            (until < Instant::now() || is_believed()).then_some(())
        });
        operator.await_reconciles(2);
        assert_eq!(is_believed(), lasts == HOUR);
        assert_eq!(rotation.status()["previous"]["graceEndsAt"], grace_ends_at);
        assert!(lab.secret("deployer-slot-a").is_some() && lab.accepts(&old));
    }
}

#[test]
fn a_frozen_date_stops_no_rotation() {
    let lab = Lab::new();
    let (_operator, proxy) = lab.start_proxied_operator();
    let frozen = SystemTime::now();
    proxy.set_date(move |_| Some(frozen));
    let rotation = lab.apply(json!({"rotateEvery": "10s", "gracePeriod": "0s"}));
    rotation.outcome(1, "Revoked");
}

#[test]
fn two_servers_whose_clocks_differ_raise_no_false_alarm() {
    let lab = Lab::new();
    let (operator, proxy) = lab.start_proxied_operator();
    let rotation = lab.apply(json!({}));
    rotation.ready_at(1);
    let (token, replies) = (lab.token(), AtomicU32::new(0));
    proxy.set_date(move |_| {
        Some(SystemTime::now() + Duration::from_secs(30) * (replies.fetch_add(1, Ordering::Relaxed) % 2))
    });

    rotation.request("revoke");
    throughout(
        "the proof",
        || retired(&rotation.status(), 1)["outcome"] == "Revoked",
        || _ = lab.accepts(&token),
    );
    assert!(!lab.accepts(&token) && !operator.0.log().contains("StillAccepted"));
    assert_eq!(retired(&rotation.status(), 1)["probes"], 1);
}

#[test]
fn a_gateway_that_answers_for_every_token_leaves_the_verdict_to_a_token_review() {
    let as_itself = || testbed::Reply {
        status: 201,
        body: json!({"kind": "SelfSubjectReview", "status": {"userInfo": {"username": "gateway"}}}),
    };
    for is_forbidden in [true, false] {
        let lab = Lab::new();
        let (_operator, proxy) = lab.start_proxied_operator();
        proxy.set_rule(move |call| match call.is("POST", "/selfsubjectreviews") {
            true if is_forbidden => Action::fail(403, "access denied"),
            true => Action::Answer(as_itself()),
            false => Action::Forward,
        });
        let rotation = lab.apply(json!({}));
        assert_eq!(condition(&rotation.ready_at(1), "Verified")["reason"], "Accepted");
        let token = lab.token();
        rotation.request("revoke");
        assert!(rotation.outcome(1, "Revoked")["lastAcceptedAt"].is_null() && !lab.accepts(&token));
    }
}

#[test]
fn a_401_on_a_route_that_never_accepted_a_token_is_no_proof() {
    let lab = Lab::new();
    let (_operator, proxy) = lab.start_proxied_operator();
    let answer_reviews_with = |status| {
        proxy.set_rule(move |call| match () {
            () if call.is("POST", "/selfsubjectreviews") => Action::fail(status, "denied by the gateway"),
            () if call.is("POST", "/tokenreviews") => Action::fail(403, "forbidden"),
            () => Action::Forward,
        });
    };
    answer_reviews_with(403);
    let rotation = lab.apply(json!({}));
    assert_eq!(condition(&rotation.ready_at(1), "Verified")["reason"], "Skipped");

    answer_reviews_with(401);
    rotation.request("revoke");
    assert!(rotation.outcome(1, "Unconfirmed")["rejectedAt"].is_null());
    assert_message(&lab.await_event("ProbeInconclusive"), "answered with 401, as a gateway");
}
