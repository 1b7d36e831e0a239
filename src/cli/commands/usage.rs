//! `tokenrotor usage`

use std::path::PathBuf;

use crate::{
    audit::{
        usage::Usage,
        usage_report::{Entry, UsageReport, UsageSearch},
    },
    cli::{
        lines,
        output::{self, BOLD, Grade, Output, Styled, count, some_of},
        selection::Selection,
        session::Globals,
    },
    time::{Time, stamp},
    workflows::Error,
};

/// For one token, in the output for people.
const SHOWN_CALLS: usize = 20;

#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(flatten)]
    selection: Selection,

    /// The API server's audit log, in JSON lines, plain or gzip; - is standard input
    #[arg(long, value_name = "FILE", required = true, num_args = 1..)]
    audit_log: Vec<PathBuf>,

    /// A token's name in that log, for one that has left the history. Alone, it needs no cluster
    #[arg(long, value_name = "ID")]
    credential_id: Vec<String>,

    #[command(flatten)]
    output: Output,
}

pub async fn run(
    globals: &Globals,
    Args { selection, audit_log, credential_id, output }: Args,
) -> Result<(), Error> {
    let asked: Vec<String> =
        credential_id.iter().map(|id| crate::cli::credential_id::parse(id)).collect::<Result<_, _>>()?;
    let mut rotations = Vec::new();
    if asked.is_empty() || selection.is_given() {
        let session = globals.connect().await?;
        rotations.extend(selection.fetch(&session).await?.into_iter().map(|listed| listed.rotation));
        if rotations.is_empty() {
            return Err(Error::failed(selection.nothing_found(&session)));
        }
    }
    let mut search = UsageSearch::new(&rotations, asked);
    let unreadable = lines::read(&audit_log, |line| search.add(line))?;
    let mut report = search.finish(unreadable.count);
    if report.events == 0 {
        return Err(Error::failed("the log has no audit event")
            .with_hint("it must have one on each line, in JSON, as --audit-log-path writes them"));
    }
    report.warnings.splice(..0, unreadable.warning());
    output.print(&report, || render(&report))?;
    report.warnings.iter().for_each(|warning| output::warn(warning));
    Ok(())
}

fn render(report: &UsageReport) -> Styled {
    let between = between(report.span.from, report.span.to);
    let (events, reviews) = (count(report.events, "event"), count(report.own_reviews, "review"));
    let entry = |entry: &Entry| {
        let title = Styled::new(BOLD, entry.title());
        match entry.usage.count.requests {
            0 => Styled::line(title + ": not seen " + &between),
            _ => Styled::line(title) + render_usage(&entry.usage).indented(),
        }
    };
    Styled::line(format!("The log has {events} {between}, less {reviews} by tokenrotor itself."))
        + Styled::line("")
        + report.tokens.iter().map(entry).collect::<Styled>()
}

fn between(from: Option<Time>, to: Option<Time>) -> String {
    format!("between {} and {}", from.map(stamp).unwrap_or_default(), to.map(stamp).unwrap_or_default())
}

fn render_usage(usage: &Usage) -> Styled {
    let facts = [
        (
            "Used",
            format!(
                "{} {}",
                count(usage.count.requests, "time"),
                between(usage.count.first_seen, usage.count.last_seen)
            ),
        ),
        ("From", some_of(&usage.source_ips)),
        ("By", some_of(&usage.user_agents)),
        ("As", some_of(&usage.impersonated)),
    ];
    let facts = facts
        .into_iter()
        .filter(|(_, value)| !value.is_empty())
        .map(|(label, value)| vec![label.into(), value.into()]);
    let calls = usage.writes.iter().chain(&usage.secret_reads);
    let rows = calls.clone().take(SHOWN_CALLS).map(|(call, made)| {
        let place: Vec<&str> =
            [&*call.namespace, &call.name].into_iter().filter(|part| !part.is_empty()).collect();
        let failed = if made.failed > 0 { format!(", {} failed", made.failed) } else { String::new() };
        let cells = [
            call.verb.clone(),
            call.resource.clone(),
            place.join("/"),
            count(made.requests, "time") + &failed,
        ];
        cells
            .into_iter()
            .chain(made.last_seen.map(|at| format!("last at {}", stamp(at))))
            .map(Styled::from)
            .collect()
    });
    let more = calls.count().checked_sub(SHOWN_CALLS).filter(|more| *more > 0);
    let more = more.map(|more| Grade::Warning.line(&format!("and {more} more, which -o json lists")));
    Styled::table(facts) + (Styled::table(rows) + more.unwrap_or_default()).indented()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::cli::samples::{CREDENTIAL_ID, now, rotation};

    #[test]
    fn each_token_is_shown_with_its_callers_and_its_writes() {
        let rotations = [rotation("deployer")];
        let mut search = UsageSearch::new(&rotations, Vec::new());
        for (verb, resource, code) in
            [("get", "secrets", 200), ("delete", "pods", 403), ("list", "pods", 200)]
        {
            let extra = json!({"authentication.kubernetes.io/credential-id": [CREDENTIAL_ID]});
            let event = json!({
                "auditID": verb, "verb": verb, "sourceIPs": ["192.0.2.7"], "userAgent": "kubectl/v1.35",
                "user": {"username": "system:serviceaccount:ci:deployer", "extra": extra},
                "objectRef": {"resource": resource, "namespace": "ci", "name": "web"},
                "responseStatus": {"code": code}, "requestReceivedTimestamp": now(),
            });
            assert!(search.add(event.to_string().as_bytes()));
        }
        let report = search.finish(0);
        assert_eq!(
            report.warnings,
            ["ci/deployer revision 2 (Previous) has no credential ID, so no log can show its use"]
        );
        insta::assert_snapshot!(render(&report).unstyled());
    }
}
