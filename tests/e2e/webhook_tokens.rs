//! `binding: Webhook`. These tests are the same for a real 1.37 and for the stand-in.

use serde_json::{Value, json};
use testbed::{Action, Api, ControlPlane, Identity, Proxy, eventually, path};

use crate::{
    lab::*,
    webhook_stand_in::{ADMISSION, WebhookServer},
};

const VALIDATING: &str = "ValidatingWebhookConfiguration";
const URL: &str = "https://127.0.0.1:1/check";

/// Named after the lab. Its rule is for a resource that does not exist, so it is never called.
fn create_configuration(lab: &Lab, kind: &str, addresses: &[Value]) -> String {
    let rules = json!([{"apiGroups": ["apps"], "apiVersions": ["v1"], "resources": ["nothings"], "operations": ["CREATE"]}]);
    let entry = |(index, address)| json!({"name": format!("hook{index}.example.com"), "clientConfig": address, "rules": rules, "sideEffects": "None", "admissionReviewVersions": ["v1"]});
    let webhooks: Vec<_> = addresses.iter().enumerate().map(entry).collect();
    lab.admin.create(&json!({"apiVersion": ADMISSION, "kind": kind, "metadata": {"name": lab.namespace}, "webhooks": webhooks})).ok();
    path(ADMISSION, "", &format!("{}s", kind.to_lowercase()), &lab.namespace)
}

fn manifest(lab: &Lab, kind: &str, group: &str) -> Value {
    lab.manifest(
        NAME,
        json!({"binding": "Webhook", "webhook": {"kind": kind, "name": lab.namespace, "apiGroup": group}}),
    )
}

/// With the rights that `tokenrotor rbac` prints.
fn apply<'a>(lab: &'a Lab, manifest: &Value) -> Rotation<'a> {
    lab.grant_least(manifest);
    lab.admin.create(manifest).ok();
    lab.rotation(NAME)
}

fn proxy_before(server: &WebhookServer, lab: &Lab) -> Proxy {
    let anonymous = lab.kubeconfig(server.url(), Identity::Anonymous);
    Proxy::start(&Api::from_kubeconfig(&std::fs::read_to_string(anonymous).unwrap()))
}

#[test]
fn a_token_is_bound_attested_checked_and_verified_with_only_the_printed_rights() {
    let service = json!({"service": {"namespace": "policy", "name": "hook"}});
    for (kind, flag, address, audience) in [
        (VALIDATING, "--validating-webhook", json!({"url": URL}), URL),
        ("MutatingWebhookConfiguration", "--mutating-webhook", service, "https://hook.policy.svc:443/"),
    ] {
        let lab = Lab::without_rights(&SHARED);
        let server = WebhookServer::start(lab.plane);
        let configuration = create_configuration(&lab, kind, &[address]);
        let _operator = lab.start_operator_at(server.url(), &[]);
        let rotation = apply(&lab, &manifest(&lab, kind, "apps"));

        let status = rotation.ready_at(1);
        assert_eq!(
            (text(&status["grantedLifetime"]), text(&condition(&status, "Verified")["status"])),
            ("10m", "True")
        );
        assert!(
            (285..=300).contains(&seconds_between(&status["current"]["issuedAt"], &status["nextRotationAt"]))
        );
        assert_eq!(lab.secret_names(), [LEDGER, TARGET]);
        let (token, uid) = (lab.token(), lab.admin.get(&configuration).unwrap()["metadata"]["uid"].take());
        let claims = claims(&token);
        assert_eq!(claims["aud"], json!([audience]));
        assert_eq!(claims["kubernetes.io"][kind.to_lowercase()], json!({"name": lab.namespace, "uid": uid}));
        assert_eq!(claims["kubernetes.io"]["attestations"], json!({"admissionReviewAPIGroups": ["apps"]}));

        let verify = |audience, name, group| {
            lab.cli(
                &format!("verify --audience {audience} {flag} {name} --api-group {group}"),
                format!("Bearer {token}\n"),
            )
        };
        assert_says(verify(audience, lab.namespace.as_str(), "apps").ok(), "attests the API group apps");
        assert_says(verify(audience, &lab.namespace, "batch").failed(1), "batch");
        assert_says(verify(audience, "another", "apps").failed(1), "another");
        assert_says(verify("https://other.example/", &lab.namespace, "apps").failed(1), "audience");
        assert_says(lab.cli("inspect", &token).ok(), &format!("{kind} {}", lab.namespace));

        rotation.ask("rotate", "Done");
        rotation.reports("PreviousRevoked", "ValidUntilExpiry");
        assert_message(&rotation.ask("revoke", "Refused")["requests"]["revoke"], "stay valid until");
    }
}

#[test]
fn rbac_lets_the_service_account_attest_exactly_that_group() {
    let lab = Lab::without_rights(&SHARED);
    let objects = lab.grant_least(&manifest(&lab, VALIDATING, "apps"));
    let attests = |pair: &&[Value]| pair[0]["rules"][0]["verbs"][0] == "attest";
    let Some([role, binding]) = objects.windows(2).find(attests) else { panic!("{objects:?}") };
    let rule = json!({"apiGroups": ["authentication.k8s.io"], "resources": ["admissionReviewAPIGroups"], "resourceNames": ["apps"], "verbs": ["attest"]});
    assert_eq!((text(&role["kind"]), &role["rules"]), ("ClusterRole", &json!([rule])));
    assert_eq!(
        binding["subjects"],
        json!([{"kind": "ServiceAccount", "name": NAME, "namespace": lab.namespace}])
    );
}

#[test]
fn a_recreated_configuration_or_a_changed_address_gets_a_new_token() {
    let lab = Lab::new();
    let server = WebhookServer::start(lab.plane);
    let configuration = create_configuration(&lab, VALIDATING, &[json!({"url": URL})]);
    let _operator = lab.start_operator_at(server.url(), &[]);
    let rotation = apply(&lab, &manifest(&lab, VALIDATING, "*"));
    rotation.ready_at(1);
    assert_eq!(lab.await_event("WildcardAttestation")["type"], "Warning");

    lab.admin.delete(&configuration).ok();
    rotation.reports("Stalled", "WebhookNotFound");
    create_configuration(&lab, VALIDATING, &[json!({"url": URL})]);
    rotation.ready_at(2);

    let moved =
        json!([{"op": "replace", "path": "/webhooks/0/clientConfig/url", "value": format!("{URL}/")}]);
    let changed = lab.admin.call("PATCH", &configuration, "application/json-patch+json", &moved).ok();
    assert_eq!(retired(&rotation.ready_at(3), 1)["cause"], "WebhookChanged");
    assert_eq!(claims(&lab.token())["aud"], json!([format!("{URL}/")]));
    assert_eq!(lab.admin.get(&configuration), Some(changed));
}

#[test]
fn at_its_end_the_token_leaves_its_target_and_is_not_called_dead() {
    let lab = Lab::new();
    let server = WebhookServer::start(lab.plane);
    create_configuration(&lab, VALIDATING, &[json!({"url": URL})]);
    let _operator = lab.start_operator_at(server.url(), &[]);
    let rotation = apply(&lab, &manifest(&lab, VALIDATING, "apps"));
    rotation.ready_at(1);

    rotation.change(json!({"endsAt": "2020-01-31T17:00:00Z"}));
    assert_eq!(rotation.outcome(1, "ValidUntilExpiry")["cause"], "Ended");
    assert_message(&rotation.reports("Ready", "Ending"), "but a token may work until");
    eventually("the target to go", || lab.secret(TARGET).is_none().then_some(()));
}

#[test]
fn what_the_server_would_deny_without_a_word_is_explained() {
    let lab = Lab::new();
    let server = WebhookServer::start(lab.plane);
    let kubeconfig = lab.kubeconfig(server.url(), Identity::Token(&lab.operator_token));
    let preflight =
        || lab.cli_as(&kubeconfig, &format!("preflight deployer --operator {}", lab.operator_user), "");
    let _operator = lab.start_operator_at(server.url(), &[]);
    lab.admin.create(&manifest(&lab, VALIDATING, "batch")).ok();
    let rotation = lab.rotation(NAME);
    let explains = |reason: &str, cause: &str| {
        rotation.until(cause, |status| {
            let found = condition(status, "PreflightPassed");
            found["reason"] == reason && text(&found["message"]).contains(cause)
        });
        assert_says(preflight().failed(1), cause);
    };

    explains("WebhookNotFound", "does not exist");
    create_configuration(
        &lab,
        VALIDATING,
        &[json!({"url": URL}), json!({"url": "https://127.0.0.1:1/other"})],
    );
    explains("WebhookMismatch", "set spec.webhook.entry to one of hook0.example.com, hook1.example.com");
    rotation.change(json!({"webhook": {"entry": "hook2.example.com"}}));
    explains("WebhookMismatch", "has no webhook hook2.example.com");
    rotation.change(json!({"webhook": {"entry": "hook1.example.com"}}));
    explains("WebhookMismatch", "has no rule for the API group batch");
    rotation.change(json!({"webhook": {"apiGroup": "apps"}}));
    explains("AttestationNotAllowed", "may not attest admissionReviewAPIGroups apps");
    assert_eq!(lab.secret_names(), [""; 0]);

    lab.grant_least(&manifest(&lab, VALIDATING, "apps"));
    rotation.ready_at(1);
    assert_says(
        preflight().ok(),
        "the server binds tokens to it, with the audience https://127.0.0.1:1/other",
    );
}

#[test]
fn a_denial_that_the_configuration_does_not_explain_fails_the_preflight_and_is_retried() {
    let lab = Lab::new();
    let server = WebhookServer::start(lab.plane);
    create_configuration(&lab, VALIDATING, &[json!({"url": URL})]);
    let proxy = proxy_before(&server, &lab);
    // As if the webhook's address had changed after the configuration was read.
    proxy.set_rule(|call| {
        if !call.is("POST", "/token") {
            return Action::Forward;
        }
        let mut request = call.body();
        request["spec"]["audiences"] = json!(["https://127.0.0.1:1/moved"]);
        Action::Answer(call.forward_with(&request))
    });
    let _operator = lab.start_operator_at(&proxy.url, &[]);
    let rotation = apply(&lab, &manifest(&lab, VALIDATING, "apps"));

    let advice = format!("has a webhook at {URL} with a rule for the API group apps");
    assert_message(&rotation.reports("Ready", "MintFailed"), &advice);
    let kubeconfig = lab.kubeconfig(&proxy.url, Identity::Token(&lab.operator_token));
    let report = lab.cli_as(&kubeconfig, &format!("preflight deployer --operator {}", lab.operator_user), "");
    assert_says(report.failed(1), &format!("✗ webhook: the API server denied a token for {VALIDATING}"));

    proxy.set_rule(|_| Action::Forward);
    rotation.ready_at(1);
}

#[test]
fn an_operator_that_may_not_review_access_learns_of_a_missing_attest_from_the_mint() {
    let lab = Lab::without_rights(&SHARED);
    let server = WebhookServer::start(lab.plane);
    create_configuration(&lab, VALIDATING, &[json!({"url": URL})]);
    let _operator = lab.start_operator_at(server.url(), &[]);
    lab.grant_least(&manifest(&lab, VALIDATING, "batch"));
    lab.admin.create(&manifest(&lab, VALIDATING, "apps")).ok();
    assert_message(
        &lab.rotation(NAME).reports("Stalled", "AttestationNotAllowed"),
        "may not attest admissionReviewAPIGroups apps",
    );
    assert_eq!(lab.secret(TARGET), None);
}

/// Against the real server as it is: too old, or from 1.37 with the gate off.
#[test]
fn a_server_that_cannot_bind_to_webhooks_stalls_the_rotation_and_says_why() {
    let lab = Lab::new();
    create_configuration(&lab, VALIDATING, &[json!({"url": URL})]);
    let (_operator, proxy) = lab.start_proxied_operator();
    let manifest = manifest(&lab, VALIDATING, "apps");
    let rotation = apply(&lab, &manifest);
    let gate_is_off = "feature gate APIServerWebhookAuthenticationToken turned off";
    let cause = if ControlPlane::minor_version() < 37 { "older than 1.37" } else { gate_is_off };
    assert_message(&rotation.reports("Stalled", "WebhookBindingUnsupported"), cause);
    lab.preflight_says(&manifest, 1, cause);

    let refusal = "cannot bind token to object of type admissionregistration.k8s.io/v1, Kind=ValidatingWebhookConfiguration \
                   (feature gate APIServerWebhookAuthenticationToken is disabled)";
    proxy.set_rule(
        move |call| if call.is("POST", "/token") { Action::fail(400, refusal) } else { Action::Forward },
    );
    rotation.request("rotate");
    rotation.until("the gate to be named", |status| says(condition(status, "Stalled"), gate_is_off));
    assert_eq!(lab.secret(TARGET), None);
}

#[test]
fn a_token_that_lacks_the_binding_or_whose_review_does_is_never_delivered() {
    let lab = Lab::new();
    let server = WebhookServer::start(lab.plane);
    create_configuration(&lab, VALIDATING, &[json!({"url": URL})]);
    let proxy = proxy_before(&server, &lab);
    proxy.set_rule(|call| {
        let plain = json!({"spec": {"audiences": [URL], "expirationSeconds": 600}});
        if call.is("POST", "/token") { Action::Answer(call.forward_with(&plain)) } else { Action::Forward }
    });
    let _operator = lab.start_operator_at(&proxy.url, &[]);
    let rotation = apply(&lab, &manifest(&lab, VALIDATING, "apps"));
    assert_message(
        &rotation.reports("Verified", "TokenRejected"),
        "lacks the subject, binding or attestation",
    );

    proxy.set_rule(|call| {
        if !call.is("POST", "/tokenreviews") {
            return Action::Forward;
        }
        let mut reply = call.forward();
        reply.body["status"]["user"]["extra"]["attestation.authentication.kubernetes.io/admissionReviewAPIGroups"] = json!(["*"]);
        Action::Answer(reply)
    });
    rotation.until("the review to be doubted", |status| {
        says(condition(status, "Verified"), "no matching attestation.")
    });
    assert_eq!(lab.secret(TARGET), None);
}
