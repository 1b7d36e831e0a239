//! How far a request has come, read from the status.

use std::collections::{BTreeMap, BTreeSet};

use super::result::{Detail, RequestState, RotationResult};
use crate::{
    api::{
        Cause, Condition, ConditionStatus, Outcome, RequestKind, RequestResult, RequestStatus, RetiredToken,
    },
    evidence::is_open,
    rotation::Rotation,
};

pub struct Request {
    pub kind: RequestKind,
    id: String,
    /// The ids of this kind that the rotation showed before.
    earlier_ids: Vec<String>,
    /// The records that were final before the request. Absent once `to_prove` is complete.
    settled: Option<Vec<RetiredToken>>,
    /// The revisions that the proof must cover.
    to_prove: BTreeSet<i64>,
    /// Their records as they were last seen, since later tokens can push them out of the history.
    records: BTreeMap<i64, RetiredToken>,
    /// The answer, once it was `Done`. A later request must not reopen this one.
    done: Option<RequestStatus>,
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
            settled: Some(settled.into_iter().cloned().collect()),
            records: BTreeMap::new(),
            done: None,
            to_prove: in_use.chain(open.iter().map(|record| record.revision)).collect(),
        }
    }

    pub fn limit_to(&mut self, revisions: BTreeSet<i64>) {
        (self.to_prove, self.settled) = (revisions, None);
    }

    pub fn progress(&mut self, rotation: &Rotation) -> RotationResult {
        let result = |state, message: &str| RotationResult::new(rotation.key(), state, message);
        let Some(answer) = &self.done.clone().or_else(|| self.answer(rotation).cloned()) else {
            return result(RequestState::Requested, "waiting for the operator");
        };
        match (answer.result, self.kind) {
            (RequestResult::Pending, _) => result(RequestState::Pending, &answer.message),
            (RequestResult::Refused, kind) => {
                result(RequestState::Refused, &format!("{kind} was refused: {}", answer.message))
            }
            (RequestResult::Done, RequestKind::Extend) => result(RequestState::Done, &answer.message),
            (RequestResult::Done, RequestKind::Revoke | RequestKind::Finalize | RequestKind::Inspect) => {
                self.done = Some(answer.clone());
                self.proof(rotation, answer)
            }
            (RequestResult::Done, RequestKind::Rotate | RequestKind::Rollback) => delivery(rotation, answer),
        }
    }

    /// When two people ask at once, the operator may see only the later request. Its answer serves both.
    fn answer<'a>(&self, rotation: &'a Rotation) -> Option<&'a RequestStatus> {
        let is_later = |id| rotation.requests.get(&self.kind) == Some(id) && !self.earlier_ids.contains(id);
        rotation.status.requests.get(self.kind).filter(|answer| answer.id == self.id || is_later(&answer.id))
    }

    fn proof(&mut self, rotation: &Rotation, answer: &RequestStatus) -> RotationResult {
        let status = &rotation.status;
        let previous = status.condition(Condition::PREVIOUS_REVOKED);
        if let Some(unrevocable) =
            previous.filter(|previous| previous.reason == Outcome::ValidUntilExpiry.to_string())
        {
            return RotationResult::new(rotation.key(), RequestState::Failed, &unrevocable.message);
        }
        self.complete_to_prove(&status.history);
        // A restore from backup can put a revision in the history twice. The newest entry counts.
        let concerned = status.history.iter().rev().filter(|record| self.to_prove.contains(&record.revision));
        self.records.extend(concerned.map(|record| (record.revision, record.clone())));
        let result = RotationResult::of_proof(
            rotation.key(),
            &answer.message,
            self.records.values().rev().cloned().collect(),
        );
        match self.to_prove.iter().find(|revision| !self.records.contains_key(revision)) {
            Some(missing) if result.state == RequestState::Done => RotationResult {
                state: RequestState::Failed,
                message: format!(
                    "{}, but the history does not show revision {missing}, so there is no proof",
                    answer.message
                ),
                ..result
            },
            _ => result,
        }
    }

    /// Adds the tokens that were issued after the command had looked, and before its request was served. The
    /// proof does not cover tokens that were issued after that.
    fn complete_to_prove(&mut self, history: &[RetiredToken]) {
        let Some(settled) = self.settled.take() else { return };
        let new = || history.iter().filter(|record| !settled.contains(record));
        let is_ended_by_it = |record: &&RetiredToken| {
            self.kind != RequestKind::Revoke || record.cause == Cause::RevokeRequested
        };
        let last = new().filter(is_ended_by_it).map(|record| record.revision).max();
        let concerned =
            new().filter(|record| Some(record.revision) <= last || record.cause == Cause::Revived);
        self.to_prove.extend(concerned.map(|record| record.revision));
    }
}

/// A `rotate` or a `rollback` that the operator has served is done once its token is delivered.
fn delivery(rotation: &Rotation, answer: &RequestStatus) -> RotationResult {
    let (key, status) = (rotation.key(), &rotation.status);
    match status.condition(Condition::DELIVERED) {
        Some(delivered) if delivered.status == ConditionStatus::True => {
            let message = format!("{}; {}", answer.message, delivered.message);
            let previous =
                status.condition(Condition::PREVIOUS_REVOKED).filter(|_| status.previous.is_some());
            let details = Vec::from_iter(previous.map(|previous| Detail::Fact(previous.message.clone())));
            RotationResult { details, ..RotationResult::new(key, RequestState::Done, message) }
        }
        delivered => {
            let cause = delivered.map_or("it is not delivered", |delivered| &delivered.message);
            let is_stalled = status.condition(Condition::STALLED).is_some();
            let state = if is_stalled { RequestState::Failed } else { RequestState::Pending };
            RotationResult::new(key, state, format!("{}, but {cause}", answer.message))
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn rotation(status: Value) -> Rotation {
        serde_json::from_value(json!({"metadata": {"namespace": "ci", "name": "r"}, "status": status}))
            .unwrap()
    }

    fn record(revision: i64, cause: &str, outcome: &str) -> Value {
        let time = "2030-01-01T00:00:00Z";
        json!({"revision": revision, "issuedAt": time, "expiresAt": time, "cause": cause, "outcome": outcome, "rejectedAt": time})
    }

    #[test]
    fn a_revoke_waits_for_a_token_that_turns_out_to_be_revived() {
        let before = rotation(json!({"history": [record(1, "Scheduled", "Revoked")]}));
        let revoke = json!({"id": "a", "result": "Done", "message": ""});
        let after = json!({"requests": {"revoke": revoke}, "history": [record(1, "Revived", "Revoking")]});
        let mut request = Request::new(RequestKind::Revoke, "a", &before);
        assert_eq!(request.progress(&rotation(after)).state, RequestState::Working);
    }

    #[test]
    fn a_revoke_waits_for_its_own_tokens_and_for_none_that_were_issued_after_it() {
        let before = rotation(json!({"current": record(1, "", "")}));
        let mut request = Request::new(RequestKind::Revoke, "a", &before);
        let mut state = |result: &str, history: &[Value]| {
            let revoke = json!({"id": "a", "result": result, "message": ""});
            request.progress(&rotation(json!({"requests": {"revoke": revoke}, "history": history}))).state
        };
        let (later, own) = (record(3, "Scheduled", "Revoking"), record(1, "Scheduled", "Revoked"));
        let issued_meanwhile = |outcome| record(2, "RevokeRequested", outcome);
        assert_eq!(state("Done", &[later.clone(), issued_meanwhile("Revoking"), own]), RequestState::Working);
        let revoked_again = record(4, "RevokeRequested", "Revoking");
        assert_eq!(
            state("Pending", &[revoked_again, later, issued_meanwhile("Revoked")]),
            RequestState::Done
        );
    }
}
