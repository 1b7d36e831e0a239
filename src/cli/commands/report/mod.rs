//! `tokenrotor report`: the record of a period, from the operator's log. It needs no cluster.

mod period;
mod spreadsheet;
mod text;

use std::path::PathBuf;

use serde::Serialize;

use self::period::Period;
use crate::{
    audit::{
        Line, Span,
        trail::{Findings, Gap, Request, TokenLife, Trail},
    },
    cli::{
        lines,
        output::{self, Encoding, count},
        session::Globals,
    },
    time::{Time, stamp},
    workflows::Error,
};

#[derive(Debug, clap::Args)]
pub struct Args {
    /// The operator's JSON log, plain or gzip, in any number of files; - is standard input
    #[arg(long, value_name = "FILE", required = true, num_args = 1..)]
    log: Vec<PathBuf>,

    #[command(flatten)]
    period: Period,

    /// Print for programs or spreadsheets, not for people
    #[arg(short = 'o', long = "output", value_name = "FORMAT")]
    format: Option<Format>,
}

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
enum Format {
    Json,
    Yaml,
    Csv,
}

#[derive(Serialize)]
struct Report<'a> {
    summary: Summary<'a>,
    gaps: &'a [Gap<'a>],
    requests: &'a [&'a Request],
    tokens: &'a [TokenLife<'a>],
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Summary<'a> {
    since: Option<Time>,
    until: Option<Time>,
    /// The first record and the last.
    log: Span,
    tokens: usize,
    proven_dead: usize,
    in_use: usize,
    slowest_revocation: Option<Slowest<'a>>,
    exceptions: Vec<Exception<'a>>,
    unreadable_lines: u64,
}

#[derive(Serialize)]
struct Slowest<'a> {
    #[serde(flatten)]
    token: TokenName<'a>,
    seconds: i64,
}

#[derive(Serialize)]
struct Exception<'a> {
    #[serde(flatten)]
    token: TokenName<'a>,
    message: &'a str,
}

#[derive(Serialize)]
struct TokenName<'a> {
    namespace: &'a str,
    rotation: &'a str,
    revision: u32,
}

pub fn run(globals: &Globals, Args { log, period, format }: Args) -> Result<(), Error> {
    let (period, namespace) = (period.span()?, globals.namespace()?);
    let (mut trail, mut as_text) = (Trail::default(), 0_u64);
    let unreadable = lines::read(&log, |line| {
        match Line::parse(line) {
            Line::Record(record) if namespace.is_none_or(|chosen| record.namespace == chosen) => {
                trail.add(*record)
            }
            Line::Record(_) | Line::Other => {}
            Line::AsText => as_text += 1,
            Line::Unreadable => return false,
        }
        true
    })?;
    let as_text = (as_text > 0).then(|| {
        format!(
            "left out {} in the text format: run the operator with --log-format=json",
            count(as_text, "line")
        )
    });
    let warnings: Vec<String> = [unreadable.warning(), as_text].into_iter().flatten().collect();
    if trail.span.from.is_none() {
        warnings.iter().for_each(|warning| output::warn(warning));
        let place = namespace.map(|name| format!(" for the namespace {name}")).unwrap_or_default();
        return Err(Error::failed(format!(
            "the log has no record of the operator{place}: it must have one on each line, in JSON, with the target tokenrotor::audit"
        )));
    }

    let Findings { tokens, gaps, requests } = trail.findings(period);
    let summary = Summary::new(&tokens, period, trail.span, unreadable.count);
    let report = Report { summary, gaps: &gaps, requests: &requests, tokens: &tokens };
    match format {
        Some(Format::Json) => output::print_stream(|out| Ok(serde_json::to_writer_pretty(out, &report)?))?,
        Some(Format::Yaml) => output::print_document(&Encoding::Yaml.encode(&report)?)?,
        Some(Format::Csv) => {
            output::prompt(text::summary(&report));
            output::print_stream(|out| spreadsheet::write(out, &tokens))?;
        }
        None => text::print(&report)?,
    }
    warnings.iter().for_each(|warning| output::warn(warning));
    Ok(())
}

impl<'a> Summary<'a> {
    fn new(tokens: &'a [TokenLife<'a>], period: Span, log: Span, unreadable_lines: u64) -> Self {
        let name = |&TokenLife { namespace, rotation, revision, .. }: &TokenLife<'a>| TokenName {
            namespace,
            rotation,
            revision,
        };
        let proofs = tokens
            .iter()
            .filter_map(|token| Some(Slowest { token: name(token), seconds: token.seconds_to_proof()? }));
        let exceptions = |token: &'a TokenLife<'a>| {
            token.exceptions.iter().map(move |message| Exception { token: name(token), message })
        };
        Self {
            since: period.from,
            until: period.to,
            log,
            tokens: tokens.len(),
            proven_dead: tokens.iter().filter(|token| token.is_proven()).count(),
            in_use: tokens.iter().filter(|token| token.is_in_use()).count(),
            slowest_revocation: proofs.max_by_key(|proof| proof.seconds),
            exceptions: tokens.iter().flat_map(exceptions).collect(),
            unreadable_lines,
        }
    }
}

fn time(time: Option<Time>) -> String {
    time.map(stamp).unwrap_or_default()
}
