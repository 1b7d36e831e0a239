//! No tenant and no caller holds up someone else's revocation.

use std::{
    io::{Read, Write},
    net::TcpStream,
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, Ordering},
    },
    thread,
    time::Duration,
};

use serde_json::{Value, json};
use testbed::{Action, Identity, Proxy, eventually};

use crate::{
    lab::*,
    scrape::{Endpoints, await_record},
};

/// One operator for both namespaces.
fn start_shared_operator(lab: &Lab, other: &Lab, url: &str, concurrency: &str) -> Operator {
    let server = &lab.plane.server.url;
    let flags = ["--namespace", &other.namespace, "--public-server", server, "--concurrency", concurrency];
    lab.start_operator_at(url, &flags)
}

fn await_no_marker(lab: &Lab, name: &str) {
    eventually("the marker to go", || lab.secret(name).is_none().then_some(()));
}

#[test]
fn a_stream_of_revokes_on_one_rotation_holds_up_no_other() {
    let (lab, noisy) = (Lab::new(), Lab::new());
    let _operator = start_shared_operator(&lab, &noisy, &lab.plane.server.url, "16");
    let flooded = noisy.apply(json!({"suspend": true}));
    let bystanders = [
        lab.apply(json!({"gracePeriod": "1s"})),
        noisy.apply_named("neighbour", json!({"gracePeriod": "1s"})),
    ];
    bystanders.iter().for_each(|rotation| _ = rotation.ready_at(1));

    let is_over = AtomicBool::new(false);
    let request = || {
        flooded.request("revoke");
        thread::sleep(Duration::from_millis(250));
    };
    (0..10).for_each(|_| request());
    thread::scope(|scope| {
        let stream =
            scope.spawn(|| (0..360).take_while(|_| !is_over.load(Ordering::SeqCst)).for_each(|_| request()));
        for rotation in &bystanders {
            rotation.ask("rotate", "Done");
            rotation
                .until("the grace period to end", |status| retired(status, 1)["markerDeletedAt"].is_string());
            rotation.ask("revoke", "Done");
            rotation.ready_at(3);
        }
        assert!(!stream.is_finished(), "the others were served only when the stream had ended");
        is_over.store(true, Ordering::SeqCst);
    });
    flooded.ask("revoke", "Done");
}

#[test]
fn deliveries_that_hang_in_one_namespace_hold_up_no_revoke_there_and_nothing_elsewhere() {
    let (lab, slow) = (Lab::new(), Lab::new());
    let proxy = Proxy::start(&lab.plane.server.anonymous);
    let _operator = start_shared_operator(&lab, &slow, &proxy.url, "4");
    let bystander = lab.apply(json!({}));
    bystander.ready_at(1);

    // Each write takes the call's whole deadline, so a reconcile that gets to its last target took minutes.
    let written = Arc::new(Mutex::new(Vec::<String>::new()));
    let (seen, namespace) = (written.clone(), format!("/{}/", slow.namespace));
    proxy.set_rule(move |call| {
        let target = call.path().rsplit_once("/secrets/").filter(|(_, name)| name.contains("-target-"));
        let target = target.filter(|_| call.method() == "PATCH");
        seen.lock().unwrap().extend(target.map(|(_, name)| name.to_owned()));
        let is_event = call.is("POST", "/events") && call.path().contains(&namespace);
        if target.is_some() || is_event { Action::Hang } else { Action::Forward }
    });
    for name in (0..6).map(|index| format!("r{index}")) {
        let targets: Vec<Value> =
            (0..16).map(|index| json!({"name": format!("{name}-target-{index}")})).collect();
        slow.apply_named(&name, json!({"secrets": targets}));
    }
    let busy = eventually("two deliveries to hang", || written.lock().unwrap().get(1).cloned());
    let busy = busy.split('-').next().unwrap();

    bystander.ask("revoke", "Done");
    bystander.ready_at(2);
    lab.await_event("Issued");

    let marker = slow.secret(&format!("{busy}-slot-a")).unwrap()["metadata"]["uid"].clone();
    slow.rotation(busy).ask("revoke", "Done");
    assert!(slow.secret(&format!("{busy}-slot-a")).is_none_or(|later| later["metadata"]["uid"] != marker));
    let written = written.lock().unwrap();
    assert!(
        !written.iter().any(|name| name.ends_with("-target-15")),
        "it waited for a delivery: {written:?}"
    );
}

#[test]
fn a_spec_past_the_limit_stalls_that_rotation_alone_and_it_can_still_be_revoked_and_deleted() {
    let lab = Lab::new();
    let operator = lab.start_operator();
    let large = lab.apply(json!({}));
    large.ready_at(1);

    let notes: Value = (0..32).map(|index| (format!("note-{index}"), "x".repeat(4000))).collect();
    let targets = [TARGET, "second", "third"].map(|name| json!({"name": name, "annotations": notes}));
    large.change(json!({"secrets": targets}));
    assert_message(&large.reports("Stalled", "InvalidSpec"), "the limit is 256 KiB");
    let others: Vec<String> = (0..2000).map(|index| format!("example.com/f{index}")).collect();
    let finalizers = [others.as_slice(), &["tokenrotor.dev/revoke-tokens".to_owned()]].concat();
    lab.admin.patch(&large.path, &json!({"metadata": {"finalizers": finalizers}})).ok();

    // The next operator meets it in a list.
    drop(operator);
    let _operator = lab.start_operator_at(&lab.plane.server.url, &["--auth-cache-ttl=0s"]);
    lab.apply_named("small", json!({})).ready_at(1);
    large.ask("revoke", "Done");
    await_no_marker(&lab, "deployer-slot-a");
    large.delete();
    eventually("our finalizer alone to go", || {
        (large.get()?["metadata"]["finalizers"] == json!(others)).then_some(())
    });
    assert!(lab.secret_names().iter().all(|name| name.starts_with("small-")));
}

#[test]
fn connections_that_never_finish_their_header_are_closed_and_keep_no_probe_out() {
    let lab = Lab::new();
    let operator = lab.start_operator();
    let address = await_record(&operator, "listening")["address"].clone();
    let connect = |header: &str| {
        let mut stream = TcpStream::connect(text(&address)).unwrap();
        stream.set_read_timeout(Some(Duration::from_secs(120))).unwrap();
        _ = write!(stream, "GET /healthz HTTP/1.1\r\nX-Filler: {header}");
        stream
    };
    let reply_before_the_close = |mut stream: TcpStream| {
        let mut reply = Vec::new();
        let failure = stream.read_to_end(&mut reply).err().map(|error| error.kind());
        assert!(matches!(failure, None | Some(std::io::ErrorKind::ConnectionReset)), "{failure:?}");
        String::from_utf8(reply).unwrap()
    };

    let unfinished: Vec<TcpStream> = (0..200).map(|_| connect("never ends")).collect();
    assert_eq!(Endpoints::of(&lab, &operator).get("/healthz").0, 200);
    assert_says(reply_before_the_close(connect("short\r\n\r\n")), "200 OK");
    let oversized = reply_before_the_close(connect(&format!("{}\r\n\r\n", "x".repeat(64 * 1024))));
    assert!(!oversized.contains("200 OK"), "{oversized}");
    unfinished.into_iter().for_each(|stream| _ = reply_before_the_close(stream));
}

#[test]
fn a_tenants_text_forges_no_line_and_steers_no_terminal_in_either_log_format() {
    for format in ["text", "json"] {
        let lab = Lab::new();
        let forged = format!("{}/x\nFORGED event=\"retired\" \u{202e}\u{9b}2J y", lab.namespace);
        let forged = json!({"tokenrotor.dev/rotation": forged});
        lab.create("v1", "Secret", "taken", json!({"metadata": {"annotations": forged}}));
        let mut command = binary();
        command.args(["run", "--listen=127.0.0.1:0", "--log-format", format, "--namespace", &lab.namespace]);
        let kubeconfig = lab.kubeconfig(&lab.plane.server.url, Identity::Token(&lab.operator_token));
        let operator = lab.start(command.env("KUBECONFIG", kubeconfig));
        lab.apply(json!({"secrets": [{"name": "taken"}]}));

        let log =
            eventually("the warning", || Some(operator.0.log()).filter(|log| log.contains("TargetConflict")));
        let warning = log.lines().find(|line| line.contains("TargetConflict")).unwrap();
        assert_says(warning, "FORGED");
        assert!(!log.contains(['\u{202e}', '\u{9b}']), "{warning}");
        assert!(!log.lines().any(|line| line.starts_with("FORGED")), "{warning}");
        assert!(format == "text" || serde_json::from_str::<Value>(warning).is_ok(), "{warning}");
    }
}
