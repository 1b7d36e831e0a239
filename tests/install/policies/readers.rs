//! What a reader may change on a target: the policy tokenrotor-readers.

use serde_json::{Value, json};
use testbed::Api;

use super::{
    INSTALLED, annotated, apply, assert_refused, metadata_changes, new_data, operator, rule, stored,
};
use crate::{installation::*, lab::*};

const ONLY_THE_ANNOTATION: &str = "may change only its annotation tokenrotor.dev/acknowledged";
const READER: [&str; 3] = ["get", "patch", "acknowledge"];

fn account(lab: &Lab<'_>, name: &str, rules: &[Value]) -> Api {
    account_with(lab, name, &json!([&[rule("tokenrotations", &["get"], &[])], rules].concat()))
}

fn target(lab: &Lab<'_>) -> Value {
    let metadata = json!({
        "labels": {"kept": "a", "tokenrotor.dev/role": "target"},
        "annotations": {"kept": "a", "tokenrotor.dev/rotation": format!("{}/{NAME}", lab.namespace)},
    });
    json!({"metadata": metadata, "stringData": {"kubeconfig": "a"}})
}

#[test]
fn a_reader_acknowledges_and_changes_nothing_else() {
    let lab = INSTALLED.lab();
    lab.create("v1", "Secret", TARGET, target(&lab));
    let (path, reader) =
        (lab.path("secrets", TARGET), account(&lab, "reader", &[rule("secrets", &READER, &[TARGET])]));
    let mut changes = metadata_changes();
    changes.extend([
        new_data(),
        json!({"stringData": {"kubeconfig": "b"}}),
        json!({"data": {"kubeconfig": "Yg=="}}),
        json!({"data": {"kubeconfig": null}}),
        json!({"data": null}),
        json!({"immutable": true}),
        json!({"metadata": {"labels": {"tokenrotor.dev/role": null}}}),
        annotated("rotation", "elsewhere/deployer"),
        annotated("accept-from", "ci/deployer"),
        annotated("revision", "7"),
    ]);
    for revision in ["1", "2"] {
        for change in &changes {
            let mut acknowledging = change.clone();
            acknowledging["metadata"]["annotations"]["tokenrotor.dev/acknowledged"] = json!(revision);
            // A merge patch cannot both remove all annotations and set one.
            let both = Some(&acknowledging).filter(|_| *change != json!({"metadata": {"annotations": null}}));
            for patch in both.into_iter().chain([change]) {
                let reply = reader.patch(&path, patch);
                assert_eq!(reply.status, 403, "{patch}: {}", reply.body["message"]);
                assert_message(&reply.body, ONLY_THE_ANNOTATION);
            }
        }
        reader.patch(&path, &annotated("acknowledged", revision)).ok();
    }
    assert_refused(
        reader.patch(&path, &annotated("acknowledged", &"1".repeat(257))),
        "at most 256 characters",
    );

    let applied = |secret| apply(&reader, &path, &lab.object("v1", "Secret", TARGET, secret));
    applied(annotated("acknowledged", "3")).ok();
    assert_refused(applied(json!({"data": {"kubeconfig": "Yg=="}})), ONLY_THE_ANNOTATION);
    let removal = json!([{"op": "remove", "path": "/data/kubeconfig"}]);
    assert_refused(reader.call("PATCH", &path, "application/json-patch+json", &removal), ONLY_THE_ANNOTATION);
    lab.admin.delete(&path).ok();
    assert_refused(applied(new_data()), "forbidden");
}

#[test]
fn a_reader_is_held_on_a_secret_that_has_lost_every_label_and_annotation_and_under_the_operators_name() {
    let lab = INSTALLED.lab();
    let rules = [rule("secrets", &READER, &[])];
    let (reader, bare) = (account(&lab, "reader", &rules), stored(&lab, json!({})));
    assert_refused(reader.patch(&bare, &new_data()), ONLY_THE_ANNOTATION);
    reader.patch(&bare, &annotated("acknowledged", "1")).ok();

    let namesake = account(&lab, "tokenrotor", &rules);
    assert_refused(namesake.patch(&stored(&lab, target(&lab)), &new_data()), ONLY_THE_ANNOTATION);
}

#[test]
fn nobody_but_a_reader_of_that_secret_is_held() {
    let lab = INSTALLED.lab();
    let patching = rule("secrets", &["patch"], &[]);
    for rules in [
        vec![patching.clone()],
        vec![patching, rule("secrets", &READER, &["another"])],
        vec![rule("secrets", &["patch", "acknowledge", "update"], &[])],
        vec![rule("secrets", &["*"], &[])],
    ] {
        account(&lab, &unique("writer"), &rules).patch(&stored(&lab, target(&lab)), &new_data()).ok();
    }

    // As by a binding to the group of all ServiceAccounts.
    lab.grant(Some(&lab.namespace), &json!([rule("secrets", &READER, &[])]));
    let may = ["auth", "can-i", "acknowledge", "secrets", "--as", &lab.operator_user];
    testbed::eventually("the grant to act", || (lab.kubectl(&may, "").code == Some(0)).then_some(()));
    operator(&lab).patch(&stored(&lab, target(&lab)), &new_data()).ok();
}
