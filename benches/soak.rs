//! `make soak`: 200 local rotations and 20 of sets on two remotes, each every 30 s. Consumers never stop, and
//! replicas are killed at random.

use std::{
    collections::HashMap,
    hash::{BuildHasher, RandomState},
    sync::Mutex,
    thread::{self, sleep},
    time::{Duration, Instant},
};

use serde_json::{Value, json};
use testbed::{
    ControlPlane, cluster_api,
    fleet::{API, Fleet, MeasuredOperator, Member, is_true, side_by_side},
    lab::{items, text},
    path, within,
};

const GROUP: &str = "soak";
const LOCAL_ROTATIONS: usize = 200;
const SETS: usize = 10;
const REMOTES: [&str; 2] = ["east", "west"];
const CREDENTIALS: &str = "tokenrotor-system";
const CONSUMERS: usize = 2;
const LENGTH: Duration = Duration::from_secs(15 * 60);
/// A killed process forgets any leak, so the last stretch has no kills and shows whether memory is flat.
const CALM: Duration = Duration::from_secs(5 * 60);

/// Where a consumer finds a token, and the cluster at which it uses that token.
struct Target<'a> {
    rotation: Member,
    issuer: &'a ControlPlane,
}

fn random(below: usize) -> usize {
    RandomState::new().hash_one(()) as usize % below
}

fn main() {
    let (fleet, remotes) = (Fleet::start(), REMOTES.map(|_| ControlPlane::without_crd(&[])));
    let schedule = json!({"rotateEvery": "30s", "gracePeriod": "10s"});
    fleet.create_accounts(GROUP, 0..LOCAL_ROTATIONS);
    side_by_side(GROUP, 0..LOCAL_ROTATIONS, |member| fleet.create_rotation(member, schedule.clone()));
    let local = (0..LOCAL_ROTATIONS)
        .map(|index| Target { rotation: Member::new(GROUP, index), issuer: &fleet.plane });
    let targets: Vec<Target<'_>> = local.chain(declare_a_fleet(&fleet, &remotes, &schedule)).collect();
    let rotations = targets.len() + REMOTES.len();

    let start_replica = || fleet.start_operator(&["--leader-elect", "--lease-namespace=kube-system"]);
    let mut replicas = [start_replica(), start_replica()];
    await_all(&fleet, rotations, "Ready");
    for remote in REMOTES {
        let renewal = path(API, CREDENTIALS, "tokenrotations", &format!("cluster-{remote}"));
        fleet.admin().patch(&renewal, &json!({"spec": schedule})).ok();
    }

    let (end, seen) = (Instant::now() + LENGTH, Mutex::new(HashMap::new()));
    let (mut kills, mut memory) = (0, Vec::new());
    let (jobs, refused) = thread::scope(|scope| {
        let consumers: Vec<_> =
            (0..CONSUMERS).map(|_| scope.spawn(|| consume(&fleet, &targets, &seen, end))).collect();
        while Instant::now() + CALM < end {
            sleep(Duration::from_secs(5 + random(30) as u64));
            replicas.iter_mut().for_each(|replica| replica.0.assert_running());
            replicas[random(2)] = start_replica();
            kills += 1;
        }
        while Instant::now() + Duration::from_secs(30) < end {
            sleep(Duration::from_secs(30));
            let used = replicas.iter().map(|replica: &MeasuredOperator| replica.mebibytes("VmRSS"));
            memory.push(used.fold(0.0, f64::max));
        }
        let counts = consumers.into_iter().map(|consumer| consumer.join().unwrap());
        counts.fold((0, 0), |sum, one| (sum.0 + one.0, sum.1 + one.1))
    });

    for rotation in fleet.rotations() {
        let [namespace, name] = ["namespace", "name"].map(|field| text(&rotation["metadata"][field]));
        fleet
            .admin()
            .patch(&path(API, namespace, "tokenrotations", name), &json!({"spec": {"suspend": true}}))
            .ok();
    }
    await_all(&fleet, rotations, "PreviousRevoked");
    let mut retired = seen.into_inner().unwrap();
    targets.iter().for_each(|target| _ = retired.remove(&target.token(&fleet)));
    let survivors = retired.iter().filter(|(token, index)| targets[**index].knock(token) != 401).count();
    let markers: usize = remotes.iter().chain([&fleet.plane]).map(count_markers).sum();
    let revision = |rotation: &Value| rotation["status"]["current"]["revision"].as_i64().unwrap();
    let issued: i64 = fleet.rotations().iter().map(revision).sum();

    println!("{issued} tokens issued, {kills} replicas killed");
    println!("{jobs} jobs, {refused} of them refused");
    println!(
        "{} retired tokens tried, {survivors} of them alive; {markers} markers for {rotations} rotations",
        retired.len()
    );
    println!("the leader's MiB, every 30 s of the calm: {memory:.1?}");
    assert_eq!((refused, survivors, markers), (0, 0, rotations));
    assert!(memory[memory.len() - 1] <= memory[3] * 1.1, "memory grew");
}

/// A source for the remotes, and the sets that it grants an account each.
fn declare_a_fleet<'a>(fleet: &Fleet, remotes: &'a [ControlPlane], schedule: &Value) -> Vec<Target<'a>> {
    let create = |kind: &str, metadata: Value, spec: Value| {
        fleet
            .admin()
            .create(&json!({"apiVersion": API, "kind": kind, "metadata": metadata, "spec": spec}))
            .ok();
    };
    for namespace in [GROUP, CREDENTIALS, cluster_api::NAMESPACE] {
        fleet.plane.kubectl(&["create", "namespace", namespace], "").ok();
    }
    let sets = Vec::from_iter((0..SETS).map(|index| format!("set{index}")));
    let grant = |set| json!({"set": format!("{GROUP}/{set}"), "serviceAccount": format!("{GROUP}/{set}")});
    let (secrets, grants) =
        (json!({"namespace": cluster_api::NAMESPACE}), Vec::from_iter(sets.iter().map(grant)));
    create(
        "ClusterSource",
        json!({"name": GROUP}),
        json!({"hub": GROUP, "secrets": secrets, "grants": grants}),
    );
    for set in &sets {
        let mut template = schedule.clone();
        template["serviceAccountName"] = json!(set);
        let spec = json!({"clusterSelector": {}, "template": template});
        create("TokenRotationSet", json!({"name": set, "namespace": GROUP}), spec);
    }
    let mut targets = Vec::new();
    for (name, issuer) in REMOTES.iter().zip(remotes) {
        fleet
            .admin()
            .create(&cluster_api::kubeconfig_secret(name, &cluster_api::with_certificate(issuer)))
            .ok();
        let rotation = |set| Member { namespace: GROUP.to_owned(), name: format!("{set}-{name}") };
        targets.extend(sets.iter().map(|set| Target { rotation: rotation(set), issuer }));
    }
    targets
}

fn await_all(fleet: &Fleet, count: usize, condition: &str) {
    within(Duration::from_secs(300), condition, || {
        let holds = |rotation: &&Value| {
            rotation["status"]["observedGeneration"] == rotation["metadata"]["generation"]
                && is_true(rotation, condition)
        };
        (fleet.rotations().iter().filter(holds).count() == count).then_some(())
    });
}

fn count_markers(plane: &ControlPlane) -> usize {
    let secrets = plane.admin.get(&path("v1", "", "secrets", "")).unwrap();
    let is_anchor = |secret: &Value| text(&secret["metadata"]["name"]).ends_with("-set-anchor");
    items(&secrets["items"]).iter().filter(|secret| secret["immutable"] == true && !is_anchor(secret)).count()
}

impl Target<'_> {
    fn token(&self, fleet: &Fleet) -> String {
        let Member { namespace, name } = &self.rotation;
        fleet.admin().secret_value(namespace, &format!("{name}-token"), "token").unwrap()
    }

    fn knock(&self, token: &str) -> u16 {
        self.issuer.server.anonymous.bearer(token).knock()
    }
}

/// Runs short jobs until `end`. Returns how many there were, and how many were refused. `seen` gets each token,
/// with the position of its target.
fn consume(
    fleet: &Fleet,
    targets: &[Target<'_>],
    seen: &Mutex<HashMap<String, usize>>,
    end: Instant,
) -> (usize, usize) {
    let (mut jobs, mut refused) = (0, 0);
    while Instant::now() < end {
        let index = random(targets.len());
        let token = targets[index].token(fleet);
        sleep(Duration::from_millis(40));
        refused += usize::from(targets[index].knock(&token) != 200);
        jobs += 1;
        seen.lock().unwrap().insert(token, index);
    }
    (jobs, refused)
}
