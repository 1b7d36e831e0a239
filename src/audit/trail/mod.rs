//! The life of each token, put together from the operator's records. A record may come twice, or never.

mod gaps;
pub mod period;
pub mod report;
#[cfg(test)]
mod tests;

use std::{
    collections::{BTreeMap, BTreeSet},
    rc::Rc,
};

use serde::Serialize;

use super::{
    record::{Record, RecordEvent, Retirement, TokenFields},
    span::Span,
};
use crate::{
    api::{Cause, Outcome, Requester, names::ObjectKey},
    time::Time,
};

/// A quarter can have a million tokens, so they share their names. An `Rc<str>` would take twice the room in each.
type Word = Rc<String>;

#[derive(Default)]
pub struct Trail {
    tokens: BTreeMap<TokenId, Box<Life>>,
    /// By kind and id.
    requests: BTreeMap<(ObjectKey, String, String), Request>,
    /// The further revisions of tokens that have several: a restored ledger may give a token a new one.
    other_revisions: BTreeMap<RotationId, BTreeSet<u32>>,
    words: BTreeSet<Word>,
    pub span: Span,
}

#[derive(Clone, Debug, Eq, Ord, PartialEq, PartialOrd)]
struct RotationId {
    namespace: Word,
    name: Word,
    cluster: Option<Word>,
}

#[derive(Debug, Eq, Ord, PartialEq, PartialOrd)]
struct TokenId {
    rotation: RotationId,
    issued_at: Time,
    name: Name,
}

/// A revision is used again after a restore or a deletion, so it names only a token that has no credential ID.
#[derive(Debug, Eq, Ord, PartialEq, PartialOrd)]
enum Name {
    CredentialId(Box<str>),
    Revision(u32),
}

#[derive(Debug, Default)]
struct Life {
    revision: u32,
    service_account: Option<Word>,
    service_account_namespace: Option<Word>,
    expires_at: Time,
    /// Absent if the log lacks the record of the token's issue.
    check: Option<Word>,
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
            RecordEvent::Issued { token, check } => {
                let check = self.word(check);
                self.life(key, cluster, token).check = Some(check);
            }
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
        let rotation = RotationId {
            namespace: self.word(key.namespace),
            name: self.word(key.name),
            cluster: cluster.map(|name| self.word(name)),
        };
        let [service_account, service_account_namespace] =
            [service_account, service_account_namespace].map(|name| name.map(|name| self.word(name)));
        let name = credential_id.map_or(Name::Revision(revision), |id| Name::CredentialId(id.into()));
        let id = TokenId { rotation: rotation.clone(), issued_at, name };
        let life = self.tokens.entry(id).or_insert_with(|| Box::new(Life { revision, ..Life::default() }));
        if life.revision != revision {
            // A new revision is a higher one.
            self.other_revisions.entry(rotation).or_default().insert(revision.max(life.revision));
            life.revision = revision.min(life.revision);
        }
        life.service_account = life.service_account.take().or(service_account);
        life.service_account_namespace = life.service_account_namespace.take().or(service_account_namespace);
        life.expires_at = expires_at;
        life
    }

    fn word(&mut self, text: String) -> Word {
        self.words.get(&text).cloned().unwrap_or_else(|| {
            let word = Rc::new(text);
            self.words.insert(Rc::clone(&word));
            word
        })
    }
}

impl Life {
    fn ended(&mut self, end: End) {
        self.was_still_accepted |= end.retirement.outcome == Outcome::StillAccepted;
        self.was_revived |= end.retirement.cause == Cause::Revived;
        if self.end.as_ref().is_none_or(|known| known.recency() < end.recency()) {
            self.end = Some(end);
        }
    }
}

impl End {
    /// Orders a token's records. The evidence has the API server's time, which every replica shares.
    fn recency(&self) -> (Option<Time>, Time) {
        let Retirement { marker_deleted_at, last_accepted_at, rejected_at, .. } = self.retirement;
        (marker_deleted_at.max(last_accepted_at).max(rejected_at), self.logged_at)
    }
}
