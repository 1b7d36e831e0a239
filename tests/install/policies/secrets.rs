//! Which Secrets the operator may write: the policy tokenrotor-secrets, and tokenrotor-hubs on a remote.

use serde_json::{Value, json};
use testbed::{eventually, repository};

use super::{INSTALLED, annotated, assert_refused, new_data, operator, rule, stored};
use crate::lab::*;

/// The owner must exist, or the garbage collector takes the Secret.
fn owned_by(owner: &Value) -> Value {
    let (name, uid) = (&owner["metadata"]["name"], &owner["metadata"]["uid"]);
    let reference =
        json!({"apiVersion": owner["apiVersion"], "kind": owner["kind"], "name": name, "uid": uid});
    json!({"metadata": {"ownerReferences": [reference]}})
}

fn owned_by_another(lab: &Lab<'_>) -> Value {
    owned_by(&lab.create("v1", "ConfigMap", "owner", json!({})))
}

fn own_marks(lab: &Lab<'_>) -> Value {
    annotated("rotation", &format!("{}/{NAME}", lab.namespace))
}

#[test]
fn the_operator_creates_only_opaque_secrets_that_name_a_rotation() {
    let lab = INSTALLED.lab();
    let create = |secret| operator(&lab).create(&lab.object("v1", "Secret", &unique("secret"), secret));
    create(own_marks(&lab)).ok();
    assert_refused(create(json!({})), "belong to a rotation in their namespace");

    let mut everlasting = own_marks(&lab);
    everlasting["type"] = json!("kubernetes.io/service-account-token");
    everlasting["metadata"]["annotations"]["kubernetes.io/service-account.name"] = json!(NAME);
    assert_refused(create(everlasting.clone()), "only Secrets of type Opaque");
    let secret = lab.object("v1", "Secret", "applied", everlasting);
    let path = lab.path("secrets", "applied") + "?fieldManager=tokenrotor";
    let applied = operator(&lab).call("PATCH", &path, "application/apply-patch+yaml", &secret);
    assert_refused(applied, "only Secrets of type Opaque");
    lab.admin.create(&secret).ok();
}

#[test]
fn the_operator_changes_and_deletes_its_own_secrets() {
    let lab = INSTALLED.lab();
    for marks in [own_marks(&lab), owned_by(&lab.apply(json!({})).get().unwrap())] {
        let secret = stored(&lab, marks);
        operator(&lab).patch(&secret, &new_data()).ok();
        operator(&lab).delete(&secret).ok();
    }
}

#[test]
fn the_operator_cannot_touch_a_foreign_secret_or_give_itself_leave_to() {
    let lab = INSTALLED.lab();
    let operator = operator(&lab);
    for foreign in [
        json!({}),
        json!({"metadata": {"labels": {"app.kubernetes.io/managed-by": "tokenrotor"}}}),
        annotated("rotation", "elsewhere/deployer"),
        annotated("accept-from", ""),
        owned_by_another(&lab),
    ] {
        let secret = stored(&lab, foreign);
        for patch in [new_data(), own_marks(&lab), annotated("accept-from", "ci/deployer")] {
            assert_refused(operator.patch(&secret, &patch), "may change only its own Secrets");
        }
        assert_refused(operator.delete(&secret), "belong to a rotation in their namespace");
    }
}

#[test]
fn the_operator_deletes_an_unmarked_secret_only_if_it_has_the_name_and_shape_of_a_marker() {
    let lab = INSTALLED.lab();
    for (name, secret, status) in [
        ("stripped-slot-a", json!({"immutable": true}), 200),
        ("mutable-slot-a", json!({}), 403),
        ("filled-slot-b", json!({"immutable": true, "stringData": {"key": "value"}}), 403),
        ("typed-slot-b", json!({"immutable": true, "type": "example.com/flag"}), 403),
        ("tombstone", json!({"immutable": true}), 403),
    ] {
        let secret = lab.object("v1", "Secret", name, secret);
        assert_eq!(operator(&lab).create(&secret).status, 403, "{name}");
        lab.admin.create(&secret).ok();
        assert_eq!(operator(&lab).delete(&lab.path("secrets", name)).status, status, "{name}");
    }
}

#[test]
fn the_operator_keeps_a_sets_anchor_only_if_that_can_hold_nothing() {
    let lab = INSTALLED.lab();
    let create = |secret| operator(&lab).create(&lab.object("v1", "Secret", "app-set-anchor", secret));
    for secret in [json!({}), json!({"immutable": true, "stringData": {"key": "value"}})] {
        assert_refused(create(secret), "belong to a rotation in their namespace");
    }
    create(json!({"immutable": true})).ok();
    let anchor = lab.path("secrets", "app-set-anchor");
    operator(&lab).patch(&anchor, &owned_by_another(&lab)).ok();
    operator(&lab).delete(&anchor).ok();
}

#[test]
fn the_operator_writes_to_a_consenting_secret_but_cannot_take_or_delete_it() {
    let lab = INSTALLED.lab();
    let (operator, consent) = (operator(&lab), annotated("accept-from", "ci/deployer"));
    let secret = stored(&lab, consent.clone());
    operator.patch(&secret, &new_data()).ok();
    for patch in [own_marks(&lab), owned_by_another(&lab)] {
        assert_refused(operator.patch(&secret, &patch), "may not change who owns");
    }
    assert_refused(operator.delete(&secret), "belong to a rotation in their namespace");

    let typed = stored(&lab, json!({"metadata": consent["metadata"], "type": "example.com/licence"}));
    assert_refused(operator.patch(&typed, &new_data()), "only Secrets of type Opaque");
}

#[test]
fn the_operator_and_a_hub_may_put_a_users_labels_on_their_secrets() {
    let lab = INSTALLED.lab();
    let policy = repository("config/remote/policy.yaml");
    lab.plane.kubectl(&["apply", "-f", policy.to_str().unwrap()], "").ok();
    lab.plane.kubectl(&["create", "namespace", "tokenrotor-hubs"], "").ok();
    lab.plane.kubectl(&["-n", "tokenrotor-hubs", "create", "serviceaccount", "ops"], "").ok();
    let hub = Lab {
        operator_user: "system:serviceaccount:tokenrotor-hubs:ops".to_owned(),
        operator_token: lab.admin.mint("tokenrotor-hubs", "ops"),
        ..Lab::without_rights(lab.plane)
    };
    hub.grant(Some(&lab.namespace), &json!([rule("secrets", &["create", "patch"], &[])]));
    eventually("the hub's grant and its policy to act", || {
        let reply = operator(&hub).create(&lab.object("v1", "Secret", &unique("probe"), json!({})));
        reply.body["message"].to_string().contains("a hub may write only").then_some(())
    });

    for (writer, name, is_immutable) in [
        (&lab, LEDGER, false),
        (&lab, TARGET, false),
        (&lab, "deployer-slot-a", true),
        (&hub, "ops.ci.deployer-slot-a", true),
    ] {
        let mut secret = own_marks(&lab);
        (secret["metadata"]["labels"], secret["immutable"]) = (json!({"team": "ci"}), json!(is_immutable));
        operator(writer).create(&lab.object("v1", "Secret", name, secret)).ok();
        let relabelled = json!({"metadata": {"labels": {"team": null, "example.com/owner": "cd"}}});
        operator(writer).patch(&lab.path("secrets", name), &relabelled).ok();
    }
}
