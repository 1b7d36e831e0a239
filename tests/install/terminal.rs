//! What a person sees on a terminal of 80 columns.

use serde_json::json;
use testbed::run;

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
