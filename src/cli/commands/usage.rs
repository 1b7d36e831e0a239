//! `tokenrotor usage`

use std::{collections::BTreeSet, path::PathBuf};

use serde::Serialize;

use crate::{
    api::names::ObjectKey,
    audit::{
        Event, Span,
        usage::{Tally, Usage},
    },
    cli::{
        lines::{self, Unreadable},
        output::{self, BOLD, Grade, Output, Styled, count, some_of},
        selection::Selection,
        session::Globals,
    },
    rotation::Rotation,
    time::{Time, stamp},
    token,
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

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Findings {
    #[serde(flatten)]
    span: Span,
    tokens: Vec<Entry>,
    events: u64,
    /// The checks and probes of tokenrotor, which are left out.
    own_reviews: u64,
    unreadable_lines: u64,
    warnings: Vec<String>,
}

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
struct Entry {
    namespace: Option<String>,
    rotation: Option<String>,
    revision: Option<i64>,
    /// `Current`, `Previous`, or a retired token's outcome.
    state: Option<String>,
    #[serde(rename = "credentialID")]
    credential_id: Option<String>,
    /// A legacy token has this in place of all the above but its namespace.
    legacy_secret: Option<String>,
    #[serde(flatten)]
    usage: Usage,
}

pub async fn run(
    globals: &Globals,
    Args { selection, audit_log, credential_id, output }: Args,
) -> Result<(), Error> {
    let asked: Vec<String> =
        credential_id.iter().map(|id| parse_credential_id(id)).collect::<Result<_, _>>()?;
    let mut rotations = Vec::new();
    if asked.is_empty() || selection.is_given() {
        let session = globals.connect().await?;
        rotations.extend(selection.fetch(&session).await?.into_iter().map(|listed| listed.rotation));
        if rotations.is_empty() {
            return Err(Error::failed(selection.nothing_found(&session)));
        }
    }
    let mut tokens: Vec<Entry> = rotations.iter().flat_map(entries_of).collect();
    for id in asked.into_iter().map(Some) {
        if tokens.iter().all(|entry| entry.credential_id != id) {
            tokens.push(Entry { credential_id: id, ..Entry::default() });
        }
    }
    let specs = rotations.iter().flat_map(|rotation| &rotation.spec);
    let accounts: BTreeSet<&ObjectKey> = specs.map(|spec| &spec.service_account).collect();

    let ids = tokens.iter().filter_map(|entry| entry.credential_id.clone());
    let mut tally = Tally::new(ids, accounts.iter().copied().map(username));
    let unreadable =
        lines::read(&audit_log, |line| Event::parse(line).map(|event| tally.add(&event)).is_some())?;
    if tally.events == 0 {
        return Err(Error::failed(
            "the log has no audit event: it must have one on each line, in JSON, as --audit-log-path writes them",
        ));
    }

    let mut findings = Findings::new(&tally, tokens, &accounts, &unreadable);
    let remotes = rotations.iter().filter_map(|rotation| Some(&rotation.named_remote()?.cluster));
    let note = |cluster| format!("the tokens from {cluster} show only in the audit log of that cluster");
    findings.warnings.extend(remotes.collect::<BTreeSet<_>>().into_iter().map(note));
    output.print(&findings, || findings.render())?;
    findings.warnings.iter().for_each(|warning| output::warn(warning));
    Ok(())
}

fn parse_credential_id(text: &str) -> Result<String, Error> {
    let id = text.trim().trim_matches(['"', '\'']).to_lowercase();
    let id = id.strip_prefix("jti=").unwrap_or(&id);
    let is_uuid = id.len() == 36 && id.chars().all(|c| c.is_ascii_hexdigit() || c == '-');
    is_uuid.then(|| format!("JTI={id}")).ok_or_else(|| {
        Error::wrong_call("--credential-id takes JTI= and a UUID: `tokenrotor inspect` prints a token's")
    })
}

fn username(account: &ObjectKey) -> String {
    token::username(&account.namespace, &account.name)
}

fn entries_of(rotation: &Rotation) -> impl Iterator<Item = Entry> {
    let status = &rotation.status;
    let in_use = [("Current", &status.current), ("Previous", &status.previous)].into_iter();
    let in_use = in_use.filter_map(|(state, token)| {
        token.as_ref().map(|it| (it.revision, state.to_owned(), &it.credential_id))
    });
    let retired = status.history.iter().map(|it| (it.revision, it.outcome.to_string(), &it.credential_id));
    in_use.chain(retired).map(|(revision, state, credential_id)| Entry {
        namespace: Some(rotation.key().namespace.clone()),
        rotation: Some(rotation.key().name.clone()),
        revision: Some(revision),
        state: Some(state),
        credential_id: credential_id.clone(),
        ..Entry::default()
    })
}

impl Findings {
    fn new(
        tally: &Tally,
        mut tokens: Vec<Entry>,
        accounts: &BTreeSet<&ObjectKey>,
        unreadable: &Unreadable,
    ) -> Self {
        let mut warnings = Vec::from_iter(unreadable.warning());
        if !tally.has_reads {
            warnings.push(
                "the log has no read by any ServiceAccount, so its policy probably leaves reads out, and a token that \
                 only reads is not seen".to_owned(),
            );
        }
        if let hours @ 1.. = tally.silent_hours() {
            warnings.push(format!("the log has no event at all in {hours} of its hours: is a file missing?"));
        }
        for entry in &mut tokens {
            match entry.credential_id.as_ref().and_then(|id| tally.of_token(id)) {
                Some(usage) => entry.usage = usage.clone(),
                None => warnings
                    .push(format!("{} has no credential ID, so no log can show its use", entry.title())),
            }
        }
        for (key, account) in accounts.iter().filter_map(|key| Some((key, tally.of_account(&username(key))?)))
        {
            tokens.extend(account.legacy_tokens.iter().map(|(secret, usage)| Entry {
                namespace: Some(key.namespace.clone()),
                legacy_secret: Some(secret.clone()),
                usage: usage.clone(),
                ..Entry::default()
            }));
            for (requests, cause) in [
                (account.with_other_tokens, "with other tokens, such as older revisions or those of Pods"),
                (
                    account.unattributed,
                    "for which the log names no token, so any of these may have been used",
                ),
            ] {
                warnings.extend((requests > 0).then(|| {
                    format!("ServiceAccount {key} also made {} {cause}", count(requests, "request"))
                }));
            }
        }
        let Tally { span, events, own_reviews, .. } = *tally;
        Self { span, tokens, events, own_reviews, unreadable_lines: unreadable.count, warnings }
    }

    fn render(&self) -> Styled {
        let between = between(self.span.from, self.span.to);
        let (events, reviews) = (count(self.events, "event"), count(self.own_reviews, "review"));
        let entry = |entry: &Entry| {
            let title = Styled::new(BOLD, entry.title());
            match entry.usage.count.requests {
                0 => Styled::line(title + ": not seen " + &between),
                _ => Styled::line(title) + render_usage(&entry.usage).indented(),
            }
        };
        Styled::line(format!("The log has {events} {between}, less {reviews} by tokenrotor itself."))
            + Styled::line("")
            + self.tokens.iter().map(entry).collect::<Styled>()
    }
}

impl Entry {
    fn title(&self) -> String {
        let [namespace, state, id] =
            [&self.namespace, &self.state, &self.credential_id].map(|it| it.as_deref().unwrap_or_default());
        match (&self.rotation, self.revision, &self.legacy_secret) {
            (Some(rotation), Some(revision), _) => {
                format!("{namespace}/{rotation} revision {revision} ({state})")
            }
            (.., Some(secret)) => format!("the legacy token of Secret {namespace}/{secret}"),
            _ => id.to_owned(),
        }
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
    let more = calls.count().checked_sub(SHOWN_CALLS).filter(|more| *more > 0);
    let more = more.map(|more| Grade::Warning.line(&format!("and {more} more, which -o json lists")));
    Styled::table(facts) + (Styled::table(rows) + more.unwrap_or_default()).indented()
}
