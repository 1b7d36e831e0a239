//! Files that are generated from the source must match it. `make generate` writes them again.

use kube::CustomResourceExt;
use tokenrotor::api::TokenRotation;

fn assert_generated(file: &str, content: &str) {
    let path = testbed::repository(file);
    if std::env::var_os("UPDATE_GENERATED").is_some() {
        std::fs::write(&path, content).unwrap();
    }
    assert!(std::fs::read_to_string(&path).unwrap() == content, "{file} is out of date: run `make generate`");
}

#[test]
fn the_committed_crd_is_that_of_the_types() {
    let yaml = serde_saphyr::to_string(&TokenRotation::crd()).unwrap();
    assert_generated(
        "crds/tokenrotations.yaml",
        &format!("# Generated from src/api by `make generate`.\n{yaml}"),
    );
}

/// Helm reads nothing outside a chart, so the chart has copies of what its values do not change.
#[test]
fn the_charts_copies_are_those_of_the_kustomization() {
    for (template, source, condition) in [
        ("cluster-wide", "default/cluster-role", Some(r#"eq .Values.profile "cluster-wide""#)),
        ("least-privilege", "least-privilege/cluster-role", Some(r#"eq .Values.profile "least-privilege""#)),
        ("identity", "base/identity", None),
        ("policies", "base/policies", Some(".Values.policies.enabled")),
        ("user-roles", "base/user-roles", None),
    ] {
        let source = format!("config/{source}.yaml");
        let yaml = std::fs::read_to_string(testbed::repository(&source)).unwrap();
        assert_template(template, &source, condition, &yaml);
    }
}

/// A template, because Helm never upgrades what is in a chart's `crds` directory.
#[test]
fn the_charts_crd_is_that_of_the_types_and_outlives_its_release() {
    let mut crd = TokenRotation::crd();
    crd.metadata.annotations = Some([("helm.sh/resource-policy".to_owned(), "keep".to_owned())].into());
    assert_template("crd", "src/api", Some(".Values.crd.enabled"), &serde_saphyr::to_string(&crd).unwrap());
}

fn assert_template(name: &str, source: &str, condition: Option<&str>, yaml: &str) {
    let mut body = yaml
        .replace("{{", r#"{{ "{{" }}"#)
        .replace("namespace: tokenrotor-system", "namespace: {{ .Release.Namespace | quote }}");
    if let Some(condition) = condition {
        body = ["{{- if ", condition, " }}\n", &body, "{{- end }}\n"].concat();
    }
    let header = ["{{/* Generated from ", source, " by `make generate`. */}}\n"].concat();
    assert_generated(&format!("config/chart/templates/generated/{name}.yaml"), &(header + &body));
}
