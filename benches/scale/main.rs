//! `make bench`: the release binary against a real control plane. docs/performance.md has the method.
//!
//! `BENCH=revoke,fairness` runs only those sections, and `BENCH_SCALE=0.1` shrinks every count and wait.

mod aliases;
mod audit;
mod baselines;
mod distant;
mod exec;
mod fairness;
mod first_tokens;
mod fleet;
mod inputs;
mod large;
mod outage;
mod pods;
mod relay;
mod remotes;
mod report;
mod revoke;
mod single;

use std::{ops::Range, sync::LazyLock};

use chrono::{DateTime, Utc};
use serde_json::json;
use testbed::fleet::{Fleet, MeasuredOperator, side_by_side};

use crate::{
    audit::{Audit, Call},
    outage::Outage,
    report::Report,
};

const GROUP: &str = "fleet";
/// Keeps the periodic checks out of a measure.
const NO_CHECKS: &str = "--check-interval=24h";

type Section = (&'static str, fn(&mut Bench));

/// Each has a control plane of its own.
const SECTIONS: [Section; 12] = [
    ("single", |bench| bench.single()),
    ("first", |bench| bench.first_tokens()),
    ("revoke", |bench| bench.revoke_all()),
    ("fairness", |bench| bench.fairness()),
    ("teams", |bench| bench.shared_remote()),
    ("silence", |bench| bench.silent_watch()),
    ("inputs", |bench| bench.inputs()),
    ("exec", |bench| bench.exec()),
    ("pods", |bench| bench.pods()),
    ("large", |bench| bench.large()),
    ("remotes", |bench| bench.remotes()),
    ("fleet", |bench| bench.declared_fleet()),
];
/// This one mostly waits, so the others run meanwhile.
const OUTAGE: &str = "outage";

static SCALE: LazyLock<f64> =
    LazyLock::new(|| std::env::var("BENCH_SCALE").map_or(1.0, |scale| scale.parse().expect("a number")));

struct Bench<'a> {
    fleet: Fleet,
    audit: Audit,
    report: &'a mut Report,
}

/// What a batch of first tokens took.
struct Cost {
    seconds: f64,
    cpu_seconds: f64,
    calls: Vec<Call>,
}

fn main() {
    let all: Vec<&str> = SECTIONS.iter().map(|(name, _)| *name).chain([OUTAGE]).collect();
    let chosen = std::env::var("BENCH").unwrap_or_else(|_| all.join(","));
    let chosen: Vec<&str> = chosen.split(',').map(str::trim).collect();
    assert!(chosen.iter().all(|name| all.contains(name)), "BENCH takes some of {}", all.join(","));

    // Each connection to a remote cluster takes two files here.
    rlimit::increase_nofile_limit(u64::MAX).unwrap();
    let mut report = Report::start();
    let mut outage = chosen.contains(&OUTAGE).then(Outage::begin);
    for (_, section) in SECTIONS.iter().filter(|(name, _)| chosen.contains(name)) {
        let fleet = Fleet::start();
        section(&mut Bench { audit: Audit::follow(&fleet.plane), fleet, report: &mut report });
        outage
            .take_if(|outage| outage.is_long_enough())
            .into_iter()
            .for_each(|outage| outage.end(&mut report));
    }
    outage.into_iter().for_each(|outage| outage.end(&mut report));
    println!("\n{}", report.appendix);
    if chosen == all && *SCALE == 1.0 {
        std::fs::write(testbed::repository("docs/performance.svg"), report.chart()).unwrap();
    }
}

fn scaled(count: usize) -> usize {
    ((count as f64 * *SCALE) as usize).max(2)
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

impl Bench<'_> {
    fn start_operator(&mut self, flags: &[&str]) -> MeasuredOperator {
        let operator = self.fleet.start_operator(flags).await_watches();
        self.audit.until_quiet();
        operator
    }

    fn issue(&mut self, operator: &MeasuredOperator, group: &str, indices: Range<usize>) -> Cost {
        self.issue_while(operator, group, indices, |_| ()).0
    }

    /// The operator is paused while the rotations are applied, as the floor's are applied beforehand too.
    fn issue_while<T: Send>(
        &mut self,
        operator: &MeasuredOperator,
        group: &str,
        indices: Range<usize>,
        meanwhile: impl FnOnce(&Fleet) -> T + Send,
    ) -> (Cost, T) {
        let Self { fleet, audit, .. } = self;
        fleet.create_accounts(group, indices.clone());
        operator.0.signal("STOP");
        side_by_side(group, indices.clone(), |member| fleet.create_rotation(member, json!({})));
        audit.news();
        let (started_at, cpu_before) = (Utc::now(), operator.cpu_seconds());
        operator.0.signal("CONT");
        let in_group = format!("/namespaces/{group}-");
        let is_last_call = |call: &Call| call.is("patch", "/status") && call.uri.contains(&in_group);
        let ((mut calls, ended_at), result) = std::thread::scope(|scope| {
            let other = scope.spawn(|| meanwhile(fleet));
            (audit.until(indices.len(), is_last_call), other.join().unwrap())
        });
        calls.extend(audit.until_quiet());
        let cpu_seconds = operator.cpu_seconds() - cpu_before;
        (Cost { seconds: since(started_at, ended_at), cpu_seconds, calls }, result)
    }

    /// Takes rotations away without the operator, so that they weigh on no later measure.
    fn discard(&self, group: &str, indices: Range<usize>) {
        let fleet = &self.fleet;
        side_by_side(group, indices, |member| {
            fleet.admin().patch(&member.rotation(), &json!({"metadata": {"finalizers": null}})).ok();
            fleet.admin().delete(&member.rotation()).ok();
        });
    }
}
