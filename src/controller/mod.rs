//! `tokenrotor run`: the operator's process.
//!
//! [`watches`] keep the [`registry`] of rotations up to date and put their keys on the [`queue`].
//! Workers take a key and make one [`pass`]: observe, plan, perform, report.

mod audit;
mod events;
mod logging;
mod options;
mod pass;
mod queue;
mod registry;
mod watches;

use std::{sync::Arc, time::Duration};

use tokio::{
    signal::unix::{SignalKind, signal},
    task::JoinSet,
};

pub use options::Options;

use self::{events::Events, registry::Registry};
use crate::{
    cluster::{Access, Connection, EndpointSource, Performer},
    rotation::Settings,
};

/// How long a stop waits for passes under way. One that is cut short is no worse than a crash.
const DRAIN_TIME: Duration = Duration::from_secs(2);

type Error = Box<dyn std::error::Error>;

/// What the workers share.
struct Operator {
    performer: Performer,
    settings: Settings,
    registry: Registry,
    events: Events,
}

pub async fn run(connection: &Connection, options: Options) -> Result<(), Error> {
    logging::start(options.log_format);
    let stop = stop_signal()?;
    let operator = async {
        let cluster = connection.connect().await?;
        options.public.check_files().await?;
        tracing::info!(version = env!("CARGO_PKG_VERSION"), server = cluster.url(), "starting");
        let settings = options.settings();
        let endpoints = EndpointSource::new(options.public.clone(), settings.check_interval.to_std()?);
        let performer = Performer { cluster, access: Access::default(), endpoints };
        Ok::<_, Error>(Operator {
            performer,
            settings,
            registry: Registry::default(),
            events: Events::default(),
        })
    };
    operate(Arc::new(operator.await?), &options, stop).await?;
    tracing::info!("stopped");
    Ok(())
}

/// Works until `stop`. A task that dies ends the process, since nobody would notice otherwise.
async fn operate(
    operator: Arc<Operator>,
    options: &Options,
    stop: impl Future<Output = ()>,
) -> Result<(), Error> {
    let mut background = JoinSet::new();
    watches::spawn(&mut background, &operator, &options.scopes());
    let mut publishers = JoinSet::new();
    publishers.spawn(events::publish(operator.clone()));
    let mut workers = JoinSet::new();
    for _ in 0..options.concurrency.get() {
        workers.spawn(pass::work(operator.clone()));
    }

    let ended = tokio::select! {
        () = stop => None,
        ended = background.join_next() => ended,
        ended = publishers.join_next() => ended,
        ended = workers.join_next() => ended,
    };
    if let Some(result) = ended {
        return Err(result
            .map_or_else(|error| format!("a task died: {error}"), |()| "a task ended".to_owned())
            .into());
    }

    tracing::info!("stopping");
    operator.registry.queue.close();
    let drain = async {
        workers.join_all().await;
        operator.events.close();
        publishers.join_all().await;
    };
    if tokio::time::timeout(DRAIN_TIME, drain).await.is_err() {
        tracing::warn!("some work was cut short; the next operator takes it up");
    }
    Ok(())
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
