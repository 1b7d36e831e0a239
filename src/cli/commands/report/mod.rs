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
        session::{Globals, parse_cluster_name},
    },
    workflows::Error,
};

#[derive(Debug, clap::Args)]
pub struct Args {
    /// The operator's JSON log, plain or gzip, in any number of files; - is standard input
    #[arg(long, value_name = "FILE", required = true, num_args = 1..)]
    log: Vec<PathBuf>,

    /// Only the rotations for this RemoteCluster
    #[arg(long, value_name = "CLUSTER", value_parser = parse_cluster_name)]
    remote: Option<String>,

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

pub fn run(globals: &Globals, Args { log, remote, period, format }: Args) -> Result<(), Error> {
    let (period, namespace) = (period.span()?, globals.namespace()?);
    let (mut trail, mut as_text, mut has_record) = (Trail::default(), 0_u64, false);
    let unreadable = lines::read(&log, |line| {
        match Line::parse(line) {
            Line::Record(record) if namespace.is_none_or(|chosen| record.namespace == chosen) => {
                // Another cluster's record still shows how far the log goes, and so which tokens have expired.
                trail.span.extend(record.timestamp);
                if remote.is_none() || record.cluster == remote {
                    has_record = true;
                    trail.add(*record);
                }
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
    if !has_record {
        warnings.iter().for_each(|warning| output::warn(warning));
        let place = namespace.map(|name| format!(" for the namespace {name}")).unwrap_or_default();
        if let Some(cluster) = remote.filter(|_| trail.span.from.is_some()) {
            return Err(Error::failed(format!("the log has no record of the cluster {cluster}{place}"))
                .with_hint("check --remote, which takes the name of a RemoteCluster"));
        }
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
