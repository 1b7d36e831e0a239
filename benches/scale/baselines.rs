//! The five calls without which there is no checked, revocable, delivered token: by a plain client
//! (the floor), and by kubectl (the script).

use std::time::Instant;

use serde_json::{Value, json};
use testbed::{Identity, path};

use crate::fleet::{API, Fleet, Member, side_by_side};

const GROUP: &str = "bare";
const ONE_AT_A_TIME: usize = 200;
const SCRIPTED: usize = 20;

pub struct Baselines {
    pub floor_per_second: f64,
    /// In seconds, sorted.
    pub floor_latencies: Vec<f64>,
    pub script_per_second: f64,
    pub delete_seconds: f64,
}

pub fn measure(fleet: &Fleet, count: usize) -> Baselines {
    let [warm_up, together, alone, scripted] = {
        let mut end = 0;
        [300, count, ONE_AT_A_TIME, SCRIPTED].map(|length| {
            end += length;
            end - length..end
        })
    };
    fleet.create_accounts(GROUP, 0..scripted.end);
    side_by_side(GROUP, 0..scripted.end, |member| fleet.create_rotation(member, json!({})));
    let client = fleet.plane.server.anonymous.bearer(&fleet.token);

    side_by_side(GROUP, warm_up, |member| five_calls(fleet, member));
    let floor = seconds(|| side_by_side(GROUP, together.clone(), |member| five_calls(fleet, member)));
    let delete_seconds =
        seconds(|| side_by_side(GROUP, together, |member| _ = client.delete(&member.secret("marker")).ok()));
    let mut floor_latencies: Vec<f64> =
        alone.map(|index| seconds(|| five_calls(fleet, &Member::new(GROUP, index)))).collect();
    floor_latencies.sort_by(f64::total_cmp);
    let script =
        seconds(|| scripted.clone().for_each(|index| five_commands(fleet, &Member::new(GROUP, index))));

    for index in (0..scripted.end).step_by(100) {
        fleet.admin().delete(&path(API, &Member::new(GROUP, index).namespace, "tokenrotations", "")).ok();
    }
    Baselines {
        floor_per_second: count as f64 / floor,
        floor_latencies,
        script_per_second: SCRIPTED as f64 / script,
        delete_seconds,
    }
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

fn five_calls(fleet: &Fleet, member @ Member { namespace, name }: &Member) {
    let anonymous = &fleet.plane.server.anonymous;
    let (client, secrets) = (anonymous.bearer(&fleet.token), path("v1", namespace, "secrets", ""));
    let marker =
        client.post(&secrets, &json!({"metadata": {"name": format!("{name}-marker")}})).ok()["metadata"]
            .take();
    let bound = json!({"apiVersion": "v1", "kind": "Secret", "name": marker["name"], "uid": marker["uid"]});
    let minted = client
        .post(
            &(path("v1", namespace, "serviceaccounts", name) + "/token"),
            &json!({"spec": {"boundObjectRef": bound}}),
        )
        .ok();
    let token = minted["status"]["token"].as_str().unwrap();
    anonymous
        .bearer(token)
        .post(&path("authentication.k8s.io/v1", "", "selfsubjectreviews", ""), &json!({}))
        .ok();
    let data = json!({"token": token, "ca.crt": fleet.plane.authority.pem(), "namespace": namespace});
    client.post(&secrets, &json!({"metadata": {"name": format!("{name}-token")}, "stringData": data})).ok();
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
