//! Lists a namespace's Pods once for all the rotations that ask. No Pod is watched.
//!
//! Each namespace that is asked about has a task, which makes one list at a time and ends when nobody asks any
//! more. It keeps only the Pods that use a Secret in question, and only until their rotations have had time
//! to fetch them. So no worker has to wait for a large or slow list.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use parking_lot::{Mutex, MutexGuard};
use tokio::{
    sync::watch,
    time::{Instant, sleep, timeout, timeout_at},
};

use super::{Cluster, Subject, watch::COLLECTED_PAGE_SIZE};
use crate::{fault::Fault, rbac::rights, rotation::checks::pods::PodList, time::Time, workload::Pod};

/// How long a list is kept for the rotations that did not wait for it. Some come back only after a minute.
const LIST_KEPT_FOR: Duration = Duration::from_secs(75);
const FAULT_KEPT_FOR: Duration = Duration::from_secs(2);
/// How long a Secret stays in question. It is longer than any rotation's pause between two lists.
const ASKED_FOR: Duration = Duration::from_secs(120);
/// Nobody waits longer for a list, nor at all in a namespace whose last list took longer.
const SLOW_LIST: Duration = Duration::from_secs(5);
/// How long the answer to a `revoke` may be held up.
const URGENT_WAIT: Duration = Duration::from_secs(1);

type Namespaces = BTreeMap<String, watch::Sender<Namespace>>;

#[derive(Clone, Default)]
pub(super) struct PodLists(Arc<Mutex<Namespaces>>);

/// Asks for the Pods that use these Secrets, from a list that began at `not_before` or later.
pub(super) struct Request {
    /// With the time at which each got its token.
    pub secrets: BTreeMap<String, Time>,
    pub not_before: Time,
    pub is_urgent: bool,
}

#[derive(Default)]
struct Namespace {
    secrets: BTreeMap<String, Asked>,
    /// A request waits for a list that has not begun.
    needs_a_list: bool,
    under_way: Option<(Scope, Instant)>,
    latest: Option<Listed>,
    last_fault: Option<Fault>,
    is_slow: bool,
}

struct Asked {
    delivered_at: Time,
    asked_at: Instant,
}

#[derive(Clone)]
struct Scope {
    began_at: Time,
    secrets: BTreeSet<String>,
}

struct Listed {
    scope: Scope,
    /// Nothing if the operator may not list Pods.
    pods: Result<Option<Vec<Pod>>, Fault>,
    kept_until: Instant,
}

impl PodLists {
    pub async fn get(&self, cluster: &Cluster, namespace: &str, request: Request) -> Result<PodList, Fault> {
        let (mut changes, deadline) = self.ask(cluster, namespace, &request);
        _ = timeout_at(deadline, changes.wait_for(|state| state.latest_for(&request).is_some())).await;
        let state = changes.borrow();
        let Some(Listed { scope, pods, .. }) = state.latest_for(&request) else {
            // A fault stands until a list succeeds, so that the rotation goes on backing off.
            return state.last_fault.clone().map_or(Ok(PodList::Pending), Err);
        };
        let is_asked_for = |pod: &&Pod| pod.uses.iter().any(|it| request.secrets.contains_key(&it.secret));
        Ok(match pods.as_ref().map_err(Fault::clone)? {
            Some(pods) => PodList::Found {
                began_at: scope.began_at,
                pods: pods.iter().filter(is_asked_for).cloned().collect(),
            },
            None => PodList::Forbidden,
        })
    }

    /// The latest time at which one of these Secrets got a token, as far as rotations have asked about them.
    pub fn last_delivery(&self, namespace: &str, secrets: &BTreeSet<String>) -> Option<Time> {
        let namespaces = self.namespaces();
        let state = namespaces.get(namespace)?.borrow();
        secrets.iter().filter_map(|name| Some(state.secrets.get(name)?.delivered_at)).max()
    }

    /// Returns until when to wait for the answer.
    fn ask(
        &self,
        cluster: &Cluster,
        namespace: &str,
        request: &Request,
    ) -> (watch::Receiver<Namespace>, Instant) {
        let mut namespaces = self.namespaces();
        let shared = namespaces.entry(namespace.to_owned()).or_insert_with(|| {
            let shared = watch::Sender::default();
            tokio::spawn(self.clone().serve(cluster.clone(), namespace.to_owned(), shared.clone()));
            shared
        });
        let now = Instant::now();
        let mut deadline = now;
        shared.send_modify(|state| {
            let asked = request
                .secrets
                .iter()
                .map(|(name, &delivered_at)| (name.clone(), Asked { delivered_at, asked_at: now }));
            state.secrets.extend(asked);
            let is_under_way = state.under_way.as_ref().is_some_and(|(scope, _)| scope.serves(request));
            state.needs_a_list |= !is_under_way && state.latest_for(request).is_none();
            if !state.is_slow {
                let waiting_since = state.under_way.as_ref().map_or(now, |(_, since)| *since);
                deadline = waiting_since + if request.is_urgent { URGENT_WAIT } else { SLOW_LIST };
            }
        });
        (shared.subscribe(), deadline)
    }

    async fn serve(self, cluster: Cluster, namespace: String, shared: watch::Sender<Namespace>) {
        let mut changes = shared.subscribe();
        loop {
            if timeout(LIST_KEPT_FOR, changes.wait_for(|state| state.needs_a_list)).await.is_ok() {
                // Boxed, since most of these tasks are idle.
                Box::pin(list(&cluster, &namespace, &shared)).await;
                continue;
            }
            let mut namespaces = self.namespaces();
            shared.send_modify(|state| {
                state.latest = None;
                state.forget_old_secrets();
            });
            if shared.borrow().secrets.is_empty() {
                namespaces.remove(&namespace);
                return;
            }
        }
    }

    fn namespaces(&self) -> MutexGuard<'_, Namespaces> {
        self.0.lock()
    }
}

async fn list(cluster: &Cluster, namespace: &str, shared: &watch::Sender<Namespace>) {
    let began = Instant::now();
    let mut scope = Scope { began_at: cluster.now(), secrets: BTreeSet::new() };
    shared.send_modify(|state| {
        state.forget_old_secrets();
        scope.secrets = state.secrets.keys().cloned().collect();
        (state.needs_a_list, state.under_way) = (false, Some((scope.clone(), began)));
    });
    let (mut pods, mut total) = (Vec::new(), 0_u32);
    let listed = cluster.list_pods(namespace, |mut pod| {
        total = total.saturating_add(1);
        pod.uses.retain(|it| scope.secrets.contains(&it.secret));
        pod.uses.shrink_to_fit();
        pods.extend((!pod.uses.is_empty()).then_some(pod));
    });
    let pods = match listed.await {
        Ok(()) => Ok(Some(pods)),
        // Going on without the list may cut a Pod off, and a gateway or a starting API server can send a 403 too.
        // So ask about the right, where that question is allowed.
        Err(fault) if fault.is_forbidden() => {
            match cluster.may(&Subject::Caller, &rights::to_list_pods(namespace)).await {
                Ok(Some(false) | None) => Ok(None),
                _ => Err(fault),
            }
        }
        Err(fault) => Err(fault),
    };
    let (took, is_large) = (began.elapsed(), total > COLLECTED_PAGE_SIZE);
    let kept_until = Instant::now() + if pods.is_ok() { LIST_KEPT_FOR } else { FAULT_KEPT_FOR };
    shared.send_modify(|state| {
        (state.under_way, state.is_slow) = (None, is_large || took > SLOW_LIST);
        state.last_fault = pods.as_ref().err().cloned();
        state.latest = Some(Listed { scope, pods, kept_until });
    });
    // So the API server spends at most half of the time on a large namespace.
    if is_large {
        sleep(took).await;
    }
}

impl Namespace {
    fn latest_for(&self, request: &Request) -> Option<&Listed> {
        self.latest
            .as_ref()
            .filter(|listed| Instant::now() < listed.kept_until && listed.scope.serves(request))
    }

    fn forget_old_secrets(&mut self) {
        self.secrets.retain(|_, asked| asked.asked_at.elapsed() < ASKED_FOR);
    }
}

impl Scope {
    fn serves(&self, request: &Request) -> bool {
        request.not_before <= self.began_at && request.secrets.keys().all(|name| self.secrets.contains(name))
    }
}
