//! What the largest inputs cost in memory.

use std::{
    io::Write,
    net::TcpStream,
    thread::sleep,
    time::{Duration, Instant},
};

use serde_json::{Value, json};
use testbed::fleet::{Member, mebibytes};

use crate::{Bench, GROUP, NO_CHECKS, audit::Call, report::Target::AtMost, scaled};

/// A quarter of the limit in the manifests.
const MOST_MEBIBYTES: f64 = 64.0;

impl Bench<'_> {
    pub fn inputs(&mut self) {
        self.unfinished_headers();
        self.large_ledger();
        self.large_rotations();

        let bomb = (1..5).fold("a0: &a0 [x,x,x,x,x,x,x,x,x]\n".to_owned(), |document, level| {
            document + &format!("a{level}: &a{level} [{}]\n", vec![format!("*a{}", level - 1); 9].join(","))
        }) + "---\n";
        self.large_file("alias bombs", &bomb.repeat(224_000 / bomb.len()));
        self.large_file("small maps", &"- {a: 1}\n".repeat(scaled(15_000_000) / 9));
    }

    fn unfinished_headers(&mut self) {
        let operator = self.start_operator(&[NO_CHECKS]);
        let (address, header) = (operator.address(), format!("GET / HTTP/1.1\r\nX: {}", "x".repeat(400_000)));
        let connect = |_| {
            let mut stream = TcpStream::connect(&address).unwrap();
            // The operator closes the connection once the header is past its limit.
            _ = stream.write_all(header.as_bytes());
            stream
        };
        let connections: Vec<TcpStream> = (0..scaled(800)).map(connect).collect();
        operator.scrape();
        let measure = format!("Peak memory with {} unfinished headers, MiB", connections.len());
        self.report.add(&measure, operator.mebibytes("VmHWM"), AtMost(MOST_MEBIBYTES), "");
    }

    fn large_ledger(&mut self) {
        let (operator, member) = (self.start_operator(&[NO_CHECKS]), Member::new(GROUP, 0));
        self.issue(&operator, GROUP, 0..1);
        let admin = self.fleet.admin();
        let stored = admin.secret_value(&member.namespace, &format!("{}-ledger", member.name), "ledger.json");
        let mut ledger: Value = stored.unwrap().parse().unwrap();
        ledger["unknown"] = json!(vec![json!({"a": 0}); 900_000 / 8]);
        admin
            .patch(&member.secret("ledger"), &json!({"stringData": {"ledger.json": ledger.to_string()}}))
            .ok();
        self.fleet.request(&member, "revoke");
        self.audit.until(1, Call::is_marker_deletion);
        self.audit.until_quiet();
        let measure = "Peak memory with 900 kB unknown in a ledger, MiB";
        self.report.add(
            measure,
            operator.mebibytes("VmHWM"),
            AtMost(MOST_MEBIBYTES),
            "its revoke was served",
        );
    }

    fn large_rotations(&mut self) {
        let count = scaled(40);
        let notes: Value = (0..20).map(|index| (format!("note-{index}"), "x".repeat(4000))).collect();
        let targets: Value =
            (0..16).map(|index| json!({"name": format!("t{index}"), "annotations": notes})).collect();
        self.fleet.create_accounts("large", 0..count);
        for index in 0..count {
            self.fleet.create_rotation(&Member::new("large", index), json!({"secrets": targets}));
        }
        self.audit.news();
        let operator = self.fleet.start_operator(&[NO_CHECKS]);
        self.audit.until(count, |call| call.is("patch", "/status") && call.uri.contains("/large-"));
        self.audit.until_quiet();
        let measure = format!("Peak memory with {count} rotations of 1.3 MB, MiB");
        self.report.add(&measure, operator.mebibytes("VmHWM"), AtMost(MOST_MEBIBYTES), "each is refused");
    }

    fn large_file(&mut self, what: &str, content: &str) {
        let file = self.fleet.plane.file("input.yaml");
        std::fs::write(&file, content).unwrap();
        let (started_at, mut peak) = (Instant::now(), 0.0);
        let mut command =
            self.fleet.start_binary(&self.fleet.plane.server.url, &["rbac", "-f", file.to_str().unwrap()]);
        while command.exit_status().is_none() {
            assert!(started_at.elapsed() < Duration::from_secs(120), "rbac -f does not end");
            peak = mebibytes(&command, "VmHWM").unwrap_or(peak);
            sleep(Duration::from_millis(1));
        }
        let detail = format!("it ends after {:.1} s", started_at.elapsed().as_secs_f64());
        self.report.add(
            &format!("Peak memory of rbac -f on {} kB of {what}, MiB", content.len() / 1000),
            peak,
            AtMost(256.0),
            detail,
        );
    }
}
