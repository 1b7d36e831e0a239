//! The fields of the custom resources, and the chart's values.

use std::fs;

use serde_json::Value;

use crate::{
    lab::{items, text},
    version::{Parts, Version, assert_nothing_is_gone, key_paths},
};

#[test]
fn every_field_and_enum_value_of_the_crds_is_still_there() {
    let fields = |version: Version| {
        let objects: Vec<Value> = serde_saphyr::from_multiple(&version.manifests("cluster-wide")).unwrap();
        let mut parts = Parts::new();
        for crd in objects.iter().filter(|object| object["kind"] == "CustomResourceDefinition") {
            for api in items(&crd["spec"]["versions"]).iter().filter(|api| api["served"] == true) {
                let root = format!("{}/{}", text(&api["name"]), text(&crd["spec"]["names"]["kind"]));
                parts.extend(schema_fields(&root, &api["schema"]["openAPIV3Schema"]));
            }
        }
        parts
    };
    assert_nothing_is_gone(
        fields,
        &[
            r#"v1alpha1/TokenRotation.status.history[].rejectedAt: "string""#,
            r#"v1alpha1/TokenRotation.spec.secrets[].format = "Flux""#,
            r#"v1alpha1/TokenRotation.spec.remote.cluster: "string""#,
            r#"v1alpha1/RemoteCluster.spec.namespaces[]: "string""#,
            r#"v1alpha1/RemoteCluster.status.clusterID: "string""#,
        ],
    );
}

#[test]
fn every_value_of_the_chart_is_still_there() {
    let values = |version: Version| {
        let read = |path| fs::read_to_string(version.file(path)).unwrap();
        let defaults: Value = serde_saphyr::from_str(&read("config/chart/values.yaml")).unwrap();
        let schema: Value = read("config/chart/values.schema.json").parse().unwrap();
        &key_paths("values", &defaults) | &schema_fields("schema", &schema)
    };
    assert_nothing_is_gone(
        values,
        &[
            "values.monitoring.enabled",
            r#"schema.crd.enabled: "boolean""#,
            r#"schema.profile = "least-privilege""#,
        ],
    );
}

/// Each field of a JSON schema with its type, and each value of an enum.
fn schema_fields(path: &str, schema: &Value) -> Parts {
    let mut parts = Parts::from([format!("{path}: {}", schema["type"])]);
    parts.extend(items(&schema["enum"]).iter().map(|value| format!("{path} = {value}")));
    for (name, field) in schema["properties"].as_object().into_iter().flatten() {
        parts.extend(schema_fields(&format!("{path}.{name}"), field));
    }
    for (keyword, suffix) in [("items", "[]"), ("additionalProperties", ".*")] {
        if schema[keyword].is_object() {
            parts.extend(schema_fields(&format!("{path}{suffix}"), &schema[keyword]));
        }
    }
    parts
}
