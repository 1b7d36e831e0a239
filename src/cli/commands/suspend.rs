//! `tokenrotor suspend` and `resume`

use crate::{
    cli::{output::Output, requester::Reason, results, selection::Subjects, session::Globals},
    workflows::{Error, request},
};

#[derive(Debug, clap::Args)]
pub struct SuspendArgs {
    #[command(flatten)]
    common: Args,

    #[command(flatten)]
    reason: Reason,
}

#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(flatten)]
    subjects: Subjects,

    #[command(flatten)]
    output: Output,
}

pub async fn suspend(globals: &Globals, SuspendArgs { common, reason }: SuspendArgs) -> Result<(), Error> {
    let session = globals.connect().await?;
    let requester = reason.requester(&session.cluster).await?;
    let listed = common.subjects.confirmed(&session, "suspend").await?;
    results::print(&common.output, &request::set_suspended(&session, &listed, Some(&requester)).await)
}

pub async fn resume(globals: &Globals, Args { subjects, output }: Args) -> Result<(), Error> {
    let session = globals.connect().await?;
    let listed = subjects.confirmed(&session, "resume").await?;
    results::print(&output, &request::set_suspended(&session, &listed, None).await)
}
