//! Today's `report` reads the logs that releases wrote.

use serde_json::{Value, json};
use testbed::{eventually, run};

use crate::{installation::Installation, lab::*, version::Version};

#[test]
fn the_released_log_gives_a_whole_report() {
    let installation = Installation::printed_by(Version::Released.binary());
    let lab = installation.lab();
    let operator = installation.start_operator_from(Version::Released.binary());
    let rotation = lab.apply(json!({}));
    rotation.ready_at(1);
    // Today's command also works with the released operator.
    lab.cli("revoke deployer --reason leak", "").ok();
    let proof = rotation.outcome(1, "Revoked");
    eventually("the proof in the log", || {
        operator.audit_records().into_iter().find(|record| record["outcome"] == "Revoked")
    });

    let report: Value = lab.cli("report --log - -o json", operator.0.log()).ok().parse().unwrap();
    let [revoked, current] = items(&report["tokens"]) else { panic!("{report}") };
    for field in ["revision", "credentialID", "issuedAt", "cause", "outcome", "markerDeletedAt", "rejectedAt"]
    {
        assert_eq!(revoked[field], proof[field], "{field}");
    }
    assert_eq!((&current["outcome"], &report["gaps"]), (&json!("InUse"), &json!([])));
}

/// Users keep logs for years, so the file never changes. It has the fields that the release 93ce61e wrote:
/// no requester, no cluster and no `request` records.
#[test]
fn a_log_of_the_first_release_gives_a_whole_report() {
    let log = include_str!("first-release-log.jsonl");
    let printed = run(Version::Today.binary().args(["report", "--log", "-", "-o", "json"]), log).ok();
    let report: Value = printed.parse().unwrap();
    let [revoked, current] = items(&report["tokens"]) else { panic!("{report}") };
    assert_eq!(
        (text(&revoked["outcome"]), text(&revoked["rejectedAt"])),
        ("Revoked", "2026-10-01T10:00:12Z")
    );
    assert_eq!((&current["outcome"], &report["gaps"]), (&json!("InUse"), &json!([])));
}
