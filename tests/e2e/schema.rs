//! What `kubectl` shows of the resource, and what it refuses.

use serde_json::{Value, json};

use crate::lab::*;

#[test]
fn bad_specs_are_refused_at_apply_with_the_field_and_the_cause() {
    let lab = Lab::new();
    let target = |fields: Value| {
        let mut target = json!({"name": "t"});
        target.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
        json!({"secrets": [target]})
    };
    let webhook = json!({"kind": "ValidatingWebhookConfiguration", "name": "policy", "apiGroup": "apps"});
    let window =
        |cron, duration, zone| json!({"windows": [{"cron": cron, "duration": duration, "timeZone": zone}]});
    let many: Vec<_> = (0..17).map(|n| json!({"name": format!("t{n}")})).collect();
    for (spec, field, cause) in [
        (json!({"serviceAccountName": "../admin"}), "spec.serviceAccountName", "must be an object name"),
        (json!({"lifetime": "9m59s"}), "spec.lifetime", "must be between 10m and 3650d"),
        (json!({"lifetime": "3650d1s"}), "spec.lifetime", "must be between 10m and 3650d"),
        (json!({"lifetime": "1 week"}), "spec.lifetime", "must be a duration such as 90m"),
        (json!({"rotateEvery": "9s"}), "spec.rotateEvery", "must be between 10s and"),
        (json!({"gracePeriod": "-1h"}), "spec.gracePeriod", "must be a duration"),
        (json!({"gracePeriod": ""}), "spec.gracePeriod", "must be a duration"),
        (json!({"gracePeriod": "99999999999999999999h"}), "spec.gracePeriod", "must be a duration"),
        (window("0 0 9 * * *", "1h", "UTC"), "spec.windows[0].cron", "must have five fields"),
        (window("0 9-24 * * *", "1h", "UTC"), "spec.windows[0].cron", "the hour must be from 0 to 23"),
        (window("0 9 * * *", "0s", "UTC"), "spec.windows[0].duration", "must be between 1s and"),
        (window("0 9 * * *", "1h", "Europe/Berlim"), "spec.windows[0].timeZone", "such as Europe/Berlin"),
        (
            json!({"windows": vec![json!({"cron": "@daily", "duration": "1h"}); 17]}),
            "spec.windows",
            "at most 16",
        ),
        (json!({"audiences": [""]}), "spec.audiences[0]", "at least 1"),
        (json!({"binding": "marker"}), "spec.binding", "\"Marker\", \"None\", \"Webhook\""),
        (json!({"binding": "Webhook"}), "spec", "set webhook together with binding: Webhook"),
        (json!({"webhook": webhook}), "spec", "set webhook together with binding: Webhook"),
        (
            json!({"binding": "Webhook", "webhook": webhook, "lifetime": "1h"}),
            "spec",
            "remove audiences and lifetime",
        ),
        (
            json!({"binding": "Webhook", "webhook": webhook, "secrets": [{"name": "t", "format": "Flux"}]}),
            "spec",
            "the only format is Token",
        ),
        (json!({"secrets": []}), "spec.secrets", "at least 1"),
        (json!({"secrets": many}), "spec.secrets", "at most 16"),
        (json!({"secrets": [{"name": "t"}, {"name": "t"}]}), "spec.secrets", "listed only once"),
        (target(json!({"name": "other-ledger"})), "spec.secrets[0].name", "are the operator's own"),
        (target(json!({"namespace": "Prod"})), "spec.secrets[0].namespace", "must be a namespace name"),
        (target(json!({"key": "a/b"})), "spec.secrets[0].key", "must be a Secret key"),
        (target(json!({"key": "ca.crt"})), "spec.secrets[0]", "writes the keys ca.crt and namespace itself"),
        (target(json!({"key": "k", "format": "ArgoCD"})), "spec.secrets[0]", "only for the formats"),
        (
            target(json!({"annotations": {"tokenrotor.dev/acknowledged": "9"}})),
            "spec.secrets[0].annotations",
            "operator's own",
        ),
    ] {
        let reply = lab.admin.create(&lab.manifest(NAME, spec.clone()));
        assert_eq!(reply.status, 422, "{spec}");
        assert_message(&reply.body, &format!("{field}:"));
        assert_message(&reply.body, cause);
    }
}

#[test]
fn the_schema_and_the_operator_read_durations_alike() {
    let lab = Lab::new();
    let _operator = lab.start_operator();
    let typed = [
        ("90m", "1h30m"),
        ("1h 30m", "1h30m"),
        ("1.5h", "1h30m"),
        ("24h0m0s", "24h"),
        (" 7d ", "7d"),
        ("0.5d12h", "24h"),
        ("600s", "10m"),
        ("3650d", "3650d"),
    ];
    for (lifetime, granted) in typed {
        let rotation = lab.apply_named(&unique("typed"), json!({"lifetime": lifetime}));
        assert_eq!(rotation.ready_at(1)["grantedLifetime"], granted, "{lifetime}");
    }
}

#[test]
fn the_service_account_and_the_binding_cannot_be_changed() {
    let lab = Lab::new();
    let rotation = lab.apply(json!({}));
    assert_eq!(rotation.status(), json!({"observedGeneration": -1}));
    for spec in [json!({"serviceAccountName": "admin"}), json!({"binding": "None"})] {
        assert_message(&lab.admin.patch(&rotation.path, &json!({"spec": spec})).body, "cannot be changed");
    }
}

#[test]
fn what_the_schema_cannot_refuse_stalls_with_the_fields_name_and_changes_nothing() {
    let lab = Lab::new();
    let _operator = lab.start_operator();
    let rotation = lab.apply(json!({}));
    let current = rotation.ready_at(1)["current"].clone();
    let secrets = lab.admin.get(&lab.path("secrets", "")).unwrap()["items"].take();

    for (targets, message) in [
        (
            json!([{"name": "t", "labels": {"team": "a b"}}]),
            r#"spec.secrets[0].labels["team"]: the value must be"#,
        ),
        (
            json!([{"name": "t"}, {"name": "t", "namespace": lab.namespace}]),
            "spec.secrets[1]: each Secret may be listed only once",
        ),
    ] {
        rotation.change(json!({"lifetime": "2h", "secrets": targets}));
        assert_message(&rotation.reports("Stalled", "InvalidSpec"), message);
        assert_eq!(rotation.status()["current"], current);
        assert!(lab.admin.get(&lab.path("secrets", "")).unwrap()["items"] == secrets);
    }
}

#[test]
fn kubectl_get_and_explain_tell_what_matters() {
    let lab = Lab::new();
    let _operator = lab.start_operator();
    let rotation = lab.apply(json!({}));
    rotation.ready_at(1);
    let status = rotation.ask("rotate", "Done");

    let table = lab.kubectl(&["get", "trot", "--no-headers"], "").ok();
    let times = [&status["current"]["expiresAt"], &status["nextRotationAt"]].map(text);
    assert_eq!(
        table.split_whitespace().take(7).collect::<Vec<_>>(),
        [NAME, "True", NAME, "2", times[0], times[1], "InGrace"]
    );
    let explanation = testbed::eventually("the schema to be published", || {
        Some(lab.kubectl(&["explain", "trot.spec.gracePeriod"], "")).filter(|output| output.code == Some(0))
    });
    assert_says(explanation.ok(), "How long the previous token keeps working");
}
