//! `tokenrotor history`

use serde::Serialize;

use crate::{
    api::{RetiredToken, names::ObjectKey},
    cli::{
        output::{self, Output},
        retired,
        selection::Selection,
        session::Globals,
    },
    rotation::Rotation,
    workflows::Error,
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
    let rotations = listed.iter().map(|listed| &listed.rotation);
    let cut = rotations.filter_map(|rotation| {
        Some(format!("{} before revision {}", rotation.key(), oldest_if_cut(rotation)?))
    });
    let cut = output::some_of(cut);
    output.print(&entries, || {
        if entries.is_empty() {
            output::note("no token has been retired");
        }
        retired::table(
            entries.iter().map(|entry| (selection.name.is_none().then_some(entry.rotation), entry.record)),
            wide,
        )
    })?;
    if !cut.is_empty() {
        output::warn(&format!(
            "older tokens are missing, since a status keeps only ten: {cut}. `tokenrotor report` has them all, and \
             those of deleted rotations, from the operator's log"
        ));
    }
    Ok(())
}

/// The oldest revision in the history, if there were retired ones before it.
fn oldest_if_cut(Rotation { status, .. }: &Rotation) -> Option<i64> {
    let oldest = status.history.iter().map(|record| record.revision).min()?;
    let older_in_use = status.current.iter().chain(&status.previous).filter(|token| token.revision < oldest);
    (oldest > 1 + older_in_use.count() as i64).then_some(oldest)
}
