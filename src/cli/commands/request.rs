//! `tokenrotor revoke`, `rotate`, `finalize` and `rollback`: make the request, and wait for its result,
//! which is the proof or the delivery.

use std::{path::PathBuf, time::Duration};

use tokio::time::Instant;

use super::{revoke_direct, revoke_found};
use crate::{
    api::{self, RequestKind},
    cli::{
        batch::Batch,
        output::{self, Output},
        remote::RemoteAccess,
        report,
        requester::Reason,
        selection::Subjects,
        session::Globals,
    },
    workflows::{Error, session::Session},
};

#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(flatten)]
    pub subjects: Subjects,

    #[command(flatten)]
    pub reason: Reason,

    /// Do not wait for the result
    #[arg(long)]
    pub no_wait: bool,

    /// How long to wait for the result; the request stands even if this passes
    #[arg(long, value_name = "DURATION", default_value = "2m")]
    timeout: api::Duration,

    #[command(flatten)]
    pub output: Output,
}

#[derive(Debug, clap::Args)]
#[command(group = clap::ArgGroup::new("own_proof").args(["direct", "found_in"]).multiple(true))]
pub struct RevokeArgs {
    #[command(flatten)]
    pub request: Args,

    /// Kill the tokens in this text, such as a build log, whichever they are; - is standard input
    #[arg(long, value_name = "FILE", group = "which", conflicts_with_all = ["name", "selector", "remote", "all", "no_wait"])]
    found_in: Option<PathBuf>,

    /// Only show what would be done about those tokens
    #[arg(long, requires = "found_in", conflicts_with_all = ["name", "selector", "remote", "all", "all_namespaces"])]
    pub dry_run: bool,

    /// Delete the markers with your own rights, for when the operator is down
    #[arg(long)]
    pub direct: bool,

    /// How long the API servers remember that they accepted a token
    #[arg(long, value_name = "DURATION", default_value = "10s", requires = "own_proof")]
    pub auth_cache_ttl: api::Duration,

    #[command(flatten)]
    pub access: RemoteAccess,
}

impl Args {
    pub fn deadline(&self) -> Instant {
        Instant::now() + Duration::from_secs(self.timeout.as_secs().into())
    }

    pub async fn results(&self, session: &Session, batch: Batch<'_>) -> Vec<report::Report> {
        let fetch = async || self.subjects.selection.fetch_remaining(session).await;
        if self.no_wait { batch.reports() } else { batch.wait(self.deadline(), fetch).await }
    }
}

pub async fn revoke(globals: &Globals, args: RevokeArgs) -> Result<(), Error> {
    if args.direct && args.request.reason.is_given() {
        output::warn("the reason is not recorded, since --direct makes no request");
    }
    match &args.found_in {
        Some(path) => revoke_found::run(globals, path, &args).await,
        None if args.direct => revoke_direct::run(globals, args).await,
        None => make(globals, RequestKind::Revoke, args.request, &args.access).await,
    }
}

pub async fn run(globals: &Globals, kind: RequestKind, args: Args) -> Result<(), Error> {
    make(globals, kind, args, &RemoteAccess::default()).await
}

/// The operator revokes with its own credential. The remote's context serves only to look for legacy tokens
/// there, so a remote that the caller cannot reach stops nothing.
async fn make(globals: &Globals, kind: RequestKind, args: Args, access: &RemoteAccess) -> Result<(), Error> {
    let session = globals.connect().await?;
    let requester = args.reason.requester(&session.cluster).await?;
    let listed = match kind {
        RequestKind::Revoke => args.subjects.to_revoke(&session).await?,
        _ => args.subjects.confirmed(&session, kind).await?,
    };
    let batch =
        Batch::make(&session, &requester, listed.into_iter().map(|listed| (kind, listed.rotation))).await;
    let remote = access.identify(globals).await.inspect_err(|error| output::warn(&error.to_string()));
    let remote = remote.ok().flatten();
    let reports = args.results(&session, batch.with_remote(remote.as_ref())).await;
    match kind {
        RequestKind::Revoke => report::print_revocations(&args.output, reports),
        _ => report::print(&args.output, reports),
    }
}
