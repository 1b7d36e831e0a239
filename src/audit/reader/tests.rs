use std::io;

use proptest::prelude::*;
use serde_json::{Value, json};

use super::*;
use crate::audit::{
    OperatorLog,
    event::{Event, MENTION},
};

/// Eight events, as kube-apiserver 1.34 gave them to its two backends.
const LOG_BACKEND: &str = include_str!("../samples/log-backend.jsonl");
const WEBHOOK_BACKEND: &str = include_str!("../samples/webhook-backend.jsonl");

const RECORD: &str = r#"{"timestamp":"2026-10-01T00:00:01.5Z","level":"INFO","message":"revision 1 was issued","event":"issued","namespace":"ci","rotation":"deployer","revision":1,"issued_at":"2026-10-01T00:00:00Z","expires_at":"2026-10-02T00:00:00Z","check":"Passed","target":"tokenrotor::audit"}"#;

/// Keeps all that is parsed of each event.
struct Events(Vec<String>);

impl Log for Events {
    fn is_mentioned_in(text: &[u8]) -> bool {
        MENTION.is_match(text)
    }

    fn take(&mut self, object: &str) -> Object {
        Event::read(object, |event| self.0.push(format!("{event:?}")))
    }
}

fn events(text: impl AsRef<[u8]>) -> (Vec<String>, Reading) {
    let mut events = Events(Vec::new());
    let reading = read(text.as_ref(), &mut events);
    (events.0, reading)
}

fn records(text: &str) -> Reading {
    read(text.as_bytes(), &mut OperatorLog(drop))
}

fn counted(reading: Reading) -> (u64, Vec<(u64, Flaw)>) {
    (reading.records, reading.unread.named)
}

fn event() -> &'static str {
    LOG_BACKEND.lines().nth(1).unwrap()
}

fn pretty(value: Value) -> String {
    format!("{value:#}\n")
}

fn cell(text: &str) -> String {
    format!("\"{}\"", text.replace('"', "\"\""))
}

/// The lines of a log, in each shape that a shipper or an export gives them.
fn shapes(log: &str) -> Vec<(&'static str, String)> {
    let parsed = |line: &str| line.parse::<Value>().unwrap();
    let lines =
        |shape: &dyn Fn(&str) -> String| log.lines().map(|line| shape(line) + "\n").collect::<String>();
    let wrapped = |shape: &dyn Fn(&str) -> Value| lines(&|line| shape(line).to_string());
    let all = |shape: &dyn Fn(&str) -> Value| log.lines().map(shape).collect::<Value>();
    let azure = |line: &str| json!({"category": "kube-audit", "properties": {"log": line}});
    let docker = |line: &str| json!({"log": format!("{line}\n"), "stream": "stdout"});
    let loki = all(&|line| json!(["1790845200000000000", docker(line).to_string()]));
    let labels = json!({"auditID": "a", "verb": "get", "requestReceivedTimestamp": "2026-10-01T09:00:00Z"});
    vec![
        ("Windows' line ends", log.replace('\n', "\r\n\r\n")),
        ("other numbers", log.replace(r#""code":200"#, r#""code":"200""#).replace(":1,", ":1.0,")),
        ("no line ends", log.replace('\n', "")),
        ("kubectl logs", lines(&|line| format!("[pod/a-5d/a] 2026-10-01T00:00:01.5Z {line}"))),
        ("jq .", lines(&|line| pretty(parsed(line)))),
        ("jq -s .", pretty(all(&parsed))),
        ("jq -cs .", all(&parsed).to_string()),
        ("jq without -r", wrapped(&|line| json!(line))),
        (
            "filter-log-events",
            pretty(json!({"events": all(&|line| json!({"message": line})), "nextToken": null})),
        ),
        (
            "aws logs tail",
            lines(&|line| format!("2026-10-01T09:00:00.000000+00:00 kube-apiserver-audit-1a {line}")),
        ),
        ("Firehose", wrapped(&|line| json!({"logEvents": [{"message": line}]})).replace('\n', "")),
        (
            "Logs Insights",
            "@timestamp,@message\r\n".to_owned() + &lines(&|line| format!("2026-10-01,{}\r", cell(line))),
        ),
        (
            "a spreadsheet",
            "Export\n\ntime;text\n".to_owned() + &lines(&|line| format!("1,5;{};", cell(line))),
        ),
        ("one column", lines(&|line| cell(&pretty(parsed(line))))),
        ("a storage account", wrapped(&azure)),
        ("Event Hub", json!({"records": all(&azure)}).to_string()),
        (
            "az rest",
            pretty(json!({"tables": [{"columns": [{"name": "log_s"}], "rows": all(&|line| json!([line]))}]})),
        ),
        (
            "logcli",
            lines(&|line| format!(r#"2026-10-01T09:00:00Z {{job="x", target="tokenrotor::audit"}} {line}"#)),
        ),
        ("logcli -o jsonl", wrapped(&|line| json!({"labels": {}, "line": line}))),
        ("Loki", json!({"data": {"result": [{"stream": labels, "values": loki}]}}).to_string()),
        (
            "Elasticsearch",
            json!({"hits": {"hits": all(&|line| json!({"_source": parsed(line)}))}}).to_string(),
        ),
        ("keys without dots", log.replace("authentication.kubernetes.io/", "authentication_kubernetes_io/")),
        ("Splunk", wrapped(&|line| json!({"result": {"_raw": line, "auditID": "a", "user.username": "b"}}))),
        ("Splunk by target", wrapped(&|line| json!({"_raw": line, "target": "tokenrotor::audit"}))),
        ("Docker", wrapped(&docker)),
        ("Cloud Logging", pretty(all(&|line| json!({"insertId": "a", "jsonPayload": parsed(line)})))),
    ]
}

#[test]
fn every_shape_gives_the_same_events() {
    let (expected, _) = events(LOG_BACKEND);
    assert_eq!(expected.len(), 8);
    for (name, text) in shapes(LOG_BACKEND).into_iter().chain([("the webhook", WEBHOOK_BACKEND.to_owned())]) {
        let (found, reading) = events(text);
        assert_eq!(found, expected, "{name}");
        assert_eq!((reading.unread.named, reading.foreign.count), (vec![], 0), "{name}");
    }
}

#[test]
fn every_shape_gives_the_operators_records() {
    for (name, text) in shapes(&format!("{RECORD}\n{RECORD}\n")) {
        assert_eq!(counted(records(&text)), (2, vec![]), "{name}");
    }
}

const AKS_COLUMNS: [(&str, &str); 10] = [
    ("AuditId", "auditID"),
    ("Verb", "verb"),
    ("User", "user"),
    ("SourceIps", "sourceIPs"),
    ("UserAgent", "userAgent"),
    ("ObjectRef", "objectRef"),
    ("ResponseStatus", "responseStatus"),
    ("RequestReceivedTime", "requestReceivedTimestamp"),
    ("StageReceivedTime", "stageTimestamp"),
    ("Annotations", "annotations"),
];

#[test]
fn the_rows_of_aks_give_the_same_events_as_objects_as_texts_and_as_csv() {
    let log = || LOG_BACKEND.lines().map(|line| line.parse::<Value>().unwrap());
    let rows = |column: &dyn Fn(&Value) -> Value| -> Vec<Value> {
        log()
            .map(|event| AKS_COLUMNS.map(|(name, field)| (name, column(&event[field]))).into_iter().collect())
            .collect()
    };
    let text = |value: &Value, null: &str| match value {
        Value::Null => null.to_owned(),
        Value::String(text) => text.clone(),
        other => other.to_string(),
    };
    let header = AKS_COLUMNS.map(|(name, _)| name).join(",").replace("Time", "Time [UTC]");
    let csv =
        log().map(|event| AKS_COLUMNS.map(|(_, field)| cell(&text(&event[field], ""))).join(",") + "\r\n");
    let csv = format!("{header}\r\n{}", csv.collect::<String>());
    let packed: Value = rows(&Value::clone).iter().map(|row| json!([row.to_string()])).collect();
    for export in [
        pretty(rows(&Value::clone).into()),
        pretty(rows(&|value| text(value, "None").into()).into()),
        pretty(json!({"tables": [{"rows": packed}]})),
        csv.replace("31T18", "31 18").replace("Z\"", "\""),
        csv.clone(),
    ] {
        let (found, reading) = events(&export);
        assert_eq!((found, reading.unread.named), (events(LOG_BACKEND).0, vec![]), "{export}");
    }
    let local_time = csv.replacen("2026-12-31T18:38:45.120830Z", "1/2/2026, 6:38:45 PM", 1);
    assert_eq!(counted(events(local_time).1), (7, vec![(3, Flaw::UnclearTime)]));
    assert_eq!(counted(events(&csv[..csv.len() - 400]).1), (7, vec![(9, Flaw::Damaged)]));
}

#[test]
fn no_event_of_a_table_or_behind_it_is_dropped_in_silence() {
    let (event, row) = (event(), cell(event()));
    assert_eq!(counted(events(format!("a,b\n1,{row}\n{event}\n")).1), (1, vec![(3, Flaw::Damaged)]));
    assert_eq!(counted(events(format!("a,b\nauditID,{row}\n")).1), (1, vec![]));
}

#[test]
fn a_damaged_line_is_named_and_costs_no_other_line() {
    let event = event();
    for end in 2..event.len() {
        for part in [&event[..end], &event[end..]] {
            let (_, reading) = events(format!("{event}\n{part}\n{event}\n{event}\n"));
            let lines: Vec<u64> = reading.unread.named.iter().map(|(line, _)| *line).collect();
            let is_named = !lines.is_empty() && lines.iter().all(|line| *line == 2);
            // The last bytes of an event do not show what they were.
            let is_only_a_tail = !part.contains("requestReceivedTimestamp") && !part.starts_with(r#"{"k"#);
            assert!(reading.records == 3 && (is_named || is_only_a_tail), "{part}: {reading:?}");
        }
    }
}

#[test]
fn a_cut_document_counts_as_far_as_it_goes_and_names_its_last_line() {
    let whole =
        ["jq -s .", "jq -cs .", "filter-log-events", "Event Hub", "Loki", "Elasticsearch", "Logs Insights"];
    for (name, text) in
        shapes(&format!("{RECORD}\n").repeat(3)).into_iter().filter(|it| whole.contains(&it.0))
    {
        let (mut most, text) = (0, text.trim_end());
        for end in text.find("Passed").unwrap()..text.len() {
            let (cut, reading) = (text[..end].trim_end(), records(&text[..end]));
            let last_line = cut.lines().count() as u64;
            let is_named = reading.unread.named.iter().any(|(line, _)| *line == last_line);
            // A table has no closing bracket that would show a cut between its rows.
            let is_between_cells = name == "Logs Insights" && !cut.lines().last().unwrap().contains('{');
            let is_after_a_row = name == "Logs Insights" && cut.trim_end_matches('"').ends_with('}');
            assert!(is_named || is_between_cells || is_after_a_row, "{name}: {cut}: {reading:?}");
            most = most.max(reading.records);
        }
        assert_eq!(most, 3, "{name}");
    }
}

#[test]
fn a_document_larger_than_the_window_is_read_whole() {
    let padding = "x".repeat(100_000);
    let item = json!({"padding": padding, "message": event()}).to_string();
    let items = vec![item; 3 * MAX_VALUE_BYTES / padding.len()];
    let document =
        format!(r#"{{"data":{{"events":[{}]}},"error":{{"code":"PartialError"}}}}"#, items.join(",\n"));
    let length = items.len() as u64;
    assert_eq!(counted(events(document).1), (length, vec![(length, Flaw::PartialExport)]));
}

#[test]
fn a_record_that_is_too_large_is_counted_and_nothing_in_it_is_taken() {
    let event = event();
    let text = "\\\"x".repeat(MAX_VALUE_BYTES / 3 + 1);
    let large =
        format!(r#"{},"responseObject":{{"data":"{text}","items":[{event}]}}}}"#, &event[..event.len() - 1]);
    assert_eq!(counted(events(format!("[{large},{event}]")).1), (1, vec![(1, Flaw::TooLarge)]));
}

#[test]
fn what_gave_no_event_is_unread_or_foreign() {
    let event = event();
    for (line, flaw) in [
        (event.replace(r#""verb":"get""#, r#""verb":7"#).into_bytes(), Some(Flaw::UnknownFields)),
        (json!({"log": event[..200]}).to_string().into(), Some(Flaw::Damaged)),
        (json!({"events": [event], "NextToken": "a"}).to_string().into(), Some(Flaw::PartialExport)),
        (format!("{}{event}{}", r#"{"a":"#.repeat(99), "}".repeat(99)).into(), Some(Flaw::TooDeep)),
        (r#"{"a":"#.repeat(100_000).into(), Some(Flaw::Damaged)),
        (br#"2026-10-01T09:00:00Z AUDIT: id="a" stage="ResponseComplete""#.into(), Some(Flaw::Damaged)),
        (b"\x1f\x8b\x08\x00".into(), Some(Flaw::NotText)),
        (b"I1001 09:00:00.1 1 controller.go:1] [ready] {a b}".into(), None),
        (br#"{"category":"kube-scheduler"}"#.into(), None),
    ] {
        let (_, reading) = events([event.as_bytes(), b"\n", &line, b"\n"].concat());
        let foreign = if flaw.is_none() { vec![(2, ())] } else { vec![] };
        let first = reading.unread.named.into_iter().next();
        assert_eq!((first, reading.foreign.named), (flaw.map(|flaw| (2, flaw)), foreign));
    }
}

#[test]
fn a_record_inside_someones_words_is_not_taken() {
    let words = json!({"message": RECORD, "target": "tokenrotor::controller"}).to_string();
    for (line, flaw) in [
        (words.clone(), None),
        (json!({"log": words}).to_string(), None),
        (words[..words.len() - 30].to_owned(), Some(Flaw::Damaged)),
        (format!("2026-10-01T00:00:01Z  WARN tokenrotor::controller: {RECORD}"), None),
        (format!("2026-10-01T00:00:01Z  INFO tokenrotor::audit: revoke: {RECORD}"), Some(Flaw::TextFormat)),
        (RECORD[40..].to_owned(), Some(Flaw::Damaged)),
        (RECORD.replace(r#""revision":1"#, r#""revision":-1"#), Some(Flaw::UnknownFields)),
    ] {
        assert_eq!(counted(records(&line)), (0, Vec::from_iter(flaw.map(|flaw| (1, flaw)))), "{line}");
    }
    let event = event();
    let with_a_body = format!(r#"{},"requestObject":{{"items":[{event}]}}}}"#, &event[..event.len() - 1]);
    assert_eq!(events(&with_a_body).1.records, 1);
    assert_eq!(events(&with_a_body[..with_a_body.len() - 1]).1.records, 0);
}

#[test]
fn an_input_that_fails_counts_up_to_its_error() {
    struct Failing;
    impl Read for Failing {
        fn read(&mut self, _: &mut [u8]) -> io::Result<usize> {
            Err(io::Error::other("the disk is gone"))
        }
    }
    let reading = read(LOG_BACKEND.as_bytes().chain(Failing), &mut Events(Vec::new()));
    assert_eq!(counted(reading), (8, vec![(8, Flaw::Interrupted("the disk is gone".to_owned()))]));
}

proptest! {
    #![proptest_config(crate::testing::seeded(2048))]

    #[test]
    fn no_lines_before_an_event_make_it_vanish_in_silence(junk in r#"([\[\]{}:,"\\ \n1a]|"a":|\{"a":|"auditID":){0,12}"#) {
        let (_, reading) = events(format!("{junk}\n{}\n", event()));
        prop_assert!(reading.records == 1 || reading.unread.count > 0);
    }
}
