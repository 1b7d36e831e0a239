use serde_json::{Value, json};

use super::{gaps::Missing, period::PeriodRecord, *};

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
    found.tokens().map(|token| format!("{} {}", token.revision, token.outcome)).collect()
}

fn gaps(found: &PeriodRecord<'_>) -> Vec<(u32, u32, Missing)> {
    found.gaps().map(|gap| (gap.first_revision, gap.last_revision, gap.missing)).collect()
}

fn exceptions(found: &PeriodRecord<'_>) -> Vec<String> {
    found.exceptions().map(|exception| exception.message).collect()
}

fn with(mut record: Value, field: &str, value: &str) -> Value {
    record[field] = json!(value);
    record
}

#[test]
fn neither_order_nor_repeats_change_the_record() {
    let records =
        [issued(1, 0), issued(2, 1), retired(1, 0, 2, "StillAccepted"), retired(1, 0, 3, "Revoked")];
    for trail in [trail(&records), trail(records.iter().rev()), trail(records.iter().chain(&records[..3]))] {
        let found = trail.in_period(Span::default());
        assert_eq!(outcomes(&found), ["1 Revoked", "2 InUse"]);
        assert!(gaps(&found).is_empty() && exceptions(&found)[0].starts_with("it died late"));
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
fn a_rotation_that_was_made_again_lacks_its_first_revisions_if_the_log_does() {
    let deleted = with(retired(2, 1, 3, "Revoked"), "cause", "RotationDeleted");
    let trail = trail(&[issued(1, 0), issued(2, 1), retired(1, 0, 2, "Revoked"), deleted, issued(2, 5)]);
    assert_eq!(gaps(&trail.in_period(Span::default())), [(1, 1, Missing::Tokens)]);
}

#[test]
fn a_count_that_goes_back_with_a_restore_leaves_no_gap() {
    let before =
        [issued(1, 0), issued(2, 1), retired(1, 0, 2, "Revoked"), issued(3, 3), retired(2, 1, 3, "Revoked")];
    // The snapshot is from hour 2.
    let after = [issued(4, 4), issued(3, 6), retired(2, 1, 7, "Revoked"), issued(5, 8), issued(7, 9)];
    let trail = trail(before.iter().chain(&after));
    let found = trail.in_period(Span::default());
    assert_eq!(outcomes(&found)[2..], ["3 Unknown", "4 Unknown", "3 Unknown", "5 InUse", "7 InUse"]);
    assert_eq!(gaps(&found), [(3, 3, Missing::Retirement), (6, 6, Missing::Tokens)]);
    assert!(exceptions(&found)[..2].iter().all(|it| it.contains("restored to a time before its issue")));
}

#[test]
fn a_token_that_vanished_when_an_older_one_came_back_lacks_no_retirement() {
    let revived = with(retired(1, 0, 4, "Revoked"), "cause", "Revived");
    let trail = trail(&[issued(1, 0), issued(2, 1), retired(1, 0, 2, "Revoked"), revived, issued(3, 4)]);
    let found = trail.in_period(Span::default());
    assert_eq!(outcomes(&found), ["1 Revoked", "2 Unknown", "3 InUse"]);
    assert_eq!((gaps(&found), exceptions(&found).len()), (vec![], 2));
}

#[test]
fn a_revision_that_a_ledger_gave_to_a_token_that_it_found_was_never_issued() {
    let revived = with(retired(4, 0, 6, "Unconfirmed"), "cause", "Revived");
    let first = |record| with(record, "credential_id", "JTI=1");
    for (found_again, tokens) in [(first(revived.clone()), 4), (revived, 5)] {
        let trail = trail(&[
            first(issued(1, 0)),
            issued(2, 1),
            first(retired(1, 0, 2, "Revoked")),
            issued(3, 3),
            retired(2, 1, 4, "Revoked"),
            found_again,
            issued(5, 7),
        ]);
        let found = trail.in_period(Span::default());
        assert_eq!((gaps(&found), found.tokens().count()), (vec![], tokens));
    }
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
        assert_eq!(
            trail([&record]).in_period(Span::default()).tokens().next().unwrap().account().unwrap(),
            expected
        );
    }
}
