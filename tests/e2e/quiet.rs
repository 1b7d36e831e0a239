//! What the operator does not do: leak a token, write at rest, or linger after SIGTERM.

use serde_json::json;
use testbed::Action;

use crate::lab::*;

#[test]
fn at_rest_and_after_a_restart_nothing_is_written() {
    let lab = Lab::new();
    let start = || lab.start_operator_at(&lab.plane.server.url, &["--check-interval=1s"]);
    let mut operator = start();
    let rotation = lab.apply(json!({"gracePeriod": "0s"}));
    rotation.ready_at(1);
    rotation.ask("rotate", "Done");
    rotation.outcome(1, "Revoked");
    lab.await_event("Revoked");
    operator.await_reconciles(1);
    let writes = lab.writes();

    operator.await_reconciles(3);
    operator.0.signal("TERM");
    assert!(operator.0.wait().success());
    assert_eq!(operator.records().last().unwrap()["message"], "stopped");

    let operator = start();
    operator.await_reconciles(3);
    assert_eq!(lab.writes(), writes);
    assert_eq!(operator.audit_records().len(), 0);
}

#[test]
fn no_token_reaches_the_log_the_status_or_the_events_even_when_the_server_quotes_it() {
    let lab = Lab::new();
    let (operator, proxy) = lab.start_proxied_operator();
    let rotation = lab.apply(json!({"gracePeriod": "0s", "audiences": ["vault"]}));
    rotation.ready_at(1);
    let mut seen = String::new();

    for (broken, reason) in [
        ("/tokenreviews", "check the new token"),
        ("-ledger", "write the ledger"),
        ("-token", "write Secret"),
    ] {
        proxy.set_rule(move |call| {
            let has_token = call.body()["spec"]["token"].is_string()
                || call.body()["data"].as_object().is_some_and(|data| !data.is_empty());
            if has_token && call.path().ends_with(broken) {
                Action::fail(422, &call.body().to_string())
            } else {
                Action::Forward
            }
        });
        rotation.request("rotate");
        let status = rotation.until(reason, |status| says(condition(status, "Reconciling"), reason));
        assert_message(condition(&status, "Reconciling"), "[withheld]");
        seen += &status.to_string();
    }
    proxy.set_rule(|call| {
        if !call.is("POST", "/token") {
            return Action::Forward;
        }
        let mut reply = call.forward();
        reply.body["status"] = reply.body["status"]["token"].take();
        Action::Answer(reply)
    });
    rotation.request("rotate");
    assert_message(&rotation.reports("Reconciling", "MintFailed"), "a reply that cannot be read");
    proxy.clear_rule();
    rotation.outcome(1, "Revoked");

    let secrets = lab.admin.get(&lab.path("secrets", "")).unwrap();
    let metadata: Vec<_> = items(&secrets["items"]).iter().map(|secret| &secret["metadata"]).collect();
    assert_no_token(&format!("{seen}{}", json!([rotation.get(), lab.events(), metadata])));
    assert!(operator.records().iter().any(|record| record["level"] == "TRACE"));
    assert_no_token(&operator.0.log());
}
