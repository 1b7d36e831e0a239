use std::collections::BTreeMap;

use kube::ResourceExt;
use serde_json::{Value, json};

use super::*;
use crate::{
    api::{Condition, ConditionStatus, RemoteCluster, RemoteClusterSpec, RemoteClusterStatus},
    delivery::Server,
    time::Time,
};

const ADDRESS: &str = "https://prod.example";

fn spec() -> Value {
    json!({
        "hub": "ops",
        "secrets": {"namespace": "clusters"},
        "labels": {"fleet": "main"},
        "copyLabels": ["env"],
        "grants": [{"set": "argocd/argocd", "serviceAccount": "kube-system/manager", "clusterRole": "view"}],
        "forgetAfter": "1h",
    })
}

fn secret(uid: &str, url: &str) -> SourceSecret {
    let server = Server { url: url.to_owned(), ..Server::default() };
    let labels = BTreeMap::from([("env".to_owned(), "staging".to_owned())]);
    SourceSecret::Selected {
        uid: uid.to_owned(),
        labels,
        kubeconfig: Ok(Kubeconfig { server, is_the_hubs: false }),
    }
}

/// A cluster, and a remote on which every step succeeds.
struct World {
    source: ValidSource,
    cluster: Option<RemoteCluster>,
    secret: SourceSecret,
    id: &'static str,
    seconds: i64,
}

impl World {
    fn joined() -> Self {
        let source = ValidSource::parse("main", &spec().to_string()).unwrap();
        let mut world =
            Self { source, cluster: None, secret: secret("first", ADDRESS), id: "old", seconds: 0 };
        assert_eq!(world.visit(), ["Identify", "Join", "Grant Initial", "Update"]);
        world
    }

    fn declare(&mut self, field: &str, value: Value) {
        let mut spec = spec();
        spec[field] = value;
        self.source = ValidSource::parse("main", &spec.to_string()).unwrap();
    }

    fn report(&mut self, reason: &str, unreachable_for: Option<&str>) {
        let ready = Condition {
            kind: Condition::READY.to_owned(),
            status: if reason == "Connected" { ConditionStatus::True } else { ConditionStatus::False },
            reason: reason.to_owned(),
            message: String::new(),
            observed_generation: 0,
            last_transition_time: Time::UNIX_EPOCH,
        };
        let (conditions, unreachable_for) = (vec![ready], unreachable_for.map(|it| it.parse().unwrap()));
        self.cluster.as_mut().unwrap().status =
            Some(RemoteClusterStatus { conditions, unreachable_for, ..Default::default() });
    }

    /// The names of its steps, and last the reason of an obstacle.
    fn visit(&mut self) -> Vec<String> {
        let (mut done, mut steps) = (Done::default(), Vec::new());
        loop {
            let (source, secret, cluster) = (&self.source, &self.secret, self.cluster.as_ref());
            let is_long_away = self.seconds >= 60;
            match next(&Facts { source, name: "prod", cluster, secret, done: &done, is_long_away }) {
                Step::Identify => {
                    steps.push("Identify".to_owned());
                    done.id = Some(Ok(self.id.to_owned()));
                }
                Step::Join { id } => {
                    steps.push("Join".to_owned());
                    let new =
                        new_cluster(source, "prod", secret, &id, RemoteClusterSpec::new(ADDRESS, "c", "ops"));
                    (self.cluster, done.join) = (self.cluster.take().or(new), Some(Ok(())));
                    self.report("Connected", None);
                }
                Step::Grant { mut record, .. } => {
                    steps.push(
                        record
                            .grants
                            .iter()
                            .fold("Grant".to_owned(), |all, it| format!("{all} {:?}", it.state)),
                    );
                    record.grants.retain(|entry| entry.state.is_declared());
                    record.grants.iter_mut().for_each(|entry| entry.state = GrantState::Applied);
                    done.grants = Some((record.grants, None));
                }
                Step::Update(cluster) => {
                    steps.push("Update".to_owned());
                    self.cluster = Some(*cluster);
                }
                Step::Forget(cause) => return [steps, vec![format!("{cause:?}")]].concat(),
                Step::Stop(obstacle) => {
                    return steps.into_iter().chain(obstacle.map(|it| it.reason.to_string())).collect();
                }
            }
            assert!(steps.len() < 10, "{steps:?}");
        }
    }
}

#[test]
fn a_cluster_at_rest_takes_no_step_and_its_kubeconfig_is_not_used() {
    let mut world = World::joined();
    assert_eq!(world.visit(), [""; 0]);
    world.report("Unreachable", None);
    assert_eq!(world.visit(), [""; 0]);
}

#[test]
fn a_refused_credential_is_recorded_as_a_join_before_a_first_token_exists() {
    let mut world = World::joined();
    world.report("Unauthorized", None);
    assert_eq!(world.visit(), ["Identify", "Update", "Join", "Update"]);
}

#[test]
fn each_change_of_a_grant_is_recorded_before_it_is_made() {
    let grant = |account: &str, role: &str| json!([{"set": "argocd/argocd", "serviceAccount": account, "clusterRole": role}]);
    for (grants, work) in [
        (grant("kube-system/manager", "edit"), "Grant Binding"),
        (grant("kube-system/other", "view"), "Grant Removing Added"),
        (json!([]), "Grant Removing"),
    ] {
        let mut world = World::joined();
        world.declare("grants", grants);
        assert_eq!(world.visit(), ["Update", "Identify", work, "Update"]);
    }
}

#[test]
fn labels_and_namespaces_of_others_stay() {
    let mut world = World::joined();
    let cluster = world.cluster.as_mut().unwrap();
    cluster.labels_mut().insert("team".to_owned(), "web".to_owned());
    cluster.spec.namespaces.push("web".to_owned());
    let mut spec = spec();
    (spec["labels"], spec["grants"]) = (json!({"region": "eu"}), json!([]));
    (world.source, world.secret) =
        (ValidSource::parse("main", &spec.to_string()).unwrap(), SourceSecret::Gone);
    world.visit();
    let cluster = world.cluster.unwrap();
    assert_eq!(Vec::from_iter(cluster.labels().keys()), ["env", "region", "team", "tokenrotor.dev/source"]);
    assert_eq!(cluster.spec.namespaces, ["web"]);
}

#[test]
fn only_a_secret_that_is_gone_and_a_full_count_forget_a_cluster() {
    let unread = || SourceSecret::Unread(Reason::ApiError.because("no answer"));
    for (secret, reason, counted, is_forgotten) in [
        (SourceSecret::Gone, "Unreachable", "1h", true),
        (SourceSecret::Gone, "Unreachable", "59m", false),
        (SourceSecret::Gone, "Connected", "1h", false),
        (SourceSecret::Unselected, "Unreachable", "1h", false),
        (unread(), "Unreachable", "1h", false),
        (secret("first", ADDRESS), "Unreachable", "1h", false),
    ] {
        let mut world = World { secret, ..World::joined() };
        world.report(reason, Some(counted));
        assert_eq!(world.visit().contains(&"Destroyed".to_owned()), is_forgotten, "{reason} for {counted}");
    }
}

#[test]
fn another_cluster_takes_the_name_only_with_a_new_secret_and_once_the_old_one_is_silent() {
    const ELSEWHERE: &str = "https://other.example";
    for (uid, url, reason, seconds, last) in [
        ("second", ELSEWHERE, "Unreachable", 60, "Replaced"),
        ("second", ADDRESS, "Untrusted", 0, "Replaced"),
        ("second", ADDRESS, "Unauthorized", 0, "Replaced"),
        ("second", ELSEWHERE, "Unreachable", 59, "ClusterChanged"),
        ("second", ELSEWHERE, "Unauthorized", 60, "ClusterChanged"),
        ("second", ELSEWHERE, "Connected", 60, "ClusterChanged"),
        ("first", ELSEWHERE, "Unreachable", 60, "ClusterChanged"),
    ] {
        let mut world = World { secret: secret(uid, url), id: "new", seconds, ..World::joined() };
        world.report(reason, None);
        assert_eq!(world.visit(), ["Identify", last], "{uid} Secret for {url}, {reason} for {seconds} s");
    }
}

#[test]
fn a_secret_of_another_cluster_or_from_another_place_changes_nothing() {
    let mut world = World {
        secret: secret("second", "https://other.example"),
        id: "new",
        seconds: 60,
        ..World::joined()
    };
    let SourceSecret::Selected { labels, .. } = &mut world.secret else { unreachable!() };
    labels.insert("env".to_owned(), "prod".to_owned());
    world.declare("secrets", json!({"namespace": "typo"}));
    world.report("Unreachable", None);
    assert_eq!(world.visit(), ["Identify", "ClusterChanged"]);
}

#[test]
fn a_persons_ca_and_forget_after_stay_until_the_sources_own_change() {
    let mut world = World::joined();
    let spec = &mut world.cluster.as_mut().unwrap().spec;
    (spec.certificate_authority, spec.forget_after) = (Some("old and new".to_owned()), "5m".parse().ok());
    assert_eq!(world.visit(), [""; 0]);
    world.declare("forgetAfter", json!("2h"));
    world.report("Untrusted", None);
    assert_eq!(world.visit(), ["Update", "Identify", "Update"]);
    let spec = world.cluster.unwrap().spec;
    assert_eq!((spec.certificate_authority, spec.forget_after), (None, "2h".parse().ok()));
}

#[test]
fn only_a_clusters_own_kubeconfig_is_selected() {
    let source = ValidSource::parse("main", &spec().to_string()).unwrap();
    let cluster_of = |secret, (key, value): (&str, &str)| {
        source.cluster_of(secret, &[(key.to_owned(), value.to_owned())].into())
    };
    let of = |cluster| ("cluster.x-k8s.io/cluster-name", cluster);
    assert_eq!(cluster_of("prod-kubeconfig", of("prod")), Some("prod"));
    assert_eq!(cluster_of("end-user-kubeconfig", of("end-user")), Some("end-user"));
    assert_eq!(cluster_of("prod-user-kubeconfig", of("prod")), None);
    assert_eq!(cluster_of("prod-ca", of("prod")), None);
    assert_eq!(cluster_of("prod-kubeconfig", ("tokenrotor.dev/role", "target")), None);
}

#[test]
fn a_spec_from_a_file_is_refused_with_its_field() {
    let grant = |set: &str, account: &str| json!({"set": set, "serviceAccount": account});
    for (field, value, message) in [
        ("hub", json!("default"), "spec.hub: every namespace has"),
        ("secrets", json!({}), "spec.secrets: missing field `namespace`"),
        ("labels", json!({"tokenrotor.dev/source": "x"}), "spec.labels: tokenrotor.dev/*"),
        ("grants", json!([grant("argocd", "a/b")]), "spec.grants[0].set: must be NAMESPACE/NAME"),
        (
            "grants",
            json!([grant("a/b", "tokenrotor-hubs/ops")]),
            "spec.grants[0].serviceAccount: the accounts in",
        ),
        (
            "grants",
            json!([grant("a/b", "a/b"), grant("a/b", "a/c")]),
            "spec.grants: each set may be listed only once",
        ),
        ("forgetAfter", json!("0s"), "spec.forgetAfter: must be between"),
    ] {
        let mut spec = spec();
        spec[field] = value;
        let refusal = ValidSource::parse("main", &spec.to_string()).unwrap_err();
        assert!(refusal.starts_with(message), "{refusal}");
    }
}
