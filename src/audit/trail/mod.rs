//! The life of each token, put together from the operator's records. A record may come twice, or never.

pub mod period;
pub mod report;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

use serde::Serialize;

use super::{
    record::{Record, RecordEvent, Retirement, TokenFields},
    span::Span,
};
use crate::{
    api::{Cause, Outcome, Requester, names::ObjectKey},
    time::Time,
};

#[derive(Default)]
pub struct Trail {
    rotations: BTreeMap<RotationId, BTreeMap<TokenId, Life>>,
    /// By kind and id.
    requests: BTreeMap<(ObjectKey, String, String), Request>,
    pub span: Span,
}

#[derive(Debug, Eq, Ord, PartialEq, PartialOrd)]
struct RotationId {
    key: ObjectKey,
    cluster: Option<String>,
}

/// A rotation that is deleted and made again counts from 1, so a revision alone names no token.
#[derive(Debug, Eq, Ord, PartialEq, PartialOrd)]
struct TokenId {
    issued_at: Time,
    revision: u32,
    credential_id: Option<String>,
}

#[derive(Debug, Default)]
struct Life {
    service_account: Option<String>,
    service_account_namespace: Option<String>,
    expires_at: Time,
    /// Absent if the record of its issue is.
    check: Option<String>,
    rolled_back_at: Option<Time>,
    end: Option<End>,
    was_still_accepted: bool,
    was_revived: bool,
}

#[derive(Debug)]
struct End {
    retirement: Retirement,
    requester: Option<Box<Requester>>,
    logged_at: Time,
}

/// What a person asked for.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Request {
    pub namespace: String,
    pub rotation: String,
    pub request: String,
    pub result: String,
    pub answered_at: Time,
    pub requester: Option<Box<Requester>>,
}

impl Trail {
    pub fn add(&mut self, record: Record) {
        let Record {
            timestamp,
            namespace,
            rotation,
            cluster,
            requested_by,
            reason,
            requester_verified,
            event,
        } = record;
        let requester =
            requester_verified.map(|verified| Box::new(Requester { user: requested_by, reason, verified }));
        let key = ObjectKey::new(namespace, rotation);
        self.span.extend(timestamp);
        match event {
            RecordEvent::Issued { token, check } => self.life(key, cluster, token).check = Some(check),
            RecordEvent::RolledBack(token) => {
                let life = self.life(key, cluster, token);
                life.rolled_back_at = life.rolled_back_at.max(Some(timestamp));
            }
            RecordEvent::Retired { token, retirement } => {
                self.life(key, cluster, token).ended(End { retirement, requester, logged_at: timestamp });
            }
            RecordEvent::Request { request, id, result } => {
                let ObjectKey { namespace, name: rotation } = key.clone();
                let new = Request {
                    namespace,
                    rotation,
                    request: request.clone(),
                    result,
                    answered_at: timestamp,
                    requester,
                };
                let known = self.requests.entry((key, request, id)).or_insert(new);
                known.answered_at = known.answered_at.min(timestamp);
            }
            RecordEvent::Unknown => {}
        }
    }

    fn life(&mut self, key: ObjectKey, cluster: Option<String>, token: TokenFields) -> &mut Life {
        let TokenFields {
            service_account,
            service_account_namespace,
            revision,
            credential_id,
            issued_at,
            expires_at,
        } = token;
        let tokens = self.rotations.entry(RotationId { key, cluster }).or_default();
        let life = tokens.entry(TokenId { issued_at, revision, credential_id }).or_default();
        life.service_account = life.service_account.take().or(service_account);
        life.service_account_namespace = life.service_account_namespace.take().or(service_account_namespace);
        life.expires_at = expires_at;
        life
    }
}

impl Life {
    fn ended(&mut self, end: End) {
        self.was_still_accepted |= end.retirement.outcome == Outcome::StillAccepted;
        self.was_revived |= end.retirement.cause == Cause::Revived;
        if self.end.as_ref().is_none_or(|known| known.age() < end.age()) {
            self.end = Some(end);
        }
    }
}

impl End {
    /// Orders a token's records. The evidence has the API server's time, which every replica shares.
    fn age(&self) -> (Option<Time>, Time) {
        let Retirement { marker_deleted_at, last_accepted_at, rejected_at, .. } = self.retirement;
        (marker_deleted_at.max(last_accepted_at).max(rejected_at), self.logged_at)
    }
}
