//! Other people's Secrets, quotas and admission webhooks get in the way.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering},
};

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};
use testbed::{ControlPlane, eventually, path};

use crate::{lab::*, webhook_stand_in::ADMISSION};

#[test]
fn someones_own_secret_under_a_derived_name_is_reported_and_never_touched() {
    for (name, reason) in [
        ("deployer-slot-a", "SecretNameTaken"),
        ("deployer-slot-b", "SecretNameTaken"),
        (LEDGER, "SecretNameTaken"),
        (TARGET, "TargetNoConsent"),
    ] {
        let lab = Lab::new();
        let theirs = lab.create("v1", "Secret", name, json!({"stringData": {"password": "theirs"}}));
        let operator = lab.start_operator_at(&lab.plane.server.url, &["--check-interval=2s"]);
        operator.await_watches();
        let rotation = lab.apply(json!({"gracePeriod": "0s"}));
        assert_message(&rotation.reports("Stalled", reason), name);

        rotation.ask("revoke", "Done");
        assert_eq!(lab.secret(name), Some(theirs));
        lab.admin.delete(&lab.path("secrets", name)).ok();
        rotation.until("it to go on", |status| {
            condition(status, "Ready")["status"] == "True" && condition(status, "Stalled").is_null()
        });
        assert!(lab.accepts(&lab.token()));
    }
}

#[test]
fn a_target_made_immutable_keeps_its_token_alive_until_it_is_deleted() {
    let lab = Lab::new();
    let _operator = lab.start_operator();
    let rotation = lab.apply(json!({"gracePeriod": "0s", "secrets": [{"name": TARGET}, {"name": "other"}]}));
    rotation.ready_at(1);
    let old = lab.token();
    lab.admin.patch(&lab.path("secrets", TARGET), &json!({"immutable": true})).ok();

    let status = rotation.ask("rotate", "Done");
    assert_message(condition(&status, "Delivered"), "immutable");
    assert_eq!(condition(&status, "PreviousRevoked")["reason"], "AwaitingDelivery");
    assert_eq!([&status["targets"][0]["revision"], &status["targets"][1]["revision"]], [1, 2]);
    assert!(lab.token() == old && lab.secret("deployer-slot-a").is_some());

    lab.admin.delete(&lab.path("secrets", TARGET)).ok();
    rotation.ready_at(2);
    rotation.outcome(1, "Revoked");
}

#[test]
fn a_full_quota_stops_new_tokens_but_not_a_revoke() {
    let lab = Lab::new();
    let _operator = lab.start_operator();
    let rotation = lab.apply(json!({}));
    rotation.ready_at(1);
    let token = lab.token();
    let (quota, hard) = (lab.path("resourcequotas", "secrets"), json!({"secrets": "3"}));
    lab.create("v1", "ResourceQuota", "secrets", json!({"spec": {"hard": hard}}));
    lab.admin.patch(&format!("{quota}/status"), &json!({"status": {"hard": hard, "used": hard}})).ok();
    let try_secret = || {
        lab.admin
            .post(&(lab.path("secrets", "") + "?dryRun=All"), &json!({"metadata": {"name": "try"}}))
            .status
    };
    eventually("the quota to act", || (try_secret() == 403).then_some(()));

    rotation.request("rotate");
    assert_message(&rotation.reports("Reconciling", "MintFailed"), "exceeded quota");
    assert_eq!(condition(&rotation.status(), "Ready")["status"], "True");
    assert!(lab.accepts(&token));

    rotation.ask("revoke", "Done");
    lab.admin.delete(&quota).ok();
    rotation.ready_at(2);
    rotation.outcome(1, "Revoked");
}

/// The AdmissionResponse for a Secret.
type Answer = fn(&Value) -> Value;

/// A real mutating webhook on the lab's Secrets of one role. It acts while the returned switch is on.
fn interfere(lab: &Lab, role: &str, answer: Answer) -> Arc<AtomicBool> {
    let is_on = Arc::new(AtomicBool::new(true));
    let switch = is_on.clone();
    let url = testbed::serve_https(&lab.plane.authority, move |review| {
        let mut response = if switch.load(Ordering::SeqCst) {
            answer(&review["request"]["object"])
        } else {
            json!({"allowed": true})
        };
        response["uid"] = review["request"]["uid"].clone();
        json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response})
    });
    let webhook = json!({
        "name": "interfere.example.com",
        "clientConfig": {"url": url, "caBundle": BASE64_STANDARD.encode(lab.plane.authority.pem())},
        "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "resources": ["secrets"], "operations": ["CREATE", "UPDATE"]}],
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": lab.namespace}},
        "objectSelector": {"matchLabels": {"tokenrotor.dev/role": role}},
        "sideEffects": "None",
        "admissionReviewVersions": ["v1"],
    });
    let configuration = json!({"apiVersion": ADMISSION, "kind": "MutatingWebhookConfiguration", "metadata": {"name": lab.namespace}, "webhooks": [webhook]});
    lab.admin.create(&configuration).ok();
    let trial =
        json!({"metadata": {"name": "try", "labels": {"tokenrotor.dev/role": role}}, "data": {"try": ""}});
    eventually("the webhook to act", || {
        let reply = lab.admin.post(&(path("v1", &lab.namespace, "secrets", "") + "?dryRun=All"), &trial);
        (reply.body["data"] != trial["data"]).then_some(())
    });
    is_on
}

fn refuse_and_quote(secret: &Value) -> Value {
    json!({"allowed": false, "status": {"message": format!("not allowed: {}", secret["data"])}})
}

fn scramble(secret: &Value) -> Value {
    let keys = secret["data"].as_object().into_iter().flat_map(|data| data.keys());
    let patch: Vec<_> = keys.map(|key| json!({"op": "replace", "path": format!("/data/{key}"), "value": BASE64_STANDARD.encode(unique("noise"))})).collect();
    json!({"allowed": true, "patchType": "JSONPatch", "patch": BASE64_STANDARD.encode(json!(patch).to_string())})
}

fn relabel(_: &Value) -> Value {
    let patch = json!([
        {"op": "replace", "path": "/metadata/labels/tokenrotor.dev~1role", "value": "theirs"},
        {"op": "add", "path": "/data/theirs", "value": ""},
    ]);
    json!({"allowed": true, "patchType": "JSONPatch", "patch": BASE64_STANDARD.encode(patch.to_string())})
}

#[test]
fn a_webhook_that_refuses_or_changes_our_secrets_is_reported_and_causes_no_loop() {
    // Of its own, since on the shared one a webhook that is slow to answer would hold up other tests.
    let plane = ControlPlane::start(&[]);
    let cases: [(_, Answer, _); 6] = [
        ("marker", refuse_and_quote, "denied the request"),
        ("ledger", refuse_and_quote, "denied the request"),
        ("target", refuse_and_quote, "denied the request"),
        ("ledger", scramble, "an admission webhook changed what was written"),
        ("target", scramble, r#"an admission webhook changed what was written, in data["ca.crt"]"#),
        ("target", relabel, r#"changed what was written, in metadata.labels["tokenrotor.dev/role"]"#),
    ];
    for (role, answer, cause) in cases {
        let lab = Lab::without_rights(&plane);
        lab.grant_everything();
        let operator = lab.start_operator_at(&plane.server.url, &["--check-interval=1s"]);
        let rotation = lab.apply(json!({}));
        rotation.ready_at(1);
        let (old, is_on) = (lab.token(), interfere(&lab, role, answer));

        let writes_before = lab.writes().len();
        rotation.request("rotate");
        let status = rotation.until(cause, |status| says(condition(status, "Reconciling"), cause));
        assert_no_token(&status.to_string());
        operator.await_reconciles(4);
        assert!(lab.writes().len() - writes_before <= 20, "{role}: {:#?}", lab.writes());
        assert!(lab.secret("deployer-slot-a").is_some() && lab.accepts(&old));

        is_on.store(false, Ordering::SeqCst);
        assert_eq!(rotation.ready_at(2)["previous"]["revision"], 1, "{role}");
        assert!(lab.accepts(&lab.token()));
    }
}
