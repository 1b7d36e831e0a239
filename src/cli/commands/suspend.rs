//! `tokenrotor suspend` and `resume`

use crate::{
    cli::{output::Output, results, selection::Subjects, session::Globals},
    workflows::{Error, request},
};

#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(flatten)]
    subjects: Subjects,

    #[command(flatten)]
    output: Output,
}

pub async fn run(globals: &Globals, suspend: bool, Args { subjects, output }: Args) -> Result<(), Error> {
    let session = globals.connect().await?;
    let listed = subjects.confirmed(&session, if suspend { "suspend" } else { "resume" }).await?;
    results::print(&output, &request::set_suspended(&session, &listed, suspend).await)
}
