//! Measures failover: the time from a signal to the leader until the standby has listed the rotations.

use std::{
    process::Command,
    sync::mpsc,
    thread::sleep,
    time::{Duration, Instant},
};

use serde_json::json;
use testbed::{Action, ControlPlane, Identity, Process, Proxy, eventually, path};

const ROUNDS: u32 = 5;

fn main() {
    let plane = ControlPlane::start(&[]);
    plane
        .kubectl(&["apply", "-f", &testbed::repository("examples/quickstart.yaml").to_string_lossy()], "")
        .ok();
    plane.kubectl(&["-n", "ci", "create", "serviceaccount", "operator"], "").ok();
    plane.make_admin("ci", "operator");

    for (case, signal, is_stuck) in [
        ("SIGTERM", "TERM", false),
        ("SIGTERM during a call that hangs", "TERM", true),
        ("SIGKILL", "KILL", false),
    ] {
        let mut times: Vec<Duration> =
            (0..ROUNDS).map(|round| fail_over(&plane, signal, is_stuck, round)).collect();
        times.sort();
        println!("{case}: {times:.2?}");
    }
}

fn fail_over(plane: &ControlPlane, signal: &str, is_stuck: bool, round: u32) -> Duration {
    let name = format!("{signal}-{is_stuck}-{round}").to_lowercase();
    let (proxy, (hung, has_hung)) = (Proxy::start(&plane.server.anonymous), mpsc::channel());
    let leader = start(plane, &proxy.url, &name, "leader");
    eventually("a leader", || leader.log().contains("watching").then_some(()));
    let standby = start(plane, &plane.server.url, &name, "standby");
    eventually("a standby", || standby.log().contains("standing by").then_some(()));
    if is_stuck {
        proxy.set_rule(move |call| {
            if !call.is("GET", "-ledger") {
                return Action::Forward;
            }
            _ = hung.send(());
            Action::Hang
        });
        let request = json!({"metadata": {"annotations": {"tokenrotor.dev/finalize": name}}});
        plane
            .admin
            .patch(&path("tokenrotor.dev/v1alpha1", "ci", "tokenrotations", "deployer"), &request)
            .ok();
        eventually("a call to hang", || has_hung.try_recv().ok());
    }

    // Each round meets the renewals, and the standby's reads, at another point.
    sleep(Duration::from_millis(400) * round);
    let signalled_at = Instant::now();
    leader.signal(signal);
    while !standby.log().contains("watching") {
        assert!(signalled_at.elapsed() < Duration::from_secs(60), "no failover:\n{}", standby.log());
        sleep(Duration::from_millis(10));
    }
    signalled_at.elapsed()
}

fn start(plane: &ControlPlane, url: &str, lease: &str, role: &str) -> Process {
    // This program is <target>/examples/failover.
    let binary = std::env::current_exe().unwrap().ancestors().nth(2).unwrap().join("tokenrotor");
    let kubeconfig = plane.write_kubeconfig(role, url, Identity::Token(&plane.admin.mint("ci", "operator")));
    let mut command = Command::new(binary);
    command.args(["run", "--listen=127.0.0.1:0", "--leader-elect", "--lease-name", lease]);
    Process::start(command.env("KUBECONFIG", kubeconfig), &plane.file(&format!("{lease}-{role}.log")))
}
