//! The scheduler by itself, on paused time.

use std::{collections::BTreeMap, time::Duration};

use futures::{FutureExt, StreamExt, stream::FuturesUnordered};
use proptest::prelude::*;
use tokio::time::{Instant, sleep, sleep_until};

use super::{
    MAX_PASSED_OVER, PARKED_PER_WORKER, Party, Priority, Priority::*, REPLACEMENT_HOLD, REPLACEMENT_PACE,
    Scheduler,
};

const WORKERS: usize = 16;
/// How long a reconcile takes when its calls are prompt.
const QUICK: Duration = Duration::from_millis(50);
/// Sixteen targets, behind an admission webhook that takes 5 s.
const SLOW: Duration = Duration::from_secs(80);

type Tenant = u32;
type Key = (Tenant, u32);

/// Tenants from this one on are remote clusters.
const REMOTE: Tenant = 1000;
/// Tenants from this one on share one remote cluster.
const OF_ONE_CLUSTER: Tenant = 100_000;

impl Party for Tenant {
    fn is_remote(&self) -> bool {
        *self >= REMOTE
    }

    fn groups(&self) -> Vec<Self> {
        Vec::from_iter((*self >= OF_ONE_CLUSTER).then_some(OF_ONE_CLUSTER))
    }
}

#[derive(Clone, Copy, Debug)]
struct Arrival {
    at: Duration,
    key: Key,
    priority: Priority,
    takes: Duration,
}

fn burst(tenant: Tenant, count: u32, priority: Priority, takes: Duration) -> impl Iterator<Item = Arrival> {
    let first = priority as u32 * 100_000;
    (first..first + count).map(move |name| Arrival {
        at: Duration::ZERO,
        key: (tenant, name),
        priority,
        takes,
    })
}

/// Seeded arrivals of quick work within two minutes, each with a key of its own.
fn scattered(tenants: std::ops::Range<Tenant>, most: usize) -> impl Strategy<Value = Vec<Arrival>> {
    let one = (1..120_000_u64, tenants, prop::sample::select(Priority::ALL.to_vec()));
    prop::collection::vec(one, 1..most).prop_map(|drawn| {
        let arrival = |((millis, tenant, priority), name)| Arrival {
            at: Duration::from_millis(millis),
            key: (tenant, name),
            priority,
            takes: QUICK,
        };
        drawn.into_iter().zip(1_000_000..).map(arrival).collect()
    })
}

/// Serves every arrival, and returns each with its wait for a worker.
#[tokio::main(flavor = "current_thread", start_paused = true)]
async fn serve(mut arrivals: Vec<Arrival>) -> Vec<(Arrival, Duration)> {
    arrivals.sort_by_key(|arrival| std::cmp::Reverse(arrival.at));
    let (scheduler, start) = (Scheduler::new(WORKERS), Instant::now());
    let (mut waiting, mut served) = (BTreeMap::<Key, Vec<Arrival>>::new(), Vec::new());
    let mut running = FuturesUnordered::new();
    while !arrivals.is_empty() || !waiting.is_empty() {
        let next_at = start + arrivals.last().map_or(Duration::ZERO, |arrival| arrival.at);
        tokio::select! {
            biased;
            () = sleep_until(next_at), if !arrivals.is_empty() => {
                while let Some(arrival) = arrivals.pop_if(|arrival| arrival.at <= start.elapsed()) {
                    waiting.entry(arrival.key).or_default().push(arrival);
                    scheduler.wake(arrival.key.0, &arrival.key, arrival.priority);
                }
            }
            Some(key) = running.next() => scheduler.finish(&key, None),
            (key, _) = scheduler.next() => {
                let answered = waiting.remove(&key).expect("only a key that was woken starts");
                running.push(sleep(answered[0].takes).map(move |()| key));
                assert!(running.len() <= 2 * WORKERS);
                served.extend(answered.into_iter().map(|arrival| (arrival, start.elapsed() - arrival.at)));
            }
            () = sleep(Duration::from_secs(3600)) => panic!("{} keys never start", waiting.len()),
        }
    }
    served
}

fn longest_wait(served: &[(Arrival, Duration)], is_chosen: impl Fn(&Arrival) -> bool) -> Duration {
    served.iter().filter(|(arrival, _)| is_chosen(arrival)).map(|(_, wait)| *wait).max().unwrap_or_default()
}

proptest! {
    #![proptest_config(crate::testing::seeded(8))]

    #[test]
    fn a_tenant_with_slow_calls_of_every_kind_makes_nobody_else_wait(others in scattered(1..6, 200)) {
        let slow = Priority::ALL.into_iter().flat_map(|priority| burst(0, 40, priority, SLOW));
        let served = serve(slow.chain(others).collect());
        prop_assert!(longest_wait(&served, |arrival| arrival.key.0 != 0) <= QUICK);
    }

    #[test]
    fn three_slow_tenants_still_leave_a_worker_in_each_pool(others in scattered(3..8, 200)) {
        let slow = (0..3).flat_map(|tenant| [Revocation, Normal].map(|priority| (tenant, priority)));
        let slow = slow.flat_map(|(tenant, priority)| burst(tenant, 20, priority, SLOW));
        // They come one after another, so that the first takes all that it can.
        let slow = slow.map(|arrival| Arrival { at: QUICK * arrival.key.0, ..arrival });
        let served = serve(slow.chain(others).collect());
        prop_assert!(longest_wait(&served, |arrival| arrival.key.0 >= 3) <= 2 * REPLACEMENT_PACE + QUICK);
    }

    #[test]
    fn ten_thousand_due_keys_delay_neither_other_tenants_nor_a_revocation(others in scattered(0..6, 200)) {
        let served = serve(burst(0, 10_000, Normal, QUICK).chain(others).collect());
        prop_assert!(longest_wait(&served, |arrival| arrival.key.0 != 0) <= QUICK);
        prop_assert_eq!(longest_wait(&served, |arrival| arrival.priority == Revocation), Duration::ZERO);
        prop_assert!(longest_wait(&served, |arrival| arrival.priority == Replacement) <= QUICK);
        prop_assert!(longest_wait(&served, |arrival| arrival.priority == Routine) <= 5 * QUICK);
        prop_assert!(longest_wait(&served, |_| true) <= QUICK * 10_200 / (WORKERS as u32 / 2));
    }

    #[test]
    fn a_hundred_busy_tenants_cost_a_newcomer_one_turn_each(others in scattered(100..106, 50)) {
        let busy = (0..100).flat_map(|tenant| burst(tenant, 50, Normal, QUICK));
        let served = serve(busy.chain(others).collect());
        let round = QUICK * (100 / WORKERS as u32 + 2);
        prop_assert!(longest_wait(&served, |arrival| arrival.key.0 >= 100) <= 2 * round);
    }

    #[test]
    fn a_stream_of_revocations_of_one_key_delays_nothing_even_of_its_tenant(others in scattered(0..6, 200)) {
        let request = |index| Arrival { at: QUICK / 2 * index, key: (0, 0), priority: Revocation, takes: QUICK };
        let served = serve((0..4800).map(request).chain(others).collect());
        prop_assert_eq!(longest_wait(&served, |arrival| arrival.key != (0, 0)), Duration::ZERO);
        prop_assert!(longest_wait(&served, |_| true) <= QUICK);
    }
}

#[test]
fn a_backlog_of_higher_priority_leaves_routine_work_a_share() {
    let served = serve(burst(0, 2000, Normal, QUICK).chain(burst(0, 16, Routine, QUICK)).collect());
    let share = QUICK * 16 * (MAX_PASSED_OVER + 1) / (WORKERS as u32 / 2);
    assert!((QUICK * 8..=share).contains(&longest_wait(&served, |arrival| arrival.priority == Routine)));
}

#[test]
fn a_mass_revocation_slows_replacements_without_stopping_them_and_slows_nothing_else() {
    let revocations = (0..4).flat_map(|tenant| burst(tenant, 1000, Revocation, QUICK));
    let others = burst(4, 8, Replacement, QUICK).chain(burst(5, 4, Normal, QUICK));
    let served = serve(revocations.chain(others).collect());
    assert_eq!(longest_wait(&served, |arrival| arrival.key.0 == 4), REPLACEMENT_PACE * 7);
    assert_eq!(longest_wait(&served, |arrival| arrival.key.0 == 5), Duration::ZERO);
}

#[test]
fn a_tenants_replacements_wait_for_its_own_mass_revocation_but_not_for_ever() {
    for (revocations, wait) in [(3, Duration::ZERO), (80, QUICK * 10), (8000, REPLACEMENT_HOLD)] {
        let replacements = burst(0, 1, Replacement, QUICK).chain(burst(1, 1, Replacement, QUICK));
        let served = serve(burst(0, revocations, Revocation, QUICK).chain(replacements).collect());
        assert_eq!(longest_wait(&served, |arrival| arrival.priority == Replacement), wait);
        assert_eq!(longest_wait(&served, |arrival| arrival.key.0 == 1), Duration::ZERO);
    }
}

fn start_all(scheduler: &Scheduler<Tenant, u32>) -> Vec<u32> {
    std::iter::from_fn(|| Some(scheduler.next().now_or_never()?.0)).collect()
}

#[tokio::test]
async fn keys_start_in_the_order_of_their_highest_priority_and_once_each() {
    let scheduler = Scheduler::new(WORKERS);
    for (key, priority) in [(1, Routine), (2, Normal), (3, Routine), (3, Revocation), (2, Routine)] {
        scheduler.wake(0, &key, priority);
    }
    assert_eq!(start_all(&scheduler), [3, 2, 1]);

    scheduler.wake(0, &1, Revocation);
    assert_eq!(start_all(&scheduler), [0; 0], "it is still running");
    scheduler.finish(&1, None);
    assert_eq!(scheduler.next().now_or_never(), Some((1, Revocation)));
}

#[tokio::test]
async fn a_revocation_continues_as_a_replacement_only_within_its_tenants_share() {
    let scheduler = Scheduler::new(2);
    for (tenant, key, priority) in [(0, 1, Normal), (0, 2, Revocation), (1, 3, Revocation)] {
        scheduler.wake(tenant, &key, priority);
    }
    assert_eq!(start_all(&scheduler), [2, 3, 1]);
    assert_eq!([2, 3].map(|key| scheduler.try_continue_as_replacement(&key)), [false, true]);
}

#[tokio::test(start_paused = true)]
async fn a_timer_starts_its_key_on_time_even_if_that_is_queued_behind_routine_work() {
    let (scheduler, at) = (Scheduler::new(1), Instant::now() + Duration::from_secs(60));
    scheduler.wake(0, &1, Normal);
    scheduler.next().await;
    scheduler.finish(&1, Some((at, Normal)));
    assert_eq!((scheduler.next().await, Instant::now()), ((1, Normal), at));

    scheduler.finish(&1, Some((at + QUICK, Normal)));
    [2, 3, 1].iter().for_each(|key| scheduler.wake(0, key, Routine));
    assert_eq!(start_all(&scheduler), [2]);
    sleep(QUICK).await;
    scheduler.finish(&2, None);
    assert_eq!(start_all(&scheduler), [1]);
}

#[tokio::test(start_paused = true)]
async fn a_second_timer_makes_a_revocation_of_a_key_that_its_first_left_waiting_for_a_worker() {
    let (scheduler, end) = (Scheduler::new(1), Instant::now() + SLOW);
    [1, 2].iter().for_each(|key| scheduler.wake(0, key, Normal));
    assert_eq!(start_all(&scheduler), [1]);
    scheduler.finish(&1, [(end - QUICK, Normal), (end, Revocation)]);
    assert_eq!(start_all(&scheduler), [2]);
    assert_eq!((scheduler.next().await, Instant::now()), ((1, Revocation), end));
}

#[tokio::test(start_paused = true)]
async fn a_key_that_starts_loses_all_of_its_timers() {
    let (scheduler, now) = (Scheduler::new(1), Instant::now());
    scheduler.wake(0, &1, Normal);
    assert_eq!(start_all(&scheduler), [1]);
    scheduler.finish(&1, [(now, Normal), (now + QUICK, Revocation)]);
    assert_eq!(start_all(&scheduler), [1]);
    scheduler.finish(&1, [(now + SLOW, Normal)]);
    assert_eq!((scheduler.next().await, Instant::now()), ((1, Normal), now + SLOW));
}

#[tokio::test]
async fn clusters_that_hang_hold_no_worker_and_leave_room_for_other_clusters_unless_they_are_very_many() {
    const PARKING: u32 = (WORKERS * PARKED_PER_WORKER) as u32;
    let cases = [(1, true), (50, true), (2 * PARKING, false)];
    for (priority, (hanging, has_room)) in
        [Revocation, Normal].into_iter().flat_map(|p| cases.map(|c| (p, c)))
    {
        let scheduler = Scheduler::new(WORKERS);
        (0..hanging * 40).for_each(|key| scheduler.wake(REMOTE + key % hanging, &(key + 10), priority));
        let start_and_park = || scheduler.park(&scheduler.next().now_or_never()?.0);
        let parked: Vec<_> = std::iter::from_fn(start_and_park).collect();
        assert!((WORKERS..=PARKING as usize).contains(&parked.len()), "{} are parked", parked.len());

        scheduler.wake(0, &1, priority);
        scheduler.wake(REMOTE + hanging, &2, priority);
        assert_eq!(start_all(&scheduler), if has_room { vec![1, 2] } else { vec![1] }, "{hanging} hang");

        // Their answers come all at once, and nothing starts until they have had their turn.
        drop(parked);
        scheduler.wake(1, &3, priority);
        assert_eq!(start_all(&scheduler), [0; 0]);
    }
}

#[tokio::test]
async fn the_teams_of_one_cluster_that_hangs_leave_room_for_its_other_teams_and_for_other_clusters() {
    const PARKING: u32 = (WORKERS * PARKED_PER_WORKER) as u32;
    for (teams, has_room_for_another_team) in [(1, true), (20, true), (2 * PARKING, false)] {
        let scheduler = Scheduler::new(WORKERS);
        (0..teams * 40)
            .for_each(|key| scheduler.wake(OF_ONE_CLUSTER + 1 + key % teams, &(key + 10), Revocation));
        let start_and_park = || scheduler.park(&scheduler.next().now_or_never()?.0);
        let _parked: Vec<_> = std::iter::from_fn(start_and_park).collect();

        scheduler.wake(REMOTE, &1, Revocation);
        scheduler.wake(OF_ONE_CLUSTER + 1 + teams, &2, Revocation);
        let expected = if has_room_for_another_team { vec![1, 2] } else { vec![1] };
        assert_eq!(start_all(&scheduler), expected, "{teams} teams");
    }
}
