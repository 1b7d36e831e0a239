//! `tokenrotor run`: the operator's process.
//!
//! [`watches`] keep the [`registry`] of rotations up to date and put their keys on the [`queue`].
//! Workers take a key and make one [`pass`]: observe, plan, perform, report. With an [`election`],
//! only the leader does any of that; every replica serves [`http`] and checks the [`policies`].

mod audit;
mod election;
mod events;
mod health;
mod http;
mod logging;
mod metrics;
mod options;
mod pass;
mod policies;
mod queue;
mod registry;
mod reuse;
mod watches;

use std::{pin::pin, sync::Arc, time::Duration};

use tokio::{
    signal::unix::{SignalKind, signal},
    task::{JoinError, JoinSet},
};

pub use options::Options;

use self::{
    election::{Elector, Term},
    events::Events,
    health::{Health, Role},
    metrics::Metrics,
    registry::Registry,
};
use crate::{
    api::names::ObjectKey,
    cluster::{Access, Cluster, Connection, EndpointSource, Performer},
    rotation::Settings,
};

/// How long a stop waits for passes under way. One that is cut short is no worse than a crash.
const DRAIN_TIME: Duration = Duration::from_secs(2);

type Error = Box<dyn std::error::Error>;

/// What the tasks share.
struct Operator {
    /// The Pod's name.
    instance: String,
    performer: Performer,
    settings: Settings,
    registry: Arc<Registry>,
    events: Events,
    health: Arc<Health>,
    metrics: Arc<Metrics>,
}

impl Operator {
    fn new(cluster: Cluster, options: &Options, lease: Option<&ObjectKey>) -> Result<Self, Error> {
        let (registry, health) = (Arc::new(Registry::default()), Arc::new(Health::new(options.scopes())));
        let metrics = Arc::new(Metrics::new(registry.clone(), health.clone(), lease));
        let observer = metrics.clone();
        let cluster = cluster.observed_by(move |method, status| observer.called(method, status));
        let settings = options.settings();
        let endpoints = EndpointSource::new(options.public.clone(), settings.check_interval.to_std()?);
        Ok(Self {
            instance: std::env::var("HOSTNAME").unwrap_or_else(|_| "tokenrotor".to_owned()),
            performer: Performer { cluster, access: Access::default(), endpoints },
            settings,
            registry,
            events: Events::default(),
            health,
            metrics,
        })
    }
}

pub async fn run(connection: &Connection, options: Options) -> Result<(), Error> {
    logging::start(options.log_format);
    let stop = stop_signal()?;
    let cluster = connection.connect().await?;
    options.public.check_files().await?;
    let listener = http::bind(options.listen).await?;
    tracing::info!(version = env!("CARGO_PKG_VERSION"), server = cluster.url(), "starting");
    let lease = options
        .leader_elect
        .then(|| cluster.lease_key(options.lease_namespace.as_deref(), &options.lease_name));
    let operator = Arc::new(Operator::new(cluster, &options, lease.as_ref())?);

    let mut services = JoinSet::new();
    services.spawn(http::serve(listener, operator.clone()));
    services.spawn(policies::check(operator.clone(), operator.settings.check_interval.to_std()?));
    let work = async {
        match lease {
            Some(lease) => operate_when_elected(&operator, &options, lease, stop).await,
            None => operate(&operator, &options, None, stop).await,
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

/// Stands by, then works until `stop` or until the Lease is lost.
async fn operate_when_elected(
    operator: &Arc<Operator>,
    options: &Options,
    lease: ObjectKey,
    stop: impl Future<Output = ()>,
) -> Result<(), Error> {
    let mut elector = Elector::new(operator.performer.cluster.clone(), lease, &operator.instance);
    let mut stop = pin!(stop);
    let term = tokio::select! {
        term = elector.campaign(&operator.health) => Some(term),
        () = &mut stop => None,
    };
    if let Some(term) = term {
        tokio::select! {
            deposed = elector.hold(&term) => return Err(deposed.into()),
            result = operate(operator, options, Some(&term), stop) => result?,
        }
    }
    // A standby too: its claim may have landed just as it was stopped.
    elector.resign().await;
    Ok(())
}

/// Works until `stop`, and writes only within `term`.
async fn operate(
    operator: &Arc<Operator>,
    options: &Options,
    term: Option<&Term>,
    stop: impl Future<Output = ()>,
) -> Result<(), Error> {
    operator.health.set_role(Role::Leader);
    let mut background = JoinSet::new();
    watches::spawn(&mut background, operator, &options.scopes());
    let mut publishers = JoinSet::new();
    publishers.spawn(within(term.cloned(), events::publish(operator.clone())));
    let mut workers = JoinSet::new();
    for _ in 0..options.concurrency.get() {
        workers.spawn(within(term.cloned(), pass::work(operator.clone())));
    }

    tokio::select! {
        () = stop => {}
        Some(ended) = background.join_next() => return Err(unexpected(ended)),
        Some(ended) = publishers.join_next() => return Err(unexpected(ended)),
        Some(ended) = workers.join_next() => return Err(unexpected(ended)),
    }

    tracing::info!("stopping");
    operator.registry.queue.close();
    let drain = async {
        while workers.join_next().await.is_some() {}
        operator.events.close();
        publishers.join_next().await;
    };
    if tokio::time::timeout(DRAIN_TIME, drain).await.is_err() {
        tracing::warn!("some work was cut short; the next operator takes it up");
    }
    // No task may still run when the Lease is given up.
    tokio::join!(workers.shutdown(), publishers.shutdown(), background.shutdown());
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

fn stop_signal() -> std::io::Result<impl Future<Output = ()>> {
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
        let operator = Arc::new(Operator::new(connection.connect().await.unwrap(), &options, None).unwrap());

        operator.events.close();
        let ended = operate(&operator, &options, None, std::future::pending()).await;
        assert_eq!(ended.unwrap_err().to_string(), "a task ended");
    }
}
