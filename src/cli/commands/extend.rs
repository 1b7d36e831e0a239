//! `tokenrotor extend`

use crate::{
    api::{Duration, RequestKind},
    cli::{request::RequestArgs, results, session::Globals},
    time::{Time, parse_stamp},
    workflows::{
        Error,
        request::{Batch, GraceEnd},
    },
};

#[derive(Debug, clap::Args)]
#[command(group = clap::ArgGroup::new("end").args(["by", "until"]).required(true))]
pub struct Args {
    #[command(flatten)]
    request: RequestArgs,

    /// How much later than planned the grace period ends
    #[arg(long, value_name = "DURATION")]
    by: Option<Duration>,

    /// When the grace period ends, in RFC 3339
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    until: Option<Time>,
}

fn parse_time(text: &str) -> Result<Time, &'static str> {
    parse_stamp(text).ok_or("must be a time with its offset, such as 2030-01-31T17:00:00+01:00")
}

pub async fn run(globals: &Globals, Args { request, by, until }: Args) -> Result<(), Error> {
    let end = until.map(GraceEnd::At).or(by.map(GraceEnd::LaterBy));
    let end = end.ok_or_else(|| Error::wrong_call("give --by or --until"))?;
    let session = globals.connect().await?;
    let requester = request.reason.requester(&session.cluster).await?;
    let listed = request.subjects.confirmed(&session, RequestKind::Extend).await?;
    let batch = Batch::extend(&session, &requester, listed.into_iter().map(|it| it.rotation), end).await;
    results::print(&request.output, &request.results(&session, batch).await)
}
