//! The waits after failures. Each task backs off by itself, so that one broken target delays nothing else.

use std::collections::BTreeMap;

use chrono::TimeDelta;

use crate::{
    api::{Slot, names::ObjectKey},
    rotation::problem::Problem,
    time::Time,
};

#[derive(Clone, Debug, Eq, Hash, Ord, PartialEq, PartialOrd)]
pub enum Task {
    Revoke(Slot),
    Ledger,
    Finalizer,
    Preflight,
    Issue,
    Seal,
    AskRight,
    Target(ObjectKey),
    Nudge(ObjectKey),
    Probe(i64),
    /// In this namespace.
    Pods(String),
}

#[derive(Clone, Debug, Eq, Hash, PartialEq)]
pub struct Backoff {
    pub problem: Problem,
    /// The server said no, so the write did not land.
    pub is_refusal: bool,
    pub retry_at: Time,
    failures: u32,
    /// A target's version after the failure.
    version: Option<String>,
}

#[derive(Clone, Debug, Default, Eq, Hash, PartialEq)]
pub struct Backoffs {
    tasks: BTreeMap<Task, Backoff>,
    /// The start of the reconcile. Waits are judged as of then, so that it tries each task once and ends.
    as_of: Time,
    /// The remote cluster cannot be used, so no task that calls it is tried.
    is_cut_off: bool,
}

impl Task {
    pub fn calls_the_issuer(&self) -> bool {
        matches!(
            self,
            Self::Revoke(_) | Self::Preflight | Self::Issue | Self::Seal | Self::AskRight | Self::Probe(_)
        )
    }
}

impl Backoffs {
    pub(super) fn begin(&mut self, is_cut_off: bool, now: Time) {
        // A failure from before the outage says nothing of the cluster that comes back.
        self.forget(|task| is_cut_off && task.calls_the_issuer());
        (self.is_cut_off, self.as_of) = (is_cut_off, now);
    }

    pub fn allow(&self, task: &Task) -> bool {
        self.get(task).is_none() && !(self.is_cut_off && task.calls_the_issuer())
    }

    pub fn get(&self, task: &Task) -> Option<&Backoff> {
        self.tasks.get(task).filter(|backoff| backoff.retry_at > self.as_of)
    }

    /// The tasks that are backing off, the most basic first.
    pub fn iter(&self) -> impl Iterator<Item = (&Task, &Backoff)> {
        self.tasks.iter().filter(|(_, backoff)| backoff.retry_at > self.as_of)
    }

    pub fn succeeded(&mut self, task: &Task) {
        self.tasks.remove(task);
    }

    /// `version` is that of a target, and `remaining_life` that of the current token.
    pub fn failed(
        &mut self,
        task: Task,
        problem: Problem,
        is_refusal: bool,
        version: Option<String>,
        remaining_life: Option<TimeDelta>,
        now: Time,
    ) {
        let failures = self.tasks.get(&task).map_or(0, |backoff| backoff.failures).saturating_add(1);
        let retry_at = now + wait(failures, remaining_life);
        self.tasks.insert(task, Backoff { problem, is_refusal, retry_at, failures, version });
    }

    /// If someone else has changed a target since it failed, it is worth another try at once.
    pub(super) fn see_target(&mut self, key: &ObjectKey, version: Option<String>) {
        if let Some(backoff) =
            self.tasks.get_mut(&Task::Target(key.clone())).filter(|backoff| backoff.version != version)
        {
            backoff.retry_at = self.as_of;
        }
    }

    pub(super) fn forget(&mut self, is_chosen: impl Fn(&Task) -> bool) {
        self.tasks.retain(|task, _| !is_chosen(task));
    }

    /// A task whose wait was over and that did not fail again starts afresh.
    pub(super) fn forget_ended(&mut self) {
        self.tasks.retain(|_, backoff| backoff.retry_at > self.as_of);
    }

    pub(super) fn clock_jumped(&mut self, jump: TimeDelta) {
        self.tasks.values_mut().for_each(|backoff| backoff.retry_at += jump);
    }
}

/// The wait after this many failures in a row: it doubles from 1 s to 5 min, but leaves the current
/// token ten more tries before it expires.
fn wait(failures: u32, remaining_life: Option<TimeDelta>) -> TimeDelta {
    let longest = remaining_life.map_or(300, |life| (life.num_seconds() / 10).clamp(10, 300));
    TimeDelta::seconds((1_i64 << failures.saturating_sub(1).min(9)).min(longest))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_wait_doubles_to_five_minutes_and_shrinks_near_the_expiry() {
        let seconds =
            |failures, life: Option<i64>| wait(failures, life.map(TimeDelta::seconds)).num_seconds();
        assert_eq!(
            [1, 2, 3, 9, 10, u32::MAX].map(|failures| seconds(failures, None)),
            [1, 2, 4, 256, 300, 300]
        );
        assert_eq!([86_400, 600, 30, -5].map(|life| seconds(10, Some(life))), [300, 60, 10, 10]);
    }
}
