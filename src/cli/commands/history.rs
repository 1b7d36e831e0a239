//! `tokenrotor history`

use serde::Serialize;

use crate::{
    api::{RetiredToken, names::ObjectKey},
    cli::{
        Error,
        output::{self, Output},
        retired,
        selection::Selection,
        session::Globals,
    },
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
        retired::table(
            entries.iter().map(|entry| (selection.name.is_none().then_some(entry.rotation), entry.record)),
            wide,
        )
    })
}
