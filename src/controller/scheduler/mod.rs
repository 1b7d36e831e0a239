//! Decides which rotation is reconciled next. kube-runtime's queue is not used: it has no priorities
//! and no tenants, so one team's slow calls would hold up another's `revoke`.
//!
//! - Revocations have one pool of workers, and all other work has another.
//! - In each pool a tenant gets another worker only while it holds fewer than are idle. So one tenant
//!   holds at most half of them, and leaves the others room however slow its calls are.
//! - Within a priority, tenants take turns. A lower priority is passed over only a few times in a row.
//! - A key that waits for a slow remote cluster is parked: its worker serves others, and it counts only
//!   against its own tenant's share. Parked keys are limited, and shared out by the same rule as workers.
//! - Tenants of remotes also form groups, such as all those of one cluster, and no group can fill the parking.
//! - A key is queued at most once and runs on one worker at a time, however often it is woken.

#[cfg(test)]
mod tests;

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use parking_lot::Mutex;
use tokio::{sync::Notify, time::Instant};

use super::fair_queue::{FairQueue, Ticket};

/// With fewer, one tenant could hold them all.
const MIN_REVOCATION_WORKERS: usize = 4;
/// How many keys may be parked for each worker of a pool. Each holds memory and a connection or two.
const PARKED_PER_WORKER: usize = 16;
/// After this many starts of other work, a priority goes first.
const MAX_PASSED_OVER: u32 = 8;
/// This many of a tenant's keys at once begin a mass revocation, which lasts until none is left.
const MASS_REVOCATION: usize = 4;
/// How long a tenant's replacements wait for its own mass revocation. They would share the API server
/// with it, and each takes three times the calls of a revocation.
const REPLACEMENT_HOLD: Duration = Duration::from_secs(15);
/// The time between two replacements after that, and while several tenants revoke at once.
const REPLACEMENT_PACE: Duration = Duration::from_millis(200);

#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub enum Priority {
    /// A person waits for tokens to die, or a rotation has reached its end.
    Revocation,
    /// What follows a revocation: consumers wait for a token that works.
    Replacement,
    Normal,
    /// Probably nothing to do.
    Routine,
}

impl Priority {
    const ALL: [Self; 4] = [Self::Revocation, Self::Replacement, Self::Normal, Self::Routine];

    fn pool(self) -> usize {
        usize::from(self != Self::Revocation)
    }
}

/// When to wake a key, and with which priority.
pub type Timer = (Instant, Priority);

/// Who gets a share of the workers.
pub trait Party: Clone + Ord {
    /// Whether its keys may come to be parked.
    fn is_remote(&self) -> bool;

    /// The groups of tenants that it belongs to.
    fn groups(&self) -> Vec<Self>;
}

/// Shares the workers between tenants `T`, each of which has keys `K`.
pub struct Scheduler<T, K> {
    state: Mutex<State<T, K>>,
    changed: Notify,
}

struct State<T, K> {
    entries: BTreeMap<K, Entry<T>>,
    timers: BTreeSet<(Instant, K, Priority)>,
    /// By priority.
    queues: [FairQueue<T, K>; 4],
    passed_over: [u32; 4],
    /// By [`Priority::pool`].
    pools: [Pool<T>; 2],
    /// The tenants in a mass revocation, each with the end of the hold on its replacements.
    mass_revocations: BTreeMap<T, Instant>,
    next_paced_start: Instant,
}

struct Entry<T> {
    tenant: T,
    place: Place,
    /// They stay until the key starts, since a timer may raise the priority of a queued key.
    timers: Box<[Timer]>,
}

#[derive(Clone, Copy)]
enum Place {
    Asleep,
    Queued(Priority, Ticket),
    Running { started_as: Priority, woken_as: Option<Priority> },
}

struct Pool<T> {
    workers: Places<T>,
    parking: Places<T>,
    /// The same parked keys, counted for each group of their tenant.
    parked_by_group: Places<T>,
}

/// A number of places, and who holds them. More than there are may be taken for a while, since a key
/// that has started is never made to wait.
struct Places<T> {
    size: usize,
    taken: usize,
    holders: BTreeMap<T, usize>,
}

/// Gives the key a worker again when it is dropped.
pub struct Parked<'a, T: Party, K: Clone + Ord> {
    scheduler: &'a Scheduler<T, K>,
    tenant: T,
    pool: usize,
}

impl<T: Party, K: Clone + Ord> Scheduler<T, K> {
    /// `workers` is the size of each pool.
    pub fn new(workers: usize) -> Self {
        let state = State {
            entries: BTreeMap::new(),
            timers: BTreeSet::new(),
            queues: Default::default(),
            passed_over: [0; 4],
            pools: [workers.max(MIN_REVOCATION_WORKERS), workers].map(Pool::new),
            mass_revocations: BTreeMap::new(),
            next_paced_start: Instant::now(),
        };
        Self { state: Mutex::new(state), changed: Notify::new() }
    }

    /// A key that is asleep may change its tenant.
    pub fn wake(&self, tenant: T, key: &K, priority: Priority) {
        let mut state = self.state.lock();
        match state.entries.get_mut(key) {
            Some(entry @ Entry { place: Place::Asleep, .. }) => entry.tenant = tenant,
            Some(_) => {}
            None => {
                let entry = Entry { tenant, place: Place::Asleep, timers: Box::default() };
                state.entries.insert(key.clone(), entry);
            }
        }
        state.wake(key, priority);
        self.changed.notify_one();
    }

    /// Waits for a key that may start, and counts a worker as busy until [`Self::finish`]. Only one task
    /// may call this.
    pub async fn next(&self) -> (K, Priority) {
        loop {
            let look_again_at = {
                let (mut state, now) = (self.state.lock(), Instant::now());
                if let Some(started) = state.start_next(now) {
                    return started;
                }
                let holds = state.mass_revocations.values().chain([&state.next_paced_start]);
                holds.chain(state.timers.first().map(|(at, ..)| at)).filter(|at| **at > now).min().copied()
            };
            match look_again_at {
                Some(at) => _ = tokio::time::timeout_at(at, self.changed.notified()).await,
                None => self.changed.notified().await,
            }
        }
    }

    /// Frees the key's worker. Without a timer, the key is forgotten unless it was woken meanwhile.
    pub fn finish(&self, key: &K, timers: impl IntoIterator<Item = Timer>) {
        let state = &mut *self.state.lock();
        let Some(entry) = state.entries.get_mut(key) else { return };
        let Place::Running { started_as, woken_as } = entry.place else { return };
        (entry.place, entry.timers) = (Place::Asleep, timers.into_iter().collect());
        state.timers.extend(entry.timers.iter().map(|&(at, priority)| (at, key.clone(), priority)));
        let (tenant, has_timer) = (entry.tenant.clone(), !entry.timers.is_empty());
        state.free_worker(&tenant, started_as);
        match woken_as {
            Some(priority) => state.wake(key, priority),
            None if has_timer => {}
            None => _ = state.entries.remove(key),
        }
        self.changed.notify_one();
    }

    /// Lets others use a running key's worker.
    pub fn park(&self, key: &K) -> Option<Parked<'_, T, K>> {
        let state = &mut *self.state.lock();
        let Some(Entry { tenant, place: Place::Running { started_as, .. }, .. }) = state.entries.get(key)
        else {
            return None;
        };
        let pool = started_as.pool();
        state.pools[pool].workers.give_back(tenant);
        state.pools[pool].parking.take(tenant);
        tenant.groups().iter().for_each(|group| state.pools[pool].parked_by_group.take(group));
        self.changed.notify_one();
        Some(Parked { scheduler: self, tenant: tenant.clone(), pool })
    }

    /// Moves a running revocation to a worker of the other pool, if a replacement may start right now.
    pub fn try_continue_as_replacement(&self, key: &K) -> bool {
        let (state, now) = (&mut *self.state.lock(), Instant::now());
        let Some(Entry { tenant, place: Place::Running { started_as, woken_as }, .. }) =
            state.entries.get(key)
        else {
            return false;
        };
        let (tenant, started_as, woken_as) = (tenant.clone(), *started_as, *woken_as);
        if !state.may_start(&tenant, Priority::Replacement, now) {
            return false;
        }
        state.free_worker(&tenant, started_as);
        state.run(key, Priority::Replacement, woken_as, now);
        self.changed.notify_one();
        true
    }

    /// Whether the replacements of this key's tenant should give way to revocations.
    pub fn is_in_mass_revocation(&self, key: &K) -> bool {
        let state = self.state.lock();
        state.entries.get(key).is_some_and(|entry| state.is_in_mass_revocation(&entry.tenant))
    }

    /// Whether more than routine work of the tenant waits for a worker.
    pub fn has_backlog(&self, tenant: &T) -> bool {
        self.state.lock().queues[..Priority::Routine as usize].iter().any(|queue| queue.len_of(tenant) > 0)
    }
}

impl<T: Party, K: Clone + Ord> Drop for Parked<'_, T, K> {
    fn drop(&mut self) {
        let pool = &mut self.scheduler.state.lock().pools[self.pool];
        pool.parking.give_back(&self.tenant);
        self.tenant.groups().iter().for_each(|group| pool.parked_by_group.give_back(group));
        pool.workers.take(&self.tenant);
    }
}

impl<T: Party, K: Clone + Ord> State<T, K> {
    fn wake(&mut self, key: &K, priority: Priority) {
        let Some(Entry { tenant, place, .. }) = self.entries.get_mut(key) else { return };
        match place {
            Place::Running { woken_as, .. } => {
                return *woken_as = Some(woken_as.map_or(priority, |earlier| earlier.min(priority)));
            }
            Place::Queued(queued_as, _) if *queued_as <= priority => return,
            Place::Queued(queued_as, ticket) => _ = self.queues[*queued_as as usize].remove(tenant, *ticket),
            Place::Asleep => {}
        }
        *place = Place::Queued(priority, self.queues[priority as usize].push(tenant, key.clone()));
        let tenant = tenant.clone();
        if self.revocations_of(&tenant) >= MASS_REVOCATION {
            self.mass_revocations.entry(tenant).or_insert(Instant::now() + REPLACEMENT_HOLD);
        }
    }

    fn free_worker(&mut self, tenant: &T, started_as: Priority) {
        self.pools[started_as.pool()].workers.give_back(tenant);
        if self.revocations_of(tenant) == 0 {
            self.mass_revocations.remove(tenant);
        }
    }

    /// Those that are queued or running.
    fn revocations_of(&self, tenant: &T) -> usize {
        self.queues[Priority::Revocation as usize].len_of(tenant)
            + self.pools[Priority::Revocation.pool()].held_by(tenant)
    }

    fn start_next(&mut self, now: Instant) -> Option<(K, Priority)> {
        while let Some((_, key, priority)) = self.timers.first().filter(|(at, ..)| *at <= now).cloned() {
            self.timers.pop_first();
            self.wake(&key, priority);
        }
        let mut order = Priority::ALL;
        order.sort_by_key(|&priority| self.passed_over[priority as usize] < MAX_PASSED_OVER);
        let (key, priority) =
            order.into_iter().find_map(|priority| Some((self.pop(priority, now)?, priority)))?;
        self.run(&key, priority, None, now);
        Some((key, priority))
    }

    fn pop(&mut self, priority: Priority, now: Instant) -> Option<K> {
        // This spares a look at every tenant.
        if self.pools[priority.pool()].workers.free() == 0 {
            return None;
        }
        let mut queue = std::mem::take(&mut self.queues[priority as usize]);
        let popped = queue.pop(|tenant| self.may_start(tenant, priority, now));
        self.queues[priority as usize] = queue;
        popped.map(|(_, key)| key)
    }

    fn may_start(&self, tenant: &T, priority: Priority, now: Instant) -> bool {
        let is_held = || self.mass_revocations.get(tenant).is_some_and(|hold_ends_at| now < *hold_ends_at);
        let is_too_soon = || now < self.next_paced_start && self.is_in_mass_revocation(tenant);
        self.pools[priority.pool()].has_room_for(tenant)
            && !(priority == Priority::Replacement && (is_held() || is_too_soon()))
    }

    /// Whether the tenant is in a mass revocation, or several tenants together are. One other tenant does
    /// not count, since it holds at most half of the pool.
    fn is_in_mass_revocation(&self, tenant: &T) -> bool {
        let workers = &self.pools[Priority::Revocation.pool()].workers;
        self.mass_revocations.contains_key(tenant) || workers.taken > workers.size.div_ceil(2) + 1
    }

    fn run(&mut self, key: &K, priority: Priority, woken_as: Option<Priority>, now: Instant) {
        let Some(entry) = self.entries.get_mut(key) else { return };
        entry.place = Place::Running { started_as: priority, woken_as };
        for (at, due_as) in std::mem::take(&mut entry.timers) {
            self.timers.remove(&(at, key.clone(), due_as));
        }
        self.pools[priority.pool()].workers.take(&entry.tenant);
        if priority == Priority::Replacement {
            self.next_paced_start = now + REPLACEMENT_PACE;
        }
        for other in Priority::ALL.into_iter().filter(|other| other.pool() == priority.pool()) {
            let is_passed_over = other != priority && !self.queues[other as usize].is_empty();
            let count = &mut self.passed_over[other as usize];
            *count = if is_passed_over { count.saturating_add(1) } else { 0 };
        }
    }
}

impl<T: Party> Pool<T> {
    fn new(size: usize) -> Self {
        Self {
            workers: Places::new(size),
            parking: Places::new(size * PARKED_PER_WORKER),
            parked_by_group: Places::new(0),
        }
    }

    fn held_by(&self, tenant: &T) -> usize {
        self.workers.held_by(tenant) + self.parking.held_by(tenant)
    }

    fn has_room_for(&self, tenant: &T) -> bool {
        let held = self.held_by(tenant);
        // A group's busy tenants stop at half of the parking, and leave a quarter for its idle ones.
        let group_limit = self.parking.free() * if held == 0 { 3 } else { 1 };
        let may_be_parked = || {
            held < self.parking.free()
                && tenant.groups().iter().all(|group| self.parked_by_group.held_by(group) < group_limit)
        };
        held < self.workers.free() && (!tenant.is_remote() || may_be_parked())
    }
}

impl<T: Clone + Ord> Places<T> {
    fn new(size: usize) -> Self {
        Self { size, taken: 0, holders: BTreeMap::new() }
    }

    fn free(&self) -> usize {
        self.size.saturating_sub(self.taken)
    }

    fn held_by(&self, tenant: &T) -> usize {
        self.holders.get(tenant).copied().unwrap_or(0)
    }

    fn take(&mut self, tenant: &T) {
        self.taken += 1;
        *self.holders.entry(tenant.clone()).or_default() += 1;
    }

    fn give_back(&mut self, tenant: &T) {
        self.taken -= 1;
        self.holders.retain(|holder, held| {
            *held -= usize::from(holder == tenant);
            *held > 0
        });
    }
}
