//! `tokenrotor preflight` and `rbac`, and the files that they read.

use serde_json::{Value, json};
use testbed::{eventually, path};

use crate::{external_secrets, lab::*};

impl Lab<'_> {
    /// Applies what `tokenrotor rbac` prints for this manifest, and returns it.
    pub fn grant_least(&self, manifest: &Value) -> Vec<Value> {
        let rbac =
            self.cli(&format!("rbac -f - --operator {}", self.operator_user), manifest.to_string()).ok();
        self.plane.kubectl(&["apply", "-f", "-"], &rbac).ok();
        serde_saphyr::from_multiple(&rbac).unwrap()
    }

    pub fn preflight(&self, manifest: &Value) -> testbed::Output {
        self.cli(&format!("preflight -f - --operator {}", self.operator_user), manifest.to_string())
    }

    /// Repeats the preflight until it ends with this code and says this, since RBAC changes take a moment.
    #[track_caller]
    pub fn preflight_says(&self, manifest: &Value, code: i32, expected: &str) -> String {
        let mut tries = 0;
        eventually("the preflight", || {
            let output = self.preflight(manifest);
            tries += 1;
            let is_as_expected = output.code == Some(code) && output.stdout.contains(expected);
            assert!(is_as_expected || tries < 20, "expected {code} and {expected:?}: {output:#?}");
            is_as_expected.then_some(output.stdout)
        })
    }
}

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
                    1,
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
    let kubeconfig = lab.kubeconfig(&capped.url, testbed::Identity::Token(&lab.operator_token));
    let manifest = lab.manifest(NAME, json!({"lifetime": "30d"})).to_string();
    let report =
        lab.cli_as(&kubeconfig, &format!("preflight -f - --operator {}", lab.operator_user), manifest).ok();
    assert_says(
        &report,
        "! lifetime: the server grants only 1h of the 30d asked for; a token is replaced every 40m",
    );
    assert_says(&report, "✔ reviews: a new token is accepted, by SelfSubjectReview");
    assert_eq!(lab.secret_names(), [""; 0]);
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
        "kubectl -n default create secret generic far",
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
