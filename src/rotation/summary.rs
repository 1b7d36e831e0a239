//! The status, derived from the end of a pass. No text in it depends on the time of the pass, so a
//! rotation at rest gives the same status and is not written.

use chrono::SubsecRound;

use super::{
    Observed, Problem, Reason, TargetView, Time,
    ledger::{Check, HISTORY_LENGTH, Outgoing},
    memory::Task,
    notice::describe,
    proof, schedule, stamp,
    targets::TargetState,
};
use crate::api::{
    Cause, Condition,
    ConditionStatus::{self, False, True, Unknown},
    Duration, Outcome, RequestKind, RequestStatus, Requests, TargetStatus, TokenRotationStatus,
    names::shorten,
};

const MAX_MESSAGE: usize = 8192;

/// A condition without its type and times.
struct Finding(ConditionStatus, String, String);

fn finding(status: ConditionStatus, reason: impl ToString, message: impl Into<String>) -> Finding {
    Finding(status, reason.to_string(), message.into())
}

pub fn summarize(observed: &Observed, now: Time) -> TokenRotationStatus {
    let (rotation, ledger) = (&observed.rotation, &observed.ledger);
    let problems = observed.problems();
    let stalled = problems.iter().find(|problem| problem.reason.stalls());
    let delivered = observed.delivered();
    let findings = [
        (Condition::READY, Some(observed.ready(&problems, now))),
        (Condition::RECONCILING, observed.reconciling(&problems).filter(|_| stalled.is_none())),
        (Condition::STALLED, stalled.map(|problem| finding(True, problem.reason, &problem.message))),
        (Condition::PREFLIGHT_PASSED, observed.preflight_passed()),
        (Condition::VERIFIED, observed.verified()),
        (Condition::DELIVERED, delivered),
        (Condition::PREVIOUS_REVOKED, observed.previous_revoked(now)),
    ];
    let condition = |(kind, finding): (&str, Option<Finding>)| {
        let Finding(status, reason, message) = finding?;
        let unchanged = rotation.status.condition(kind).filter(|before| before.status == status);
        Some(Condition {
            kind: kind.to_owned(),
            status,
            reason,
            message: shorten(&message, MAX_MESSAGE),
            observed_generation: rotation.generation,
            last_transition_time: unchanged
                .map_or(now.trunc_subsecs(0), |before| before.last_transition_time),
        })
    };
    let request = |kind| observed.request_status(kind, &problems);
    let lifetime =
        ledger.current.as_ref().and_then(|current| current.lifetime().num_seconds().try_into().ok());
    TokenRotationStatus {
        observed_generation: Some(rotation.generation),
        conditions: findings.into_iter().filter_map(condition).collect(),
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

    fn preflight_problem(&self) -> Option<Problem> {
        self.preflight.as_ref()?.problem(self.key(), self.intent()?)
    }

    fn ready(&self, problems: &[Problem], now: Time) -> Finding {
        // A problem says more than the state that it causes.
        let not_ready = |reason: &str, message: String| match problems.first() {
            Some(problem) => finding(False, problem.reason, &problem.message),
            None => finding(False, reason, message),
        };
        if self.rotation.is_deleted {
            return finding(False, "Deleting", "the tokens are being revoked");
        }
        let intent = match &self.rotation.intent {
            Ok(intent) => intent,
            Err(problem) => return finding(False, problem.reason, &problem.message),
        };
        let Some(current) = &self.ledger.current else {
            if intent.suspend {
                return finding(
                    False,
                    "Suspended",
                    "there is no token, and none is minted while the rotation is suspended",
                );
            }
            return not_ready("NoToken", "there is no token yet".to_owned());
        };
        let revision = current.revision;
        if current.expires_at <= now {
            return finding(
                False,
                "Expired",
                format!("revision {revision} expired at {}", stamp(current.expires_at)),
            );
        }
        if self.has_lost_its_marker(current) {
            return not_ready("NoToken", format!("the marker of revision {revision} was deleted"));
        }
        if let Some(cause) = self.mismatch() {
            return not_ready(
                "Outdated",
                format!("revision {revision} is to be replaced ({cause}), {}", self.wait_for_slot()),
            );
        }
        for target in self.listed_targets() {
            match self.target_state(target) {
                TargetState::Failed(problem) => return finding(False, problem.reason, problem.message),
                TargetState::Pending => {
                    return not_ready(
                        "NotDelivered",
                        format!("Secret {} does not hold revision {revision}", target.key),
                    );
                }
                _ => {}
            }
        }
        finding(True, "TokenDelivered", format!("every target holds revision {revision}"))
    }

    fn reconciling(&self, problems: &[Problem]) -> Option<Finding> {
        if let Some(problem) = problems.first() {
            return Some(finding(True, problem.reason, &problem.message));
        }
        let cause: Cause = self.mismatch().filter(|_| self.intent().is_some_and(|intent| !intent.suspend))?;
        Some(finding(
            True,
            "WaitingForSlot",
            format!("a new token is due ({cause}), {}", self.wait_for_slot()),
        ))
    }

    fn wait_for_slot(&self) -> String {
        match &self.ledger.previous {
            _ if self.intent().is_some_and(|intent| intent.suspend) => {
                "but the rotation is suspended".to_owned()
            }
            Some(previous) if previous.issued.marker.is_some() => format!(
                "but both slots are taken until {}: `tokenrotor finalize` frees one now",
                stamp(previous.grace_ends_at.unwrap_or_else(|| self.delivery_limit(previous)))
            ),
            _ => "and is next in line".to_owned(),
        }
    }

    fn delivery_limit(&self, previous: &Outgoing) -> Time {
        schedule::delivery_limit(&previous.issued, self.ledger.current.as_ref())
    }

    fn preflight_passed(&self) -> Option<Finding> {
        self.intent()?;
        if self.preflight.is_none() {
            let before = self.rotation.status.condition(Condition::PREFLIGHT_PASSED)?;
            return Some(finding(before.status, &before.reason, &before.message));
        }
        Some(match self.preflight_problem() {
            Some(problem) => finding(False, problem.reason, problem.message),
            None => finding(
                True,
                "Passed",
                "the ServiceAccount consents, and the operator has the rights that it needs",
            ),
        })
    }

    fn verified(&self) -> Option<Finding> {
        let failure = self.setback(&Task::Issue).map(|setback| &setback.problem);
        if let Some(problem) =
            failure.filter(|problem| matches!(problem.reason, Reason::TokenRejected | Reason::ReviewRefused))
        {
            return Some(finding(False, problem.reason, &problem.message));
        }
        let current = self.ledger.current.as_ref()?;
        let revision = current.revision;
        Some(match current.check {
            Check::Passed => {
                finding(True, "Accepted", format!("the API server accepted revision {revision}"))
            }
            Check::Skipped(status) => finding(Unknown, "Skipped", super::notice::skipped(revision, status)),
            Check::Unchecked => finding(
                Unknown,
                "Recovered",
                format!("the check of revision {revision} was lost with the ledger"),
            ),
        })
    }

    fn delivered(&self) -> Option<Finding> {
        self.intent().filter(|_| !self.rotation.is_deleted)?;
        let states: Vec<_> = self.listed_targets().map(|target| self.target_state(target)).collect();
        let failures = states.iter().filter_map(|state| match state {
            TargetState::Failed(problem) | TargetState::PushFailed(problem) => Some(problem),
            _ => None,
        });
        let failures: Vec<&Problem> = failures.collect();
        Some(match (failures.first(), &self.ledger.current) {
            (Some(first), _) => {
                let messages: Vec<&str> = failures.iter().map(|problem| problem.message.as_str()).collect();
                finding(False, first.reason, messages.join("; "))
            }
            (None, Some(current)) if !states.contains(&TargetState::Pending) => {
                finding(True, "Delivered", format!("every target holds revision {}", current.revision))
            }
            (None, _) => finding(False, "NoToken", "there is no token to deliver"),
        })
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

    /// The worst state among the tokens that were replaced.
    fn previous_revoked(&self, now: Time) -> Option<Finding> {
        let records = || self.ledger.retired.iter().map(|retired| &retired.record);
        let with_outcome = |outcome: Outcome| records().find(move |record| record.outcome == outcome);
        let reporting =
            |status, record: &crate::api::RetiredToken| finding(status, &record.outcome, describe(record));
        if let Some(record) = with_outcome(Outcome::StillAccepted) {
            return Some(reporting(False, record));
        }
        let unbound = self
            .ledger
            .previous
            .iter()
            .map(|previous| &previous.issued)
            .filter(|issued| issued.marker.is_none());
        let valid = records()
            .filter(|record| record.outcome == Outcome::ValidUntilExpiry)
            .map(|record| record.expires_at);
        if let Some(last) = unbound.map(|issued| issued.expires_at).chain(valid).max() {
            let message = format!("replaced tokens have no marker, and stay valid until {}", stamp(last));
            return Some(finding(False, Outcome::ValidUntilExpiry, message));
        }
        if let Some(previous) = &self.ledger.previous {
            return Some(self.outgoing(previous, now));
        }
        let record = with_outcome(Outcome::Revoking).or_else(|| records().next())?;
        let status = match record.outcome {
            Outcome::Revoked | Outcome::Expired => True,
            Outcome::Revoking => False,
            _ => Unknown,
        };
        Some(reporting(status, record))
    }

    fn outgoing(&self, previous: &Outgoing, now: Time) -> Finding {
        let revision = previous.issued.revision;
        let holdouts: Vec<String> =
            self.holdouts(previous).map(|target| format!("Secret {}", target.key)).collect();
        match previous.grace_ends_at {
            Some(end) if now < end || holdouts.is_empty() => {
                finding(False, "InGrace", format!("revision {revision} works until {}", stamp(end)))
            }
            _ => {
                let awaited =
                    if holdouts.is_empty() { "a new token".to_owned() } else { holdouts.join(", ") };
                let limit = stamp(self.delivery_limit(previous));
                let message =
                    format!("revision {revision} is kept while waiting for {awaited}, at most until {limit}");
                finding(False, "AwaitingDelivery", message)
            }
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
