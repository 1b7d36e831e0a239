//! How far a request has come, read from the status.

use std::collections::BTreeSet;

use crate::{
    api::{Condition, ConditionStatus, Outcome, RequestKind, RequestResult, RequestStatus},
    cli::report::{Remark, Report, RequestState},
    rotation::{Rotation, evidence::is_open},
};

pub struct Request {
    pub kind: RequestKind,
    id: String,
    /// The ids of this kind that the rotation showed before.
    earlier_ids: Vec<String>,
    /// The revisions whose outcome was final before the request.
    settled: BTreeSet<i64>,
    /// The revisions that the proof must cover.
    to_prove: BTreeSet<i64>,
}

impl Request {
    pub fn new(kind: RequestKind, id: &str, before: &Rotation) -> Self {
        let answered = before.status.requests.get(kind).map(|request| &request.id);
        let status = &before.status;
        let (open, settled): (Vec<_>, Vec<_>) = status.history.iter().partition(|record| is_open(record));
        let current = status.current.iter().filter(|_| kind == RequestKind::Revoke);
        let in_use = current.chain(&status.previous).map(|token| token.revision);
        Self {
            kind,
            id: id.to_owned(),
            earlier_ids: answered.into_iter().chain(before.requests.get(&kind)).cloned().collect(),
            settled: settled.iter().map(|record| record.revision).collect(),
            to_prove: in_use.chain(open.iter().map(|record| record.revision)).collect(),
        }
    }

    pub fn progress(&self, rotation: &Rotation) -> Report {
        let report = |state, message: &str| Report::new(rotation.key(), state, message);
        let Some(answer) = self.answer(rotation) else {
            return report(RequestState::Requested, "waiting for the operator");
        };
        match (answer.result, self.kind) {
            (RequestResult::Pending, _) => report(RequestState::Pending, &answer.message),
            (RequestResult::Refused, kind) => {
                report(RequestState::Refused, &format!("{kind} was refused: {}", answer.message))
            }
            (RequestResult::Done, RequestKind::Extend) => report(RequestState::Done, &answer.message),
            (RequestResult::Done, RequestKind::Revoke | RequestKind::Finalize) => {
                self.proof(rotation, answer)
            }
            (RequestResult::Done, RequestKind::Rotate | RequestKind::Rollback) => {
                match rotation.status.condition(Condition::DELIVERED) {
                    Some(delivered) if delivered.status == ConditionStatus::True => {
                        let mut report =
                            report(RequestState::Done, &format!("{}; {}", answer.message, delivered.message));
                        let previous = rotation.status.condition(Condition::PREVIOUS_REVOKED);
                        report.remarks.extend(
                            previous
                                .filter(|_| rotation.status.previous.is_some())
                                .map(|previous| Remark::Fact(previous.message.clone())),
                        );
                        report
                    }
                    delivered => {
                        let cause = delivered.map_or("it is not delivered", |delivered| &delivered.message);
                        let state = if rotation.status.condition(Condition::STALLED).is_some() {
                            RequestState::Failed
                        } else {
                            RequestState::Pending
                        };
                        report(state, &format!("{}, but {cause}", answer.message))
                    }
                }
            }
        }
    }

    /// When two people ask at once, the operator may see only the later request. Its answer serves both.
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
            return Report::new(rotation.key(), RequestState::Failed, &unrevocable.message);
        }
        // A restore from backup can put a revision in the history twice. The newest entry counts.
        let mut seen = BTreeSet::new();
        let is_concerned = |revision| self.to_prove.contains(&revision) || !self.settled.contains(&revision);
        let proof = status
            .history
            .iter()
            .filter(|record| is_concerned(record.revision) && seen.insert(record.revision));
        let report = Report::of_proof(rotation.key(), &answer.message, proof.cloned().collect());
        match self.to_prove.difference(&seen).next() {
            Some(missing) if report.state == RequestState::Done => Report {
                state: RequestState::Failed,
                message: format!(
                    "{}, but the history does not show revision {missing}, so there is no proof",
                    answer.message
                ),
                ..report
            },
            _ => report,
        }
    }
}
