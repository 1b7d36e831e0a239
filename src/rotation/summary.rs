//! The status, derived from the end of a pass. No text in it depends on the time of the pass, so a
//! rotation at rest gives the same status and is not written.

use super::{
    Observed, Problem, Reason, TargetView, Time, ledger::HISTORY_LENGTH, proof, targets::TargetState,
};
use crate::api::{
    Duration, RequestKind, RequestStatus, Requests, TargetStatus, TokenRotationStatus, names::shorten,
};

pub(super) const MAX_MESSAGE: usize = 8192;

pub fn summarize(observed: &Observed, now: Time) -> TokenRotationStatus {
    let (rotation, ledger) = (&observed.rotation, &observed.ledger);
    let problems = observed.problems();
    let request = |kind| observed.request_status(kind, &problems);
    let lifetime =
        ledger.current.as_ref().and_then(|current| current.lifetime().num_seconds().try_into().ok());
    TokenRotationStatus {
        observed_generation: Some(rotation.generation),
        conditions: observed.conditions(&problems, now),
        granted_lifetime: lifetime.map(Duration::from_secs),
        next_rotation_at: observed.next_rotation_at(),
        current: ledger.current.as_ref().map(|current| current.status(None)),
        previous: ledger.previous.as_ref().map(|previous| previous.issued.status(previous.grace_ends_at)),
        targets: match observed.intent() {
            Some(_) => observed.listed_targets().map(|target| observed.target_status(target)).collect(),
            None => rotation.status.targets.clone(),
        },
        requests: Requests {
            revoke: request(RequestKind::Revoke),
            rollback: request(RequestKind::Rollback),
            finalize: request(RequestKind::Finalize),
            rotate: request(RequestKind::Rotate),
        },
        history: ledger
            .retired
            .iter()
            .take(HISTORY_LENGTH)
            .map(|retired| proof::in_whole_seconds(&retired.record))
            .collect(),
    }
}

impl Observed {
    /// Everything that is wrong, the most basic first.
    pub(super) fn problems(&self) -> Vec<Problem> {
        let setbacks = self.memory.setbacks.keys().filter_map(|task| self.setback(task));
        let invalid = self.rotation.intent.clone().err();
        invalid
            .into_iter()
            .chain(self.standing_problems())
            .chain(setbacks.map(|setback| setback.problem.clone()))
            .collect()
    }

    /// What was found wrong by looking, as opposed to by trying.
    pub(super) fn standing_problems(&self) -> Vec<Problem> {
        let targets =
            self.listed_targets().filter(|_| !self.rotation.is_deleted).filter_map(|target| {
                match (target.standing(&self.rotation.owner), self.target_state(target)) {
                    (Err(problem), _) | (_, TargetState::PushFailed(problem)) => Some(problem),
                    _ => None,
                }
            });
        self.preflight_problem().into_iter().chain(self.storage_problems()).chain(targets).collect()
    }

    pub(super) fn preflight_problem(&self) -> Option<Problem> {
        self.preflight.as_ref()?.problem(self.key(), self.intent()?)
    }

    fn target_status(&self, target: &TargetView) -> TargetStatus {
        let revision = self.ledger.current.as_ref().map_or(0, |current| current.revision);
        let (state, message) = match self.target_state(target) {
            TargetState::Pending => ("Pending", None),
            TargetState::Failed(problem) | TargetState::PushFailed(problem) => {
                ("Failed", Some(problem.message))
            }
            TargetState::AwaitingPush => {
                ("AwaitingPush", Some(format!("its PushSecret has not pushed revision {revision}")))
            }
            TargetState::AwaitingAck => {
                let key = self.key();
                let command =
                    format!("tokenrotor ack -n {} {} --revision {revision}", key.namespace, key.name);
                (
                    "AwaitingAck",
                    Some(format!("its consumer has not confirmed revision {revision}: {command}")),
                )
            }
            TargetState::Delivered => ("Delivered", None),
        };
        TargetStatus {
            name: target.key.name.clone(),
            namespace: target.key.namespace.clone(),
            revision: self
                .ledger
                .in_use()
                .find(|issued| target.carries(issued))
                .map(|issued| issued.revision),
            state: state.to_owned(),
            message,
        }
    }

    fn request_status(&self, kind: RequestKind, problems: &[Problem]) -> Option<RequestStatus> {
        let mut request = self.ledger.request(kind)?.clone();
        if request.is_pending() {
            let has_both_slots_taken =
                self.ledger.in_use().filter(|issued| issued.marker.is_some()).count() == 2;
            let cause = problems
                .iter()
                .find(|problem| problem.reason == Reason::RevocationFailed)
                .or(problems.first());
            request.message = match cause {
                _ if kind == RequestKind::Rotate && has_both_slots_taken => {
                    format!("a new token is due, {}", self.wait_for_slot())
                }
                Some(problem) => shorten(&problem.message, MAX_MESSAGE),
                None => "in progress".to_owned(),
            };
        }
        Some(request)
    }
}
