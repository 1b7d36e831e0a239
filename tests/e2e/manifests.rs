//! The same values of `-f`, given to kubectl and to us. And the grants that `rbac` and `create` make.

use std::{fs, process::Command};

use serde_json::{Value, json};
use testbed::{Action, run};

use crate::lab::*;

#[test]
fn f_finds_the_rotations_that_kubectl_finds() {
    let lab = Lab::without_rights(&SHARED);
    let json = |name: &str| format!("{:#}\n", lab.manifest(name, json!({})));
    let yaml =
        |name: &str| format!("---\n{}", serde_saphyr::to_string(&lab.manifest(name, json!({}))).unwrap());
    let other =
        |rest: &str| format!("---\napiVersion: v1\nkind: ConfigMap\nmetadata: {{name: other}}\n{rest}\n");
    let list = |item: Value| json!({"apiVersion": "v1", "kind": "List", "items": [item]});
    let aliases: String = (0..150).map(|index| format!("  k{index}: *a\n")).collect();
    let directory = tempfile::tempdir().unwrap();
    for (name, content) in [
        ("tree/b.yml", yaml("b")),
        ("tree/a.json", json("a")),
        ("tree/README.md", "Not: [a manifest".to_owned()),
        ("tree/deeper/c.yaml", yaml("c")),
        ("stream", json("d") + &json("e")),
        ("repeated", other("data: {key: a, key: b}") + &yaml("f")),
        ("aliases", other(&format!("data:\n  first: &a text\n{aliases}")) + &yaml("g")),
        ("commit", other("data: {commit: 12e4567}") + &yaml("h")),
        ("list", list(lab.manifest("i", json!({}))).to_string()),
        ("windows", format!("\u{feff}{}---\n# the end\n", yaml("j")).replace('\n', "\r\n")),
    ] {
        let path = directory.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
    }

    for (flags, expected) in [
        ("-f tree", "a b"),
        ("-R -f tree/", "a b c"),
        ("-f stream", "d e"),
        ("-f repeated -f aliases", "f g"),
        ("-f commit,list", "h i"),
        ("--filename=windows -f -", "j k l"),
    ] {
        let output = |program: &mut Command| {
            run(program.current_dir(&directory).args(flags.split(' ')), json("k") + &json("l")).ok()
        };
        let theirs = output(SHARED.kubectl_command().args(["label", "--local", "a=b", "-o", "name"]));
        let theirs = theirs.lines().filter_map(|line| line.strip_prefix("tokenrotation.tokenrotor.dev/"));
        assert_eq!(theirs.collect::<Vec<_>>().join(" "), expected, "kubectl {flags}");

        let grants: Value = output(binary().args(["rbac", "-o", "json"])).parse().unwrap();
        let roles = items(&grants["items"]).iter().filter(|object| object["kind"] == "Role");
        let prefix = format!("tokenrotor:{}:", lab.namespace);
        let ours = roles.filter_map(|role| text(&role["metadata"]["name"]).strip_prefix(&prefix));
        assert_eq!(ours.collect::<Vec<_>>().join(" "), expected, "{flags}");
    }
    assert_says(lab.cli("rbac -f https://127.0.0.1/a.yaml", "").failed(1), "-f reads no URL");
}

#[test]
fn the_grants_of_a_rotation_that_is_gone_are_found_and_can_be_deleted() {
    let (lab, elsewhere) = (Lab::without_rights(&SHARED), create_namespace(&SHARED.admin));
    let spec = json!({"audiences": ["vault"], "secrets": [{"name": "copy", "namespace": elsewhere}]});
    let [gone, _kept] = ["gone", "kept"].map(|name| {
        let rotation = lab.apply_named(name, spec.clone());
        SHARED.kubectl(&["apply", "-f", "-"], &lab.cli(&format!("rbac {name}"), "").ok()).ok();
        rotation
    });
    let stale = |flags: &[&str]| {
        let mut command = binary();
        command
            .env("KUBECONFIG", SHARED.admin_kubeconfig())
            .args(["rbac", "--stale", "-o", "json"])
            .args(flags);
        let mut list: Value = run(&mut command, "").ok().parse().unwrap();
        let ours = format!(":{}:", lab.namespace);
        list["items"]
            .as_array_mut()
            .unwrap()
            .retain(|object| text(&object["metadata"]["name"]).contains(&ours));
        list
    };
    assert_eq!(stale(&[])["items"], json!([]));

    gone.delete();
    assert_eq!(items(&stale(&["-n", &elsewhere])["items"]).len(), 4);
    let deleted = SHARED.kubectl(&["delete", "-f", "-"], &stale(&[]).to_string()).ok();
    assert_eq!((deleted.lines().count(), deleted.matches(":gone\" deleted").count()), (8, 8), "{deleted}");
    assert_says(lab.cli("rbac --stale", "").stderr, "No grant has outlived its rotation");

    let gateway = lab.proxy();
    gateway.set_rule(|call| {
        if call.is("GET", "/tokenrotations") { Action::fail(404, "no route") } else { Action::Forward }
    });
    let through_it =
        lab.user_with(&gateway.url, json!([{"apiGroups": ["*"], "resources": ["*"], "verbs": ["*"]}]));
    assert_says(lab.cli_as(&through_it, "rbac --stale", "").failed(1), "cannot list the rotations of");
    let rules = json!([{"apiGroups": ["rbac.authorization.k8s.io"], "resources": ["roles", "rolebindings"], "verbs": ["list"]}]);
    let without_sight_of_rotations = lab.user_with(&SHARED.server.url, rules);
    assert_says(
        lab.cli_as(&without_sight_of_rotations, "rbac --stale", "").failed(1),
        "cannot list the rotations of",
    );
}

#[test]
fn someone_who_may_not_grant_rights_on_workloads_still_gets_a_rotation_that_works() {
    let lab = Lab::without_rights(&SHARED);
    let groups = ["", "tokenrotor.dev", "events.k8s.io", "rbac.authorization.k8s.io", "authorization.k8s.io"];
    let verbs = ["get", "list", "watch", "create", "patch", "delete"];
    let user =
        lab.user_with(&SHARED.server.url, json!([{"apiGroups": groups, "resources": ["*"], "verbs": verbs}]));
    let (manifest, operator) = (lab.manifest(NAME, json!({})), &lab.operator_user);
    let grant = lab.cli(&format!("rbac -f - --operator {operator}"), manifest.to_string()).ok();
    let applied = run(SHARED.kubectl_command().env("KUBECONFIG", &user).args(["apply", "-f", "-"]), grant);
    assert_says(applied.failed(1), &format!("\"tokenrotor-pods:{}:{NAME}\" is forbidden", lab.namespace));
    lab.preflight_says(&manifest, 0, "that it needs, but may not list pods in");

    let _operator = lab.start_operator();
    let created =
        lab.cli_as(&user, &format!("create {NAME} --service-account {NAME} --operator {operator}"), "");
    assert_says(&created.stderr, "the operator was not granted its rights on the Pods and workloads of");
    created.ok();
    assert!(lab.accepts(&lab.token()));
}
