//! `tokenrotor rotate`, `finalize` and `rollback`: make the request, and wait for the proof or the delivery.

use crate::{
    api::RequestKind,
    cli::{output, request::RequestArgs, results, session::Globals},
    workflows::{Error, request::Batch, workloads},
};

pub async fn run(globals: &Globals, kind: RequestKind, args: RequestArgs) -> Result<(), Error> {
    let session = globals.connect().await?;
    let requester = args.reason.requester(&session.cluster).await?;
    let listed = args.subjects.confirmed(&session, kind).await?;
    let rotations = Vec::from_iter(listed.into_iter().map(|listed| listed.rotation));
    let batch = Batch::make(&session, &requester, rotations.iter().map(|it| (kind, it.clone()))).await;
    if kind == RequestKind::Finalize {
        workloads::cut_off_by_finalize(&session.cluster, &rotations)
            .await
            .iter()
            .for_each(|it| output::warn(it));
    }
    results::print(&args.output, &args.results(&session, batch).await)
}
