//! The release joins a remote, retires a legacy token there, and runs a remote rotation to the middle of a
//! grace period. Today's binary takes over, with no help from the remote's administrator.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};
use testbed::{Api, ControlPlane, eventually, path, throughout};

use crate::{
    fleet::*,
    installation::{Installation, NAMESPACE},
    lab::*,
    legacy::{LEGACY, issue_legacy_token},
    version::Version::{self, Released, Today},
};

/// Long enough for both swaps on a busy machine.
const GRACE: &str = "60s";

const ADMISSION: &str = "admissionregistration.k8s.io/v1";
/// The resources that decide what the hub may do.
const ACCESS: [(&str, &str); 7] = [
    ("v1", "serviceaccounts"),
    (RBAC, "roles"),
    (RBAC, "rolebindings"),
    (RBAC, "clusterroles"),
    (RBAC, "clusterrolebindings"),
    (ADMISSION, "validatingadmissionpolicies"),
    (ADMISSION, "validatingadmissionpolicybindings"),
];
const SECRETS: [(&str, &str); 1] = [("v1", "secrets")];
const CUSTOM: [(&str, &str); 2] =
    [("tokenrotor.dev/v1alpha1", "tokenrotations"), ("tokenrotor.dev/v1alpha1", "remoteclusters")];

#[test]
fn todays_binary_takes_over_a_remote_while_the_manifests_are_upgraded() {
    upgrade("cluster-wide", &[Released, Today]);
}

#[test]
fn todays_binary_takes_over_a_remote_with_the_released_least_privilege_grants() {
    upgrade("least-privilege", &[Released]);
}

#[test]
fn todays_binary_takes_over_a_remote_while_the_least_privilege_grants_are_upgraded() {
    upgrade("least-privilege", &[Released, Today]);
}

/// Today's binary runs under the manifests of each of `stages` in turn, and the cycle ends in the last.
fn upgrade(profile: &str, stages: &[Version]) {
    let (installation, remote) =
        (Installation::printed_by(Released.binary()), ControlPlane::without_crd(&[]));
    let fleet = Fleet::new(&installation, &remote);
    let rotation = fleet.rotation();
    Released.apply_manifests(&installation.plane, profile);
    let tombstone = Tombstone::by_the_release(&fleet.remote);
    let (hub_before_joining, remote_before_joining) = (on_hub(&fleet), on_remote(&fleet));

    let mut operator = installation.start_operator_from(Released.binary());
    fleet.join(Released, GRACE);
    let renewal_before = fleet.renewal().ready_at(1);
    let previous = fleet.token();
    Released.cli(&fleet.hub, &format!("rotate {REMOTE_ROTATION}"), "").ok();
    let before = rotation
        .until("the grace period", |status| condition(status, "PreviousRevoked")["reason"] == "InGrace");
    let (current, credential, mints) = (fleet.token(), fleet.credential(), fleet.mints());
    assert!(mints > 0, "the audit log shows the release's mints");
    let access = objects(&remote.admin, &ACCESS);
    assert!(access.keys().any(|name| name.starts_with("validatingadmissionpolicies ")));
    let made_on_hub = &on_hub(&fleet) - &hub_before_joining;

    for (stage, manifests) in stages.iter().enumerate() {
        if matches!(manifests, Today) {
            upgrade_manifests(&fleet, profile);
        }
        operator.0.signal("TERM");
        assert!(operator.0.wait().success());
        // This mints nothing, and the status reaches its generation only once the new process has acted.
        rotation.change(json!({"rotateEvery": format!("{}h", 8 + stage)}));
        operator = installation.start_operator();

        let status = rotation.ready_at(2);
        for (field, released) in before["previous"].as_object().unwrap() {
            assert_eq!(&status["previous"][field], released, "{field} under the manifests of {manifests:?}");
        }
        assert!([&previous, &current, &credential].iter().all(|token| fleet.remote.accepts(token)));
        assert_none_is_stalled(&fleet);
    }

    let grace_ends_at = &before["previous"]["graceEndsAt"];
    throughout(
        "the end of the grace period",
        || rotation.status()["previous"].is_null(),
        || {
            let published = &rotation.status()["previous"]["graceEndsAt"];
            assert!(published.is_null() || published == grace_ends_at, "{grace_ends_at} became {published}");
            assert_none_is_stalled(&fleet);
        },
    );
    let proof = await_proof(&rotation, 1);
    assert!(seconds_between(grace_ends_at, &proof["markerDeletedAt"]) >= 0, "revoked early: {proof}");
    assert_eq!(proof["credentialID"], before["previous"]["credentialID"]);
    assert!(!fleet.remote.accepts(&previous) && fleet.remote.accepts(&current));
    assert_eq!(rotation.ready_at(2)["current"], before["current"]);
    assert_eq!(fleet.renewal().ready_at(1)["current"], renewal_before["current"]);
    assert!(fleet.token() == current && fleet.credential() == credential, "a target's token changed");
    assert_eq!(fleet.mints(), mints, "only the release minted");

    // The credential goes first, so that the requests after it need the new one.
    renew_the_credential(&fleet);
    rotate_and_revoke(&fleet);
    assert_none_is_stalled(&fleet);
    assert_eq!(condition(&fleet.cluster()["status"], "Ready")["status"], "True");
    tombstone.assert_today_reads_it(&fleet);
    assert_eq!(changes(&access, &objects(&remote.admin, &ACCESS)), [""; 0], "changed on the remote");

    remove_the_cluster(&fleet);
    assert_eq!(&on_hub(&fleet) & &made_on_hub, BTreeSet::new(), "left on the hub");
    assert_eq!(&on_remote(&fleet) ^ &remote_before_joining, BTreeSet::new(), "left or lost on the remote");
    tombstone.assert_it_stands(&fleet.remote);
}

/// On the hub only. Under least privilege that includes both rotations' grants.
fn upgrade_manifests(fleet: &Fleet<'_>, profile: &str) {
    Today.apply_manifests(fleet.hub.plane, profile);
    if profile == "least-privilege" {
        for rotation in [REMOTE_ROTATION, &format!("{NAMESPACE}/{RENEWAL}")] {
            let grant = Today.cli(&fleet.hub, &format!("rbac {rotation}"), "").ok();
            fleet.hub.plane.kubectl(&["apply", "-f", "-"], &grant).ok();
        }
    }
}

fn renew_the_credential(fleet: &Fleet<'_>) {
    let released = fleet.credential();
    for request in ["rotate", "finalize"] {
        Today.cli(&fleet.hub, &format!("{request} {NAMESPACE}/{RENEWAL}"), "").ok();
    }
    await_proof(&fleet.renewal(), 1);
    assert_eq!(fleet.renewal().ready_at(2)["feedsHub"], true);
    assert!(!fleet.remote.accepts(&released) && fleet.remote.accepts(&fleet.credential()));
}

fn rotate_and_revoke(fleet: &Fleet<'_>) {
    let (rotation, second) = (fleet.rotation(), fleet.token());
    Today.cli(&fleet.hub, &format!("rotate {REMOTE_ROTATION}"), "").ok();
    rotation.ready_at(3);
    let third = fleet.token();
    assert!(third != second && fleet.remote.accepts(&second) && fleet.remote.accepts(&third));

    Today.cli(&fleet.hub, &format!("revoke {REMOTE_ROTATION}"), "").ok();
    for (revision, token) in [(2, second), (3, third)] {
        await_proof(&rotation, revision);
        assert!(!fleet.remote.accepts(&token), "revision {revision} works");
    }
    rotation.ready_at(4);
    assert!(fleet.remote.accepts(&fleet.token()));
}

fn remove_the_cluster(fleet: &Fleet<'_>) {
    let (token, credential) = (fleet.token(), fleet.credential());
    fleet.cli_on_both(Today, &format!("cluster remove {CLUSTER} --yes"), "").ok();
    assert!(!fleet.remote.accepts(&token));
    // The credential rotation ends without a proof, so the remote's cache may still have its token.
    eventually("the credential to be rejected", || (!fleet.remote.accepts(&credential)).then_some(()));
    let account = fleet.remote.admin.get(&fleet.remote.path("serviceaccounts", NAME)).unwrap();
    assert_eq!(account["metadata"]["annotations"]["tokenrotor.dev/rotations"], Value::Null);
}

#[track_caller]
fn await_proof(rotation: &Rotation<'_>, revision: i64) -> Value {
    let proof = rotation.outcome(revision, "Revoked");
    assert!(proof["rejectedAt"].is_string() && proof["probes"].as_i64() >= Some(1), "{proof}");
    proof
}

#[track_caller]
fn assert_none_is_stalled(fleet: &Fleet<'_>) {
    for rotation in [fleet.rotation(), fleet.renewal()] {
        let status = rotation.status();
        let stalled = condition(&status, "Stalled");
        assert_ne!(stalled["status"], "True", "{}: {stalled}", rotation.path);
    }
}

/// A legacy token that the release has retired.
struct Tombstone {
    token: String,
    /// What `legacy retire` printed.
    record: Value,
    secret: Value,
}

impl Tombstone {
    fn by_the_release(lab: &Lab<'_>) -> Self {
        let token = issue_legacy_token(lab);
        eventually("the legacy token to work", || lab.accepts(&token).then_some(()));
        let record = only(&Released.cli(lab, &format!("legacy retire {LEGACY} --yes -o json"), "").ok());
        assert!(record["outcome"] == "Revoked" && record["rejectedAt"].is_string(), "{record}");
        let secret = lab.secret(LEGACY).expect("the tombstone exists");
        assert!(secret["data"].is_null());
        Self { token, record, secret }
    }

    /// The release's times can come only from the tombstone: a new proof would have later ones.
    fn assert_today_reads_it(&self, fleet: &Fleet<'_>) {
        let found = only(&fleet.cli_on_both(Today, "revoke --found-in - --yes -o json", &self.token).ok());
        assert_eq!((&found["standing"], &found["dead"]), (&json!("Ended"), &json!(true)), "{found}");
        assert_eq!(found["rejectedAt"], self.record["rejectedAt"]);

        let again =
            only(&Today.cli(&fleet.remote, &format!("legacy retire {LEGACY} --yes -o json"), "").ok());
        for key in ["serviceAccount", "outcome", "retiredAt", "rejectedAt", "probes"] {
            assert_eq!(again[key], self.record[key], "{key}");
        }
        let listed: Value = Today.cli(&fleet.remote, "legacy list -o json", "").ok().parse().unwrap();
        assert_eq!(listed, json!([]));
    }

    fn assert_it_stands(&self, lab: &Lab<'_>) {
        assert!(lab.secret(LEGACY).as_ref() == Some(&self.secret), "the tombstone changed");
        assert!(!lab.accepts(&self.token));
    }
}

#[track_caller]
fn only(printed: &str) -> Value {
    let list: Value = printed.parse().unwrap();
    let [entry] = items(&list) else { panic!("not one entry: {list}") };
    entry.clone()
}

/// The resourceVersion of each object, by its resource, namespace and name.
type Objects = BTreeMap<String, Value>;

fn objects(admin: &Api, resources: &[(&str, &str)]) -> Objects {
    let mut objects = Objects::new();
    for (api_version, resource) in resources {
        let list = admin.get(&path(api_version, "", resource, "")).unwrap();
        for metadata in items(&list["items"]).iter().map(|object| &object["metadata"]) {
            let namespace = metadata["namespace"].as_str().unwrap_or_default();
            let name = format!("{resource} {namespace}/{}", text(&metadata["name"]));
            objects.insert(name, metadata["resourceVersion"].clone());
        }
    }
    objects
}

/// The objects that were made, written or deleted.
fn changes<'a>(before: &'a Objects, after: &'a Objects) -> Vec<&'a str> {
    let made = after.keys().filter(|name| !before.contains_key(*name));
    let differs = |name: &&String| before.get(*name) != after.get(*name);
    before.keys().filter(differs).chain(made).map(String::as_str).collect()
}

fn on_hub(fleet: &Fleet<'_>) -> BTreeSet<String> {
    objects(fleet.hub.admin, &[&ACCESS[..], &SECRETS, &CUSTOM].concat()).into_keys().collect()
}

fn on_remote(fleet: &Fleet<'_>) -> BTreeSet<String> {
    objects(fleet.remote.admin, &[&ACCESS[..], &SECRETS].concat()).into_keys().collect()
}
