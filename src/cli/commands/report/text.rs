//! The report for people.

use crate::{
    api::Cause,
    audit::trail::{
        period::TokenLife,
        report::{AuditReport, Exception, Slowest},
    },
    cli::output::{BOLD, Grade, Styled, cell, count, header},
    time::stamp,
};

pub fn summary(AuditReport { summary, gaps, .. }: &AuditReport<'_>) -> Styled {
    let end = |end, open: &str| Option::map_or(end, open.to_owned(), stamp);
    let others = summary.tokens - summary.proven_dead - summary.in_use;
    let slowest = summary.slowest_revocation.as_ref();
    let facts = [
        (
            "Period:",
            format!("from {} to {}", end(summary.since, "the log's start"), end(summary.until, "its end")),
        ),
        (
            "The log's records:",
            format!("from {} to {}", cell(summary.log.from.map(stamp)), cell(summary.log.to.map(stamp))),
        ),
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

/// Each rotation is a part of its own, so that a long report is never in memory as a whole.
pub fn parts(report: &AuditReport<'_>) -> impl Iterator<Item = Styled> {
    let gaps =
        report.gaps.iter().map(|gap| Styled::line(format!("{}/{}: {gap}", gap.namespace, gap.rotation)));
    let requests = report.requests.iter().map(|request| {
        let rotation = format!("{}/{}", request.namespace, request.rotation);
        let cells =
            [&stamp(request.answered_at), &rotation, &request.request, &request.result].map(Styled::from);
        cells.into_iter().chain([cell(request.requester.as_ref())]).collect()
    });
    let chunks = report.tokens.chunk_by(|one, next| {
        (one.namespace, one.rotation, one.cluster) == (next.namespace, next.rotation, next.cluster)
            && one.account() == next.account()
    });
    let rotations = chunks.map(|tokens| {
        let TokenLife { namespace, rotation, cluster, .. } = tokens[0];
        let place = cluster.map(|cluster| format!(", from the cluster {cluster}")).unwrap_or_default();
        let account =
            tokens[0].account().map(|name| format!(", of ServiceAccount {name}")).unwrap_or_default();
        let titles = header(["REV", "ISSUED", "CAUSE", "OUTCOME", "MARKER DELETED", "REJECTED"]);
        let table = Styled::table([titles].into_iter().chain(tokens.iter().map(row)));
        section(&format!("{namespace}/{rotation}: {}{place}{account}", count(tokens.len(), "token")), &table)
    });
    [summary(report), section("Gaps", &gaps.collect()), section("Requests", &Styled::table(requests))]
        .into_iter()
        .chain(rotations)
}

fn section(title: &str, body: &Styled) -> Styled {
    if body.is_empty() {
        return Styled::default();
    }
    Styled::line("") + Styled::line(Styled::new(BOLD, title)) + body.indented()
}

fn row(token: &TokenLife<'_>) -> Vec<Styled> {
    let giver = token.requester.filter(|_| token.cause == Some(&Cause::Ended));
    vec![
        token.revision.to_string().into(),
        stamp(token.issued_at).into(),
        cell(token.cause)
            + Styled::from(giver.map(|giver| format!(", granted by {giver}")).unwrap_or_default()),
        token.outcome.to_string().into(),
        cell(token.marker_deleted_at.map(stamp)),
        cell(token.seconds_to_proof().map(|seconds| format!("+{seconds}s"))),
    ]
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::audit::{Span, trail::Trail};

    #[test]
    fn the_summary_comes_before_the_gaps_and_each_rotations_tokens() {
        let mut trail = Trail::default();
        for (event, revision) in [("issued", 1), ("retired", 1), ("issued", 3)] {
            let at = |time| format!("2030-01-0{revision}T{time}Z");
            let record = json!({
                "timestamp": at("00:00:00"), "event": event, "namespace": "ci", "rotation": "deployer",
                "cluster": "prod", "service_account": "app", "service_account_namespace": "apps",
                "revision": revision, "issued_at": at("00:00:00"), "expires_at": at("23:00:00"),
                "check": "Passed", "cause": "Scheduled", "outcome": "Revoked",
                "marker_deleted_at": at("17:00:00"), "rejected_at": at("17:00:11"),
            });
            trail.add(serde_json::from_value(record).unwrap());
        }
        let record = trail.in_period(Span::default());
        let report = AuditReport::new(&record, Span::default(), trail.span, 0);
        insta::assert_snapshot!(parts(&report).collect::<Styled>().unstyled());
    }
}
