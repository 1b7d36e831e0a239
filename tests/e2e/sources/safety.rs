//! No slip, failure or restart on the way to a source's clusters revokes a token.

use std::{
    collections::BTreeSet,
    sync::{Arc, Mutex},
};

use serde_json::json;
use testbed::{Action, Call, ControlPlane, Identity, Proxy, cluster_api, eventually};

use super::*;

/// Lets an operator get as far as the first write of a source that no operator before it has made.
#[derive(Default)]
struct Steps {
    made: BTreeSet<(String, usize)>,
    of_this_run: Vec<String>,
    is_stopped: bool,
}

impl Steps {
    fn rule(steps: &Arc<Mutex<Self>>, is_a_step: fn(&Call) -> bool) -> impl Fn(&Call) -> Action + use<> {
        let steps = steps.clone();
        move |call| {
            let mut steps = steps.lock().unwrap();
            if steps.is_stopped {
                return Action::fail(503, "stopped");
            }
            if call.method() != "GET" && !call.query().contains("dryRun") && is_a_step(call) {
                let step = format!("{} {}", call.method(), call.path());
                let repeats = steps.of_this_run.iter().filter(|earlier| **earlier == step).count();
                steps.of_this_run.push(step.clone());
                steps.is_stopped = steps.made.insert((step, repeats));
                if steps.is_stopped {
                    call.forward();
                    return Action::Disconnect;
                }
            }
            Action::Forward
        }
    }
}

#[test]
fn no_restart_slip_or_wrong_list_revokes_anything() {
    let plane = ControlPlane::start(&[]);
    let hub = Declared::apply(&plane, &REMOTE, "careful");
    let (home, front) = (
        Proxy::start(&plane.server.anonymous),
        Proxy::start_https(&REMOTE.server.anonymous, &REMOTE.authority),
    );
    let kubeconfig = hub.tenant.kubeconfig(&home.url, Identity::Token(&hub.tenant.operator_token));
    let start_operator = || {
        let mut command = binary();
        command
            .args(["run", "--listen=127.0.0.1:0", "--log-format=json", EAGER[0], "--kubeconfig"])
            .arg(&kubeconfig);
        hub.tenant.start(&mut command)
    };
    hub.source().change(json!({"forgetAfter": "1s"}));
    hub.put("prod", &cluster_api::at(&REMOTE, &front.url));

    let steps = Arc::<Mutex<Steps>>::default();
    front.set_rule(Steps::rule(&steps, |call| call.bearer().is_some_and(|token| claims(token).is_null())));
    home.set_rule(Steps::rule(&steps, |call| {
        call.path().ends_with("/secrets/cluster-prod") || call.query().contains("fieldValidation=Strict")
    }));
    let mut operator = loop {
        let operator = start_operator();
        let is_done = || hub.source().status()["ready"] == 1 && hub.argo_cds_config("prod").is_some();
        if eventually("a step", || {
            if steps.lock().unwrap().is_stopped { Some(false) } else { is_done().then_some(true) }
        }) {
            break operator;
        }
        drop(operator);
        let mut steps = steps.lock().unwrap();
        (steps.is_stopped, steps.of_this_run) = (false, Vec::new());
        assert!(steps.made.len() < 60, "the join does not end: {:?}", steps.made);
    };
    home.clear_rule();
    front.clear_rule();
    assert!(steps.lock().unwrap().made.len() > 15);
    hub.await_no_first_token();
    let token = hub.working_token("prod", &REMOTE);
    let (markers, cluster) = (hub.marker_uids(), hub.remote_cluster("prod").unwrap());
    let nothing_is_revoked = |operator: &Operator| {
        let checks = || operator.0.log().matches(r#""path":"/api/v1/namespaces/kube-system""#).count();
        let before = checks();
        eventually("more checks of the cluster", || (checks() > before + 5).then_some(()));
        let now = hub.remote_cluster("prod").unwrap();
        assert_eq!(
            (&now["metadata"]["uid"], &now["metadata"]["deletionTimestamp"]),
            (&cluster["metadata"]["uid"], &Value::Null)
        );
        assert_eq!((hub.marker_uids(), hub.working_token("prod", &REMOTE)), (markers.clone(), token.clone()));
    };

    // The cluster is away too, so only the Secret stands between each slip and `forgetAfter`.
    front.refuse_connections();
    hub.await_cluster("Unreachable");
    for (slip, undo) in [
        (json!({"selector": {"matchLabels": {"typo": "1"}}}), json!({"selector": null})),
        (json!({"nameSuffix": "-typo"}), json!({"nameSuffix": null})),
        (json!({"namespace": "typo"}), json!({"namespace": cluster_api::NAMESPACE})),
    ] {
        hub.source().change(json!({"secrets": slip}));
        hub.source().until("the slip to be seen", |status| status["clusters"] == 1);
        nothing_is_revoked(&operator);
        hub.source().change(json!({"secrets": undo}));
    }
    let empty = json!({"kind": "PartialObjectMetadataList", "apiVersion": "meta.k8s.io/v1", "metadata": {"resourceVersion": "1"}, "items": []});
    for is_empty in [false, true] {
        let empty = empty.clone();
        home.set_rule(move |call| match call.is("GET", "/namespaces/clusters/secrets") {
            true if is_empty && !call.query().contains("watch") => {
                Action::Answer(testbed::Reply { status: 200, body: empty.clone() })
            }
            true => Action::fail(500, "etcd is down"),
            false => Action::Forward,
        });
        drop(operator);
        operator = start_operator();
        hub.source().reports("Ready", "ApiError");
        nothing_is_revoked(&operator);
    }
    home.clear_rule();
    front.listen();
    hub.await_ready(1);

    hub.source().change(json!({"labels": {"fleet": "typo"}}));
    eventually("the orphan", || {
        hub.rotation("argocd-prod").get()?["metadata"]["labels"].get("tokenrotor.dev/orphaned").cloned()
    });
    nothing_is_revoked(&operator);
    hub.delete_secret("prod");
    eventually("the Secret to be missed", || {
        hub.remote_cluster("prod")?["metadata"]["annotations"].get("tokenrotor.dev/secret-gone").cloned()
    });
    nothing_is_revoked(&operator);
    hub.source().delete();
    nothing_is_revoked(&operator);
    front.refuse_connections();
    eventually("forgetAfter to pass", || {
        hub.remote_cluster("prod")?["status"].get("unreachableFor").cloned()
    });
    nothing_is_revoked(&operator);
}
