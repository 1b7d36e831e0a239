//! The kustomizations, the chart and `tokenrotor manifests` describe one install.

use std::{collections::BTreeMap, fs, path::Path, process::Command};

use serde_json::{Value, json};
use testbed::{Output, repository, run};

use crate::{installation::*, lab::*};

const PROFILES: [(&str, &str); 2] = [("cluster-wide", "default"), ("least-privilege", "least-privilege")];

/// By `<kind>/<name>`.
type Objects = BTreeMap<String, Value>;

/// Kustomize reads every route's YAML, so that all are understood as Kubernetes' own tools do.
fn kustomize(kustomization: &Value, manifests: &str) -> Objects {
    let directory = tempfile::tempdir().unwrap();
    std::os::unix::fs::symlink(repository("config"), directory.path().join("config")).unwrap();
    fs::write(directory.path().join("manifests.yaml"), manifests).unwrap();
    fs::write(directory.path().join("kustomization.yaml"), kustomization.to_string()).unwrap();
    build(directory.path())
}

fn build(directory: &Path) -> Objects {
    let programs = run(&mut Command::new(repository("hack/control-plane.sh")), "").ok();
    let mut kubectl = Command::new(format!("{}/kubectl", programs.trim()));
    let yaml = run(kubectl.arg("kustomize").arg(directory), "").ok();
    let key = |object: &Value| format!("{}/{}", text(&object["kind"]), text(&object["metadata"]["name"]));
    let objects: Vec<Value> = serde_saphyr::from_multiple(&yaml).unwrap();
    objects.into_iter().map(|object| (key(&object), object)).collect()
}

fn kustomized(directory: &str, components: &[&str]) -> Objects {
    let components: Vec<_> = components.iter().map(|name| format!("config/components/{name}")).collect();
    kustomize(&json!({"resources": [format!("config/{directory}")], "components": components}), "")
}

fn read(output: Output) -> Objects {
    kustomize(&json!({"resources": ["manifests.yaml"]}), &output.ok())
}

fn template(values: &Value) -> Output {
    run_with_chart(
        Command::new("helm").args(["template", "-n", NAMESPACE, "--kube-version", "1.30.0"]),
        values,
    )
}

fn manifests(arguments: &[&str]) -> Output {
    run(binary().arg("manifests").args(arguments), "")
}

fn pod(objects: &Objects) -> &Value {
    &objects["Deployment/tokenrotor"]["spec"]["template"]
}

#[track_caller]
fn assert_same(actual: &Objects, expected: &Objects) {
    assert_eq!(actual.keys().collect::<Vec<_>>(), expected.keys().collect::<Vec<_>>());
    for (key, object) in expected {
        assert_eq!(&actual[key], object, "{key}");
    }
}

/// Helm makes no namespace, and must be told to keep the CRDs.
#[track_caller]
fn assert_chart_matches(values: &Value, mut expected: Objects) {
    expected.remove("Namespace/tokenrotor-system").unwrap();
    for crd in expected.values_mut().filter(|object| object["kind"] == "CustomResourceDefinition") {
        crd["metadata"]["annotations"] = json!({"helm.sh/resource-policy": "keep"});
    }
    assert_same(&read(template(values)), &expected);
}

#[test]
fn the_chart_and_the_kustomization_agree_on_both_profiles() {
    for (profile, directory) in PROFILES {
        assert_chart_matches(&json!({"image": IMAGE, "profile": profile}), kustomized(directory, &[]));
    }
}

#[test]
fn the_chart_and_the_kustomization_agree_on_the_optional_components() {
    let monitoring = json!({"enabled": true, "labels": {"release": "prometheus"}});
    let values = json!({"image": IMAGE, "networkPolicy": {"enabled": true}, "monitoring": monitoring});
    let mut expected = kustomized("default", &["monitoring", "network-policy"]);
    for selected in ["PodMonitor/tokenrotor", "PrometheusRule/tokenrotor"] {
        expected.get_mut(selected).unwrap()["metadata"]["labels"]["release"] = json!("prometheus");
    }
    assert_chart_matches(&values, expected);
}

#[test]
fn the_binary_prints_what_the_kustomization_builds() {
    for (profile, directory) in PROFILES {
        assert_same(&read(manifests(&["--image", IMAGE, "--profile", profile])), &kustomized(directory, &[]));
    }
}

#[test]
fn an_image_stays_text_whatever_it_looks_like() {
    let digest = format!("registry.example.com:5000/a/b@sha256:{}", "0".repeat(64));
    for image in [&digest, "no", "1e3", "*a", r#"a"b\n#c"#, "{{.Values}}", "a:"] {
        for output in [manifests(&["--image", image]), template(&json!({"image": image}))] {
            assert_eq!(pod(&read(output))["spec"]["containers"][0]["image"], image);
        }
    }
}

#[test]
fn the_binary_refuses_what_cannot_be_an_image() {
    for image in ["", "a b", "a\n---\nkind: Secret", "a\u{2028}b"] {
        assert_says(manifests(&["--image", image]).failed(2), "must be an image reference");
    }
}

#[test]
fn the_charts_values_reach_the_pod() {
    let values = json!({
        "image": IMAGE,
        "imagePullSecrets": [{"name": "registry"}],
        "extraArgs": ["--public-ca-file=/ca/a: b #c"],
        "extraVolumes": [{"name": "ca", "configMap": {"name": "public-ca"}}],
        "extraVolumeMounts": [{"name": "ca", "mountPath": "/ca"}],
        "podAnnotations": {"example.com/scrape": "true"},
        "priorityClassName": "no",
        "tolerations": [{"operator": "Exists"}],
    });
    let objects = read(template(&values));
    for (pointer, value) in [
        ("/metadata/annotations", &values["podAnnotations"]),
        ("/spec/imagePullSecrets", &values["imagePullSecrets"]),
        ("/spec/priorityClassName", &values["priorityClassName"]),
        ("/spec/tolerations", &values["tolerations"]),
        ("/spec/volumes/1", &values["extraVolumes"][0]),
        ("/spec/containers/0/volumeMounts/1", &values["extraVolumeMounts"][0]),
        ("/spec/containers/0/args/5", &values["extraArgs"][0]),
    ] {
        assert_eq!(pod(&objects).pointer(pointer), Some(value), "{pointer}");
    }
}

#[test]
fn the_charts_network_policy_takes_rules_for_remote_clusters_and_can_do_without_dns() {
    let own = json!({"to": [{"ipBlock": {"cidr": "192.0.2.1/32"}}], "ports": [{"port": 6443}]});
    let remote = json!({"ports": [{"port": 8443}]});
    let dns = json!({"ports": [{"port": 53, "protocol": "UDP"}, {"port": 53, "protocol": "TCP"}]});
    for (policy, expected) in [
        (json!({"enabled": true, "egress": [own], "remoteEgress": [remote]}), json!([own, dns, remote])),
        (json!({"enabled": true, "egress": [own], "dns": false}), json!([own])),
        // What `helm upgrade --reuse-values` passes for values that are newer than the release.
        (json!({"enabled": true, "egress": [own], "dns": null, "remoteEgress": null}), json!([own])),
    ] {
        let objects = read(template(&json!({"image": IMAGE, "networkPolicy": policy})));
        assert_eq!(objects["NetworkPolicy/tokenrotor"]["spec"]["egress"], expected, "{policy}");
    }
}

#[test]
fn the_chart_can_leave_out_the_crds_and_the_policies() {
    let all = read(template(&json!({"image": IMAGE})));
    let mut expected = all.clone();
    expected.retain(|key, _| !key.starts_with("CustomResourceDefinition") && !key.starts_with("Validating"));
    assert_eq!(all.len() - expected.len(), 14, "four CRDs, and five policies with their bindings");
    let values = json!({"image": IMAGE, "crd": {"enabled": false}, "policies": {"enabled": false}});
    assert_same(&read(template(&values)), &expected);
}

#[test]
fn the_charts_schema_names_a_missing_mistyped_or_unknown_value() {
    for (values, culprit) in [
        (json!({}), "image"),
        (json!({"image": IMAGE, "profile": "least"}), "profile"),
        (json!({"image": IMAGE, "replicaCount": 3}), "replicaCount"),
        (json!({"image": IMAGE, "policies": {"enabled": "false"}}), "enabled"),
    ] {
        let refusal = template(&values).failed(1);
        assert_says(&refusal, "schema");
        assert_says(&refusal, culprit);
    }
}

#[test]
fn the_chart_refuses_shards_that_overlap() {
    let shard = |name, namespace| json!({"name": name, "namespaces": [namespace]});
    for (shards, cause) in [
        ([shard("a", "ci"), shard("b", "ci")], "the namespace ci is listed twice"),
        ([shard("a", "ci"), shard("a", "shop")], "two are called a"),
    ] {
        assert_says(template(&json!({"image": IMAGE, "shards": shards})).failed(1), cause);
    }
    let values = json!({"image": IMAGE, "shards": [shard("a", "ci")], "extraArgs": ["--namespace=shop"]});
    assert_says(template(&values).failed(1), "extraArgs would give every shard the same");
}

#[test]
fn a_parent_chart_can_turn_it_on_and_off() {
    let parent = tempfile::tempdir().unwrap();
    let dependency = json!({"name": "tokenrotor", "version": "*", "condition": "tokenrotor.enabled"});
    let chart =
        json!({"apiVersion": "v2", "name": "platform", "version": "1.0.0", "dependencies": [dependency]});
    fs::write(parent.path().join("Chart.yaml"), chart.to_string()).unwrap();
    fs::create_dir(parent.path().join("charts")).unwrap();
    run(Command::new("cp").arg("-R").arg(repository("config/chart")).arg(parent.path().join("charts")), "")
        .ok();
    let render = |is_enabled: bool| {
        let mut helm = Command::new("helm");
        helm.args(["template", "-n", NAMESPACE, "--kube-version", "1.30.0", "--values", "-"])
            .arg(parent.path());
        run(&mut helm, json!({"tokenrotor": {"enabled": is_enabled, "image": IMAGE}}).to_string())
    };
    assert_same(&read(render(true)), &read(template(&json!({"image": IMAGE}))));
    assert_eq!(render(false).ok().trim(), "");
}

#[test]
fn the_overlay_in_the_docs_builds_from_the_directories_that_they_say_to_copy() {
    let docs = fs::read_to_string(repository("docs/install.md")).unwrap();
    let block = |start| {
        docs.split("```").find_map(|block| block.split_once('\n').filter(|(_, text)| text.starts_with(start)))
    };
    let overlay = tempfile::tempdir().unwrap();
    let mut shell = Command::new("sh");
    shell
        .current_dir(&overlay)
        .env("CHECKOUT", repository(""))
        .args(["-ec", block("mkdir tokenrotor").unwrap().1]);
    run(&mut shell, "").ok();
    fs::write(overlay.path().join("kustomization.yaml"), block("resources:").unwrap().1).unwrap();
    assert_eq!(
        pod(&build(overlay.path()))["spec"]["containers"][0]["image"],
        "registry.example.com/tokenrotor:0.2.0"
    );
}

#[test]
fn the_binary_prints_the_crds_alone() {
    let mut expected = kustomized("default", &[]);
    expected.retain(|key, _| key.starts_with("CustomResourceDefinition"));
    assert_same(&read(manifests(&["--crds"])), &expected);
}
