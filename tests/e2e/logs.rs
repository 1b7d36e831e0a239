//! `usage` on the API server's real audit log, and `report` on the operator's real log.

use std::{fs, io::Write};

use flate2::{Compression, write::GzEncoder};
use serde_json::{Value, json};
use testbed::{eventually, run};

use crate::lab::*;

#[test]
fn usage_finds_the_consumer_that_still_has_the_previous_token() {
    let lab = Lab::new();
    let _operator = lab.start_operator();
    let rotation = lab.apply(json!({}));
    rotation.ready_at(1);
    let previous = lab.token();
    rotation.request("rotate");
    let status = rotation.ready_at(2);
    // Our own probe of the current token.
    lab.cli("status deployer", "").ok();

    let consumer = lab.plane.server.anonymous.bearer(&previous);
    assert_eq!(consumer.knock(), 200);
    assert_eq!(consumer.delete(&lab.path("configmaps", "settings")).status, 403);
    eventually("the audit log", || {
        lab.plane.server.calls_by(&lab.username()).into_iter().find(|call| call["verb"] == "delete")
    });
    let log = &lab.plane.server.audit_log;
    let usage = |words: &str| lab.cli(&format!("usage {words} --audit-log {}", log.display()), "").ok();

    let findings: Value = usage("deployer -o json").parse().unwrap();
    let [current, previous] = items(&findings["tokens"]) else { panic!("{findings}") };
    assert_eq!(
        [&current["revision"], &current["requests"], &current["lastSeen"]],
        [&json!(2), &json!(0), &Value::Null]
    );
    assert_eq!(
        [&previous["revision"], &previous["requests"], &previous["sourceIPs"]],
        [&json!(1), &json!(2), &json!(["127.0.0.1"])]
    );
    assert_eq!(
        [&previous["writes"][0]["name"], &previous["writes"][0]["failed"]],
        [&json!("settings"), &json!(1)]
    );
    assert!(
        time(&findings["from"]) <= time(&previous["firstSeen"])
            && time(&previous["lastSeen"]) <= time(&findings["to"])
    );
    assert!(findings["ownReviews"].as_u64() >= Some(3), "{findings}");

    let said = usage("deployer");
    assert_says(&said, "revision 2 (Current): not seen between ");
    assert_says(&said, "2 times between ");
    assert!(!said.contains("unused"));

    // By its ID alone, with no cluster, from a cut archive of the writes.
    let mut archive = GzEncoder::new(Vec::new(), Compression::fast());
    let writes = lab.plane.server.calls_by(&lab.username()).into_iter().filter(|call| call["verb"] != "get");
    writes.for_each(|call| writeln!(archive, "{call}\r").unwrap());
    archive.write_all(br#"{"kind":"Event","auditID":"#).unwrap();
    let words = format!("usage --credential-id {} --audit-log -", text(&status["previous"]["credentialID"]));
    let output = lab.cli_as("/nonexistent".as_ref(), &words, archive.finish().unwrap());
    assert_says(&output.stderr, "of standard input is cut or unreadable");
    assert_says(&output.stderr, "the log has no get or list by any ServiceAccount");
    assert_says(output.ok(), "1 time between ");

    // What is not read is never reported as absent.
    let (cut, notes) = (lab.plane.file(&unique("cut.json")), lab.plane.file(&unique("notes.txt")));
    let export = format!("{:#}", json!({"events": lab.plane.server.calls_by(&lab.username())}));
    fs::write(&cut, export.trim_end_matches(['}', ']', '\n', ' '])).unwrap();
    let said = usage(&format!("deployer --audit-log {}", cut.display()));
    assert_says(&said, "revision 2 (Current): cannot tell\n  ! a part of the log was not read");
    assert_says(&said, "2 times between ");
    fs::write(&notes, "not a log\n").unwrap();
    let refused = lab.cli(&format!("usage deployer --audit-log {} {}", log.display(), notes.display()), "");
    assert_says(refused.failed(1), &format!("{} has no audit event", notes.display()));
}

#[test]
fn report_has_every_token_of_a_deleted_rotation_from_the_files_of_two_replicas() {
    let lab = Lab::new();
    let first = lab.start_operator();
    let rotation = lab.apply(json!({}));
    rotation.ready_at(1);
    let mut revoke = binary();
    revoke
        .env("KUBECONFIG", lab.plane.admin_kubeconfig())
        .args(["revoke", &format!("{}/{NAME}", lab.namespace)]);
    run(revoke.args(["--reason", "=HYPERLINK(\"x\"), found in a log"]), "").ok();
    let has_proof = |operator: &Operator, revision: i64| {
        operator
            .audit_records()
            .into_iter()
            .find(|record| record["revision"] == revision && record["outcome"] == "Revoked")
    };
    eventually("the first proof in the log", || has_proof(&first, 1));
    let early = first.0.log();
    drop(first);
    let second = lab.start_operator();
    rotation.delete();
    rotation.await_gone();
    eventually("the second proof in the log", || has_proof(&second, 2));

    let prefixed =
        |line| format!("[pod/tokenrotor-1/operator] 2026-10-01T09:00:00.1Z {line}\nI1001 not ours\n");
    let late: String = second.0.log().lines().map(prefixed).collect();
    let early = json!(Vec::from_iter(early.lines().map(|line| json!({"message": line})))).to_string();
    let [early, late] = [early, late].map(|log| {
        let file = lab.plane.file(&unique("replica.log"));
        fs::write(&file, log).unwrap();
        file.display().to_string()
    });
    let report = |words: String| lab.cli_as("/nonexistent".as_ref(), &format!("report {words}"), "").ok();
    let parsed = |words: String| report(words + " -o json").parse::<Value>().unwrap();

    let whole = parsed(format!("--log {late} {early} {early}"));
    let summary = &whole["summary"];
    assert_eq!(
        [&summary["tokens"], &summary["provenDead"], &summary["exceptions"], &whole["gaps"]],
        [&json!(2), &json!(2), &json!([]), &json!([])]
    );
    assert!(summary["slowestRevocation"]["seconds"].as_i64() >= Some(10), "{summary}");
    assert_eq!(
        [&whole["tokens"][0]["requester"]["user"], &whole["requests"][0]["request"]],
        ["admin", "revoke"]
    );
    assert_eq!(parsed(format!("--log {early} {late} --until 2020-01-01"))["tokens"], json!([]));

    let sheet = report(format!("--log {early} {late} -o csv"));
    assert_eq!(sheet.lines().count(), 3);
    assert_says(sheet, r#",admin,false,"'=HYPERLINK(""x""), found in a log","#);

    let partial = report(format!("--log {late}"));
    assert_says(&partial, "the log lacks revision 1, issued before ");
    assert_says(&partial, "the log lacks the issue of revision 2");
}

#[test]
fn history_says_when_older_entries_are_missing() {
    let lab = Lab::new();
    let rotation = lab.apply(json!({}));
    let time = "2026-10-01T00:00:00Z";
    let record = |revision| json!({"revision": revision, "issuedAt": time, "expiresAt": time, "cause": "Scheduled", "outcome": "Expired"});
    for (revisions, is_cut) in [(1..=10, false), (3..=12, true)] {
        let history: Vec<Value> = revisions.rev().map(record).collect();
        lab.admin.patch(&format!("{}/status", rotation.path), &json!({"status": {"history": history}})).ok();
        let output = lab.cli("history -o json", "");
        assert_eq!(output.stderr.contains("tokenrotor report"), is_cut, "{}", output.stderr);
        output.ok();
    }
}
