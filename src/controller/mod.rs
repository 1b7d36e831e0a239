//! `tokenrotor run`: the operator's process.
//!
//! The [`watches`] report changes to the [`tracker`], which keeps the rotations in the [`store`] and wakes
//! them in the [`scheduler`]. The scheduler shares the workers between tenants. A worker runs one
//! [`reconcile`], whose [`reads`] go through the rotation's [`cache`]. Each of the [`remotes`] has a monitor,
//! which takes no worker. The [`sources`] join clusters, and the [`sets`] make rotations for them. With an
//! [`election`], only the leader does this work, and the other replicas are on [`standby`]. Every replica
//! serves [`http`], checks the [`policies`], and keeps a [`memory`] of what was revoked.

mod audit;
pub mod cache;
mod context;
mod election;
mod events;
mod fair_queue;
mod health;
mod http;
mod logging;
mod memory;
mod metrics;
mod mirror;
mod options;
mod policies;
pub mod reads;
mod reconcile;
mod remotes;
mod scheduler;
mod sets;
mod sources;
mod standby;
mod store;
mod tenant;
#[cfg(test)]
mod testing;
mod tracker;
mod watches;

use std::{pin::pin, sync::Arc, time::Duration};

use futures::future::join_all;
use tokio::{
    signal::unix::{SignalKind, signal},
    task::{JoinError, JoinSet},
};

pub use options::Options;

use self::{
    context::Context,
    election::{Deposed, Elector, Term},
    health::Leadership,
};
use crate::{api::names::ObjectKey, cluster::Connection};

/// How long a stop waits for reconciles under way. One that is cut short is no worse than a crash.
const DRAIN_TIME: Duration = Duration::from_secs(2);

type Error = Box<dyn std::error::Error>;

/// Runs until a signal stops it. An error is already in the log when it is returned.
pub async fn run(connection: &Connection, options: Options) -> Result<(), Error> {
    logging::start(options.log_format);
    serve(connection, &options).await.inspect_err(|error| logging::fatal(&**error, &options.termination_log))
}

async fn serve(connection: &Connection, options: &Options) -> Result<(), Error> {
    let stop = stop_signal()?;
    let cluster = connection.connect("").await?;
    options.public.check_files().await?;
    let listener = http::bind(options.listen).await?;
    tracing::info!(version = env!("CARGO_PKG_VERSION"), server = cluster.url(), "starting");
    // The usual soft limit is less than the connections to a large fleet.
    if let Err(error) = rlimit::increase_nofile_limit(u64::MAX) {
        tracing::warn!(%error, "cannot raise the limit on open files");
    }
    let lease = options
        .leader_elect
        .then(|| cluster.lease_key(options.lease_namespace.as_deref(), &options.lease_name));
    let context = Arc::new(Context::new(cluster, options, lease.as_ref())?);

    let mut services = JoinSet::new();
    services.spawn(http::serve(listener, context.clone()));
    services.spawn(policies::check(context.clone(), context.settings.check_interval.to_std()?));
    let work = async {
        match lease {
            Some(lease) => operate_when_elected(&context, options, lease, stop).await,
            None => operate(&context, options, None, stop).await,
        }
    };
    tokio::select! {
        result = work => result?,
        Some(ended) = services.join_next() => return Err(unexpected(ended)),
    }
    services.shutdown().await;
    tracing::info!("stopped");
    Ok(())
}

/// Stands by, then works until `stop` or until it is deposed.
async fn operate_when_elected(
    context: &Arc<Context>,
    options: &Options,
    lease: ObjectKey,
    stop: impl Future<Output = ()>,
) -> Result<(), Error> {
    let mut elector = Elector::new(context.home.cluster.clone(), lease, &context.instance);
    let (mut stop, scopes) = (pin!(stop), options.scopes());
    let term = tokio::select! {
        term = elector.campaign(&context.health) => Some(term),
        _ = join_all(scopes.iter().map(|scope| standby::run(context, scope))) => None,
        () = &mut stop => None,
    };
    if let Some(term) = term {
        tokio::select! {
            deposed = elector.hold(&term, &context.health) => {
                if matches!(deposed, Deposed::Unfit { .. }) {
                    term.end();
                    elector.resign().await;
                }
                return Err(deposed.into());
            }
            result = operate(context, options, Some(&term), stop) => result?,
        }
    }
    // A standby resigns too, since its claim of the Lease may have landed just as it was stopped.
    elector.resign().await;
    Ok(())
}

/// Works until `stop`, and writes only within `term`.
async fn operate(
    context: &Arc<Context>,
    options: &Options,
    term: Option<&Term>,
    stop: impl Future<Output = ()>,
) -> Result<(), Error> {
    context.health.set_leadership(Leadership::Leader);
    let mut watches = JoinSet::new();
    watches::spawn(&mut watches, context, &options.scopes());
    watches.spawn(within(term.cloned(), remotes::run(context.clone())));
    watches.spawn(within(term.cloned(), sets::run(context.clone(), options.scopes())));
    watches.spawn(within(term.cloned(), sources::run(context.clone())));
    let mut publisher = JoinSet::new();
    let shared = context.clone();
    publisher.spawn(within(term.cloned(), async move {
        events::publish(&shared.events, &shared.tracker, &shared.home.cluster, &shared.instance).await;
    }));
    let mut reconciles = JoinSet::new();

    let mut stop = pin!(stop);
    loop {
        tokio::select! {
            () = &mut stop => break,
            (job, carryover) = context.tracker.next_job() => {
                reconciles.spawn(within(term.cloned(), reconcile::run(context.clone(), job, carryover)));
            }
            Some(ended) = reconciles.join_next() => ended.map_err(|error| unexpected(Err(error)))?,
            Some(ended) = watches.join_next() => return Err(unexpected(ended)),
            Some(ended) = publisher.join_next() => return Err(unexpected(ended)),
        }
    }

    tracing::info!("stopping");
    let drain = async {
        while reconciles.join_next().await.is_some() {}
        context.events.close();
        publisher.join_next().await;
    };
    if tokio::time::timeout(DRAIN_TIME, drain).await.is_err() {
        tracing::warn!("some work was cut short; the next operator takes it up");
    }
    // No task may still run when the Lease is given up.
    tokio::join!(reconciles.shutdown(), publisher.shutdown(), watches.shutdown());
    Ok(())
}

async fn within(term: Option<Term>, work: impl Future<Output = ()>) {
    match term {
        Some(term) => term.confine(work).await,
        None => work.await,
    }
}

/// A task that ends takes the process with it, since nobody would notice otherwise.
fn unexpected(ended: Result<(), JoinError>) -> Error {
    ended.map_or_else(|error| format!("a task died: {error}"), |()| "a task ended".to_owned()).into()
}

pub fn stop_signal() -> std::io::Result<impl Future<Output = ()>> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    })
}

#[cfg(test)]
mod tests {
    use clap::Parser;
    use serde_json::json;

    use super::*;

    #[derive(Parser)]
    struct Flags {
        #[command(flatten)]
        options: Options,
    }

    #[tokio::test]
    async fn a_background_task_that_ends_takes_the_operator_with_it() {
        let silent_server = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let cluster = json!({"server": format!("http://{}", silent_server.local_addr().unwrap())});
        let kubeconfig = json!({
            "current-context": "c",
            "contexts": [{"name": "c", "context": {"cluster": "c"}}],
            "clusters": [{"name": "c", "cluster": cluster}],
        });
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, kubeconfig.to_string()).unwrap();
        let connection = Connection { kubeconfig: Some(file.path().into()), context: None };
        let Flags { options } = Flags::parse_from(["run"]);
        let context = Arc::new(Context::new(connection.connect("").await.unwrap(), &options, None).unwrap());

        context.events.close();
        let ended = operate(&context, &options, None, std::future::pending()).await;
        assert_eq!(ended.unwrap_err().to_string(), "a task ended");
    }
}
