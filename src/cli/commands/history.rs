//! `tokenrotor history`

use serde::Serialize;

use crate::{
    api::{RetiredToken, names::ObjectKey},
    cli::{
        output::{self, Output, Styled},
        retired,
        selection::Selection,
        session::Globals,
    },
    rotation::Rotation,
    workflows::{Error, status::oldest_if_cut},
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
    let rotations = listed.iter().map(|listed| &listed.rotation);
    let entries: Vec<Entry> = rotations.clone().flat_map(entries_of).collect();
    let cut = rotations.filter_map(|rotation| {
        Some(format!("{} before revision {}", rotation.key(), oldest_if_cut(rotation)?))
    });
    let cut = output::some_of(cut);
    output.print(&entries, || {
        if entries.is_empty() {
            output::note("no token has been retired");
        }
        render(&entries, selection.name.is_none(), wide)
    })?;
    if !cut.is_empty() {
        output::warn(&format!(
            "older tokens are missing, since a status keeps only ten: {cut}. `tokenrotor report` has them all, and \
             those of deleted rotations, from the operator's log"
        ));
    }
    Ok(())
}

fn entries_of(rotation: &Rotation) -> impl Iterator<Item = Entry<'_>> {
    rotation.status.history.iter().map(|record| Entry { rotation: rotation.key(), record })
}

fn render(entries: &[Entry<'_>], shows_rotation: bool, is_wide: bool) -> Styled {
    retired::table(
        entries.iter().map(|entry| (shows_rotation.then_some(entry.rotation), entry.record)),
        is_wide,
    )
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cli::samples::rotation;

    #[test]
    fn the_wide_table_has_each_retired_tokens_evidence() {
        let rotations = ["deployer", "runner"].map(rotation);
        let entries: Vec<_> = rotations.iter().flat_map(entries_of).collect();
        insta::assert_snapshot!(render(&entries, true, true).unstyled());
    }
}
