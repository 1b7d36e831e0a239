//! A rotation that works, but not as its spec reads, says so and names the field to change.

use std::sync::Arc;

use serde_json::json;

use crate::{
    api::RequestKind::Rotate,
    delivery::{Endpoints, Fallback, Server},
    model::{
        TARGET,
        scenario::{Scenario, assert_contains},
    },
};

#[test]
fn a_shortened_rotation_or_grace_period_is_in_the_status_and_an_event() {
    for (fields, warning) in [
        (
            json!({"rotateEvery": "1h", "gracePeriod": "4h"}),
            "GraceShortened: the grace period can be as short as 57m, not 4h, since it ends at the next rotation: \
             raise spec.rotateEvery to at least 4h13m",
        ),
        (
            json!({"rotateEvery": "21h", "gracePeriod": "4h"}),
            "GraceShortened: the grace period can be as short as 3h, not 4h, since it ends when the previous token \
             expires: raise spec.lifetime",
        ),
        (
            json!({"rotateEvery": "30d"}),
            "RotationShortened: the token is replaced every 21h36m, not 30d, since spec.lifetime is 24h, the default: \
             raise spec.lifetime to at least 33d8h",
        ),
    ] {
        let scenario = Scenario::issued(fields);
        assert_contains(&scenario.condition("Warning"), warning);
        assert_contains(&scenario.events.concat(), warning);
        assert_contains(&scenario.condition("Ready"), "True");
    }
}

#[test]
fn following_a_warning_ends_it_and_a_default_needs_none() {
    for fields in [
        json!({"rotateEvery": "4h13m", "gracePeriod": "4h"}),
        json!({"rotateEvery": "30d", "lifetime": "33d8h"}),
        json!({"rotateEvery": "10m", "gracePeriod": null}),
    ] {
        assert_eq!(Scenario::issued(fields).condition("Warning"), "absent");
    }
}

fn serve_at<'a>(scenario: &'a mut Scenario, url: &str, fallback: Option<Fallback>) -> &'a mut Scenario {
    let public = Server { url: url.into(), ca: Some(format!("the CA of {url}")), ..Server::default() };
    let in_cluster = Server { url: "https://kubernetes.default.svc".into(), ..Server::default() };
    let endpoints = Arc::new(Endpoints { public, in_cluster, fallback, ..Endpoints::default() });
    scenario.server().quirks.edit(|quirks| quirks.endpoints = endpoints);
    scenario
}

fn fallback(unreadable: Option<&str>) -> Option<Fallback> {
    Some(Fallback { has_own_url: true, has_own_ca: true, unreadable: unreadable.map(String::from) })
}

#[test]
fn without_cluster_info_only_a_public_target_with_an_address_gets_a_warning() {
    for (target, is_warned) in [
        (json!({"name": TARGET, "format": "Kubeconfig"}), true),
        (json!({"name": TARGET, "format": "Kubeconfig", "endpoint": "InCluster"}), false),
        (json!({"name": TARGET}), false),
    ] {
        let mut scenario = Scenario::new(json!({"secrets": [target]}));
        serve_at(&mut scenario, "https://10.96.0.1", fallback(None)).run(1200);
        assert_eq!(scenario.condition("Warning").contains("--public-server"), is_warned);
    }
}

#[test]
fn an_unreadable_cluster_info_changes_no_delivered_address_and_a_changed_one_is_announced() {
    for format in ["Token", "Kubeconfig", "Flux", "ArgoCD", "JenkinsFile"] {
        let mut scenario = Scenario::new(json!({"secrets": [{"name": TARGET, "format": format}]}));
        serve_at(&mut scenario, "https://lb.example", None).run(0).take_writes();
        let writes =
            serve_at(&mut scenario, "https://10.96.0.1", fallback(Some("HTTP 403"))).run(0).take_writes();
        assert!(writes.iter().all(|write| write == "write the status"), "{format}: {writes:?}");
        scenario.ask(Rotate).settle().take_writes();
        assert_eq!(
            serve_at(&mut scenario, "https://lb.example", None)
                .run(0)
                .take_writes()
                .concat()
                .matches("Secret")
                .count(),
            0
        );
        assert!(!scenario.events.concat().contains("AddressChanged"), "{format}");

        serve_at(&mut scenario, "https://other.example", None).run(0);
        assert_contains(scenario.events.last().unwrap(), "AddressChanged: Secret ci/deployer-token");
    }
}
