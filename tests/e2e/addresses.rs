//! Which address and CA go into a target.

use serde_json::{Value, json};
use testbed::{Action, Authority, ControlPlane, Proxy, eventually};

use crate::lab::*;

fn spec() -> Value {
    let kubeconfig = |name, endpoint| json!({"name": name, "format": "Kubeconfig", "endpoint": endpoint});
    json!({"secrets": [{"name": TARGET}, kubeconfig("outside", "Public"), kubeconfig("inside", "InCluster")]})
}

fn cluster_in(lab: &Lab, secret: &str) -> Value {
    lab.value(secret, "kubeconfig").unwrap().parse::<Value>().unwrap()["clusters"][0]["cluster"].take()
}

fn encoded(pem: &str) -> String {
    base64::Engine::encode(&base64::prelude::BASE64_STANDARD, pem)
}

#[test]
fn the_flags_choose_the_public_endpoint_and_a_changed_or_empty_ca_reaches_the_targets() {
    let lab = Lab::new();
    let (file, first, second) =
        (lab.plane.file(&unique("ca")), Authority::new("first").pem(), Authority::new("second").pem());
    std::fs::write(&file, &first).unwrap();
    let flags = [
        "--public-server=https://k8s.example.com/",
        "--public-ca-file",
        file.to_str().unwrap(),
        "--check-interval=1s",
    ];
    let _operator = lab.start_operator_at(&lab.plane.server.url, &flags);
    lab.apply(spec()).ready_at(1);
    assert_eq!(
        cluster_in(&lab, "outside"),
        json!({"server": "https://k8s.example.com", "certificate-authority-data": encoded(&first)})
    );
    let inside = json!({"server": "https://kubernetes.default.svc", "certificate-authority-data": encoded(&lab.plane.authority.pem())});
    assert_eq!(cluster_in(&lab, "inside"), inside);

    std::fs::write(&file, &second).unwrap();
    eventually("the new CA", || (lab.value(TARGET, "ca.crt").as_ref() == Some(&second)).then_some(()));
    std::fs::write(&file, "").unwrap();
    eventually("no CA", || {
        (cluster_in(&lab, "outside") == json!({"server": "https://k8s.example.com"})).then_some(())
    });
    assert_eq!((lab.value(TARGET, "ca.crt"), lab.mints()), (None, 1));
}

#[test]
fn an_operator_and_a_consumer_that_trust_the_server_without_a_ca_of_their_own_work() {
    let lab = Lab::new();
    let trust_store = lab.plane.file("ca.crt");
    let kubeconfig = lab.kubeconfig(&lab.plane.server.url, testbed::Identity::Token(&lab.operator_token));
    let mut config: Value = std::fs::read_to_string(&kubeconfig).unwrap().parse().unwrap();
    config["clusters"][0]["cluster"] = json!({"server": lab.plane.server.url});
    std::fs::write(&kubeconfig, config.to_string()).unwrap();
    let _operator = lab.start(lab.operator_command(kubeconfig).env("SSL_CERT_FILE", &trust_store));
    lab.apply(spec()).ready_at(1);

    assert_eq!(cluster_in(&lab, "outside"), config["clusters"][0]["cluster"]);
    let delivered = lab.plane.file(&unique("delivered"));
    std::fs::write(&delivered, lab.value("outside", "kubeconfig").unwrap()).unwrap();
    let mut kubectl = lab.plane.kubectl_command();
    kubectl.env("KUBECONFIG", delivered).env("SSL_CERT_FILE", trust_store).args(["auth", "whoami"]);
    assert_says(testbed::run(&mut kubectl, "").ok(), &lab.username());
}

#[test]
fn a_mistyped_endpoint_stops_the_start() {
    let lab = Lab::new();
    assert_says(
        lab.cli("run --public-server k8s.example.com", "").failed(2),
        "must be a URL such as https://",
    );
    assert_says(
        lab.cli("run --listen 127.0.0.1:0 --public-ca-file /nonexistent", "").failed(1),
        "cannot use the CA file /nonexistent",
    );
}

/// On a control plane of its own, which has `cluster-info` and lacks External Secrets.
#[test]
fn cluster_info_is_the_fallback_and_external_secrets_need_not_be_installed() {
    let plane = ControlPlane::start(&[]);
    let lab = Lab::without_rights(&plane);
    lab.grant_everything();
    let ca = Authority::new("published").pem();
    let published =
        json!({"server": "https://lb.example.com:6443", "certificate-authority-data": encoded(&ca)});
    let kubeconfig = json!({"apiVersion": "v1", "kind": "Config", "clusters": [{"name": "", "cluster": published}], "users": null});
    let info = json!({"metadata": {"namespace": "kube-public"}, "data": {"kubeconfig": serde_saphyr::to_string(&kubeconfig).unwrap()}});
    lab.create("v1", "ConfigMap", "cluster-info", info);
    let operator = lab.start_operator();
    let rotation = lab.apply(spec());
    assert!(condition(&rotation.ready_at(1), "Warning").is_null());
    assert_eq!(cluster_in(&lab, "outside"), published);

    // A new process, which has never read it.
    drop(operator);
    let proxy = Proxy::start(&plane.server.anonymous);
    proxy.set_rule(
        |call| if call.is("GET", "/cluster-info") { Action::fail(403, "no") } else { Action::Forward },
    );
    let _operator = lab.start_operator_at(&proxy.url, &["--check-interval=1s"]);
    assert_message(
        condition(&rotation.ask("rotate", "Done"), "Warning"),
        "cluster-info cannot be used (no (HTTP 403))",
    );
    assert_eq!((cluster_in(&lab, "outside"), lab.value(TARGET, "ca.crt")), (published, Some(ca)));

    lab.admin.delete(&testbed::path("v1", "kube-public", "configmaps", "cluster-info")).ok();
    proxy.clear_rule();
    let is_about_it = |event: &Value| {
        event["reason"] == "AddressChanged" && says(event, "in place of \"https://lb.example.com:6443\"")
    };
    eventually("the Event", || lab.events().into_iter().find(is_about_it));
    rotation.until("the warning", |status| says(condition(status, "Warning"), "does not exist, so Secret"));
    assert_message(&lab.await_event("NoPublicAddress"), "--public-server");

    rotation.change(json!({"secrets": [{"name": TARGET, "pushSecret": {"name": "github"}}]}));
    assert_message(&rotation.reports("Delivered", "PushSecretUnusable"), "with External Secrets installed");
}
