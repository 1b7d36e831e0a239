//! `tokenrotor preflight` and `rbac`, and the files that they read.

use serde_json::{Value, json};
use testbed::{Action, Identity, Proxy, eventually, path};

use crate::{external_secrets, lab::*};

#[test]
fn exactly_the_output_of_rbac_runs_a_full_cycle_and_preflight_names_each_verb_that_is_taken_away() {
    let lab = Lab::without_rights(&SHARED);
    let elsewhere = create_namespace(lab.admin);
    lab.create_consenting(&elsewhere, "shared", json!({}));
    let push = external_secrets::PushSecret::create(&lab, TARGET, json!({}));
    let targets = json!([{"name": TARGET, "pushSecret": {"name": "github"}}, {"name": "shared", "namespace": elsewhere}]);
    let manifest =
        lab.manifest(NAME, json!({"audiences": ["vault"], "gracePeriod": "0s", "secrets": targets}));
    lab.preflight_says(&manifest, 1, "has none of the");
    let objects = lab.grant_least(&manifest);
    lab.preflight_says(&manifest, 0, "that it needs");

    for role in objects.iter().filter(|object| object["rules"].is_array()) {
        let (namespace, name) =
            (role["metadata"]["namespace"].as_str().unwrap_or_default(), text(&role["metadata"]["name"]));
        let role_path = path(RBAC, namespace, &format!("{}s", text(&role["kind"]).to_lowercase()), name);
        for (index, rule) in items(&role["rules"]).iter().enumerate() {
            assert!(rule["resources"] != json!(["secrets"]) || rule["resourceNames"].is_array(), "{rule}");
            for (position, verb) in items(&rule["verbs"]).iter().enumerate() {
                let mut rules = role["rules"].clone();
                rules[index]["verbs"][position] = json!("nothing");
                lab.admin.patch(&role_path, &json!({"rules": rules})).ok();
                lab.preflight_says(
                    &manifest,
                    if name.starts_with("tokenrotor-pods:") { 0 } else { 1 },
                    &format!("may not {} {}", text(verb), text(&rule["resources"][0])),
                );
            }
        }
        lab.admin.patch(&role_path, &json!({"rules": role["rules"]})).ok();
    }
    lab.preflight_says(&manifest, 0, "that it needs");
    assert_eq!(lab.secret_names(), [""; 0], "no trial marker is left");

    let _operator = lab.start_operator();
    lab.admin.create(&manifest).ok();
    let rotation = lab.rotation(NAME);
    assert_eq!(condition(&rotation.ready_at(1), "Verified")["status"], "True");
    rotation.ask("rotate", "Done");
    push.push_revision(2);
    rotation.outcome(1, "Revoked");
    lab.await_event("Revoked");
    assert_eq!(
        lab.cli(&format!("rbac deployer -o json --operator {}/operator", lab.namespace), "")
            .ok()
            .parse::<Value>()
            .unwrap()["items"],
        json!(objects)
    );
    rotation.delete();
    rotation.await_gone();
    assert_eq!(lab.secret_names(), [""; 0]);
}

#[test]
fn preflight_tells_the_lifetime_that_the_server_really_grants() {
    let lab = Lab::new();
    let capped = lab.plane.add_api_server(&["--service-account-max-token-expiration=1h"]);
    let kubeconfig = lab.kubeconfig(&capped.url, Identity::Token(&lab.operator_token));
    let manifest = lab.manifest(NAME, json!({"lifetime": "30d"})).to_string();
    let report =
        lab.cli_as(&kubeconfig, &format!("preflight -f - --operator {}", lab.operator_user), manifest).ok();
    assert_says(
        &report,
        "! lifetime: the API server granted 1h of the 30d asked for; the token is replaced every 40m",
    );
    assert_says(&report, "✔ reviews: a new token is accepted, by SelfSubjectReview");
    assert_eq!(lab.secret_names(), [""; 0]);
}

#[test]
fn preflight_and_status_give_the_operators_own_warnings() {
    let lab = Lab::new();
    let _operator = lab.start_operator();
    for (name, spec, check, fix) in [
        ("grace", json!({"rotateEvery": "1h", "gracePeriod": "4h"}), "lifetime", "raise spec.rotateEvery"),
        ("monthly", json!({"rotateEvery": "30d"}), "lifetime", "24h, the default: raise spec.lifetime"),
        (
            "outside",
            json!({"secrets": [{"name": "far", "format": "Kubeconfig"}]}),
            "address",
            "--public-server",
        ),
    ] {
        let status = lab
            .apply_named(name, spec.clone())
            .until("a warning", |status| says(condition(status, "Warning"), fix));
        let warning = text(&condition(&status, "Warning")["message"]);
        for command in ["status", &format!("status {name}")] {
            assert_says(lab.cli(command, "").ok(), warning);
        }
        // The same without a trial, as for a file whose ServiceAccount does not exist yet.
        let mut unapplied = lab.manifest(name, spec.clone());
        unapplied["spec"]["serviceAccountName"] = json!("not-yet");
        for manifest in [lab.manifest(name, spec), unapplied] {
            assert_says(lab.preflight(&manifest).stdout, &format!("! {check}: {warning}"));
        }
    }
    let inside = json!({"secrets": [{"name": "near", "format": "Kubeconfig", "endpoint": "InCluster"}]});
    let report = lab.preflight(&lab.manifest(NAME, inside)).ok();
    assert!(report.contains("✔ lifetime") && !report.contains("address"), "{report}");
}

#[test]
fn preflight_warns_of_a_service_account_that_can_get_at_its_next_token() {
    let lab = Lab::new();
    let manifest = lab.manifest(NAME, json!({}));
    lab.preflight_says(&manifest, 0, "cannot read or mint its own tokens");
    let rules = json!([
        {"apiGroups": [""], "resources": ["secrets"], "resourceNames": [LEDGER], "verbs": ["get"]},
        {"apiGroups": [""], "resources": ["serviceaccounts/token"], "verbs": ["create"]},
    ]);
    lab.create(RBAC, "Role", "greedy", json!({"rules": rules}));
    lab.kubectl(&["create", "rolebinding", "greedy", "--role=greedy", "--user", &lab.username()], "").ok();
    let held = format!(
        "may create serviceaccounts/token {0}/deployer, get secrets {0}/deployer-ledger:",
        lab.namespace
    );
    assert_says(lab.preflight_says(&manifest, 0, &held), "a thief would outlive every rotation");
}

fn rule(group: &str, resource: &str, verb: &str) -> Value {
    json!({"apiGroups": [group], "resources": [resource], "verbs": [verb]})
}

fn rule_for(group: &str, resource: &str, verb: &str, name: &str) -> Value {
    json!({"apiGroups": [group], "resources": [resource], "verbs": [verb], "resourceNames": [name]})
}

#[test]
fn containment_names_every_ordinary_way_to_the_next_token() {
    const RBAC_GROUP: &str = "rbac.authorization.k8s.io";
    let lab = Lab::new();
    let (here, there) = (&lab.namespace, create_namespace(lab.admin));
    lab.create_consenting(&there, "shared", json!({}));
    let manifest = lab.manifest(NAME, json!({"secrets": [{"name": "shared", "namespace": there}]}));
    lab.grant_the_account(
        Some(here),
        json!([rule("", "configmaps", "*"), rule_for("", "secrets", "get", "other")]),
    );
    lab.preflight_says(&manifest, 0, "✔ containment");

    lab.grant_the_account(Some(&there), json!([rule("", "pods", "create")]));
    let pods = format!(
        "! containment: a thief would outlive every rotation, since {here}/deployer may create pods in {there}:"
    );
    lab.preflight_says(&manifest, 0, &pods);

    let mut ways = vec![
        (rule_for("apps", "deployments", "patch", "web"), format!("patch deployments {here}/web")),
        (
            rule_for("", "secrets", "patch", "deployer-slot-b"),
            format!("patch secrets {here}/deployer-slot-b"),
        ),
        (rule_for("", "secrets", "update", LEDGER), format!("update secrets {here}/{LEDGER}")),
        (rule("", "serviceaccounts", "patch"), format!("patch serviceaccounts {here}/deployer")),
        (rule("tokenrotor.dev", "tokenrotations", "patch"), format!("patch tokenrotations {here}/deployer")),
    ];
    for (group, resource, verb) in [
        ("", "secrets", "create"),
        ("", "secrets", "deletecollection"),
        ("apps", "statefulsets", "update"),
        ("apps", "daemonsets", "create"),
        ("apps", "replicasets", "patch"),
        ("", "replicationcontrollers", "create"),
        ("batch", "jobs", "create"),
        ("batch", "cronjobs", "patch"),
        ("", "pods/ephemeralcontainers", "patch"),
        ("", "pods/exec", "create"),
        ("", "pods/attach", "get"),
        ("", "serviceaccounts", "impersonate"),
        (RBAC_GROUP, "roles", "escalate"),
        (RBAC_GROUP, "clusterroles", "bind"),
        ("external-secrets.io", "pushsecrets", "create"),
    ] {
        ways.push((rule(group, resource, verb), format!("{verb} {resource} in {here}")));
    }
    lab.grant_the_account(Some(here), ways.iter().map(|(rule, _)| rule.clone()).collect());
    lab.grant_the_account(
        None,
        json!([rule("", "nodes/proxy", "get"), rule_for("", "users", "impersonate", "alice")]),
    );
    let report = lab.preflight_says(&manifest, 0, "it can act as someone else: impersonate serviceaccounts");
    ways.iter().for_each(|(_, right)| assert_says(&report, right));
    assert_says(lab.preflight_says(&manifest, 0, "impersonate users alice"), "get nodes/proxy");
}

#[test]
fn a_namespaces_admin_gets_real_answers_and_is_told_what_could_not_be_checked() {
    let lab = Lab::without_rights(&SHARED);
    let admin = lab.user_with(&lab.plane.server.url, json!([rule("*", "*", "*")]));
    let preflight = |manifest: &Value| {
        lab.cli_as(&admin, &format!("preflight -f - --operator {}", lab.operator_user), manifest.to_string())
    };
    let says = |manifest: &Value, expected: &str| {
        eventually(expected, || Some(preflight(manifest).stdout).filter(|report| report.contains(expected)))
    };
    let manifest = lab.manifest(NAME, json!({}));
    assert_says(preflight(&manifest).failed(1), "has none of the");
    lab.grant_least(&manifest);
    let report = says(&manifest, "✔ rights");
    assert_says(&report, "! containment: no way to the next token was found");
    assert_says(&report, "not checked: rights on single objects, since you may not list ClusterRoles");

    lab.grant_the_account(Some(&lab.namespace), json!([rule("batch", "jobs", "create")]));
    says(&manifest, &format!("may create jobs in {}", lab.namespace));

    let far = json!({"audiences": ["vault"], "secrets": [{"name": "far", "namespace": "default"}]});
    let far = lab.manifest(NAME, far);
    assert_says(preflight(&far).failed(1), "may not create tokenreviews");
    lab.grant(None, &json!([rule("authentication.k8s.io", "tokenreviews", "create")]));
    let report = says(&far, "! rights: of the");
    assert_says(&report, "not checked: the cluster-wide right to create tokenreviews");
    let elsewhere =
        "not checked: rights in default, since you may not create localsubjectaccessreviews there";
    assert_eq!(report.matches(elsewhere).count(), 2, "{report}");
}

#[test]
fn preflight_and_status_name_the_accounts_live_legacy_tokens() {
    let lab = Lab::new();
    let manifest = lab.manifest(NAME, json!({}));
    lab.create_legacy_token("of-another", "operator", json!({}));
    lab.create_legacy_token(
        "disabled",
        NAME,
        json!({"kubernetes.io/legacy-token-invalid-since": "2026-01-01"}),
    );
    assert_says(lab.preflight(&manifest).ok(), "✔ legacy tokens");

    lab.create_legacy_token("jenkins", NAME, json!({}));
    lab.apply(json!({}));
    for report in [lab.preflight(&manifest).ok(), lab.cli("status deployer", "").ok()] {
        assert_says(report, "also has a legacy token in Secret jenkins, which never expires");
    }
    let viewer =
        lab.user_with(&lab.plane.server.url, json!([rule("tokenrotor.dev", "tokenrotations", "get")]));
    assert_says(lab.cli_as(&viewer, "preflight deployer", "").ok(), "! legacy tokens: not checked");
}

#[test]
fn preflight_fails_for_an_immutable_target() {
    let lab = Lab::new();
    lab.create_consenting(&lab.namespace, "frozen", json!({}));
    lab.admin.patch(&lab.path("secrets", "frozen"), &json!({"immutable": true})).ok();
    let report = lab.preflight(&lab.manifest(NAME, json!({"secrets": [{"name": "frozen"}]}))).failed(1);
    assert_says(report, &format!("✗ target: Secret {}/frozen is immutable", lab.namespace));
}

#[test]
fn a_denied_mint_fails_the_preflight_unless_it_is_the_caller_who_may_not_mint() {
    let lab = Lab::new();
    let manifest = lab.manifest(NAME, json!({})).to_string();
    let command = format!("preflight -f - --operator {}", lab.operator_user);
    let no_minter = lab.user_with(
        &lab.plane.server.url,
        json!([rule("", "secrets", "*"), rule("", "serviceaccounts", "get")]),
    );
    assert_says(lab.cli_as(&no_minter, &command, &manifest).ok(), "! token: not checked");

    let proxy = Proxy::start(&lab.plane.server.anonymous);
    let denial = r#"serviceaccounts/token "deployer" is forbidden: token request denied"#;
    proxy
        .set_rule(|call| if call.is("POST", "/token") { Action::fail(403, denial) } else { Action::Forward });
    let minter = lab.kubeconfig(&proxy.url, Identity::Token(&lab.operator_token));
    assert_says(lab.cli_as(&minter, &command, &manifest).failed(1), "✗ token:");
}

#[test]
fn preflight_gives_each_failure_with_its_fix() {
    let lab = Lab::new();
    lab.create("v1", "ServiceAccount", "unasked", json!({}));
    lab.create("v1", "Secret", "theirs", json!({}));
    lab.create("v1", "Secret", LEDGER, json!({}));
    let targets = json!([{"name": "theirs"}, {"name": "far", "namespace": "default"}, {"name": "pushed", "pushSecret": {"name": "none"}}]);
    let report = lab
        .preflight(&lab.manifest(NAME, json!({"serviceAccountName": "unasked", "secrets": targets})))
        .failed(1);
    for fix in [
        "annotate --overwrite serviceaccount unasked tokenrotor.dev/rotations=deployer",
        "annotate --overwrite secret theirs tokenrotor.dev/accept-from=",
        "must create it and consent: kubectl -n default annotate --overwrite secret far",
        "deployer-ledger exists and is not this rotation's: remove it",
        "/pushed does not exist: create it",
    ] {
        assert_says(&report, fix);
    }
}

#[test]
fn preflight_judges_a_file_whose_namespace_and_service_account_are_not_applied_yet() {
    let lab = Lab::new();
    let file = std::fs::read_to_string(testbed::repository("examples/quickstart.yaml"))
        .unwrap()
        .replace(": ci\n", ": not-yet\n");
    let mut preflight = binary();
    preflight
        .args(["preflight", "-f", "-", "--operator", &lab.operator_user])
        .env("KUBECONFIG", lab.plane.admin_kubeconfig());
    let report = testbed::run(&mut preflight, file).ok();
    assert_says(&report, "✔ consent: ServiceAccount not-yet/deployer consents, in the file");
    assert_says(&report, "! token: not checked");
}

fn rbac_of(file: impl AsRef<[u8]>) -> testbed::Output {
    testbed::run(binary().args(["rbac", "-f", "-"]).env("KUBECONFIG", "/nonexistent"), file)
}

const CLEAN: &str = "apiVersion: tokenrotor.dev/v1alpha1\nkind: TokenRotation\nmetadata:\n  name: deployer\n  namespace: ci\nspec:\n  serviceAccountName: deployer\n";

#[test]
fn files_read_the_same_however_people_keep_them() {
    let expected = rbac_of(CLEAN).ok();
    let object: Value = serde_saphyr::from_str(CLEAN).unwrap();
    let utf16 = format!("\u{feff}{CLEAN}").encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<u8>>();
    assert_eq!(rbac_of(utf16).ok(), expected);
    for file in [
        format!("\u{feff}{}", CLEAN.replace('\n', "\r\n")),
        format!(
            "# ours\n---\n---\nkind: ConfigMap\ndata: {{a: b}}\n---\n{CLEAN}  lifetime: # the default\n...\n---\n# the end"
        ),
        format!("{object:#}").replace("  ", "\t"),
        json!({"apiVersion": "v1", "kind": "List", "items": [object]}).to_string(),
    ] {
        assert_eq!(rbac_of(&file).ok(), expected, "{file}");
    }
}

#[test]
fn a_bad_file_gets_one_line_with_the_cause_and_none_of_its_other_content() {
    for (file, cause) in [
        (String::new(), "no object of kind TokenRotation in standard input"),
        (format!("{CLEAN}  secret: [{{name: t}}]\n"), "spec.secret: there is no such field"),
        (
            format!("{CLEAN}  secrets: [{{name: t, fromat: Flux}}]\n"),
            "spec.secrets.0.fromat: there is no such field",
        ),
        (format!("{CLEAN}  lifetime: 1 week\n"), "spec.lifetime: must be a duration"),
        (CLEAN.replace("v1alpha1", "v1"), "apiVersion: must be tokenrotor.dev/v1alpha1"),
        (CLEAN.replace("name: deployer", "name: ../x"), "metadata.name: must be an object name"),
        (format!("stringData:\n  password: hunter2\n   oops: [\n---\n{CLEAN}"), "line 3"),
        (format!("{CLEAN}#{}", " ".repeat(16 << 20)), "standard input:"),
    ] {
        let said = rbac_of(file).failed(1);
        assert_says(&said, cause);
        assert!(said.lines().count() == 1 && !said.contains("hunter2"), "{said}");
    }
}

#[test]
fn names_that_yaml_could_take_for_something_else_stay_text() {
    let lab = Lab::without_rights(&SHARED);
    for name in ["no", "y", "null", "1e3", "0x1f", "010", "2026-01-01", "1.10"] {
        let objects = lab.grant_least(&lab.manifest(name, json!({"serviceAccountName": name})));
        let role = lab
            .admin
            .get(&path(RBAC, &lab.namespace, "roles", text(&objects[0]["metadata"]["name"])))
            .unwrap();
        assert!(
            items(&role["rules"]).iter().any(|rule| rule["resourceNames"] == json!([name])),
            "{name}: {role}"
        );
    }
}
