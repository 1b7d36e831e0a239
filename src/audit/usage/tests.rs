use serde_json::{Value, json};

use super::{report::Verdict, *};
use crate::audit::reader;

const USER: &str = "system:serviceaccount:ci:deployer";

fn at(hour: u32) -> String {
    format!("2030-01-01T{hour:02}:00:00Z")
}

/// Its only token is `JTI=<name>`, and lives from hour 4 to hour 12.
fn rotation(name: &str, mut spec: Value, history: Value) -> Rotation {
    spec["serviceAccountName"] = json!(name);
    let current =
        json!({"revision": 2, "credentialID": format!("JTI={name}"), "issuedAt": at(4), "expiresAt": at(12)});
    let metadata =
        json!({"namespace": "ci", "name": name, "uid": "u", "resourceVersion": "1", "generation": 1});
    let object =
        json!({"metadata": metadata, "spec": spec, "status": {"current": current, "history": history}});
    serde_json::from_str(&object.to_string()).unwrap()
}

fn deployer(spec: Value) -> Rotation {
    rotation("deployer", spec, json!([]))
}

fn request(hour: u32, verb: &str, credential_id: Option<&str>) -> Value {
    let extra = credential_id.map(|id| json!({"authentication.kubernetes.io/credential-id": [id]}));
    json!({
        "auditID": verb, "verb": verb, "requestReceivedTimestamp": at(hour),
        "user": {"username": USER, "uid": "own", "extra": extra},
    })
}

/// With the token of a Pod.
fn read_at(hour: u32) -> Value {
    request(hour, "get", Some("JTI=pod"))
}

fn check_of(credential_id: &str) -> Value {
    let mut check = request(4, "create", Some(credential_id));
    check["userAgent"] = json!("tokenrotor/0.2.0");
    check["objectRef"] = json!({"resource": "selfsubjectreviews", "apiGroup": "authentication.k8s.io"});
    check
}

/// The ServiceAccounts of the cluster have the UID `own`.
fn search<'a>(rotations: &'a [Rotation], ids: &[&str], log: &[Value]) -> UsageReport<'a> {
    let mut search = UsageSearch::new(rotations, ids.iter().map(|id| id.to_string()).collect());
    let (reading, mut unread) =
        (reader::read(json!(log).to_string().as_bytes(), &mut search), Unread::default());
    unread.add("audit.log", &reading.unread);
    let uids = search.accounts_to_compare().into_iter().map(|key| (key, "own".to_owned())).collect();
    search.finish(unread, &uids)
}

#[track_caller]
fn assert_doubt(entry: &Entry<'_>, expected: &str) {
    assert!(matches!(&entry.doubts[..], [doubt] if doubt.contains(expected)), "{:?}", entry.doubts);
    assert_eq!(entry.verdict, Verdict::CannotTell);
}

#[test]
fn a_token_is_not_seen_in_a_log_that_would_have_shown_it() {
    let (local, remote) = ([deployer(json!({}))], [deployer(json!({"remote": {"cluster": "prod"}}))]);
    let from_before_its_issue = [read_at(3), check_of("JTI=deployer"), read_at(5)];
    for report in [
        search(&local, &[], &[read_at(5)]),
        search(&local, &[], &from_before_its_issue),
        search(&remote, &[], &from_before_its_issue),
        search(&[], &["JTI=deployer"], &[read_at(5)]),
    ] {
        assert_eq!((report.tokens[0].verdict, &report.tokens[0].doubts), (Verdict::NotSeen, &vec![]));
    }
}

#[test]
fn each_thing_that_a_log_cannot_show_has_its_cause() {
    let mut elsewhere = read_at(5);
    elsewhere["user"]["uid"] = json!("other");
    let mut session = read_at(5);
    session["objectRef"] = json!({"resource": "pods", "subresource": "exec"});
    for (spec, log, cause) in [
        (json!({}), vec![request(5, "watch", Some("JTI=pod")), session], "no get or list"),
        (
            json!({}),
            vec![request(5, "get", None)],
            "no credential ID for 1 request of ServiceAccount ci/deployer",
        ),
        (json!({}), vec![elsewhere], "ci/deployer has another UID"),
        (json!({}), vec![read_at(3), read_at(5)], "lacks the check that tokenrotor makes"),
        (json!({}), vec![read_at(3)], "ends before the token was issued"),
        (json!({}), vec![read_at(13)], "begins after the token's end"),
        (json!({}), vec![read_at(5), json!({"auditID": 7})], "a part of the log was not read"),
        (json!({"audiences": ["vault"]}), vec![read_at(3), read_at(5)], "it has audiences of its own"),
        (json!({"audiences": ["vault"], "lifetime": "1s"}), vec![read_at(5)], "audiences of its own"),
        (json!({"suspend": true}), vec![read_at(5)], "may have audiences of its own"),
        (json!({"remote": {"cluster": "prod"}}), vec![read_at(5)], "the log of the token's cluster, prod"),
    ] {
        assert_doubt(&search(&[deployer(spec)], &[], &log).tokens[0], cause);
    }
    for (log, cause) in [
        (vec![request(5, "get", None)], "names no credential IDs"),
        (vec![request(5, "get", None), read_at(6)], "for which it names no token"),
    ] {
        assert_doubt(&search(&[], &["JTI=deployer"], &log).tokens[0], cause);
    }
}

#[test]
fn a_legacy_token_may_have_more_requests_too() {
    let (rotations, mut write) = ([deployer(json!({}))], request(5, "create", None));
    write["annotations"] = json!({"authentication.k8s.io/legacy-token-manual-secret": "old"});
    assert_eq!(search(&rotations, &[], &[write]).tokens[1].doubts, [doubts::NO_READS]);
}

#[test]
fn the_log_of_one_cluster_says_nothing_of_anothers_tokens() {
    let rotations = [deployer(json!({})), rotation("app", json!({"remote": {"cluster": "prod"}}), json!([]))];
    let hubs = search(&rotations, &[], &[check_of("JTI=deployer"), read_at(5)]);
    assert_eq!(hubs.tokens[0].verdict, Verdict::NotSeen);
    assert_doubt(&hubs.tokens[1], "it is the log of the hub");
    assert_doubt(
        &search(&rotations, &[], &[check_of("JTI=app"), read_at(5)]).tokens[0],
        "another cluster, prod",
    );
}

#[test]
fn a_token_from_before_a_change_of_the_spec_may_have_had_other_audiences() {
    let history = json!([{
        "revision": 1, "credentialID": "JTI=old", "issuedAt": at(0), "expiresAt": at(8),
        "cause": "SpecChanged", "outcome": "Expired",
    }]);
    let rotations = [rotation("deployer", json!({}), history)];
    assert_doubt(&search(&rotations, &[], &[read_at(5)]).tokens[1], "may have audiences of its own");
    assert_eq!(
        search(&rotations, &[], &[check_of("JTI=old"), read_at(5)]).tokens[1].verdict,
        Verdict::NotSeen
    );
}

#[test]
fn the_log_of_gke_shows_what_the_account_did_and_not_with_which_token() {
    let entry = |method: &str, resource: &str, code: u16| {
        json!({
            "insertId": format!("{method} {resource}"), "timestamp": at(5), "labels": {},
            "protoPayload": {
                "serviceName": "k8s.io", "methodName": method, "resourceName": resource, "status": {"code": code},
                "authenticationInfo": {"principalEmail": USER}, "requestMetadata": {"callerIp": "192.0.2.1"},
            },
        })
    };
    let mut legacy = entry("io.k8s.core.v1.pods.list", "core/v1/namespaces/ci/pods", 0);
    legacy["labels"]["authentication.k8s.io/legacy-token-manual-secret"] = json!("old");
    let log = [
        entry("io.k8s.core.v1.secrets.get", "core/v1/namespaces/ci/secrets/db", 0),
        entry(
            "io.k8s.core.v1.serviceaccounts.token.create",
            "core/v1/namespaces/ci/serviceaccounts/admin/token",
            0,
        ),
        entry(
            "io.k8s.core.v1.serviceaccounts.token.create",
            "core/v1/namespaces/ci/serviceaccounts/root/token",
            7,
        ),
        entry("com.example.v1.widgets.patch", "example.com/v1/namespaces/ci/widgets/a/status", 0),
        entry("io.k8s.core.v1.namespaces.delete", "core/v1/namespaces/prod", 7),
        entry("io.k8s.core.v1.nodes.proxy.get", "core/v1/nodes/n1/proxy/exec/ci/web", 0),
        entry("io.k8s.post", "apis/apps/v1", 0),
        legacy,
    ];
    let rotations = [deployer(json!({}))];
    let report = search(&rotations, &[], &log);
    assert_doubt(&report.tokens[0], "no credential ID for 7 requests");
    assert_eq!(report.tokens[1].title(), "the legacy token of Secret ci/old");
    let usage = &report.unattributed[0].usage;
    let calls = usage.secret_reads.iter().chain(&usage.writes);
    let calls = calls.map(|(it, made)| {
        format!("{} {} {}/{} {}", it.verb, it.resource, it.namespace, it.name, made.failed)
    });
    assert_eq!(
        Vec::from_iter(calls),
        [
            "get secrets ci/db 0",
            "create serviceaccounts/token ci/admin 0",
            "create serviceaccounts/token ci/root 1",
            "delete namespaces /prod 1",
            "get nodes/proxy /n1 0",
            "patch widgets.example.com/status ci/a 0",
        ]
    );
    assert_eq!(Vec::from_iter(usage.minted.iter().map(|mint| &*mint.service_account)), ["ci/admin"]);
}
