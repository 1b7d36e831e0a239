//! The five calls without which there is no checked, revocable, delivered token: by a plain client
//! (the floor), and by kubectl (the script).

use std::time::Instant;

use serde_json::{Value, json};
use testbed::{
    Api, Identity,
    fleet::{Fleet, Member, side_by_side},
    path,
};

const SCRIPTED: usize = 20;

/// The floor writes a status too, so it needs rotations. No operator may see them.
pub fn prepare(fleet: &Fleet, group: &str, count: usize) {
    fleet.create_accounts(group, 0..count);
    side_by_side(group, 0..count, |member| fleet.create_rotation(member, json!({})));
}

pub fn one(fleet: &Fleet, member: &Member) -> f64 {
    seconds(|| five_calls(fleet, member))
}

/// Many of the floor's, side by side.
pub fn batch(fleet: &Fleet, group: &str, count: usize) -> f64 {
    prepare(fleet, group, count);
    let floor = seconds(|| side_by_side(group, 0..count, |member| five_calls(fleet, member)));
    side_by_side(group, 0..count, |member| _ = fleet.admin().delete(&member.rotation()).ok());
    floor
}

/// The time to delete as many empty Secrets, in the group's namespaces.
pub fn deletes(fleet: &Fleet, group: &str, count: usize) -> f64 {
    let client = fleet.plane.server.anonymous.bearer(&fleet.token);
    side_by_side(group, 0..count, |Member { namespace, name }| {
        let secret = json!({"metadata": {"name": format!("{name}-bare")}});
        client.post(&path("v1", namespace, "secrets", ""), &secret).ok();
    });
    seconds(|| side_by_side(group, 0..count, |member| _ = client.delete(&member.secret("bare")).ok()))
}

pub fn script_per_second(fleet: &Fleet) -> f64 {
    prepare(fleet, "script", SCRIPTED);
    let members = || (0..SCRIPTED).map(|index| Member::new("script", index));
    let script = seconds(|| members().for_each(|member| five_commands(fleet, &member)));
    members().for_each(|member| _ = fleet.admin().delete(&member.rotation()).ok());
    SCRIPTED as f64 / script
}

fn seconds(work: impl FnOnce()) -> f64 {
    let started_at = Instant::now();
    work();
    started_at.elapsed().as_secs_f64()
}

fn status() -> Value {
    let now = "2026-01-01T00:00:00Z";
    let ready = json!({"type": "Ready", "status": "True", "reason": "TokenDelivered", "message": "", "lastTransitionTime": now});
    json!({"status": {"observedGeneration": 1, "conditions": [ready], "current": {"revision": 1, "issuedAt": now, "expiresAt": now}}})
}

fn five_calls(fleet: &Fleet, member: &Member) {
    let anonymous = &fleet.plane.server.anonymous;
    deliver(fleet, member, &issue(&anonymous.bearer(&fleet.token), anonymous, member, &member.name));
}

/// The three calls to the issuer, for a token of this ServiceAccount.
pub fn issue(client: &Api, anonymous: &Api, Member { namespace, name }: &Member, rotation: &str) -> String {
    let marker = json!({"metadata": {"name": format!("{rotation}-marker")}});
    let marker = client.post(&path("v1", namespace, "secrets", ""), &marker).ok()["metadata"].take();
    let bound = json!({"apiVersion": "v1", "kind": "Secret", "name": marker["name"], "uid": marker["uid"]});
    let request = json!({"spec": {"boundObjectRef": bound}});
    let minted = client.post(&(path("v1", namespace, "serviceaccounts", name) + "/token"), &request).ok();
    let token = minted["status"]["token"].as_str().unwrap();
    anonymous
        .bearer(token)
        .post(&path("authentication.k8s.io/v1", "", "selfsubjectreviews", ""), &json!({}))
        .ok();
    token.to_owned()
}

/// The two calls at home.
pub fn deliver(fleet: &Fleet, member @ Member { namespace, name }: &Member, token: &str) {
    let client = fleet.plane.server.anonymous.bearer(&fleet.token);
    let data = json!({"token": token, "ca.crt": fleet.plane.authority.pem(), "namespace": namespace});
    let target = json!({"metadata": {"name": format!("{name}-token")}, "stringData": data});
    client.post(&path("v1", namespace, "secrets", ""), &target).ok();
    client.patch(&(member.rotation() + "/status"), &status()).ok();
}

fn five_commands(fleet: &Fleet, Member { namespace, name }: &Member) {
    let plane = &fleet.plane;
    let kubectl = |token: &str, words: &str, stdin: &str| {
        let kubeconfig = plane.write_kubeconfig("script", &plane.server.url, Identity::Token(token));
        testbed::run(
            plane
                .kubectl_command()
                .env("KUBECONFIG", kubeconfig)
                .args(["-n", namespace])
                .args(words.split(' ')),
            stdin,
        )
        .ok()
    };
    kubectl(&fleet.token, &format!("create secret generic {name}-marker"), "");
    let token = kubectl(
        &fleet.token,
        &format!("create token {name} --bound-object-kind=Secret --bound-object-name={name}-marker"),
        "",
    );
    kubectl(token.trim(), "auth whoami", "");
    kubectl(
        &fleet.token,
        &format!("create secret generic {name}-token --from-file=token=/dev/stdin"),
        &token,
    );
    kubectl(
        &fleet.token,
        &format!("patch trot {name} --subresource=status --type=merge --patch-file=/dev/stdin"),
        &status().to_string(),
    );
}
