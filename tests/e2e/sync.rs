//! `sync`, with only the rights that `rbac --reader` prints.

use std::{
    fs,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    process::Command,
    sync::{Arc, mpsc},
    thread,
    time::Duration,
};

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};
use tempfile::TempDir;
use testbed::{Action, Authority, Call, Identity, Output, Process, Proxy, eventually, run};

use crate::lab::*;

const ACKNOWLEDGED: &str = "tokenrotor.dev/acknowledged";
const FETCHER: &str = "fetcher";
const FETCHER_TARGET: &str = "fetcher-token";

/// A machine outside the cluster. It logs in with the file `hub`, which has the token of the rotation `fetcher`.
struct Machine<'a> {
    lab: &'a Lab<'a>,
    directory: TempDir,
}

impl<'a> Machine<'a> {
    /// `rotations` are the arguments of `rbac --reader`.
    fn new(lab: &'a Lab<'a>, url: &str, ca: &str, rotations: &str) -> Self {
        let consent = json!({"metadata": {"annotations": {"tokenrotor.dev/rotations": FETCHER}}});
        lab.create("v1", "ServiceAccount", FETCHER, consent);
        let spec =
            json!({"serviceAccountName": FETCHER, "secrets": [{"name": FETCHER_TARGET, "awaitAck": true}]});
        lab.apply_named(FETCHER, spec).ready_at(1);
        let machine = Self { lab, directory: tempfile::tempdir().unwrap() };
        machine.grant(rotations);
        let cluster = json!({"server": url, "certificate-authority-data": BASE64_STANDARD.encode(ca)});
        let hub = json!({
            "current-context": "hub",
            "contexts": [{"name": "hub", "context": {"cluster": "hub", "user": "hub", "namespace": lab.namespace}}],
            "clusters": [{"name": "hub", "cluster": cluster}],
            "users": [{"name": "hub", "user": {"token": lab.value(FETCHER_TARGET, "token")}}],
        });
        fs::write(machine.path("hub"), hub.to_string()).unwrap();
        machine
    }

    fn grant(&self, rotations: &str) {
        let grants =
            self.lab.cli(&format!("rbac --reader {}/{FETCHER} {rotations}", self.lab.namespace), "").ok();
        self.lab.kubectl(&["apply", "-f", "-"], &grants).ok();
    }

    fn path(&self, name: &str) -> PathBuf {
        self.directory.path().join(name)
    }

    fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap_or_default()
    }

    fn kubeconfig(&self, name: &str) -> Value {
        serde_saphyr::from_str(&self.read(name)).unwrap()
    }

    fn command(&self, words: &str, hook: Option<&str>) -> Command {
        let mut command = binary();
        command.current_dir(&self.directory).args(["sync", "--kubeconfig=hub"]).args(words.split(' '));
        command.args(hook.into_iter().flat_map(|hook| ["--exec", hook]));
        command
    }

    fn start(&self, words: &str, hook: &str) -> Process {
        Process::start(self.command(words, Some(hook)).arg("--interval=1s"), &self.path("log"))
    }

    fn once(&self, words: &str, hook: Option<&str>) -> Output {
        let output = run(self.command(words, hook).arg("--once"), "");
        assert_no_token(&format!("{output:?}"));
        output
    }

    fn await_log(&self, expected: &str) {
        let has_said = testbed::patiently(|| self.read("log").contains(expected));
        assert!(has_said, "{expected:?} is not in: {}", self.read("log"));
    }

    fn await_ack(&self, target: &str, revision: i64) {
        let has_come = testbed::patiently(|| acknowledged(self.lab, target) == Some(revision));
        assert!(has_come, "{target} is not acknowledged at {revision}: {}", self.read("log"));
    }

    /// Waits for the end of the process whose ID a command has written to the file `child`.
    fn await_childs_end(&self) {
        let id = self.read("child").trim().parse::<u32>().unwrap().to_string();
        eventually("the command's child to end", || {
            let state = run(Command::new("ps").args(["-o", "stat=", "-p", &id]), "").stdout;
            (state.trim().is_empty() || state.contains('Z')).then_some(())
        });
    }
}

fn acknowledged(lab: &Lab, target: &str) -> Option<i64> {
    lab.secret(target)?["metadata"]["annotations"][ACKNOWLEDGED].as_str()?.parse().ok()
}

fn token_in(kubeconfig: &Value) -> &str {
    text(&kubeconfig["users"][0]["user"]["token"])
}

fn ca_in(kubeconfig: &Value) -> String {
    let encoded = text(&kubeconfig["clusters"][0]["cluster"]["certificate-authority-data"]);
    String::from_utf8(BASE64_STANDARD.decode(encoded).unwrap()).unwrap()
}

fn awaiting_ack(format: &str) -> Value {
    json!({"secrets": [{"name": TARGET, "format": format, "awaitAck": true}]})
}

/// Reads a kubeconfig again and again until the sender is dropped, and fails if it is ever not whole.
fn keep_reading(path: &Path) -> (mpsc::Sender<()>, thread::JoinHandle<()>) {
    let (path, (reading, end)) = (path.to_owned(), mpsc::channel());
    let reader = thread::spawn(move || {
        while end.recv_timeout(Duration::from_millis(2)) == Err(mpsc::RecvTimeoutError::Timeout) {
            let kubeconfig: Value = fs::read_to_string(&path).unwrap().parse().unwrap();
            assert!(claims(token_in(&kubeconfig))["sub"].is_string());
        }
    });
    (reading, reader)
}

#[test]
fn a_reader_follows_a_rotation_a_rollback_an_outage_a_revoke_a_new_ca_and_its_own_credential() {
    let lab = Lab::new();
    let [old, new] = ["old", "new"].map(Authority::new);
    let (hub, ca_file) =
        (Proxy::start_https(&lab.plane.server.anonymous, &old), lab.plane.file(&unique("ca")));
    fs::write(&ca_file, old.pem()).unwrap();
    let flags =
        ["--public-server", &hub.url, "--public-ca-file", ca_file.to_str().unwrap(), "--check-interval=1s"];
    let _operator = lab.start_operator_at(&lab.plane.server.url, &flags);
    let rotation = lab.apply(awaiting_ack("Kubeconfig"));
    rotation.ready_at(1);
    let machine = Machine::new(&lab, &hub.url, &old.pem(), "deployer fetcher");
    let hook = r#"cat >token; cp "$TOKENROTOR_CA_FILE" ca; echo "$TOKENROTOR_REVISION" >>runs"#;
    let mut sync = machine.start("deployer --to config --format Kubeconfig --renew fetcher", hook);
    let follows = |revision| {
        machine.await_ack(TARGET, revision);
        let delivered: Value = lab.value(TARGET, "kubeconfig").unwrap().parse().unwrap();
        let token = token_in(&delivered);
        assert!(token_in(&machine.kubeconfig("config")) == token && machine.read("token") == token);
        assert_eq!(lab.kubectl_identity(&machine.read("config")), lab.username());
    };
    follows(1);
    let readers = ["config", "hub"].map(|name| keep_reading(&machine.path(name)));

    rotation.ask("rotate", "Done");
    follows(2);
    rotation.ask("rollback", "Done");
    follows(1);

    hub.refuse_connections();
    machine.await_log("cannot reach the API server");
    rotation.ask("revoke", "Done");
    rotation.ready_at(3);
    hub.listen();
    follows(3);

    // The new CA is announced alone and too early, which must not cut the machine off.
    fs::write(&ca_file, new.pem()).unwrap();
    eventually("the new CA in both files", || {
        let has_both = ca_in(&machine.kubeconfig("hub")) == old.pem() + &new.pem();
        (has_both && machine.read("ca") == new.pem()).then_some(())
    });
    hub.set_authority(&new);
    follows(3);

    let fetcher = lab.rotation(FETCHER);
    fetcher.ask("rotate", "Done");
    machine.await_ack(FETCHER_TARGET, 2);
    assert_eq!(ca_in(&machine.kubeconfig("hub")), new.pem());
    let renewed = lab.value(FETCHER_TARGET, "token").unwrap();
    hub.set_rule(move |call| {
        let is_old = call
            .bearer()
            .is_some_and(|token| token != renewed && text(&claims(token)["sub"]).ends_with(FETCHER));
        if is_old { Action::fail(401, "revoked") } else { Action::Forward }
    });
    rotation.ask("rotate", "Done");
    follows(4);

    assert!(!sync.log().contains("HTTP 401"), "the old credential stayed in use: {}", sync.log());

    hub.clear_rule();

    // The machine asks without pause, and the API server's cache accepts its revoked token for some seconds.
    fetcher.ask("revoke", "Done");
    fetcher.ready_at(3);
    machine.await_log("replace the token in the kubeconfig");
    assert_ne!(acknowledged(&lab, FETCHER_TARGET), Some(3));
    let mut mended = machine.kubeconfig("hub");
    mended["users"][0]["user"]["token"] = json!(lab.value(FETCHER_TARGET, "token"));
    fs::write(machine.path("mended"), mended.to_string()).unwrap();
    fs::rename(machine.path("mended"), machine.path("hub")).unwrap();
    machine.await_ack(FETCHER_TARGET, 3);

    sync.signal("TERM");
    assert!(sync.wait().success());
    for (reading, reader) in readers {
        drop(reading);
        reader.join().unwrap();
    }
    assert_eq!(machine.read("runs"), "1\n2\n1\n3\n3\n4\n");
    assert_eq!(
        ["config", "hub"].map(|name| fs::metadata(machine.path(name)).unwrap().mode() & 0o777),
        [0o600; 2]
    );
    assert_no_token(&sync.log());
    for call in lab.plane.server.calls_by(&format!("system:serviceaccount:{}:{FETCHER}", lab.namespace)) {
        assert_ne!(call["responseStatus"]["code"], 403, "{call}");
    }
}

#[test]
fn a_kill_at_each_step_leaves_working_files_and_acknowledges_nothing_early() {
    const WORDS: &str = "deployer --to token --renew fetcher";
    const HOOK: &str = "echo $TOKENROTOR_REVISION >>runs";
    let lab = Lab::new();
    let (_operator, hub) = (lab.start_operator(), lab.proxy());
    let rotation = lab.apply(awaiting_ack("Token"));
    rotation.ready_at(1);
    let machine = Machine::new(&lab, &hub.url, &lab.plane.authority.pem(), "deployer fetcher");
    machine.once(WORDS, Some(HOOK)).ok();
    let first = lab.token();
    for rotation in [&rotation, &lab.rotation(FETCHER)] {
        rotation.ask("rotate", "Done");
        rotation.ready_at(2);
    }
    let (second, renewed) = (lab.token(), Arc::new(lab.value(FETCHER_TARGET, "token").unwrap()));
    let kill_at =
        |is_step: Box<dyn Fn(&Call) -> bool + Send + Sync>| {
            let (reached, has_reached) = mpsc::channel();
            hub.set_rule(move |call| {
                if is_step(call) && reached.send(()).is_ok() { Action::Hang } else { Action::Forward }
            });
            let _sync = machine.start(WORDS, HOOK);
            eventually("the step", || has_reached.try_recv().ok());
        };
    let acknowledges = |target: &'static str| {
        Box::new(move |call: &Call| {
            call.is("PATCH", target) && call.body()["metadata"]["annotations"][ACKNOWLEDGED] == "2"
        })
    };
    let is_renewed = || token_in(&machine.kubeconfig("hub")) == *renewed;

    let trial = renewed.clone();
    kill_at(Box::new(move |call| call.bearer() == Some(&trial)));
    assert!(!is_renewed() && machine.path(".hub.tokenrotor-new").exists());
    let refused = renewed.clone();
    hub.set_rule(
        move |call| if call.bearer() == Some(&refused) { Action::fail(401, "no") } else { Action::Forward },
    );
    assert_says(machine.once("--renew fetcher", None).failed(1), "revision 2 does not work");
    assert!(!is_renewed() && acknowledged(&lab, FETCHER_TARGET).is_none());

    kill_at(acknowledges(FETCHER_TARGET));
    assert!(is_renewed() && acknowledged(&lab, FETCHER_TARGET).is_none());

    kill_at(Box::new(|call| call.is("GET", TARGET)));
    assert!(machine.read("token") == first && acknowledged(&lab, FETCHER_TARGET) == Some(2));

    hub.clear_rule();
    let sync = machine.start(WORDS, "sleep 600 & echo $! >child; wait");
    eventually("the command", || machine.read("child").ends_with('\n').then_some(()));
    assert_says(machine.once("deployer --to token", None).failed(1), "another tokenrotor is writing token");
    drop(sync);
    machine.await_childs_end();
    assert!(machine.read("token") == second && acknowledged(&lab, TARGET).is_none());

    kill_at(acknowledges(TARGET));
    assert_eq!((machine.read("runs").as_str(), acknowledged(&lab, TARGET)), ("1\n2\n", None));

    let (hold, sync) = hub.hold_replies(|call| call.is("PATCH", TARGET), || machine.start(WORDS, HOOK));
    drop((sync, hold));
    assert_says(
        machine.once(WORDS, Some(HOOK)).ok(),
        "deployer: revision 2 was delivered and acknowledged before",
    );
    assert_eq!(machine.read("runs"), "1\n2\n2\n");
    rotation.reports("PreviousRevoked", "InGrace");
    let mut names: Vec<_> =
        fs::read_dir(&machine.directory).unwrap().map(|it| it.unwrap().file_name()).collect();
    names.sort();
    assert_eq!(names, ["child", "hub", "log", "runs", "token"]);
}

#[test]
fn a_command_that_fails_or_hangs_acknowledges_nothing_and_the_clusters_text_stays_text() {
    const SERVER: &str = "https://127.0.0.1/';exit$(exit);'";
    let lab = Lab::new();
    let (operator, hub) = (lab.start_operator(), lab.proxy());
    lab.apply(awaiting_ack("Kubeconfig")).ready_at(1);
    let machine = Machine::new(&lab, &hub.url, &lab.plane.authority.pem(), "deployer");
    drop(operator);

    for (words, hook, message) in [
        (
            "deployer",
            "cat; echo ' denied' >&2; exit 3",
            "the command failed (exit status: 3): [withheld] denied",
        ),
        ("deployer", "base64; false", "its output is withheld"),
        ("deployer --exec-timeout 2s", "sleep 600 & echo $! >child; wait", "the command was killed after 2s"),
        ("deployer --to missing/token", "true", "cannot write missing/token"),
        ("fetcher", "true", "apply what `tokenrotor rbac --reader` prints"),
    ] {
        assert_says(machine.once(words, Some(hook)).failed(1), message);
    }
    machine.await_childs_end();
    for (words, hook, message) in [
        ("deployer", None, "--to <FILE>|--exec <COMMAND>"),
        ("deployer", Some(" "), "must be a command"),
        ("deployer fetcher --to token", None, "holds one token"),
        ("deployer --to ./hub", None, "is the kubeconfig in use"),
        ("fetcher --renew fetcher", Some("true"), "both delivered and used to fetch"),
    ] {
        assert_says(machine.once(words, hook).failed(2), message);
    }
    assert_says(
        machine.once("--renew deployer", None).failed(1),
        "a token of this rotation's ServiceAccount",
    );
    assert_eq!(acknowledged(&lab, TARGET), None);

    let mut planted: Value = lab.value(TARGET, "kubeconfig").unwrap().parse().unwrap();
    planted["clusters"][0]["cluster"]["server"] = json!(SERVER);
    planted["users"][0]["user"]["exec"] = json!({"command": "planted"});
    lab.admin
        .patch(&lab.path("secrets", TARGET), &json!({"stringData": {"kubeconfig": planted.to_string()}}))
        .ok();
    // The target changes between the read and the first acknowledgement.
    let (admin, target, (answered, statuses)) =
        (lab.admin.clone(), lab.path("secrets", TARGET), mpsc::channel());
    hub.set_rule(move |call| {
        if call.method() != "PATCH" {
            return Action::Forward;
        }
        admin.patch(&target, &json!({"metadata": {"labels": {"touched": "yes"}}})).ok();
        let reply = call.forward();
        answered.send(reply.status).unwrap();
        Action::Answer(reply)
    });
    let hook = r#"echo "$TOKENROTOR_ROTATION $TOKENROTOR_SERVER" >>runs; { ps -ww -o args= -p $$ -p $PPID; env; } >seen"#;
    let results: Value =
        machine.once("deployer --to config --format kubeconfig -o json", Some(hook)).ok().parse().unwrap();
    let key = json!({"namespace": lab.namespace, "name": NAME});
    assert_eq!(
        results,
        json!([{"rotation": key, "result": "Delivered", "revision": 1, "acknowledged": true}])
    );
    assert_eq!(machine.read("runs"), format!("{}/deployer {SERVER}\n", lab.namespace));
    assert_eq!(Vec::from_iter(statuses.try_iter()), [409, 200]);
    assert_says(machine.read("seen"), "sync --kubeconfig=hub");
    assert_no_token(&machine.read("seen"));
    assert!(!machine.read("config").contains("planted") && acknowledged(&lab, TARGET) == Some(1));
}

#[test]
fn a_fleets_file_loses_a_context_only_when_its_rotation_is_no_longer_selected() {
    const WORDS: &str = "-l consumer=runner --to fleet --format Kubeconfig";
    let lab = Lab::new();
    let (_operator, hub) = (lab.start_operator(), lab.proxy());
    let label = |rotation: &Rotation, value: Value| {
        lab.admin.patch(&rotation.path, &json!({"metadata": {"labels": {"consumer": value}}})).ok();
    };
    let [east, west] = ["east", "west"].map(|name| {
        let secrets = json!([{"name": format!("{name}-other")}, {"name": name, "format": "Flux"}]);
        let rotation = lab.apply_named(name, json!({"secrets": secrets}));
        label(&rotation, json!("runner"));
        rotation.ready_at(1);
        rotation
    });
    assert_says(lab.cli("rbac --reader a/b east", "").failed(2), "pass --secret with one of");
    let grants = "-l consumer=runner --secret east --secret west";
    let machine = Machine::new(&lab, &hub.url, &lab.plane.authority.pem(), grants);
    let kubectl = |words: &str| {
        run(lab.plane.kubectl_command().env("KUBECONFIG", machine.path("fleet")).args(words.split(' ')), "")
            .ok()
    };
    let contexts = || kubectl("config get-contexts -o name");
    machine.once(WORDS, None).ok();
    assert_says(kubectl("--context west auth whoami"), &lab.username());
    kubectl("config use-context west");

    let before = machine.read("fleet");
    for path_end in ["/tokenrotations", "/secrets/west"] {
        let answers: [fn() -> Action; 4] =
            [|| Action::Html(200), || Action::Html(404), || Action::fail(403, "no"), || Action::Disconnect];
        for answer in answers {
            hub.set_rule(move |call| if call.is("GET", path_end) { answer() } else { Action::Forward });
            machine.once(WORDS, None).failed(1);
            assert!(machine.read("fleet") == before, "{path_end}");
        }
    }
    east.ask("rotate", "Done");
    east.ready_at(2);
    assert_says(machine.once(WORDS, None).failed(1), "east: revision 2 is delivered");
    assert_eq!((contexts().as_str(), kubectl("config current-context").as_str()), ("east\nwest\n", "west\n"));
    assert_says(kubectl("auth whoami"), &lab.username());

    hub.clear_rule();
    label(&west, Value::Null);
    assert_says(machine.once(WORDS, None).ok(), "west: it is no longer selected");
    label(&east, Value::Null);
    assert_says(machine.once(WORDS, None).failed(1), "matches consumer=runner");
    assert_eq!(contexts(), "east\n");

    kubectl("config set-context mine --cluster east --user east");
    assert_says(machine.once(WORDS, None).failed(1), "fleet holds something that tokenrotor did not write");
}

#[test]
fn token_writes_each_shape_to_a_private_file_and_spares_someones_own_kubeconfig() {
    let lab = Lab::new();
    let _operator = lab.start_operator();
    lab.apply(json!({})).ready_at(1);
    let write = |shape: &str, file: &Path| {
        lab.cli(&format!("token {NAME} -o {shape} --output-file {}", file.display()), "")
    };
    let file = lab.plane.file(&unique("written"));
    let [token, credential, kubeconfig] = ["token", "exec-credential", "kubeconfig"].map(|shape| {
        assert_eq!(write(shape, &file).ok(), "");
        assert_eq!(fs::metadata(&file).unwrap().mode() & 0o777, 0o600);
        fs::read_to_string(&file).unwrap()
    });
    assert!(token == lab.token() && credential == lab.cli("token deployer -o exec-credential", "").ok());
    assert_eq!(lab.kubectl_identity(&kubeconfig), lab.username());

    assert_says(write("token", &file).failed(1), "holds a kubeconfig");
    let in_use =
        lab.cli_as(&file, &format!("token {NAME} -o kubeconfig --output-file {}", file.display()), "");
    assert_says(in_use.failed(2), "is the kubeconfig in use");

    let own = lab.kubeconfig(&lab.plane.server.url, Identity::Token(&lab.operator_token));
    let before = fs::read(&own).unwrap();
    assert_says(write("kubeconfig", &own).failed(1), "holds something that tokenrotor did not write");
    assert!(fs::read(&own).unwrap() == before);
}
