//! Who a request is put down to, with the admission policies in force.

use serde_json::{Value, json};
use testbed::{Identity, eventually, run};

use crate::{installation::*, lab::*};

const ANNOTATION: &str = "tokenrotor.dev/rotate-requester";

#[test]
fn a_request_is_put_down_only_to_the_user_who_made_it() {
    let installation = Installation::kustomized("default");
    let lab = installation.lab();
    let operator = installation.start_operator();
    eventually("the operator to check the policies", || {
        operator.0.log().contains("bindings/tokenrotor-secrets").then_some(())
    });
    let rotation = lab.apply(json!({"gracePeriod": "1h"}));
    rotation.ready_at(1);
    let rules = json!([{"apiGroups": ["*"], "resources": ["tokenrotations"], "verbs": ["get", "patch"]}]);
    let [_, mallory] = ["alice", "mallory"].map(|name| account_with(&lab, name, &rules));
    let alice = format!("system:serviceaccount:{}:alice", lab.namespace);
    let kubeconfig =
        lab.kubeconfig(&lab.plane.server.url, Identity::Token(&lab.admin.mint(&lab.namespace, "alice")));

    lab.cli_as(&kubeconfig, "rotate deployer --reason drill", "").ok();
    let requester = json!({"user": alice, "reason": "drill", "verified": true});
    assert_eq!(rotation.status()["requests"]["rotate"]["requester"], requester);
    let record = eventually("the record", || {
        operator.audit_records().into_iter().find(|record| record["event"] == "request")
    });
    assert_eq!([&record["requested_by"], &record["reason"]], [&*alice, "drill"]);
    assert_says(lab.cli("status deployer", "").ok(), &format!("{alice}: drill"));

    let signed = rotation.get().unwrap()["metadata"]["annotations"].take();
    for forged in [format!(r#"{{"user":"{alice}","id":"2"}}"#), format!(r#"{{"id":"2","user":"{alice}"}}"#)] {
        let annotations = json!({"tokenrotor.dev/rotate": "2", ANNOTATION: forged});
        let reply = mallory.patch(&rotation.path, &json!({"metadata": {"annotations": annotations}}));
        assert_eq!(reply.status, 403);
        assert_message(&reply.body, "a request can name only you as its requester");
    }

    // Alice's annotation stays, and counts for her request alone.
    lab.kubectl(&["annotate", "--overwrite", "trot", NAME, "tokenrotor.dev/rotate=plain"], "").ok();
    let status = rotation.until("the plain request", |status| status["requests"]["rotate"]["id"] == "plain");
    assert_eq!(status["requests"]["rotate"]["requester"], Value::Null);

    // A restore creates the rotation with its annotations, which nobody has checked.
    let mut restored = lab.manifest("restored", json!({}));
    restored["metadata"]["annotations"] = signed;
    lab.admin.create(&restored).ok();
    let status = lab
        .rotation("restored")
        .until("the restored request", |status| status["requests"]["rotate"].is_object());
    assert_eq!(
        status["requests"]["rotate"]["requester"],
        json!({"user": alice, "reason": "drill", "verified": false})
    );

    // Only someone who may give access can be recorded as having given it, and only in their own name.
    lab.cli("create bob --service-account deployer --for 1h --reason OPS-12", "").ok();
    lab.cli_as(&kubeconfig, "suspend bob --reason holiday", "").ok();
    let bob = lab.rotation("bob");
    let status = bob.until("both signatures", |status| status["suspendedBy"].is_object());
    let signer =
        |field: &str| json!([status[field]["user"], status[field]["reason"], status[field]["verified"]]);
    assert_eq!(signer("grantedBy"), json!(["admin", "OPS-12", true]));
    assert_eq!(signer("suspendedBy"), json!([alice, "holiday", true]));
    let signed_by = |user: &str| {
        let value = format!(r#"{{"user":"{user}","id":{}}}"#, status["grantedBy"]["id"]);
        json!({"metadata": {"annotations": {"tokenrotor.dev/grant-requester": value}}})
    };
    assert_message(&lab.admin.patch(&bob.path, &signed_by(&alice)).body, "can name only you");
    let later = json!({"spec": {"endsAt": "2999-01-01T00:00:00Z"}});
    for patch in [&signed_by(&alice.replace("alice", "mallory")), &later] {
        assert_message(&mallory.patch(&bob.path, patch).body, "you need the right to create");
    }
    lab.admin.patch(&bob.path, &later).ok();
    bob.until("the later end to be nobody's", |status| status["grantedBy"]["verified"] == false);

    // With the token on standard input, the question is put to the terminal.
    let (token, file) = (lab.token(), lab.plane.file("build.log"));
    std::fs::write(&file, &token).unwrap();
    let on_a_terminal = |answer: &str| {
        let command = format!("tokenrotor revoke --found-in - --reason leak < {}", file.display());
        run(
            lab.with_programs("script", lab.plane.admin_kubeconfig()).args(["-qec", &command, "/dev/null"]),
            answer,
        )
    };
    let declined = on_a_terminal("n\n").failed(1);
    assert_says(&declined, "This would kill 1 token. Go on?");
    assert!(lab.accepts(&token));
    assert_no_token(&(declined + &on_a_terminal("y\n").ok()));
    assert!(!lab.accepts(&token));
    assert_eq!(
        rotation.outcome(2, "Revoked")["requester"],
        json!({"user": "admin", "reason": "leak", "verified": true})
    );
}
