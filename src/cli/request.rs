//! The flags of every command that makes a request.

use super::{output::Output, requester::Reason, selection::Subjects};
use crate::{
    api,
    workflows::{
        request::{Batch, RotationResult},
        session::Session,
    },
};

#[derive(Debug, clap::Args)]
pub struct RequestArgs {
    #[command(flatten)]
    pub subjects: Subjects,

    #[command(flatten)]
    pub reason: Reason,

    /// Do not wait for the result
    #[arg(long)]
    pub no_wait: bool,

    /// How long to wait for the result; the request stands even if this passes
    #[arg(long, value_name = "DURATION", default_value = "2m")]
    pub timeout: api::Duration,

    #[command(flatten)]
    pub output: Output,
}

impl RequestArgs {
    pub async fn results(&self, session: &Session, batch: Batch<'_>) -> Vec<RotationResult> {
        let fetch = async || self.subjects.selection.fetch_remaining(session).await;
        if self.no_wait { batch.results() } else { batch.wait(self.timeout, fetch).await }
    }
}
