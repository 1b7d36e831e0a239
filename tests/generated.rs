//! Files that are generated from the source must match it. `make generate` writes them again.

use kube::CustomResourceExt;
use tokenrotor::api::{ClusterSource, RemoteCluster, TokenRotation, TokenRotationSet};

fn assert_generated(file: &str, content: &str) {
    let path = testbed::repository(file);
    if std::env::var_os("UPDATE_GENERATED").is_some() {
        std::fs::write(&path, content).unwrap();
    }
    assert!(std::fs::read_to_string(&path).unwrap() == content, "{file} is out of date: run `make generate`");
}

#[test]
fn the_committed_crds_are_those_of_the_types() {
    for crd in [TokenRotation::crd(), RemoteCluster::crd(), TokenRotationSet::crd(), ClusterSource::crd()] {
        let (file, yaml) =
            (format!("crds/{}.yaml", crd.spec.names.plural), serde_saphyr::to_string(&crd).unwrap());
        assert_generated(&file, &format!("# Generated from src/api by `make generate`.\n{yaml}"));
    }
}

/// Helm reads nothing outside a chart, so the chart has copies of what its values do not change.
#[test]
fn the_charts_copies_are_those_of_the_kustomization() {
    for (template, source, condition) in [
        ("cluster-wide", "default/cluster-role", Some(r#"eq .Values.profile "cluster-wide""#)),
        ("least-privilege", "least-privilege/cluster-role", Some(r#"eq .Values.profile "least-privilege""#)),
        ("credentials", "least-privilege/credentials", Some(r#"eq .Values.profile "least-privilege""#)),
        ("identity", "base/identity", None),
        ("policies", "base/policies", Some(".Values.policies.enabled")),
        ("user-roles", "base/user-roles", None),
    ] {
        let source = format!("config/{source}.yaml");
        let leases = "resourceNames: [{{ range .Values.shards }}tokenrotor-{{ .name }}, {{ else }}tokenrotor{{ end }}]";
        let body = as_template(&read(&source)).replace("resourceNames: [tokenrotor]", leases);
        assert_template(template, &source, condition, &body);
    }
}

#[test]
fn the_charts_monitoring_is_that_of_the_component() {
    let labels = "\n  labels:
    {{- with .Values.monitoring.labels }}
    {{- toYaml . | nindent 4 }}
    {{- end }}\n";
    for name in ["podmonitor", "prometheusrule"] {
        let source = format!("config/components/monitoring/{name}.yaml");
        let body = as_template(&read(&source)).replacen("\n  labels:\n", labels, 1);
        assert_template(name, &source, Some(".Values.monitoring.enabled"), &body);
    }
    let dashboard = read("config/components/monitoring/dashboard.json");
    assert_generated("config/chart/generated/dashboard.json", &dashboard);
}

/// A template, because Helm never upgrades what is in a chart's `crds` directory.
#[test]
fn the_charts_crds_are_those_of_the_types_and_outlive_their_release() {
    let crds = [TokenRotation::crd(), RemoteCluster::crd(), TokenRotationSet::crd(), ClusterSource::crd()]
        .map(|mut crd| {
            crd.metadata.annotations =
                Some([("helm.sh/resource-policy".to_owned(), "keep".to_owned())].into());
            as_template(&serde_saphyr::to_string(&crd).unwrap())
        });
    assert_template("crd", "src/api", Some(".Values.crd.enabled"), &crds.join("---\n"));
}

fn read(file: &str) -> String {
    std::fs::read_to_string(testbed::repository(file)).unwrap()
}

/// The same YAML in the release's namespace. Braces, as in an alert's text, are kept from Helm.
fn as_template(yaml: &str) -> String {
    yaml.replace("{{", r#"{{ "{{" }}"#)
        .replace("namespace: tokenrotor-system", "namespace: {{ .Release.Namespace | quote }}")
        .replace("'tokenrotor-system'", "'{{ .Release.Namespace }}'")
}

fn assert_template(name: &str, source: &str, condition: Option<&str>, body: &str) {
    let header = ["{{/* Generated from ", source, " by `make generate`. */}}\n"].concat();
    let template = match condition {
        Some(condition) => [&header, "{{- if ", condition, " }}\n", body, "{{- end }}\n"].concat(),
        None => header + body,
    };
    assert_generated(&format!("config/chart/templates/generated/{name}.yaml"), &template);
}
