//! Whether this replica leads, and whether it could do the work.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use parking_lot::{Mutex, MutexGuard};
use tokio::time::Instant;

use super::store::Scope;
use crate::fault::Fault;

/// A leader that has failed for this long to follow any of its rotations lets another replica try.
const GIVE_UP_AFTER: Duration = Duration::from_secs(20);

#[derive(Clone, Copy, Eq, PartialEq)]
pub enum Leadership {
    /// It has not reached the Lease, so it could not take over.
    Undecided,
    Standby,
    /// It holds the Lease, or there is no election.
    Leader,
}

pub struct Health(Mutex<State>);

struct State {
    leadership: Leadership,
    renewal_fault: Option<String>,
    views: BTreeMap<Scope, View>,
}

/// The state of the watch on one scope's rotations. A standby only tests that it could open that watch.
struct View {
    has_watched: bool,
    /// When they were last known to be up to date, or else when the process began.
    current_at: Instant,
    failure: Option<Failure>,
}

struct Failure {
    cause: String,
    since: Instant,
    last_at: Instant,
}

impl Health {
    pub fn new(scopes: BTreeSet<Scope>) -> Self {
        let view = || View { has_watched: false, current_at: Instant::now(), failure: None };
        let views = scopes.into_iter().map(|scope| (scope, view())).collect();
        Self(Mutex::new(State { leadership: Leadership::Undecided, renewal_fault: None, views }))
    }

    pub fn set_leadership(&self, leadership: Leadership) {
        let mut state = self.state();
        state.leadership = leadership;
        if leadership == Leadership::Leader {
            state.views.values_mut().for_each(|view| (view.has_watched, view.failure) = (false, None));
        }
    }

    pub fn set_renewal_fault(&self, fault: Option<&Fault>) {
        self.state().renewal_fault = fault.map(ToString::to_string);
    }

    /// A list makes the view current. A failure stays recorded until a watch works too.
    pub fn listed(&self, scope: &Scope) {
        self.update(scope, |view, now| {
            view.current_at = now;
            view.failure.iter_mut().for_each(|failure| failure.since = now);
        });
    }

    pub fn watching(&self, scope: &Scope) {
        self.update(scope, |view, now| *view = View { has_watched: true, current_at: now, failure: None });
    }

    /// Returns whether the cause is news.
    pub fn failed(&self, scope: &Scope, cause: &str) -> bool {
        let mut is_news = true;
        self.update(scope, |view, now| {
            is_news = view.failure.as_ref().is_none_or(|failure| failure.cause != cause);
            let since = view.failure.as_ref().map_or(now, |failure| failure.since);
            view.failure = Some(Failure { cause: cause.to_owned(), since, last_at: now });
        });
        is_news
    }

    pub fn is_leader(&self) -> bool {
        self.state().leadership == Leadership::Leader
    }

    /// One namespace that can be served is enough: a team that takes the operator's rights away in its
    /// own must not stop the others.
    pub fn can_work(&self) -> bool {
        self.state().views.values().any(|view| view.has_watched && view.failure.is_none())
    }

    /// Why no namespace could be served for a long time.
    pub fn lasting_failure(&self) -> Option<String> {
        let state = self.state();
        let is_lasting = |failure: &Failure| failure.last_at.duration_since(failure.since) >= GIVE_UP_AFTER;
        let all_fail = state.views.values().all(|view| view.failure.as_ref().is_some_and(is_lasting));
        state.views.iter().find_map(|(scope, view)| view.trouble(scope)).filter(|_| all_fail)
    }

    /// Of the scope that is furthest behind.
    pub fn staleness(&self) -> Duration {
        self.state().views.values().map(|view| view.current_at.elapsed()).max().unwrap_or_default()
    }

    /// What it does, or why it is not ready.
    pub fn readiness(&self) -> Result<&'static str, String> {
        let state = self.state();
        let is_leader = match state.leadership {
            Leadership::Undecided => return Err("cannot read or claim the Lease".to_owned()),
            leadership => leadership == Leadership::Leader,
        };
        if let Some(fault) = &state.renewal_fault {
            return Err(format!("cannot renew the Lease: {fault}"));
        }
        for (scope, view) in &state.views {
            if !view.has_watched && (is_leader || view.failure.is_none()) {
                return Err(format!("has not listed {}", rotations_of(scope)));
            }
            view.trouble(scope).map_or(Ok(()), Err)?;
        }
        // A rollout waits for the new replica to be ready before it stops the leader.
        Ok(if is_leader { "leading" } else { "standing by" })
    }

    fn update(&self, scope: &Scope, change: impl FnOnce(&mut View, Instant)) {
        if let Some(view) = self.state().views.get_mut(scope) {
            change(view, Instant::now());
        }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock()
    }
}

impl View {
    fn trouble(&self, scope: &Scope) -> Option<String> {
        Some(format!("cannot watch {}: {}", rotations_of(scope), self.failure.as_ref()?.cause))
    }
}

fn rotations_of(scope: &Scope) -> String {
    scope.as_ref().map_or("the rotations".to_owned(), |namespace| format!("the rotations in {namespace}"))
}

#[cfg(test)]
mod tests {
    use tokio::time::advance;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn one_failing_namespace_ends_readiness_but_only_all_of_them_end_the_leadership() {
        let [ci, shop] = ["ci", "shop"].map(|name| Some(name.to_owned()));
        let health = Health::new([ci.clone(), shop.clone()].into());
        health.set_leadership(Leadership::Leader);
        [&ci, &shop].into_iter().for_each(|scope| health.watching(scope));
        assert_eq!(health.readiness(), Ok("leading"));

        for scope in [&ci, &shop] {
            assert!(health.failed(scope, "forbidden"));
            assert_eq!(health.lasting_failure(), None);
            advance(GIVE_UP_AFTER).await;
            assert!(!health.failed(scope, "forbidden"));
        }
        let cause = "cannot watch the rotations in ci: forbidden".to_owned();
        assert_eq!((health.lasting_failure(), health.readiness()), (Some(cause.clone()), Err(cause)));
        assert_eq!((health.can_work(), health.staleness()), (false, GIVE_UP_AFTER * 2));

        health.watching(&shop);
        assert_eq!((health.can_work(), health.lasting_failure()), (true, None));
    }
}
