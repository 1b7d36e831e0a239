//! What happens to a cluster is followed without a person, as far as that is safe.

use std::sync::{Arc, Mutex};

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::json;
use testbed::{Action, Authority, ControlPlane, Proxy, cluster_api, eventually, within};

use super::*;

fn with_ca(mut kubeconfig: Value, authority: &Authority) -> Value {
    kubeconfig["clusters"][0]["cluster"]["certificate-authority-data"] =
        json!(BASE64_STANDARD.encode(authority.pem()));
    kubeconfig
}

fn unconfirmed(operator: &Operator) -> usize {
    let is_it = |it: &&Value| {
        it["event"] == "retired"
            && it["outcome"] == "Unconfirmed"
            && it["rotation"].to_string().contains("argocd-prod")
    };
    operator.audit_records().iter().filter(is_it).count()
}

#[test]
fn a_new_ca_and_a_new_signing_key_mend_themselves_and_a_new_address_waits_for_a_person() {
    let (plane, mut remote) = (ControlPlane::start(&[]), ControlPlane::without_crd(&[]));
    let [front, moved] = [(); 2].map(|()| Proxy::start_https(&remote.server.anonymous, &remote.authority));
    let hub = Declared::apply(&plane, &remote, "ops");
    let _operator = hub.start_operator_with(&EAGER);
    hub.put("prod", &cluster_api::at(&remote, &front.url));
    let first = hub.working_token("prod", &remote);

    // A CA that the server does not have yet is not followed.
    let authority = Authority::new("second");
    hub.put("prod", &with_ca(cluster_api::at(&remote, &front.url), &authority));
    hub.await_failure("prod", "Untrusted");
    assert_eq!(hub.remote_cluster("prod").unwrap()["spec"]["certificateAuthority"], remote.authority.pem());
    front.set_authority(&authority);
    let ca = BASE64_STANDARD.encode(authority.pem());
    eventually("Argo CD to get the CA", || {
        hub.argo_cds_config("prod").filter(|it| it["tlsClientConfig"]["caData"] == ca)
    });
    hub.await_ready(1);
    assert!(hub.is_accepted(&first));

    let file = hub.file.clone();
    remote.replace_signing_key();
    let hub = Declared { hub: Hub::of(&plane, &remote, "ops"), file };
    let second = hub.working_token("prod", &remote);
    hub.await_ready(1);
    hub.await_no_first_token();

    let shown = Arc::new(Mutex::new(Vec::new()));
    let noted = shown.clone();
    moved.set_rule(move |call| {
        noted.lock().unwrap().extend(call.bearer().map(claims).filter(|claims| !claims.is_null()));
        Action::Forward
    });
    hub.put("prod", &cluster_api::at(&remote, &moved.url));
    assert_message(&hub.await_failure("prod", "AddressChanged"), "tokenrotor cluster adopt prod");
    assert_eq!(*shown.lock().unwrap(), [Value::Null; 0], "only the kubeconfig's own token went there");
    assert_says(hub.cli("cluster adopt prod").ok(), "1 of 1 cluster back");
    eventually("Argo CD to get the address", || {
        hub.tenant.value("cluster-prod", "server").filter(|it| *it == moved.url)
    });
    assert!(hub.is_accepted(&second));
}

#[test]
fn a_cluster_that_is_made_again_gets_nothing_of_the_old_one_and_a_destroyed_one_is_forgotten() {
    let (plane, new) = (ControlPlane::start(&[]), ControlPlane::without_crd(&[]));
    let [old_front, new_front] =
        [&*REMOTE, &new].map(|it| Proxy::start_https(&it.server.anonymous, &it.authority));
    let hub = Declared::apply(&plane, &REMOTE, "remaker");
    let operator = hub.start_operator_with(&EAGER);
    hub.put("prod", &cluster_api::at(&REMOTE, &old_front.url));
    let of_the_old = [hub.working_token("prod", &REMOTE), hub.credential()];
    let shown = Arc::new(Mutex::new(Vec::new()));
    let noted = shown.clone();
    new_front.set_rule(move |call| {
        noted.lock().unwrap().push(format!("{} {}", call.bearer().unwrap_or_default(), call.text()));
        Action::Forward
    });

    // While the old cluster answers, it keeps its name.
    hub.delete_secret("prod");
    hub.put("prod", &cluster_api::at(&new, &new_front.url));
    hub.await_failure("prod", "ClusterChanged");
    assert_eq!(hub.working_token("prod", &REMOTE), of_the_old[0]);
    old_front.refuse_connections();
    hub.working_token("prod", &new);
    hub.await_ready(1);
    assert_eq!(unconfirmed(&operator), 1);
    assert!(!shown.lock().unwrap().iter().any(|call| of_the_old.iter().any(|token| call.contains(token))));

    // Neither a silence with the Secret still there nor a server's errors count.
    hub.source().change(json!({"forgetAfter": "4s"}));
    let checks = |reason: &str| {
        hub.await_cluster(reason);
        let before = shown.lock().unwrap().len();
        eventually("more checks", || (shown.lock().unwrap().len() > before + 12).then_some(()));
        let cluster = hub.remote_cluster("prod").unwrap();
        assert!(
            cluster["metadata"]["deletionTimestamp"].is_null()
                && cluster["status"]["unreachableFor"].is_null()
        );
    };
    let answer_with = |action: fn() -> Action| {
        let noted = shown.clone();
        new_front.set_rule(move |_| {
            noted.lock().unwrap().push(String::new());
            action()
        });
    };
    answer_with(|| Action::Disconnect);
    checks("Unreachable");
    answer_with(|| Action::fail(500, "etcd is down"));
    hub.delete_secret("prod");
    checks("Unreachable");
    new_front.refuse_connections();
    hub.await_ready(0);
    assert_eq!((hub.remote_cluster("prod"), hub.argo_cds_config("prod")), (None, None));
    assert_eq!(unconfirmed(&operator), 2);
}

#[test]
#[ignore = "it waits twelve minutes for a token to expire: `make test-faults` runs it"]
fn a_hub_that_was_down_past_its_credentials_expiry_joins_again() {
    let plane = ControlPlane::start(&[]);
    let hub = Declared::apply(&plane, &REMOTE, "sleeper");
    let operator = hub.start_operator();
    hub.put("prod", &cluster_api::with_certificate(&REMOTE));
    let token = hub.working_token("prod", &REMOTE);
    hub.renewal().change(json!({"lifetime": "10m", "rotateEvery": null, "gracePeriod": "0s"}));
    hub.renewal().outcome(1, "Revoked");
    let credential = hub.credential();
    drop(operator);
    let expired = || (!hub.is_accepted(&credential)).then_some(());
    within(std::time::Duration::from_secs(13 * 60), "the credential to expire", expired);

    let _operator = hub.start_operator();
    eventually("a new credential", || Some(hub.credential()).filter(|it| hub.is_accepted(it)));
    hub.cli("rotate --set argocd --yes").ok();
    hub.await_ready(1);
    hub.await_no_first_token();
    assert!(hub.working_token("prod", &REMOTE) != token && hub.is_accepted(&token));
}
