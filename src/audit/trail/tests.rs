use serde_json::{Value, json};

use super::{
    period::{Missing, PeriodRecord},
    *,
};

fn hour(hour: i64) -> Time {
    Time::from_timestamp(hour * 3600, 0).unwrap()
}

/// A token that was issued in this hour, and lasts ten.
fn issued(revision: u32, at: i64) -> Value {
    json!({
        "timestamp": hour(at), "event": "issued", "check": "Passed", "namespace": "ci", "rotation": "deployer",
        "revision": revision, "issued_at": hour(at), "expires_at": hour(at + 10),
    })
}

fn retired(revision: u32, issued_at: i64, at: i64, outcome: &str) -> Value {
    let mut record = issued(revision, issued_at);
    let evidence = if outcome == "Revoked" { "rejected_at" } else { "last_accepted_at" };
    (record["event"], record["cause"], record["outcome"]) =
        (json!("retired"), json!("Scheduled"), json!(outcome));
    (record["timestamp"], record[evidence]) = (json!(hour(at)), json!(hour(at)));
    record
}

fn trail<'a>(records: impl IntoIterator<Item = &'a Value>) -> Trail {
    let mut trail = Trail::default();
    records.into_iter().for_each(|record| trail.add(serde_json::from_value(record.clone()).unwrap()));
    trail
}

fn outcomes(found: &PeriodRecord<'_>) -> Vec<String> {
    found.tokens.iter().map(|token| format!("{} {}", token.revision, token.outcome)).collect()
}

fn gaps(found: &PeriodRecord<'_>) -> Vec<(u32, u32, Missing)> {
    found.gaps.iter().map(|gap| (gap.first_revision, gap.last_revision, gap.missing)).collect()
}

#[test]
fn neither_order_nor_repeats_change_the_record() {
    let records =
        [issued(1, 0), issued(2, 1), retired(1, 0, 2, "StillAccepted"), retired(1, 0, 3, "Revoked")];
    for trail in [trail(&records), trail(records.iter().rev()), trail(records.iter().chain(&records[..3]))] {
        let found = trail.in_period(Span::default());
        assert_eq!(outcomes(&found), ["1 Revoked", "2 InUse"]);
        assert!(found.gaps.is_empty() && found.tokens[0].exceptions[0].starts_with("it died late"));
    }
}

#[test]
fn the_revisions_show_what_is_missing_in_the_period() {
    let trail = trail(&[issued(3, 0), retired(6, 3, 5, "Revoked"), issued(7, 4)]);
    let found = trail.in_period(Span::default());
    assert_eq!(outcomes(&found), ["3 Unknown", "6 Revoked", "7 InUse"]);
    assert_eq!(
        gaps(&found),
        [
            (1, 2, Missing::Tokens),
            (3, 3, Missing::Retirement),
            (4, 5, Missing::Tokens),
            (6, 6, Missing::Issue)
        ]
    );
    let later = trail.in_period(Span { from: Some(hour(11)), to: None });
    assert_eq!((outcomes(&later), gaps(&later)), (vec!["7 InUse".to_owned()], vec![]));
}

#[test]
fn a_rotation_that_was_made_again_counts_from_one() {
    let trail = trail(&[issued(1, 0), issued(1, 2), retired(1, 2, 3, "Revoked"), issued(1, 4)]);
    let found = trail.in_period(Span::default());
    assert_eq!(outcomes(&found), ["1 Unknown", "1 Revoked", "1 InUse"]);
    assert_eq!(gaps(&found), [(1, 1, Missing::Retirement)]);
}

#[test]
fn a_token_that_was_rolled_back_to_outlives_its_successor() {
    let mut rollback = issued(1, 0);
    (rollback["event"], rollback["timestamp"]) = (json!("rolled_back"), json!(hour(2)));
    let trail = trail(&[issued(1, 0), issued(2, 1), rollback, retired(2, 1, 3, "Revoked"), issued(3, 4)]);
    assert_eq!(outcomes(&trail.in_period(Span::default())), ["1 InUse", "2 Revoked", "3 InUse"]);
}

#[test]
fn a_remote_accounts_namespace_is_the_logs_and_never_the_rotations() {
    for (cluster, logged, expected) in
        [(None, None, "ci/app"), (Some("prod"), Some("apps"), "apps/app"), (Some("prod"), None, "app")]
    {
        let mut record = issued(1, 0);
        (record["cluster"], record["service_account"]) = (json!(cluster), json!("app"));
        record["service_account_namespace"] = json!(logged);
        assert_eq!(trail([&record]).in_period(Span::default()).tokens[0].account().unwrap(), expected);
    }
}
