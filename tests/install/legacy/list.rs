use serde_json::{Value, json};
use testbed::{Action, Identity, eventually};

use super::*;

fn bind(lab: &Lab, account: &str, namespace: Option<&str>, (group, resource, verb): (&str, &str, &str)) {
    let operator_user = format!("system:serviceaccount:{}:{account}", lab.namespace);
    Lab { operator_user, namespace: lab.namespace.clone(), operator_token: String::new(), ..*lab }
        .grant(namespace, &json!([{"apiGroups": [group], "resources": [resource], "verbs": [verb]}]));
}

fn column<'a>(entries: &'a [Value], key: &str) -> Vec<&'a Value> {
    entries.iter().map(|entry| &entry[key]).collect()
}

#[test]
fn the_worst_token_comes_first_by_the_servers_own_answers_and_nothing_is_used_or_changed() {
    let lab = lab();
    let elsewhere = create_namespace(lab.admin);
    for (account, namespace, rule) in [
        ("a-reads", Some(&*lab.namespace), ("", "pods", "list")),
        ("b-writes", Some(&*elsewhere), ("example.com", "widgets", "delete")),
        ("c-secrets", Some(&*elsewhere), ("", "secrets", "watch")),
        ("e-impersonates", None, ("", "users", "impersonate")),
        ("d-admin", None, ("*", "*", "*")),
    ] {
        bind(&lab, account, namespace, rule);
        issue(&lab, account, account, json!({}));
    }
    lab.create("v1", "Secret", "plain", json!({"stringData": {"token": "not one"}}));

    let (proxy, admin) = (lab.proxy(), lab.operator_token.clone());
    lab.grant_everything();
    proxy.set_rule(move |call| {
        let asks = call.method() == "GET" || call.path().ends_with("subjectaccessreviews");
        if asks && call.bearer() == Some(&admin) {
            Action::Forward
        } else {
            Action::fail(500, "it may only ask")
        }
    });
    let list = |flags: &str| lab.cli_as(&lab.cluster_admin(&proxy.url), &format!("legacy list{flags}"), "");
    let entries = eventually("the grants to act", || {
        let listed = list(" -o json");
        let entries = parse(if listed.code == Some(0) { &listed.stdout } else { "[]" });
        (column(&entries, "rights") == ["ClusterAdmin", "Escalates", "ReadsSecrets", "Writes", "ReadsOnly"])
            .then_some(entries)
    });
    assert_eq!(column(&entries, "name"), ["d-admin", "e-impersonates", "c-secrets", "b-writes", "a-reads"]);
    assert_eq!(column(&entries, "clusterAdmin"), [true, false, false, false, false]);
    assert_eq!(column(&entries, "mayHaveMoreRights"), [false; 5]);
    let first = &entries[0];
    assert_eq!((&first["namespace"], &first["serviceAccount"]), (&json!(lab.namespace), &json!("d-admin")));
    assert_eq!(
        (&first["lastUsed"], &first["disabled"], &first["usedBy"]),
        (&Value::Null, &json!(false), &json!([]))
    );

    let table = list("").ok();
    assert_says(&table, &format!("cluster-admin  not since {}", text(&first["notUsedSince"])));
    assert_says(&table, "5 legacy tokens in the namespace");
    assert_says(&table, "1 with cluster-admin; 1 that can escalate; 1 that can read Secrets");
    assert_says(&table, &format!("tokenrotor legacy disable -n {} d-admin", lab.namespace));
    assert_says(list(" -A").ok(), &format!("{}/d-admin", lab.namespace));
    assert_says(list(" -l no=such").ok(), "There are no legacy tokens matching no=such");
    assert_says(list(" -l ===").failed(2), "the selector is wrong");
    assert_eq!(last_used(&lab, "d-admin"), Value::Null);
}

#[test]
fn each_workload_and_on_request_each_copy_is_named_and_so_is_the_creator() {
    let lab = lab();
    let token = issue(&lab, "old", NAME, json!({"annotations": {"meta.helm.sh/release-name": "ci"}}));
    let env =
        json!({"env": [{"name": "TOKEN", "valueFrom": {"secretKeyRef": {"name": "old", "key": "token"}}}]});
    let projected = json!([{"name": "creds", "projected": {"sources": [{"secret": {"name": "old"}}]}}]);
    let job = |mut pod: Value| {
        pod["restartPolicy"] = json!("Never");
        json!({"template": {"spec": pod}})
    };
    let pod_of = |name: &str, deployment: &str| {
        let owner = json!({"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": format!("{deployment}-5d"), "uid": "u", "controller": true});
        let metadata = json!({"labels": {"pod-template-hash": "5d"}, "ownerReferences": [owner]});
        lab.create("v1", "Pod", name, json!({"metadata": metadata, "spec": mounting("old")}));
    };
    create_controller(&lab, "Deployment", "web", mounting("old"));
    create_controller(&lab, "Deployment", "moved", mounting("new"));
    pod_of("web-5d-a", "web");
    pod_of("moved-5d-a", "moved");
    create_controller(&lab, "StatefulSet", "db", pod_spec(env.clone(), json!([])));
    create_controller(&lab, "DaemonSet", "agent", pod_spec(json!({}), projected));
    let env_from = pod_spec(json!({"envFrom": [{"secretRef": {"name": "old"}}]}), json!([]));
    lab.create("batch/v1", "Job", "once", json!({"spec": job(env_from)}));
    let nightly = json!({"schedule": "@daily", "jobTemplate": {"spec": job(pod_spec(env, json!([])))}});
    lab.create("batch/v1", "CronJob", "nightly", json!({"spec": nightly}));
    let (elsewhere, config) = (create_namespace(lab.admin), json!({"bearerToken": token}).to_string());
    lab.create(
        "v1",
        "Secret",
        "cluster",
        json!({"metadata": {"namespace": elsewhere}, "stringData": {"config": config}}),
    );

    let users = |flags: &str| -> Vec<String> {
        let entry = &parse(&lab.cli(&format!("legacy list -o json{flags}"), "").ok())[0];
        let user = |user: &Value| {
            format!("{} {} {}", text(&user["kind"]), text(&user["name"]), text(&user["via"][0]))
        };
        items(&entry["usedBy"]).iter().map(user).collect()
    };
    let workloads = [
        "Deployment web mount",
        "StatefulSet db env",
        "DaemonSet agent projection",
        "CronJob nightly env",
        "Job once envFrom",
        "Pod moved-5d-a mount",
    ];
    assert_eq!(users(""), workloads);
    assert_eq!(users(" --copies"), [&workloads[..], &["Secret cluster copy"]].concat());
    assert_says(lab.cli("legacy list", "").ok(), "Deployment web +5  Helm     migrate");
    assert_eq!(last_used(&lab, "old"), Value::Null);
}

#[test]
fn what_the_caller_may_not_read_is_unknown_and_not_none() {
    let lab = lab();
    issue(&lab, "old", NAME, json!({}));
    let url = &lab.plane.server.url;
    let reader =
        lab.user_with(url, json!([{"apiGroups": [""], "resources": ["secrets"], "verbs": ["list"]}]));
    let entry = &parse(&lab.cli_as(&reader, "legacy list --copies -o json", "").ok())[0];
    for key in ["clusterAdmin", "rights", "usedBy", "lastUsed", "notUsedSince", "revived"] {
        assert_eq!(entry[key], Value::Null, "{key}");
    }
    assert_says(entry["usedByUnknown"].to_string(), r#""Pods","other namespaces' Secrets""#);
    assert_says(lab.cli_as(&reader, "legacy list", "").ok(), "unknown  unknown    unknown");
    assert_says(lab.cli_as(&reader, "legacy list --unused-for 1d", "").stderr, "left out 1 token");
    assert_says(lab.cli_as(&reader, "legacy list -A", "").failed(1), "cannot list Secrets");

    // A namespace's admin learns the least that the account may do.
    let admin = lab.namespace_admin(url);
    assert_eq!(parse(&lab.cli_as(&admin, "legacy list -o json", "").ok())[0]["rights"], Value::Null);
    bind(&lab, NAME, Some(&lab.namespace), ("", "configmaps", "patch"));
    eventually("the grant to act", || {
        lab.cli_as(&admin, "legacy list", "").ok().contains("writes, or more").then_some(())
    });
    bind(&lab, NAME, Some(&lab.namespace), ("rbac.authorization.k8s.io", "roles", "escalate"));
    eventually("the grant to act", || {
        lab.cli_as(&admin, "legacy list", "").ok().contains("escalates").then_some(())
    });

    let anonymous = lab.kubeconfig(url, Identity::Anonymous);
    assert_says(lab.cli_as(&anonymous, "legacy list", "").failed(1), "cannot list Secrets");
}

#[test]
fn inspect_makes_a_legacy_token_look_used_only_when_it_is_told_to() {
    let lab = lab();
    let token = issue(&lab, "old", NAME, json!({}));
    let said = lab.cli("inspect", &token).ok();
    assert_says(&said, &format!("yes, since Secret {}/old", lab.namespace));
    assert_says(&said, &format!("tokenrotor legacy retire -n {} old", lab.namespace));
    let stranger = lab.kubeconfig(&lab.plane.server.url, Identity::Token(&lab.operator_token));
    assert_says(lab.cli_as(&stranger, "inspect", &token).ok(), "so it was not sent");
    assert_eq!(last_used(&lab, "old"), Value::Null);

    eventually("a probe to be accepted", || {
        lab.cli("inspect --probe", &token).ok().contains("yes, by").then_some(())
    });
    assert_eq!(listed(&lab, "old")["lastUsed"].as_str(), Some(text(&last_used(&lab, "old"))));
}
