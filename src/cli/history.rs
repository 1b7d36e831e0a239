//! `tokenrotor history`

use serde::Serialize;

use super::{
    Error,
    output::{self, BAD, BOLD, GOOD, Output, WARN, plain},
    selection::Selection,
    session::Globals,
};
use crate::{
    api::{Outcome, RetiredToken, names::ObjectKey},
    rotation::stamp,
};

#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(flatten)]
    selection: Selection,

    /// Add each token's name in the API server's audit log to the table
    #[arg(long)]
    wide: bool,

    #[command(flatten)]
    output: Output,
}

#[derive(Serialize)]
struct Entry<'a> {
    #[serde(flatten)]
    rotation: &'a ObjectKey,
    #[serde(flatten)]
    record: &'a RetiredToken,
}

pub async fn run(globals: &Globals, Args { selection, wide, output }: Args) -> Result<(), Error> {
    let listed = selection.fetch(&globals.connect().await?).await?;
    let entries: Vec<Entry> = listed
        .iter()
        .flat_map(|listed| {
            listed
                .rotation
                .status
                .history
                .iter()
                .map(|record| Entry { rotation: listed.rotation.key(), record })
        })
        .collect();
    output.print(&entries, || {
        if entries.is_empty() {
            output::note("no token has been retired");
        }
        table(
            entries.iter().map(|entry| (selection.name.is_none().then_some(entry.rotation), entry.record)),
            wide,
        )
    })
}

/// Nothing if there are no records.
pub fn table<'a>(
    records: impl Iterator<Item = (Option<&'a ObjectKey>, &'a RetiredToken)>,
    is_wide: bool,
) -> String {
    let mut records = records.peekable();
    let Some((first_key, _)) = records.peek() else { return String::new() };
    let header = format!(
        "{BOLD}{}REV\tCAUSE\tOUTCOME\tMARKER DELETED\tREJECTED{}{BOLD:#}",
        if first_key.is_some() { "ROTATION\t" } else { "" },
        if is_wide { "\tPROBES\tCREDENTIAL ID" } else { "" },
    );
    let rows = records.map(|(key, record)| {
        let evidence = &record.evidence;
        let style = match record.outcome {
            Outcome::Revoked | Outcome::Expired => GOOD,
            Outcome::StillAccepted => BAD,
            _ => WARN,
        };
        let delay = evidence
            .rejected_at
            .zip(evidence.marker_deleted_at)
            .map(|(rejected, deleted)| rejected - deleted);
        let cells = [
            Some(record.revision.to_string()),
            Some(plain(&record.cause.to_string())),
            Some(format!("{style}{}{style:#}", plain(&record.outcome.to_string()))),
            evidence.marker_deleted_at.map(stamp),
            delay.map(|delay| format!("+{}s", delay.num_seconds())),
        ];
        let wide =
            [evidence.probes.map(|probes| probes.to_string()), record.credential_id.as_deref().map(plain)];
        let cells = cells
            .into_iter()
            .chain(wide.into_iter().filter(|_| is_wide))
            .map(|cell| cell.unwrap_or("-".to_owned()));
        key.map(ToString::to_string).into_iter().chain(cells).collect::<Vec<_>>().join("\t")
    });
    output::table([header].into_iter().chain(rows))
}
