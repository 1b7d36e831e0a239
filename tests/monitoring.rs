//! The alerts, the dashboard and the Argo CD health check, as kustomize builds them, against the real
//! binary. They need promtool and lua5.1, so `make test-monitoring` runs them and `cargo test` does not.

use std::{collections::BTreeSet, fs, process::Command, sync::LazyLock};

use serde_json::{Value, json};
use testbed::{Action, eventually, hub::Hub, lab::*, repository, run, scrape::Endpoints};

/// The object of this kind that a component yields, on top of `base`.
fn built(component: &str, base: &Value, kind: &str) -> Value {
    let directory = tempfile::tempdir().unwrap();
    std::os::unix::fs::symlink(repository(component), directory.path().join("component")).unwrap();
    let kustomization = json!({"resources": ["base.json"], "components": ["component"]});
    fs::write(directory.path().join("base.json"), base.to_string()).unwrap();
    fs::write(directory.path().join("kustomization.yaml"), kustomization.to_string()).unwrap();
    let yaml = run(SHARED.kubectl_command().arg("kustomize").arg(directory.path()), "").ok();
    let mut objects = yaml.split("\n---\n").map(|object| serde_saphyr::from_str::<Value>(object).unwrap());
    objects.find(|object| object["kind"] == kind).unwrap()
}

fn monitoring(kind: &str) -> Value {
    let base = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "tokenrotor-system"}});
    let object = built("config/components/monitoring", &base, kind);
    assert_eq!(object["metadata"]["namespace"], "tokenrotor-system");
    object
}

fn alerts() -> Vec<Value> {
    let rule = monitoring("PrometheusRule");
    items(&rule["spec"]["groups"]).iter().flat_map(|group| items(&group["rules"])).cloned().collect()
}

fn dashboard_queries() -> Vec<String> {
    let dashboard: Value =
        serde_json::from_str(text(&monitoring("ConfigMap")["data"]["tokenrotor.json"])).unwrap();
    let targets = items(&dashboard["panels"]).iter().flat_map(|panel| items(&panel["targets"]));
    targets.map(|target| text(&target["expr"]).replace("$__rate_interval", "5m")).collect()
}

/// What the real binary exports while a rotation awaits an acknowledgement, and it cannot revoke a remote one.
static METRICS: LazyLock<String> = LazyLock::new(|| {
    let hub = Hub::default();
    let (operator, front) = (hub.start_operator(&[]), hub.front());
    let endpoints = Endpoints::of(&hub.lab, &operator);
    let cluster = hub.join(json!({"server": front.url}));
    let remote_rotation = hub.apply(&cluster, "remote", json!({}));
    remote_rotation.ready_at(1);
    let secrets = json!([{"name": TARGET, "awaitAck": true}]);
    let awaiting = hub.lab.apply(json!({"secrets": secrets, "endsAt": "2999-01-01T00:00:00Z"}));
    awaiting.ready_at(1);
    awaiting.request("rotate");
    hub.join(json!({})).rotate_credential("1h");
    declare_a_source(&hub);
    front.set_rule(|_| Action::Disconnect);
    remote_rotation.ask("revoke", "Pending");
    eventually("every metric to have a sample", || {
        let late = [
            "token_expiration_timestamp_seconds{",
            "policy_state{",
            "source_stalled{",
            "wait_limit_timestamp_seconds{",
            "revocation_pending{",
            "credential_next_rotation_timestamp_seconds{",
        ];
        Some(endpoints.metrics()).filter(|metrics| late.iter().all(|name| metrics.contains(name)))
    })
});

/// Its Secrets are in the lab's namespace.
fn declare_a_source<'a>(hub: &'a Hub<'_>) -> Rotation<'a> {
    let (name, spec) = (unique("source"), json!({"hub": "ops", "secrets": {"namespace": hub.lab.namespace}}));
    let group = "tokenrotor.dev/v1alpha1";
    let source =
        json!({"apiVersion": group, "kind": "ClusterSource", "metadata": {"name": name}, "spec": spec});
    hub.lab.admin.create(&source).ok();
    Rotation { admin: hub.lab.admin, path: testbed::path(group, "", "clustersources", &name) }
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_').filter(|word| !word.is_empty())
}

#[test]
fn each_alert_fires_when_it_should_and_not_before() {
    let directory = tempfile::tempdir().unwrap();
    fs::write(directory.path().join("rules.json"), monitoring("PrometheusRule")["spec"].to_string()).unwrap();
    let mut cases = String::new();
    for file in ["alerts.yaml", "month.yaml"] {
        fs::copy(repository("tests/monitoring").join(file), directory.path().join(file)).unwrap();
        run(Command::new("promtool").current_dir(&directory).args(["test", "rules", file]), "").ok();
        cases += &fs::read_to_string(directory.path().join(file)).unwrap();
    }
    for alert in alerts() {
        assert!(cases.contains(text(&alert["alert"])), "{} has no test", alert["alert"]);
    }
}

#[test]
fn the_dashboards_queries_are_valid_promql() {
    let rule = |(index, query)| json!({"record": format!("query:{index}"), "expr": query});
    let rules: Vec<Value> = dashboard_queries().into_iter().enumerate().map(rule).collect();
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, json!({"groups": [{"name": "dashboard", "rules": rules}]}).to_string()).unwrap();
    let said = run(Command::new("promtool").args(["check", "rules"]).arg(file.path()), "").ok();
    assert_says(said, &format!("{} rules found", rules.len()));
}

#[test]
fn the_dashboard_is_cut_by_cluster_and_by_set() {
    let series = |metric: &str, rotation: &str, labels: &str, value: &str| {
        let series = format!(
            r#"tokenrotor_rotation_{metric}{{rotation_namespace="ci",rotation="{rotation}"{labels}}}"#
        );
        json!({"series": series, "values": value})
    };
    let rotations = [
        ("local", "", "0"),
        ("a", r#",cluster="prod",set="argocd""#, "0"),
        ("b", r#",cluster="prod",set="flux""#, "1"),
        ("c", r#",cluster="edge",set="argocd""#, "0"),
    ];
    let input = rotations
        .map(|(name, labels, ready)| [series("info", name, labels, "1"), series("ready", name, "", ready)]);
    let queries = dashboard_queries();
    let cases = [
        ("count(", ".*", ".*", "{}", 4),
        ("count(", "prod", ".*", "{}", 2),
        ("sum((1 - ", ".*", "argocd", "{}", 2),
        ("sum((1 - ", "prod", "flux", "{}", 0),
        ("count by (cluster)", "prod", ".*", r#"{cluster="prod"}"#, 1),
        ("count by (set)", ".*", ".*", r#"{set="argocd"}"#, 2),
    ];
    let cases = cases.map(|(start, cluster, set, labels, value)| {
        let query = queries.iter().find(|query| query.starts_with(start)).unwrap();
        let query =
            query.replace("$rotation_namespace", ".*").replace("$cluster", cluster).replace("$set", set);
        json!({"expr": query, "eval_time": "0m", "exp_samples": [{"labels": labels, "value": value}]})
    });
    let test = json!({"interval": "1m", "input_series": input.concat(), "promql_expr_test": cases});
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, json!({"tests": [test]}).to_string()).unwrap();
    run(Command::new("promtool").args(["test", "rules"]).arg(file.path()), "").ok();
}

#[test]
fn the_metrics_follow_the_prometheus_conventions() {
    run(Command::new("promtool").args(["check", "metrics"]), &*METRICS).ok();
}

#[test]
fn the_alerts_and_the_dashboard_use_only_metrics_and_labels_that_the_binary_exports() {
    const PROMQL: &str = "absent and bottomk by count group histogram_quantile ignoring increase \
                          last_over_time max offset on or rate sort sum time unless vector";
    let (metrics, mut queries) = (&*METRICS, dashboard_queries());
    queries.extend(alerts().iter().map(|alert| text(&alert["expr"]).to_owned()));
    for query in &queries {
        let names: BTreeSet<&str> = words(query).filter(|word| word.starts_with("tokenrotor_")).collect();
        assert!(!names.is_empty(), "{query} names no metric");
        let samples =
            metrics.lines().filter(|line| words(line).next().is_some_and(|name| names.contains(name)));
        let known: BTreeSet<&str> =
            samples.filter(|line| !line.starts_with('#')).flat_map(words).chain(words(PROMQL)).collect();
        for word in words(query).filter(|word| word.starts_with(char::is_alphabetic)) {
            assert!(known.contains(word), "the binary exports no {word} for {query}");
        }
    }
}

#[test]
fn the_manual_names_every_flag_metric_and_alert() {
    let (metrics, alerts) = (&*METRICS, alerts());
    let help = run(binary().args(["run", "--help"]), "").ok();
    let flags = help.split_whitespace().filter(|word| word.starts_with("--") && *word != "--help");
    let metrics =
        metrics.lines().filter_map(|line| line.strip_prefix("# TYPE tokenrotor_")?.split(' ').next());
    let manual = fs::read_to_string(repository("docs/operating.md")).unwrap();
    for name in flags.chain(metrics).chain(alerts.iter().map(|alert| text(&alert["alert"]))) {
        assert!(manual.contains(&format!("`{name}")), "docs/operating.md does not name {name}");
    }
}

fn lua(value: &Value) -> String {
    let table = |entries: Vec<String>| format!("{{{}}}", entries.join(","));
    match value {
        Value::Null => "nil".to_owned(),
        Value::String(text) => format!("[==[{text}]==]"),
        Value::Array(values) => table(values.iter().map(lua).collect()),
        Value::Object(fields) => {
            table(fields.iter().map(|(key, value)| format!("[{key:?}]={}", lua(value))).collect())
        }
        plain => plain.to_string(),
    }
}

/// Argo CD's verdict. It runs the script without Lua's standard libraries.
/// With a kind after it, the key of that kind's health check in Argo CD's settings.
const HEALTH: &str = "resource.customizations.health.tokenrotor.dev_";

#[test]
fn the_argo_cd_component_adds_to_its_settings_with_or_without_a_namespace() {
    for metadata in [json!({"name": "argocd-cm"}), json!({"name": "argocd-cm", "namespace": "argocd"})] {
        let base =
            json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": {"url": "a"}});
        let settings = built("config/argocd", &base, "ConfigMap");
        assert_eq!((&settings["metadata"], &settings["data"]["url"]), (&metadata, &json!("a")));
        let kinds = settings["data"].as_object().unwrap().keys().filter_map(|key| key.strip_prefix(HEALTH));
        let expected = ["ClusterSource", "RemoteCluster", "TokenRotation", "TokenRotationSet"];
        assert_eq!(BTreeSet::from_iter(kinds), expected.into());
    }
}

fn argocd_health(object: &Value) -> String {
    let base = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "argocd-cm"}});
    let settings = built("config/argocd", &base, "ConfigMap");
    let script = &settings["data"][format!("{HEALTH}{}", text(&object["kind"]))];
    let program = format!(
        "local health = setfenv(assert(loadstring({})), {{obj = {}, ipairs = ipairs}})()
         io.write(health.status, ': ', health.message)",
        lua(script),
        lua(object),
    );
    run(Command::new("lua5.1").arg("-"), program).ok()
}

#[test]
fn argo_cd_reads_the_health_of_a_rotation_from_its_real_status() {
    let lab = Lab::new();
    let rotation = lab.apply(json!({}));
    let expect = |verdict: &str| assert_says(argocd_health(&rotation.get().unwrap()), verdict);
    expect("Progressing: waiting for the operator");

    let (_operator, proxy) = lab.start_proxied_operator();
    rotation.ready_at(1);
    expect("Healthy: every target holds revision 1");

    proxy.set_rule(
        |call| if call.is("POST", "/token") { Action::fail(500, "broken") } else { Action::Forward },
    );
    rotation.request("rotate");
    rotation.reports("Reconciling", "MintFailed");
    expect("Progressing: cannot mint a token");
    proxy.clear_rule();
    rotation.reports("PreviousRevoked", "InGrace");
    expect("Healthy: every target holds revision 2");

    rotation.change(json!({"suspend": true}));
    rotation.ready_at(2);
    expect("Suspended: ");

    let held = json!({"metadata": {"finalizers": ["example.com/backup"]}});
    lab.admin.patch(&lab.path("secrets", "deployer-slot-a"), &held).ok();
    rotation.request("finalize");
    rotation.outcome(1, "StillAccepted");
    expect("Degraded: revision 1 was still accepted");

    let ended = lab.apply_named("ended", json!({"endsAt": "2020-01-01T00:00:00Z", "suspend": true}));
    ended.reports("Ready", "Ended");
    assert_says(argocd_health(&ended.get().unwrap()), "Healthy: the rotation ended at 2020-01-01T00:00:00Z");

    let orphan = lab.apply_named("orphan", json!({"serviceAccountName": "nobody"}));
    let stalled = orphan.reports("Stalled", "ServiceAccountNotFound");
    assert_eq!(argocd_health(&orphan.get().unwrap()), format!("Degraded: {}", text(&stalled["message"])));
}

#[test]
fn argo_cd_reads_the_health_of_a_set_from_its_real_status() {
    let hub = Hub::default();
    let spec = json!({"clusterSelector": {}, "template": {"serviceAccountName": NAME}});
    let (set, namespace) = (hub.lab.apply_set("app", spec), hub.lab.namespace.as_str());
    let expect = |verdict: &str| assert_says(argocd_health(&set.get().unwrap()), verdict);
    expect("Progressing: waiting for the operator");

    let _operator = hub.start_operator(&["--check-interval=1s"]);
    set.reports("Warning", "NoClusters");
    expect("Healthy: no RemoteCluster matches");
    let cluster = hub.join(json!({}));
    set.reports("Stalled", "MissingPermission");
    expect(&format!("Degraded: cluster {}: the operator may not", cluster.name));
    cluster.admit((namespace, NAME), (namespace, "app"));
    set.until("its rotation", |status| status["ready"] == 1 && status["failures"].is_null());
    expect("Healthy: 1 of 1 cluster ready");

    let stages = json!([{"selector": {}, "wait": "1h"}]);
    set.change(json!({"stages": stages, "template": {"gracePeriod": "5m"}}));
    set.reports("Reconciling", "RollingOut");
    expect("Progressing: stage 1");
    set.change(json!({"clusterSelector": {"matchLabels": {"absent": ""}}}));
    set.reports("Warning", "Orphaned");
    expect("Degraded: the set no longer selects");
}

#[test]
fn argo_cd_reads_the_health_of_a_source_from_its_real_status() {
    let plane = testbed::ControlPlane::start(&[]);
    let hub = Hub::on(&plane);
    let source = declare_a_source(&hub);
    let expect = |verdict: &str| assert_says(argocd_health(&source.get().unwrap()), verdict);
    expect("Progressing: waiting for the operator");
    let _operator = hub.start_operator(&[]);
    source.reports("Warning", "NoClusters");
    expect("Healthy: the namespace");
    hub.lab.create("v1", "Secret", "prod-kubeconfig", json!({}));
    source.reports("Stalled", "InvalidKubeconfig");
    expect("Degraded: cluster prod: Secret");
}

#[test]
fn argo_cd_reads_the_health_of_a_remote_cluster_from_its_real_status() {
    let hub = Hub::default();
    let cluster = hub.join(json!({}));
    let health = || argocd_health(&hub.lab.admin.get(&cluster.path()).unwrap());
    assert_eq!(health(), "Progressing: waiting for the operator");

    let operator = hub.start_operator(&[]);
    let ready = cluster.await_reason(None);
    assert_eq!(health(), format!("Healthy: {}", text(&condition(&ready, "Ready")["message"])));

    cluster.change(&json!({"credentialSecretName": "absent"}));
    let missing = cluster.await_reason(Some("CredentialMissing"));
    assert_eq!(health(), format!("Degraded: {}", text(&condition(&missing, "Ready")["message"])));

    drop(operator);
    cluster.change(&json!({"credentialSecretName": cluster.credential_name()}));
    assert_eq!(health(), "Progressing: waiting for the operator");
}

#[test]
fn a_missing_acknowledgement_shows_in_the_metrics_and_in_argo_cd() {
    let lab = Lab::new();
    let operator = lab.start_operator();
    let endpoints = Endpoints::of(&lab, &operator);
    let rotation = lab.apply(json!({"secrets": [{"name": TARGET, "awaitAck": true}]}));
    let expect = |verdict: &str, unconfirmed: f64, locked_out: f64| {
        assert_says(argocd_health(&rotation.get().unwrap()), verdict);
        let labels = format!(r#"{{rotation_namespace="{}",rotation="{NAME}"}}"#, lab.namespace);
        endpoints.await_value(&format!("targets_unconfirmed{labels}"), unconfirmed);
        endpoints.await_value(&format!("targets_locked_out{labels}"), locked_out);
    };
    let awaited = format!("Secret {}/{TARGET}: its consumer has not confirmed revision", lab.namespace);
    rotation.ready_at(1);
    expect("Healthy: ", 1.0, 0.0);

    rotation.request("rotate");
    rotation.ready_at(2);
    expect(&format!("Progressing: {awaited} 2"), 1.0, 0.0);
    let labels = format!(r#"{{rotation_namespace="{}",rotation="{NAME}"}}"#, lab.namespace);
    let limit = endpoints.value(&format!("wait_limit_timestamp_seconds{labels}")).unwrap();
    let limit = chrono::DateTime::from_timestamp(limit as i64, 0).unwrap().format("%FT%TZ");
    assert_message(
        &rotation.reports("PreviousRevoked", "AwaitingDelivery"),
        &format!("at most until {limit}"),
    );

    rotation.request("revoke");
    rotation.ready_at(3);
    expect(&format!("Degraded: {awaited} 3"), 1.0, 1.0);

    lab.cli("ack deployer --revision 3", "").ok();
    rotation.until("the acknowledgement", |status| status["targets"][0]["state"] == "Delivered");
    expect("Healthy: ", 0.0, 0.0);
}

#[test]
fn argo_cd_tells_a_rollout_from_pods_that_need_a_person() {
    let (waiting, dead) =
        (json!({"previous": {"revision": 1}}), json!({"history": [{"outcome": "Revoked"}]}));
    for (state, tokens, warning, verdict) in [
        ("AwaitingPods", &waiting, None, "Progressing: Secret ci/a: held"),
        ("AwaitingPods", &waiting, Some("LifetimeCapped"), "Progressing: Secret ci/a: held"),
        ("AwaitingPods", &waiting, Some("PodsNeedRestart"), "Progressing: warned"),
        ("AwaitingPods", &waiting, Some("RolloutStuck"), "Degraded: warned"),
        (
            "AwaitingPods",
            &dead,
            Some("PodsNeedRestart"),
            "Degraded: Secret ci/a: held; the token before it no longer works",
        ),
        ("Delivered", &waiting, Some("PodsNotChecked"), "Healthy: ready"),
    ] {
        let mut conditions = vec![json!({"type": "Ready", "status": "True", "message": "ready"})];
        conditions
            .extend(warning.map(|reason| json!({"type": "Warning", "reason": reason, "message": "warned"})));
        let mut status = tokens.clone();
        (status["observedGeneration"], status["conditions"]) = (json!(1), json!(conditions));
        status["targets"] = json!([{"namespace": "ci", "name": "a", "state": state, "message": "held"}]);
        let rotation =
            json!({"kind": "TokenRotation", "metadata": {"generation": 1}, "spec": {}, "status": status});
        assert_eq!(argocd_health(&rotation), verdict);
    }
}
