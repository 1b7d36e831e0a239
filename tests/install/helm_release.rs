//! Helm keeps a release's values and manifests in a Secret, as base64 of gzip.

use std::fs;

use serde_json::Value;
use testbed::run;

use crate::{installation::helm_on, lab::*};

const TEMPLATE: &str = "\
apiVersion: v1
kind: Secret
metadata: {name: login}
data:
  config: {{ printf \"token: %s\" (.Files.Get \"token\") | b64enc }}
";

#[test]
fn the_tokens_in_a_helm_releases_values_and_manifests_are_found() {
    let (lab, chart) = (Lab::new(), tempfile::tempdir().unwrap());
    let tokens = [(); 2].map(|()| lab.admin.mint(&lab.namespace, NAME));
    fs::create_dir(chart.path().join("templates")).unwrap();
    for (name, content) in [
        ("Chart.yaml", "{apiVersion: v2, name: app, version: 1.0.0}"),
        ("templates/secret.yaml", TEMPLATE),
        ("token", &tokens[0]),
    ] {
        fs::write(chart.path().join(name), content).unwrap();
    }
    let mut helm = helm_on(lab.plane);
    helm.args(["install", "-n", &lab.namespace, "--values", "-", "app"]).arg(chart.path());
    run(&mut helm, format!("token: {}", tokens[1])).ok();

    let release = lab.kubectl(&["get", "secrets", "-l", "owner=helm", "-o", "yaml"], "").ok();
    let found = lab.cli("inspect -o json", release).ok();
    let accepted = serde_json::Deserializer::from_str(&found).into_iter::<Value>();
    assert_eq!(accepted.filter(|it| it.as_ref().unwrap()["accepted"] == true).count(), 2);
    for token in tokens {
        assert_says(&found, text(&claims(&token)["jti"]));
    }
}
