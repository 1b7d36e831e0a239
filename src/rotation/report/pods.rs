//! What is said of Pods that have not followed their target to a new token.

use chrono::TimeDelta;

use crate::{
    api::names::ObjectKey,
    rotation::{
        checks::pods::Holding,
        problem::{Warning, WarningReason},
        schedule::end_of_previous,
        state::{OldWorkload, PodGate, PodWait, RestartState, Targets},
    },
    text::some_of,
    time::{Time, stamp},
    workload::{Obstacle, how_to_consent},
};

/// Only a Deployment says by itself that its rollout has failed, by default after 10 minutes.
const OVERDUE_AFTER: TimeDelta = TimeDelta::minutes(15);

/// The message of a target in the state `AwaitingPods`.
pub fn awaited(wait: &PodWait, revision: i64) -> String {
    let describe = |it: &OldWorkload| match it.restart {
        RestartState::Begun { .. } => format!("{} (restarting)", it.name),
        RestartState::Due { .. } | RestartState::Deferred { .. } => format!("{} (to be restarted)", it.name),
        RestartState::Unread => format!("{} (not read yet)", it.name),
        _ => it.name.to_string(),
    };
    match wait.listed_at {
        Some(_) => format!(
            "Pods from before revision {revision} are left in {}",
            some_of(wait.awaited().map(describe))
        ),
        None => "the Pods of its namespace have not been listed yet".to_owned(),
    }
}

pub fn not_checked(target: &ObjectKey) -> Warning {
    let cause = format!(
        "the operator may not list Pods in {}, so it neither waits for those that use Secret {target} nor restarts them",
        target.namespace
    );
    Warning::new(WarningReason::PodsNotChecked, cause).with_hint(
        "apply what `tokenrotor rbac` prints for the rotation, or set awaitPods: false on the target",
    )
}

/// For the condition `Warning`, the worst first.
pub(super) fn warnings(targets: Targets<'_>, now: Time) -> Vec<Warning> {
    let waits = || targets.pod_waits().map(|(target, wait)| (&target.key, target.awaits_pods(), wait));
    let stuck = waits().flat_map(|(key, _, wait)| {
        wait.workloads.iter().filter_map(move |it| stuck(targets, key, it, now)).take(5)
    });
    let unrestarted = waits()
        .filter(|(_, awaits, _)| *awaits)
        .filter_map(|(key, _, wait)| need_restart(targets, key, wait));
    stuck.chain(unrestarted).collect()
}

/// Once the previous token is gone, the harm is done or was avoided.
pub(super) fn not_checked_in_grace(targets: Targets<'_>) -> impl Iterator<Item = Warning> {
    let in_grace =
        targets.listed().filter(move |target| target.awaits_pods() && targets.ledger.previous.is_some());
    in_grace
        .filter(move |target| targets.pod_gate(target) == Some(&PodGate::Unchecked))
        .map(|target| not_checked(&target.key))
}

fn need_restart(targets: Targets<'_>, target: &ObjectKey, wait: &PodWait) -> Option<Warning> {
    let left: Vec<_> =
        wait.awaited().filter(|it| !it.is_to_be_restarted() && it.holding >= Holding::Outdated).collect();
    let is_kept = left.iter().map(|it| it.holding).max()? == Holding::Previous;
    let cause = format!(
        "containers of {} still have what Secret {target} held when they started{}",
        some_of(left.iter().map(|it| &it.name)),
        fate(targets).filter(|_| is_kept).unwrap_or_else(|| ", which may not work any more".to_owned()),
    );
    let can_consent = left.iter().filter(|it| it.restart == RestartState::NoConsent).map(|it| &it.name);
    let hint = match how_to_consent(&target.namespace, can_consent) {
        Some(command) => format!("restart them, or have the operator do so at each rotation: {command}"),
        None if left.iter().any(|it| it.restart == RestartState::Unreadable) => {
            "restart them; the operator may not read their workloads, and needs what `tokenrotor rbac` prints to restart them".to_owned()
        }
        None => "restart them, or let them end".to_owned(),
    };
    Some(Warning::new(WarningReason::PodsNeedRestart, cause).with_hint(hint))
}

fn stuck(targets: Targets<'_>, target: &ObjectKey, workload: &OldWorkload, now: Time) -> Option<Warning> {
    let (cause, hint) = match &workload.restart {
        RestartState::Failed(cause) => (cause.as_str(), "restart it yourself if this lasts"),
        RestartState::Begun { obstacle: Some(obstacle), .. } => match obstacle {
            Obstacle::Paused => ("it is paused", "resume it"),
            Obstacle::OnDelete => ("its update strategy is OnDelete", "delete its old Pods"),
            Obstacle::Partitioned => ("its rolling update has a partition", "lower the partition to 0"),
            Obstacle::DeadlineExceeded => {
                ("its rollout has exceeded its progress deadline", "see why its new Pods are not ready")
            }
        },
        RestartState::Begun { at, .. } if *at + OVERDUE_AFTER <= now => {
            ("its rollout has not ended within 15 minutes", "see why its old Pods are not gone")
        }
        _ => return None,
    };
    let fate = fate(targets).unwrap_or_default();
    let cause =
        format!("{} has Pods from before Secret {target} changed, since {cause}{fate}", workload.name);
    Some(Warning::new(WarningReason::RolloutStuck, cause).with_hint(hint))
}

/// What becomes of the previous token, if there is one.
fn fate(Targets { ledger, .. }: Targets<'_>) -> Option<String> {
    let previous = ledger.previous.as_ref()?;
    let end = end_of_previous(previous, ledger.current.as_ref());
    Some(format!("; revision {} works until {} at the latest", previous.issued.revision, stamp(end)))
}
