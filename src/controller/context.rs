//! What the operator's tasks share.

use std::{
    error::Error,
    sync::{Arc, atomic::AtomicBool},
};

use super::{
    Options, events::Events, health::Health, memory::Memories, metrics::Metrics, remotes::Remotes,
    sources::Sources, tracker::Tracker,
};
use crate::{
    api::names::ObjectKey,
    cluster::{Cluster, Home, Issuer},
    rotation::Settings,
};

pub struct Context {
    /// The Pod's name.
    pub instance: String,
    pub home: Home,
    /// For the rotations whose tokens are the home cluster's.
    pub local_issuer: Issuer,
    pub remotes: Arc<Remotes>,
    pub sources: Arc<Sources>,
    pub settings: Settings,
    /// Kept up to date by [`super::policies`], for [`Settings::checks_requesters`].
    pub checks_requesters: AtomicBool,
    /// Likewise for [`Settings::checks_signatures`].
    pub checks_signatures: AtomicBool,
    pub tracker: Arc<Tracker>,
    pub memories: Memories,
    pub events: Events,
    pub health: Arc<Health>,
    pub metrics: Arc<Metrics>,
}

impl Context {
    pub fn new(
        cluster: Cluster,
        options: &Options,
        lease: Option<&ObjectKey>,
    ) -> Result<Self, Box<dyn Error>> {
        let remotes = Arc::new(Remotes::new(options.credential_namespace(&cluster), options.scopes()));
        let tracker = Arc::new(Tracker::new(options.concurrency.get().into(), remotes.clone()));
        let health = Arc::new(Health::new(options.scopes()));
        let sources = Arc::<Sources>::default();
        let metrics =
            Arc::new(Metrics::new(tracker.clone(), remotes.clone(), sources.clone(), health.clone(), lease));
        let observer = metrics.clone();
        let cluster = cluster.observed_by(move |method, status| observer.called(method, status));
        let settings = options.settings();
        let memories = options.state_dir.as_ref().map(|directory| Memories::open(directory, cluster.now()));
        Ok(Self {
            instance: std::env::var("HOSTNAME").unwrap_or_else(|_| "tokenrotor".to_owned()),
            local_issuer: Issuer::new(cluster.clone()),
            home: Home::new(cluster, options.public.clone(), settings.check_interval.to_std()?),
            remotes,
            sources,
            settings,
            checks_requesters: AtomicBool::new(false),
            checks_signatures: AtomicBool::new(false),
            tracker,
            memories: memories.transpose()?.unwrap_or_default(),
            events: Events::default(),
            health,
            metrics,
        })
    }
}
