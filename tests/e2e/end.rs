//! Access that ends by itself: `spec.endsAt` and `create --for`.

use chrono::{SubsecRound, TimeDelta, Utc};
use serde_json::{Value, json};
use testbed::{Action, ControlPlane, eventually, hub::Hub, path, scrape::Endpoints};

use crate::lab::*;

#[test]
fn access_for_a_while_ends_through_a_crash_and_a_suspension_and_leaves_a_clean_record() {
    let lab = Lab::new();
    let first = lab.start_operator();
    let create = "create deployer --service-account deployer --for 3d --reason OPS-12";
    let said = lab.cli(&format!("{create} --operator {}", lab.operator_user), "").ok();
    assert_says(&said, "The access ends in 2d23h");
    assert!(!said.contains("must fetch"), "{said}");
    let (rotation, token) = (lab.rotation(NAME), lab.token());
    let status = rotation.ready_at(1);
    let surplus = time(&status["current"]["expiresAt"]) - time(&status["endsAt"]);
    assert!(surplus.num_seconds().abs() <= 5 && status["nextRotationAt"].is_null(), "{status}");
    lab.cli(create, "").ok();
    assert_says(lab.cli(&create.replace("3d", "4d"), "").failed(1), "differs in --for");

    lab.cli("suspend deployer --reason holiday", "").ok();
    rotation.until("the signature", |status| status["suspendedBy"]["reason"] == "holiday");
    assert_says(lab.cli("suspend deployer --reason again", "").ok(), "it was suspended already");
    assert_says(lab.cli("status deployer --check", "").ok(), "admin (unverified): holiday");
    eventually("its record", || first.0.log().contains(r#""reason":"holiday""#).then_some(()));
    let mut log = first.0.log();
    drop(first);

    rotation.change(json!({"endsAt": (Utc::now() + TimeDelta::seconds(3)).trunc_subsecs(0)}));
    let second = lab.start_operator();
    rotation.reports("Ready", "Ended");
    assert!(!lab.accepts(&token));
    assert_eq!((lab.secret_names(), lab.mints()), (vec![LEDGER.to_owned()], 1));

    assert_says(lab.cli("status --check", "").ok(), "0 ready, 1 ended, none needs a person");
    assert_says(lab.cli("status deployer --check", "").ok(), "admin (unverified): OPS-12");
    for command in ["token deployer", "sync deployer --once --exec true", create] {
        assert_says(lab.cli(command, "").failed(1), "ended at");
    }

    log += &second.0.log();
    assert_says(lab.cli("report --log -", &log).ok(), "granted by admin (unverified): OPS-12");
    let report: Value = serde_json::from_str(&lab.cli("report --log - -o json", &log).stdout).unwrap();
    let (summary, record) = (&report["summary"], &report["tokens"][0]);
    assert_eq!((&summary["provenDead"], &summary["exceptions"]), (&json!(1), &json!([])));
    assert_eq!([&record["cause"], &record["requester"]["reason"]], ["Ended", "OPS-12"]);
    let requests =
        items(&report["requests"]).iter().map(|it| json!([it["request"], it["requester"]["reason"]]));
    assert_eq!(
        Value::from_iter(requests),
        json!([["grant", "OPS-12"], ["suspend", "holiday"], ["grant", null]])
    );
}

#[test]
fn create_does_not_sign_access_that_someone_else_gave() {
    let lab = Lab::new();
    let _operator = lab.start_operator();
    let create = format!("create deployer --service-account deployer --operator {}", lab.operator_user);
    lab.cli(&create, "").ok();
    let again = lab.cli(&format!("{create} --reason OPS-12"), "");
    assert_says(&again.stderr, "you are not named as its giver");
    again.ok();
    let stored = lab.rotation(NAME).get().unwrap();
    assert!(stored["metadata"]["annotations"]["tokenrotor.dev/grant-requester"].is_null());
}

#[test]
fn an_end_waits_for_a_remote_that_is_away_and_is_pending_meanwhile() {
    let hub = Hub::default();
    let (operator, front) = (hub.start_operator(&[]), hub.front());
    let remote = hub.join(json!({"server": front.url}));
    let rotation = hub.apply(&remote, NAME, json!({}));
    rotation.ready_at(1);
    let token = hub.lab.token();

    front.set_rule(|_| Action::Disconnect);
    rotation.change(json!({"endsAt": (Utc::now() + TimeDelta::seconds(3)).trunc_subsecs(0)}));
    assert_message(&rotation.reports("Ready", "Ending"), "but a token may work until");
    let pending =
        format!(r#"revocation_pending{{rotation_namespace="{}",rotation="{NAME}"}}"#, hub.lab.namespace);
    Endpoints::of(&hub.lab, &operator).await_value(&pending, 1.0);
    assert!(hub.lab.secret(TARGET).is_none() && hub.remote_accepts(&token));
    hub.lab.cli("status --check", "").failed(1);

    front.clear_rule();
    rotation.reports("Ready", "Ended");
    assert_eq!(rotation.outcome(1, "Revoked")["cause"], "Ended");
    assert!(!hub.remote_accepts(&token));
}

#[test]
fn an_end_is_a_time_with_its_zone_and_one_in_the_past_mints_nothing() {
    let lab = Lab::new();
    for text in
        ["2030-01-31", "2030-01-31T17:00:00", "2030-02-30T17:00:00Z", "2030-01-31T17:00:00+99:00", "3d"]
    {
        let refusal = lab.admin.create(&lab.manifest(NAME, json!({"endsAt": text})));
        assert_message(&refusal.body, "must be a time with its zone, such as");
    }
    let template = json!({"serviceAccountName": NAME, "endsAt": "2030-01-31T17:00:00Z"});
    let spec = json!({"spec": {"clusterSelector": {}, "template": template}});
    let set = lab.object("tokenrotor.dev/v1alpha1", "TokenRotationSet", "set", spec);
    assert_message(&lab.admin.create(&set).body, "a template takes no endsAt");

    let _operator = lab.start_operator();
    let rotation = lab.apply(json!({"endsAt": "2020-01-31 18:00:00+01:00"}));
    assert_message(&rotation.reports("Ready", "Ended"), "ended at 2020-01-31T17:00:00Z");
    assert_eq!((lab.secret_names(), lab.mints()), (vec![], 0));
    assert_says(lab.cli("preflight deployer", "").stdout, "spec.endsAt has passed");
}

#[test]
fn create_says_if_the_holder_must_fetch_and_gives_no_access_where_the_end_would_be_ignored() {
    let plane = ControlPlane::start(&["--service-account-max-token-expiration=1h"]);
    let lab = Lab::without_rights(&plane);
    lab.grant_everything();
    let create = |name: &str| lab.cli(&format!("create {name} --service-account deployer --for 3d"), "");
    let operator = lab.start_operator();
    let capped = create("capped");
    assert_says(&capped.stderr, "a token lasts only 1h, so its holder must fetch new tokens");
    capped.ok();
    drop(operator);

    // The test answers as an operator of the last release does.
    let rotation = lab.rotation("ignored");
    std::thread::scope(|scope| {
        scope.spawn(|| {
            assert_eq!(eventually("the rotation", || rotation.get())["spec"]["suspend"], true);
            let status = json!({"status": {"observedGeneration": 1}});
            lab.admin.patch(&format!("{}/status", rotation.path), &status).ok();
        });
        assert_says(create("ignored").failed(1), "the operator does not know spec.endsAt");
    });
    assert!(rotation.get().is_none());

    let crd =
        path("apiextensions.k8s.io/v1", "", "customresourcedefinitions", "tokenrotations.tokenrotor.dev");
    let mut versions = lab.admin.get(&crd).unwrap()["spec"]["versions"].take();
    let fields = &mut versions[0]["schema"]["openAPIV3Schema"]["properties"]["spec"]["properties"];
    fields.as_object_mut().unwrap().remove("endsAt");
    lab.admin.patch(&crd, &json!({"spec": {"versions": versions}})).ok();
    eventually("the older CRD to be served", || {
        lab.rotation("capped").get().filter(|it| it["spec"]["endsAt"].is_null())
    });
    assert_says(create("dropped").failed(1), "the CRD of TokenRotation has no spec.endsAt");
    assert!(lab.rotation("dropped").get().is_none());
}
