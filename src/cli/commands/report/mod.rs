//! `tokenrotor report`: the record of a period, from the operator's log. It needs no cluster.

mod document;
mod period;
mod spreadsheet;
mod text;

use std::path::PathBuf;

use self::period::Period;
use crate::{
    audit::{OperatorLog, Record, trail::Trail},
    cli::{
        logs::{self, Wanted},
        output,
        session::{Globals, parse_cluster_name},
    },
    workflows::Error,
};

const WANTED: Wanted = Wanted {
    name: "record of the operator",
    hint: "a record is JSON with the target tokenrotor::audit",
    expects_other_lines: true,
};

#[derive(Debug, clap::Args)]
pub struct Args {
    /// The operator's JSON log as it was shipped or exported: files, archives or directories; - is standard input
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
    let (mut trail, mut has_record) = (Trail::default(), false);
    let mut operator_log = OperatorLog(|record: Record| {
        if namespace.is_none_or(|chosen| record.namespace == chosen) {
            // Another cluster's record still shows how far the log goes, and so which tokens have expired.
            trail.span.extend(record.timestamp);
            if remote.is_none() || record.cluster == remote {
                has_record = true;
                trail.add(record);
            }
        }
    });
    let (unread, remarks) = logs::read(&log, &WANTED, &mut operator_log)?;
    let warnings: Vec<String> = unread.warnings().chain(remarks).collect();
    if !has_record {
        warnings.iter().for_each(|warning| output::warn(warning));
        let place = namespace.map(|name| format!(" for the namespace {name}")).unwrap_or_default();
        if let Some(cluster) = remote.filter(|_| trail.span.from.is_some()) {
            return Err(Error::failed(format!("the log has no record of the cluster {cluster}{place}"))
                .with_hint("check --remote, which takes the name of a RemoteCluster"));
        }
        return Err(
            Error::failed(format!("the log has no record of the operator{place}")).with_hint(WANTED.hint)
        );
    }

    let record = trail.in_period(period);
    let summary = record.summary(&unread);
    match format {
        Some(Format::Json) => output::print_stream(|out| document::json(out, &summary, record))?,
        Some(Format::Yaml) => output::print_stream(|out| document::yaml(out, &summary, record))?,
        Some(Format::Csv) => {
            text::summary(&summary, record).for_each(output::prompt);
            output::print_stream(|out| spreadsheet::write(out, record.tokens()))?;
        }
        None => text::parts(&summary, record).try_for_each(|part| output::print(&part))?,
    }
    warnings.iter().for_each(|warning| output::warn(warning));
    Ok(())
}
