//! Each way to install gives an operator that can do its whole job, and has no right to spare.

use serde_json::{Value, json};
use testbed::{ControlPlane, Proxy, admin_of_both, cluster_api, eventually, path, run};

use crate::{installation::*, lab::*, rights, scrape::Endpoints};

const FORMATS: [(&str, &str); 6] = [
    ("Token", "token"),
    ("Kubeconfig", "kubeconfig"),
    ("ArgoCD", "config"),
    ("Flux", "value"),
    ("JenkinsText", "text"),
    ("JenkinsFile", "data"),
];

#[test]
fn the_cluster_wide_profile_does_the_whole_job_and_uses_every_right() {
    let installation = Installation::kustomized("default");
    let granted = rights::granted(&installation);
    let _operator = start_healthy_operator(&installation);
    let lab = installation.lab();
    use_the_optional_features(&lab);
    restart_each_kind_of_workload(&installation.lab(), |_| ());
    std::thread::scope(|scope| {
        scope.spawn(|| run_a_remote_life_cycle(&installation.lab(), false));
        run_a_life_cycle(&lab, |_| ());
    });

    rights::assert_all_used(&installation, &granted);
    let refused: Vec<_> =
        lab.calls().into_iter().filter(|call| call["responseStatus"]["code"] == 403).collect();
    assert!(refused.is_empty(), "{refused:#?}");
}

#[test]
fn the_least_privilege_profile_waits_for_a_grant_and_uses_every_right() {
    let installation = Installation::kustomized("least-privilege");
    let granted = rights::granted(&installation);
    for right in &granted {
        let is_sensitive = [
            "secrets",
            "serviceaccounts",
            "tokenreviews",
            "pods",
            "deployments",
            "statefulsets",
            "daemonsets",
        ]
        .map(|kind| right.resource.starts_with(kind));
        let is_for_credentials = right.verb == "get" && right.namespace.as_deref() == Some(NAMESPACE);
        assert!(!is_sensitive.contains(&true) || is_for_credentials, "{right:?}");
    }
    let _operator = start_healthy_operator(&installation);
    let lab = installation.lab();
    std::thread::scope(|scope| {
        scope.spawn(|| run_a_remote_life_cycle(&installation.lab(), true));
        run_a_life_cycle(&lab, |rotation| {
            assert_message(&rotation.reports("PreflightPassed", "MissingPermission"), "tokenrotor rbac");
            assert_eq!(lab.secret_names(), [""; 0]);
            installation.grant(&lab);
        });
    });
    rights::assert_all_used(&installation, &granted);
}

#[test]
fn the_chart_does_the_whole_job_cluster_wide() {
    let installation = Installation::from_chart(NAMESPACE, "cluster-wide");
    let _operator = start_healthy_operator(&installation);
    run_a_life_cycle(&installation.lab(), |_| ());
}

#[test]
fn the_chart_does_the_whole_job_with_least_privilege_in_another_namespace() {
    let installation = Installation::from_chart("platform", "least-privilege");
    let _operator = start_healthy_operator(&installation);
    let lab = installation.lab();
    run_a_life_cycle(&lab, |rotation| {
        rotation.reports("PreflightPassed", "MissingPermission");
        installation.grant(&lab);
    });
    restart_each_kind_of_workload(&installation.lab(), |lab| installation.grant(lab));
}

#[test]
fn applying_least_privilege_over_the_printed_install_takes_the_wide_rights_away() {
    let installation = Installation::printed_by(binary());
    let operator = installation.plane.server.anonymous.bearer(&installation.operator_token());
    let list_secrets = || operator.call("GET", "/api/v1/secrets", "application/json", &Value::Null).status;
    assert_eq!(list_secrets(), 200);
    apply_kustomization(&installation.plane, "least-privilege");
    eventually("the right to go", || (list_secrets() == 403).then_some(()));
}

/// It passes the Deployment's probes, and finds the policies in force.
fn start_healthy_operator(installation: &Installation) -> Operator {
    let (operator, container) = (installation.start_operator(), installation.container());
    let endpoints = Endpoints::of(&installation.lab(), &operator);
    let port = &container["ports"][0];
    assert_says(container["args"].to_string(), &format!("--listen=0.0.0.0:{}", port["containerPort"]));
    for probe in ["livenessProbe", "readinessProbe"] {
        let request = &container[probe]["httpGet"];
        assert_eq!(request["port"], port["name"]);
        eventually(probe, || (endpoints.get(text(&request["path"])).0 == 200).then_some(()));
    }
    for name in ["readers", "requesters", "rotations", "secrets", "workloads"] {
        endpoints.await_value(
            &format!(r#"admission_policy_state{{policy="tokenrotor-{name}",state="enforced"}}"#),
            1.0,
        );
    }
    operator
}

/// Issue, rotation, revocation and deletion, in every format and into another namespace's Secret.
fn run_a_life_cycle(lab: &Lab<'_>, once_applied: impl FnOnce(&Rotation<'_>)) {
    let elsewhere = create_namespace(lab.admin);
    let consent = json!({"tokenrotor.dev/accept-from": format!("{}/{NAME}", lab.namespace)});
    lab.create(
        "v1",
        "Secret",
        "shared",
        json!({"metadata": {"namespace": elsewhere, "annotations": consent}}),
    );
    let mut targets =
        FORMATS.map(|(format, _)| json!({"name": format.to_lowercase(), "format": format})).to_vec();
    targets.push(json!({"name": "shared", "namespace": elsewhere}));
    let rotation = lab.apply(json!({"gracePeriod": "0s", "secrets": targets}));
    once_applied(&rotation);

    let shared_token = || lab.admin.secret_value(&elsewhere, "shared", "token");
    let delivered = |revision| {
        rotation.ready_at(revision);
        let token = shared_token().expect("a token in the consenting Secret");
        for (format, key) in FORMATS {
            let value = lab.value(&format.to_lowercase(), key);
            assert!(value.is_some_and(|value| value.contains(&token)), "{format} has revision {revision}");
        }
        assert!(lab.accepts(&token));
        token
    };
    let first = delivered(1);
    assert_eq!(lab.kubectl_identity(&lab.value("kubeconfig", "kubeconfig").unwrap()), lab.username());
    rotation.request("rotate");
    let second = delivered(2);
    rotation.outcome(1, "Revoked");
    assert!(!lab.accepts(&first) && lab.accepts(&second));

    rotation.delete();
    rotation.await_gone();
    assert!(!lab.accepts(&second));
    assert_eq!(lab.secret_names(), [""; 0]);
    assert!(
        shared_token().is_none() && lab.admin.get(&path("v1", &elsewhere, "secrets", "shared")).is_some()
    );
}

/// A cluster is added, its token is issued and replaced with proof, a set gets another, and the cluster is
/// removed. Then a source joins it again, and it is destroyed and forgotten.
fn run_a_remote_life_cycle(lab: &Lab<'_>, needs_a_grant: bool) {
    let remote = ControlPlane::without_crd(&[]);
    remote.kubectl(&["-n", "kube-system", "create", "serviceaccount", NAME], "").ok();
    let kubeconfig = admin_of_both(lab.plane, &remote, "prod");
    let tokenrotor = |words: &str| {
        let mut command = binary();
        command.env("KUBECONFIG", &kubeconfig).args(words.split(' '));
        run(command.arg("--remote-context=prod"), "").ok()
    };
    let is_accepted = |token: &str| remote.server.anonymous.bearer(token).knock() == 200;

    tokenrotor(&format!("cluster add prod --allow-namespace {}", lab.namespace));
    tokenrotor(&format!(
        "create {NAME} -n {} --remote prod --service-account kube-system/{NAME} --grace-period 0s",
        lab.namespace
    ));
    let (rotation, first) = (lab.rotation(NAME), lab.token());
    assert!(is_accepted(&first));
    rotation.request("rotate");
    rotation.outcome(1, "Revoked");
    let second = lab.token();
    assert!(!is_accepted(&first) && is_accepted(&second));

    let template = json!({"serviceAccountName": "fleet", "remote": {"namespace": "kube-system"}});
    let set = lab.apply_set("fleet", json!({"clusterSelector": {}, "template": template}));
    let rbac = |flags: &str| tokenrotor(&format!("rbac -n {} --set fleet{flags}", lab.namespace));
    remote.kubectl(&["apply", "--server-side", "-f", "-"], &rbac(" --on-remote")).ok();
    if needs_a_grant {
        lab.kubectl(&["apply", "-f", "-"], &rbac("")).ok();
    }
    set.until("its rotation", |status| status["ready"] == 1);
    let third = lab.value("fleet-prod-token", "token").unwrap();
    assert!(is_accepted(&third));

    tokenrotor("cluster remove prod --yes");
    assert!(!is_accepted(&second) && !is_accepted(&third));
    assert_eq!(lab.secret_names(), ["fleet-set-anchor"]);
    assert_eq!(lab.kubectl(&["get", "remoteclusters", "--output=name"], "").ok(), "");

    // Only the set deletes this rotation. Above, `cluster remove` may be the first to.
    let front = Proxy::start_https(&remote.server.anonymous, &remote.authority);
    let grant = json!({"set": format!("{}/fleet", lab.namespace), "serviceAccount": "kube-system/fleet"});
    let secrets = json!({"namespace": cluster_api::NAMESPACE});
    let spec = json!({"hub": "ops", "secrets": secrets, "grants": [grant], "forgetAfter": "1s"});
    let source =
        lab.object("tokenrotor.dev/v1alpha1", "ClusterSource", "main", json!({"spec": spec})).to_string();
    lab.kubectl(&["create", "namespace", cluster_api::NAMESPACE], "").ok();
    if needs_a_grant {
        lab.plane.kubectl(&["apply", "-f", "-"], &run(binary().args(["rbac", "-f", "-"]), &source).ok()).ok();
    }
    lab.plane.kubectl(&["apply", "-f", "-"], &source).ok();
    lab.admin.create(&cluster_api::kubeconfig_secret("prod", &cluster_api::at(&remote, &front.url))).ok();
    eventually("the set's token", || lab.value("fleet-prod-token", "token"));
    front.refuse_connections();
    lab.admin.delete(&path("v1", cluster_api::NAMESPACE, "secrets", "prod-kubeconfig")).ok();
    let cluster = path("tokenrotor.dev/v1alpha1", "", "remoteclusters", "prod");
    eventually("the cluster to be forgotten", || lab.admin.get(&cluster).is_none().then_some(()));
}

/// Own audiences, a PushSecret and both kinds of webhook configuration, in a namespace of their own.
fn use_the_optional_features(main: &Lab<'_>) {
    let lab = Lab::without_rights(main.plane);
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    let crd = json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": "pushsecrets.external-secrets.io"},
        "spec": {
            "group": "external-secrets.io",
            "scope": "Namespaced",
            "names": {"kind": "PushSecret", "plural": "pushsecrets"},
            "versions": [{"name": "v1alpha1", "served": true, "storage": true, "schema": schema}],
        },
    });
    lab.admin.create(&crd).ok();
    let spec = json!({"spec": {"selector": {"secret": {"name": TARGET}}}});
    let push = lab.object("external-secrets.io/v1alpha1", "PushSecret", "vault", spec);
    eventually("PushSecrets to be served", || (lab.admin.create(&push).status == 201).then_some(()));
    lab.apply(
        json!({"audiences": ["vault"], "secrets": [{"name": TARGET, "pushSecret": {"name": "vault"}}]}),
    );
    eventually("the PushSecret to be nudged", || {
        let push =
            lab.admin.get(&path("external-secrets.io/v1alpha1", &lab.namespace, "pushsecrets", "vault"))?;
        push["metadata"]["annotations"].get("tokenrotor.dev/nudge").map(drop)
    });

    for kind in ["ValidatingWebhookConfiguration", "MutatingWebhookConfiguration"] {
        let spec =
            json!({"binding": "Webhook", "webhook": {"kind": kind, "name": "absent", "apiGroup": "apps"}});
        let status = lab.apply_named(&kind.to_lowercase(), spec).until("the preflight to fail", |status| {
            condition(status, "PreflightPassed")["status"] == "False"
        });
        assert_message(condition(&status, "PreflightPassed"), "does not exist");
    }
}

/// A workload of each kind consents, and has a Pod with the token in its environment.
fn restart_each_kind_of_workload(lab: &Lab<'_>, once_applied: impl FnOnce(&Lab<'_>)) {
    let rotation = lab.apply(json!({}));
    once_applied(lab);
    rotation.ready_at(1);
    let container = json!({"name": "app", "image": "app", "envFrom": [{"secretRef": {"name": TARGET}}]});
    let spec = json!({"serviceAccountName": NAME, "containers": [container]});
    let owners = [
        ("Deployment", "ReplicaSet", "app-5d9c7b"),
        ("StatefulSet", "StatefulSet", "app"),
        ("DaemonSet", "DaemonSet", "app"),
    ];
    let workloads = owners.map(|(kind, owner_kind, owner)| {
        let workload = json!({
            "metadata": {"annotations": {"tokenrotor.dev/restart": "true"}},
            "spec": {"selector": {"matchLabels": {"app": kind}}, "template": {"metadata": {"labels": {"app": kind}}, "spec": spec}},
        });
        lab.create("apps/v1", kind, "app", workload);
        let owner = json!({"apiVersion": "apps/v1", "kind": owner_kind, "name": owner, "uid": "1", "controller": true});
        let metadata = json!({"labels": {"app": kind, "pod-template-hash": "5d9c7b"}, "ownerReferences": [owner]});
        let name = kind.to_lowercase();
        let pod = lab.create("v1", "Pod", &name, json!({"metadata": metadata, "spec": spec}));
        let running = json!({"running": {"startedAt": pod["metadata"]["creationTimestamp"]}});
        let status = json!({"phase": "Running", "containerStatuses": [{"name": "app", "state": running}]});
        lab.admin.patch(&(lab.path("pods", &name) + "/status"), &json!({"status": status})).ok();
        path("apps/v1", &lab.namespace, &(name + "s"), "app")
    });
    rotation.request("rotate");
    for workload in workloads {
        eventually(&format!("{workload} to be restarted"), || {
            let template = lab.admin.get(&workload)?["spec"]["template"].take();
            template["metadata"]["annotations"].get("tokenrotor.dev/restarted-for").map(drop)
        });
    }
}
