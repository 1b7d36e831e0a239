//! TokenRotationSets, and the name on the remote that their rotations share.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering::SeqCst},
};

use serde_json::{Value, json};
use testbed::{
    Action, Call, ControlPlane, Remote, eventually,
    hub::{Hub, REMOTE},
    path, run,
};

use crate::{fleet, fleet::GROUP, lab::*};

const SET: &str = "app";

fn spec(target: Value) -> Value {
    let template =
        json!({"serviceAccountName": NAME, "gracePeriod": "0s", "lifetime": "1h", "secrets": [target]});
    json!({"clusterSelector": {"matchLabels": {"fleet": "main"}}, "template": template})
}

/// A cluster that the set matches, and that has granted it.
fn join(hub: &Hub<'_>, env: &str) -> Remote {
    let (remote, namespace) = (hub.join(json!({})), hub.lab.namespace.as_str());
    remote.admit((namespace, NAME), (namespace, SET));
    remote.hub.patch(&remote.path(), &json!({"metadata": {"labels": {"fleet": "main", "env": env}}})).ok();
    remote
}

/// Waits until it exists.
fn member<'a>(hub: &'a Hub<'_>, remote: &Remote) -> Rotation<'a> {
    let rotation = hub.lab.rotation(&format!("{SET}-{}", remote.name));
    eventually("the set's rotation", || rotation.get());
    rotation
}

fn token(hub: &Hub<'_>, remote: &Remote) -> String {
    hub.lab.value(&format!("to-{}", remote.name), "token").expect("a token")
}

fn is_a_sets_write(call: &Call) -> bool {
    let is_to_a_rotation = call.method() == "DELETE" || call.query().contains("fieldValidation=Strict");
    call.method() != "GET"
        && (call.path().contains("/tokenrotationsets/")
            || call.path().contains("/tokenrotations") && is_to_a_rotation)
}

/// Kills the operator after each write of the set's, until `is_done`. Returns the last operator.
fn restart_at_each_step(hub: &Hub<'_>, is_done: impl Fn() -> bool) -> Operator {
    for _ in 0..40 {
        let writes = Arc::new(AtomicUsize::new(0));
        let counted = writes.clone();
        hub.proxy.set_rule(move |call| match is_a_sets_write(call) && counted.fetch_add(1, SeqCst) > 0 {
            true => Action::fail(503, "stopped"),
            false => Action::Forward,
        });
        let operator = hub.start_operator(&[]);
        if eventually("a step", || Some(is_done()).filter(|&is_done| is_done || writes.load(SeqCst) > 1)) {
            hub.proxy.clear_rule();
            return operator;
        }
    }
    panic!("the set takes too many steps");
}

#[test]
fn a_set_follows_its_clusters_and_only_a_deletion_revokes() {
    let hub = Hub::default();
    let (lab, first, taken) = (&hub.lab, join(&hub, "prod"), join(&hub, "prod"));
    let labels = json!({"tokenrotor.dev/set": SET, "tokenrotor.dev/cluster": taken.name});
    let mut foreign = lab.manifest(&format!("{SET}-{}", taken.name), json!({"suspend": true}));
    foreign["metadata"]["labels"] = labels;
    let foreign = lab.admin.create(&foreign).ok();
    let mut asked = spec(json!({"name": "to-{cluster}"}));
    asked["copyLabels"] = json!(["env"]);
    let set = lab.apply_set(SET, asked);
    let operator = restart_at_each_step(&hub, || set.status()["ready"] == 1);
    assert_message(&set.reports("Stalled", "NameTaken"), "this set did not make it");

    let later = join(&hub, "test");
    let rotations = [&first, &later].map(|remote| member(&hub, remote));
    set.until("both rotations", |status| status["ready"] == 2);
    let tokens = [&first, &later].map(|remote| token(&hub, remote));
    assert_eq!(lab.secret(&format!("to-{}", later.name)).unwrap()["metadata"]["labels"]["env"], "test");
    assert_eq!(hub.markers(&later), [later.marker_name((&lab.namespace, SET), "a")]);

    rotations[0].change(json!({"gracePeriod": "5m", "suspend": true}));
    let put_back = || rotations[0].get().filter(|it| it["spec"]["gracePeriod"] == "0s");
    assert_eq!(eventually("the edit to be put back", put_back)["spec"]["suspend"], true);

    // A typo, then an empty list, and then a list that is refused.
    set.change(json!({"clusterSelector": {"matchLabels": {"fleet": "mian"}}}));
    set.until("orphans", |status| status["orphaned"] == 2);
    eventually("the label", || {
        rotations[1].get()?["metadata"]["labels"].get("tokenrotor.dev/orphaned").cloned()
    });
    drop(operator);
    set.change(json!({"clusterSelector": {"matchLabels": {"fleet": "main"}}}));
    hub.proxy.show_only_clusters("labelSelector=none");
    let operator = hub.start_operator(&[]);
    let status = set.until("both to be missed", |status| items(&status["failures"]).len() == 2);
    assert_message(&status["failures"][0], "its RemoteCluster is not listed");
    drop(operator);
    hub.proxy.show_only_clusters(&format!("labelSelector=credentials={}", lab.namespace));
    hub.proxy.set_rule(|call| match call.path().contains("/remoteclusters") {
        true => Action::fail(403, "no"),
        false => Action::Forward,
    });
    let operator = hub.start_operator(&["--check-interval=1s"]);
    assert_message(&set.reports("Stalled", "MissingPermission"), "may not list and watch remoteclusters");
    hub.proxy.clear_rule();
    set.until("both rotations again", |status| status["ready"] == 2 && status["orphaned"] == 0);
    assert!(tokens.iter().all(|token| hub.remote_accepts(token)));
    assert!(rotations.iter().all(|rotation| rotation.status()["history"].is_null()));

    let writes =
        || lab.writes().into_iter().filter(|call| call["objectRef"]["apiGroup"] == "tokenrotor.dev").count();
    operator.await_reconciles(6);
    let before = writes();
    operator.await_reconciles(9);
    drop(operator);
    let operator = hub.start_operator(&["--check-interval=1s"]);
    operator.await_reconciles(9);
    assert_eq!(writes(), before);

    lab.admin.delete(&later.path()).ok();
    eventually("the rotation's deletion", || {
        rotations[1].get()?["metadata"].get("deletionTimestamp").cloned()
    });
    assert!(rotations[0].get().unwrap()["metadata"]["deletionTimestamp"].is_null());
    set.delete();
    set.await_gone();
    assert!(!tokens.iter().any(|token| hub.remote_accepts(token)));
    eventually("the RemoteCluster to go", || lab.admin.get(&later.path()).is_none().then_some(()));
    let kept = lab.rotation(text(&foreign["metadata"]["name"])).get().unwrap();
    assert_eq!(
        (&kept["spec"], &kept["metadata"]["labels"]),
        (&foreign["spec"], &foreign["metadata"]["labels"])
    );
    eventually("the anchor to go", || lab.secret(&format!("{SET}-set-anchor")).is_none().then_some(()));
}

#[test]
fn a_staging_consumer_that_never_takes_its_token_stops_a_change_before_production() {
    let hub = Hub::default();
    let (lab, staging, prod) = (&hub.lab, join(&hub, "staging"), join(&hub, "prod"));
    let mut asked = spec(json!({"name": "to-{cluster}", "awaitAck": true}));
    asked["stages"] = json!([{"selector": {"matchLabels": {"env": "staging"}}, "wait": "1s"}]);
    let (set, operator) = (lab.apply_set(SET, asked), hub.start_operator(&[]));
    let acknowledge = |revision: &str| {
        let annotations = json!({"annotations": {"tokenrotor.dev/acknowledged": revision}});
        lab.change_metadata(&format!("to-{}", staging.name), annotations);
    };
    let lifetime = |remote| member(&hub, remote).get().unwrap()["spec"]["lifetime"].take();
    set.until("both rotations", |status| status["ready"] == 2);
    acknowledge("1");
    let old = token(&hub, &staging);
    drop(operator);

    set.change(json!({"template": {"lifetime": "2h"}}));
    let is_held = || {
        says(condition(&set.status(), "Reconciling"), "in the state AwaitingAck")
            && member(&hub, &staging).status()["current"]["revision"] == 2
    };
    let _operator = restart_at_each_step(&hub, is_held);
    let later = join(&hub, "prod");
    member(&hub, &later).ready_at(1);
    member(&hub, &prod).ask("rotate", "Done");
    assert_eq!([&staging, &prod, &later].map(lifetime), ["2h", "1h", "1h"]);
    assert!(hub.remote_accepts(&old) && hub.remote_accepts(&token(&hub, &later)));

    acknowledge("2");
    eventually("the change to reach production", || (lifetime(&later) == "2h").then_some(()));
    assert_eq!(retired(&member(&hub, &staging).status(), 1)["outcome"], "Revoked");
    assert!(!hub.remote_accepts(&old));
}

#[test]
fn the_second_rotation_with_one_name_on_a_cluster_never_touches_its_slots() {
    let hub = Hub::default();
    let (lab, remote) = (&hub.lab, join(&hub, "prod"));
    let apply = |name| lab.apply_named(name, json!({"remote": {"cluster": remote.name, "name": SET}}));
    let operator = hub.start_operator(&[]);
    let first = apply("z-first");
    first.ready_at(1);
    let renamed = lab.admin.patch(&first.path, &json!({"spec": {"remote": {"name": "other"}}}));
    assert_message(&renamed.body, "cannot be changed");
    // Without its annotations, only the hub can tell whose the marker is.
    let marker = path("v1", &lab.namespace, "secrets", &remote.marker_name((&lab.namespace, SET), "a"));
    let stripped = remote.admin.patch(&marker, &json!({"metadata": {"annotations": null}})).ok();
    drop(operator);

    let second = apply("a-second");
    second.request("revoke");
    let direct =
        format!("revoke a-second --direct --remote-kubeconfig {}", REMOTE.admin_kubeconfig().display());
    let holder = format!("TokenRotation {}/z-first already has the name app", lab.namespace);
    let refused = lab.cli(&direct, "");
    assert_says(format!("{:?} {}{}", refused.code, refused.stdout, refused.stderr), "Some(1)");
    assert_says(refused.stdout + &refused.stderr, &holder);
    let _operator = hub.start_operator(&[]);
    assert_message(&second.reports("Stalled", "RemoteNameTaken"), &holder);
    second.ask("revoke", "Refused");
    second.delete();
    second.await_gone();
    assert_eq!(remote.admin.get(&marker).unwrap()["metadata"]["uid"], stripped["metadata"]["uid"]);
    assert!(hub.remote_accepts(&lab.value("z-first-token", "token").unwrap()));

    let third = apply("third");
    third.reports("Stalled", "RemoteNameTaken");
    first.delete();
    third.ready_at(1);
}

#[test]
fn under_least_privilege_a_set_needs_its_crd_its_grants_and_a_cluster_that_allows_its_namespace() {
    let plane = ControlPlane::start(&[]);
    let hub = fleet::Hub::install(&plane, &fleet::REMOTE, "sets");
    plane.kubectl(&["delete", "crd", "tokenrotationsets.tokenrotor.dev"], "").ok();
    let operator = hub.start_operator();
    hub.add("").ok();
    assert_quiet_about_sets(&operator, "does not serve tokenrotationsets");
    drop(operator);
    plane.kubectl(&["apply", "-f", "-"], &hub.cli("manifests --crds").ok()).ok();
    plane.kubectl(&["wait", "--for=condition=Established", "crd", "--all"], "").ok();
    let _operator = hub.start_operator();

    let mut asked = spec(json!({"name": "{cluster}-token"}));
    asked["clusterSelector"] = json!({});
    let stranger = Lab::without_rights(&plane);
    let (set, others) = (hub.tenant.apply_set(SET, asked.clone()), stranger.apply_set(SET, asked.clone()));
    assert_message(&set.reports("Stalled", "MissingPermission"), "tokenrotor rbac -n sets --set app");
    let checked = hub.cli("status --set app --check");
    assert_eq!(checked.code, Some(1));
    assert_says(checked.stdout, "set sets/app: cannot keep Secret");
    let file = hub
        .write_file(&hub.tenant.object(GROUP, "TokenRotationSet", SET, json!({"spec": asked})).to_string());
    let without_a_cluster = |flags: &[&str]| {
        run(binary().env("KUBECONFIG", "/nonexistent").args(["rbac", "-f"]).arg(&file).args(flags), "").ok()
    };
    let (at_home, bundle) = (without_a_cluster(&[]), without_a_cluster(&["--on-remote", "--hub=sets"]));
    assert_eq!(hub.cli("rbac --set app").ok(), at_home);
    assert_eq!(hub.cli(&format!("rbac --on-remote -f {}", file.display())).ok(), bundle);
    let preflight = || hub.cli_on_both(&format!("preflight -f {}", file.display()));
    assert_eq!(preflight().code, Some(1));
    hub.remote.kubectl(&["apply", "--server-side", "-f", "-"], &bundle).ok();
    plane.kubectl(&["apply", "-f", "-"], &at_home).ok();
    set.until("its rotation", |status| status["ready"] == 1);
    let token = hub.token("prod");
    assert!(hub.is_accepted(&token));
    assert_says(preflight().ok(), "it selects 1 cluster: prod");
    assert_says(hub.cli("status --set app --check").ok(), "app-prod");
    assert_says(hub.cli("status --set ap --check").failed(1), "nothing was checked");
    assert_says(hub.cli("suspend --set ap --yes").failed(1), "there are no rotations of the set ap");
    for stale in [hub.cli("rbac --stale"), hub.cli_on_both("rbac --stale --on-remote")] {
        assert_eq!(stale.ok(), "");
    }
    assert_says(hub.create(SET, "").failed(1), "TokenRotation sets/app-prod already has the name app");
    assert_eq!(others.reports("Warning", "NoClusters")["status"], "True");
    assert!(fleet::list(&plane.admin, GROUP, &stranger.namespace, "tokenrotations").is_empty());

    hub.cli("cluster remove prod --yes").ok();
    assert!(!hub.is_accepted(&token));
    set.until("no cluster", |status| status["clusters"] == 0 && status["failures"].is_null());
}

#[test]
fn an_operator_without_rights_on_sets_goes_on_quietly() {
    let lab = Lab::without_rights(&SHARED);
    lab.grant(Some(&lab.namespace), &Lab::named_rules(&["get", "create", "patch", "delete"]));
    let operator = lab.start_operator();
    lab.apply(json!({})).ready_at(1);
    assert_quiet_about_sets(&operator, "is forbidden");
}

fn assert_quiet_about_sets(operator: &Operator, cause: &str) {
    let about_sets = || {
        let is_about_sets = |record: &Value| record.to_string().to_lowercase().contains("tokenrotationset");
        Vec::from_iter(operator.records().into_iter().filter(is_about_sets))
    };
    eventually(cause, || about_sets().iter().any(|record| record.to_string().contains(cause)).then_some(()));
    assert!(about_sets().iter().all(|record| matches!(text(&record["level"]), "DEBUG" | "TRACE")));
}
