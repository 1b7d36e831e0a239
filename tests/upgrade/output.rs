//! What programs read: the commands' JSON, the log's records and the metrics. Each version's operator and
//! commands go through the same session, and what they print is compared.

use std::{sync::LazyLock, thread};

use serde_json::{Value, json};
use testbed::{ControlPlane, eventually};

use crate::{
    fleet::{Fleet, REMOTE_ROTATION, RENEWAL},
    help,
    installation::{Installation, NAMESPACE},
    lab::*,
    legacy::{LEGACY, issue_legacy_token},
    scrape::Endpoints,
    version::{Parts, Version, assert_nothing_is_gone, key_paths},
};

/// Labels whose values depend on the run. Any other label's values are part of the interface.
const VARYING_LABELS: [&str; 8] =
    ["cluster", "code", "le", "lease", "method", "rotation", "rotation_namespace", "version"];
/// Flags with which a command prints another document.
const FORMS: [&str; 3] = ["--direct", "--found-in", "--on-remote"];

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
        &[
            "tokenrotor revoke: [].proof[].rejectedAt",
            "tokenrotor history: [].lastAcceptedAt",
            "tokenrotor revoke: --found-in [].standing",
            "tokenrotor status: .status.feedsHub",
            "tokenrotor cluster list: .items[].status.credentialExpiresAt",
            "tokenrotor legacy list: [].usedBy[].via",
            "tokenrotor legacy list: [].madeBy.tool",
            "tokenrotor legacy retire: [].rejectedAt",
            "tokenrotor usage: .tokens[].legacySecret",
            "tokenrotor report: .gaps[].missing",
        ],
    );
}

#[test]
fn every_field_of_the_logs_records_is_still_there() {
    assert_nothing_is_gone(
        |version| printed_by(version).log_fields.clone(),
        &[
            "issued.credential_id",
            "rolled_back.revision",
            "retired.last_accepted_at",
            "issued.cluster",
            "retired.requested_by",
            "request.reason",
        ],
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
            "tokenrotor_revocation_pending gauge",
            "tokenrotor_remote_cluster_ready{cluster}",
            "tokenrotor_remote_cluster_credential_expiration_timestamp_seconds gauge",
            "tokenrotor_remote_cluster_credential_next_rotation_timestamp_seconds gauge",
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
        let printed: Value = self.version.cli(self.lab, words, stdin).ok().parse().unwrap();
        let words: Vec<_> = words.split(' ').collect();
        let depth = if matches!(words[0], "cluster" | "legacy") { 2 } else { 1 };
        let form =
            FORMS.iter().find(|flag| words.contains(flag)).map_or(String::new(), |flag| format!("{flag} "));
        self.keys.extend(key_paths(&format!("tokenrotor {}: {form}", words[..depth].join(" ")), &printed));
    }
}

fn run_session(version: Version) -> Printed {
    // Each version has its own CRDs, or today's would prune from the release's objects what today's lack.
    let (installation, remote) = (Installation::printed_by(version.binary()), ControlPlane::without_crd(&[]));
    let fleet = Fleet::new(&installation, &remote);
    let lab = &fleet.hub;
    let operator = installation.start_operator_from(version.binary());
    let mut commands = Commands { version, lab, keys: Parts::new() };
    let legacy_token = issue_legacy_token(lab);
    create_consumer(lab);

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
    run_the_audit(&mut commands, &operator, &legacy_token);
    run_the_legacy_commands(&mut commands, &legacy_token);
    run_the_remote_commands(&mut commands, &fleet);

    let fields_of = |record: &Value| key_paths(text(&record["event"]), record);
    let log_fields = eventually("the held token's record", || {
        let records = operator.audit_records();
        let is_its_last = |record: &Value| record["rotation"] == "held" && record["outcome"] == "Revoked";
        records.iter().any(is_its_last).then(|| records.iter().flat_map(fields_of).collect())
    });
    let endpoints = Endpoints::of(lab, &operator);
    let mut metrics: Parts = endpoints.metrics().lines().flat_map(metric_parts).collect();
    metrics.extend(pending_revocation(&fleet, &endpoints));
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
    commands.run("extend deployer --by 1h -o json", "");
    commands.run("status deployer -o json", "");
    commands.run("rollback deployer -o json", "");
    commands.run("finalize deployer -o json", "");
    after_the_first_proof();
    commands.run("revoke deployer --reason leak -o json", "");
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

/// A Pod for `revoke` and `legacy list` to name.
fn create_consumer(lab: &Lab<'_>) {
    let sources = [TARGET, LEGACY].map(|name| json!({"secretRef": {"name": name}}));
    let container = json!({"name": "main", "image": "localhost/main", "envFrom": sources});
    lab.create(
        "v1",
        "Pod",
        "consumer",
        json!({"spec": {"serviceAccountName": NAME, "containers": [container]}}),
    );
}

fn run_the_audit(commands: &mut Commands<'_>, operator: &Operator, legacy_token: &str) {
    let lab = commands.lab;
    let rules =
        json!([{"apiGroups": [""], "resources": ["secrets", "configmaps"], "verbs": ["get", "create"]}]);
    lab.grant_the_account(Some(&lab.namespace), rules);
    for token in [&lab.token(), legacy_token] {
        let (user, name) = (lab.plane.server.anonymous.bearer(token), unique("written"));
        let object = lab.object("v1", "ConfigMap", &name, json!({}));
        eventually("the grant to act", || (user.create(&object).status == 201).then_some(()));
        user.get(&lab.path("secrets", TARGET)).expect("the target exists");
    }
    eventually("both reads in the audit log", || {
        let calls = lab.plane.server.calls_by(&lab.username());
        (calls.iter().filter(|call| call["objectRef"]["name"] == TARGET).count() == 2).then_some(())
    });
    let audit_log = lab.plane.server.audit_log.display();
    commands.run(&format!("usage deployer -o json --audit-log {audit_log}"), "");

    commands.run("report --log - -o json", &operator.0.log());
    let with_a_gap = operator.audit_records().into_iter().filter(|record| record["revision"] != 2);
    let lines: Vec<_> = with_a_gap.map(|record| record.to_string() + "\n").collect();
    commands.run("report --log - -o json", &lines.concat());
}

fn run_the_legacy_commands(commands: &mut Commands<'_>, token: &str) {
    commands.run("legacy list -o json", "");
    commands.run("inspect -o json", token);
    commands.run(&format!("legacy retire {LEGACY} --yes -o json"), "");
    commands.run("revoke --found-in - --yes -o json", token);
}

fn run_the_remote_commands(commands: &mut Commands<'_>, fleet: &Fleet<'_>) {
    fleet.join(commands.version, "1h");
    let on_both = format!("-o json {}", fleet.remote_flag());
    commands.run("cluster list -o json", "");
    commands.run(&format!("status {NAMESPACE}/{RENEWAL} -o json"), "");
    commands.run(&format!("rbac {REMOTE_ROTATION} --on-remote -o json"), "");
    commands.run(&format!("preflight {REMOTE_ROTATION} {on_both}"), "");
    commands.run(&format!("inspect {on_both}"), &fleet.token());
    commands.run(&format!("revoke --found-in - --yes --reason leak {on_both}"), &fleet.token());
    fleet.rotation().ready_at(2);
    commands.run(&format!("status {REMOTE_ROTATION} -o json"), "");
    commands.run(&format!("history {REMOTE_ROTATION} -o json"), "");
}

/// This gauge exists only while a `revoke` waits, as it does for a remote that is down.
fn pending_revocation(fleet: &Fleet<'_>, endpoints: &Endpoints) -> Parts {
    const GAUGE: &str = "tokenrotor_revocation_pending";
    fleet.remote.plane.server.stop();
    fleet.rotation().ask("revoke", "Pending");
    eventually(GAUGE, || {
        let metrics = endpoints.metrics();
        let parts: Parts =
            metrics.lines().filter(|line| line.contains(GAUGE)).flat_map(metric_parts).collect();
        parts.contains(GAUGE).then_some(parts)
    })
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
