//! Pods that hold a token, with a status that the test writes.

use serde_json::{Value, json};
use testbed::{
    Action,
    deployment::{Deployment, pod_spec, run_pod, token_in_env},
    eventually,
};

use crate::{lab::*, scrape::Endpoints};

fn deploy<'a>(lab: &'a Lab, secrets: &[&str]) -> Deployment<'a> {
    Deployment::create(
        lab.admin,
        &lab.namespace,
        "web",
        pod_spec(NAME, token_in_env(secrets.iter().copied())),
    )
}

fn await_restarts(web: &Deployment, count: i64) {
    eventually("the restart", || (web.restarts() >= count).then_some(()));
    assert_eq!(web.restarts(), count);
}

/// Lets the operator look again, and finds the previous token still without a grace period.
#[track_caller]
fn assert_held(operator: &Operator, rotation: &Rotation) -> Value {
    operator.await_reconciles(1);
    let status =
        rotation.until("the wait for Pods", |status| status["targets"][0]["state"] == "AwaitingPods");
    assert!(status["previous"].is_object() && status["previous"]["graceEndsAt"].is_null(), "{status}");
    status
}

#[test]
fn a_deployment_goes_through_five_rotations_and_a_rollback_with_one_rollout_each_and_no_401() {
    let lab = Lab::new();
    let operator = lab.start_operator();
    let rotation = lab.apply(json!({"gracePeriod": "0s"}));
    rotation.ready_at(1);
    let web = deploy(&lab, &[TARGET]);
    web.consent();
    let (mut pod, mut token) = (web.run_pod(), lab.token());

    for (restarts, request) in (1..).zip(["rotate"; 5].into_iter().chain(["rollback"])) {
        if restarts == 5 {
            rotation.change(json!({"gracePeriod": "10m"}));
        }
        rotation.ask(request, "Done");
        await_restarts(&web, restarts);
        let status = assert_held(&operator, &rotation);
        assert!(condition(&status, "Warning").is_null(), "{status}");
        let slot = text(&status["previous"]["slot"]);
        assert!(lab.accepts(&token) && lab.secret(&format!("deployer-slot-{slot}")).is_some());

        let old = std::mem::replace(&mut pod, web.run_pod());
        token = lab.token();
        assert!(lab.accepts(&token));
        lab.admin.delete(&old).ok();
        rotation.until("the old Pod to be missed", |status| status["targets"][0]["state"] == "Delivered");
    }
    Endpoints::of(&lab, &operator).await_value("workload_restarts_total", 6.0);
    assert_says(text(&lab.await_event("Restarted")["message"]), "Deployment web in");

    drop(operator);
    let _operator = lab.start_operator();
    rotation.ask("finalize", "Done");
    rotation.outcome(6, "Revoked");
    assert_eq!((web.restarts(), rotation.status()["current"]["revision"].take()), (6, json!(5)));
}

#[test]
fn a_running_container_holds_the_previous_token_and_every_command_names_its_workload() {
    let lab = Lab::new();
    let operator = lab.start_operator();
    let web = deploy(&lab, &[TARGET]);
    let advice = format!(
        "kubectl -n {} annotate --overwrite deployment/web tokenrotor.dev/restart=true",
        lab.namespace
    );
    let names_it = |output: testbed::Output| {
        assert_eq!(output.code, Some(0), "{}", output.stderr);
        assert_says(output.stdout + &output.stderr, &advice);
    };
    names_it(lab.cli("create deployer --service-account deployer --grace-period 0s", ""));
    names_it(lab.cli("preflight deployer", ""));
    names_it(lab.cli("status deployer", ""));

    let rotation = lab.rotation(NAME);
    web.run_pod();
    rotation.ask("rotate", "Done");
    assert_message(&rotation.reports("Warning", "PodsNeedRestart"), &advice);
    assert_message(&lab.await_event("PodsNeedRestart"), "containers of Deployment web still have");
    assert_held(&operator, &rotation);
    names_it(lab.cli("finalize deployer", ""));
    assert_message(&rotation.reports("Warning", "PodsNeedRestart"), "which may not work any more");
    assert_eq!(web.restarts(), 0);

    lab.kubectl(&advice.split(' ').skip(3).collect::<Vec<_>>(), "").ok();
    await_restarts(&web, 1);
    assert_says(lab.cli("preflight deployer", "").ok(), "Deployment web is restarted");
}

#[test]
fn a_failed_rollout_and_a_running_job_keep_the_previous_token_and_a_finished_job_does_not() {
    let lab = Lab::new();
    let operator = lab.start_operator();
    let rotation = lab.apply(json!({"gracePeriod": "0s"}));
    rotation.ready_at(1);
    let web = deploy(&lab, &[TARGET]);
    web.consent();
    let old = web.run_pod();
    let owner =
        json!({"apiVersion": "batch/v1", "kind": "Job", "name": "build", "uid": "1", "controller": true});
    let spec = pod_spec(NAME, json!({"envFrom": [{"secretRef": {"name": TARGET}}]}));
    let job =
        run_pod(lab.admin, &lab.namespace, &json!({"name": "build-x", "ownerReferences": [owner]}), &spec);

    rotation.ask("rotate", "Done");
    await_restarts(&web, 1);
    let failed = json!({"type": "Progressing", "status": "False", "reason": "ProgressDeadlineExceeded"});
    lab.admin
        .patch(
            &(web.path() + "/status"),
            &json!({"status": {"observedGeneration": 3, "conditions": [failed]}}),
        )
        .ok();
    assert_message(
        &rotation.reports("Warning", "RolloutStuck"),
        "exceeded its progress deadline; revision 1 works until",
    );
    assert_held(&operator, &rotation);

    lab.admin.delete(&old).ok();
    assert_message(&rotation.reports("Warning", "PodsNeedRestart"), "containers of Job build still have");
    assert_held(&operator, &rotation);
    lab.admin.patch(&(job + "/status"), &json!({"status": {"phase": "Succeeded"}})).ok();
    rotation.until("the revocation", |status| status["previous"].is_null());
}

#[test]
fn a_revoke_is_served_while_no_pod_can_be_listed_and_the_restart_follows() {
    let lab = Lab::new();
    let (_operator, proxy) = lab.start_proxied_operator();
    let rotation = lab.apply(json!({}));
    rotation.until("the first delivery", |status| status["targets"][0]["state"] == "Delivered");
    let web = deploy(&lab, &[TARGET]);
    web.consent();
    web.run_pod();

    let (release, _) = proxy.hold_replies(|call| call.is("GET", "/pods"), || rotation.request("revoke"));
    let status = rotation.ready_at(2);
    assert_eq!((&status["requests"]["revoke"]["result"], web.restarts()), (&json!("Done"), 0));
    drop(release);
    await_restarts(&web, 1);
}

#[test]
fn only_the_api_servers_own_refusal_lets_the_operator_go_on_without_pods() {
    let lab = Lab::without_rights(&SHARED);
    lab.grant(Some(&lab.namespace), &Lab::named_rules(&["get", "create", "patch", "delete"]));
    let (operator, proxy) = lab.start_proxied_operator();
    let rotation = lab.apply(json!({}));
    rotation.ready_at(1);
    rotation.ask("rotate", "Done");
    assert_message(&rotation.reports("Warning", "PodsNotChecked"), "the operator may not list Pods in");
    rotation.reports("PreviousRevoked", "InGrace");

    lab.grant(Some(&lab.namespace), &json!([{"apiGroups": [""], "resources": ["pods"], "verbs": ["list"]}]));
    proxy.set_rule(|call| {
        if call.is("GET", "/pods") { Action::fail(403, "not through this gateway") } else { Action::Forward }
    });
    rotation.ask("finalize", "Done");
    rotation.ask("rotate", "Done");
    assert_message(&rotation.reports("Reconciling", "ApiError"), "cannot list the Pods in");
    assert_held(&operator, &rotation);
    proxy.clear_rule();
    rotation.reports("PreviousRevoked", "InGrace");
}

#[test]
fn one_rollout_serves_the_targets_of_every_rotation_that_were_written_before_it() {
    let lab = Lab::new();
    let operator = lab.start_operator();
    let rotations = ["a", "b", "c"].map(|name| lab.apply_named(name, json!({})));
    rotations.iter().for_each(|rotation| drop(rotation.ready_at(1)));
    let web = deploy(&lab, &["a-token", "b-token", "c-token"]);
    let old = web.run_pod();

    lab.cli("rotate --all --yes", "").ok();
    web.consent();
    for rotation in &rotations {
        rotation.until("the restart", |status| {
            status["targets"][0]["message"].as_str().is_some_and(|it| it.contains("(restarting)"))
        });
    }
    web.run_pod();
    lab.admin.delete(&old).ok();
    rotations.iter().for_each(|rotation| drop(rotation.reports("PreviousRevoked", "InGrace")));
    assert_eq!(web.restarts(), 1);
    drop(operator);
}

/// Revokes while a Deployment takes these targets. Returns what `revoke` said, and the names of the Deployment's
/// Pods from before and after the operator's restart.
fn revoke_beside_a_rollout(lab: &Lab, targets: &[&str]) -> (String, [String; 2]) {
    let secrets: Value = targets.iter().map(|name| json!({"name": name})).collect();
    lab.apply(json!({"secrets": secrets})).ready_at(1);
    let web = deploy(lab, targets);
    web.consent();
    let name_of = |path: String| path.rsplit('/').next().unwrap().to_owned();
    let old = name_of(web.run_pod());
    std::thread::scope(|scope| {
        let revoke = scope.spawn(|| lab.cli("revoke deployer", "").ok());
        await_restarts(&web, 1);
        let new = name_of(web.run_pod());
        (revoke.join().unwrap(), [old, new])
    })
}

#[test]
fn revoke_does_not_ask_to_restart_a_pod_that_the_operator_has_made_for_the_new_token() {
    let lab = Lab::new();
    let _operator = lab.start_operator();
    let (report, [old, new]) = revoke_beside_a_rollout(&lab, &[TARGET]);
    assert_says(&report, &format!("by env in Pod {old}: only a restart"));
    assert!(!report.contains(&new), "{report}");
    assert_says(lab.cli("revoke deployer --direct", "").ok(), &new);
}

#[test]
fn revoke_names_a_restarted_pod_of_two_targets_since_one_may_have_been_written_after_the_restart() {
    let lab = Lab::new();
    let _operator = lab.start_operator();
    let (report, pods) = revoke_beside_a_rollout(&lab, &[TARGET, "second"]);
    pods.iter().for_each(|pod| assert_says(&report, pod));
}
