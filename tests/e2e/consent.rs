//! Secrets that are someone else's, and targets that come and go.

use serde_json::{Value, json};
use testbed::{eventually, path};

use crate::lab::*;

fn content(secret: &Value) -> Value {
    let metadata = &secret["metadata"];
    json!([
        secret["data"],
        metadata["labels"],
        metadata["annotations"],
        metadata["ownerReferences"],
        metadata["uid"]
    ])
}

#[test]
fn without_consent_nothing_is_written() {
    let lab = Lab::new();
    let elsewhere = create_namespace(lab.admin);
    let accepting = |rotation: String| json!({"tokenrotor.dev/accept-from": rotation});
    let theirs = [
        lab.create("v1", "Secret", "near", json!({"stringData": {"token": "theirs"}})),
        lab.create("v1", "Secret", "far", json!({"metadata": {"namespace": elsewhere}})),
        lab.create(
            "v1",
            "Secret",
            "other",
            json!({"metadata": {"annotations": accepting(format!("{elsewhere}/{NAME}"))}}),
        ),
        lab.create_consenting(&elsewhere, "typed", json!({"type": "example.com/special"})),
    ];
    let mut targets: Vec<_> = theirs.iter().map(|secret| json!({"name": secret["metadata"]["name"], "namespace": secret["metadata"]["namespace"]})).collect();
    targets.push(json!({"name": "absent", "namespace": elsewhere}));
    let _operator = lab.start_operator();
    let rotation = lab.apply(json!({"secrets": targets}));

    rotation.reports("Delivered", "TargetNoConsent");
    let status = rotation.status();
    let causes = [
        "has not consented",
        "has not consented",
        "belongs to the rotation",
        "not of type Opaque",
        "its owner must create it",
    ];
    for (target, cause) in items(&status["targets"]).iter().zip(causes) {
        assert_eq!(target["state"], "Failed");
        assert_message(target, cause);
    }
    let message = |index: usize, name| text(&status["targets"][index]["message"]).replace(name, "NAME");
    assert_eq!(message(1, "far"), message(4, "absent"), "whether a Secret exists elsewhere is not told");
    let written: Vec<_> =
        lab.writes().into_iter().map(|call| call["objectRef"]["resource"].clone()).collect();
    assert!(
        written.iter().all(|resource| resource == "tokenrotations" || resource == "events"),
        "{written:?}"
    );
}

#[test]
fn the_owners_keys_survive_delivery_removal_of_the_target_and_deletion_of_the_rotation() {
    let lab = Lab::new();
    let argocd = create_namespace(lab.admin);
    let owned = json!({"metadata": {"labels": {"team": "platform"}}, "stringData": {"name": "production", "project": "apps"}});
    let before = ["dropped", "kept"].map(|name| lab.create_consenting(&argocd, name, owned.clone()));
    let target =
        |name| json!({"name": name, "namespace": argocd, "format": "ArgoCD", "labels": {"from": "spec"}});
    let read = |name| lab.admin.get(&path("v1", &argocd, "secrets", name)).unwrap();
    let _operator = lab.start_operator();
    let rotation = lab.apply(json!({"secrets": [target("dropped"), target("kept"), {"name": "own"}]}));

    rotation.ready_at(1);
    let delivered = read("kept");
    assert_eq!(
        delivered["data"].as_object().unwrap().keys().collect::<Vec<_>>(),
        ["config", "name", "project", "server"]
    );
    assert_eq!(delivered["data"]["name"], before[1]["data"]["name"]);
    let labels = json!({"team": "platform", "argocd.argoproj.io/secret-type": "cluster", "tokenrotor.dev/role": "target"});
    assert_eq!(
        (&delivered["metadata"]["labels"], &delivered["metadata"]["ownerReferences"]),
        (&labels, &Value::Null)
    );

    rotation.change(json!({"secrets": [target("kept")]}));
    rotation.ready_at(1);
    assert!(content(&read("dropped")) == content(&before[0]));
    assert_eq!((lab.secret("own"), lab.mints()), (None, 1));

    rotation.delete();
    rotation.await_gone();
    assert!(content(&read("kept")) == content(&before[1]));
}

#[test]
fn a_broken_target_keeps_the_token_from_no_other_and_is_mended_by_its_fix() {
    let lab = Lab::new();
    lab.create("v1", "Secret", "theirs", json!({}));
    let _operator = lab.start_operator();
    let rotation = lab.apply(json!({"gracePeriod": "0s", "secrets": [{"name": "theirs"}, {"name": TARGET}]}));
    let delivered = rotation.reports("Delivered", "TargetNoConsent");
    assert!(lab.accepts(&lab.token()));

    let status = rotation.ask("rotate", "Done");
    assert_eq!(
        status["targets"][1],
        json!({"name": TARGET, "namespace": lab.namespace, "revision": 2, "state": "Delivered"})
    );
    rotation.outcome(1, "Revoked");

    let (_, fix) = text(&delivered["message"]).split_once("kubectl ").unwrap();
    lab.plane.kubectl(&fix.split(' ').collect::<Vec<_>>(), "").ok();
    rotation.ready_at(2);
    assert!(lab.value("theirs", "token") == Some(lab.token()));
}

#[test]
fn a_secret_that_withdraws_its_consent_is_left_alone_and_holds_nothing_up() {
    let lab = Lab::new();
    lab.create_consenting(&lab.namespace, "theirs", json!({}));
    let _operator = lab.start_operator();
    let rotation = lab.apply(
        json!({"gracePeriod": "0s", "secrets": [{"name": "theirs", "awaitAck": true}, {"name": TARGET}]}),
    );
    rotation.ready_at(1);

    let consenting_to =
        |rotation: Value| json!({"metadata": {"annotations": {"tokenrotor.dev/accept-from": rotation}}});
    lab.admin.patch(&lab.path("secrets", "theirs"), &consenting_to(json!("other/rotation"))).ok();
    rotation.reports("Delivered", "TargetConflict");
    let withdrawal = consenting_to(Value::Null);
    let theirs = lab.admin.patch(&lab.path("secrets", "theirs"), &withdrawal).ok();
    rotation.reports("Delivered", "TargetNoConsent");
    rotation.ask("rotate", "Done");
    rotation.outcome(1, "Revoked");
    rotation.delete();
    rotation.await_gone();
    assert!(lab.secret("theirs") == Some(theirs));
}

#[test]
fn of_two_rotations_that_name_one_target_the_second_stalls() {
    let lab = Lab::new();
    let _operator = lab.start_operator();
    lab.apply(json!({})).ready_at(1);
    let target = lab.secret(TARGET);

    let second = lab.apply_named("second", json!({"secrets": [{"name": TARGET}]}));
    assert_message(
        &second.reports("Stalled", "TargetConflict"),
        &format!("belongs to the rotation {}/deployer", lab.namespace),
    );
    second.delete();
    second.await_gone();
    eventually("one mint", || (lab.mints() == 1).then_some(()));
    assert!(lab.secret(TARGET) == target);
}

#[test]
fn other_owners_of_a_target_and_of_the_ledger_stay() {
    let lab = Lab::new();
    let _operator = lab.start_operator();
    let rotation = lab.apply(json!({}));
    rotation.ready_at(1);
    let uid = &lab.create("v1", "ConfigMap", "owner", json!({}))["metadata"]["uid"];
    let other =
        json!({"apiVersion": "v1", "kind": "ConfigMap", "name": "owner", "uid": uid, "controller": true});
    for secret in [TARGET, LEDGER] {
        lab.admin
            .patch(&lab.path("secrets", secret), &json!({"metadata": {"ownerReferences": [other]}}))
            .ok();
    }
    rotation.ask("rotate", "Done");
    rotation.ready_at(2);
    for secret in [TARGET, LEDGER] {
        let owners = &lab.secret(secret).unwrap()["metadata"]["ownerReferences"];
        assert_eq!((&owners[0], &owners[1]["kind"]), (&other, &json!("TokenRotation")), "{secret}");
    }
}
