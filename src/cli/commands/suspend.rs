//! `tokenrotor suspend` and `resume`

use futures::{StreamExt, stream};
use serde_json::json;

use crate::{
    cli::{
        Error,
        output::Output,
        report::{self, Report, RequestState},
        selection::{CONCURRENCY, Subjects},
        session::Globals,
    },
    rotation::stamp,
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
    let patch = json!({"spec": {"suspend": suspend}});
    let reports = stream::iter(&listed).map(async |listed| {
        let key = listed.rotation.key();
        match (session.cluster.patch_rotation(key, &patch).await, &listed.rotation.status.current) {
            (Err(fault), _) => Report::new(key, RequestState::Failed, Error::from(fault).to_string()),
            (Ok(()), Some(current)) if suspend => {
                let message = format!(
                    "suspended; revision {} expires at {}",
                    current.revision,
                    stamp(current.expires_at)
                );
                Report::new(key, RequestState::Done, message)
            }
            (Ok(()), _) => {
                Report::new(key, RequestState::Done, if suspend { "suspended" } else { "resumed" })
            }
        }
    });
    report::print(
        &output,
        reports.buffered(CONCURRENCY).map(|report| report.on(&session.cluster)).collect().await,
    )
}
