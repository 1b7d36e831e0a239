//! `tokenrotor rotate`, `finalize` and `rollback`: make the request, and wait for the proof or the delivery.

use crate::{
    api::RequestKind,
    cli::{request::RequestArgs, results, session::Globals},
    workflows::{Error, request::Batch},
};

pub async fn run(globals: &Globals, kind: RequestKind, args: RequestArgs) -> Result<(), Error> {
    let session = globals.connect().await?;
    let requester = args.reason.requester(&session.cluster).await?;
    let listed = args.subjects.confirmed(&session, kind).await?;
    let batch = Batch::make(&session, &requester, listed.into_iter().map(|it| (kind, it.rotation))).await;
    results::print(&args.output, &args.results(&session, batch).await)
}
