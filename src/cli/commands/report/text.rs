//! The report for people.

use super::{Exception, Report, Slowest, TokenName, time};
use crate::{
    audit::trail::TokenLife,
    cli::output::{self, BOLD, Grade, Styled, cell, count, header},
    time::stamp,
    workflows::Error,
};

pub fn summary(Report { summary, gaps, .. }: &Report<'_>) -> Styled {
    let end = |end, open: &str| Option::map_or(end, open.to_owned(), stamp);
    let others = summary.tokens - summary.proven_dead - summary.in_use;
    let slowest = summary.slowest_revocation.as_ref();
    let facts = [
        (
            "Period:",
            format!("from {} to {}", end(summary.since, "the log's start"), end(summary.until, "its end")),
        ),
        ("The log's records:", format!("from {} to {}", time(summary.log.from), time(summary.log.to))),
        ("Tokens:", summary.tokens.to_string()),
        ("  proven dead:", summary.proven_dead.to_string()),
        ("  in use:", summary.in_use.to_string()),
        ("  without proof:", others.to_string()),
        (
            "Slowest revocation:",
            slowest.map_or("-".to_owned(), |Slowest { token, seconds }| format!("{seconds} s, for {token}")),
        ),
        ("Gaps in the log:", gaps.len().to_string()),
        ("Exceptions:", summary.exceptions.len().to_string()),
    ];
    let exceptions = summary
        .exceptions
        .iter()
        .map(|Exception { token, message }| Grade::Warning.line(&format!("{token}: {message}")));
    Styled::table(facts.map(|(label, value)| vec![label.into(), value.into()]))
        + exceptions.collect::<Styled>().indented()
}

pub fn print(report: &Report<'_>) -> Result<(), Error> {
    output::print(&summary(report))?;
    let gaps =
        report.gaps.iter().map(|gap| Styled::line(format!("{}/{}: {gap}", gap.namespace, gap.rotation)));
    print_section("Gaps", &gaps.collect())?;
    let requests = report.requests.iter().map(|request| {
        let rotation = format!("{}/{}", request.namespace, request.rotation);
        let cells =
            [&stamp(request.answered_at), &rotation, &request.request, &request.result].map(Styled::from);
        cells.into_iter().chain([cell(request.requester.as_ref())]).collect()
    });
    print_section("Requests", &Styled::table(requests))?;
    // A table for each rotation, so that a long report is never in memory as a whole.
    let chunks = report.tokens.chunk_by(|one, next| {
        (one.namespace, one.rotation, one.cluster) == (next.namespace, next.rotation, next.cluster)
    });
    for tokens in chunks {
        let TokenLife { namespace, rotation, cluster, .. } = tokens[0];
        let place = cluster.map(|cluster| format!(", from the cluster {cluster}")).unwrap_or_default();
        let titles = header(["REV", "ISSUED", "CAUSE", "OUTCOME", "MARKER DELETED", "REJECTED"]);
        let table = Styled::table([titles].into_iter().chain(tokens.iter().map(row)));
        print_section(&format!("{namespace}/{rotation}: {}{place}", count(tokens.len(), "token")), &table)?;
    }
    Ok(())
}

fn print_section(title: &str, body: &Styled) -> Result<(), Error> {
    if body.is_empty() {
        return Ok(());
    }
    output::print(&(Styled::line("") + Styled::line(Styled::new(BOLD, title)) + body.indented()))
}

fn row(token: &TokenLife<'_>) -> Vec<Styled> {
    vec![
        token.revision.to_string().into(),
        stamp(token.issued_at).into(),
        cell(token.cause),
        token.outcome.to_string().into(),
        cell(token.marker_deleted_at.map(stamp)),
        cell(token.seconds_to_proof().map(|seconds| format!("+{seconds}s"))),
    ]
}

impl std::fmt::Display for TokenName<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}/{} revision {}", self.namespace, self.rotation, self.revision)
    }
}
