//! Today's `report` reads the log that the release wrote.

use serde_json::{Value, json};
use testbed::eventually;

use crate::{installation::Installation, lab::*, version::Version};

#[test]
fn the_released_log_gives_a_whole_report() {
    let installation = Installation::printed_by(Version::Released.binary());
    let lab = installation.lab();
    let operator = installation.start_operator_from(Version::Released.binary());
    let rotation = lab.apply(json!({}));
    rotation.ready_at(1);
    // Today's command, which signs its request, also works with the released operator.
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
