//! Scheduled changes wait for a window, and a person can buy time.

use chrono::{TimeDelta, Timelike, Utc};
use serde_json::{Value, json};
use testbed::{run, throughout};

use crate::lab::*;

/// It opens once a day, half a day from now.
fn distant_window() -> Value {
    json!({"cron": format!("0 {} * * *", (Utc::now().hour() + 12) % 24), "duration": "1h"})
}

#[test]
fn a_due_rotation_waits_and_happens_inside_a_window() {
    let window = json!({"cron": "* * * * *", "duration": "30s"});
    let lab = Lab::new();
    let _operator = lab.start_operator();
    let rotation =
        lab.apply(json!({"rotateEvery": "10s", "gracePeriod": "1h", "windows": [distant_window()]}));
    let first = rotation.ready_at(1);
    let token = lab.token();
    let overdue_at = time(&first["current"]["issuedAt"]) + TimeDelta::seconds(12);
    throughout("the rotation to be due", || Utc::now() > overdue_at, || assert_eq!(lab.token(), token));
    assert!(time(&first["nextRotationAt"]) > overdue_at + TimeDelta::hours(10));

    rotation.change(json!({"windows": [window]}));
    let second = rotation.until("a new token", |status| status["current"]["revision"].as_i64() > Some(1));
    assert!(time(&second["current"]["issuedAt"]).second() <= 30, "{second}");
    assert!(time(&rotation.outcome(1, "Revoked")["markerDeletedAt"]).second() <= 30);
    assert!(!lab.accepts(&token) && lab.events().iter().all(|event| event["reason"] != "NoWindowFits"));
}

#[test]
fn the_previous_token_outlives_its_grace_until_a_window_and_dies_in_it() {
    let lab = Lab::new();
    let _operator = lab.start_operator();
    let opens_at = (Utc::now() + TimeDelta::seconds(80)).with_second(0).unwrap().with_nanosecond(0).unwrap();
    let local = opens_at + TimeDelta::minutes(5 * 60 + 45);
    let window = json!({"cron": format!("{} {} * * *", local.minute(), local.hour()), "duration": "1m", "timeZone": "Asia/Kathmandu"});
    let rotation = lab.apply(json!({"lifetime": "7d", "gracePeriod": "1s", "windows": [window]}));
    rotation.ready_at(1);
    let previous = lab.token();
    lab.cli("rotate deployer", "").ok();
    let shown = lab.cli("status deployer", "").ok();
    assert_says(
        shown,
        &format!("{} Asia/Kathmandu ({}", local.format("%a %F %R"), opens_at.format("%FT%TZ")),
    );

    throughout(
        "the window",
        || Utc::now() + TimeDelta::seconds(2) > opens_at,
        || assert!(lab.accepts(&previous)),
    );
    let deleted_at = time(&rotation.outcome(1, "Revoked")["markerDeletedAt"]);
    assert!((opens_at..opens_at + TimeDelta::minutes(1)).contains(&deleted_at), "{deleted_at}");
    assert!(!lab.accepts(&previous));
}

#[test]
fn a_revoke_waits_neither_for_a_window_nor_for_a_bad_one_to_be_mended() {
    let lab = Lab::new();
    let _operator = lab.start_operator();
    let rotation = lab.apply(json!({"lifetime": "7d", "windows": [distant_window()]}));
    rotation.ready_at(1);
    assert_says(lab.cli("revoke deployer", "").ok(), "the proof is in");
    rotation.ready_at(2);

    rotation.change(json!({"windows": [{"cron": "0 0 30 2 *", "duration": "1h"}]}));
    assert_message(
        &rotation.reports("Stalled", "InvalidSpec"),
        r#"spec.windows[0].cron: "0 0 30 2 *" never fires"#,
    );
    let token = lab.token();
    assert_says(lab.cli("revoke deployer", "").stdout, "the proof is in");
    assert!(!lab.accepts(&token));
}

#[test]
fn extend_keeps_the_token_past_its_first_end_through_a_crash_and_within_the_limit() {
    let lab = Lab::new();
    let operator = lab.start_operator();
    let rotation = lab.apply(json!({"gracePeriod": "20s"}));
    rotation.ready_at(1);
    let previous = lab.token();
    lab.cli("rotate deployer", "").ok();
    let end = |status: &Value| time(&status["previous"]["graceEndsAt"]);
    let first_end =
        end(&rotation.until("the grace period", |status| status["previous"]["graceEndsAt"].is_string()));

    assert_says(lab.cli("extend deployer --by 2h --reason nightly-job", "").ok(), "revision 1 works until");
    assert_eq!(end(&rotation.status()), first_end + TimeDelta::hours(2));
    drop(operator);
    let _operator = lab.start_operator();
    let limit = time(&rotation.status()["current"]["issuedAt"]) + TimeDelta::hours(24) * 9 / 10;
    let refusal = lab.cli("extend deployer --by 1d", "").failed(1);
    assert_says(refusal, &format!("the latest possible time is {}", limit.format("%FT%TZ")));

    // Past the server's cache too.
    throughout(
        "the first end",
        || Utc::now() > first_end + TimeDelta::seconds(12),
        || assert!(lab.accepts(&previous)),
    );
    assert_eq!(end(&rotation.status()), first_end + TimeDelta::hours(2));
    lab.cli(&format!("extend deployer --until {}", limit.to_rfc3339()), "").ok();
    assert_eq!(end(&rotation.status()), limit);
}

#[test]
fn create_takes_a_window_and_preflight_names_the_lifetime_that_it_needs() {
    let lab = Lab::new();
    let _operator = lab.start_operator();
    let operator = format!("--operator={}", lab.operator_user);
    let mut create = binary();
    create.env("KUBECONFIG", lab.plane.admin_kubeconfig()).args([
        "create",
        NAME,
        "-n",
        &lab.namespace,
        &operator,
    ]);
    run(create.args(["--service-account", NAME, "--window", "0 9 * * mon-thu 6h Europe/Berlin"]), "").ok();
    let rotation = lab.rotation(NAME);
    let windows = json!([{"cron": "0 9 * * mon-thu", "duration": "6h", "timeZone": "Europe/Berlin"}]);
    assert_eq!(rotation.get().unwrap()["spec"]["windows"], windows);

    let preflight = || lab.cli(&format!("preflight deployer {operator}"), "");
    let failure = preflight().failed(1);
    assert_says(&failure, "the longest gap between windows is 3d19h");
    let (_, named) = failure.split_once("raise spec.lifetime to ").unwrap();
    rotation.change(json!({"lifetime": named.split_once(',').unwrap().0}));
    rotation.ready_at(2);
    let report = preflight().ok();
    assert_eq!(
        ["is replaced on", "and revoked on"].map(|change| report.matches(change).count()),
        [3, 3],
        "{report}"
    );
    assert_says(&report, text(&rotation.status()["nextRotationAt"]));
}
