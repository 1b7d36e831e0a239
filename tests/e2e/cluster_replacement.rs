//! `cluster add --replace` deletes nothing until it knows that it can finish, and that the caller wants it to.

use std::sync::{Arc, Mutex};

use serde_json::{Value, json};
use testbed::{Action, ControlPlane, Proxy, path, run};

use crate::{fleet::*, lab::*};

fn account_uid(hub: &Hub<'_>) -> Option<Value> {
    Some(hub.remote.admin.get(&path("v1", HUBS, "serviceaccounts", &hub.name))?["metadata"]["uid"].take())
}

#[test]
fn replace_lists_only_the_metadata_of_secrets_and_deletes_nothing_if_that_fails() {
    let (plane, remote) = (ControlPlane::start(&[]), ControlPlane::without_crd(&[]));
    let hub = Hub::install(&plane, &remote, "bulky");
    let _operator = hub.start_operator();
    hub.add("").ok();
    hub.create("app", "").ok();
    let large = json!({"stringData": {"release": "x".repeat(100_000)}});
    for index in 0..30 {
        apply_secret(&remote.admin, "bulky", &format!("large-{index}"), &large).ok();
    }
    let front = Proxy::start_https(&remote.server.anonymous, &remote.authority);
    let kubeconfig = std::fs::read_to_string(remote.admin_kubeconfig()).unwrap();
    let kubeconfig = hub.write_file(&kubeconfig.replace(&remote.server.url, &front.url));
    let replace =
        || hub.cli(&format!("cluster add prod --replace --remote-kubeconfig {}", kubeconfig.display()));

    let (token, before) = (hub.token("app"), (account_uid(&hub), hub.markers()));
    front.set_rule(
        |call| if call.is("GET", "/secrets") { Action::fail(403, "denied") } else { Action::Forward },
    );
    assert_says(replace().failed(1), "cannot list Secrets on the remote");
    assert_eq!((account_uid(&hub), hub.markers()), before);

    let calls = Arc::new(Mutex::new(Vec::new()));
    let seen = calls.clone();
    front.set_rule(move |call| {
        let is_metadata = call.accept().is_some_and(|accept| accept.contains("as=PartialObjectMetadataList"));
        seen.lock().unwrap().extend(match call.method() {
            "DELETE" => Some("delete"),
            _ if call.is("GET", "/secrets") => Some(if is_metadata { "list metadata" } else { "fetch data" }),
            _ => call.path().contains("/secrets/large-").then_some("fetch data"),
        });
        Action::Forward
    });
    replace().ok();
    let calls = calls.lock().unwrap();
    assert_eq!(calls[..3], ["list metadata", "delete", "list metadata"]);
    assert!(!calls.contains(&"fetch data"), "{calls:?}");
    assert!(!hub.is_accepted(&token) && hub.is_accepted(&hub.credential()));
}

#[test]
fn on_a_terminal_replace_asks_first_unless_it_is_told_yes() {
    let plane = ControlPlane::start(&[]);
    let hub = Hub::install(&plane, &REMOTE, "asking");
    let _operator = hub.start_operator();
    hub.add("").ok();
    let on_a_terminal = |flags: &str, answer: &str| {
        let remote = REMOTE.admin_kubeconfig();
        let command =
            format!("tokenrotor cluster add prod --replace {flags} --remote-kubeconfig {}", remote.display());
        let command = format!("stty cols 500 rows 24; {command}");
        let mut terminal = hub.tenant.with_programs("script", plane.admin_kubeconfig());
        terminal.env("SHELL", "sh").env("NO_COLOR", "1").env("TERM", "dumb");
        run(terminal.args(["--quiet", "--return", "--command", &command, "/dev/null"]), answer)
    };

    let first = account_uid(&hub);
    let declined = on_a_terminal("", "n\n").failed(1);
    assert_says(&declined, "This would delete ServiceAccount tokenrotor-hubs/asking");
    assert_says(&declined, "nothing was done");
    assert_eq!(account_uid(&hub), first);

    assert_says(on_a_terminal("", "y\n").ok(), "[y/N]");
    let second = account_uid(&hub);
    assert!(second.is_some() && second != first);

    let unasked = on_a_terminal("--yes", "n\n").ok();
    assert!(!unasked.contains("[y/N]") && account_uid(&hub) != second, "{unasked}");
}
