//! `make soak`: 200 rotations every 30 s, consumers that never stop, and replicas killed at random.

use std::{
    collections::HashSet,
    hash::{BuildHasher, RandomState},
    sync::Mutex,
    thread::{self, sleep},
    time::{Duration, Instant},
};

use serde_json::json;
use testbed::{
    fleet::{Fleet, MeasuredOperator, Member, is_true, side_by_side},
    path, within,
};

const GROUP: &str = "soak";
const ROTATIONS: usize = 200;
const CONSUMERS: usize = 2;
const LENGTH: Duration = Duration::from_secs(15 * 60);
/// A killed process forgets any leak, so the last stretch has no kills and shows whether memory is flat.
const CALM: Duration = Duration::from_secs(5 * 60);

fn random(below: usize) -> usize {
    RandomState::new().hash_one(()) as usize % below
}

fn main() {
    let fleet = Fleet::start();
    fleet.create_accounts(GROUP, 0..ROTATIONS);
    side_by_side(GROUP, 0..ROTATIONS, |member| {
        fleet.create_rotation(member, json!({"rotateEvery": "30s", "gracePeriod": "10s"}))
    });
    let start_replica = || fleet.start_operator(&["--leader-elect", "--lease-namespace=kube-system"]);
    let mut replicas = [start_replica(), start_replica()];
    await_all(&fleet, "Ready");

    let (end, seen) = (Instant::now() + LENGTH, Mutex::new(HashSet::new()));
    let (mut kills, mut memory) = (0, Vec::new());
    let (jobs, refused) = thread::scope(|scope| {
        let consumers: Vec<_> = (0..CONSUMERS).map(|_| scope.spawn(|| consume(&fleet, &seen, end))).collect();
        while Instant::now() + CALM < end {
            sleep(Duration::from_secs(5 + random(30) as u64));
            replicas.iter_mut().for_each(|replica| replica.0.assert_running());
            replicas[random(2)] = start_replica();
            kills += 1;
        }
        while Instant::now() + Duration::from_secs(30) < end {
            sleep(Duration::from_secs(30));
            memory.push(
                replicas
                    .iter()
                    .map(|replica: &MeasuredOperator| replica.mebibytes("VmRSS"))
                    .fold(0.0, f64::max),
            );
        }
        consumers
            .into_iter()
            .map(|consumer| consumer.join().unwrap())
            .fold((0, 0), |sum, one| (sum.0 + one.0, sum.1 + one.1))
    });

    side_by_side(GROUP, 0..ROTATIONS, |member| {
        _ = fleet.admin().patch(&member.rotation(), &json!({"spec": {"suspend": true}})).ok()
    });
    await_all(&fleet, "PreviousRevoked");
    let mut retired = seen.into_inner().unwrap();
    (0..ROTATIONS).for_each(|index| _ = retired.remove(&token_of(&fleet, index)));
    let survivors =
        retired.iter().filter(|token| fleet.plane.server.anonymous.bearer(token).knock() != 401).count();
    let markers = fleet
        .admin()
        .get(&(path("v1", "", "secrets", "") + "?labelSelector=tokenrotor.dev/role=marker"))
        .unwrap();
    let markers = markers["items"].as_array().unwrap().len();
    let issued: i64 = fleet
        .rotations()
        .iter()
        .map(|rotation| rotation["status"]["current"]["revision"].as_i64().unwrap())
        .sum();

    println!("{issued} tokens issued, {kills} replicas killed");
    println!("{jobs} jobs, {refused} of them refused");
    println!(
        "{} retired tokens tried, {survivors} of them alive; {markers} markers for {ROTATIONS} rotations",
        retired.len()
    );
    println!("the leader's MiB, every 30 s of the calm: {memory:.1?}");
    assert_eq!((refused, survivors, markers), (0, 0, ROTATIONS));
    assert!(memory[memory.len() - 1] <= memory[3] * 1.1, "memory grew");
}

fn await_all(fleet: &Fleet, condition: &str) {
    within(Duration::from_secs(300), condition, || {
        let is_current = |rotation: &serde_json::Value| {
            rotation["status"]["observedGeneration"] == rotation["metadata"]["generation"]
        };
        fleet
            .rotations()
            .iter()
            .all(|rotation| is_current(rotation) && is_true(rotation, condition))
            .then_some(())
    });
}

fn token_of(fleet: &Fleet, index: usize) -> String {
    let Member { namespace, name } = Member::new(GROUP, index);
    fleet.admin().secret_value(&namespace, &format!("{name}-token"), "token").unwrap()
}

/// Runs short jobs until `end`. Returns how many there were, and how many were refused.
fn consume(fleet: &Fleet, seen: &Mutex<HashSet<String>>, end: Instant) -> (usize, usize) {
    let (mut jobs, mut refused) = (0, 0);
    while Instant::now() < end {
        let token = token_of(fleet, random(ROTATIONS));
        sleep(Duration::from_millis(40));
        refused += usize::from(fleet.plane.server.anonymous.bearer(&token).knock() != 200);
        jobs += 1;
        seen.lock().unwrap().insert(token);
    }
    (jobs, refused)
}
