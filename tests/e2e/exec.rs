//! `tokenrotor exec`, on a cluster with no operator and no CRD. The tests with a terminal are in `tests/install`.

use std::{
    fs,
    os::unix::{fs::PermissionsExt, process::ExitStatusExt},
    path::{Path, PathBuf},
    process::Command,
    sync::{Arc, LazyLock},
};

use serde_json::{Value, json};
use testbed::{Action, ControlPlane, Process, Proxy, Reply, eventually, run};

use crate::lab::*;

static BARE: LazyLock<ControlPlane> =
    LazyLock::new(|| ControlPlane::without_crd(&["--service-account-max-token-expiration=2h"]));

/// Keeps a copy of the kubeconfig, and notes where that was.
const KEEP: &str =
    r#"echo "$KUBECONFIG" > "$COPY.path"; cp "$KUBECONFIG" "$COPY.new"; mv "$COPY.new" "$COPY""#;
/// Runs until the copy is removed, or for three minutes.
const LINGER: &str = r#"for _ in $(seq 900); do [ -e "$COPY" ] || break; sleep 0.2; done"#;

/// One `exec` of a script, which first keeps a copy of its kubeconfig.
struct Job {
    command: Command,
    copy: PathBuf,
}

impl Job {
    fn new(lab: &Lab, caller: &Path, flags: &str, script: &str) -> Self {
        let (mut command, copy) = (lab.with_programs("tokenrotor", caller), lab.plane.file(&unique("copy")));
        command.env("COPY", &copy).env("TMPDIR", copy.parent().unwrap()).env("RUST_LOG", "trace");
        command.args(["exec", "--service-account", &format!("{}/{NAME}", lab.namespace)]);
        command.args(flags.split_whitespace()).args(["--", "sh", "-c", &format!("{KEEP}; {script}")]);
        Self { command, copy }
    }

    fn start(&mut self) -> Process {
        Process::start(&mut self.command, &self.copy.with_extension("log"))
    }

    fn kubeconfig(&self) -> Value {
        eventually("the command to start", || fs::read_to_string(&self.copy).ok()).parse().unwrap()
    }

    fn token(&self) -> String {
        text(&self.kubeconfig()["users"][0]["user"]["token"]).to_owned()
    }

    fn private_file(&self) -> PathBuf {
        fs::read_to_string(self.copy.with_extension("path")).unwrap().trim().into()
    }

    /// Ends [`LINGER`].
    fn finish(&self) {
        fs::remove_file(&self.copy).unwrap();
    }
}

fn rules(secret_verbs: &[&str]) -> Value {
    json!([
        {"apiGroups": [""], "resources": ["secrets"], "verbs": secret_verbs},
        {"apiGroups": [""], "resources": ["serviceaccounts/token"], "resourceNames": [NAME], "verbs": ["create"]},
    ])
}

/// A user with the least rights, who may not create TokenReviews.
fn least(lab: &Lab, url: &str) -> PathBuf {
    lab.user_with(url, rules(&["create", "delete"]))
}

fn proxy(lab: &Lab) -> Proxy {
    Proxy::start_https(&lab.plane.server.anonymous, &lab.plane.authority)
}

fn marker_of(token: &str) -> String {
    text(&claims(token)["kubernetes.io"]["secret"]["name"]).to_owned()
}

fn await_log(process: &Process, expected: &str) {
    eventually(expected, || process.log().contains(expected).then_some(()));
}

#[test]
fn twenty_at_once_each_end_with_their_commands_status_and_a_dead_token() {
    // If the tests run under `nohup`, the jobs would inherit its ignored SIGHUP. A caught signal is not inherited.
    signal_hook::flag::register(signal_hook::consts::SIGHUP, Arc::default()).unwrap();
    let lab = Lab::without_rights(&BARE);
    let caller = least(&lab, &BARE.server.url);
    let script = |index| format!("{LINGER}; exit {index}");
    let mut jobs: Vec<Job> = (0..20).map(|index| Job::new(&lab, &caller, "", &script(index))).collect();
    let mut processes: Vec<Process> = jobs.iter_mut().map(Job::start).collect();
    let tokens: Vec<String> = jobs.iter().map(Job::token).collect();
    assert_eq!(lab.secret_names().len(), 20);
    assert!(tokens.iter().all(|token| lab.accepts(token)));

    for (process, signal) in processes[2..].iter().zip(["INT", "TERM", "HUP", "USR1"]) {
        process.signal(signal);
    }
    // Its own token can no longer be the control of its proof.
    lab.admin.delete(&lab.path("secrets", &marker_of(&tokens[0]))).ok();
    jobs[6..19].iter().chain(&jobs[1..2]).for_each(Job::finish);
    processes[1..19].iter_mut().for_each(|process| _ = process.wait());
    assert_eq!([0, 19].map(|index| lab.accepts(&tokens[index])), [false, true]);
    [&jobs[0], &jobs[19]].into_iter().for_each(Job::finish);

    for index in 0..20 {
        let (status, log) = (processes[index].wait(), processes[index].log());
        let expected = match index {
            2 => (None, Some(2)),
            3 => (Some(143), None),
            4 => (Some(129), None),
            5 => (Some(138), None),
            _ => (Some(index as i32), None),
        };
        assert_eq!((status.code(), status.signal()), expected, "{log}");
        assert!(!lab.accepts(&tokens[index]) && !jobs[index].private_file().parent().unwrap().exists());
        assert_says(&log, "is dead: it was rejected at");
        assert_no_token(&log);
    }
    assert!(lab.secret_names().is_empty());
}

#[test]
#[cfg(target_os = "linux")]
fn under_nohup_a_hangup_ends_neither_exec_nor_its_command() {
    let lab = Lab::without_rights(&BARE);
    let mut job = Job::new(&lab, &least(&lab, &BARE.server.url), "", LINGER);
    let plain = std::mem::replace(&mut job.command, Command::new("nohup"));
    job.command.envs(plain.get_envs().map(|(name, value)| (name, value.unwrap())));
    job.command.arg(plain.get_program()).args(plain.get_args());
    let (mut process, token) = (job.start(), job.token());

    process.signal("HUP");
    process.signal("TERM");
    assert_eq!(process.wait().code(), Some(143), "{}", process.log());
    assert!(!lab.accepts(&token));
}

#[test]
fn the_command_has_the_callers_route_and_none_of_its_credentials() {
    let lab = Lab::without_rights(&BARE);
    let mut config: Value = fs::read_to_string(BARE.admin_kubeconfig()).unwrap().parse().unwrap();
    let user = &mut config["users"][0]["user"];
    (user["as"], user["as-groups"]) = (json!("alice"), json!(["system:masters"]));
    config["clusters"][0]["cluster"]["tls-server-name"] = json!("127.0.0.1");
    let caller = BARE.file(&unique("impersonator"));
    fs::write(&caller, config.to_string()).unwrap();

    let script = format!("env; kubectl auth whoami; echo looked; {LINGER}");
    let mut job = Job::new(&lab, &caller, "--for 3h --reason OPS-12 --no-wait", &script);
    job.command
        .envs(["HELM_KUBETOKEN", "KUBE_CONFIG_PATH", "KUBERNETES_MASTER"].map(|name| (name, "callers")));
    let mut process = job.start();
    await_log(&process, "looked");
    let (private, token, file, log) = (job.kubeconfig(), job.token(), job.private_file(), process.log());
    assert_eq!(private["users"][0]["user"], json!({"token": token}));
    assert_eq!(private["clusters"][0]["cluster"], config["clusters"][0]["cluster"]);
    let mode = |path: &Path| fs::metadata(path).unwrap().permissions().mode() & 0o777;
    assert_eq!([mode(&file), mode(file.parent().unwrap())], [0o600, 0o700]);
    assert_says(&log, &lab.username());
    assert_says(&log, &format!("KUBE_CONFIG_PATH={}", file.display()));
    assert_says(log.lines().next().unwrap(), "grants only 2h, and not the 3h of --for");
    assert!(!log.contains("=callers") && !log.contains(&token));

    let metadata = lab.secret(&marker_of(&token)).unwrap()["metadata"].take();
    let noted = |key: &str| &metadata["annotations"][format!("tokenrotor.dev/{key}")];
    assert_eq!([noted("requested-by"), noted("reason")], ["alice", "OPS-12"]);
    assert_eq!(claims(&token)["exp"], time(noted("expires-at")).timestamp());
    // The operator watches Secrets by this label.
    assert!(metadata["labels"]["tokenrotor.dev/role"].is_null());
    assert_eq!(lab.cli("legacy list -o json", "").ok().matches("-exec-").count(), 0);

    job.finish();
    assert!(process.wait().success() && lab.secret_names().is_empty());
    assert_says(process.log(), "should be dead within");
}

#[test]
fn after_a_kill_the_token_is_known_and_revoked_and_only_expired_markers_are_cleared() {
    let (lab, admin) = (Lab::without_rights(&BARE), BARE.admin_kubeconfig());
    let [found, expired] = ["--reason OPS-12", ""].map(|flags| {
        let mut job = Job::new(&lab, &admin, flags, LINGER);
        let mut process = job.start();
        let token = job.token();
        process.signal("KILL");
        process.wait();
        job.finish();
        token
    });
    let past = json!({"tokenrotor.dev/expires-at": "2020-01-01T00:00:00Z"});
    lab.change_metadata(&marker_of(&expired), json!({"annotations": past}));
    let (theirs, metadata) = (
        "deployer-exec-0123456789abcdef",
        json!({"labels": {"tokenrotor.dev/exec": "true"}, "annotations": past}),
    );
    let secret = json!({"metadata": metadata, "immutable": true, "stringData": {"password": "theirs"}});
    lab.create("v1", "Secret", theirs, secret);

    let output = lab.cli("exec --service-account deployer --no-wait true", "");
    assert_says(&output.stderr, "Cleared 1 expired marker");
    assert_eq!(output.ok(), "");
    assert_eq!(lab.secret_names(), [theirs.to_owned(), marker_of(&found)]);

    let inspection: Value = lab.cli("inspect -o json", &found).ok().parse().unwrap();
    assert_eq!((text(&inspection["standing"]), &inspection["accepted"]), ("Exec", &json!(true)));
    assert_message(&inspection, "asked for by admin (unverified): OPS-12");
    let bound = format!("--bound-object-name={theirs}");
    let lookalike = lab.kubectl(&["create", "token", NAME, "--bound-object-kind=Secret", &bound], "").ok();
    let output = lab.cli("revoke --found-in - --yes -o json", format!("{found}\n{lookalike}"));
    let results: Value = output.stdout.parse().unwrap();
    let result = |standing| items(&results).iter().find(|it| it["standing"] == standing).unwrap();
    assert_eq!([&result("Exec")["dead"], &result("Unmanaged")["dead"]], [true, false]);
    assert_eq!(result("Exec")["remarks"], json!([]));
    assert!(!lab.accepts(&found));
    assert_eq!(lab.secret_names(), [theirs]);
}

#[test]
fn a_command_that_cannot_run_as_the_account_is_refused_and_leaves_nothing() {
    let lab = Lab::without_rights(&BARE);
    let (admin, gateway) = (BARE.admin_kubeconfig(), proxy(&lab));
    let unable = lab.user_with(&BARE.server.url, json!([rules(&["create"])[0]]));
    let plain = lab.proxy();
    for proxy in [&gateway, &plain] {
        proxy.set_rule(|call| match call.is("POST", "/selfsubjectreviews") {
            true => Action::Answer(Reply {
                status: 201,
                body: json!({"kind": "SelfSubjectReview", "status": {"userInfo": {"username": "gateway"}}}),
            }),
            false => Action::Forward,
        });
    }
    let missing =
        format!("create serviceaccounts/token {0}/deployer, or delete secrets in {0}", lab.namespace);
    for (caller, words, code, message) in [
        (&unable, "deployer echo ran", 1, missing.as_str()),
        (&admin, "nobody echo ran", 1, "has no ServiceAccount"),
        (&admin, "other/deployer echo ran", 2, "is not in the namespace given with -n"),
        (&admin, "deployer --for 5m echo ran", 2, "must be between 10m and"),
        (&admin, "deployer no-such-program", 127, "cannot run no-such-program"),
        (&least(&lab, &gateway.url), "deployer echo ran", 1, "answered as the user \"gateway\""),
        (&least(&lab, &plain.url), "deployer echo ran", 1, "signs everyone in as \"gateway\""),
    ] {
        let output = lab.cli_as(caller, &format!("exec --service-account {words}"), "");
        assert_eq!(output.stdout, "");
        assert_says(output.failed(code), message);
        assert!(lab.secret_names().is_empty(), "{words}");
    }
}

#[test]
fn an_interrupt_or_a_lost_reply_before_the_command_starts_leaves_nothing() {
    let lab = Lab::without_rights(&BARE);
    let proxy = proxy(&lab);
    let caller = least(&lab, &proxy.url);
    let mut job = Job::new(&lab, &caller, "", "true");

    let (_hold, mut process) = proxy.hold_replies(|call| call.is("POST", "/token"), || job.start());
    process.signal("INT");
    assert_eq!(process.wait().signal(), Some(2));
    assert_says(process.log(), "interrupted, so the command was not run");
    assert!(lab.secret_names().is_empty());

    proxy.set_rule(|call| match call.is("POST", "/secrets") {
        true => Action::Answer(Reply { status: 0, ..call.forward() }),
        false => Action::Forward,
    });
    assert_says(run(&mut job.command, "").failed(1), "cannot create Secret");
    assert!(lab.secret_names().is_empty() && !job.copy.exists());
}

#[test]
fn without_a_proof_a_command_that_succeeded_fails_and_says_what_kills_the_token() {
    let lab = Lab::without_rights(&BARE);
    let proxy = proxy(&lab);
    let caller = least(&lab, &proxy.url);

    proxy.set_rule(|call| if call.method() == "DELETE" { Action::Html(503) } else { Action::Forward });
    let mut job = Job::new(&lab, &caller, "--timeout 2s", "true");
    let message = run(&mut job.command, "").failed(1);
    assert_says(&message, "since its marker was not deleted");
    let command: Vec<&str> = message.split('`').nth(1).unwrap().split(' ').collect();
    assert_eq!((command[0], lab.secret_names().len()), ("kubectl", 1));
    BARE.kubectl(&command[1..], "").ok();
    assert!(lab.secret_names().is_empty());

    proxy.clear_rule();
    let mut job = Job::new(&lab, &caller, "--auth-cache-ttl 10m --timeout 20m", "true");
    let mut process = job.start();
    let marker = marker_of(&job.token());
    eventually("the marker to go", || lab.secret(&marker).is_none().then_some(()));
    process.signal("INT");
    await_log(&process, "Interrupt again");
    process.signal("INT");
    assert_eq!(process.wait().code(), Some(1));
    assert_says(process.log(), "there is no proof: the wait was interrupted");
    assert_says(process.log(), &format!("kubectl delete secret {marker}"));
}
