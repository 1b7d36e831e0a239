//! The plan, against a hub in memory that carries each plan out.

use std::{
    cell::{Cell, RefCell},
    collections::BTreeMap,
    sync::Arc,
};

use chrono::TimeDelta;
use serde_json::{Value, json};

use super::*;
use crate::{
    api::{
        Condition, RemoteCluster, TokenRotationSetStatus, TokenRotationSpec, TokenRotationStatus,
        names::{self, MADE_BY_SET, ObjectKey, SET_FINALIZER},
    },
    time::Time,
};

const TIME: &str = "2030-01-01T00:00:00Z";

struct World {
    set: Value,
    anchor: Result<Anchor, Obstacle>,
    digests: RefCell<Digests>,
    clusters: BTreeMap<String, Value>,
    /// By name.
    rotations: BTreeMap<String, Value>,
    unlistable: Option<Obstacle>,
    failed: BTreeMap<String, Obstacle>,
    now: Time,
}

thread_local! {
    static CHECKS: Cell<usize> = const { Cell::new(0) };
}

fn check(_: &ObjectKey, spec: &TokenRotationSpec) -> Result<(), String> {
    CHECKS.set(CHECKS.get() + 1);
    if spec.audiences == ["wrong"] { Err("spec.audiences".into()) } else { Ok(()) }
}

fn condition(kind: &str, status: &str, reason: &str, message: &str) -> Value {
    json!({"type": kind, "status": status, "reason": reason, "message": message, "lastTransitionTime": TIME})
}

fn token(cause: &str, outcome: &str) -> Value {
    json!({"revision": 1, "issuedAt": TIME, "expiresAt": TIME, "cause": cause, "outcome": outcome})
}

fn stage(env: &str, wait: &str) -> Value {
    json!({"selector": {"matchLabels": {"env": env}}, "wait": wait})
}

impl World {
    /// At rest. Each cluster's label `env` is its name up to the first hyphen.
    fn new(clusters: &str, stages: Value) -> Self {
        let template =
            json!({"serviceAccountName": "app", "lifetime": "1h", "secrets": [{"name": "to-{cluster}"}]});
        let mut world = Self {
            set: json!({
                "metadata": {"namespace": "ci", "name": "app", "uid": "set", "generation": 1},
                "spec": {"clusterSelector": {"matchLabels": {"fleet": "main"}}, "template": template, "stages": stages},
            }),
            anchor: Ok(Anchor::Owned),
            digests: RefCell::default(),
            clusters: BTreeMap::new(),
            rotations: BTreeMap::new(),
            unlistable: None,
            failed: BTreeMap::new(),
            now: TIME.parse().unwrap(),
        };
        clusters.split_whitespace().for_each(|name| world.add_cluster(name));
        world.settle();
        world
    }

    fn add_cluster(&mut self, name: &str) {
        let cluster = json!({
            "metadata": {"name": name, "labels": {"fleet": "main", "env": name.split('-').next()}},
            "spec": {"server": "", "credentialSecretName": format!("cluster-{name}"), "hub": "ops", "namespaces": ["ci"]},
            "status": {"conditions": [condition("Ready", "True", "Connected", "")]},
        });
        self.clusters.insert(name.to_owned(), cluster);
    }

    fn cluster(&mut self, name: &str) -> &mut Value {
        self.clusters.get_mut(name).unwrap()
    }

    fn rotation(&mut self, cluster: &str) -> &mut Value {
        self.rotations.get_mut(&format!("app-{cluster}")).unwrap()
    }

    fn ask_for(&mut self, lifetime: &str) {
        self.set["spec"]["template"]["lifetime"] = json!(lifetime);
    }

    fn plan(&self) -> Plan {
        fn read<T: serde::de::DeserializeOwned + Default>(value: &Value) -> T {
            serde_json::from_value::<Option<T>>(value.clone()).unwrap().unwrap_or_default()
        }
        let clusters: Vec<Arc<RemoteCluster>> =
            self.clusters.values().map(|it| serde_json::from_value(it.clone()).unwrap()).collect();
        let parts = self
            .rotations
            .values()
            .map(|it| (Membership::of(&read(&it["metadata"]), &it["spec"].to_string()), read(&it["status"])));
        let parts: Vec<(Option<Membership>, TokenRotationStatus)> = parts.collect();
        let rotations = self.rotations.iter().zip(&parts).map(|((name, it), (membership, status))| Member {
            name,
            version: "",
            generation: it["metadata"]["generation"].as_i64().unwrap_or_default(),
            is_deleted: !it["metadata"]["deletionTimestamp"].is_null(),
            cluster: it["spec"]["remote"]["cluster"].as_str(),
            membership: membership.as_ref(),
            status,
        });
        let facts = Facts {
            anchor: self.anchor.as_ref().copied(),
            set: &serde_json::from_value(self.set.clone()).unwrap(),
            clusters: self.unlistable.as_ref().map_or(Ok(&clusters), Err),
            rotations: &rotations.collect::<Vec<_>>(),
            credential_namespace: "system",
            failed: &self.failed,
            check,
            now: self.now,
        };
        plan(&facts, &mut self.digests.borrow_mut())
    }

    /// Carries out one plan, apart from its deletions, and names its changes.
    fn step(&mut self) -> String {
        let Plan { finalizers, status, changes, .. } = self.plan();
        finalizers.into_iter().for_each(|all| self.set["metadata"]["finalizers"] = json!(all));
        status.into_iter().for_each(|status| self.set["status"] = json!(status));
        let mut words = Vec::new();
        for Change { cluster, rotation, action } in changes {
            let stored = self.rotations.entry(rotation.name).or_default();
            let generation = stored["metadata"]["generation"].as_i64().unwrap_or_default() + 1;
            let verb = match action {
                Action::Create(draft) => {
                    *stored = json!(draft.rotation());
                    stored["metadata"]["generation"] = json!(generation);
                    "create"
                }
                Action::SetSpec { draft, suspend, .. } => {
                    (stored["spec"], stored["metadata"]["generation"]) =
                        (json!(draft.spec(suspend)), json!(generation));
                    "change"
                }
                Action::SetLabels { labels, .. } => {
                    stored["metadata"]["labels"] = crate::json::without_nulls(json!(labels));
                    "label"
                }
                Action::Delete { .. } => "delete",
            };
            words.push(format!("{verb} {cluster}"));
        }
        words.join(", ")
    }

    /// Each rotation that has a new spec takes it without trouble.
    fn follow(&mut self) {
        for rotation in self.rotations.values_mut() {
            let generation = rotation["metadata"]["generation"].clone();
            if rotation["status"]["observedGeneration"] != generation {
                rotation["status"] = json!({
                    "observedGeneration": generation,
                    "conditions": [condition("Ready", "True", "TokenDelivered", "")],
                    "targets": [{"name": "to", "namespace": "ci", "state": "Delivered"}],
                    "history": [token("SpecChanged", "Revoked")],
                });
            }
        }
    }

    /// Goes on until nothing is written, and returns each rotation's lifetime.
    fn settle(&mut self) -> String {
        for _ in 0..20 {
            let before = self.set.clone();
            if self.step().is_empty() && self.set == before {
                let lifetimes = self.rotations.values().map(|it| it["spec"]["lifetime"].as_str().unwrap());
                return lifetimes.collect::<Vec<_>>().join(" ");
            }
            self.follow();
        }
        panic!("it never comes to rest: {:?}", self.plan());
    }

    fn status(&self) -> TokenRotationSetStatus {
        serde_json::from_value(self.set["status"].clone()).unwrap()
    }

    fn says(&self, kind: &str) -> String {
        self.status().condition(kind).map(|it| format!("{}: {}", it.reason, it.message)).unwrap_or_default()
    }
}

type Edit = fn(&mut World);

#[test]
fn each_cluster_that_matches_and_allows_the_namespace_gets_a_rotation_and_then_nothing_is_written() {
    let mut world = World::new("", json!([]));
    assert!(world.says(Condition::WARNING).starts_with("NoClusters"));
    ["prod", "closed", "other", "deleted"].into_iter().for_each(|name| world.add_cluster(name));
    world.cluster("closed")["spec"]["namespaces"] = json!(["cd"]);
    world.cluster("other")["metadata"]["labels"]["fleet"] = json!("other");
    world.cluster("deleted")["metadata"]["deletionTimestamp"] = json!(TIME);
    world.set["spec"]["copyLabels"] = json!(["env", "absent"]);
    world.set["metadata"]["labels"] = json!({"app.kubernetes.io/instance": "fleet"});
    world.set["metadata"]["annotations"] = json!({"argocd.argoproj.io/tracking-id": "fleet"});
    assert_eq!(world.step(), "create prod");

    let rotation = world.rotation("prod").clone();
    // Nothing by which the garbage collector or a GitOps tool would delete it.
    let metadata = json!({
        "namespace": "ci", "name": "app-prod", "generation": 1,
        "labels": {"tokenrotor.dev/set": "app", "tokenrotor.dev/cluster": "prod"},
        "annotations": {"tokenrotor.dev/made-by-set": "ci/app"},
    });
    assert_eq!(rotation["metadata"], metadata);
    assert_eq!(rotation["spec"]["remote"], json!({"cluster": "prod", "name": "app"}));
    let target = &rotation["spec"]["secrets"][0];
    assert_eq!((&target["name"], &target["labels"]), (&json!("to-prod"), &json!({"env": "prod"})));

    world.settle();
    assert_eq!(world.says(Condition::READY), "RotationsReady: 1 of 1 cluster ready");
    world.now += TimeDelta::days(1);
    let plan = world.plan();
    assert_eq!((plan.status, plan.finalizers, plan.due_at), (Some(world.status()), None, None));
    assert_eq!(world.status().conditions.len(), 1);
}

#[test]
fn only_the_deletion_of_the_set_or_of_a_cluster_deletes_and_other_edits_are_put_back() {
    let cases: [(Edit, &str); 15] = [
        (|it| it.set["spec"]["clusterSelector"]["matchLabels"]["fleet"] = json!("mian"), "label a, label b"),
        (
            |it| {
                it.set["spec"]["clusterSelector"]["matchExpressions"] =
                    json!([{"key": "a", "operator": "in"}])
            },
            "",
        ),
        (|it| it.set["spec"] = json!(7), ""),
        (|it| it.cluster("a")["spec"]["namespaces"] = json!([]), "label a"),
        (|it| it.unlistable = Some(Reason::MissingPermission.because("")), ""),
        (|it| it.clusters.clear(), ""),
        (|it| it.cluster("a")["metadata"]["deletionTimestamp"] = json!(TIME), "delete a"),
        (|it| it.set["metadata"]["deletionTimestamp"] = json!(TIME), "delete a, delete b"),
        (|it| it.rotation("a")["metadata"]["deletionTimestamp"] = json!(TIME), ""),
        (|it| _ = it.rotations.remove("app-a"), "create a"),
        (|it| it.rotation("a")["spec"]["lifetime"] = json!("9h"), "change a"),
        (|it| it.rotation("a")["spec"]["lifetime"] = json!("60m"), ""),
        (|it| it.rotation("a")["spec"]["suspend"] = json!(true), ""),
        (|it| it.rotation("a")["metadata"]["labels"] = json!({}), "label a"),
        (|it| it.set["spec"]["template"]["audiences"] = json!(["wrong"]), ""),
    ];
    for (index, (edit, expected)) in cases.into_iter().enumerate() {
        let mut world = World::new("a b", json!([]));
        edit(&mut world);
        assert_eq!(world.step(), expected, "case {index}");
    }
}

#[test]
fn an_orphan_keeps_its_spec_until_it_matches_again_and_a_suspended_rotation_stays_suspended() {
    let mut world = World::new("a b", json!([]));
    world.cluster("a")["metadata"]["labels"]["fleet"] = json!("other");
    world.rotation("b")["spec"]["suspend"] = json!(true);
    world.ask_for("2h");
    assert_eq!(world.settle(), "1h 2h");
    assert_eq!(world.rotation("a")["metadata"]["labels"]["tokenrotor.dev/orphaned"], "true");
    assert_eq!(world.rotation("b")["spec"]["suspend"], true);
    assert_eq!((world.status().clusters, world.status().orphaned), (1, 1));
    assert!(world.says(Condition::WARNING).ends_with("-l tokenrotor.dev/set=app,tokenrotor.dev/orphaned`"));

    world.add_cluster("a");
    assert_eq!(world.settle(), "2h 2h");
    assert!(world.rotation("a")["metadata"]["labels"]["tokenrotor.dev/orphaned"].is_null());
}

#[test]
fn a_rotation_that_the_set_did_not_make_is_neither_changed_nor_deleted() {
    let cases: [Edit; 5] = [
        |it| it.rotation("a")["metadata"]["annotations"] = json!({}),
        |it| it.rotation("a")["metadata"]["annotations"][MADE_BY_SET] = json!("cd/app"),
        |it| it.rotation("a")["metadata"]["annotations"][MADE_BY_SET] = json!("ci/other"),
        |it| it.rotation("a")["spec"]["remote"]["name"] = Value::Null,
        // The set `app` and the cluster `a` do not have that name to themselves.
        |it| it.rotation("a")["spec"]["remote"]["cluster"] = json!("elsewhere"),
    ];
    for edit in cases {
        let mut world = World::new("a", json!([]));
        edit(&mut world);
        world.ask_for("2h");
        assert_eq!(world.settle(), "1h");
        assert!(
            world.says(Condition::STALLED).starts_with("NameTaken: cluster a: TokenRotation ci/app-a exists")
        );
        world.set["metadata"]["deletionTimestamp"] = json!(TIME);
        assert_eq!((world.step(), &world.set["metadata"]["finalizers"]), (String::new(), &json!([])));
    }
}

#[test]
fn a_set_with_a_new_uid_takes_up_its_rotations_and_waits_for_their_clusters() {
    let mut world = World::new("a", json!([]));
    (world.set["metadata"]["uid"], world.set["status"]) = (json!("restored"), Value::Null);
    world.clusters.clear();
    assert_eq!(world.step(), "");
    assert!(world.says(Condition::STALLED).starts_with("RemoteClusterNotFound: cluster a: "));
    world.add_cluster("a");
    assert_eq!((world.step(), world.says(Condition::STALLED)), Default::default());
    world.ask_for("2h");
    assert_eq!(world.settle(), "2h");
}

#[test]
fn a_deleted_set_deletes_its_rotations_only_if_it_can_tell_that_they_were_not_orphaned() {
    let (deletes, leaves, waits) = (("delete a", true), ("", false), ("", true));
    let cases: [(Edit, _); 9] = [
        (|_| (), deletes),
        (|it| (it.anchor, it.set["metadata"]["uid"]) = (Ok(Anchor::Missing), json!("restored")), leaves),
        (|it| it.anchor = Ok(Anchor::Missing), deletes),
        (|it| it.set["metadata"]["finalizers"] = json!([SET_FINALIZER, "orphan"]), leaves),
        (|it| it.anchor = Ok(Anchor::Released), leaves),
        (|it| (it.anchor, it.set["status"]) = (Ok(Anchor::Missing), json!({})), leaves),
        // It was let go, and its anchor was deleted.
        (|it| (it.anchor, it.set["metadata"]["finalizers"]) = (Ok(Anchor::Missing), json!(["a/b"])), leaves),
        (|it| it.anchor = Err(Reason::MissingPermission.because("")), waits),
        (|it| it.rotation("a")["metadata"]["deletionTimestamp"] = json!(TIME), waits),
    ];
    for (index, (edit, expected)) in cases.into_iter().enumerate() {
        let mut world = World::new("a", json!([]));
        world.set["metadata"]["deletionTimestamp"] = json!(TIME);
        edit(&mut world);
        let changes = world.step();
        let is_held = world.set["metadata"]["finalizers"][0] == SET_FINALIZER;
        assert_eq!((&*changes, is_held), expected, "case {index}");
        assert_eq!(
            world.says(Condition::READY) == "Deleting: waiting for the deletion of 1 rotation",
            is_held
        );
    }
}

#[test]
fn a_set_without_its_anchor_makes_no_rotation() {
    let mut world = World::new("", json!([]));
    world.anchor = Err(Reason::Refused.because("quota"));
    assert_eq!((world.step(), world.says(Condition::STALLED)), Default::default());
    world.add_cluster("a");
    assert_eq!((world.step(), world.says(Condition::STALLED)), (String::new(), "Refused: quota".to_owned()));
}

#[test]
fn a_plan_renders_only_the_specs_that_are_new() {
    let mut world = World::new("test prod-1 prod-2", json!([stage("test", "1h")]));
    let edits: [(Edit, usize); 5] = [
        (|it| it.cluster("test")["metadata"]["labels"]["team"] = json!("a"), 0),
        (|it| it.add_cluster("prod-3"), 1),
        (|it| it.ask_for("2h"), 1),
        (|it| it.set["spec"]["copyLabels"] = json!(["team"]), 1),
        (|it| it.now += TimeDelta::hours(1), 3),
    ];
    for (index, (edit, expected)) in edits.into_iter().enumerate() {
        CHECKS.set(0);
        edit(&mut world);
        world.settle();
        assert_eq!(CHECKS.get(), expected, "edit {index}");
    }
    assert_eq!(world.rotation("test")["spec"]["secrets"][0]["labels"], json!({"team": "a"}));
}

#[test]
fn a_set_in_the_operators_namespace_leaves_the_hubs_credentials_alone() {
    for (name, target) in [("cluster", "to-{cluster}"), ("app", "cluster-{cluster}")] {
        let mut world = World::new("", json!([]));
        (world.set["metadata"]["namespace"], world.set["metadata"]["name"]) = (json!("system"), json!(name));
        world.set["spec"]["template"]["secrets"][0]["name"] = json!(target);
        world.add_cluster("a");
        assert_eq!(world.step(), "");
        assert!(world.says(Condition::STALLED).contains("the hub's own credential for a"));
    }
}

#[test]
fn a_stage_passes_only_when_each_rotation_that_counts_has_taken_the_change() {
    fn status(world: &mut World) -> &mut Value {
        &mut world.rotation("test-1")["status"]
    }
    fn away(world: &mut World, cluster: &str) {
        world.cluster(cluster)["status"]["conditions"][0]["status"] = json!("False");
        world.rotation(cluster)["status"]["conditions"][0]["status"] = json!("Unknown");
    }
    let passed = "";
    let cases: [(Edit, &str); 19] = [
        (|_| (), passed),
        (
            |it| status(it)["history"][0]["waitTimedOutAt"] = json!(TIME),
            "before its consumers had the next token",
        ),
        (|it| status(it)["history"][0]["waitTimedOutAt"] = json!("2029-12-31T00:00:00Z"), passed),
        (|it| status(it)["targets"][0]["state"] = json!("AwaitingAck"), "in the state AwaitingAck"),
        (|it| status(it)["targets"][0]["state"] = json!("AwaitingPush"), "in the state AwaitingPush"),
        (|it| status(it)["targets"][0]["state"] = json!("AwaitingPods"), "in the state AwaitingPods"),
        (
            |it| status(it)["conditions"][0] = condition("Ready", "False", "Outdated", ""),
            "not ready (Outdated)",
        ),
        (|it| status(it)["observedGeneration"] = json!(1), "app-test-1 is not ready"),
        (|it| status(it)["previous"] = token("SpecChanged", ""), "revision 1 in its grace period"),
        (|it| status(it)["previous"] = token("RolledBack", ""), "revision 1 in its grace period"),
        (|it| status(it)["previous"] = token("Scheduled", ""), passed),
        (|it| status(it)["history"][0] = token("SpecChanged", "Revoking"), "is dead (Revoking)"),
        (|it| status(it)["history"][0] = token("SpecChanged", "Unconfirmed"), "is dead (Unconfirmed)"),
        (|it| status(it)["history"][0] = token("Scheduled", "StillAccepted"), "is dead (StillAccepted)"),
        (|it| status(it)["history"][0] = token("Scheduled", "Revoking"), passed),
        (|it| away(it, "test-1"), passed),
        (|it| ["test-1", "test-2"].into_iter().for_each(|name| away(it, name)), "its cluster is away"),
        (
            |it| {
                it.rotation("test-1")["spec"]["suspend"] = json!(true);
                it.cluster("test-2")["metadata"]["labels"]["fleet"] = json!("other");
            },
            "suspended or orphaned",
        ),
        (|it| it.clusters.retain(|name, _| name == "prod"), "not every RemoteCluster is listed"),
    ];
    for (edit, hold) in cases {
        let mut world = World::new("prod test-1 test-2", json!([stage("test", "0s")]));
        world.ask_for("2h");
        assert_eq!(world.step(), "change test-1, change test-2");
        world.follow();
        edit(&mut world);
        assert_eq!(world.step().contains("change prod"), hold == passed, "{hold}");
        assert!(world.says(Condition::RECONCILING).contains(hold), "{}", world.says(Condition::RECONCILING));
    }
}

#[test]
fn each_stage_keeps_its_template_through_the_waits_and_gives_it_to_a_new_cluster() {
    let stages = json!([stage("a", "1h"), stage("empty", "9h"), stage("a", "0s"), stage("b", "1h")]);
    let mut world = World::new("a b", stages);
    world.ask_for("2h");
    assert_eq!(world.settle(), "2h 1h");
    let hold = "RollingOut: stage 1 (env=a) has not passed: its wait ends at 2030-01-01T01:00:00Z";
    assert_eq!(world.says(Condition::RECONCILING), hold);
    assert_eq!(world.plan().due_at, Some(world.now + TimeDelta::hours(1)));

    // A scheduled rotation opens a gate, and does not start the wait again.
    world.now += TimeDelta::hours(1);
    world.rotation("a")["status"]["targets"][0]["state"] = json!("AwaitingAck");
    assert_eq!(world.settle(), "2h 1h");
    world.rotation("a")["status"]["targets"][0]["state"] = json!("Delivered");
    world.add_cluster("c");
    assert_eq!(world.settle(), "2h 2h 1h");

    // The template that is superseded goes no further.
    world.ask_for("3h");
    world.add_cluster("b-2");
    assert_eq!(world.settle(), "3h 2h 2h 1h");
    for expected in ["3h 3h 3h 1h", "3h 3h 3h 3h"] {
        world.now += TimeDelta::hours(1);
        assert_eq!(world.settle(), expected);
    }
    assert_eq!((world.status().templates.len(), world.says(Condition::RECONCILING)), (1, String::new()));
}

#[test]
fn no_change_slips_past_a_stage_that_is_added_with_it_or_whose_status_is_lost() {
    let cases: [Edit; 3] = [
        |it| it.set["spec"]["stages"] = json!([stage("none", "0s"), stage("a", "1h")]),
        |it| it.set["status"] = Value::Null,
        |it| it.set["spec"]["stages"][0]["selector"]["matchLabels"]["fleet"] = json!("main"),
    ];
    for edit in cases {
        let mut world = World::new("a b", json!([]));
        world.set["spec"]["stages"] = json!([stage("a", "1h")]);
        world.ask_for("2h");
        edit(&mut world);
        assert_eq!(world.settle(), "2h 1h");
        edit(&mut world);
        assert_eq!(world.settle(), "2h 1h");
        world.now += TimeDelta::hours(1);
        assert_eq!(world.settle(), "2h 2h");
    }
}

#[test]
fn with_a_thousand_failing_clusters_of_the_longest_names_the_status_is_under_8_kib_and_the_names_are_valid() {
    let mut world = World::new("", json!([stage("test", "1h"), stage("canary", "1h")]));
    world.set["metadata"]["name"] = json!("s".repeat(100));
    (0..1000).for_each(|index| world.add_cluster(&format!("test-{}.{index}", "c".repeat(150))));
    world.step();
    for (name, rotation) in &mut world.rotations {
        let labels = rotation["metadata"]["labels"].as_object().unwrap().values();
        assert!(ObjectKey::new("ci", name).is_valid(), "{name}");
        assert!(labels.into_iter().all(|value| names::is_label_value(value.as_str().unwrap())));
        let stalled = condition("Stalled", "True", "MissingPermission", &"m".repeat(2000));
        rotation["status"] = json!({"observedGeneration": 1, "conditions": [stalled]});
    }
    world.ask_for("2h");
    world.step();
    world.rotations.values_mut().for_each(|rotation| rotation["status"]["observedGeneration"] = json!(2));
    world.step();

    let (status, size) = (world.status(), world.set["status"].to_string().len());
    assert_eq!(
        (world.rotations.len(), status.clusters, status.ready, status.failures.len()),
        (1000, 1000, 0, 10)
    );
    assert!(size < 8 * 1024, "{size}");
}

#[test]
fn a_spec_that_cannot_work_is_refused_by_its_field() {
    for (pointer, value, expected) in [
        ("/template/secrets/0/name", json!("same"), "spec.template.secrets[0].name: must contain {cluster}"),
        ("/stages", json!([{"selector": {}, "wait": "soon"}]), "spec.stages[0].wait: "),
        (
            "/clusterSelector",
            json!({"matchExpressions": [{"key": "a", "operator": "In"}]}),
            "spec.clusterSelector: ",
        ),
    ] {
        let mut world = World::new("a", json!([]));
        *world.set["spec"].pointer_mut(pointer).unwrap() = value;
        assert_eq!(world.step(), "");
        let stalled = world.says(Condition::STALLED);
        assert!(stalled.starts_with(&format!("InvalidSpec: {expected}")), "{stalled}");
        assert_eq!((world.status().clusters, world.status().templates.len()), (1, 1));
    }
}
