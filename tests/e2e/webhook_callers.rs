//! The real kube-apiserver calls the example webhook with a token that the operator delivered.

#[path = "../../examples/webhook.rs"]
#[allow(dead_code, reason = "its main is not called")]
mod example;

use std::{
    fs,
    sync::{Arc, Mutex},
};

use base64::{Engine, prelude::BASE64_STANDARD};
use clap::Parser;
use serde_json::{Value, json};
use testbed::{Action, Api, ControlPlane, Identity, Proxy, RUNTIME, eventually, throughout};

use crate::{lab::*, webhook_stand_in::ADMISSION};

const AUDIENCE: &str = "https://require-owner.example/validate";

#[test]
fn the_api_server_goes_on_calling_the_webhook_across_a_rotation_while_a_stranger_gets_401() {
    let files = tempfile::tempdir().unwrap();
    let write = |name: &str, content: &str| {
        // By a rename, so that the API server never reads half a token.
        fs::write(files.path().join("new"), content).unwrap();
        fs::rename(files.path().join("new"), files.path().join(name)).unwrap();
        files.path().join(name).display().to_string()
    };
    let users = json!([{"name": "*", "user": {"tokenFile": files.path().join("token")}}]);
    let kubeconfig =
        write("kubeconfig", &json!({"apiVersion": "v1", "kind": "Config", "users": users}).to_string());
    let api_version = "apiserver.config.k8s.io/v1";
    let plugin = json!({"apiVersion": api_version, "kind": "WebhookAdmissionConfiguration", "kubeConfigFile": kubeconfig});
    let plugins = json!([{"name": "ValidatingAdmissionWebhook", "configuration": plugin}]);
    let admission = write(
        "admission",
        &json!({"apiVersion": api_version, "kind": "AdmissionConfiguration", "plugins": plugins}).to_string(),
    );

    let plane = ControlPlane::start(&["--admission-control-config-file", &admission]);
    let lab = Lab::without_rights(&plane);
    lab.grant_everything();
    let _operator = lab.start_operator();
    let rotation = lab.apply(json!({"audiences": [AUDIENCE]}));
    rotation.ready_at(1);
    let first = lab.token();
    write("token", &first);

    // The webhook's TokenReviews show which token it was called with.
    let (proxy, last_reviewed) = (Proxy::start(&plane.server.anonymous), Arc::new(Mutex::new(Value::Null)));
    let reviewed = last_reviewed.clone();
    proxy.set_rule(move |call| {
        if call.is("POST", "/tokenreviews") {
            *reviewed.lock().unwrap() = call.body()["spec"]["token"].take();
        }
        Action::Forward
    });
    let client_of = |url: &str, identity| {
        Api::from_kubeconfig(&fs::read_to_string(lab.kubeconfig(url, identity)).unwrap())
    };
    let serving = plane.authority.issue("webhook");
    let options = example::Options::parse_from([
        "webhook".to_owned(),
        "--listen=127.0.0.1:0".to_owned(),
        format!("--tls-cert={}", write("tls.crt", &serving.certificate)),
        format!("--tls-key={}", write("tls.key", &serving.key)),
        format!("--audience={AUDIENCE}"),
        "--validating-webhook=require-owner".to_owned(),
        format!("--allow-marker-bound={}/{NAME}", lab.namespace),
        "--token-review".to_owned(),
    ]);
    let client = client_of(&proxy.url, Identity::Token(&lab.operator_token)).client;
    let server = RUNTIME.block_on(example::Server::bind(options, client)).unwrap();
    let url = format!("https://{}", server.address().unwrap());
    RUNTIME.spawn(server.serve());

    let webhook = json!({
        "name": "require-owner.example.com",
        "clientConfig": {"url": format!("{url}/validate"), "caBundle": BASE64_STANDARD.encode(plane.authority.pem())},
        "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "resources": ["configmaps"], "operations": ["CREATE"]}],
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": lab.namespace}},
        "sideEffects": "None",
        "admissionReviewVersions": ["v1"],
        "timeoutSeconds": 30,
    });
    let metadata = json!({"name": "require-owner"});
    lab.admin.create(&json!({"apiVersion": ADMISSION, "kind": "ValidatingWebhookConfiguration", "metadata": metadata, "webhooks": [webhook]})).ok();
    let create = |labels: Value| {
        lab.admin.create(&lab.object(
            "v1",
            "ConfigMap",
            &unique("map"),
            json!({"metadata": {"labels": labels}}),
        ))
    };
    let denial = eventually("the webhook to be called", || {
        Some(create(json!({}))).filter(|reply| reply.status != 201)
    });
    assert_message(&denial.body, "needs the label \"owner\"");

    let stranger = client_of(&url, Identity::Anonymous);
    assert_eq!(stranger.post("/validate", &json!({})).status, 401);
    assert_eq!(stranger.bearer(&lab.operator_token).post("/validate", &json!({})).status, 401);

    rotation.ask("rotate", "Done");
    let second = lab.token();
    write("token", &second);
    let admits = || _ = create(json!({"owner": "ci"})).ok();
    throughout("the API server to read the new token", || *last_reviewed.lock().unwrap() == second, admits);
    rotation.request("finalize");
    throughout("the proof", || retired(&rotation.status(), 1)["outcome"] == "Revoked", admits);
    assert_eq!(stranger.bearer(&first).post("/validate", &json!({})).status, 401);

    let verify = format!("verify --audience {AUDIENCE} --validating-webhook require-owner --api-group apps");
    let opted_in = format!("{verify} --allow-marker-bound {}/{NAME}", lab.namespace);
    assert_says(lab.cli(&verify, &second).failed(1), "bound");
    assert_says(lab.cli(&opted_in, &first).ok(), "is the pinned ServiceAccount");
    lab.cli(&format!("{opted_in} --token-review"), &first).failed(1);
}
