//! What the operator may change on a workload: the policy tokenrotor-workloads.

use serde_json::{Map, Value, json};
use testbed::path;

use super::{INSTALLED, annotated, apply, assert_refused, metadata_changes, operator};
use crate::lab::*;

const KINDS: [&str; 3] = ["Deployment", "StatefulSet", "DaemonSet"];
const RESTARTED_FOR: &str = "tokenrotor.dev/restarted-for";
const ONLY_THE_ANNOTATION: &str = "may change only the annotation tokenrotor.dev/restarted-for";
const NO_CONSENT: &str = "may restart only workloads annotated tokenrotor.dev/restart";

/// It consents, and its template has no annotations.
fn workload(lab: &Lab<'_>, kind: &str) -> Value {
    let container = json!({"name": "app", "image": "app:1", "env": [{"name": "A", "value": "a"}]});
    let pod = json!({"containers": [container], "securityContext": {"runAsNonRoot": true}});
    let workload = json!({
        "metadata": {"labels": {"kept": "a"}, "annotations": {"kept": "a", "tokenrotor.dev/restart": "true"}},
        "spec": {
            "selector": {"matchLabels": {"app": "a"}},
            "minReadySeconds": 1,
            "template": {"metadata": {"labels": {"app": "a", "kept": "a"}}, "spec": pod},
        },
    });
    lab.object("apps/v1", kind, &unique("app"), workload)
}

fn path_of(workload: &Value) -> String {
    let (metadata, resource) = (&workload["metadata"], text(&workload["kind"]).to_lowercase() + "s");
    path("apps/v1", text(&metadata["namespace"]), &resource, text(&metadata["name"]))
}

fn store(lab: &Lab<'_>, workload: &Value) -> String {
    path_of(&lab.admin.create(workload).ok())
}

fn in_template(template: Value) -> Value {
    json!({"spec": {"template": template}})
}

/// `patch`, and a restart with it.
fn restarting(mut patch: Value, value: &str) -> Value {
    patch["spec"]["template"]["metadata"]["annotations"][RESTARTED_FOR] = json!(value);
    patch
}

fn other_changes(kind: &str) -> Vec<Value> {
    let container =
        |image, value| json!({"name": "app", "image": image, "env": [{"name": "A", "value": value}]});
    let of_the_pod = [
        json!({"containers": [container("app:2", "a")]}),
        json!({"containers": [container("app:1", "b")]}),
        json!({"containers": [container("app:1", "a"), {"name": "more", "image": "app:1"}]}),
        json!({"initContainers": [{"name": "first", "image": "app:1"}]}),
        json!({"serviceAccountName": NAME}),
        json!({"volumes": [{"name": "other", "secret": {"secretName": "other"}}]}),
        json!({"hostPID": true}),
        json!({"securityContext": {"runAsNonRoot": null}}),
    ];
    let of_the_spec = match kind {
        "Deployment" => [json!({"replicas": 0}), json!({"paused": true})],
        "StatefulSet" => {
            [json!({"replicas": 0}), json!({"updateStrategy": {"rollingUpdate": {"partition": 1}}})]
        }
        _ => [json!({"revisionHistoryLimit": 0}), json!({"updateStrategy": {"type": "OnDelete"}})],
    };
    let mut changes = metadata_changes();
    changes.extend(of_the_pod.map(|spec| in_template(json!({"spec": spec}))));
    changes.extend(of_the_spec.map(|spec| json!({"spec": spec})));
    changes.extend([
        json!({"spec": {"minReadySeconds": null}}),
        annotated("restart", "false"),
        annotated("restarted-for", "not in the template"),
        in_template(json!({"metadata": {"labels": {"new": ""}}})),
        in_template(json!({"metadata": {"labels": {"kept": null}}})),
        in_template(json!({"metadata": {"annotations": {"new": ""}}})),
        in_template(json!({"metadata": {"finalizers": ["example.com/hold"]}})),
    ]);
    if kind != "DaemonSet" {
        changes.push(json!({"metadata": {"annotations": {"deprecated.daemonset.template.generation": "7"}}}));
    }
    changes
}

#[test]
fn the_operator_restarts_a_workload_that_consents_and_changes_nothing_else() {
    let lab = INSTALLED.lab();
    let operator = operator(&lab);
    for kind in KINDS {
        let path = store(&lab, &workload(&lab, kind));
        // The template has no annotations in the first round, and the operator's in the second.
        for round in ["1", "2"] {
            for change in other_changes(kind) {
                for patch in [restarting(change.clone(), round), change] {
                    let reply = operator.patch(&path, &patch);
                    assert_eq!(reply.status, 403, "{kind} {patch}: {}", reply.body["message"]);
                    assert_message(&reply.body, ONLY_THE_ANNOTATION);
                }
            }
            let restarted = operator.patch(&path, &restarting(json!({}), round)).ok();
            assert_eq!(
                restarted["spec"]["template"]["metadata"]["annotations"],
                json!({RESTARTED_FOR: round})
            );
        }
        let kept = |value| in_template(json!({"metadata": {"annotations": {"kept": value}}}));
        lab.admin.patch(&path, &kept(json!("a"))).ok();
        for value in [json!("changed"), Value::Null] {
            assert_refused(operator.patch(&path, &restarting(kept(value), "3")), ONLY_THE_ANNOTATION);
        }
        operator.patch(&path, &restarting(json!({}), "3")).ok();
    }
}

#[test]
fn the_operator_cannot_restart_a_workload_without_consent_or_give_itself_leave_to() {
    let lab = INSTALLED.lab();
    for kind in KINDS {
        for annotations in [Value::Null, json!({"kept": "a"}), json!({"tokenrotor.dev/restart": "false"})] {
            let mut workload = workload(&lab, kind);
            workload["metadata"]["annotations"] = annotations;
            workload["spec"]["template"]["metadata"]["annotations"] =
                json!({"tokenrotor.dev/restart": "true"});
            let path = store(&lab, &workload);
            for patch in [json!({}), annotated("restart", "true")] {
                assert_refused(operator(&lab).patch(&path, &restarting(patch, "1")), NO_CONSENT);
            }
        }
    }
}

#[test]
fn no_other_kind_of_write_lets_the_operator_change_a_workload() {
    let lab = INSTALLED.lab();
    let operator = operator(&lab);
    for kind in KINDS {
        let mut workload = workload(&lab, kind);
        assert_refused(apply(&operator, &path_of(&workload), &workload), "forbidden");
        let path = store(&lab, &workload);
        let restart =
            lab.object("apps/v1", kind, text(&workload["metadata"]["name"]), restarting(json!({}), "1"));
        apply(&operator, &path, &restart).ok();

        workload["spec"]["template"]["spec"]["containers"][0]["image"] = json!("app:2");
        assert_refused(apply(&operator, &path, &restarting(workload, "2")), ONLY_THE_ANNOTATION);
        let image =
            json!([{"op": "replace", "path": "/spec/template/spec/containers/0/image", "value": "app:2"}]);
        assert_refused(
            operator.call("PATCH", &path, "application/json-patch+json", &image),
            ONLY_THE_ANNOTATION,
        );
        assert_refused(operator.patch(&format!("{path}/status"), &json!({"status": {}})), "cannot patch");
        assert_refused(operator.delete(&path), "cannot delete");
    }
}

#[test]
fn a_very_large_workload_is_judged_within_the_cost_limit() {
    let lab = INSTALLED.lab();
    let annotations: Map<_, _> =
        (0..2000).map(|index| (format!("example.com/key-{index}"), json!("a".repeat(80)))).collect();
    let env: Vec<_> =
        (0..200).map(|index| json!({"name": format!("V{index}"), "value": "a".repeat(50)})).collect();
    let containers: Vec<_> =
        (0..20).map(|index| json!({"name": format!("c{index}"), "image": "app:1", "env": env})).collect();
    // Of the three kinds, only this one has its own annotations compared key by key at a restart.
    let mut workload = workload(&lab, "DaemonSet");
    workload["metadata"]["annotations"].as_object_mut().unwrap().extend(annotations.clone());
    workload["spec"]["template"]["metadata"]["annotations"] = json!(annotations);
    workload["spec"]["template"]["spec"]["containers"] = json!(containers);
    let path = store(&lab, &workload);

    operator(&lab).patch(&path, &restarting(json!({}), "1")).ok();
    let change = in_template(json!({"metadata": {"annotations": {"example.com/key-1999": "b"}}}));
    assert_refused(operator(&lab).patch(&path, &change), ONLY_THE_ANNOTATION);
}
