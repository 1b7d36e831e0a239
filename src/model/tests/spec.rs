//! Specs that the schema would have refused.

use serde_json::{Value, json};

use crate::{
    model::{
        TARGET, rotation_key,
        scenario::{Scenario, assert_contains, spec},
    },
    rotation::{Reason, Rotation, ValidSpec},
};

fn assert_refused(fields: Value, field: &str) {
    let problem = ValidSpec::new(&rotation_key(), spec(fields)).unwrap_err();
    assert_eq!(problem.reason, Reason::InvalidSpec);
    assert!(problem.to_string().starts_with(&format!("spec.{field}: ")), "{field}: {problem}");
}

#[test]
fn a_refusal_names_the_field() {
    let hook = |name, group| json!({"kind": "MutatingWebhookConfiguration", "name": name, "apiGroup": group});
    let many: Vec<Value> = (0..17).map(|index| json!({"name": format!("t{index}")})).collect();
    for (fields, field) in [
        (json!({"serviceAccountName": "../admin"}), "serviceAccountName"),
        (json!({"lifetime": "9m59s"}), "lifetime"),
        (json!({"rotateEvery": "9s"}), "rotateEvery"),
        (json!({"gracePeriod": "3651d"}), "gracePeriod"),
        (json!({"audiences": [""]}), "audiences"),
        (json!({"audiences": vec!["a"; 17]}), "audiences"),
        (json!({"binding": "Webhook"}), "webhook"),
        (json!({"webhook": hook("policy", "apps")}), "webhook"),
        (json!({"binding": "Webhook", "webhook": hook("policy", "apps"), "lifetime": "1h"}), "binding"),
        (json!({"binding": "Webhook", "webhook": hook("Policy", "apps")}), "webhook.name"),
        (json!({"binding": "Webhook", "webhook": hook("policy", "")}), "webhook.apiGroup"),
        (
            json!({"binding": "Webhook", "webhook": hook("policy", "*"), "secrets": [{"name": "t", "format": "Flux"}]}),
            "secrets[0].format",
        ),
        (json!({"secrets": []}), "secrets"),
        (json!({"secrets": many}), "secrets"),
        (json!({"secrets": [{"name": "t"}, {"name": "t", "namespace": "ci"}]}), "secrets[1]"),
    ] {
        assert_refused(fields, field);
    }
}

#[test]
fn a_refused_target_names_its_field() {
    for (target, field) in [
        (json!({"name": "a/b"}), "name"),
        (json!({"name": "other-slot-a"}), "name"),
        (json!({"name": "t", "namespace": "a.b"}), "namespace"),
        (json!({"name": "t", "pushSecret": {"name": ""}}), "pushSecret.name"),
        (json!({"name": "t", "key": "..x"}), "key"),
        (json!({"name": "t", "key": "ca.crt"}), "key"),
        (json!({"name": "t", "key": "k", "format": "ArgoCD"}), "key"),
        (json!({"name": "t", "format": "Flux", "labels": {"reconcile.fluxcd.io/watch": "No"}}), "labels"),
        (json!({"name": "t", "labels": {"team": "a b"}}), r#"labels["team"]"#),
        (json!({"name": "t", "annotations": {"a b": ""}}), r#"annotations["a b"]"#),
        (json!({"name": "t", "annotations": {"tokenrotor.dev/x": ""}}), r#"annotations["tokenrotor.dev/x"]"#),
    ] {
        assert_refused(json!({"secrets": [target]}), &format!("secrets[0].{field}"));
    }
}

#[test]
fn a_bare_spec_gets_the_documented_defaults() {
    let spec = ValidSpec::new(&rotation_key(), spec(json!({"gracePeriod": null}))).unwrap();
    assert_eq!((spec.asked.lifetime.to_string(), spec.grace().num_minutes()), ("24h".into(), 60));
    assert_eq!(
        spec.targets.iter().map(|(key, _)| key.to_string()).collect::<Vec<_>>(),
        ["ci/deployer-token"]
    );
}

#[test]
fn an_object_that_does_not_parse_keeps_its_requests_and_names_the_field() {
    let rotation: Rotation = serde_json::from_value(json!({
        "metadata": {"name": "deployer", "namespace": "ci", "annotations": {"tokenrotor.dev/revoke": "now"}},
        "spec": {"serviceAccountName": "deployer", "lifetime": "soon"},
        "status": {"history": 7},
    }))
    .unwrap();
    assert!(rotation.is_urgent());
    assert_contains(&rotation.spec.unwrap_err().to_string(), "spec.lifetime: must be a duration");
}

#[test]
fn an_invalid_spec_stalls_and_changes_nothing() {
    let mut scenario = Scenario::issued(json!({}));
    scenario.server().edit_spec(|spec| spec.secrets = Some(Vec::new()));
    scenario.run(3600);
    assert_contains(&scenario.condition("Stalled"), "True InvalidSpec: spec.secrets");
    assert_eq!((scenario.token_in(TARGET), scenario.accepted()), (Some(1), vec![1]));
}
