//! Joins each cluster that Argo CD has a stored credential for, with that credential, and gives its Secret to a
//! rotation.
//!
//! [`Import::prepare`] changes nothing, and every step of [`Import::run`] can be repeated. The stored credential
//! stays in its Secret until the last step, so a run that fails can be followed by another.

mod account;
mod gather;
mod hand_made;
mod naming;
mod plan;
mod result;
mod retire;
mod take_over;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

use futures::{FutureExt, StreamExt, stream};

use self::plan::Takeover;
pub use self::result::{Entry, Outcome, Replaced};
use super::{CONCURRENCY, ClusterHandle, Error, session::Session, wait::Waiter};
use crate::{api::Duration, rbac::Principal};

pub struct Request {
    /// Narrows the choice among Argo CD's cluster Secrets in the session's namespace.
    pub selector: Option<String>,
    /// The hub's name on the remotes.
    pub hub_name: Option<String>,
    pub credential_namespace: String,
    pub operator: Principal,
    /// Present if the legacy tokens are to be retired: how long Argo CD must have had the new token by then.
    pub retire_after: Option<Duration>,
}

pub struct Import<'a> {
    pub entries: Vec<Entry>,
    /// Each with the index of its entry.
    takeovers: Vec<(usize, Takeover)>,
    context: Context<'a>,
}

#[derive(Clone, Copy)]
struct Context<'a> {
    request: &'a Request,
    session: &'a Session,
    hub: ClusterHandle<'a>,
    waiter: Waiter<'a>,
}

impl<'a> Import<'a> {
    pub async fn prepare(
        request: &'a Request,
        session: &'a Session,
        waiter: Waiter<'a>,
    ) -> Result<Self, Error> {
        let hub = ClusterHandle::hub(&session.cluster, &*session.progress);
        let context = Context { request, session, hub, waiter };
        let (entries, takeovers): (_, Vec<_>) = plan::plan(&context.gather().await?).into_iter().unzip();
        let takeovers =
            takeovers.into_iter().enumerate().filter_map(|(index, it)| Some((index, it?))).collect();
        Ok(Self { entries, takeovers, context })
    }

    /// A cluster's failure is in its entry, and stops no other. Once `interruption` completes, no more is begun.
    pub async fn run(self, interruption: impl Future<Output = ()>) -> Vec<Entry> {
        let (Self { mut entries, takeovers, context }, interruption) = (self, interruption.shared());
        let mut by_cluster: BTreeMap<&str, Vec<&(usize, Takeover)>> = BTreeMap::new();
        for planned in &takeovers {
            by_cluster.entry(&planned.1.cluster).or_default().push(planned);
        }
        // The Secrets of one cluster take turns, since each of them joins it.
        let in_turn = async |planned: Vec<&(usize, Takeover)>| {
            let mut results = Vec::new();
            for (index, takeover) in planned {
                let secret = &entries[*index].secret;
                results.push((*index, context.take_over(secret, takeover, interruption.clone()).await));
            }
            results
        };
        let results = stream::iter(by_cluster.into_values()).map(in_turn).buffer_unordered(CONCURRENCY);
        for (index, result) in results.concat().await {
            let entry = &mut entries[index];
            match result {
                Ok(warnings) => {
                    entry.outcome = Outcome::Imported;
                    entry.warnings.extend(warnings);
                }
                Err(error) => entry.fail(error.context(format!("Secret {}", entry.secret))),
            }
        }
        if let Some(delay) = context.request.retire_after {
            context.retire(&mut entries, delay, interruption).await;
        }
        entries
    }
}

/// For work that can be dropped at any point.
async fn unless_interrupted<T>(
    interruption: impl Future<Output = ()>,
    work: impl Future<Output = Result<T, Error>>,
) -> Result<T, Error> {
    tokio::select! {
        biased;
        () = interruption => Err(Error::failed("interrupted").with_hint("it is safe to run this again")),
        result = work => result,
    }
}
