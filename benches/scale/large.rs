//! Ten thousand rotations.

use std::collections::BTreeSet;

use chrono::Utc;
use serde_json::{Value, json};

use crate::{
    BATCH, Bench, Cost, GROUP, NO_CHECKS,
    audit::Call,
    count,
    fleet::{Member, side_by_side},
    report::Target::AtMost,
    since,
};

impl Bench {
    pub fn growth(&mut self, first: &Cost, total: usize) {
        let operator = self.start_operator(&[NO_CHECKS]);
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
    pub fn full_histories(&mut self, total: usize) {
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

    pub fn restart(&mut self, total: usize) {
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

        // The two worst cases: one on the list's last page, and one whose page has just gone by.
        let [last, first] = [total - 1, 0].map(|index| Member::new(GROUP, index));
        self.audit.news();
        self.revoke(&last, "before a restart");
        let started_at = Utc::now();
        let operator = self.fleet.start_operator(&[]);
        self.audit.until(1, |call| call.is("list", "/tokenrotations"));
        self.revoke(&first, "during a restart");
        let (mut calls, served_at) = self.audit.until(2, |call| call.verb == "delete");

        let operator = operator.await_watches();
        calls.extend(self.audit.until_quiet());
        let last_page = calls.iter().rfind(|call| call.is("list", "/tokenrotations")).unwrap();
        self.report.add(
            "A revoke at a restart with 10,000, s",
            since(started_at, served_at),
            AtMost(10.0),
            format!(
                "from the start of the process; its list took {:.1} s",
                since(started_at, last_page.answered_at)
            ),
        );
        let is_for_a_victim = |call: &Call| {
            [&first, &last].iter().any(|Member { namespace, name }| {
                call.uri.contains(&format!("/{namespace}/"))
                    && (call.uri.contains(&format!("/{name}")) || call.uri.ends_with("/events"))
            })
        };
        let reads =
            count(&calls, |call| call.verb == "get" && !call.is("get", "-ledger") && !call.is_shared());
        let detail = format!(
            "{:.1} reads of each rotation's ServiceAccount, markers and target",
            reads / total as f64
        );
        self.report.add(
            "Writes and mints at that restart",
            count(&calls, |call| call.is_write() && !is_for_a_victim(call)),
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

        for (rotations, most) in [(100, 25.0), (600, 40.0)] {
            let namespaces: BTreeSet<_> =
                (0..rotations).map(|index| Member::new(GROUP, index).namespace).collect();
            let operator = self.start_operator(&["--namespace", &Vec::from_iter(namespaces).join(",")]);
            operator.scrape();
            let measure = format!("Peak memory with {rotations}, beside those Secrets, MiB");
            self.report.add(&measure, operator.mebibytes("VmHWM"), AtMost(most), "");
        }
    }
}
