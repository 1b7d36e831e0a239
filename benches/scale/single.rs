//! One rotation at a time.

use chrono::Utc;
use serde_json::json;
use testbed::fleet::Member;

use crate::{Bench, NO_CHECKS, audit::Call, baselines, percentile, report::Target::AtMost, scaled, since};

impl Bench<'_> {
    pub fn single(&mut self) {
        baselines::batch(&self.fleet, "warm-up", scaled(300));
        self.report.appendix = self.latency();
        self.full_cycle();
    }

    /// The floor and the operator take turns, so that both meet the same machine. Returns the profile.
    fn latency(&mut self) -> String {
        let samples = scaled(200);
        self.fleet.create_accounts("single", 0..samples);
        baselines::prepare(&self.fleet, "alone", samples);
        let operator = self.start_operator(&[NO_CHECKS, "--namespace=single-0,single-1"]);
        let (mut floor, mut ours, mut issues) = (Vec::new(), Vec::new(), Vec::new());
        let is_event = |call: &Call| call.is("create", "/events");
        for index in 0..samples {
            floor.push(baselines::one(&self.fleet, &Member::new("alone", index)));
            let applied_at = Utc::now();
            self.fleet.create_rotation(&Member::new("single", index), json!({}));
            let (mut calls, _) = self.audit.until(2, |call| is_event(call) || call.is("patch", "/status"));
            calls.retain(|call| !call.is_shared() && !is_event(call));
            let ready = calls.iter().find(|call| call.is("patch", "/status")).unwrap();
            ours.push(since(applied_at, ready.answered_at));
            issues.push(calls);
        }
        let millis = |seconds: &[f64]| {
            let [median, tail] = [50, 99].map(|percent| percentile(seconds, percent) * 1e3);
            format!("{median:.1} ms, 99th percentile {tail:.1} ms")
        };
        self.report.add(
            "Apply to Ready, times the floor",
            percentile(&ours, 50) / percentile(&floor, 50),
            AtMost(2.5),
            format!("median {}; the floor's {}", millis(&ours), millis(&floor)),
        );
        drop(operator);
        self.discard("single", 0..samples);
        self.discard("alone", 0..samples);
        profile(&issues)
    }

    fn full_cycle(&mut self) {
        self.fleet.create_accounts("cycle", 0..1);
        let _operator = self.start_operator(&[NO_CHECKS]);
        self.fleet
            .create_rotation(&Member::new("cycle", 0), json!({"rotateEvery": "20s", "gracePeriod": "2s"}));
        let is_mint = |call: &Call| call.is("create", "/r0/token");
        let (mut calls, _) = self.audit.until(3, is_mint);
        calls.retain(|call| !call.is_shared());
        let mints: Vec<_> = calls.iter().filter(|call| is_mint(call)).map(|call| call.answered_at).collect();
        let cycle: Vec<_> =
            calls.into_iter().filter(|call| (mints[1]..mints[2]).contains(&call.answered_at)).collect();
        self.report.add(
            "Calls for a full cycle",
            cycle.len() as f64,
            AtMost(24.0),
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
    }
}

/// The server's median time for each call that a first token waits for, in their order.
fn profile(issues: &[Vec<Call>]) -> String {
    let shortest = issues.iter().min_by_key(|calls| calls.len()).unwrap();
    let row = |(index, call): (usize, &Call)| {
        let alike = issues.iter().filter(|calls| calls.len() == shortest.len());
        let seconds: Vec<f64> =
            alike.map(|calls| since(calls[index].received_at, calls[index].answered_at)).collect();
        format!("| {} {} | {:.1} |\n", call.verb, call.path(), percentile(&seconds, 50) * 1e3)
    };
    "| Call | ms |\n|---|---|\n".to_owned() + &shortest.iter().enumerate().map(row).collect::<String>()
}
