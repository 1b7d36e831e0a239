//! Each format, used as its consumer would use it.

use std::sync::atomic::{AtomicBool, AtomicI64, Ordering};

use serde_json::{Value, json};
use testbed::{Api, eventually};

use crate::lab::*;

#[test]
fn every_format_authenticates_and_a_change_of_targets_mints_nothing() {
    let lab = Lab::new();
    let _operator = lab.start_operator();
    let rotation = lab.apply(json!({}));
    rotation.ready_at(1);
    let hostile = "a\"b\n- c: {{ d }} $(e)";
    rotation.change(json!({"secrets": [
        {"name": TARGET, "key": "jwt", "labels": {"team": "ci"}, "annotations": {"note": hostile}},
        {"name": "kubeconfig", "format": "Kubeconfig", "key": "config"},
        {"name": "flux", "format": "Flux"},
        {"name": "argo", "format": "ArgoCD"},
        {"name": "text", "format": "JenkinsText"},
        {"name": "file", "format": "JenkinsFile"},
    ]}));
    assert_eq!(items(&rotation.ready_at(1)["targets"]).len(), 6);
    assert_eq!(lab.mints(), 1);

    for (secret, key) in [("kubeconfig", "config"), ("flux", "value"), ("file", "data")] {
        assert_eq!(lab.kubectl_identity(&lab.value(secret, key).unwrap()), lab.username(), "{secret}");
    }
    assert!(
        lab.accepts(&lab.value("text", "text").unwrap()) && lab.accepts(&lab.value(TARGET, "jwt").unwrap())
    );
    assert_eq!(
        (lab.value(TARGET, "token"), lab.value("file", "filename")),
        (None, Some("kubeconfig".into()))
    );
    assert_eq!(lab.secret(TARGET).unwrap()["metadata"]["annotations"]["note"], hostile);
    for (secret, label, value) in [
        (TARGET, "team", "ci"),
        ("flux", "reconcile.fluxcd.io/watch", "Enabled"),
        ("argo", "argocd.argoproj.io/secret-type", "cluster"),
        ("text", "jenkins.io/credentials-type", "secretText"),
        ("file", "jenkins.io/credentials-type", "secretFile"),
    ] {
        assert_eq!(lab.secret(secret).unwrap()["metadata"]["labels"][label], value);
    }

    let config: Value = lab.value("argo", "config").unwrap().parse().unwrap();
    assert_eq!(
        (&config["tlsClientConfig"]["insecure"], lab.value("argo", "name")),
        (&json!(false), Some("argo".into()))
    );
    let argo_cd = |ca: &Value| {
        let cluster = json!({"server": lab.value("argo", "server"), "certificate-authority-data": ca});
        let kubeconfig = json!({
            "current-context": "c",
            "contexts": [{"name": "c", "context": {"cluster": "c", "user": "c"}}],
            "clusters": [{"name": "c", "cluster": cluster}],
            "users": [{"name": "c", "user": {"token": config["bearerToken"]}}],
        });
        Api::from_kubeconfig(&kubeconfig.to_string()).knock()
    };
    assert_eq!(argo_cd(&config["tlsClientConfig"]["caData"]), 200);
    let stranger =
        base64::Engine::encode(&base64::prelude::BASE64_STANDARD, testbed::Authority::new("stranger").pem());
    assert_eq!(argo_cd(&json!(stranger)), 0, "the client does verify the server");
}

#[test]
fn a_consumer_of_short_jobs_never_sees_a_401_in_twenty_rotations_and_each_retired_token_dies() {
    let lab = Lab::new();
    let _operator = lab.start_operator();
    let rotation = lab.apply(json!({}));
    rotation.ready_at(1);
    // Each grace period ends once the jobs that began before the rotation have, as a well-sized one does.
    let (finished_job_revision, is_over) = (AtomicI64::new(0), AtomicBool::new(false));
    let mut retired_tokens = Vec::new();
    std::thread::scope(|scope| {
        let consumer = scope.spawn(|| {
            let job = || {
                let revision =
                    text(&lab.secret(TARGET).unwrap()["metadata"]["annotations"]["tokenrotor.dev/revision"])
                        .parse()
                        .unwrap();
                let token = lab.token();
                assert!((0..3).all(|_| lab.accepts(&token)), "a job got a 401 with revision {revision}");
                finished_job_revision.store(revision, Ordering::SeqCst);
                is_over.load(Ordering::SeqCst).then_some(())
            };
            testbed::within(std::time::Duration::from_secs(600), "the rotations to end", job);
        });
        for revision in 2..=21 {
            retired_tokens.push(lab.token());
            rotation.ask("rotate", "Done");
            eventually("a job with the new token", || {
                assert!(!consumer.is_finished());
                (finished_job_revision.load(Ordering::SeqCst) == revision).then_some(())
            });
            rotation.ask("finalize", "Done");
        }
        is_over.store(true, Ordering::SeqCst);
    });

    let status =
        rotation.until("every proof", |status| condition(status, "PreviousRevoked")["status"] == "True");
    assert_eq!(items(&status["history"]).len(), 10);
    assert!(retired_tokens.len() == 20 && !retired_tokens.iter().any(|token| lab.accepts(token)));
}
