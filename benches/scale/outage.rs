//! How soon a `revoke` is served when the operator has lost sight of the API server.

use std::{
    thread::sleep,
    time::{Duration, Instant},
};

use serde_json::json;
use testbed::{
    Proxy,
    fleet::{Fleet, MeasuredOperator, Member},
};

use crate::{
    Bench, GROUP, NO_CHECKS,
    audit::{Audit, Call},
    report::{Report, Target::AtMost},
    scaled, since,
};

/// An API server that is down, and two operators of a namespace each that wait for it.
pub struct Outage {
    fleet: Fleet,
    began_at: Instant,
    _operators: [MeasuredOperator; 2],
}

const ELECTED: &str = "elected";

impl Outage {
    pub fn begin() -> Self {
        let fleet = Fleet::start();
        let elected = ["--namespace=elected-0", "--leader-elect", "--lease-namespace=elected-0"];
        let alone = start_with_one_rotation(&fleet, &fleet.plane.server.url, GROUP, &["--namespace=fleet-0"]);
        let mut leader = start_with_one_rotation(&fleet, &fleet.plane.server.url, ELECTED, &elected);
        fleet.plane.server.stop();
        let began_at = Instant::now();
        // A leader exits when it cannot renew its Lease, and the kubelet starts it again.
        leader.0.wait();
        Self { _operators: [alone, fleet.start_operator(&elected)], fleet, began_at }
    }

    fn time_left(&self) -> Duration {
        Duration::from_secs(scaled(180) as u64).saturating_sub(self.began_at.elapsed())
    }

    pub fn is_long_enough(&self) -> bool {
        self.time_left().is_zero()
    }

    pub fn end(self, report: &mut Report) {
        sleep(self.time_left());
        let length = self.began_at.elapsed().as_secs();
        self.fleet.plane.server.resume();
        let requests = [(GROUP, "without an election"), (ELECTED, "with a leader that was restarted")]
            .map(|(group, how)| (Member::new(group, 0), how))
            .map(|(member, how)| (self.fleet.request(&member, "revoke"), member, how));
        let (calls, _) = Audit::follow(&self.fleet.plane).until(2, Call::is_marker_deletion);
        for (asked_at, member, how) in requests {
            let deletion = calls.iter().find(|call| call.is("delete", &member.secret("slot-a"))).unwrap();
            let (seconds, detail) =
                (since(asked_at, deletion.answered_at), format!("it was down for {length} s"));
            report.add(
                &format!("revoke at the API server's return, {how}, s"),
                seconds,
                AtMost(10.0),
                detail,
            );
        }
    }
}

impl Bench<'_> {
    pub fn silent_watch(&mut self) {
        let proxy = Proxy::start(&self.fleet.plane.server.anonymous);
        let flags = [NO_CHECKS, "--public-server", &self.fleet.plane.server.url];
        let _operator = start_with_one_rotation(&self.fleet, &proxy.url, GROUP, &flags);
        proxy.silence_connections();
        let asked_at = self.fleet.request(&Member::new(GROUP, 0), "revoke");
        let (_, gone_at) = self.audit.until(1, Call::is_marker_deletion);
        let detail = "the watch goes silent 2 s after an event, and the wait counts from that event";
        self.report.add(
            "revoke to marker gone, with a silent watch, s",
            since(asked_at, gone_at),
            AtMost(30.0),
            detail,
        );
    }
}

fn start_with_one_rotation(fleet: &Fleet, url: &str, group: &str, flags: &[&str]) -> MeasuredOperator {
    let member = Member::new(group, 0);
    fleet.create_accounts(group, 0..1);
    let operator = fleet.start_operator_at(url, flags).await_watches();
    fleet.create_rotation(&member, json!({}));
    let mut audit = Audit::follow(&fleet.plane);
    audit.until(1, |call| call.is("patch", &(member.rotation() + "/status")));
    audit.until_quiet();
    operator
}
