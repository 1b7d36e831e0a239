//! A thousand first tokens, and then the same rotations at rest.

use std::{collections::BTreeMap, time::Duration};
use testbed::fleet::is_true;

use crate::{
    Bench, Cost, GROUP, NO_CHECKS,
    audit::Call,
    baselines, count,
    report::Target::{AtLeast, AtMost},
    scaled,
};

/// First tokens by the bare calls, and right after them as many by the operator.
struct Round {
    floor_seconds: f64,
    cost: Cost,
}

impl Round {
    fn share(&self) -> f64 {
        self.floor_seconds / self.cost.seconds
    }
}

impl Bench<'_> {
    pub fn first_tokens(&mut self) {
        let total = scaled(1000);
        self.small_fleets();
        let script = baselines::script_per_second(&self.fleet);
        let mut rounds = ["first", "second", GROUP].map(|group| self.round(group, total));
        rounds.sort_by(|one, other| one.share().total_cmp(&other.share()));
        let [worst, median, best] = rounds;

        let (cost, rate) = (&median.cost, total as f64 / median.cost.seconds);
        let detail = format!(
            "{rate:.0}/s; the floor {:.0}/s; {:.0} times the script's {script:.1}/s; {:.0}% of a core; \
             the other rounds {:.2} and {:.2}",
            total as f64 / median.floor_seconds,
            rate / script,
            cost.cpu_seconds / cost.seconds * 100.0,
            worst.share(),
            best.share(),
        );
        self.report.add(
            &format!("First tokens for {total}, share of the floor"),
            median.share(),
            AtLeast(0.4),
            detail,
        );

        let shared = count(&cost.calls, Call::is_shared);
        // Even at a check interval of a day, one rotation in a thousand may have its first: three calls.
        let checks = count(&cost.calls, |call| call.is("get", "-ledger")) * 3.0;
        let own = cost.calls.len() as f64 - shared - checks;
        let detail = format!("Events included; all share {shared} more");
        self.report.add("Calls for a first issue", own / total as f64, AtMost(13.0), detail);
        self.at_rest(total);
    }

    fn small_fleets(&mut self) {
        let operator = self.start_operator(&[NO_CHECKS]);
        for (indices, most) in [(0..scaled(100), 25.0), (scaled(100)..scaled(600), 40.0)] {
            let measure = format!("Peak memory with {} rotations, MiB", indices.end);
            self.issue(&operator, "small", indices);
            operator.scrape();
            self.report.add(&measure, operator.mebibytes("VmHWM"), AtMost(most), "");
        }
        drop(operator);
        self.discard("small", 0..scaled(600));
    }

    fn round(&mut self, group: &str, total: usize) -> Round {
        let floor_seconds = baselines::batch(&self.fleet, &format!("bare-{group}"), total);
        let operator = self.start_operator(&[NO_CHECKS]);
        let cost = self.issue(&operator, group, 0..total);
        assert!(self.fleet.rotations().iter().all(|rotation| is_true(rotation, "Ready")));
        drop(operator);
        if group != GROUP {
            self.discard(group, 0..total);
        }
        Round { floor_seconds, cost }
    }

    /// Over four check intervals, since every fourth check reads more than the others.
    fn at_rest(&mut self, total: usize) {
        let interval = scaled(12) as u64;
        let _operator =
            self.fleet.start_operator(&[&format!("--check-interval={interval}s")]).await_watches();
        std::thread::sleep(Duration::from_secs(interval));
        self.audit.news();
        std::thread::sleep(Duration::from_secs(4 * interval));
        let mut calls = self.audit.news();
        calls.retain(|call| !call.is_shared());
        let mut per_second: BTreeMap<i64, usize> = BTreeMap::new();
        calls.iter().for_each(|call| *per_second.entry(call.answered_at.timestamp()).or_default() += 1);
        let busiest = *per_second.values().max().unwrap() as f64 * (4 * interval) as f64 / calls.len() as f64;
        self.report.add(
            "Calls at rest, per rotation and check interval",
            calls.len() as f64 / (4 * total) as f64,
            AtMost(4.0),
            format!("the busiest second had {busiest:.1} times the mean"),
        );
        self.report.add("Writes at rest", count(&calls, Call::is_write), AtMost(0.0), "");
    }
}
