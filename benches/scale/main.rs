//! `make bench`: the release binary against a real control plane. docs/performance.md has the method.
//!
//! `BENCH_ROTATIONS=1000` stops before the large fleet, for a quick look.

mod audit;
mod baselines;
mod fleet;
mod large;
mod report;
mod single;
mod thousand;

use std::ops::Range;

use chrono::{DateTime, Utc};
use serde_json::json;

use crate::{
    audit::{Audit, Call},
    fleet::{Fleet, Member, Operator, side_by_side},
    report::Report,
};

/// The rotations that stay to the end.
const GROUP: &str = "fleet";
const BATCH: usize = 1000;
/// Keeps the periodic checks out of a measure.
const NO_CHECKS: &str = "--check-interval=24h";

struct Bench {
    fleet: Fleet,
    audit: Audit,
    report: Report,
}

/// What a batch of first tokens took.
struct Cost {
    seconds: f64,
    cpu_seconds: f64,
    calls: Vec<Call>,
}

fn main() {
    let total: usize =
        std::env::var("BENCH_ROTATIONS").map_or(10_000, |count| count.parse().expect("a number"));
    let fleet = Fleet::start();
    baselines::batch(&fleet, "warm-up", 300);
    let mut bench = Bench { audit: Audit::follow(&fleet.plane), fleet, report: Report::start() };

    let profile = bench.latency();
    bench.full_cycle();
    bench.small_fleets();
    let first_thousand = bench.first_tokens();
    bench.at_rest();
    bench.revoke_all();
    if total > BATCH {
        bench.growth(&first_thousand, total);
        bench.full_histories(total);
        bench.restart(total);
        std::fs::write(testbed::repository("docs/performance.svg"), bench.report.chart()).unwrap();
    }
    println!("\n{profile}");
}

fn since(start: DateTime<Utc>, end: DateTime<Utc>) -> f64 {
    (end - start).as_seconds_f64()
}

fn count(calls: &[Call], is_counted: impl Fn(&Call) -> bool) -> f64 {
    calls.iter().filter(|call| is_counted(call)).count() as f64
}

fn percentile(values: &[f64], percent: usize) -> f64 {
    let mut sorted = values.to_vec();
    sorted.sort_by(f64::total_cmp);
    sorted[(sorted.len() * percent).div_ceil(100) - 1]
}

impl Bench {
    fn start_operator(&mut self, flags: &[&str]) -> Operator {
        let operator = self.fleet.start_operator(flags).await_watches();
        self.audit.until_quiet();
        operator
    }

    /// The operator is paused while the rotations are applied, as the floor's are applied beforehand too.
    fn issue(&mut self, operator: &Operator, group: &str, indices: Range<usize>) -> Cost {
        self.fleet.create_accounts(group, indices.clone());
        operator.0.signal("STOP");
        side_by_side(group, indices.clone(), |member| self.fleet.create_rotation(member, json!({})));
        self.audit.news();
        let (started_at, cpu_before) = (Utc::now(), operator.cpu_seconds());
        operator.0.signal("CONT");
        let (mut calls, ended_at) = self.audit.until(indices.len(), |call| call.is("patch", "/status"));
        calls.extend(self.audit.until_quiet());
        Cost { seconds: since(started_at, ended_at), cpu_seconds: operator.cpu_seconds() - cpu_before, calls }
    }

    /// Takes rotations away without the operator, so that they weigh on no later measure.
    fn discard(&self, group: &str, indices: Range<usize>) {
        side_by_side(group, indices, |member| {
            self.fleet.admin().patch(&member.rotation(), &json!({"metadata": {"finalizers": null}})).ok();
            self.fleet.admin().delete(&member.rotation()).ok();
        });
    }

    fn revoke(&self, member: &Member, id: &str) {
        self.fleet
            .admin()
            .patch(&member.rotation(), &json!({"metadata": {"annotations": {"tokenrotor.dev/revoke": id}}}))
            .ok();
    }
}
