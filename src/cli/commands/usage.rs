//! `tokenrotor usage`

use std::{collections::BTreeMap, path::PathBuf};

use crate::{
    audit::usage::{
        UsageSearch,
        report::{Entry, UsageReport, Verdict},
        tally::{Mint, Usage},
    },
    cli::{
        credential_id,
        logs::{self, Wanted},
        output::{self, BOLD, Grade, Output, Styled, cell, count, some_of},
        selection::Selection,
        session::Globals,
    },
    time::{Time, stamp},
    workflows::Error,
};

/// For one token, in the output for people.
const SHOWN_CALLS: usize = 20;

const WANTED: Wanted = Wanted {
    name: "audit event",
    hint: "an event is JSON, as the API server, AKS or GKE writes it; it may stand in other JSON or in CSV",
    expects_other_lines: false,
};

#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(flatten)]
    selection: Selection,

    /// The API server's audit log as it was written or exported: files, archives or directories; - is standard input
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
        credential_id.iter().map(|id| credential_id::parse(id)).collect::<Result<_, _>>()?;
    let (mut rotations, mut cluster) = (Vec::new(), None);
    if asked.is_empty() || selection.is_given() {
        let session = globals.connect().await?;
        rotations.extend(selection.fetch(&session).await?.into_iter().map(|listed| listed.rotation));
        if rotations.is_empty() {
            return Err(Error::failed(selection.nothing_found(&session)));
        }
        cluster = Some(session.cluster);
    }
    let mut search = UsageSearch::new(&rotations, asked);
    let (unread, remarks) = logs::read(&audit_log, &WANTED, &mut search)?;

    let mut uids = BTreeMap::new();
    for key in search.accounts_to_compare() {
        // Someone who may read only the rotations gets the other signs of a wrong cluster.
        if let Some(cluster) = &cluster
            && let Ok(Some(account)) = cluster.read_account(key).await
        {
            uids.extend(account.uid.map(|uid| (key, uid)));
        }
    }
    let mut report = search.finish(unread, &uids);
    if report.events == 0 {
        return Err(Error::failed("the log has no audit event").with_hint(WANTED.hint));
    }
    report.warnings.extend(remarks);
    output.print(&report, || render(&report))?;
    report.warnings.iter().for_each(|warning| output::warn(warning));
    Ok(())
}

fn render(report: &UsageReport<'_>) -> Styled {
    let between = between(report.span.from, report.span.to);
    let (events, reviews) = (count(report.events, "event"), count(report.own_reviews, "review"));
    let unattributed = report.unattributed.iter().map(|it| {
        (format!("ServiceAccount {} (with tokens that the log does not name)", it.service_account), &it.usage)
    });
    let all = report.tokens.iter().map(|entry| (entry.title(), &entry.usage)).chain(unattributed.clone());
    let mints: Styled = all.map(|(title, usage)| render_mints(&title, usage)).collect();
    let unattributed = unattributed
        .map(|(title, usage)| Styled::line(Styled::new(BOLD, title)) + render_usage(usage).indented());
    mints
        + Styled::line(format!("The log has {events} {between}, less {reviews} by tokenrotor itself."))
        + Styled::line("")
        + report
            .tokens
            .iter()
            .map(|entry| render_token(entry, &between))
            .chain(unattributed)
            .collect::<Styled>()
}

fn render_mints(title: &str, Usage { minted, .. }: &Usage) -> Styled {
    if minted.is_empty() {
        return Styled::default();
    }
    let row = |Mint { at, service_account, credential_id }: &Mint| {
        vec![
            format!("for {service_account}").into(),
            format!("at {}", stamp(*at)).into(),
            cell(credential_id.as_ref()),
        ]
    };
    let has_ids = minted.iter().any(|mint| mint.credential_id.is_some());
    let follow = if has_ids { "`tokenrotor usage --credential-id ID` shows the use of each. " } else { "" };
    let advice = format!(
        "{follow}A token that is bound to nothing dies only with its ServiceAccount, or when it expires."
    );
    Grade::Failed.line(&format!("{title} minted {}, which may outlive it:", count(minted.len(), "token")))
        + (Styled::table(minted.iter().take(SHOWN_CALLS).map(row))
            + more_than_shown(minted.len())
            + Styled::line(advice))
        .indented()
        + Styled::line("")
}

fn render_token(entry: &Entry<'_>, between: &str) -> Styled {
    let title = Styled::new(BOLD, entry.title());
    let doubts = |lead: &str| -> Styled {
        entry.doubts.iter().map(|doubt| Grade::Warning.line(&format!("{lead}{doubt}")).indented()).collect()
    };
    match entry.verdict {
        Verdict::Used => {
            Styled::line(title) + render_usage(&entry.usage).indented() + doubts("there may be more: ")
        }
        Verdict::CannotTell => Styled::line(title + ": cannot tell") + doubts(""),
        Verdict::NotSeen if entry.is_known_only_by_id() => {
            let limit =
                "An ID does not say which cluster a token is from, or whether it has audiences of its own.";
            Styled::line(title + ": not seen " + between) + Styled::line(limit).indented()
        }
        Verdict::NotSeen => Styled::line(title + ": not seen " + between),
    }
}

fn more_than_shown(all: usize) -> Styled {
    match all.saturating_sub(SHOWN_CALLS) {
        0 => Styled::default(),
        more => Grade::Warning.line(&format!("and {more} more, which -o json lists")),
    }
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
    Styled::table(facts) + (Styled::table(rows) + more_than_shown(calls.count())).indented()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::{
        audit::reader::{self, Unread},
        cli::samples::{CREDENTIAL_ID, now, rotation},
    };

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
            assert_eq!(reader::read(event.to_string().as_bytes(), &mut search).records, 1);
        }
        let report = search.finish(Unread::default(), &BTreeMap::new());
        assert!(report.warnings.is_empty());
        insta::assert_snapshot!(render(&report).unstyled());
    }

    #[test]
    fn a_token_that_minted_another_is_the_first_thing_said() {
        let ids = ["JTI=9a5aee4c-7e9f-4611-9bef-a5cecc8bafb0", CREDENTIAL_ID];
        let mut search = UsageSearch::new(&[], ids.map(str::to_owned).to_vec());
        reader::read(&include_bytes!("../../audit/samples/log-backend.jsonl")[..], &mut search);
        insta::assert_snapshot!(render(&search.finish(Unread::default(), &BTreeMap::new())).unstyled());
    }
}
