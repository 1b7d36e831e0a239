//! The Prometheus metrics. Their names and labels are part of the interface.
//!
//! Those here count what this process did, and their labels come from fixed sets. Those that describe a
//! state are read at each scrape, in [`state`].

mod policy;
mod state;

pub use self::policy::PolicyState;

use std::{fmt, sync::Arc, time::Duration};

use http::Method;
use prometheus_client::{
    encoding::prometheus_text,
    metrics::{counter::Counter, family::Family, gauge::Gauge, histogram::Histogram},
    registry::Registry,
};

use super::{health::Health, remotes::Remotes, sources::Sources, tracker::Tracker};
use crate::{
    api::{Outcome, names::ObjectKey},
    rotation::RotationEvent,
};

/// A proof takes 12 s by default, is overdue at 30 s, and takes over 70 s with a held marker.
const REVOCATION_BUCKETS: [f64; 9] = [5.0, 10.0, 15.0, 20.0, 30.0, 60.0, 120.0, 300.0, 900.0];
const RECONCILE_BUCKETS: [f64; 11] = [0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0];

const ISSUED: &str = "issued";
const ROLLED_BACK: &str = "rolled_back";
const FAILED: &str = "failed";
const OUTCOMES: [Outcome; 5] = [
    Outcome::Revoked,
    Outcome::StillAccepted,
    Outcome::Unconfirmed,
    Outcome::ValidUntilExpiry,
    Outcome::Expired,
];

type Labels<const N: usize, Value = &'static str> = [(&'static str, Value); N];

pub struct Metrics {
    exported: Registry,
    rotations: Family<Labels<1>, Counter>,
    retirements: Family<Labels<1, String>, Counter>,
    restarts: Counter,
    revocation_time: Histogram,
    reconcile_time: Histogram,
    api_requests: Family<Labels<2, String>, Counter>,
    policies: Family<Labels<2>, Gauge>,
}

impl Metrics {
    pub fn new(
        tracker: Arc<Tracker>,
        remotes: Arc<Remotes>,
        sources: Arc<Sources>,
        health: Arc<Health>,
        lease: Option<&ObjectKey>,
    ) -> Self {
        let mut metrics = Self {
            exported: Registry::with_prefix("tokenrotor"),
            rotations: Family::default(),
            retirements: Family::default(),
            restarts: Counter::default(),
            revocation_time: Histogram::new(REVOCATION_BUCKETS),
            reconcile_time: Histogram::new(RECONCILE_BUCKETS),
            api_requests: Family::default(),
            policies: Family::default(),
        };
        let build = Family::<Labels<1>, Gauge>::default();
        build.get_or_create(&[("version", env!("CARGO_PKG_VERSION"))]).set(1);
        // `increase()` misses the first event of a series that does not start at zero.
        for result in [ISSUED, ROLLED_BACK, FAILED] {
            drop(metrics.rotations.get_or_create(&[("result", result)]));
        }
        for outcome in OUTCOMES {
            drop(metrics.retirements.get_or_create(&[("outcome", outcome.to_string())]));
        }

        let exported = &mut metrics.exported;
        exported.register("build_info", "The operator's version", build);
        exported.register("rotations", "Attempts to change a current token", metrics.rotations.clone());
        exported.register("retirements", "Outcomes that retired tokens reached", metrics.retirements.clone());
        exported.register(
            "workload_restarts",
            "Workloads that were restarted for a new token",
            metrics.restarts.clone(),
        );
        exported.register(
            "revocation_duration_seconds",
            "Time from the deletion of a marker to the proof that its token is rejected",
            metrics.revocation_time.clone(),
        );
        exported.register(
            "reconcile_duration_seconds",
            "Time of one reconcile of one rotation",
            metrics.reconcile_time.clone(),
        );
        exported.register(
            "api_requests",
            "Calls to the API server, but for watches",
            metrics.api_requests.clone(),
        );
        exported.register(
            "admission_policy_state",
            "1 for the state in which an admission policy was last found",
            metrics.policies.clone(),
        );
        let lease = lease.map(ToString::to_string).unwrap_or_default();
        exported.register_collector(Box::new(state::State { tracker, remotes, sources, health, lease }));
        metrics
    }

    pub fn encode(&self) -> Result<String, fmt::Error> {
        let mut text = String::new();
        prometheus_text::encode(&mut text, &self.exported).map(|()| text)
    }

    pub fn announced(&self, event: &RotationEvent) {
        match event {
            RotationEvent::Issued { .. } => self.count_rotation(ISSUED),
            RotationEvent::RolledBack(_) => self.count_rotation(ROLLED_BACK),
            RotationEvent::Restarted { .. } => _ = self.restarts.inc(),
            RotationEvent::Retired(token) => {
                // The outcome comes from the ledger, where anything can be written.
                if let Some(counter) = self.retirements.get(&[("outcome", token.outcome.to_string())]) {
                    counter.inc();
                }
                if let (Outcome::Revoked, Some(deleted_at), Some(rejected_at)) =
                    (&token.outcome, token.evidence.marker_deleted_at, token.evidence.rejected_at)
                {
                    self.revocation_time.observe((rejected_at - deleted_at).as_seconds_f64().max(0.0));
                }
            }
            _ => {}
        }
    }

    pub fn issue_failed(&self) {
        self.count_rotation(FAILED);
    }

    pub fn reconciled(&self, took: Duration) {
        self.reconcile_time.observe(took.as_secs_f64());
    }

    pub fn called(&self, method: &Method, status: Option<u16>) {
        let code = status.map_or("none".to_owned(), |status| status.to_string());
        self.api_requests.get_or_create(&[("method", method.to_string()), ("code", code)]).inc();
    }

    pub fn policy_checked(&self, policy: &'static str, found: PolicyState) {
        for (state, label) in PolicyState::LABELS {
            self.policies.get_or_create(&[("policy", policy), ("state", label)]).set((state == found).into());
        }
    }

    fn count_rotation(&self, result: &'static str) {
        self.rotations.get_or_create(&[("result", result)]).inc();
    }
}
