//! The commands call a token dead or alive only on evidence, also when markers are tampered with or a
//! gateway answers in the API server's place.

use std::{
    path::PathBuf,
    time::{Duration, SystemTime},
};

use serde_json::{Value, json};
use testbed::{Action, Proxy, Reply, eventually};

use crate::{lab::*, requests::in_grace};

const SLOT_A: &str = "deployer-slot-a";
const SLOT_B: &str = "deployer-slot-b";

/// A lab whose rotation has one token, which is returned, and whose operator is down.
fn unattended() -> (Lab<'static>, String) {
    let lab = Lab::new();
    let operator = lab.start_operator();
    lab.apply(json!({})).ready_at(1);
    drop(operator);
    let token = lab.token();
    (lab, token)
}

/// The ways in which a gateway answers a token itself.
#[derive(Clone, Copy, Debug)]
enum Gateway {
    Refuses(u16),
    SignsInAsItself,
}

impl Gateway {
    /// A SelfSubjectReview is the only call that is made with the token in question.
    fn start(self, lab: &Lab) -> Proxy {
        let proxy = lab.proxy();
        proxy.set_rule(move |call| match self {
            _ if !call.is("POST", "/selfsubjectreviews") => Action::Forward,
            Self::Refuses(status) => Action::fail(status, "not through this gateway"),
            Self::SignsInAsItself => Action::Answer(Reply {
                status: 201,
                body: json!({"kind": "SelfSubjectReview", "status": {"userInfo": {"username": "gateway"}}}),
            }),
        });
        proxy
    }
}

#[test]
fn direct_revoke_kills_and_proves_tokens_whose_markers_and_ledgers_were_tampered_with() {
    let lab = Lab::new();
    let operator = lab.start_operator();
    let names = ["stripped", "forgotten", "disguised", "squatted", "intact", "unlisted"];
    for rotation in names.map(|name| lab.apply_named(name, json!({}))) {
        rotation.ready_at(1);
    }
    drop(operator);
    let tokens = names.map(|name| lab.value(&format!("{name}-token"), "token").unwrap());

    for name in ["stripped", "forgotten", "disguised"] {
        lab.strip(&format!("{name}-slot-a"));
    }
    lab.forget_current("forgotten-ledger");
    let account = lab.admin.get(&lab.path("serviceaccounts", NAME)).unwrap();
    let owner = json!({"apiVersion": "v1", "kind": "ServiceAccount", "name": NAME, "uid": account["metadata"]["uid"]});
    lab.change_metadata("disguised-slot-a", json!({"ownerReferences": [owner]}));
    let no_current = json!({"status": {"current": null}});
    lab.admin.patch(&format!("{}/status", lab.rotation("disguised").path), &no_current).ok();
    lab.create("v1", "Secret", "squatted-slot-b", json!({"stringData": {"password": "theirs"}}));
    lab.create("v1", "Secret", "unlisted-slot-b", json!({"immutable": true}));

    let user = lab.namespace_admin(&lab.plane.server.url);
    let output = lab.cli_as(&user, "revoke --all --yes --direct -o json", "");
    let reports: Value = output.stdout.parse().unwrap();
    let report = |name| items(&reports).iter().find(|report| report["name"] == name).unwrap();
    assert!(!tokens.iter().any(|token| lab.accepts(token)));
    for name in &names[..5] {
        assert_message(report(*name), "the markers are deleted, and the proof is in");
        assert!(report(*name)["proof"][0]["rejectedAt"].is_string());
    }
    assert_says(
        text(&report("squatted")["remarks"][0]),
        "squatted-slot-b is not a marker, and was left alone",
    );
    assert_message(report("unlisted"), "the token of slot b is not known, so there is no proof");
    output.failed(1);
    let slots: Vec<String> = lab.secret_names().into_iter().filter(|name| name.contains("-slot-")).collect();
    assert_eq!(slots, ["squatted-slot-b"]);
}

#[test]
fn direct_revoke_of_many_lists_the_markers_once_and_reads_little_before_the_last_deletion() {
    const ROTATIONS: usize = 8;
    let lab = Lab::new();
    let operator = lab.start_operator();
    let rotations: Vec<_> =
        (0..ROTATIONS).map(|index| lab.apply_named(&format!("r{index}"), json!({}))).collect();
    rotations.iter().for_each(|rotation| _ = rotation.ready_at(1));
    drop(operator);

    let user = Lab::new();
    lab.cli_as(&user.cluster_admin(&lab.plane.server.url), "revoke --all --yes --direct --no-wait", "").ok();
    let mut calls = user.calls();
    calls.sort_by_key(|call| time(&call["requestReceivedTimestamp"]));
    calls.truncate(calls.iter().rposition(|call| call["verb"] == "delete").unwrap() + 1);
    let count = |verb| {
        calls.iter().filter(|call| call["verb"] == verb && call["objectRef"]["resource"] == "secrets").count()
    };
    assert_eq!(["list", "delete"].map(count), [1, ROTATIONS]);
    assert!(count("get") <= 6, "only three rotations have a ledger and a slot read first, for a control");
}

#[test]
fn a_revoke_in_many_namespaces_lists_the_whole_cluster_once() {
    let lab = Lab::new();
    let markers = [(); 17].map(|()| {
        let namespace = create_namespace(lab.admin);
        let mut rotation = lab.manifest(NAME, json!({}));
        rotation["metadata"] = json!({"name": NAME, "namespace": namespace, "labels": {"of": lab.namespace}});
        lab.admin.create(&rotation).ok();
        let metadata = json!({"namespace": namespace, "labels": {"tokenrotor.dev/role": "marker"}});
        lab.create("v1", "Secret", SLOT_A, json!({"metadata": metadata, "immutable": true}));
        testbed::path("v1", &namespace, "secrets", SLOT_A)
    });
    let command = format!("revoke -A -l of={} --yes --direct --no-wait", lab.namespace);
    lab.cli_as(&lab.cluster_admin(&lab.plane.server.url), &command, "").ok();
    assert!(markers.iter().all(|marker| lab.admin.get(marker).is_none()));
    let calls = lab.calls();
    let lists = |resource| {
        calls
            .iter()
            .filter(|call| call["verb"] == "list" && call["objectRef"]["resource"] == resource)
            .count()
    };
    assert_eq!(["pods", "secrets"].map(lists), [1, 2], "the Pods; the markers and the legacy tokens");
}

#[test]
fn direct_revoke_spares_the_replacement_of_a_running_operator_with_and_without_the_right_to_list() {
    let lab = Lab::new();
    let operator = lab.start_operator();
    operator.await_watches();
    let rotations = [NAME, "other"].map(|name| lab.apply_named(name, json!({})));
    let proxy = lab.proxy();
    let rules = json!([
        {"apiGroups": ["tokenrotor.dev"], "resources": ["tokenrotations"], "verbs": ["list"]},
        {"apiGroups": [""], "resources": ["secrets"], "verbs": ["get", "delete"]},
    ]);
    for (revision, user) in [(1, lab.cluster_admin(&proxy.url)), (2, lab.user_with(&proxy.url, rules))] {
        rotations.iter().for_each(|rotation| _ = rotation.ready_at(revision));
        let replacements = std::thread::scope(|scope| {
            // The command learns of its deletions only after the operator has replaced the tokens.
            let (hold, revoke) = proxy.hold_replies(
                |call| call.method() == "DELETE",
                || scope.spawn(|| lab.cli_as(&user, "revoke --all --yes --direct --no-wait", "")),
            );
            let replacements =
                rotations.each_ref().map(|rotation| rotation.ready_at(revision + 1)["current"].clone());
            drop(hold);
            assert_says(
                revoke.join().unwrap().ok(),
                &format!("every target holds revision {}", revision + 1),
            );
            replacements
        });
        for (name, current) in [NAME, "other"].iter().zip(replacements) {
            let marker = lab.secret(&format!("{name}-slot-{}", text(&current["slot"]))).unwrap();
            let token = lab.value(&format!("{name}-token"), "token").unwrap();
            assert_eq!(marker["metadata"]["uid"], claims(&token)["kubernetes.io"]["secret"]["uid"]);
        }
    }
}

#[test]
fn one_bad_slot_does_not_spare_the_other_and_nothing_is_called_deleted_while_it_stands() {
    let lab = Lab::new();
    let operator = lab.start_operator();
    in_grace(&lab, &lab.apply(json!({})));
    drop(operator);
    let proxy = lab.proxy();
    let revoke = || lab.cli_as(&lab.cluster_admin(&proxy.url), "revoke deployer --direct --no-wait", "");

    for (method, cause) in [("GET", "cannot read Secret"), ("DELETE", "cannot delete the marker")] {
        proxy.set_rule(
            move |call| if call.is(method, SLOT_A) { Action::fail(403, "no") } else { Action::Forward },
        );
        let report = revoke().failed(1);
        assert_says(&report, &format!("a token may still work: {cause} {}/{SLOT_A}", lab.namespace));
        assert!(!report.contains("are deleted"), "{report}");
        assert_eq!([SLOT_A, SLOT_B].map(|slot| lab.secret(slot).is_some()), [true, false]);
    }

    proxy.clear_rule();
    lab.change_metadata(SLOT_A, json!({"finalizers": ["example.com/keep"]}));
    assert_says(revoke().ok(), &format!("{SLOT_A} is held by example.com/keep"));
}

#[test]
fn direct_revoke_through_a_gateway_goes_by_a_token_review_or_cannot_tell() {
    let revoke = |is_held: bool, may_review: bool, timeout: &str| {
        let (lab, token) = unattended();
        if is_held {
            lab.change_metadata(SLOT_A, json!({"finalizers": ["example.com/keep"]}));
        }
        let gateway = Gateway::Refuses(401).start(&lab);
        let user =
            if may_review { lab.cluster_admin(&gateway.url) } else { lab.namespace_admin(&gateway.url) };
        let output = lab.cli_as(&user, &format!("revoke deployer --direct -o json --timeout {timeout}"), "");
        let report = output.stdout.parse::<Value>().unwrap()[0].take();
        assert_eq!(output.code, Some(i32::from(report["result"] != "Done")));
        assert!(is_held || !lab.accepts(&token));
        report
    };
    std::thread::scope(|scope| {
        scope.spawn(|| assert_message(&revoke(false, true, "2m"), "the proof is in"));
        scope.spawn(|| {
            let report = revoke(true, true, "20s");
            assert_eq!(report["result"], "TimedOut");
            assert!(report["proof"][0]["lastAcceptedAt"].is_string(), "{report}");
        });
        let report = revoke(true, false, "2m");
        assert_message(&report, "cannot tell");
        assert_message(&report, "as a gateway that refuses every ServiceAccount token would");
        assert_eq!(
            (&report["result"], &report["proof"][0]["outcome"]),
            (&json!("Failed"), &json!("Unconfirmed"))
        );
    });
}

#[test]
fn a_deletion_that_is_dated_a_year_ahead_gets_the_usual_proof() {
    let (lab, token) = unattended();
    let proxy = lab.proxy();
    proxy.set_date(|call| {
        (call.method() == "DELETE").then(|| SystemTime::now() + Duration::from_hours(365 * 24))
    });
    let reports: Value = lab
        .cli_as(&lab.namespace_admin(&proxy.url), "revoke deployer --direct -o json", "")
        .ok()
        .parse()
        .unwrap();
    let proof = &reports[0]["proof"][0];
    assert!(proof["outcome"] == "Revoked" && !lab.accepts(&token));
    assert!(seconds_between(&proof["markerDeletedAt"], &proof["rejectedAt"]) >= 12, "{proof}");
    assert!(time(&proof["rejectedAt"]) <= chrono::Utc::now(), "{proof}");
}

#[test]
fn inspect_and_preflight_through_a_gateway_go_by_a_token_review_or_cannot_tell() {
    let (lab, live) = unattended();
    let dead = format!("{}.c2ln", live.rsplit_once('.').unwrap().0);
    let preflight = format!("preflight deployer --operator {}", lab.operator_user);
    let check = |gateway: Gateway| {
        let proxy = gateway.start(&lab);
        let (reviewer, other) = (lab.cluster_admin(&proxy.url), lab.namespace_admin(&proxy.url));
        let inspect = |user, token| lab.cli_as(user, "inspect -o json", token).ok().parse::<Value>().unwrap();
        assert_eq!([&live, &dead].map(|token| inspect(&reviewer, token)["accepted"].take()), [true, false]);
        for findings in [&live, &dead].map(|token| inspect(&other, token)) {
            assert_eq!(findings["accepted"], Value::Null, "{gateway:?}");
            assert_says(text(&findings["acceptance"]), "cannot tell");
            assert_says(text(&findings["acceptance"]), "as a gateway that");
        }
        for (user, verdict) in
            [(&reviewer, "a new token is accepted, by TokenReview"), (&other, "cannot tell")]
        {
            let report = lab.cli_as(user, &preflight, "").ok();
            assert_says(&report, &format!("! reviews: {verdict}"));
            assert!(report.contains("as a gateway that") && !report.contains("keys"), "{report}");
        }
    };
    std::thread::scope(|scope| {
        for gateway in [Gateway::Refuses(401), Gateway::Refuses(403), Gateway::SignsInAsItself] {
            scope.spawn(move || check(gateway));
        }
    });
}

#[test]
fn the_proof_is_not_in_for_a_token_that_is_missing_from_the_history_or_has_only_expired() {
    let (lab, _) = unattended();
    let rotation = lab.rotation(NAME);
    let current = rotation.status()["current"].take();
    let expired = json!({
        "revision": 1, "issuedAt": current["issuedAt"], "expiresAt": current["expiresAt"],
        "cause": "RevokeRequested", "outcome": "Expired",
    });
    let write_status = |status: Value| {
        lab.admin.patch(&format!("{}/status", rotation.path), &json!({"status": status})).ok()
    };
    for (history, cause) in
        [(json!([]), "does not show revision 1"), (json!([expired]), "could not be probed")]
    {
        write_status(json!({"current": current, "history": null}));
        let id = || rotation.get().unwrap()["metadata"]["annotations"]["tokenrotor.dev/revoke"].take();
        let earlier = id();
        std::thread::scope(|scope| {
            let revoke = scope.spawn(|| lab.cli("revoke deployer", ""));
            let id = eventually("the request", || Some(id()).filter(|id| *id != earlier));
            let answer = json!({"id": id, "result": "Done", "message": "the markers are deleted"});
            write_status(json!({"current": null, "history": history, "requests": {"revoke": answer}}));
            let report = revoke.join().unwrap().failed(1);
            assert!(report.contains(cause) && report.contains("there is no proof"), "{report}");
        });
    }
}

#[test]
fn token_and_status_see_a_deleted_marker_that_the_operator_has_not_noticed() {
    let (lab, token) = unattended();
    let proxy = lab.proxy();
    let reader = |url, secrets: &[&str]| {
        let rules = json!([
            {"apiGroups": ["tokenrotor.dev"], "resources": ["tokenrotations"], "verbs": ["get"]},
            {"apiGroups": [""], "resources": ["secrets"], "resourceNames": secrets, "verbs": ["get"]},
        ]);
        lab.user_with(url, rules)
    };
    let url = &lab.plane.server.url;
    let (of_target, of_marker, admin) =
        (reader(url, &[TARGET]), reader(url, &[SLOT_A]), lab.cluster_admin(&proxy.url));
    let readiness = |user: &PathBuf| {
        let report = lab.cli_as(user, "status deployer", "").ok();
        report.split_whitespace().skip_while(|word| *word != "Ready:").nth(1).unwrap().to_owned()
    };
    assert_eq!([&of_target, &of_marker, &admin].map(readiness), ["True"; 3]);
    let gateway = Gateway::Refuses(401).start(&lab);
    for user in [&of_target, &admin, &lab.namespace_admin(&gateway.url)] {
        assert!(lab.cli_as(user, "token deployer", "").ok().trim() == token);
    }

    lab.admin.delete(&lab.path("secrets", SLOT_A)).ok();
    let (probed, probes) = std::sync::mpsc::channel();
    proxy.set_rule(move |call| {
        if call.path().ends_with("reviews") {
            probed.send(()).unwrap();
        }
        Action::Forward
    });
    let refusal = lab.cli_as(&admin, "token deployer", "").failed(1);
    assert_no_token(&refusal);
    assert_says(
        refusal,
        &format!("revision 1 is revoked: its marker {}/{SLOT_A} was deleted", lab.namespace),
    );
    assert_eq!([&of_marker, &admin].map(readiness), ["False"; 2]);
    assert_says(lab.cli_as(&admin, "status deployer -o json", "").stderr, "revision 1 is revoked");
    assert!(probes.try_recv().is_err(), "a token whose marker is gone is not sent");

    eventually("the cache to empty", || (!lab.accepts(&token)).then_some(()));
    assert_says(lab.cli_as(&of_target, "token deployer", "").failed(1), "revision 1 may be revoked");
    assert_eq!(readiness(&of_target), "Unknown");
}
