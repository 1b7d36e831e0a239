//! `tokenrotor extend`

use chrono::{SecondsFormat, SubsecRound, TimeDelta};

use super::request;
use crate::{
    api::{Duration, RequestKind::Extend},
    cli::{batch::Batch, report, session::Globals},
    rotation::Rotation,
    time::{Time, parse_stamp},
    workflows::Error,
};

#[derive(Debug, clap::Args)]
#[group(id = "extend_args")]
#[command(group = clap::ArgGroup::new("end").args(["by", "until"]).required(true))]
pub struct Args {
    #[command(flatten)]
    request: request::Args,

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
    let session = globals.connect().await?;
    let requester = request.reason.requester(&session.cluster).await?;
    let listed = request.subjects.confirmed(&session, Extend).await?;
    let now = session.cluster.now();
    let value = |rotation: &Rotation| {
        let planned = rotation.status.previous.as_ref().and_then(|previous| previous.grace_ends_at);
        let end =
            until.unwrap_or(planned.unwrap_or(now).max(now) + by.map_or(TimeDelta::zero(), TimeDelta::from));
        // The operator drops the fraction. It makes the value new, even if this time was refused before.
        (end.trunc_subsecs(0) + (now - now.trunc_subsecs(0))).to_rfc3339_opts(SecondsFormat::Micros, true)
    };
    let requests = listed.into_iter().map(|listed| (Extend, value(&listed.rotation), listed.rotation));
    let batch = Batch::with_ids(&session, &requester, requests).await;
    report::print(&request.output, request.results(&session, batch).await)
}
