//! A work queue with priorities and timers. kube-runtime's has no priorities, and a `revoke` must not
//! wait behind ten thousand routine checks.
//!
//! A key is in it at most once, and is handed to one worker at a time.

use std::{
    collections::{BTreeSet, HashMap},
    hash::Hash,
    pin::pin,
    sync::{Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use tokio::{sync::Notify, time::Instant};

#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub enum Priority {
    /// A person waits for tokens to die.
    Urgent,
    Normal,
    /// Probably nothing to do.
    Routine,
}

pub struct Queue<K> {
    state: Mutex<State<K>>,
    changed: Notify,
}

struct State<K> {
    places: HashMap<K, Place>,
    ready: BTreeSet<(Priority, Instant, K)>,
    timers: BTreeSet<(Instant, K)>,
    rush: Option<Rush>,
    is_closed: bool,
}

/// Urgent keys that arrive one after another, as when someone revokes everything. Other work waits
/// for its end, since both would share the API server.
#[derive(Clone, Copy)]
struct Rush {
    began_at: Instant,
    last_at: Instant,
    count: u32,
}

impl Rush {
    const LEAST_COUNT: u32 = 8;
    const LONGEST_PAUSE: Duration = Duration::from_millis(500);
    /// So that no stream of requests lets tokens expire.
    const LONGEST_HOLD: Duration = Duration::from_secs(120);

    fn joined(rush: Option<Self>, now: Instant) -> Self {
        match rush.filter(|rush| now < rush.last_at + Self::LONGEST_PAUSE) {
            Some(rush) => Self { last_at: now, count: rush.count.saturating_add(1), ..rush },
            None => Self { began_at: now, last_at: now, count: 1 },
        }
    }

    fn holds_until(self, now: Instant) -> Option<Instant> {
        let end = (self.last_at + Self::LONGEST_PAUSE).min(self.began_at + Self::LONGEST_HOLD);
        (self.count >= Self::LEAST_COUNT && now < end).then_some(end)
    }
}

#[derive(Clone, Copy)]
enum Place {
    Ready(Priority, Instant),
    Sleeping(Instant, Priority),
    /// With a worker, and perhaps woken again meanwhile.
    Taken(Option<Priority>),
}

impl<K> Default for Queue<K> {
    fn default() -> Self {
        let state = State {
            places: HashMap::new(),
            ready: BTreeSet::new(),
            timers: BTreeSet::new(),
            rush: None,
            is_closed: false,
        };
        Self { state: Mutex::new(state), changed: Notify::new() }
    }
}

impl<K: Clone + Hash + Ord> Queue<K> {
    pub fn wake(&self, key: &K, priority: Priority) {
        let mut state = self.state();
        if priority == Priority::Urgent {
            state.rush = Some(Rush::joined(state.rush, Instant::now()));
        }
        state.wake(key, priority);
        self.changed.notify_one();
    }

    /// The most urgent key, once there is one, or nothing once the queue is closed. The caller must
    /// give it back by [`Self::release`].
    pub async fn take(&self) -> Option<K> {
        loop {
            let mut changed = pin!(self.changed.notified());
            changed.as_mut().enable();
            let next_timer = {
                let mut state = self.state();
                if state.is_closed {
                    return None;
                }
                let now = Instant::now();
                if let Some(key) = state.take(now) {
                    // Another worker takes over the next key, or the watch on the timers.
                    self.changed.notify_one();
                    return Some(key);
                }
                state.held_until(now).into_iter().chain(state.timers.first().map(|(at, _)| *at)).min()
            };
            match next_timer {
                Some(at) => _ = tokio::time::timeout_at(at, changed).await,
                None => changed.await,
            }
        }
    }

    /// Without a `next` time, the key is forgotten unless it was woken meanwhile.
    pub fn release(&self, key: &K, next: Option<(Instant, Priority)>) {
        let mut state = self.state();
        match (state.places.remove(key), next) {
            (Some(Place::Taken(Some(priority))), _) => state.wake(key, priority),
            (_, Some((at, priority))) => {
                state.timers.insert((at, key.clone()));
                state.places.insert(key.clone(), Place::Sleeping(at, priority));
            }
            (_, None) => {}
        }
        self.changed.notify_one();
    }

    /// Whether work that is not urgent should give way.
    pub fn is_rushed(&self) -> bool {
        let state = self.state();
        state.has_urgent_key() || state.held_until(Instant::now()).is_some()
    }

    /// Whether more than routine work waits for a worker.
    pub fn is_busy(&self) -> bool {
        self.is_rushed() || self.state().ready.first().is_some_and(|(first, ..)| *first < Priority::Routine)
    }

    pub fn close(&self) {
        self.state().is_closed = true;
        self.changed.notify_waiters();
    }

    fn state(&self) -> MutexGuard<'_, State<K>> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl<K: Clone + Hash + Ord> State<K> {
    fn wake(&mut self, key: &K, priority: Priority) {
        match self.places.get_mut(key) {
            Some(Place::Taken(again)) => {
                return *again = Some(again.map_or(priority, |again| again.min(priority)));
            }
            Some(Place::Ready(queued, _)) if *queued <= priority => return,
            Some(Place::Ready(queued, since)) => _ = self.ready.remove(&(*queued, *since, key.clone())),
            Some(Place::Sleeping(at, _)) => _ = self.timers.remove(&(*at, key.clone())),
            None => {}
        }
        let now = Instant::now();
        self.ready.insert((priority, now, key.clone()));
        self.places.insert(key.clone(), Place::Ready(priority, now));
    }

    fn has_urgent_key(&self) -> bool {
        self.ready.first().is_some_and(|(priority, ..)| *priority == Priority::Urgent)
    }

    fn held_until(&self, now: Instant) -> Option<Instant> {
        self.rush?.holds_until(now)
    }

    fn take(&mut self, now: Instant) -> Option<K> {
        while let Some((_, key)) = self.timers.first().filter(|(at, _)| *at <= now).cloned() {
            let Some(&Place::Sleeping(_, priority)) = self.places.get(&key) else { break };
            self.wake(&key, priority);
        }
        if self.held_until(now).is_some() && !self.has_urgent_key() {
            return None;
        }
        let (.., key) = self.ready.pop_first()?;
        self.places.insert(key.clone(), Place::Taken(None));
        Some(key)
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    #[tokio::test]
    async fn urgent_keys_come_first_and_each_key_once() {
        let queue = Queue::default();
        for (key, priority) in [
            (1, Priority::Routine),
            (2, Priority::Normal),
            (3, Priority::Routine),
            (3, Priority::Urgent),
            (2, Priority::Routine),
        ] {
            queue.wake(&key, priority);
        }
        let taken: Vec<_> = std::iter::from_fn(|| queue.take().now_or_never().flatten()).collect();
        assert_eq!(taken, [3, 2, 1]);
    }

    #[tokio::test]
    async fn a_key_woken_during_its_pass_waits_for_its_release() {
        let queue = Queue::default();
        queue.wake(&1, Priority::Normal);
        assert_eq!(queue.take().await, Some(1));
        queue.wake(&1, Priority::Urgent);
        assert_eq!(queue.take().now_or_never(), None);
        queue.release(&1, None);
        assert_eq!(queue.take().now_or_never(), Some(Some(1)));
    }

    #[tokio::test(start_paused = true)]
    async fn other_work_waits_out_a_rush_of_urgent_keys_but_not_one_of_them() {
        for (urgent_keys, wait) in [(1, Duration::ZERO), (Rush::LEAST_COUNT, Rush::LONGEST_PAUSE)] {
            let (queue, began_at) = (Queue::default(), Instant::now());
            queue.wake(&0, Priority::Normal);
            for key in 1..=urgent_keys {
                queue.wake(&key, Priority::Urgent);
                assert_eq!(queue.take().await, Some(key));
            }
            assert_eq!((queue.take().await, began_at.elapsed()), (Some(0), wait));
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_waiting_worker_gets_a_key_at_its_time() {
        let queue = Queue::default();
        let at = Instant::now() + Duration::from_secs(60);
        let (taken, ()) =
            tokio::join!(queue.take(), async { queue.release(&1, Some((at, Priority::Normal))) });
        assert_eq!((taken, Instant::now()), (Some(1), at));
        let (taken, ()) = tokio::join!(queue.take(), async { queue.close() });
        assert_eq!(taken, None);
    }
}
