//! How long one namespace's `revoke` takes while another keeps the operator busy.

use std::{
    sync::atomic::{AtomicBool, Ordering},
    thread::{self, sleep},
    time::Duration,
};

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};

use crate::{
    Bench, NO_CHECKS,
    audit::{Audit, Call},
    fleet::{Fleet, Member, side_by_side},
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
        delay_secrets_of(fleet, &Member::new("slow", 0).namespace);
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
fn delay_secrets_of(fleet: &Fleet, namespace: &str) {
    let url = testbed::serve_https(&fleet.plane.authority, |mut review| {
        sleep(ADMISSION_TIME);
        review["response"] = json!({"uid": review["request"].take()["uid"], "allowed": true});
        review
    });
    let webhook = json!({
        "name": "slow.example.com",
        "clientConfig": {"url": url, "caBundle": BASE64_STANDARD.encode(fleet.plane.authority.pem())},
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
    fleet.admin().create(&configuration).ok();
    testbed::eventually("the webhook to be called", || {
        let started_at = std::time::Instant::now();
        let secrets = testbed::path("v1", namespace, "secrets", "") + "?dryRun=All";
        fleet.admin().post(&secrets, &json!({"metadata": {"name": "trial"}})).ok();
        (started_at.elapsed() >= ADMISSION_TIME).then_some(())
    });
}
