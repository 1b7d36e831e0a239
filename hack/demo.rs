//! `make demo`, `make demo-fleet` and `make dev`: the real operator against a throwaway control plane.

mod demo_fleet;

use std::{path::PathBuf, process::Command, time::Instant};

use serde_json::{Value, json};
use testbed::{ControlPlane, Process, eventually, path, repository};

struct Demo {
    plane: ControlPlane,
    started_at: Instant,
}

fn main() {
    let started_at = Instant::now();
    println!("Starting etcd and kube-apiserver on loopback...");
    let demo = Demo { plane: ControlPlane::start(&[]), started_at };

    let binary = binary();
    let log = demo.plane.file("operator.log");
    let mut operator = Process::start(
        Command::new(&binary)
            .args(["run", "--listen=127.0.0.1:0", "--public-server", &demo.plane.server.url])
            .env("KUBECONFIG", demo.plane.admin_kubeconfig()),
        &log,
    );
    demo.say(format!("Kubernetes 1.{} is up, with the CRD and the operator", ControlPlane::minor_version()));

    if std::env::args().any(|argument| argument == "--stay") {
        demo.plane.kubectl(&["create", "namespace", "tokenrotor-system"], "").ok();
        // This operator is an admin, and `tokenrotor preflight` asks about the installed one's name.
        demo.plane.make_admin("tokenrotor-system", "tokenrotor");
        println!("\n  export KUBECONFIG={}", demo.plane.admin_kubeconfig().display());
        println!("  export PATH={}:{}:$PATH", binary.parent().unwrap().display(), demo.programs());
        println!("  kubectl apply -f examples/quickstart.yaml");
        println!("\nThe operator logs to {}. Ctrl-C stops and removes everything.", log.display());
        loop {
            operator.assert_running();
            std::thread::sleep(std::time::Duration::from_secs(1));
        }
    }
    if std::env::args().any(|argument| argument == "--fleet") {
        demo_fleet::tell_the_story(&demo);
    } else {
        demo.tell_the_story();
    }
}

/// This program is <target>/examples/demo.
fn binary() -> PathBuf {
    std::env::current_exe().unwrap().ancestors().nth(2).unwrap().join("tokenrotor")
}

impl Demo {
    fn tell_the_story(&self) {
        self.kubectl(&["apply", "-f", "examples/quickstart.yaml"]);
        self.await_status("the first token", |status| status["current"]["revision"] == 1);
        let first = self.delivered_token();
        self.say("revision 1 is in the Secret ci/deployer-token");
        self.expect(&[(1, &first, 200)]);

        self.kubectl(&["-n", "ci", "annotate", "trot", "deployer", "tokenrotor.dev/rotate=now"]);
        let status =
            self.await_status("the grace period", |status| status["previous"]["graceEndsAt"].is_string());
        let second = self.delivered_token();
        self.say(format!(
            "revision 2 is delivered; revision 1 is in grace until {}",
            text(&status["previous"]["graceEndsAt"])
        ));
        self.expect(&[(1, &first, 200), (2, &second, 200)]);

        let marker = format!("deployer-slot-{}", text(&status["previous"]["slot"]));
        eventually("the marker to go", || {
            self.plane.admin.get(&path("v1", "ci", "secrets", &marker)).is_none().then_some(())
        });
        let deleted_at = Instant::now();
        self.say(format!("grace is over: the marker ci/{marker} is deleted"));
        eventually("the old token to be refused", || (self.knock(&first) == 401).then_some(()));
        self.say(format!(
            "the server's cache let revision 1 go {:.1} s later",
            deleted_at.elapsed().as_secs_f32()
        ));
        self.expect(&[(1, &first, 401), (2, &second, 200)]);

        let status = self.await_status("the proof", |status| status["history"][0]["outcome"] == "Revoked");
        self.say("the operator has seen it rejected too, and keeps the evidence in status.history:");
        for field in ["revision", "credentialID", "cause", "markerDeletedAt", "rejectedAt", "outcome"] {
            println!("          {field}: {}", text(&status["history"][0][field]));
        }
        self.kubectl(&["-n", "ci", "get", "trot"]);
    }

    fn say(&self, news: impl std::fmt::Display) {
        println!("{:5.1} s  {news}", self.started_at.elapsed().as_secs_f32());
    }

    fn kubectl(&self, args: &[&str]) {
        println!("\n$ kubectl {}", args.join(" "));
        print!(
            "{}",
            testbed::run(self.plane.kubectl_command().current_dir(repository("")).args(args), "").ok()
        );
    }

    fn programs(&self) -> String {
        std::path::Path::new(self.plane.kubectl_command().get_program())
            .parent()
            .unwrap()
            .display()
            .to_string()
    }

    fn await_status(&self, what: &str, is_reached: impl Fn(&Value) -> bool) -> Value {
        let rotation = path("tokenrotor.dev/v1alpha1", "ci", "tokenrotations", "deployer");
        eventually(what, || {
            Some(self.plane.admin.get(&rotation)?.get("status").cloned().unwrap_or(json!({})))
                .filter(&is_reached)
        })
    }

    fn delivered_token(&self) -> String {
        self.plane.admin.secret_value("ci", "deployer-token", "token").expect("a token in the target")
    }

    fn knock(&self, token: &str) -> u16 {
        self.plane.server.anonymous.bearer(token).knock()
    }

    fn expect(&self, answers: &[(u32, &str, u16)]) {
        expect(&self.plane, "/api", answers);
    }
}

/// Each answer is a revision, its token, and the HTTP status that the token must get.
fn expect(plane: &ControlPlane, what: &str, answers: &[(u32, &str, u16)]) {
    for &(revision, token, expected) in answers {
        let status = http::StatusCode::from_u16(plane.server.anonymous.bearer(token).knock()).unwrap();
        println!("          GET {what} with revision {revision}: {status}");
        assert_eq!(status, expected, "the answer to revision {revision}");
    }
}

fn text(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}
