//! Getting a new token into the Pods of a target: list them, read their workloads, and restart those that consent.

use std::collections::BTreeMap;

use chrono::{SubsecRound, TimeDelta};

use crate::{
    api::{Cause, names::ObjectKey},
    delivery::target::token_keys,
    fault::Fault,
    rotation::{
        checks::pods::{self, CLOCK_TOLERANCE, Holding, Issues, PodList},
        ledger::Ledger,
        report, schedule,
        state::{OldWorkload, PodGate, PodWait, RestartState, Restarted, State, Task},
        step::{PodReply, PodStep, Step},
    },
    time::Time,
    workload::{Restart, Rollout, WorkloadName},
};

/// The least time between two restarts of a workload, so that rotations with other schedules share a rollout.
const RESTART_INTERVAL: TimeDelta = TimeDelta::minutes(10);
/// A workload with several Secrets is restarted once none of them has got a token for this long, so that targets
/// that rotate together cause one rollout.
const QUIET_FOR: TimeDelta = TimeDelta::seconds(2);
const LONGEST_WAIT_FOR_QUIET: TimeDelta = TimeDelta::seconds(30);
/// For one reconcile, so that a target of very many workloads takes turns with other rotations.
const MAX_WORKLOAD_CALLS: u32 = 32;
/// How soon a rotation comes back for a list that is under way, or after a conflict.
const SOON: TimeDelta = TimeDelta::seconds(1);

pub fn next(state: &State, now: Time) -> Option<Step> {
    let (State { rotation, ledger, runtime, .. }, targets) = (state, state.targets());
    let revision = ledger.current.as_ref().filter(|_| state.workload_calls < MAX_WORKLOAD_CALLS)?.revision;
    let waits: Vec<(&ObjectKey, &PodWait)> =
        targets.pod_waits().map(|(target, wait)| (&target.key, wait)).collect();
    let workloads = || waits.iter().flat_map(|(key, wait)| wait.workloads.iter().map(move |it| (key, it)));
    let restart = workloads().find_map(|(target, it)| match &it.restart {
        RestartState::Due { version } => Some(PodStep::Restart {
            namespace: target.namespace.clone(),
            workload: it.name.clone(),
            version: version.clone(),
            restart: Restart { at: now.trunc_subsecs(3), rotation: rotation.key().clone(), revision },
        }),
        _ => None,
    });
    let read = || {
        let (target, it) = workloads().find(|(_, it)| it.is_to_be_read)?;
        Some(PodStep::Read { namespace: target.namespace.clone(), workload: it.name.clone() })
    };
    let list = || {
        let is_due = |(key, wait): &&(&ObjectKey, &PodWait)| {
            wait.next_list_at.is_none_or(|at| at <= state.started_at)
                && runtime.backoffs.allow(&Task::Pods(key.namespace.clone()))
        };
        let namespace = &waits.iter().find(is_due)?.0.namespace;
        let there = || waits.iter().filter(|(key, _)| key.namespace == *namespace);
        Some(PodStep::List {
            namespace: namespace.clone(),
            secrets: there().map(|(key, wait)| (key.name.clone(), wait.write.at)).collect(),
            not_before: there().map(|(_, wait)| wait.wants_a_list_from()).max()?,
            is_urgent: rotation.is_urgent(),
        })
    };
    restart.or_else(read).or_else(list).map(Step::Pods)
}

/// Takes in a reply. A failed list changes nothing here: it backs off like any other step.
pub fn apply(state: &mut State, step: &PodStep, result: Result<PodReply, &Fault>, now: Time) {
    match (step, result) {
        (PodStep::List { namespace, secrets, .. }, Ok(PodReply::Listed(list))) => {
            listed(state, namespace, secrets, &list, now)
        }
        (PodStep::List { .. }, _) | (_, Ok(PodReply::Listed(_))) => {}
        (PodStep::Read { namespace, workload }, Ok(PodReply::Read { rollout, last_delivery_at })) => {
            let ledger = state.ledger.clone();
            update(state, namespace, workload, |target, wait, known| match &rollout {
                Some(rollout) => decide(&ledger, target, wait, known, rollout, last_delivery_at, now),
                None => RestartState::NoConsent,
            });
        }
        (PodStep::Restart { namespace, workload, restart, .. }, Ok(PodReply::Read { rollout, .. })) => {
            let obstacle = rollout.and_then(|rollout| rollout.obstacle);
            state.restarts.push(Restarted {
                workload: format!("{workload} in {namespace}"),
                revision: restart.revision,
            });
            update(state, namespace, workload, |_, _, _| RestartState::Begun { at: restart.at, obstacle });
        }
        (
            PodStep::Read { namespace, workload } | PodStep::Restart { namespace, workload, .. },
            Err(fault),
        ) => {
            update(state, namespace, workload, |_, _, known| match known {
                RestartState::Due { .. } if fault.is_conflict() => {
                    RestartState::Deferred { until: now + SOON }
                }
                RestartState::Due { .. } => RestartState::Failed(step.explain(fault)),
                RestartState::Unread if fault.is_forbidden() => RestartState::Unreadable,
                _ => known.clone(),
            });
        }
    }
    close_finished(state);
}

fn listed(state: &mut State, namespace: &str, secrets: &BTreeMap<String, Time>, list: &PodList, now: Time) {
    let State { target_views, ledger, runtime, warnings, .. } = state;
    for (key, gate) in runtime
        .pods
        .gates_mut()
        .filter(|(key, _)| key.namespace == namespace && secrets.contains_key(&key.name))
    {
        let (PodGate::Open(wait), Some(target)) = (&mut *gate, target_views.iter().find(|it| it.key == *key))
        else {
            continue;
        };
        match list {
            PodList::Pending => wait.next_list_at = Some(now + SOON),
            PodList::Forbidden => {
                warnings.extend(target.awaits_pods().then(|| report::pods::not_checked(key)));
                *gate = PodGate::Unchecked;
            }
            PodList::Found { began_at, pods } => {
                let token_keys = target.secret().map(token_keys).unwrap_or_default();
                let known = pods::Target { name: &key.name, token_keys, issues: issues(ledger) };
                let old = wait.write.old_workloads(&known, pods, *began_at);
                wait.workloads =
                    old.into_iter().map(|(name, holding)| carried_over(wait, name, holding)).collect();
                (wait.listed_at, wait.next_list_at) =
                    (Some(*began_at), Some(now + schedule::poll_pause(wait.write.at, now)));
            }
        }
    }
}

fn issues(ledger: &Ledger) -> Issues {
    let previous = ledger.previous.as_ref().map(|previous| previous.issued.issued_at);
    Issues {
        current: ledger.current.as_ref().map_or(Time::MAX_UTC, |current| current.issued_at),
        replaced: previous.or(ledger.history().next().map(|record| record.issued_at)),
    }
}

/// What was known of a workload stands until it has been read again, so that the status does not flicker.
fn carried_over(wait: &PodWait, name: WorkloadName, holding: Holding) -> OldWorkload {
    let is_to_be_read = name.restartable_kind().is_some();
    let known = wait.workloads.iter().find(|known| known.name == name).map(|known| known.restart.clone());
    let restart = known.unwrap_or(if is_to_be_read { RestartState::Unread } else { RestartState::NoConsent });
    OldWorkload { name, holding, restart, is_to_be_read }
}

/// Sets the state of a workload for each target that it uses.
fn update(
    state: &mut State,
    namespace: &str,
    name: &WorkloadName,
    next: impl Fn(&ObjectKey, &PodWait, &RestartState) -> RestartState,
) {
    state.workload_calls += 1;
    for (target, wait) in state.runtime.pods.open_mut().filter(|(key, _)| key.namespace == namespace) {
        let Some(index) = wait.workloads.iter().position(|it| it.name == *name) else { continue };
        let restart = next(target, wait, &wait.workloads[index].restart);
        if let RestartState::Deferred { until } = restart {
            wait.next_list_at = wait.next_list_at.map(|at| at.min(until));
        }
        (wait.workloads[index].restart, wait.workloads[index].is_to_be_read) = (restart, false);
    }
}

fn decide(
    ledger: &Ledger,
    target: &ObjectKey,
    PodWait { write, is_for_an_address, .. }: &PodWait,
    known: &RestartState,
    rollout: &Rollout,
    last_delivery_at: Option<Time>,
    now: Time,
) -> RestartState {
    let begun = |at| RestartState::Begun { at, obstacle: rollout.obstacle };
    let last_restart = rollout.restarted_at.filter(|at| *at <= now + CLOCK_TOLERANCE);
    if !rollout.consents {
        return RestartState::NoConsent;
    }
    if let Some(at) = last_restart.filter(|at| write.at <= *at) {
        return begun(at);
    }
    // Someone has taken the annotation off again, as `kubectl rollout undo` does. Do not fight them.
    if let RestartState::Begun { at, .. } = known {
        return begun(*at);
    }
    // Its own rollout is taking it off this target.
    if !rollout.secrets.contains(&target.name) {
        return begun(write.at);
    }
    let mut until = now;
    if rollout.secrets.len() > 1 {
        let quiet_at = last_delivery_at.map_or(write.at, |at| at.max(write.at)) + QUIET_FOR;
        until = until.max(quiet_at.min(write.at + LONGEST_WAIT_FOR_QUIET));
    }
    if !is_for_an_address && let Some((last, latest)) = last_restart.zip(latest_restart(ledger, write.at)) {
        until = until.max(latest.min(last + RESTART_INTERVAL));
    }
    if now < until {
        RestartState::Deferred { until }
    } else {
        RestartState::Due { version: rollout.version.clone() }
    }
}

/// Until when a restart can be put off: it keeps half of the previous token's time for its rollout. Nothing if a
/// person asked for the new token, or if the Pods' token may not work any more.
fn latest_restart(ledger: &Ledger, written_at: Time) -> Option<Time> {
    let previous = ledger.previous.as_ref()?;
    let end = schedule::end_of_previous(previous, ledger.current.as_ref());
    let can_wait = matches!(previous.cause, Cause::Scheduled | Cause::SpecChanged | Cause::Recovered);
    can_wait.then(|| written_at + (end - written_at) / 2)
}

fn close_finished(State { runtime, target_views, .. }: &mut State) {
    for (key, gate) in runtime.pods.gates_mut() {
        let awaits_pods = target_views.iter().any(|target| target.key == *key && target.awaits_pods());
        if matches!(gate, PodGate::Open(wait) if wait.is_over(awaits_pods)) {
            *gate = PodGate::Closed;
        }
    }
}
