//! Something is deleted, edited or restored behind the operator's back.

use serde_json::{Value, json};
use testbed::{ControlPlane, eventually};

use crate::{lab::*, requests::in_grace};

fn damage_the_target_five_times_in_each_way(lab: &Lab) {
    let (token, target) = (lab.token(), lab.path("secrets", TARGET));
    let blank = json!({"data": null, "metadata": {"annotations": null, "labels": null}});
    let damages = [
        None,
        Some(json!({"stringData": {"token": ""}})),
        Some(json!({"metadata": {"labels": {"app.kubernetes.io/managed-by": null}}})),
        Some(json!({"metadata": {"labels": null}})),
        Some(blank),
    ];
    for damage in damages.iter().flat_map(|damage| [damage; 5]) {
        damage
            .as_ref()
            .map_or_else(|| lab.admin.delete(&target), |patch| lab.admin.patch(&target, patch))
            .ok();
        eventually(&format!("the repair of {damage:?}"), || {
            let is_labelled =
                lab.secret(TARGET)?["metadata"]["labels"]["app.kubernetes.io/managed-by"] == "tokenrotor";
            (is_labelled && lab.value(TARGET, "token")? == token).then_some(())
        });
    }
    assert_eq!(lab.mints(), 1);
}

#[test]
fn a_damaged_target_gets_the_same_token_again_by_the_watch() {
    let lab = Lab::new();
    let _operator = lab.start_operator_at(&lab.plane.server.url, &["--check-interval=24h"]);
    lab.apply(json!({})).ready_at(1);
    damage_the_target_five_times_in_each_way(&lab);
}

#[test]
fn without_a_watch_damage_is_found_at_the_check_interval() {
    let lab = Lab::without_rights(&SHARED);
    lab.grant_least(&lab.manifest(NAME, json!({})));
    let _operator = lab.start_operator_at(&lab.plane.server.url, &["--check-interval=1s"]);
    let rotation = lab.apply(json!({}));
    rotation.ready_at(1);
    damage_the_target_five_times_in_each_way(&lab);

    lab.admin.delete(&lab.path("secrets", "deployer-slot-a")).ok();
    assert_eq!(retired(&rotation.ready_at(2), 1)["cause"], "MarkerDeleted");
}

#[test]
fn a_deleted_marker_or_a_recreated_service_account_gets_a_new_token_at_once() {
    let lab = Lab::new();
    let _operator = lab.start_operator_at(&lab.plane.server.url, &["--check-interval=24h"]);
    let rotation = lab.apply(json!({}));
    in_grace(&lab, &rotation);
    let previous = rotation.status()["previous"].clone();

    lab.admin.delete(&lab.path("secrets", "deployer-slot-b")).ok();
    let status = rotation.ready_at(3);
    assert_eq!((&retired(&status, 2)["cause"], &status["previous"]), (&json!("MarkerDeleted"), &previous));

    lab.admin.delete(&lab.path("serviceaccounts", NAME)).ok();
    lab.create_account();
    let status = rotation.ready_at(4);
    assert_eq!(
        [1, 3].map(|revision| text(&retired(&status, revision)["cause"])),
        ["ServiceAccountDeleted"; 2]
    );
    assert!(lab.accepts(&lab.token()));
    rotation.reports("PreviousRevoked", "Revoked");
}

#[test]
fn a_lost_status_is_rebuilt_from_the_ledger() {
    let lab = Lab::new();
    let _operator = lab.start_operator_at(&lab.plane.server.url, &["--check-interval=24h"]);
    let rotation = lab.apply(json!({}));
    in_grace(&lab, &rotation);
    let without_conditions = |mut status: Value| (status["conditions"].take(), status).1;
    let before = without_conditions(rotation.status());

    lab.admin.patch(&format!("{}/status", rotation.path), &json!({"status": null})).ok();
    assert_eq!(without_conditions(rotation.ready_at(2)), before);
}

#[test]
fn a_lost_or_forged_ledger_gets_a_new_token_while_the_delivered_one_keeps_its_grace_and_nothing_is_replayed()
{
    type Damage = fn(&Lab, &mut Value);
    let damages: [Damage; 4] = [
        |_, ledger| *ledger = Value::Null,
        |_, ledger| *ledger = json!("garbage"),
        |lab, ledger| ledger["current"]["token"] = json!(lab.operator_token),
        |_, ledger| {
            ledger["targets"] =
                (0..10_000).map(|n| json!({"namespace": "kube-system", "name": format!("s{n}")})).collect()
        },
    ];
    for damage in damages {
        let lab = Lab::new();
        let _operator = lab.start_operator();
        let rotation = lab.apply(json!({}));
        rotation.ready_at(1);
        rotation.ask("revoke", "Done");
        rotation.ready_at(2);
        let (delivered, path) = (lab.token(), lab.path("secrets", LEDGER));

        let mut ledger: Value = lab.value(LEDGER, "ledger.json").unwrap().parse().unwrap();
        damage(&lab, &mut ledger);
        if ledger.is_null() {
            lab.admin.delete(&path)
        } else {
            lab.admin.patch(&path, &json!({"stringData": {"ledger.json": ledger.to_string()}}))
        }
        .ok();

        rotation.ready_at(3);
        rotation.reports("PreviousRevoked", "InGrace");
        assert_eq!(rotation.status()["previous"]["revision"], 2);
        assert!(lab.accepts(&delivered) && lab.accepts(&lab.token()) && lab.token() != lab.operator_token);
        assert!(lab.calls().iter().all(|call| call["objectRef"]["namespace"] != "kube-system"));
    }
}

#[test]
fn a_forged_ledger_cannot_have_anyone_elses_secret_touched() {
    let lab = Lab::new();
    let elsewhere = create_namespace(lab.admin);
    let theirs = [json!({}), json!({"metadata": {"namespace": elsewhere}})]
        .map(|rest| lab.create("v1", "Secret", "theirs", rest));
    let _operator = lab.start_operator();
    let rotation = lab.apply(json!({}));
    rotation.ready_at(1);

    let read_ledger = || lab.value(LEDGER, "ledger.json").unwrap().parse::<Value>().unwrap();
    let mut ledger = read_ledger();
    let honest = ledger["targets"].clone();
    let named = [(&lab.namespace, "theirs"), (&elsewhere, "theirs"), (&lab.namespace, "deployer-slot-a")];
    ledger["targets"] =
        named.iter().map(|(namespace, name)| json!({"namespace": namespace, "name": name})).collect();
    lab.admin
        .patch(&lab.path("secrets", LEDGER), &json!({"stringData": {"ledger.json": ledger.to_string()}}))
        .ok();

    eventually("the ledger to be put right", || (read_ledger()["targets"] == honest).then_some(()));
    assert_eq!(lab.secret("theirs").as_ref(), Some(&theirs[0]));
    assert_eq!(
        lab.admin.get(&testbed::path("v1", &elsewhere, "secrets", "theirs")).as_ref(),
        Some(&theirs[1])
    );
    assert!(lab.secret("deployer-slot-a").is_some());
}

#[test]
fn a_restore_with_new_uids_takes_its_secrets_over_issues_a_token_and_replays_nothing() {
    let enforcing =
        SHARED.add_api_server(&["--enable-admission-plugins=OwnerReferencesPermissionEnforcement"]);
    let lab = Lab::without_rights(&SHARED);
    lab.grant_least(&lab.manifest(NAME, json!({})));
    let operator = lab.start_operator_at(&enforcing.url, &[]);
    let rotation = lab.apply(json!({}));
    rotation.ready_at(1);
    rotation.ask("revoke", "Done");
    rotation.outcome(1, "Revoked");
    let requests = rotation.ask("rotate", "Done")["requests"].clone();
    drop(operator);

    let secrets = lab.secret_names().into_iter().map(|name| lab.path("secrets", &name));
    for path in secrets.chain([lab.path("serviceaccounts", NAME), rotation.path.clone()]) {
        let mut object = lab.admin.get(&path).unwrap();
        lab.admin.patch(&path, &json!({"metadata": {"finalizers": null}})).ok();
        lab.admin.delete(&path).ok();
        for field in ["uid", "resourceVersion", "managedFields"] {
            object["metadata"][field].take();
        }
        lab.admin.create(&object).ok();
    }
    assert_eq!(rotation.status(), json!({"observedGeneration": -1}));

    let _operator = lab.start_operator_at(&enforcing.url, &[]);
    let status = rotation.ready_at(4);
    assert_eq!((&status["requests"], &retired(&status, 1)["outcome"]), (&requests, &json!("Revoked")));
    assert!(lab.accepts(&lab.token()));
    assert_eq!(lab.secret_names(), [LEDGER, "deployer-slot-a", TARGET]);
    for name in lab.secret_names() {
        assert_eq!(
            lab.secret(&name).unwrap()["metadata"]["ownerReferences"][0]["uid"],
            rotation.get().unwrap()["metadata"]["uid"],
            "{name}"
        );
    }
}

#[test]
fn the_operator_outlasts_a_restart_of_the_api_server_and_replaces_a_token_whose_signing_key_is_gone() {
    let mut plane = ControlPlane::start(&[]);
    let (namespace, _operator, old) = {
        let lab = Lab::without_rights(&plane);
        // Its own ServiceAccount's token would die with the key.
        let operator = lab.start_operator_with(plane.admin_kubeconfig(), &["--check-interval=2s"]);
        let rotation = lab.apply(json!({"gracePeriod": "0s"}));
        rotation.ready_at(1);
        let old = lab.token();
        rotation.request("rotate");
        (lab.namespace.clone(), operator, old)
    };
    let in_lab = |plane: &ControlPlane, test: &dyn Fn(&Lab)| {
        test(&Lab { namespace: namespace.clone(), ..Lab::without_rights(plane) })
    };

    plane.server.restart();
    in_lab(&plane, &|lab| {
        lab.rotation(NAME).outcome(1, "Revoked");
        lab.rotation(NAME).ready_at(2);
        assert!(!lab.accepts(&old) && lab.accepts(&lab.token()));
        assert_eq!(lab.secret_names().len(), 3);
    });

    plane.replace_signing_key();
    in_lab(&plane, &|lab| {
        assert_eq!(retired(&lab.rotation(NAME).ready_at(3), 2)["cause"], "Rejected");
        assert!(lab.accepts(&lab.token()));
    });
}
