//! The conditions: one function for each, which looks for the worst news first.

use chrono::SubsecRound;

use super::{
    Observed, Problem, Reason, Time,
    ledger::{Check, Outgoing},
    memory::Task,
    notice::{describe, skipped},
    schedule, stamp,
    summary::MAX_MESSAGE,
    targets::TargetState,
    warnings,
};
use crate::api::{
    Condition,
    ConditionStatus::{self, False, True, Unknown},
    Outcome, RetiredToken,
    names::shorten,
};

/// A condition without its type and times.
struct Finding(ConditionStatus, String, String);

fn finding(status: ConditionStatus, reason: impl ToString, message: impl Into<String>) -> Finding {
    Finding(status, reason.to_string(), message.into())
}

fn caused_by(status: ConditionStatus, problem: &Problem) -> Finding {
    finding(status, problem.reason, &problem.message)
}

impl Observed {
    pub(super) fn conditions(&self, problems: &[Problem], now: Time) -> Vec<Condition> {
        let rotation = &self.rotation;
        let stalled = problems.iter().find(|problem| problem.reason.stalls());
        let findings = [
            (Condition::READY, Some(self.ready(problems, now))),
            (Condition::RECONCILING, self.reconciling(problems).filter(|_| stalled.is_none())),
            (Condition::STALLED, stalled.map(|problem| caused_by(True, problem))),
            (Condition::PREFLIGHT_PASSED, self.preflight_passed()),
            (Condition::VERIFIED, self.verified()),
            (Condition::DELIVERED, self.delivered()),
            (Condition::PREVIOUS_REVOKED, self.previous_revoked(now)),
            (Condition::WARNING, self.warning()),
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
        findings.into_iter().filter_map(condition).collect()
    }

    fn ready(&self, problems: &[Problem], now: Time) -> Finding {
        // A problem says more than the state that it causes.
        let not_ready = |reason: &str, message: String| match problems.first() {
            Some(problem) => caused_by(False, problem),
            None => finding(False, reason, message),
        };
        if self.rotation.is_deleted {
            return finding(False, "Deleting", "the tokens are being revoked");
        }
        let intent = match &self.rotation.intent {
            Ok(intent) => intent,
            Err(problem) => return caused_by(False, problem),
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
                TargetState::Failed(problem) => return caused_by(False, &problem),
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
            return Some(caused_by(True, problem));
        }
        let cause = self.mismatch().filter(|_| self.intent().is_some_and(|intent| !intent.suspend))?;
        Some(finding(
            True,
            "WaitingForSlot",
            format!("a new token is due ({cause}), {}", self.wait_for_slot()),
        ))
    }

    pub(super) fn wait_for_slot(&self) -> String {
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
            Some(problem) => caused_by(False, &problem),
            None => finding(
                True,
                "Passed",
                "the ServiceAccount consents, and the operator has the rights that it needs",
            ),
        })
    }

    fn warning(&self) -> Option<Finding> {
        let intent = self.intent()?;
        let Some(preflight) = &self.preflight else {
            let before = self.rotation.status.condition(Condition::WARNING)?;
            return Some(finding(before.status, &before.reason, &before.message));
        };
        // A token that was minted for an earlier spec says nothing of what the server grants for this one.
        let current = self
            .ledger
            .current
            .iter()
            .filter(|current| current.restored_until.is_none() && self.mismatch().is_none());
        let timing = current.flat_map(|current| warnings::about_timing(intent, current.lifetime()));
        let all: Vec<_> =
            warnings::about_address(intent, &preflight.endpoints).into_iter().chain(timing).collect();
        let messages: Vec<&str> = all.iter().map(|warning| warning.message.as_str()).collect();
        Some(finding(True, all.first()?.reason, messages.join("; ")))
    }

    fn verified(&self) -> Option<Finding> {
        let failure = self.setback(&Task::Issue).map(|setback| &setback.problem);
        if let Some(problem) =
            failure.filter(|problem| matches!(problem.reason, Reason::TokenRejected | Reason::ReviewRefused))
        {
            return Some(caused_by(False, problem));
        }
        let current = self.ledger.current.as_ref()?;
        let revision = current.revision;
        Some(match current.check {
            Check::Passed => {
                finding(True, "Accepted", format!("the API server accepted revision {revision}"))
            }
            Check::Skipped(status) => finding(Unknown, "Skipped", skipped(revision, status)),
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

    /// The worst state among the tokens that were replaced.
    fn previous_revoked(&self, now: Time) -> Option<Finding> {
        let records = || self.ledger.retired.iter().map(|retired| &retired.record);
        let with_outcome = |outcome: Outcome| records().find(move |record| record.outcome == outcome);
        let reporting = |status, record: &RetiredToken| finding(status, &record.outcome, describe(record));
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
}
