//! The report for people.

use std::iter::{self, once};

use crate::{
    api::Cause,
    audit::trail::{
        Request,
        period::{PeriodRecord, TokenLife},
        report::{Exception, Slowest, Summary},
    },
    cli::output::{BOLD, Grade, Styled, cell, count, header},
    time::stamp,
};

/// A long list is printed in parts of this many lines, so that it is never in memory as a whole.
const LINES_AT_ONCE: usize = 1000;

pub fn summary(summary: &Summary<'_>, record: PeriodRecord<'_>) -> impl Iterator<Item = Styled> {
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
        ("Lines not read:", summary.unread.count.to_string()),
        ("Gaps in the log:", record.gaps().count().to_string()),
        ("Exceptions:", record.exceptions().count().to_string()),
    ];
    let exceptions = record
        .exceptions()
        .map(|Exception { token, message }| Grade::Warning.line(&format!("{token}: {message}")));
    once(Styled::table(facts.map(|(label, value)| vec![label.into(), value.into()])))
        .chain(in_parts(exceptions).map(|lines| Styled::from_iter(lines).indented()))
}

pub fn parts(totals: &Summary<'_>, record: PeriodRecord<'_>) -> impl Iterator<Item = Styled> {
    let gaps = record.gaps().map(|gap| Styled::line(format!("{}/{}: {gap}", gap.namespace, gap.rotation)));
    let requests = record.requests().into_iter().map(request_row);
    summary(totals, record)
        .chain(section("Gaps", in_parts(gaps).map(Styled::from_iter)))
        .chain(section("Requests", in_parts(requests).map(Styled::table)))
        .chain(rotations(record))
}

/// A table for each rotation, and for each ServiceAccount that it has had.
fn rotations(record: PeriodRecord<'_>) -> impl Iterator<Item = Styled> {
    let is_same = |one: &TokenLife<'_>, next: &TokenLife<'_>| {
        (one.namespace, one.rotation, one.cluster) == (next.namespace, next.rotation, next.cluster)
            && one.account() == next.account()
    };
    // A title has the number of its tokens, so one pass counts ahead of the one that prints.
    let (mut ahead, mut tokens, mut left) = (record.tokens().peekable(), record.tokens(), 0);
    iter::from_fn(move || {
        let mut part = Styled::default();
        if left == 0 {
            let first = ahead.next()?;
            left = 1 + iter::from_fn(|| ahead.next_if(|next| is_same(&first, next))).count();
            let place =
                first.cluster.map(|cluster| format!(", from the cluster {cluster}")).unwrap_or_default();
            let account =
                first.account().map(|name| format!(", of ServiceAccount {name}")).unwrap_or_default();
            part = heading(&format!(
                "{}/{}: {}{place}{account}",
                first.namespace,
                first.rotation,
                count(left, "token")
            ));
        }
        let length = left.min(LINES_AT_ONCE);
        left -= length;
        let titles = header(["REV", "ISSUED", "CAUSE", "OUTCOME", "MARKER DELETED", "REJECTED"]);
        let rows = tokens.by_ref().take(length).map(|token| row(&token));
        Some(part + Styled::table(once(titles).chain(rows)).indented())
    })
}

fn heading(title: &str) -> Styled {
    Styled::line("") + Styled::line(Styled::new(BOLD, title))
}

fn section(title: &str, body: impl Iterator<Item = Styled>) -> impl Iterator<Item = Styled> {
    let mut body = body.map(|part| part.indented()).peekable();
    let title = body.peek().map(|_| heading(title));
    title.into_iter().chain(body)
}

fn in_parts<T>(mut items: impl Iterator<Item = T>) -> impl Iterator<Item = Vec<T>> {
    iter::from_fn(move || {
        Some(Vec::from_iter(items.by_ref().take(LINES_AT_ONCE))).filter(|part| !part.is_empty())
    })
}

fn request_row(request: &Request) -> Vec<Styled> {
    let rotation = format!("{}/{}", request.namespace, request.rotation);
    let cells = [&stamp(request.answered_at), &rotation, &request.request, &request.result].map(Styled::from);
    cells.into_iter().chain([cell(request.requester.as_ref())]).collect()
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
    use crate::audit::{Span, reader::Unread, trail::Trail};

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
        let unread = Unread::default();
        insta::assert_snapshot!(parts(&record.summary(&unread), record).collect::<Styled>().unstyled());
    }
}
