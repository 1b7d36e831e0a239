//! The report as JSON or YAML. Each list is written item by item, so that none is in memory as a whole.

use std::io::{self, Write};

use serde::Serialize;

use crate::{
    audit::trail::{period::PeriodRecord, report::Summary},
    cli::output::{Encoding, Lazy},
};

pub fn json(out: impl Write, summary: &Summary<'_>, record: PeriodRecord<'_>) -> io::Result<()> {
    #[derive(Serialize)]
    struct Head<'a, E> {
        #[serde(flatten)]
        summary: &'a Summary<'a>,
        exceptions: E,
    }
    #[derive(Serialize)]
    struct Document<S, G, R, T> {
        summary: S,
        gaps: G,
        requests: R,
        tokens: T,
    }
    let document = Document {
        summary: Head { summary, exceptions: Lazy(|| record.exceptions()) },
        gaps: Lazy(|| record.gaps()),
        requests: record.requests(),
        tokens: Lazy(|| record.tokens()),
    };
    Ok(serde_json::to_writer_pretty(out, &document)?)
}

pub fn yaml(mut out: impl Write, summary: &Summary<'_>, record: PeriodRecord<'_>) -> io::Result<()> {
    writeln!(out, "summary:")?;
    yaml_value(&mut out, "  ", summary)?;
    yaml_list(&mut out, "  ", "exceptions", record.exceptions())?;
    yaml_list(&mut out, "", "gaps", record.gaps())?;
    yaml_list(&mut out, "", "requests", record.requests().into_iter())?;
    yaml_list(&mut out, "", "tokens", record.tokens())
}

fn yaml_list(
    out: &mut impl Write,
    indent: &str,
    key: &str,
    items: impl Iterator<Item: Serialize>,
) -> io::Result<()> {
    let mut items = items.peekable();
    writeln!(out, "{indent}{key}:{}", if items.peek().is_none() { " []" } else { "" })?;
    items.try_for_each(|item| yaml_value(out, indent, &[item]))
}

fn yaml_value(out: &mut impl Write, indent: &str, value: &impl Serialize) -> io::Result<()> {
    let text = Encoding::Yaml.encode(value).map_err(io::Error::other)?;
    text.lines().try_for_each(|line| writeln!(out, "{indent}{line}"))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::audit::{Span, reader::Unread, trail::Trail};

    #[test]
    fn the_yaml_has_what_the_json_has() {
        let mut trail = Trail::default();
        for (revision, reason) in [(2, "a: b\n- c\u{202e}".to_owned()), (3, "a long reason # ".repeat(20))] {
            let time = "2030-01-01T00:00:00Z";
            let record = json!({
                "timestamp": time, "event": "retired", "namespace": "no", "rotation": "1e3", "revision": revision,
                "issued_at": time, "expires_at": time, "cause": "RevokeRequested", "outcome": "Revoked",
                "marker_deleted_at": time, "rejected_at": time, "reason": reason, "requester_verified": false,
            });
            trail.add(serde_json::from_value(record).unwrap());
        }
        let (record, unread) = (trail.in_period(Span::default()), Unread::default());
        let (mut as_json, mut as_yaml) = (Vec::new(), Vec::new());
        json(&mut as_json, &record.summary(&unread), record).unwrap();
        yaml(&mut as_yaml, &record.summary(&unread), record).unwrap();
        let document: Value = serde_json::from_slice(&as_json).unwrap();
        assert_eq!(serde_saphyr::from_slice::<Value>(&as_yaml).unwrap(), document);
        assert_eq!(
            (&document["requests"], &document["summary"]["exceptions"][2]["revision"]),
            (&json!([]), &json!(3))
        );
    }
}
