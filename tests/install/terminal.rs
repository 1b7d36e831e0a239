//! What a person sees and does on a terminal.

use std::{
    fs::{self, File},
    io::Write,
    path::PathBuf,
    process::{Child, Stdio},
};

use serde_json::json;
use testbed::{patiently, run};

use crate::lab::*;

fn on_a_terminal(lab: &Lab, words: &str) -> String {
    let mut terminal = lab.with_programs("script", lab.plane.admin_kubeconfig());
    terminal.env("SHELL", "sh").env("NO_COLOR", "1").env("TERM", "dumb");
    let command = format!("stty cols 80 rows 24; tokenrotor {words}");
    run(terminal.args(["--quiet", "--command", &command, "/dev/null"]), "").ok().replace('\r', "")
}

#[test]
fn only_a_command_to_copy_runs_over_the_edge_and_a_fix_comes_first() {
    let lab = Lab::new();
    let _operator = lab.start_operator();
    lab.apply(json!({})).ready_at(1);
    lab.create("v1", "ServiceAccount", "stranger", json!({}));
    lab.apply_named("stranger", json!({"serviceAccountName": "stranger"})).reports("Stalled", "NoConsent");

    let here = format!("-n {}", lab.namespace);
    for command in ["revoke deployer", "history -A", "history --wide", "status", "status deployer", "--help"]
    {
        let shown = on_a_terminal(&lab, &format!("{here} {command}"));
        let is_too_long = |line: &&str| line.chars().count() > 80 && !line.contains("kubectl -n ");
        assert!(shown.lines().count() > 2, "{shown}");
        assert_eq!(shown.lines().find(is_too_long), None, "{shown}");
    }
    let shown = on_a_terminal(&lab, &format!("{here} status stranger"));
    assert_says(&shown, &format!("kubectl {here} annotate --overwrite serviceaccount"));
    let shown = on_a_terminal(&lab, "status --context elsewhere");
    assert!(shown.starts_with("error: fix: pass --context"), "{shown}");
}

/// A shell on a terminal, at which a test types.
struct Keyboard {
    terminal: Child,
    screen: PathBuf,
    /// How much of the screen has been read.
    seen: usize,
}

impl Keyboard {
    fn at_a_shell(lab: &Lab) -> Self {
        let screen = lab.plane.file(&unique("screen"));
        let mut terminal = lab.with_programs("script", lab.plane.admin_kubeconfig());
        terminal.envs([("SHELL", "sh"), ("NO_COLOR", "1"), ("TERM", "dumb"), ("HISTFILE", "")]);
        terminal.args(["--quiet", "--command", "stty cols 200; PS1='outer> ' exec bash --norc", "/dev/null"]);
        let terminal = terminal.stdin(Stdio::piped()).stdout(File::create(&screen).unwrap()).spawn().unwrap();
        Self { terminal, screen, seen: 0 }
    }

    /// Types, and waits for each of `expected` in turn.
    #[track_caller]
    fn types(&mut self, keys: &str, expected: &[&str]) {
        self.terminal.stdin.as_ref().unwrap().write_all(keys.as_bytes()).unwrap();
        let screen = || fs::read_to_string(&self.screen).unwrap();
        for text in expected {
            assert!(patiently(|| screen()[self.seen..].contains(text)), "no {text:?} in:\n{}", screen());
            self.seen += screen()[self.seen..].find(text).unwrap() + text.len();
        }
    }
}

impl Drop for Keyboard {
    fn drop(&mut self) {
        _ = self.terminal.kill();
        _ = self.terminal.wait();
    }
}

#[test]
fn exec_leaves_the_terminal_and_job_control_to_its_command() {
    const CTRL_C: &str = "\x03";
    const CTRL_Z: &str = "\x1a";
    const BUSY: &str = "sh -c 'echo busy-$((1+1)); exec sleep 300'";
    let lab = Lab::new();
    let exec = format!("tokenrotor exec --service-account {}/{NAME}", lab.namespace);
    let mut user = Keyboard::at_a_shell(&lab);
    user.types("", &["outer> "]);

    user.types(&format!("PS1=in'ner> ' {exec} --no-wait bash --norc\n"), &["Running as", "inner> "]);
    user.types("kubectl auth whoami\n", &[&lab.username(), "inner> "]);
    user.types(&format!("{BUSY}\n"), &["busy-2"]);
    user.types(CTRL_Z, &["Stopped", "inner> "]);
    user.types("kill -9 %1; wait; suspend\n", &["Stopped", "outer> "]);
    user.types("fg\n", &["inner> "]);
    user.types("exit 7\n", &["has lost its marker", "outer> "]);
    user.types("echo status-$?\n", &["status-7"]);

    // `timeout` leaves the process group that gets the terminal's signals.
    user.types(&format!("{exec} --no-wait timeout 300 {BUSY}\n"), &["busy-2"]);
    user.types(CTRL_C, &["has lost its marker", "outer> "]);

    user.types(&format!("{exec} {BUSY}\n"), &["busy-2"]);
    user.types(CTRL_Z, &["Stopped", "outer> "]);
    user.types("bg; kill -INT %%; wait %%; echo status-$?\n", &["is dead", "status-130"]);

    user.types(&format!("for _ in 1 2; do {exec} {BUSY}; done\n"), &["busy-2"]);
    user.types(CTRL_C, &["is dead", "outer> "]);
    assert!(lab.secret_names().is_empty());
}
