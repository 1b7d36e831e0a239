//! How long one namespace's `revoke` takes while another keeps the operator busy.

use std::{
    sync::atomic::{AtomicBool, Ordering},
    thread::{self, sleep},
    time::Duration,
};

use base64::{Engine, prelude::BASE64_STANDARD};
use chrono::Utc;
use serde_json::{Value, json};
use testbed::fleet::{Fleet, Member, side_by_side};
use testbed::{
    ControlPlane,
    hub::{Hub, REMOTE},
    lab::Lab,
};

use crate::{
    Bench, NO_CHECKS,
    audit::{Audit, Call},
    percentile,
    report::{Report, Target::AtMost},
    scaled, since,
};

pub const BYSTANDERS: &str = "bystander";
const ADMISSION_TIME: Duration = Duration::from_secs(5);

fn bystanders() -> usize {
    scaled(100)
}

/// Seconds from each `revoke`.
#[derive(Default)]
pub struct Waits {
    marker_gone: Vec<f64>,
    replaced: Vec<f64>,
}

impl Waits {
    /// Revokes the bystanders one after another.
    pub fn measure(fleet: &Fleet) -> Self {
        let (mut audit, mut waits) = (Audit::follow(&fleet.plane), Self::default());
        audit.news();
        for member in (0..bystanders()).map(|index| Member::new(BYSTANDERS, index)) {
            let asked_at = fleet.request(&member, "revoke");
            let (calls, replaced_at) = audit.until(1, |call| call.is("patch", &member.secret("token")));
            let is_its_deletion =
                |call: &&Call| call.is_marker_deletion() && call.uri.starts_with(&member.secret(""));
            waits.marker_gone.push(since(asked_at, calls.iter().find(is_its_deletion).unwrap().answered_at));
            waits.replaced.push(since(asked_at, replaced_at));
        }
        waits
    }

    pub fn add_to(&self, report: &mut Report, beside: &str) {
        for (what, waits, most) in
            [("marker gone", &self.marker_gone, 2.0), ("replaced", &self.replaced, 5.0)]
        {
            let detail = format!("99th percentile of {}; median {:.2}", waits.len(), percentile(waits, 50));
            report.add(
                &format!("revoke to {what}, beside {beside}, s"),
                percentile(waits, 99),
                AtMost(most),
                detail,
            );
        }
    }
}

impl Bench<'_> {
    pub fn fairness(&mut self) {
        let operator = self.start_operator(&[NO_CHECKS]);
        self.issue(&operator, BYSTANDERS, 0..bystanders());
        self.beside_a_stream();
        self.beside_a_slow_webhook();
    }

    /// Two teams share a remote, where one team's namespace has a slow admission webhook.
    pub fn shared_remote(&mut self) {
        let hub = Hub::default();
        let (remote, slow) = (hub.join(json!({})), Lab::without_rights(hub.lab.plane));
        remote.rotate_credential("0s");
        let _operator = hub.start_operator(&["--namespace", &slow.namespace]);
        let bystander = hub.apply(&remote, BYSTANDERS, json!({}));
        bystander.ready_at(1);
        let create = |index| {
            let key = (slow.namespace.as_str(), &*format!("r{index}"));
            slow.apply_named(key.1, remote.admit(key, key))
        };
        let theirs: Vec<_> = (0..32).map(create).collect();
        theirs.iter().for_each(|rotation| _ = rotation.ready_at(1));
        delay_secrets_of(&REMOTE, &slow.namespace, Duration::from_secs(8));
        theirs.iter().for_each(|rotation| _ = rotation.request("revoke"));

        let (mut there, mut here, mut waits) =
            (Audit::follow(&REMOTE), Audit::follow(hub.lab.plane), Waits::default());
        for revision in 2..22 {
            _ = (there.news(), here.news());
            let asked_at = Utc::now();
            bystander.request("revoke");
            let is_ours = |call: &Call| call.uri.contains(BYSTANDERS);
            let (_, gone_at) = there.until(1, |call| is_ours(call) && call.is_marker_deletion());
            let (_, replaced_at) = here.until(1, |call| is_ours(call) && call.is("patch", "-token"));
            waits.marker_gone.push(since(asked_at, gone_at));
            waits.replaced.push(since(asked_at, replaced_at));
            bystander.ready_at(revision);
            sleep(Duration::from_secs(1));
        }
        let is_waiting = theirs.iter().any(|rotation| rotation.status()["current"]["revision"] != 2);
        assert!(is_waiting, "the measure outlasted the slow team's work");
        waits.add_to(self.report, "32 rotations behind an 8 s webhook on the same remote");
    }

    fn beside_a_stream(&mut self) {
        let (fleet, flooded, is_over) = (&self.fleet, Member::new("flooded", 0), AtomicBool::new(false));
        fleet.create_accounts("flooded", 0..1);
        fleet.create_rotation(&flooded, json!({"suspend": true}));
        let waits = thread::scope(|scope| {
            let stream = scope.spawn(|| {
                for _ in (0..1200).take_while(|_| !is_over.load(Ordering::SeqCst)) {
                    fleet.request(&flooded, "revoke");
                    sleep(Duration::from_millis(250));
                }
            });
            sleep(Duration::from_secs(3));
            let waits = Waits::measure(fleet);
            assert!(!stream.is_finished(), "the measure outlasted the stream");
            is_over.store(true, Ordering::SeqCst);
            waits
        });
        waits.add_to(self.report, "four revokes a second");
    }

    fn beside_a_slow_webhook(&mut self) {
        let (fleet, slow) = (&self.fleet, 0..16);
        fleet.create_accounts("slow", slow.clone());
        side_by_side("slow", slow.clone(), |member| {
            let targets: Vec<Value> =
                (0..16).map(|index| json!({"name": format!("{}-t{index}", member.name)})).collect();
            fleet.create_rotation(member, json!({"secrets": targets}));
        });
        let in_slow = |call: &Call| call.uri.contains("/namespaces/slow-");
        self.audit.until(slow.len(), |call| in_slow(call) && call.is("patch", "/status"));
        delay_secrets_of(&fleet.plane, &Member::new("slow", 0).namespace, ADMISSION_TIME);
        side_by_side("slow", slow, |member| _ = fleet.request(member, "rotate"));
        let (calls, _) = self.audit.until(1, |call| in_slow(call) && call.is("patch", "-t0"));
        Waits::measure(fleet).add_to(self.report, "a 5 s webhook");

        let delivering = calls.iter().find(|call| in_slow(call) && call.is("patch", "-t0")).unwrap().path();
        let member =
            (0..16).map(|index| Member::new("slow", index)).find(|member| member.secret("t0") == delivering);
        let member = member.unwrap();
        let asked_at = fleet.request(&member, "revoke");
        let (_, gone_at) =
            self.audit.until(2, |call| call.is_marker_deletion() && call.uri.starts_with(&member.secret("")));
        let detail = "its ledger's write and its two deletes take 15 s; its deliveries would take 80 s";
        self.report.add(
            "revoke to markers gone, behind that webhook, s",
            since(asked_at, gone_at),
            AtMost(22.0),
            detail,
        );
    }
}

/// Returns once the API server calls the webhook.
fn delay_secrets_of(plane: &ControlPlane, namespace: &str, delay: Duration) {
    let url = testbed::serve_https(&plane.authority, move |mut review| {
        sleep(delay);
        review["response"] = json!({"uid": review["request"].take()["uid"], "allowed": true});
        review
    });
    let webhook = json!({
        "name": "slow.example.com",
        "clientConfig": {"url": url, "caBundle": BASE64_STANDARD.encode(plane.authority.pem())},
        "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "operations": ["*"], "resources": ["secrets"]}],
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": namespace}},
        "admissionReviewVersions": ["v1"],
        "sideEffects": "None",
    });
    let configuration = json!({
        "apiVersion": "admissionregistration.k8s.io/v1",
        "kind": "ValidatingWebhookConfiguration",
        "metadata": {"name": "slow"},
        "webhooks": [webhook],
    });
    plane.admin.create(&configuration).ok();
    testbed::eventually("the webhook to be called", || {
        let started_at = std::time::Instant::now();
        let secrets = testbed::path("v1", namespace, "secrets", "") + "?dryRun=All";
        plane.admin.post(&secrets, &json!({"metadata": {"name": "sample"}})).ok();
        (started_at.elapsed() >= delay).then_some(())
    });
}
