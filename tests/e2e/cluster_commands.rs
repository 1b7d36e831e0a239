//! `tokenrotor cluster` and `tokenrotor create`, with a hub and a remote that have different signing keys.

use std::collections::BTreeSet;

use serde_json::{Value, json};
use testbed::{Api, ControlPlane, Process, eventually, path};

use crate::{fleet::*, lab::*};

/// Each verb on each object, of these RBAC rules.
fn rights<'a>(rules: impl IntoIterator<Item = &'a Value>) -> BTreeSet<String> {
    let mut rights = BTreeSet::new();
    for rule in rules {
        for resource in items(&rule["resources"]) {
            for verb in items(&rule["verbs"]) {
                let names = rule["resourceNames"].as_array().cloned().unwrap_or(vec![Value::Null]);
                rights.extend(
                    names.iter().map(|name| format!("{verb} {} {resource} {name}", rule["apiGroups"])),
                );
            }
        }
    }
    rights
}

fn rights_of(caller: &Api, namespace: &str) -> BTreeSet<String> {
    let review = json!({"spec": {"namespace": namespace}});
    rights(items(
        &caller.post("/apis/authorization.k8s.io/v1/selfsubjectrulesreviews", &review).ok()["status"]["resourceRules"],
    ))
}

/// The names and versions of all that the commands could write, in both clusters.
fn everything(hub: &Hub<'_>) -> Vec<String> {
    let kinds =
        [("v1", "secrets"), ("v1", "serviceaccounts"), (RBAC, "roles"), (RBAC, "clusterrolebindings")];
    let on_remote =
        kinds.iter().flat_map(|(version, resource)| list(&hub.remote.admin, version, "", resource));
    let of_this_hub = on_remote.filter(|object| object["metadata"].to_string().contains(&hub.name));
    let kinds = [("v1", "secrets"), (RBAC, "roles"), (GROUP, "tokenrotations"), (GROUP, "remoteclusters")];
    let on_hub = kinds.iter().flat_map(|(version, resource)| list(&hub.plane.admin, version, "", resource));
    let version = |metadata: &Value| {
        format!("{} {}", metadata["name"], metadata.get("generation").unwrap_or(&metadata["resourceVersion"]))
    };
    of_this_hub.chain(on_hub).map(|object| version(&object["metadata"])).collect()
}

#[test]
fn two_commands_give_a_kubeconfig_that_rotates_with_proof_and_remove_leaves_nothing() {
    let remote = ControlPlane::without_crd(&["--service-account-max-token-expiration=24h"]);
    let plane = ControlPlane::start(&[]);
    let hub = Hub::install(&plane, &remote, "ops");
    let _operator = hub.start_operator();

    let added = hub.cli_on_both("cluster add prod --allow-namespace ops").ok();
    let name = text(&hub.cluster().unwrap()["spec"]["hub"]).to_owned();
    assert_says(
        &added,
        &format!("on the remote {}: created ServiceAccount {HUBS}/{name}", remote.server.url),
    );
    assert_says(&added, &format!("on the hub {}: created RemoteCluster prod", hub.plane.server.url));
    assert_says(&added, "tokenrotor create prod -n ops --remote prod --remote-kubeconfig");
    let spec = &hub.renewal().get().unwrap()["spec"];
    assert_eq!((&spec["lifetime"], &spec["rotateEvery"]), (&json!("30d"), &json!("24h")));
    let status = hub.renewal().status();
    let interval = seconds_between(&status["current"]["issuedAt"], &status["nextRotationAt"]);
    assert!(
        (7 * 3600..=8 * 3600).contains(&interval) && condition(&status, "Warning").is_null(),
        "{status:#}"
    );
    let listed: Value = serde_json::from_str(&hub.cli("cluster list -o json").ok()).unwrap();
    assert_eq!(condition(&listed["items"][0]["status"], "Ready")["status"], "True");
    assert_says(hub.cli("cluster list").ok(), &format!("prod  True   {}", remote.server.url));

    hub.set_consent("other");
    let flags = "--secret kubeconfig --format kubeconfig";
    assert_says(hub.create("app", flags).ok(), "Its token is in Secret ops/kubeconfig");
    assert_eq!(hub.consent(), format!("other,{name}/ops/app"));
    let kubeconfig = || hub.plane.admin.secret_value("ops", "kubeconfig", "kubeconfig").unwrap();
    let token = || {
        text(&serde_json::from_str::<Value>(&kubeconfig()).unwrap()["users"][0]["user"]["token"]).to_owned()
    };
    let file = hub.write_file(&kubeconfig());
    let whoami = remote.kubectl(&["--kubeconfig", file.to_str().unwrap(), "auth", "whoami"], "").ok();
    assert_says(whoami, "system:serviceaccount:ops:deployer");

    let before = everything(&hub);
    let again = hub.cli_on_both("cluster add prod").ok() + &hub.create("app", flags).ok();
    assert!(!again.contains('✔'), "{again}");
    assert_eq!(everything(&hub), before);

    // The hub has the printed rights beyond those of any account, and the ServiceAccount has none.
    remote.kubectl(&["-n", "default", "create", "serviceaccount", "nobody"], "").ok();
    let anyones = rights_of(&hub.on_remote(&remote.admin.mint("default", "nobody")), "ops");
    assert_eq!(rights_of(&hub.on_remote(&token()), "ops"), anyones);
    let cluster_id = json!({"apiGroups": [""], "resources": ["namespaces"], "resourceNames": ["kube-system"], "verbs": ["get"]});
    for (namespace, rotation) in [("ops", "-n ops app"), (HUBS, "-n tokenrotor-system cluster-prod")] {
        let printed: Value =
            serde_json::from_str(&hub.cli(&format!("rbac {rotation} --on-remote -o json")).ok()).unwrap();
        let rules = items(&printed["items"]).iter().flat_map(|object| items(&object["rules"]));
        assert_eq!(
            &rights_of(&hub.on_remote(&hub.credential()), namespace) - &anyones,
            rights(rules.chain([&cluster_id]))
        );
    }
    assert_eq!(&rights_of(&hub.on_remote(&hub.credential()), "default") - &anyones, rights([&cluster_id]));

    let first = token();
    hub.cli("rotate app").ok();
    let second = token();
    hub.cli("rollback app").ok();
    assert!(token() == first && first != second);
    assert_says(hub.cli("finalize app").ok(), "the proof is in");
    assert!(hub.is_accepted(&first) && !hub.is_accepted(&second));
    assert_says(hub.cli("revoke app").ok(), "the proof is in");
    let third = token();
    assert!(!hub.is_accepted(&first) && hub.is_accepted(&third));

    let secrets = list(&remote.admin, "v1", "", "secrets");
    assert!(secrets.iter().all(|secret| secret["data"].is_null()), "the remote holds no token");
    assert!(
        secrets.len() == 2 && names(&secrets).iter().all(|name| name.contains("-slot-")),
        "{:?}",
        names(&secrets)
    );

    assert_says(hub.cli_on_both("cluster remove prod").failed(2), "with its 2 rotations (ops/app, ");
    let credential = hub.credential();
    // As on OpenShift. They are no hubs, so the policy goes.
    for account in ["builder", "deployer"] {
        remote.kubectl(&["-n", HUBS, "create", "serviceaccount", account], "").ok();
    }
    hub.cli_on_both("cluster remove prod --yes").ok();
    assert!(!hub.is_accepted(&third));
    assert_eq!((hub.cluster(), hub.consent()), (None, json!("other")));
    for admin in [&hub.plane.admin, &remote.admin] {
        assert_eq!(names(&list(admin, "v1", "", "secrets")), [""; 0]);
        for resource in ["roles", "rolebindings", "clusterroles", "clusterrolebindings"] {
            let all = list(admin, RBAC, "", resource);
            assert!(
                !names(&all).iter().any(|name| name.starts_with("tokenrotor") && name.contains(':')),
                "{resource}"
            );
        }
    }
    assert!(
        list(&remote.admin, "admissionregistration.k8s.io/v1", "", "validatingadmissionpolicies").is_empty()
    );
    assert_eq!(names(&list(&remote.admin, "v1", HUBS, "serviceaccounts")), ["builder", "deployer"]);
    eventually("the credential to be rejected", || (!hub.is_accepted(&credential)).then_some(()));
}

#[test]
fn what_cannot_work_is_refused_before_any_change_and_a_failed_add_leaves_no_token_alive() {
    let plane = ControlPlane::start(&[]);
    let hub = Hub::install(&plane, &REMOTE, "refused");
    let before = everything(&hub);
    let mut insecure: Value =
        serde_json::from_slice(&std::fs::read(REMOTE.admin_kubeconfig()).unwrap()).unwrap();
    insecure["clusters"][0]["cluster"] =
        json!({"server": REMOTE.server.url, "insecure-skip-tls-verify": true});
    let insecure =
        format!("cluster add prod --remote-kubeconfig {}", hub.write_file(&insecure.to_string()).display());
    for (output, code, expected) in [
        (hub.cli("cluster add prod"), 2, "name the remote with --remote-context"),
        (hub.cli(&insecure), 1, "has insecure-skip-tls-verify"),
        (hub.add("--server http://127.0.0.1:1"), 2, "must be a URL such as https://"),
        (hub.add("--credential-namespace elsewhere"), 1, "has no namespace elsewhere"),
        (hub.cli_on_both("cluster add prod-ledger"), 2, "are the operator's own"),
        (hub.create("app", ""), 1, "has no cluster prod: tokenrotor cluster add prod"),
        (hub.cli("create app --service-account other/a"), 2, "pass -n other, or --remote"),
        (
            hub.cli("create app --service-account absent"),
            1,
            "kubectl -n refused create serviceaccount absent",
        ),
        (hub.cli("cluster remove prod --yes"), 1, "has no cluster prod"),
    ] {
        assert_says(output.failed(code), expected);
    }
    let [all, on_hub, on_remote] =
        ["--export", "--export=hub", "--export=remote"].map(|flag| hub.add(flag).ok());
    assert_eq!(all, format!("{on_remote}---\n{on_hub}"));
    assert_eq!(everything(&hub), before);

    // No operator runs, so the first attempt is interrupted and the second times out.
    let mut command = binary();
    command.env("KUBECONFIG", plane.admin_kubeconfig()).args([
        "cluster",
        "add",
        "prod",
        "--hub=refused",
        "--remote-kubeconfig",
    ]);
    let mut adding = Process::start(command.arg(REMOTE.admin_kubeconfig()), &plane.file("add.log"));
    eventually("the credential rotation", || hub.renewal().get());
    assert_eq!(names(&hub.markers()), ["refused.first-token"]);
    adding.signal("INT");
    assert_eq!((adding.wait().code(), hub.markers()), (Some(1), Vec::new()));
    assert_says(hub.add("--timeout 5s").failed(1), "the operator has not seen it yet: is it running?");
    assert!(hub.markers().is_empty());
    eventually("the first token to be rejected", || (!hub.is_accepted(&hub.credential())).then_some(()));
    let admin: Value = serde_json::from_slice(&std::fs::read(REMOTE.admin_kubeconfig()).unwrap()).unwrap();
    assert!(!hub.cluster().unwrap().to_string().contains(text(&admin["users"][0]["user"]["token"])));

    // The export is what the command applies.
    for (plane, manifests) in [(hub.plane, on_hub), (&*REMOTE, on_remote)] {
        plane
            .kubectl(&["diff", "--server-side", "--field-manager=tokenrotor-cli", "-f", "-"], &manifests)
            .ok();
    }
    let _operator = hub.start_operator();
    hub.add("").ok();
    hub.create("app", "").ok();

    let before = everything(&hub);
    let wrong_cluster = format!("--remote-kubeconfig {}", hub.plane.admin_kubeconfig().display());
    for (output, expected) in [
        (hub.cli(&format!("cluster add prod {wrong_cluster}")), "is not the cluster that was added as prod"),
        (
            hub.cli(&format!("cluster remove prod -y {wrong_cluster}")),
            "is not the cluster that was added as prod",
        ),
        (
            hub.cli(&format!("create b --remote prod --service-account a {wrong_cluster}")),
            "is not the cluster",
        ),
        (hub.cli_on_both("cluster add prod --hub another"), "this hub is called refused on prod"),
        (hub.cli_on_both("cluster add twice --hub refused"), "is already added as prod"),
        (hub.create("app", "--lifetime 2h"), "exists, and differs in --lifetime"),
        (hub.create("second", "--secret app-token"), "belongs to the rotation refused/app"),
    ] {
        assert_says(output.failed(1), expected);
    }
    assert_eq!(everything(&hub), before);

    // A forced removal of a cluster that cannot be reached, and the rest of it once it can.
    let token = hub.token("app");
    let unreachable = json!({"spec": {"server": format!("{}/nowhere", REMOTE.server.url)}});
    hub.plane.admin.patch(&path(GROUP, "", "remoteclusters", "prod"), &unreachable).ok();
    eventually("the cluster to be unusable", || {
        hub.cli("cluster list").ok().contains("prod  False").then_some(())
    });
    assert_says(hub.cli("cluster remove prod -y --timeout 2s").failed(1), "or with --force");
    let forced = hub.cli("cluster remove prod -y --force");
    assert_says(&forced.stderr, "tokenrotor cluster remove prod --hub refused --remote-context");
    assert!(hub.cluster().is_none() && hub.markers().len() == 2);
    run_printed_kubectl(&REMOTE, &forced.ok());
    assert!(hub.markers().is_empty());
    hub.cli_on_both("cluster remove prod --hub refused -y").ok();
    assert_eq!(
        (hub.consent(), REMOTE.admin.get(&path("v1", HUBS, "serviceaccounts", "refused"))),
        (Value::Null, None)
    );
    eventually("the token to be rejected", || (!hub.is_accepted(&token)).then_some(()));
}

#[test]
fn with_an_output_format_the_result_is_alone_on_standard_output() {
    let plane = ControlPlane::start(&[]);
    let hub = Hub::install(&plane, &REMOTE, "scripted");
    let _operator = hub.start_operator();
    let result = |output: testbed::Output| {
        assert_says(&output.stderr, "on the hub ");
        serde_json::from_str::<Value>(&output.ok()).unwrap()
    };
    let key = |namespace: &str, name: &str| json!({"namespace": namespace, "name": name});

    assert_says(hub.add("--export -o json").failed(2), "cannot be used with");
    assert_eq!(
        result(hub.add("-o json")),
        json!({
            "cluster": "prod", "outcome": "Added", "server": REMOTE.server.url, "namespaces": ["scripted"],
            "hubAccount": key(HUBS, "scripted"), "credentialRotation": key(SYSTEM, RENEWAL),
            "rotationsWithUnknownMarkers": [], "markersWithoutRotation": [],
        })
    );
    assert_eq!(
        result(hub.create("app", "-o json")),
        json!({
            "rotation": key("scripted", "app"), "targets": [key("scripted", "app-token")],
            "nextRotationAt": hub.rotation("app").status()["nextRotationAt"], "legacyTokens": [],
        })
    );
    assert_eq!(result(hub.cli_on_both("cluster adopt prod -o json"))["outcome"], "Adopted");
    assert_eq!(
        result(hub.cli_on_both("cluster remove prod --yes -o json")),
        json!({
            "cluster": "prod", "hubAccount": key(HUBS, "scripted"), "remote": "Cleaned",
            "rotations": [key("scripted", "app"), key(SYSTEM, RENEWAL)],
            "unproven": [], "markersWithoutProof": [], "markersToDelete": [],
        })
    );
}

#[test]
fn create_makes_a_local_rotation_with_its_consent_and_a_grant_only_where_one_is_needed() {
    let lab = Lab::without_rights(&SHARED);
    let account = lab.path("serviceaccounts", NAME);
    lab.admin.patch(&account, &json!({"metadata": {"annotations": {CONSENT: "other"}}})).ok();
    let create = |flags| {
        lab.cli(&format!("create {flags} --service-account {NAME} --operator {}", lab.operator_user), "")
    };
    assert_says(create("deployer --lifetime 1m").failed(2), "must be between 10m and");

    // The operator starts only once it may watch the namespace's rotations.
    assert_says(create("deployer --grace-period 0s --timeout 0s").failed(1), "is it running?");
    let _operator = lab.start_operator();
    assert_says(create("deployer").ok(), &format!("on the cluster {} is ready", lab.plane.server.url));
    assert!(lab.accepts(&lab.token()));
    assert_eq!(lab.admin.get(&account).unwrap()["metadata"]["annotations"][CONSENT], "other,deployer");

    lab.grant_everything();
    lab.create("v1", "Secret", "theirs", json!({"stringData": {"url": "kept"}}));
    assert_says(create("second --secret theirs").failed(2), "pass --yes to confirm");
    create("second --secret theirs --yes").ok();
    assert!(lab.accepts(&lab.value("theirs", "token").unwrap()) && lab.value("theirs", "url").is_some());
    assert_eq!(
        names(&list(lab.admin, RBAC, &lab.namespace, "roles")),
        ["tokenrotor-pods", "tokenrotor"].map(|prefix| format!("{prefix}:{}:deployer", lab.namespace))
    );
}
