//! `make bench`: the release binary against a real control plane. docs/performance.md has the method.
//!
//! `BENCH_ROTATIONS=1000` stops before the large fleet, for a quick look.

mod audit;
mod baselines;
mod fleet;
mod report;

use std::{collections::BTreeMap, ops::Range, time::Duration};

use chrono::{DateTime, Utc};
use serde_json::{Value, json};

use crate::{
    audit::{Audit, Call},
    baselines::Baselines,
    fleet::{Fleet, Member, Operator, is_true, side_by_side},
    report::{
        Report,
        Target::{AtLeast, AtMost},
    },
};

const GROUP: &str = "fleet";
const BATCH: usize = 1000;

struct Bench {
    fleet: Fleet,
    audit: Audit,
    bare: Baselines,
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
    let bare = baselines::measure(&fleet, BATCH);
    let mut bench = Bench { audit: Audit::follow(&fleet.plane), fleet, bare, report: Report::start() };

    bench.one_rotation();
    bench.small_fleets();
    let first = bench.first_tokens();
    bench.at_rest();
    bench.revoke_all();
    if total > BATCH {
        bench.growth(&first, total);
        bench.restart(total);
        std::fs::write(testbed::repository("docs/performance.svg"), bench.report.chart()).unwrap();
    }
}

fn since(start: DateTime<Utc>, end: DateTime<Utc>) -> f64 {
    (end - start).as_seconds_f64()
}

fn count(calls: &[Call], is_counted: impl Fn(&Call) -> bool) -> f64 {
    calls.iter().filter(|call| is_counted(call)).count() as f64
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

    fn one_rotation(&mut self) {
        self.fleet.create_accounts("single", 0..201);
        let operator = self.start_operator(&["--check-interval=24h"]);
        let mut latencies: Vec<f64> = (1..=200)
            .map(|index| {
                let applied_at = Utc::now();
                self.fleet.create_rotation(&Member::new("single", index), json!({}));
                since(applied_at, self.audit.until(1, |call| call.is("patch", "/status")).1)
            })
            .collect();
        latencies.sort_by(f64::total_cmp);
        let millis = |sorted: &[f64]| {
            format!("{:.1} ms, 99th percentile {:.1} ms", sorted[100] * 1e3, sorted[197] * 1e3)
        };
        let detail =
            format!("median {}; the floor's {}", millis(&latencies), millis(&self.bare.floor_latencies));
        self.report.add(
            "Apply to Ready, times the floor",
            latencies[100] / self.bare.floor_latencies[100],
            AtMost(2.5),
            detail,
        );

        self.audit.until_quiet();
        self.fleet
            .create_rotation(&Member::new("single", 0), json!({"rotateEvery": "20s", "gracePeriod": "2s"}));
        let is_mint = |call: &Call| call.is("create", "/r0/token");
        let (mut calls, _) = self.audit.until(4, is_mint);
        calls.retain(|call| !call.is_shared());
        let mints: Vec<_> = calls.iter().filter(|call| is_mint(call)).map(|call| call.answered_at).collect();
        let cycle: Vec<_> =
            calls.into_iter().filter(|call| (mints[2]..mints[3]).contains(&call.answered_at)).collect();
        self.report.add(
            "Calls for a full cycle",
            cycle.len() as f64,
            AtMost(18.0),
            "from one mint to the next, Events included",
        );
        let deleted_at = cycle.iter().find(|call| call.verb == "delete").unwrap().answered_at;
        let proven_at = cycle.iter().rfind(|call| call.is("patch", "/status")).unwrap().answered_at;
        self.report.add(
            "Marker gone to Revoked, s",
            since(deleted_at, proven_at),
            AtMost(13.0),
            "12 s of it are the wait for the caches",
        );
        drop(operator);
        self.discard("single", 0..201);
    }

    fn small_fleets(&mut self) {
        let operator = self.start_operator(&[]);
        for (indices, most) in [(0..100, 25.0), (100..600, 40.0)] {
            let measure = format!("Peak memory with {} rotations, MiB", indices.end);
            self.issue(&operator, "small", indices);
            operator.scrape();
            self.report.add(&measure, operator.mebibytes("VmHWM"), AtMost(most), "");
        }
        drop(operator);
        self.discard("small", 0..600);
    }

    fn first_tokens(&mut self) -> Cost {
        let operator = self.start_operator(&["--check-interval=24h"]);
        let cost = self.issue(&operator, GROUP, 0..BATCH);
        assert!(self.fleet.rotations().iter().all(|rotation| is_true(rotation, "Ready")));
        let (rate, bare) = (BATCH as f64 / cost.seconds, &self.bare);
        let detail = format!(
            "{rate:.0}/s; the floor {:.0}/s; {:.0} times the script's {:.1}/s; the operator used {:.0}% of a core",
            bare.floor_per_second,
            rate / bare.script_per_second,
            bare.script_per_second,
            cost.cpu_seconds / cost.seconds * 100.0,
        );
        self.report.add(
            "First tokens for 1,000, share of the floor",
            rate / bare.floor_per_second,
            AtLeast(0.5),
            detail,
        );
        let shared = count(&cost.calls, Call::is_shared);
        let own = (cost.calls.len() as f64 - shared) / BATCH as f64;
        self.report.add(
            "Calls for a first issue",
            own,
            AtMost(10.0),
            format!("Events included; all 1,000 share {shared} more"),
        );
        cost
    }

    fn at_rest(&mut self) {
        let _operator = self.start_operator(&["--check-interval=20s"]);
        std::thread::sleep(Duration::from_secs(20));
        let calls = self.audit.news();
        let mut per_second: BTreeMap<i64, usize> = BTreeMap::new();
        calls.iter().for_each(|call| *per_second.entry(call.answered_at.timestamp()).or_default() += 1);
        let detail = format!(
            "the busiest second had {:.1} times the mean",
            *per_second.values().max().unwrap() as f64 * 20.0 / calls.len() as f64
        );
        self.report.add(
            "Calls at rest, per rotation and check interval",
            calls.len() as f64 / BATCH as f64,
            AtMost(3.0),
            detail,
        );
        self.report.add("Writes at rest", count(&calls, Call::is_write), AtMost(0.0), "");
    }

    fn revoke(&self, member: &Member, id: &str) {
        self.fleet
            .admin()
            .patch(&member.rotation(), &json!({"metadata": {"annotations": {"tokenrotor.dev/revoke": id}}}))
            .ok();
    }

    fn revoke_all(&mut self) {
        let operator = self.start_operator(&["--check-interval=24h"]);
        for (id, is_paused) in [("paused", true), ("running", false)] {
            if is_paused {
                operator.0.signal("STOP");
            }
            let mut started_at = Utc::now();
            side_by_side(GROUP, 0..BATCH, |member| self.revoke(member, id));
            let asking = since(started_at, Utc::now());
            if is_paused {
                started_at = Utc::now();
                operator.0.signal("CONT");
            }
            let (calls, ended_at) = self.audit.until(BATCH, |call| call.verb == "delete");
            let (seconds, bare) = (since(started_at, ended_at), self.bare.delete_seconds);
            let early_mints =
                count(&calls, |call| call.is("create", "/token") && call.answered_at < ended_at);
            let detail = format!(
                "{seconds:.1} s against {bare:.1} s; the requests took {asking:.1} s; mints meanwhile: {early_mints}"
            );
            let measure = if is_paused {
                "Revoke 1,000, times the bare deletes"
            } else {
                "The same, from the first request"
            };
            self.report.add(measure, seconds / bare, AtMost(4.0), detail);
            testbed::within(Duration::from_secs(600), "every proof", || {
                self.audit.until_quiet();
                self.fleet
                    .rotations()
                    .iter()
                    .all(|rotation| is_true(rotation, "PreviousRevoked") && is_true(rotation, "Ready"))
                    .then_some(())
            });
        }
    }

    fn growth(&mut self, first: &Cost, total: usize) {
        let operator = self.start_operator(&["--check-interval=24h"]);
        let batches =
            (BATCH..total).step_by(BATCH).map(|start| self.issue(&operator, GROUP, start..start + BATCH));
        let costs: Vec<(f64, f64)> = batches.map(|cost| (cost.seconds, cost.cpu_seconds)).collect();
        let mut add = |what: &str, first: f64, later: Vec<f64>| {
            let mean = (first + later.iter().sum::<f64>()) / (later.len() + 1) as f64;
            let detail = format!(
                "{first:.1} ms, then {mean:.1} ms; the last thousand {:.1} ms",
                later.last().unwrap()
            );
            self.report.add(
                &format!("{what} per rotation, 10,000 against 1,000"),
                mean / first,
                AtMost(1.3),
                detail,
            );
        };
        add("Time", first.seconds, costs.iter().map(|cost| cost.0).collect());
        add("CPU", first.cpu_seconds, costs.iter().map(|cost| cost.1).collect());
    }

    /// Ten real cycles of each rotation would take hours, so the histories are written directly.
    fn fill_histories(&mut self, total: usize) {
        let admin = self.fleet.admin();
        let sample = admin.get(&Member::new(GROUP, 0).rotation()).unwrap()["status"]["history"][0].take();
        let entry = |revision| {
            let mut entry = sample.clone();
            entry["revision"] = json!(revision);
            entry
        };
        let history: Vec<Value> = (11..=20).rev().map(entry).collect();
        side_by_side(GROUP, 0..total, |member| {
            let stored =
                admin.secret_value(&member.namespace, &format!("{}-ledger", member.name), "ledger.json");
            let mut ledger: Value = stored.unwrap().parse().unwrap();
            ledger["lastRevision"] = json!(20);
            ledger["retired"] = history.iter().map(|record| json!({"record": record})).collect();
            admin
                .patch(&member.secret("ledger"), &json!({"stringData": {"ledger.json": ledger.to_string()}}))
                .ok();
            admin.patch(&(member.rotation() + "/status"), &json!({"status": {"history": history}})).ok();
        });
        let operator = self.start_operator(&[]);
        operator.scrape();
        self.report.add(
            "Peak memory with 10,000 full histories, MiB",
            operator.mebibytes("VmHWM"),
            AtMost(150.0),
            "",
        );
    }

    fn restart(&mut self, total: usize) {
        self.fill_histories(total);
        let (admin, namespace) = (self.fleet.admin(), Member::new(GROUP, 0).namespace);
        let bulk = json!({"bulk": "x".repeat(100_000)});
        side_by_side("", 0..5000, |member| {
            admin
                .post(
                    &testbed::path("v1", &namespace, "secrets", ""),
                    &json!({"metadata": {"name": member.name}, "stringData": bulk}),
                )
                .ok();
        });

        // The first in the list's order, whose change the operator learns of last: by the watch.
        let victim = Member::new(GROUP, 0);
        self.audit.news();
        let operator = self.fleet.start_operator(&[]);
        self.audit.until(1, |call| call.is("list", "/tokenrotations"));
        let requested_at = Utc::now();
        self.revoke(&victim, "at a restart");
        let (mut calls, served_at) = self.audit.until(1, |call| call.verb == "delete");
        self.report.add(
            "A revoke at a restart with 10,000, s",
            since(requested_at, served_at),
            AtMost(10.0),
            "",
        );

        let operator = operator.await_watches();
        calls.extend(self.audit.until_quiet());
        let is_for_the_victim = |call: &Call| {
            call.uri.contains(&format!("/{namespace}/"))
                && (call.uri.contains("/r0") || call.uri.ends_with("/events"))
        };
        let reads =
            count(&calls, |call| call.verb == "get" && !call.is("get", "-ledger") && !call.is_shared());
        let detail = format!(
            "{:.1} reads of each rotation's ServiceAccount, markers and target",
            reads / total as f64
        );
        self.report.add(
            "Writes and mints at that restart",
            count(&calls, |call| call.is_write() && !is_for_the_victim(call)),
            AtMost(0.0),
            detail,
        );
        assert_eq!(operator.scrape().matches("tokenrotor_rotation_ready{").count(), total);
        self.report.add(
            "Its peak memory, beside 5,000 Secrets of 100 kB, MiB",
            operator.mebibytes("VmHWM"),
            AtMost(150.0),
            "",
        );
        drop(operator);

        let operator = self.start_operator(&["--namespace", &namespace]);
        self.report.add(
            "Peak memory with 100, beside those Secrets, MiB",
            operator.mebibytes("VmHWM"),
            AtMost(25.0),
            "",
        );
    }
}
