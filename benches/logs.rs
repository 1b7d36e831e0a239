//! `usage` and `report` on 1 GB each. docs/performance.md has the method.

use std::{
    fs::{self, File},
    io::{BufWriter, Write},
    path::Path,
    process::Command,
};

use chrono::{DateTime, TimeDelta};
use serde_json::{Value, json};
use testbed::{Run, eventually, lab::*, measure};

const BYTES: usize = 1_000_000_000;
/// For 33 rotations that each get a token every 8 hours, this is a quarter.
const TOKENS: usize = 9000;
const ROTATIONS: usize = 33;
const DAILY_ROTATIONS: usize = 10_000;

/// What `usage` computes, in one pass and without its count of each request's stages.
const JQ_FILTER: &str = r#"
reduce (inputs
  | select(.user.extra["authentication.kubernetes.io/credential-id"][0]? == $id and .stage == "ResponseComplete")
  | select(.objectRef.resource != "selfsubjectreviews")) as $event ({requests: 0};
  .requests += 1
  | .firstSeen //= $event.requestReceivedTimestamp
  | .lastSeen = $event.stageTimestamp
  | .sourceIPs[$event.sourceIPs[0]] = true
  | .userAgents[$event.userAgent // ""] = true
  | if $event.verb | IN("get", "list", "watch") then . else .writes["\($event.verb) \($event.requestURI)"] += 1 end)"#;

fn main() {
    let lab = Lab::new();
    let operator = lab.start_operator();
    let rotation = lab.apply(json!({}));
    let id = text(&rotation.ready_at(1)["current"]["credentialID"]).to_owned();
    let token = lab.token();
    assert!(lab.accepts(&token));
    lab.cli("revoke deployer", "").ok();
    eventually("the proof in the log", || {
        operator.audit_records().into_iter().find(|record| record["outcome"] == "Revoked")
    });
    let (log, output) = (lab.plane.file("large.log"), lab.plane.file("output"));
    let path = log.to_str().unwrap();
    let ours = |words: &[&str]| {
        measure(binary().env("KUBECONFIG", lab.plane.admin_kubeconfig()).args(words), &output)
    };
    let print = |name: &str, run: &Run, detail: String| {
        println!("| `{name}` | {:.1} | {:.0} | {detail} |", run.seconds, run.mebibytes)
    };
    println!("| Command, on 1 GB | Seconds | Peak memory, MiB (target ≤ 50) | Detail |\n|---|---|---|---|");

    let lines = fill(&log, audit_events(&lab));
    let usage = ours(&["usage", "--credential-id", &id, "--audit-log", path, "-o", "json"]);
    let jq = measure(Command::new("jq").args(["-n", "--arg", "id", &id, JQ_FILTER, path]), &output);
    let requests = jq.output.parse::<Value>().unwrap()["requests"].take();
    assert_eq!(usage.output.parse::<Value>().unwrap()["tokens"][0]["requests"], requests);
    let speed =
        format!("{:.1} times as fast as jq's {:.0} s (target ≥ 5)", jq.seconds / usage.seconds, jq.seconds);
    print("usage", &usage, format!("{speed}; {requests} of {lines} events are the token's"));

    let mut event = audit_events(&lab);
    let lines = fill(&log, |line| {
        let start = if line == 0 { r#"{"events": ["# } else { "," };
        format!("{start}{:#}", json!({"logStreamName": "kube-apiserver-audit", "message": event(line)}))
    });
    writeln!(File::options().append(true).open(&log).unwrap(), "]}}").unwrap();
    let usage = ours(&["usage", "--credential-id", &id, "--audit-log", path, "-o", "json"]);
    assert_eq!(usage.output.parse::<Value>().unwrap()["tokens"][0]["requests"], lines.div_ceil(10));
    print("usage", &usage, format!("one indented document, with {lines} events in strings"));

    let lines = fill(&log, operator_lines(&operator));
    let report = ours(&["report", "--log", path, "-o", "json"]);
    assert_eq!(report.output.parse::<Value>().unwrap()["summary"]["provenDead"], TOKENS);
    print("report", &report, format!("{TOKENS} tokens among {lines} lines"));

    println!("\n| Command | Seconds | Peak memory, MiB | Detail |\n|---|---|---|---|");
    for (days, target, formats) in [(20, 128, &["", "csv", "json", "yaml"][..]), (92, 512, &["csv"])] {
        write_daily_tokens(&log, &operator, days);
        for format in formats {
            let flags = if format.is_empty() { &[][..] } else { &["-o", format] };
            let report = ours(&[&["report", "--log", path], flags].concat());
            let tokens = days * DAILY_ROTATIONS;
            assert_eq!(report.output.matches("Revoked").count(), tokens);
            let name = [&["report"], flags].concat().join(" ");
            print(
                &name,
                &report,
                format!("{tokens} tokens of {DAILY_ROTATIONS} rotations (target ≤ {target} MiB)"),
            );
        }
    }
    fs::remove_file(log).unwrap();
}

/// The operator's real records of an issue and a retirement, for each rotation and day.
fn write_daily_tokens(path: &Path, operator: &Operator, days: usize) {
    let (mut file, mut pair) = (BufWriter::new(File::create(path).unwrap()), issue_and_retirement(operator));
    for token in 0..days * DAILY_ROTATIONS {
        let (day, name) = (token / DAILY_ROTATIONS, format!("rotation-{}", token % DAILY_ROTATIONS));
        for record in &mut pair {
            (record["rotation"], record["service_account"]) = (json!(name), json!(name));
            record["credential_id"] = json!(format!("JTI={token:036}"));
            record["issued_at"] = json!(DateTime::UNIX_EPOCH + TimeDelta::days(day as i64));
            record["revision"] = json!(day + 1);
            writeln!(file, "{record}").unwrap();
        }
    }
    file.flush().unwrap();
}

fn issue_and_retirement(operator: &Operator) -> [Value; 2] {
    let records = operator.audit_records();
    ["issued", "retired"].map(|event| records.iter().find(|record| record["event"] == event).unwrap().clone())
}

/// Returns the number of lines.
fn fill(path: &Path, mut line: impl FnMut(usize) -> String) -> usize {
    let (mut file, mut bytes, mut count) = (BufWriter::new(File::create(path).unwrap()), 0, 0);
    while bytes < BYTES {
        let text = line(count) + "\n";
        file.write_all(text.as_bytes()).unwrap();
        (bytes, count) = (bytes + text.len(), count + 1);
    }
    file.flush().unwrap();
    count
}

/// The operator's real calls in turn, each with a new ID. Every tenth is the token's own.
fn audit_events(lab: &Lab) -> impl FnMut(usize) -> String {
    let with_a_gap = |mut event: Value| {
        event["auditID"] = json!("<id>");
        event.to_string()
    };
    let own = lab
        .plane
        .server
        .calls_by(&lab.username())
        .into_iter()
        .find(|call| call["verb"] == "get")
        .map(with_a_gap)
        .unwrap();
    let others: Vec<String> = lab.calls().into_iter().map(with_a_gap).collect();
    move |line| {
        if line % 10 == 0 { &own } else { &others[line % others.len()] }
            .replace("<id>", &format!("{line:036}"))
    }
}

/// The operator's real lines in turn. Every hundredth is an issue or a retirement, until all tokens have both.
fn operator_lines(operator: &Operator) -> impl FnMut(usize) -> String {
    let pair = issue_and_retirement(operator);
    let others: Vec<String> = operator
        .0
        .log()
        .lines()
        .filter(|line| !line.contains("tokenrotor::audit"))
        .map(str::to_owned)
        .collect();
    move |line| {
        let (token, event) = (line / 200, line % 200 / 100);
        if line % 100 > 0 || token >= TOKENS {
            return others[line % others.len()].clone();
        }
        let (mut record, revision) = (pair[event].clone(), token / ROTATIONS + 1);
        record["rotation"] = json!(format!("rotation-{}", token % ROTATIONS));
        record["credential_id"] = json!(format!("JTI={token:036}"));
        record["issued_at"] = json!(DateTime::UNIX_EPOCH + TimeDelta::hours(8 * revision as i64));
        record["revision"] = json!(revision);
        record.to_string()
    }
}
