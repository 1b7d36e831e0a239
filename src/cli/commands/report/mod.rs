//! `tokenrotor report`: the record of a period, from the operator's log. It needs no cluster.

mod period;
mod spreadsheet;
mod text;

use std::path::PathBuf;

use self::period::Period;
use crate::{
    audit::{
        Line,
        trail::{Trail, report::AuditReport},
    },
    cli::{
        lines,
        output::{self, Encoding, count},
        session::Globals,
    },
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
        return Err(Error::failed(format!("the log has no record of the operator{place}"))
            .with_hint("it must have one on each line, in JSON, with the target tokenrotor::audit"));
    }

    let record = trail.in_period(period);
    let report = AuditReport::new(&record, period, trail.span, unreadable.count);
    match format {
        Some(Format::Json) => output::print_stream(|out| Ok(serde_json::to_writer_pretty(out, &report)?))?,
        Some(Format::Yaml) => output::print_document(&Encoding::Yaml.encode(&report)?)?,
        Some(Format::Csv) => {
            output::prompt(text::summary(&report));
            output::print_stream(|out| spreadsheet::write(out, report.tokens))?;
        }
        None => text::parts(&report).try_for_each(|part| output::print(&part))?,
    }
    warnings.iter().for_each(|warning| output::warn(warning));
    Ok(())
}
