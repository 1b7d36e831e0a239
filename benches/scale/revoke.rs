//! `revoke -A` on a thousand rotations, from the start of the command to the last deletion of a marker.

use std::time::Duration;

use chrono::Utc;
use testbed::fleet::is_true;

use crate::{Bench, GROUP, NO_CHECKS, audit::Call, baselines, count, report::Target::AtMost, scaled, since};

/// Bare deletes, and right after them the command.
struct Round {
    bare_seconds: f64,
    seconds: f64,
    early_mints: f64,
}

impl Round {
    fn ratio(&self) -> f64 {
        self.seconds / self.bare_seconds
    }
}

impl Bench<'_> {
    pub fn revoke_all(&mut self) {
        let total = scaled(1000);
        let operator = self.start_operator(&[NO_CHECKS]);
        self.issue(&operator, GROUP, 0..total);
        let rounds = [(); 3].map(|()| {
            let round = self.revoke_round(&[], total);
            self.await_replacements();
            round
        });
        self.add_median(&format!("revoke -A on {total}, times the bare deletes"), rounds, 10.0);

        drop(operator);
        let rounds = [true, true, false].map(|has_next| {
            let round = self.revoke_round(&["--direct"], total);
            if has_next {
                let _operator = self.fleet.start_operator(&[NO_CHECKS]);
                self.audit.until(total, |call| call.is("create", "/token"));
                self.await_replacements();
            }
            round
        });
        self.add_median("The same with --direct and no operator", rounds, 2.0);
    }

    fn revoke_round(&mut self, flags: &[&str], total: usize) -> Round {
        let bare_seconds = baselines::deletes(&self.fleet, GROUP, total);
        self.audit.news();
        let started_at = Utc::now();
        let args = [&["revoke", "-A", "--yes"], flags].concat();
        let _command = self.fleet.start_binary(&self.fleet.plane.server.url, &args);
        let (calls, ended_at) = self.audit.until(total, Call::is_marker_deletion);
        let early_mints = count(&calls, |call| call.is("create", "/token") && call.answered_at < ended_at);
        Round { seconds: since(started_at, ended_at), bare_seconds, early_mints }
    }

    fn await_replacements(&mut self) {
        let is_settled = |rotation: &_| is_true(rotation, "PreviousRevoked") && is_true(rotation, "Ready");
        testbed::within(Duration::from_secs(600), "every replacement and proof", || {
            self.audit.until_quiet();
            self.fleet.rotations().iter().all(is_settled).then_some(())
        });
    }

    fn add_median(&mut self, measure: &str, mut rounds: [Round; 3], most: f64) {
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
        self.report.add(measure, median.ratio(), AtMost(most), detail);
    }
}
