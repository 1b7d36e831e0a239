//! How far a request has come, read from the status.

use std::collections::BTreeSet;

use super::{Report, Standing};
use crate::{
    api::{Condition, ConditionStatus, Outcome, RequestKind, RequestResult, RequestStatus, RetiredToken},
    rotation::Rotation,
};

pub struct Request {
    kind: RequestKind,
    id: String,
    /// The ids of this kind that the rotation showed before.
    earlier_ids: Vec<String>,
    /// The revisions whose fate was known before.
    settled: BTreeSet<i64>,
}

impl Request {
    pub fn new(kind: RequestKind, id: &str, before: &Rotation) -> Self {
        let answered = before.status.requests.get(kind).map(|request| &request.id);
        let history = before.status.history.iter();
        Self {
            kind,
            id: id.to_owned(),
            earlier_ids: answered.into_iter().chain(before.requests.get(&kind)).cloned().collect(),
            settled: history.filter(|record| !is_open(record)).map(|record| record.revision).collect(),
        }
    }

    pub fn progress(&self, rotation: &Rotation) -> Report {
        let report = |standing, message: &str| Report::new(rotation.key(), standing, message);
        let Some(answer) = self.answer(rotation) else {
            return report(Standing::Requested, "waiting for the operator");
        };
        match (answer.result, self.kind) {
            (RequestResult::Pending, _) => report(Standing::Pending, &answer.message),
            (RequestResult::Refused, kind) => {
                report(Standing::Refused, &format!("{kind} was refused: {}", answer.message))
            }
            (RequestResult::Done, RequestKind::Revoke | RequestKind::Finalize) => {
                self.proof(rotation, answer)
            }
            (RequestResult::Done, RequestKind::Rotate | RequestKind::Rollback) => {
                match rotation.status.condition(Condition::DELIVERED) {
                    Some(delivered) if delivered.status == ConditionStatus::True => {
                        let mut report =
                            report(Standing::Done, &format!("{}; {}", answer.message, delivered.message));
                        let previous = rotation.status.condition(Condition::PREVIOUS_REVOKED);
                        report.remarks.extend(
                            previous
                                .filter(|_| rotation.status.previous.is_some())
                                .map(|c| c.message.clone()),
                        );
                        report
                    }
                    delivered => {
                        let cause = delivered.map_or("it is not delivered", |delivered| &delivered.message);
                        let standing = if rotation.status.condition(Condition::STALLED).is_some() {
                            Standing::Failed
                        } else {
                            Standing::Pending
                        };
                        report(standing, &format!("{}, but {cause}", answer.message))
                    }
                }
            }
        }
    }

    /// When two people ask at once, the operator may see only the later request. It answers for both.
    fn answer<'a>(&self, rotation: &'a Rotation) -> Option<&'a RequestStatus> {
        let is_later = |id| rotation.requests.get(&self.kind) == Some(id) && !self.earlier_ids.contains(id);
        rotation.status.requests.get(self.kind).filter(|answer| answer.id == self.id || is_later(&answer.id))
    }

    fn proof(&self, rotation: &Rotation, answer: &RequestStatus) -> Report {
        let status = &rotation.status;
        let previous = status.condition(Condition::PREVIOUS_REVOKED);
        if let Some(unrevocable) =
            previous.filter(|previous| previous.reason == Outcome::ValidUntilExpiry.to_string())
        {
            return Report::new(rotation.key(), Standing::Failed, &unrevocable.message);
        }
        let proof: Vec<_> = status
            .history
            .iter()
            .filter(|record| !self.settled.contains(&record.revision))
            .cloned()
            .collect();
        let mut report = Report::of_proof(rotation.key(), &answer.message, proof);
        if self.kind == RequestKind::Revoke {
            report.remarks.extend(status.condition(Condition::READY).map(|ready| match ready.status {
                ConditionStatus::True => ready.message.clone(),
                _ => format!("the targets have no working token: {}", ready.message),
            }));
        }
        report
    }
}

pub fn is_open(record: &RetiredToken) -> bool {
    matches!(record.outcome, Outcome::Revoking | Outcome::StillAccepted)
}
