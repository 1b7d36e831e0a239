//! Secrets in which their owners have written a kubeconfig or Argo CD's `config`, and labels on Secrets.

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};
use testbed::{Api, Authority, ControlPlane, Proxy, eventually, path};

use crate::{fleet::*, lab::*, signer::Signer};

const ARGO_CDS: &str = "argocd.argoproj.io/secret-type";

fn argo_cds(server: &str, config: &Value) -> Value {
    let data = json!({"name": "prod", "project": "apps", "server": server, "config": config.to_string()});
    json!({"metadata": {"labels": {ARGO_CDS: "cluster"}}, "stringData": data})
}

fn config(lab: &Lab<'_>, secret: &str) -> Value {
    lab.value(secret, "config").unwrap().parse().unwrap()
}

/// What the server in the Secret answers to its token, if its certificate passes the Secret's CA.
fn knock_as_argo_cd(lab: &Lab<'_>, secret: &str) -> u16 {
    let config = config(lab, secret);
    let ca = &config["tlsClientConfig"]["caData"];
    let cluster = json!({"server": lab.value(secret, "server"), "certificate-authority-data": ca});
    let kubeconfig = json!({
        "current-context": "c",
        "contexts": [{"name": "c", "context": {"cluster": "c", "user": "c"}}],
        "clusters": [{"name": "c", "cluster": cluster}],
        "users": [{"name": "c", "user": {"token": config["bearerToken"]}}],
    });
    Api::from_kubeconfig(&kubeconfig.to_string()).knock()
}

fn kubeconfig(server: &str, ca: &str, token: &str) -> String {
    format!(
        "# Ours.\ncurrent-context: mine\nclusters:\n- name: c\n  cluster:\n    server: {server}\n    \
         certificate-authority-data: {}\n    proxy-url: https://proxy.example\n\
         contexts:\n- {{name: mine, context: {{cluster: c, user: u}}}}\nusers:\n- name: u\n  user:\n    token: {token}\n",
        BASE64_STANDARD.encode(ca)
    )
}

fn token_in(kubeconfig: &str) -> &str {
    kubeconfig.split_whitespace().last().unwrap()
}

#[test]
fn create_replaces_only_the_credential_in_argo_cds_and_fluxs_secrets() {
    let plane = ControlPlane::start(&[]);
    let hub = Hub::install(&plane, &REMOTE, "argocd");
    let (lab, _operator) = (&hub.tenant, hub.start_operator());
    hub.add("--label team=ops").ok();
    hub.add("--label tier=1").ok();
    assert_eq!(hub.renewal().get().unwrap()["spec"]["secretLabels"], json!({"team": "ops", "tier": "1"}));
    assert!(hub.markers().iter().any(|marker| marker["metadata"]["labels"]["team"] == "ops"));
    let ca = BASE64_STANDARD.encode(REMOTE.authority.pem());

    // A gateway with a CA of its own.
    let authority = Authority::new("gateway");
    let gateway = Proxy::start_https(&REMOTE.server.anonymous, &authority);
    let tls = json!({"caData": BASE64_STANDARD.encode(authority.pem())});
    lab.create(
        "v1",
        "Secret",
        "gated",
        argo_cds(&gateway.url, &json!({"bearerToken": "t", "tlsClientConfig": tls})),
    );
    assert_says(
        hub.create("gated", "--format ArgoCD -y").failed(1),
        "as behind a gateway, pass --secret gated",
    );
    let create = |flags| hub.create("gated", &format!("--format ArgoCD --secret gated {flags}"));
    assert_says(
        create("").failed(2),
        &format!("confirm that its server {} leads to the cluster prod", gateway.url),
    );
    let exported = create("--export");
    assert_says(
        &exported.stderr,
        &format!("accept-from=argocd/gated tokenrotor.dev/accept-server={}", gateway.url),
    );
    assert_says(exported.ok(), "tokenrotor.dev/rotations: argocd/argocd/gated");
    assert!(hub.consent().is_null() && hub.rotation("gated").get().is_none());
    create("--yes").ok();
    assert_eq!((knock_as_argo_cd(lab, "gated"), &config(lab, "gated")["tlsClientConfig"]), (200, &tls));

    // A client certificate, other settings and a query, in a Secret that is found by its server.
    let server = format!("{}/?team=a", REMOTE.server.url);
    let mut theirs = json!({
        "proxyUrl": "https://proxy.example", "disableCompression": true,
        "tlsClientConfig": {"caData": ca, "certData": "YQ==", "keyData": "Yg=="},
    });
    lab.create("v1", "Secret", "cluster-42", argo_cds(&server, &theirs));
    let create = |flags| hub.create("prod", &format!("--secret cluster-prod --format ArgoCD {flags}"));
    let asked = create("").failed(2);
    assert_says(&asked, "replaces the client certificate in Secret argocd/cluster-42. It stays valid until");
    assert_says(&asked, "replace the credential in Secret argocd/cluster-42");
    create("--yes").ok();
    (theirs["bearerToken"], theirs["tlsClientConfig"]) =
        (config(lab, "cluster-42")["bearerToken"].take(), json!({"caData": ca}));
    assert!(config(lab, "cluster-42") == theirs && hub.is_accepted(text(&theirs["bearerToken"])));
    assert_eq!(["project", "server"].map(|key| lab.value("cluster-42", key).unwrap()), ["apps", &server]);
    assert_eq!(lab.secret("cluster-prod"), None);
    create("").ok();

    // A kubeconfig under another key, with a legacy token.
    let legacy = Signer::of(&REMOTE).sign(&json!({
        "iss": "kubernetes/serviceaccount",
        "sub": "system:serviceaccount:argocd:deployer",
        "kubernetes.io/serviceaccount/secret.name": "long-lived",
    }));
    let with = |token: &str| kubeconfig(&REMOTE.server.url, &REMOTE.authority.pem(), token);
    lab.create("v1", "Secret", "flux", json!({"stringData": {"value.yaml": with(&legacy)}}));
    let created = hub.create("flux", "--secret flux --format Flux --yes").ok();
    let remote = REMOTE.admin_kubeconfig();
    assert_says(created, &format!("legacy retire -n argocd long-lived --kubeconfig {}", remote.display()));
    let delivered = lab.value("flux", "value.yaml").unwrap();
    assert!(delivered == with(token_in(&delivered)) && hub.is_accepted(token_in(&delivered)));
    assert_eq!(lab.value("flux", "value"), None);

    // A new Secret.
    hub.create("new", "--format Kubeconfig --key config --label team=ci --await-ack").ok();
    assert_eq!(config(lab, "new-token")["current-context"], "prod");
    assert_eq!(hub.rotation("new").status()["targets"][0]["state"], "AwaitingAck");
    let marker = REMOTE.admin.get(&path("v1", "argocd", "secrets", "argocd.argocd.new-slot-a"));
    for secret in [marker, lab.secret("new-token"), lab.secret("new-ledger")] {
        assert_eq!(secret.unwrap()["metadata"]["labels"]["team"], "ci");
    }
}

#[test]
fn by_a_manifest_a_gateway_waits_for_its_confirmation_and_lost_annotations_keep_the_token_alive() {
    let lab = Lab::new();
    let authority = Authority::new("gateway");
    let gateway = Proxy::start_https(&lab.plane.server.anonymous, &authority);
    let tls =
        json!({"caData": BASE64_STANDARD.encode(authority.pem()), "certData": "YQ==", "keyData": "Yg=="});
    let theirs = argo_cds(&gateway.url, &json!({"disableCompression": true, "tlsClientConfig": tls}));
    lab.create_consenting(&lab.namespace, "theirs", theirs);
    let _operator = lab.start_operator();
    let rotation =
        lab.apply(json!({"gracePeriod": "0s", "secrets": [{"name": "theirs", "format": "ArgoCD"}]}));
    let preflight = || lab.cli(&format!("preflight {NAME} --operator {}", lab.operator_user), "").ok();

    let stalled = rotation.reports("Stalled", "TargetServerUnconfirmed");
    assert_says(preflight(), "would send the token to");
    assert_eq!(lab.mints(), 0);
    run_printed_kubectl(lab.plane, text(&stalled["message"]));
    rotation.ready_at(1);
    let first = config(&lab, "theirs");
    assert!(first["disableCompression"] == true && first["tlsClientConfig"]["certData"].is_null());
    assert_eq!(knock_as_argo_cd(&lab, "theirs"), 200);

    lab.change_metadata("theirs", json!({"annotations": null}));
    rotation.ask("rotate", "Done");
    assert_message(&rotation.reports("PreviousRevoked", "AwaitingDelivery"), "/theirs, at most until");
    let stalled = rotation.reports("Stalled", "TargetLostAnnotations");
    assert_message(&stalled, "delivery to it has stopped. Revision 1 in it dies when the wait for delivery");
    assert_eq!(knock_as_argo_cd(&lab, "theirs"), 200);
    run_printed_kubectl(lab.plane, text(&stalled["message"]));
    rotation.outcome(1, "Revoked");
    assert_eq!(knock_as_argo_cd(&lab, "theirs"), 200);
}

#[test]
fn a_cluster_that_was_deleted_in_argo_cd_is_not_registered_again() {
    let lab = Lab::new();
    let theirs = argo_cds(&format!("{}?team=a", lab.plane.server.url), &json!({"bearerToken": "t"}));
    let create = |name| lab.create_consenting(&lab.namespace, name, theirs.clone());
    let targets = ["deleted", "unlabelled"]
        .map(|name| json!({"name": create(name)["metadata"]["name"], "format": "ArgoCD"}));
    let operator = lab.start_operator();
    let rotation =
        lab.apply(json!({"gracePeriod": "0s", "secrets": [targets[0], targets[1], {"name": TARGET}]}));
    rotation.ready_at(1);

    drop(operator);
    lab.admin.delete(&lab.path("secrets", "deleted")).ok();
    lab.change_metadata("unlabelled", json!({"labels": {ARGO_CDS: null}}));
    let (unlabelled, _operator) = (lab.secret("unlabelled"), lab.start_operator());
    rotation.ask("rotate", "Done");
    rotation.outcome(1, "Revoked");
    let delivered = rotation.reports("Delivered", "TargetDeleted");
    assert_message(&delivered, "/deleted was someone else's and has been deleted");
    assert_message(&delivered, "/unlabelled has lost its label");
    lab.admin.delete(&lab.path("secrets", LEDGER)).ok();
    rotation.ask("rotate", "Done");
    assert!(lab.secret("deleted").is_none() && lab.secret("unlabelled") == unlabelled);
    let preflight = lab.cli(&format!("preflight {NAME} --operator {}", lab.operator_user), "");
    assert_says(&preflight.stdout, "/deleted was someone else's");

    create("deleted");
    run_printed_kubectl(lab.plane, text(&delivered["message"]));
    rotation.ready_at(3);
}

#[test]
fn a_new_ca_is_to_be_acknowledged_again_and_argo_cd_is_never_left_to_its_own_account() {
    let lab = Lab::new();
    let (file, first, second) =
        (lab.plane.file(&unique("ca")), Authority::new("first").pem(), Authority::new("second").pem());
    std::fs::write(&file, &first).unwrap();
    let server = "https://k8s.example.com";
    let flux = json!({"stringData": {"value.yaml": kubeconfig(server, &first, "legacy")}});
    lab.create_consenting(&lab.namespace, "flux", flux);
    let theirs = argo_cds("https://kubernetes.default.svc", &json!({"bearerToken": "legacy"}));
    lab.create_consenting(&lab.namespace, "theirs", theirs);
    let flags =
        ["--public-server", server, "--public-ca-file", file.to_str().unwrap(), "--check-interval=1s"];
    let _operator = lab.start_operator_at(&lab.plane.server.url, &flags);
    let in_cluster = |name| json!({"name": name, "format": "ArgoCD", "endpoint": "InCluster"});
    let flux = json!({"name": "flux", "format": "Flux", "awaitAck": true});
    let rotation = lab.apply(json!({"secrets": [flux, in_cluster("theirs"), in_cluster("own")]}));
    rotation.ready_at(1);
    let await_state = |state| rotation.until(state, |status| status["targets"][0]["state"] == state);
    lab.cli(&format!("ack {NAME} --revision 1"), "").ok();
    await_state("Delivered");

    std::fs::write(&file, &second).unwrap();
    await_state("AwaitingAck");
    let delivered = lab.value("flux", "value.yaml").unwrap();
    assert!(
        delivered == kubeconfig(server, &second, token_in(&delivered)) && lab.accepts(token_in(&delivered))
    );

    rotation.delete();
    rotation.await_gone();
    for name in ["theirs", "own"] {
        let metadata = &lab.secret(name).unwrap()["metadata"];
        assert!(
            metadata["labels"][ARGO_CDS] == "cluster" && metadata["ownerReferences"].is_null(),
            "{metadata}"
        );
        let left = config(&lab, name)["bearerToken"].take();
        assert!(left == "withdrawn-by-tokenrotor" && !lab.accepts(text(&left)));
    }
}

#[test]
fn secret_labels_satisfy_a_policy_on_every_secret_and_can_be_changed() {
    let lab = Lab::new();
    let selector = json!({"matchLabels": {"kubernetes.io/metadata.name": lab.namespace}});
    let rule = json!({"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE", "UPDATE"], "resources": ["secrets"]});
    let policy = json!({
        "matchConstraints": {"namespaceSelector": selector, "resourceRules": [rule]},
        "validations": [{"expression": "has(object.metadata.labels) && 'team' in object.metadata.labels"}],
    });
    let binding = json!({"policyName": lab.namespace, "validationActions": ["Deny"]});
    for (kind, spec) in [("ValidatingAdmissionPolicy", policy), ("ValidatingAdmissionPolicyBinding", binding)]
    {
        let (api, metadata) = ("admissionregistration.k8s.io/v1", json!({"name": lab.namespace}));
        lab.admin.create(&json!({"apiVersion": api, "kind": kind, "metadata": metadata, "spec": spec})).ok();
    }
    let (trial, unlabelled) =
        (lab.path("secrets", "") + "?dryRun=All", lab.object("v1", "Secret", "s", json!({})));
    eventually("the policy to act", || (lab.admin.post(&trial, &unlabelled).status == 422).then_some(()));
    let _operator = lab.start_operator();
    let labels = |secret| lab.secret(secret).unwrap()["metadata"]["labels"].take();

    let secrets = json!([{"name": TARGET, "labels": {"team": "own"}}]);
    let rotation = lab.apply(json!({"secretLabels": {"team": "ci", "tier": "1"}, "secrets": secrets}));
    rotation.ready_at(1);
    let preflight = lab.cli(&format!("preflight {NAME} --operator {}", lab.operator_user), "");
    assert_says(preflight.ok(), "a new token is accepted");
    assert_eq!(
        [LEDGER, "deployer-slot-a", TARGET].map(|secret| labels(secret)["team"].take()),
        ["ci", "ci", "own"]
    );

    rotation.change(json!({"secretLabels": {"tier": null, "cost": "7"}}));
    rotation.ask("rotate", "Done");
    rotation.ready_at(2);
    for labels in [LEDGER, "deployer-slot-b", TARGET].map(labels) {
        assert!(labels["cost"] == "7" && labels["tier"].is_null(), "{labels}");
    }
}
