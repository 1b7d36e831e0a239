//! The status, derived from the end of a reconcile. No text in it depends on the time of that reconcile,
//! so a rotation at rest gives the same status and is not written.

use super::{MAX_MESSAGE, conditions, in_whole_seconds, pods};
use crate::{
    api::{
        Duration, RequestKind, RequestStatus, Requests, TargetState, TargetStatus, TokenRotationStatus,
        TokenStatus, names::shorten,
    },
    rotation::{
        ledger::{HISTORY_LENGTH, Ledger},
        problem::{Problem, Reason},
        schedule,
        spec::{Act, Rotation},
        state::{State, TargetProgress, TargetView, Targets, problems},
    },
    time::Time,
};

pub fn status(state: &State, now: Time) -> TokenRotationStatus {
    let (State { rotation, ledger, .. }, targets) = (state, state.targets());
    let problems = problems::all(state);
    let request = |kind| request_status(kind, rotation, ledger, &problems);
    TokenRotationStatus {
        observed_generation: Some(rotation.generation),
        conditions: conditions::all(state, &problems, now),
        cluster_id: ledger.cluster_id().cloned(),
        // Commands spare the hub's credential by this, so it stays while nothing tells otherwise.
        feeds_hub: rotation.renews_credential()
            || (rotation.is_issuer_unavailable() && rotation.status.feeds_hub),
        granted_lifetime: ledger
            .current
            .as_ref()
            .map(|current| Duration::saturating_from(current.lifetime())),
        next_rotation_at: schedule::next_rotation_at(rotation, ledger, now),
        ends_at: rotation.ends_at(),
        granted_by: state.signature(Act::Grant),
        suspended_by: state.signature(Act::Suspend),
        current: ledger.current.as_ref().map(|current| current.status(None)),
        previous: ledger.previous.as_ref().map(|previous| TokenStatus {
            cause: Some(previous.cause.clone()),
            ..previous.issued.status(previous.grace_ends_at)
        }),
        targets: match rotation.spec {
            _ if state.has_ended && !ledger.has_tokens_in_use() => Vec::new(),
            Ok(_) => targets.listed().map(|target| target_status(target, targets)).collect(),
            Err(_) => rotation.status.targets.clone(),
        },
        requests: Requests {
            revoke: request(RequestKind::Revoke),
            rollback: request(RequestKind::Rollback),
            finalize: request(RequestKind::Finalize),
            rotate: request(RequestKind::Rotate),
            extend: request(RequestKind::Extend),
            inspect: request(RequestKind::Inspect).map(Box::new),
        },
        history: ledger.history().take(HISTORY_LENGTH).map(in_whole_seconds).collect(),
    }
}

fn target_status(target: &TargetView, targets: Targets<'_>) -> TargetStatus {
    let ledger = targets.ledger;
    let revision = ledger.current.as_ref().map_or(0, |current| current.revision);
    let (state, message) = match targets.state(target) {
        TargetProgress::Pending => (TargetState::Pending, None),
        TargetProgress::Failed(problem) | TargetProgress::NotPassedOn(problem) => {
            (TargetState::Failed, Some(problem.to_string()))
        }
        TargetProgress::AwaitingPods => {
            let pods = targets.awaited_pods(target).map(|wait| pods::awaited(wait, revision));
            let other = match targets.confirmation(target) {
                TargetProgress::Awaiting(awaited) => {
                    Some(awaited.describe(targets.rotation.key(), revision).1)
                }
                _ => None,
            };
            (TargetState::AwaitingPods, Some(Vec::from_iter(pods.into_iter().chain(other)).join("; ")))
        }
        TargetProgress::Awaiting(awaited) => {
            let (state, message) = awaited.describe(targets.rotation.key(), revision);
            (state, Some(message))
        }
        TargetProgress::Delivered => (TargetState::Delivered, None),
    };
    TargetStatus {
        name: target.key.name.clone(),
        namespace: target.key.namespace.clone(),
        revision: ledger.in_use().find(|issued| target.carries(issued)).map(|issued| issued.revision),
        state,
        message,
    }
}

/// The message of a pending request says what holds it up.
fn request_status(
    kind: RequestKind,
    rotation: &Rotation,
    ledger: &Ledger,
    problems: &[Problem],
) -> Option<RequestStatus> {
    let mut request = ledger.published_request(kind)?;
    if rotation.is_remote() {
        request.cluster_id = Some(ledger.cluster_id().map_or("unknown", String::as_str).to_owned());
    }
    if request.is_pending() {
        let has_both_slots_taken = ledger.in_use().filter(|issued| issued.marker.is_some()).count() == 2;
        let cause =
            problems.iter().find(|problem| problem.reason == Reason::RevocationFailed).or(problems.first());
        request.message = match cause {
            _ if kind == RequestKind::Rotate && has_both_slots_taken => {
                format!("a new token is due, {}", conditions::wait_for_slot(rotation, ledger))
            }
            Some(problem) => shorten(&problem.to_string(), MAX_MESSAGE),
            None => "in progress".to_owned(),
        };
    }
    Some(request)
}
