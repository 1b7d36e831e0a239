//! `tokenrotor suspend` and `resume`

use futures::{StreamExt, stream};
use serde_json::json;

use crate::{
    api::{TokenStatus, names::ObjectKey},
    cli::{
        output::{Output, relative},
        report::{self, Remark, Report, RequestState},
        selection::Subjects,
        session::Globals,
    },
    time::{Time, stamp},
    workflows::{CONCURRENCY, Error},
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
            (Ok(()), Some(current)) if suspend => suspended(key, current, session.cluster.now()),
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

fn suspended(key: &ObjectKey, TokenStatus { revision, expires_at, .. }: &TokenStatus, now: Time) -> Report {
    let warning = match *expires_at > now {
        true => format!(
            "resume it in time: its token expires {}, and nothing replaces it while suspended. For a change \
             freeze, set spec.windows instead",
            relative(*expires_at, now)
        ),
        false => "its token has expired, and nothing replaces it until you resume".to_owned(),
    };
    let message = format!("suspended; revision {revision} expires at {}", stamp(*expires_at));
    Report { remarks: vec![Remark::Warning(warning)], ..Report::new(key, RequestState::Done, message) }
}
