//! What programs read: the commands' JSON, the log's records and the metrics. Each version's operator and
//! commands go through the same session, and what they print is compared.

use std::{sync::LazyLock, thread};

use serde_json::{Value, json};
use testbed::{Identity, eventually, run};

use crate::{
    help,
    lab::*,
    scrape::Endpoints,
    version::{Parts, Version, assert_nothing_is_gone, key_paths},
};

/// Labels whose values depend on the run. Any other label's values are part of the interface.
const VARYING_LABELS: [&str; 7] =
    ["code", "le", "lease", "method", "rotation", "rotation_namespace", "version"];

#[test]
fn every_key_of_the_json_output_is_still_there() {
    let keys = &printed_by(Version::Released).json_keys;
    for part in help::command_line(Version::Released) {
        if let Some(command) = part.strip_suffix(" --output=json") {
            let start = format!("{command}: ");
            assert!(keys.iter().any(|key| key.starts_with(&start)), "the session does not run {command}");
        }
    }
    assert_nothing_is_gone(
        |version| printed_by(version).json_keys.clone(),
        &["tokenrotor revoke: [].proof[].rejectedAt", "tokenrotor history: [].lastAcceptedAt"],
    );
}

#[test]
fn every_field_of_the_logs_records_is_still_there() {
    assert_nothing_is_gone(
        |version| printed_by(version).log_fields.clone(),
        &["issued.credential_id", "rolled_back.revision", "retired.last_accepted_at"],
    );
}

#[test]
fn every_metric_and_label_is_still_there() {
    assert_nothing_is_gone(
        |version| printed_by(version).metrics.clone(),
        &[
            "tokenrotor_rotation_ready gauge",
            "tokenrotor_api_requests_total{code}",
            r#"tokenrotor_retirements_total{outcome="Revoked"}"#,
            "tokenrotor_admission_policy_state{state}",
        ],
    );
}

struct Printed {
    json_keys: Parts,
    log_fields: Parts,
    metrics: Parts,
}

fn printed_by(version: Version) -> &'static Printed {
    static BOTH: LazyLock<[Printed; 2]> = LazyLock::new(|| {
        [Version::Released, Version::Today]
            .map(|version| thread::spawn(move || run_session(version)))
            .map(|session| session.join().unwrap())
    });
    &BOTH[version as usize]
}

/// Runs one version's commands, and notes the keys that they print.
struct Commands<'a> {
    version: Version,
    lab: &'a Lab<'a>,
    keys: Parts,
}

impl Commands<'_> {
    /// `words` are separated by spaces.
    #[track_caller]
    fn run(&mut self, words: &str, stdin: &str) {
        let mut command = self.version.binary();
        command.env("KUBECONFIG", self.lab.plane.admin_kubeconfig()).args(["-n", &self.lab.namespace]);
        let printed: Value = run(command.args(words.split(' ')), stdin).ok().parse().unwrap();
        let name = format!("tokenrotor {}: ", words.split(' ').next().unwrap());
        // Other code prints for `revoke --direct` than for `revoke`.
        let form = if words.contains("--direct") { "--direct " } else { "" };
        self.keys.extend(key_paths(&(name + form), &printed));
    }
}

fn run_session(version: Version) -> Printed {
    let lab = Lab::new();
    let today =
        lab.operator_command(lab.kubeconfig(&lab.plane.server.url, Identity::Token(&lab.operator_token)));
    let operator = lab.start(version.binary().args(today.get_args()));
    let mut commands = Commands { version, lab: &lab, keys: Parts::new() };

    // A finalizer keeps this token alive after its marker's deletion, which gives it a `lastAcceptedAt`.
    let held = lab.apply_named("held", json!({}));
    held.ready_at(1);
    let set_finalizers = |finalizers: Value| {
        lab.admin
            .patch(&lab.path("secrets", "held-slot-a"), &json!({"metadata": {"finalizers": finalizers}}))
            .ok();
    };
    set_finalizers(json!(["example.com/hold"]));
    held.request("revoke");

    run_the_requests(&mut commands, || {
        held.until("an accepted probe", |status| retired(status, 1)["lastAcceptedAt"].is_string());
        set_finalizers(Value::Null);
    });
    held.outcome(1, "Revoked");
    run_the_readers(&mut commands);

    let fields_of = |record: &Value| key_paths(text(&record["event"]), record);
    let log_fields = eventually("the held token's record", || {
        let records = operator.audit_records();
        let is_its_last = |record: &Value| record["rotation"] == "held" && record["outcome"] == "Revoked";
        records.iter().any(is_its_last).then(|| records.iter().flat_map(fields_of).collect())
    });
    let metrics = Endpoints::of(&lab, &operator).metrics().lines().flat_map(metric_parts).collect();
    drop(operator);
    commands.run("revoke hook --direct -o json", "");
    Printed { json_keys: commands.keys, log_fields, metrics }
}

fn run_the_requests(commands: &mut Commands<'_>, after_the_first_proof: impl FnOnce()) {
    let rotation = commands.lab.apply(json!({"secrets": [{"name": TARGET, "awaitAck": true}]}));
    rotation.ready_at(1);
    commands.run("rotate deployer -o json", "");
    commands.run("ack deployer --revision 2 -o json", "");
    rotation.reports("PreviousRevoked", "InGrace");
    commands.run("status deployer -o json", "");
    commands.run("rollback deployer -o json", "");
    commands.run("finalize deployer -o json", "");
    after_the_first_proof();
    commands.run("revoke deployer -o json", "");
    commands.run("suspend deployer -o json", "");
    commands.run("resume deployer -o json", "");
}

fn run_the_readers(commands: &mut Commands<'_>) {
    let lab = commands.lab;
    lab.apply_named("hook", json!({"audiences": ["hook"]})).ready_at(1);
    let verify =
        "verify -o json --audience hook --validating-webhook hook --api-group apps --allow-marker-bound";
    commands.run(&format!("{verify} {}/{NAME}", lab.namespace), &lab.value("hook-token", "token").unwrap());
    commands.run("inspect -o json", &lab.token());
    commands.run("status -o json", "");
    commands.run("history -o json", "");
    commands.run("rbac deployer -o json", "");
    commands.run(&format!("preflight deployer -o json --operator {}", lab.operator_user), "");
    commands.run("token deployer -o kubeconfig", "");
    commands.run("token deployer -o exec-credential", "");
}

/// A metric's type, or a series' name and labels, from one line of the Prometheus text format.
fn metric_parts(line: &str) -> Parts {
    if line.starts_with('#') {
        return line.strip_prefix("# TYPE ").map(String::from).into_iter().collect();
    }
    let name = line.split(['{', ' ']).next().unwrap();
    let mut parts = Parts::from([name.to_owned()]);
    let labels = line.split(['{', '}']).nth(1).unwrap_or_default();
    for (label, value) in labels.split(',').filter_map(|pair| pair.split_once('=')) {
        parts.insert(format!("{name}{{{label}}}"));
        if !VARYING_LABELS.contains(&label) {
            parts.insert(format!("{name}{{{label}={value}}}"));
        }
    }
    parts
}
