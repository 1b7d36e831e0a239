//! Ten thousand rotations.

use chrono::Utc;
use serde_json::{Value, json};
use testbed::fleet::{Member, PER_NAMESPACE, side_by_side};

use crate::{
    Bench, GROUP, NO_CHECKS,
    audit::Call,
    count,
    fairness::{BYSTANDERS, Waits},
    report::Target::AtMost,
    scaled, since,
};

impl Bench<'_> {
    pub fn large(&mut self) {
        let total = scaled(10_000);
        self.growth(total);
        self.fill_histories(total);
        self.add_large_secrets();
        self.restart(total);
    }

    fn growth(&mut self, total: usize) {
        let operator = self.start_operator(&[NO_CHECKS]);
        let few = scaled(1000);
        let first = self.issue(&operator, BYSTANDERS, 0..few);
        let (all, waits) = self.issue_while(&operator, GROUP, 0..total, Waits::measure);
        waits.add_to(self.report, &format!("{total} first issues"));
        for (what, first, all) in
            [("Time", first.seconds, all.seconds), ("CPU", first.cpu_seconds, all.cpu_seconds)]
        {
            let (first, all) = (first / few as f64 * 1e3, all / total as f64 * 1e3);
            let detail = format!("{first:.1} ms, then {all:.1} ms");
            self.report.add(
                &format!("{what} per rotation, {total} against {few}"),
                all / first,
                AtMost(1.3),
                detail,
            );
        }
    }

    /// Ten real cycles of each rotation would take hours, so the histories are written directly.
    fn fill_histories(&mut self, total: usize) {
        let admin = self.fleet.admin();
        let sample =
            admin.get(&Member::new(BYSTANDERS, 0).rotation()).unwrap()["status"]["history"][0].take();
        let entry = |revision| {
            let mut entry = sample.clone();
            (entry["revision"], entry["outcome"]) = (json!(revision), json!("Revoked"));
            (entry["rejectedAt"], entry["probes"]) = (entry["markerDeletedAt"].clone(), json!(1));
            entry
        };
        let history: Vec<Value> = (11..=20).rev().map(entry).collect();
        let message = format!(
            "revision 20 was rejected at {at}; its marker was deleted at {at}",
            at = history[0]["rejectedAt"].as_str().unwrap()
        );
        let condition = json!({
            "type": "PreviousRevoked", "status": "True", "reason": "Revoked", "message": message,
            "observedGeneration": 1, "lastTransitionTime": history[0]["rejectedAt"],
        });
        let status = json!([
            {"op": "add", "path": "/status/history", "value": history},
            {"op": "add", "path": "/status/conditions/-", "value": condition},
        ]);
        side_by_side(GROUP, 0..total, |member| {
            let stored =
                admin.secret_value(&member.namespace, &format!("{}-ledger", member.name), "ledger.json");
            let mut ledger: Value = stored.unwrap().parse().unwrap();
            ledger["lastRevision"] = json!(20);
            ledger["retired"] = history.iter().map(|record| json!({"record": record})).collect();
            admin
                .patch(&member.secret("ledger"), &json!({"stringData": {"ledger.json": ledger.to_string()}}))
                .ok();
            admin
                .call("PATCH", &(member.rotation() + "/status"), "application/json-patch+json", &status)
                .ok();
        });
        self.discard(BYSTANDERS, 0..scaled(1000));
    }

    fn add_large_secrets(&self) {
        let secrets = testbed::path("v1", &Member::new(GROUP, 0).namespace, "secrets", "");
        let (admin, bulk) = (self.fleet.admin(), json!({"bulk": "x".repeat(100_000)}));
        side_by_side("", 0..scaled(5000), |member| {
            admin.post(&secrets, &json!({"metadata": {"name": member.name}, "stringData": bulk})).ok();
        });
    }

    fn restart(&mut self, total: usize) {
        // The two worst cases: one on the list's last page, and one whose page has just gone by.
        let [last, first] = [total - 1, 0].map(|index| Member::new(GROUP, index));
        self.audit.news();
        self.fleet.request(&last, "revoke");
        let started_at = Utc::now();
        let operator = self.fleet.start_operator(&[NO_CHECKS]);
        let (mut calls, _) = self.audit.until(1, |call| call.is("list", "/tokenrotations"));
        self.fleet.request(&first, "revoke");
        let (later, served_at) =
            self.audit.until(2 - count(&calls, Call::is_marker_deletion) as usize, Call::is_marker_deletion);
        calls.extend(later);

        let operator = operator.await_watches();
        calls.extend(self.audit.until_quiet());
        let last_page =
            calls.iter().rfind(|call| call.is("list", "/tokenrotations") && call.uri.contains("limit=100"));
        let list_seconds = since(started_at, last_page.unwrap().answered_at);
        let detail = format!("from the start of the process; its list took {list_seconds:.1} s");
        let measure = format!("A revoke at a restart with {total}, s");
        self.report.add(&measure, since(started_at, served_at), AtMost(10.0), detail);

        let is_for_a_victim = |call: &Call| {
            [&first, &last].iter().any(|Member { namespace, name }| {
                call.uri.contains(&format!("/{namespace}/"))
                    && (call.uri.contains(&format!("/{name}")) || call.path().ends_with("/events"))
            })
        };
        let reads = count(&calls, |call| call.verb == "get" && !call.is_shared()) / total as f64;
        let writes = Vec::from_iter(calls.iter().filter(|call| call.is_write() && !is_for_a_victim(call)));
        let first_writes: String =
            writes.iter().take(5).map(|call| format!("; {} {}", call.verb, call.path())).collect();
        self.report.add(
            "Writes and mints at that restart",
            writes.len() as f64,
            AtMost(0.0),
            format!("{reads:.1} reads per rotation{first_writes}"),
        );
        assert_eq!(operator.scrape().matches("tokenrotor_rotation_ready{").count(), total);
        let detail = format!("beside {} Secrets of 100 kB", scaled(5000));
        let measure = format!("Peak memory with {total} full histories, MiB");
        self.report.add(&measure, operator.mebibytes("VmHWM"), AtMost(128.0), detail);
        drop(operator);

        for (namespaces, most) in [(1, 25.0), (6, 40.0)] {
            let names: Vec<_> = (0..namespaces).map(|index| format!("{GROUP}-{index}")).collect();
            let operator = self.fleet.start_operator(&[NO_CHECKS, "--namespace", &names.join(",")]);
            let served = total.min(namespaces * PER_NAMESPACE);
            testbed::eventually("every namespace to be listed", || {
                (operator.scrape().matches("tokenrotor_rotation_ready{").count() == served).then_some(())
            });
            self.audit.until_quiet();
            let measure = format!("Peak memory with {served} of those, MiB");
            self.report.add(&measure, operator.mebibytes("VmHWM"), AtMost(most), "");
        }
    }
}
