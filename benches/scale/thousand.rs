//! Up to a thousand rotations at once.

use std::{collections::BTreeMap, time::Duration};

use chrono::Utc;

use crate::{
    BATCH, Bench, Cost, GROUP, NO_CHECKS,
    audit::Call,
    baselines, count,
    fleet::{Operator, is_true, side_by_side},
    report::Target::{AtLeast, AtMost},
    since,
};

/// A thousand first tokens by the bare calls, and right after them a thousand by the operator.
struct Round {
    floor_seconds: f64,
    cost: Cost,
}

impl Round {
    fn share(&self) -> f64 {
        self.floor_seconds / self.cost.seconds
    }
}

/// A thousand bare deletes, and right after them a thousand `revoke` requests.
struct Revocation {
    bare_seconds: f64,
    asking_seconds: f64,
    /// Until the last marker is gone.
    seconds: f64,
    early_mints: f64,
}

impl Revocation {
    fn ratio(&self) -> f64 {
        self.seconds / self.bare_seconds
    }
}

impl Bench {
    pub fn small_fleets(&mut self) {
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

    /// Returns the median of three rounds.
    pub fn first_tokens(&mut self) -> Cost {
        let script = baselines::script_per_second(&self.fleet);
        let mut rounds = ["first", "second", GROUP].map(|group| self.round(group));
        rounds.sort_by(|one, other| one.share().total_cmp(&other.share()));
        let [worst, median, best] = rounds;

        let (cost, rate) = (&median.cost, BATCH as f64 / median.cost.seconds);
        let detail = format!(
            "{rate:.0}/s; the floor {:.0}/s; {:.0} times the script's {script:.1}/s; {:.0}% of a core; \
             the other rounds {:.2} and {:.2}",
            BATCH as f64 / median.floor_seconds,
            rate / script,
            cost.cpu_seconds / cost.seconds * 100.0,
            worst.share(),
            best.share(),
        );
        self.report.add("First tokens for 1,000, share of the floor", median.share(), AtLeast(0.5), detail);

        let shared = count(&cost.calls, Call::is_shared);
        // Even at a check interval of a day, one rotation in a thousand may have its first: three calls.
        let checks = count(&cost.calls, |call| call.is("get", "-ledger")) * 3.0;
        let own = cost.calls.len() as f64 - shared - checks;
        self.report.add(
            "Calls for a first issue",
            own / BATCH as f64,
            AtMost(10.0),
            format!("Events included; all 1,000 share {shared} more"),
        );
        median.cost
    }

    fn round(&mut self, group: &str) -> Round {
        let floor_seconds = baselines::batch(&self.fleet, &format!("bare-{group}"), BATCH);
        let operator = self.start_operator(&[NO_CHECKS]);
        let cost = self.issue(&operator, group, 0..BATCH);
        assert!(self.fleet.rotations().iter().all(|rotation| is_true(rotation, "Ready")));
        drop(operator);
        if group != GROUP {
            self.discard(group, 0..BATCH);
        }
        Round { floor_seconds, cost }
    }

    pub fn at_rest(&mut self) {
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

    pub fn revoke_all(&mut self) {
        let operator = self.start_operator(&[NO_CHECKS]);
        let mut rounds = ["first", "second", "third"].map(|id| self.revoke_round(id, Some(&operator)));
        rounds.sort_by(|one, other| one.ratio().total_cmp(&other.ratio()));
        let [best, median, worst] = rounds;
        let detail = format!(
            "{:.1} s against {:.1} s; mints meanwhile: {}; the other rounds {:.2} and {:.2}",
            median.seconds,
            median.bare_seconds,
            median.early_mints,
            best.ratio(),
            worst.ratio()
        );
        self.report.add("Revoke 1,000, times the bare deletes", median.ratio(), AtMost(4.0), detail);

        let running = self.revoke_round("running", None);
        let detail = format!(
            "{:.1} s against {:.1} s; the requests alone, with the operator paused, take {:.1} s",
            running.seconds, running.bare_seconds, median.asking_seconds
        );
        self.report.add("The same, from the first request", running.ratio(), AtMost(4.0), detail);
    }

    /// With an operator to pause, the clock starts when all the requests are in place.
    fn revoke_round(&mut self, id: &str, paused: Option<&Operator>) -> Revocation {
        let bare_seconds = baselines::deletes(&self.fleet, GROUP, BATCH);
        paused.inspect(|operator| operator.0.signal("STOP"));
        let mut started_at = Utc::now();
        side_by_side(GROUP, 0..BATCH, |member| self.revoke(member, id));
        let asking_seconds = since(started_at, Utc::now());
        if let Some(operator) = paused {
            started_at = Utc::now();
            operator.0.signal("CONT");
        }
        let (calls, ended_at) = self.audit.until(BATCH, |call| call.verb == "delete");
        let early_mints = count(&calls, |call| call.is("create", "/token") && call.answered_at < ended_at);

        let is_settled = |rotation: &_| is_true(rotation, "PreviousRevoked") && is_true(rotation, "Ready");
        testbed::within(Duration::from_secs(600), "every proof", || {
            self.audit.until_quiet();
            self.fleet.rotations().iter().all(is_settled).then_some(())
        });
        Revocation { seconds: since(started_at, ended_at), bare_seconds, asking_seconds, early_mints }
    }
}
