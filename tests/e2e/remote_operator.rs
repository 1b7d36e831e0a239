//! The operator and a remote cluster that answers: the cycle, the RemoteCluster's status, and the hub's
//! credential.

use serde_json::{Value, json};
use testbed::{
    Authority, ControlPlane, Remote, cluster_id, eventually,
    hub::{Hub, REMOTE},
    path,
    scrape::{Endpoints, await_record},
};

use crate::lab::*;

#[test]
fn a_remote_rotation_is_issued_rotated_rolled_back_revoked_and_deleted_with_proof() {
    let hub = Hub::default();
    let (lab, operator) = (&hub.lab, hub.start_operator(&[]));
    let remote = hub.join(json!({}));
    let cluster = remote.await_reason(None);
    assert_eq!(cluster["clusterID"], cluster_id(&REMOTE.admin));
    assert_says(text(&cluster["version"]), &format!("v1.{}.", ControlPlane::minor_version()));

    let rotation = hub.apply(&remote, NAME, json!({"gracePeriod": "1h"}));
    assert_eq!(rotation.ready_at(1)["clusterID"], cluster["clusterID"]);
    let first = lab.token();
    assert!(hub.remote_accepts(&first) && !lab.accepts(&first));
    assert_eq!(lab.value(TARGET, "ca.crt"), Some(REMOTE.authority.pem()));
    assert_eq!(hub.markers(&remote), [remote.marker_name((&lab.namespace, NAME), "a")]);

    rotation.ask("rotate", "Done");
    rotation.ready_at(2);
    let second = lab.token();
    rotation.ask("rollback", "Done");
    rotation.ready_at(1);
    assert!(lab.token() == first);

    rotation.ask("revoke", "Done");
    rotation.ready_at(3);
    for (revision, token) in [(1, &first), (2, &second)] {
        rotation.outcome(revision, "Revoked");
        assert!(!hub.remote_accepts(token));
    }
    let records = operator.audit_records();
    assert!(
        records.len() >= 5 && records.iter().all(|record| record["cluster"] == remote.name),
        "{records:?}"
    );

    // The RemoteCluster is held, and still serves, until its last rotation has gone.
    let third = lab.token();
    lab.admin.delete(&remote.path()).ok();
    assert!(lab.admin.get(&remote.path()).is_some());
    rotation.delete();
    rotation.await_gone();
    assert!(!hub.remote_accepts(&third));
    assert_eq!((hub.markers(&remote), lab.secret_names()), (vec![], vec![remote.credential_name()]));
    eventually("the RemoteCluster to go", || lab.admin.get(&remote.path()).is_none().then_some(()));
    assert!(!operator.0.log().contains("DeletedWithoutProof"));
}

#[test]
fn a_wrong_address_ca_credential_or_hub_is_named_and_changes_nothing() {
    let hub = Hub::default();
    let (lab, operator) = (&hub.lab, hub.start_operator(&["--check-interval=1s"]));
    let front = hub.front();
    front.set_prefix("/k8s/c-1");
    let right = json!({
        "server": format!("{}/k8s/c-1/", front.url),
        "certificateAuthority": REMOTE.authority.pem(),
        "tlsServerName": "kubernetes.default.svc",
    });
    let remote = hub.join(right.clone());
    let rotation = hub.apply(&remote, NAME, json!({}));
    rotation.ready_at(1);
    let endpoints = Endpoints::of(lab, &operator);
    let gauge = |name: &str| format!("remote_cluster_{name}{{cluster=\"{}\"}}", remote.name);
    let expires_at = time(&remote.await_reason(None)["credentialExpiresAt"]).timestamp();
    endpoints.await_value(&gauge("credential_expiration_timestamp_seconds"), expires_at as f64);
    let (target, writes) = (lab.secret(TARGET), hub.remote_writes(&remote));

    let is_named = |reason: &str, says: &str| {
        eventually(says, || says_so(&remote.await_reason(Some(reason)), says));
        rotation.until(says, |status| {
            items(&status["conditions"]).iter().any(|one| one["reason"] == reason && self::says(one, says))
        });
        endpoints.await_value(&gauge("ready"), 0.0);
    };
    for (wrong, reason, says) in [
        (json!({"server": front.url}), "Unreachable", "no Kubernetes API is there"),
        (json!({"certificateAuthority": Authority::new("other").pem()}), "Untrusted", "certificateAuthority"),
        (json!({"certificateAuthority": null}), "Untrusted", "UnknownIssuer"),
        (json!({"tlsServerName": "other.example"}), "Untrusted", "other.example"),
        (json!({"tlsServerName": "not a name"}), "InvalidSpec", "spec.tlsServerName"),
    ] {
        let mut spec = right.clone();
        spec.as_object_mut().unwrap().extend(wrong.as_object().unwrap().clone());
        remote.change(&spec);
        is_named(reason, says);
    }
    remote.change(&right);
    remote.set_credential(&json!({"kubeconfig": "users: []"}));
    is_named("CredentialMissing", "neither the key token");
    remote.set_credential(&json!({"token": "revoked"}));
    is_named("Unauthorized", "refuses the hub's credential");
    lab.admin.delete(&remote.credential_path()).ok();
    is_named("CredentialMissing", "does not exist");

    // A restored clone of the hub finds another hub's ID on the remote.
    remote.record_hub_id("the-original");
    remote.set_credential(&json!({"token": remote.mint_credential() + "\n"}));
    is_named("HubChanged", "the-original");
    rotation.ask("rotate", "Pending");
    assert!(lab.secret(TARGET) == target && hub.remote_writes(&remote) == writes);

    remote.record_hub_id(&cluster_id(lab.admin));
    rotation.ready_at(2);
    endpoints.await_value(&gauge("ready"), 1.0);

    remote.await_reason(None);
    operator.await_reconciles(1);
    let at_rest = || (lab.admin.get(&remote.path()), rotation.get(), hub.remote_writes(&remote));
    let before = at_rest();
    operator.await_reconciles(3);
    assert!(at_rest() == before, "it writes at rest");
}

fn says_so(status: &Value, expected: &str) -> Option<()> {
    says(condition(status, "Ready"), expected).then_some(())
}

#[test]
fn the_hub_outlives_a_grace_of_0s_the_loss_of_its_secret_and_deletion_in_the_wrong_order() {
    let hub = Hub::default();
    let (lab, mut operator) = (&hub.lab, hub.start_operator(&[]));
    let remote = hub.join(json!({}));
    remote.rotate_credential("0s");
    let (renewal, name) = (lab.rotation(&remote.credential_name()), remote.credential_name());
    let rotation = hub.apply(&remote, NAME, json!({"gracePeriod": "0s"}));
    renewal.ready_at(1);
    for revision in 2..=4 {
        [&renewal, &rotation].into_iter().for_each(|each| _ = each.request("rotate"));
        [&renewal, &rotation].into_iter().for_each(|each| _ = each.ready_at(revision));
    }
    renewal.outcome(3, "Revoked");
    assert!(!operator.0.log().contains("HTTP 401"), "the hub used a revoked credential");

    // Only the ledger has a token that works.
    for damage in [None, Some(json!({"stringData": {"token": "revoked"}}))] {
        drop(operator);
        match damage {
            None => lab.admin.delete(&remote.credential_path()).ok(),
            Some(patch) => lab.admin.patch(&remote.credential_path(), &patch).ok(),
        };
        operator = hub.start_operator(&[]);
        eventually("the Secret to be mended", || {
            lab.value(&name, "token").filter(|token| hub.remote_accepts(token))
        });
        remote.await_reason(None);
    }

    let token = lab.token();
    lab.admin.delete(&remote.path()).ok();
    renewal.delete();
    rotation.ask("revoke", "Done");
    rotation.ready_at(5);
    rotation.delete();
    renewal.await_gone();
    assert!(rotation.get().is_none() && !hub.remote_accepts(&token));
    assert_eq!(hub.markers(&remote), [""; 0]);
    eventually("the RemoteCluster to go", || lab.admin.get(&remote.path()).is_none().then_some(()));
}

#[test]
fn a_client_certificate_is_a_credential_and_is_not_shown_when_a_token_is_judged() {
    let hub = Hub::default();
    let _operator = hub.start_operator(&[]);
    let remote = hub.join(json!({}));
    let rotation = hub.apply(&remote, NAME, json!({}));
    rotation.ready_at(1);

    // No watch reports this Secret: the 401 for the old token has it read again.
    let pair = REMOTE.authority.issue(&remote.username());
    remote.set_credential(&json!({"tls.crt": pair.certificate, "tls.key": pair.key}));
    REMOTE.admin.delete(&path("v1", "tokenrotor-hubs", "serviceaccounts", &remote.name)).ok();
    rotation.ask("revoke", "Done");
    rotation.outcome(1, "Revoked");
    eventually("the certificate to be in use", || {
        remote.await_reason(None)["credentialExpiresAt"].is_null().then_some(())
    });
    rotation.ask("revoke", "Done");
    rotation.outcome(2, "Revoked");
    assert_eq!(condition(&rotation.ready_at(3), "Verified")["status"], "True");
}

#[test]
fn a_remote_that_trusts_the_hubs_issuer_takes_a_local_rotations_token_as_the_credential() {
    const AUDIENCE: &str = "https://prod.example.com";
    let (plane, issuer) = testbed::hub::start_with_public_issuer();
    let hub = Hub::on(&plane);
    let lab = &hub.lab;
    let trust = json!({
        "apiVersion": "apiserver.config.k8s.io/v1beta1",
        "kind": "AuthenticationConfiguration",
        "jwt": [{
            "issuer": {"url": issuer, "audiences": [AUDIENCE], "certificateAuthority": plane.authority.pem()},
            "claimMappings": {"username": {"claim": "sub", "prefix": "hub:"}},
        }],
    });
    let file = plane.file("trust.json");
    std::fs::write(&file, trust.to_string()).unwrap();
    let trusting = ControlPlane::without_crd(&[&format!("--authentication-config={}", file.display())]);
    let mut remote = Remote::join(&plane, &trusting, &lab.namespace, &lab.namespace, &json!({}));
    remote.act_as(&format!("hub:{}", lab.username()));
    lab.admin.delete(&remote.credential_path()).ok();

    let operator = hub.start_operator(&[]);
    let filling =
        lab.apply(json!({"audiences": [AUDIENCE], "secrets": [{"name": remote.credential_name()}]}));
    let rotation = hub.apply(&remote, "app", json!({}));
    rotation.ready_at(1);
    filling.ask("revoke", "Done");
    let expires_at = filling.ready_at(2)["current"]["expiresAt"].take();
    eventually("the new token to be in use", || {
        (remote.await_reason(None)["credentialExpiresAt"] == expires_at).then_some(())
    });
    rotation.ask("rotate", "Done");
    assert_eq!(trusting.server.anonymous.bearer(&lab.value("app-token", "token").unwrap()).knock(), 200);
    let metrics = Endpoints::of(lab, &operator).metrics();
    assert!(!metrics.contains("credential_expiration_timestamp_seconds{"), "the hub cannot be locked out");
}

#[test]
fn without_the_crd_or_the_rights_local_rotations_are_served_and_remote_ones_name_the_cause() {
    let plane = ControlPlane::start(&[]);
    let (without_crd, without_rights) = (Lab::without_rights(&plane), Lab::without_rights(&plane));
    without_crd.grant_everything();
    without_rights.grant(
        Some(&without_rights.namespace),
        &json!([{"apiGroups": ["*"], "resources": ["*"], "verbs": ["*"]}]),
    );
    plane.kubectl(&["delete", "crd", "remoteclusters.tokenrotor.dev"], "").ok();

    let cases = [
        (&without_crd, "RemoteClusterNotFound", "the RemoteCluster CRD is not installed"),
        (&without_rights, "MissingPermission", "may not list and watch remoteclusters"),
    ];
    let operators = cases.map(|(lab, reason, says)| {
        let operator = lab.start_operator();
        let remote = lab.apply_named("far", json!({"remote": {"cluster": "prod"}}));
        lab.apply(json!({})).ready_at(1);
        assert_message(&remote.reports("Stalled", reason), says);
        remote.ask("revoke", "Pending");
        Endpoints::of(lab, &operator).await_readiness(200, "leading");
        assert_message(&await_record(&operator, "serving only local rotations"), says);
        assert!(!lab.secret_names().iter().any(|name| name.contains("slot") && name.contains("far")));
        operator
    });

    plane.kubectl(&["apply", "-f", testbed::repository("crds").to_str().unwrap()], "").ok();
    without_crd
        .rotation("far")
        .until("the CRD to be found", |status| says(condition(status, "Stalled"), "cluster add prod"));
    for operator in operators {
        assert_eq!(operator.0.log().matches("serving only local rotations").count(), 1);
    }
}
