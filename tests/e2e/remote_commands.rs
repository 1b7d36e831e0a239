//! The commands that are not about clusters, given a remote rotation.

use serde_json::{Value, json};
use testbed::ControlPlane;

use crate::{fleet::*, lab::*};

#[test]
fn each_command_works_on_a_remote_rotation_or_says_what_it_needs() {
    let plane = ControlPlane::start(&[]);
    let hub = Hub::install(&plane, &REMOTE, "commands");
    let operator = hub.start_operator();
    hub.add("--allow-namespace team -n other").ok();
    assert_eq!(hub.cluster().unwrap()["spec"]["namespaces"], json!(["commands", "team"]));
    hub.create("app", "").ok();
    // It has neither the markers nor the signing key, so every token would look dead there.
    let wrong_cluster = format!("--remote-kubeconfig {}", plane.admin_kubeconfig().display());

    assert_says(hub.cli("preflight app").ok(), "are not checked: pass --remote-context");
    let checked = hub.cli_on_both("preflight app").ok();
    for line in ["✔ namespace", "✔ consent", "✔ rights on the remote", "✔ reviews", "✔ containment"]
    {
        assert_says(&checked, line);
    }
    assert_eq!(hub.markers().len(), 2, "the trial left a marker");
    let manifest = json!({
        "apiVersion": GROUP, "kind": "TokenRotation", "metadata": {"name": "new", "namespace": "commands"},
        "spec": {"serviceAccountName": NAME, "remote": {"cluster": "prod"}},
    });
    let file = format!("-f {}", hub.write_file(&manifest.to_string()).display());
    let lacking = hub.cli_on_both(&format!("preflight {file}")).stdout;
    assert_says(&lacking, "tokenrotor.dev/rotations=commands/commands/app,commands/commands/new");
    assert_says(&lacking, "apply the output of `tokenrotor rbac --on-remote`");
    REMOTE.kubectl(&["apply", "-f", "-"], &hub.cli_on_both(&format!("rbac {file} --on-remote")).ok()).ok();
    assert_says(hub.cli_on_both(&format!("preflight {file}")).stdout, "✔ rights on the remote");
    let stale = hub.cli_on_both("rbac --stale --on-remote").ok();
    let deleted = REMOTE.kubectl(&["delete", "-f", "-"], &stale).ok();
    assert_eq!(deleted.matches("\"tokenrotor-hub:commands:commands:new\" deleted").count(), 2, "{deleted}");
    assert_eq!(deleted.lines().count(), 2, "{deleted}");
    assert!(!hub.cli(&format!("rbac {file}")).ok().contains("serviceaccounts"));

    let token = hub.token("app");
    let as_hub_admin = |words: &[&str], input: &str| {
        testbed::run(binary().env("KUBECONFIG", plane.admin_kubeconfig()).args(words), input)
    };
    let kubeconfig = as_hub_admin(&["token", "-n", "commands", "app", "-o", "kubeconfig"], "").ok();
    assert!(kubeconfig.contains(&REMOTE.server.url) && kubeconfig.contains(&token));
    let inspected = as_hub_admin(&["inspect"], &token).ok();
    assert_says(&inspected, "tokenrotor revoke -n commands app");
    assert_says(&inspected, "not asked: pass --remote-context");
    assert_says(hub.cli("status app").ok(), "commands/deployer on the cluster prod");
    assert_says(hub.cli("status -A --remote other").stderr, "there are no rotations for other");

    drop(operator);
    for (flags, need) in [("", "pass --remote-context"), (&*wrong_cluster, "choose another --remote-context")]
    {
        let refused = hub.cli(&format!("revoke app --direct {flags} -o json"));
        let reports: Value = serde_json::from_str(&refused.stdout).unwrap();
        assert_eq!((&reports[0]["result"], &reports[0]["proof"]), (&json!("Failed"), &Value::Null));
        assert_says(text(&reports[0]["message"]), need);
    }
    assert_says(hub.cli(&format!("status app {wrong_cluster}")).stderr, "choose another --remote-context");
    assert_says(
        hub.cli_on_both(&format!("revoke -n {SYSTEM} {RENEWAL} --direct")).stdout,
        "lock the hub out",
    );
    assert!(hub.is_accepted(&token));

    let revoked = hub.cli_on_both("revoke -A --remote prod --direct --yes");
    assert_says(&revoked.stderr, &format!("skipped {SYSTEM}/{RENEWAL}"));
    assert_says(revoked.ok(), "the proof is in");
    assert!(!hub.is_accepted(&token) && hub.is_accepted(&hub.credential()));
    assert_says(
        hub.cli_on_both("status app").ok(),
        "revision 1 is revoked: its marker commands/commands.commands.app-slot-a",
    );

    let _operator = hub.start_operator();
    hub.rotation("app").ready_at(2);
    assert!(hub.is_accepted(&hub.token("app")));
}

#[test]
fn preflight_allows_the_namespace_of_the_hubs_credential_whatever_its_name() {
    let hub = testbed::hub::Hub::default();
    let remote = hub.join(json!({"namespaces": []}));
    let _operator = hub.start_operator(&[]);
    hub.apply(&remote, "app", json!({})).ready_at(1);
    let allowed = format!("allows rotations in {}", hub.lab.namespace);
    assert_says(hub.lab.cli("preflight app", "").stdout, &allowed);

    let check = |lab: &Lab, flags: &str| {
        let spec = json!({"serviceAccountName": NAME, "remote": {"cluster": remote.name}});
        let manifest =
            json!({"apiVersion": GROUP, "kind": "TokenRotation", "metadata": {"name": "new"}, "spec": spec});
        lab.cli(&format!("preflight -f - {flags}"), manifest.to_string()).stdout
    };
    let operator = format!("--operator {}/tokenrotor", hub.lab.namespace);
    assert_says(check(&hub.lab, &operator), &allowed);
    assert_says(check(&Lab::without_rights(hub.lab.plane), &operator), "does not allow rotations");
}

#[test]
fn a_rotation_with_an_invalid_remote_is_not_taken_for_a_local_one() {
    let plane = ControlPlane::start(&[]);
    let lab = Lab::without_rights(&plane);
    lab.grant_everything();
    let operator = lab.start_operator();
    let rotation = lab.apply(json!({}));
    rotation.ready_at(1);
    drop(operator);
    let (token, secrets) = (lab.token(), lab.secret_names());

    // Only a CRD without its rules lets such a spec in.
    let any = json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
    let path = "/spec/versions/0/schema/openAPIV3Schema/properties/spec";
    let patch = json!([{"op": "replace", "path": path, "value": any}]).to_string();
    plane.kubectl(&["patch", "crd", "tokenrotations.tokenrotor.dev", "--type=json", "-p", &patch], "").ok();
    let invalid = json!({"spec": {"remote": {"cluster": "Not A Name"}}});
    testbed::eventually("the new schema to act", || {
        (lab.admin.patch(&rotation.path, &invalid).body["spec"]["remote"] == invalid["spec"]["remote"])
            .then_some(())
    });

    let refusal = lab.cli(&format!("revoke {NAME} --direct"), "");
    assert_says(&refusal.stdout, "nothing was revoked: spec.remote names no valid cluster");
    refusal.failed(1);
    assert!(lab.accepts(&token) && lab.secret_names() == secrets);

    // This cluster's Secrets say nothing of a remote's tokens.
    lab.kubectl(&["delete", "secret", &format!("{NAME}-slot-a")], "").ok();
    let home = format!("--remote-kubeconfig {}", plane.admin_kubeconfig().display());
    for words in [format!("status {NAME}"), format!("status {NAME} {home}")] {
        let screen = lab.cli(&words, "").ok();
        assert_says(&screen, "the operator has not seen this spec yet");
        assert!(!screen.contains("was deleted"), "{screen}");
    }
}
