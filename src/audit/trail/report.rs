//! What an auditor reads first of a period's record.

use serde::Serialize;

use super::period::{PeriodRecord, TokenLife};
use crate::{
    audit::{Span, reader::Unread},
    time::Time,
};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Summary<'a> {
    pub since: Option<Time>,
    pub until: Option<Time>,
    /// The first record and the last.
    pub log: Span,
    pub tokens: usize,
    pub proven_dead: usize,
    pub in_use: usize,
    pub slowest_revocation: Option<Slowest<'a>>,
    #[serde(flatten)]
    pub unread: &'a Unread,
}

#[derive(Serialize)]
pub struct Slowest<'a> {
    #[serde(flatten)]
    pub token: TokenName<'a>,
    pub seconds: i64,
}

#[derive(Serialize)]
pub struct Exception<'a> {
    #[serde(flatten)]
    pub token: TokenName<'a>,
    pub message: String,
}

#[derive(Clone, Copy, Serialize)]
pub struct TokenName<'a> {
    pub namespace: &'a str,
    pub rotation: &'a str,
    pub revision: u32,
}

impl<'a> PeriodRecord<'a> {
    pub fn summary(self, unread: &'a Unread) -> Summary<'a> {
        let mut summary = Summary {
            since: self.period.from,
            until: self.period.to,
            log: self.trail.span,
            tokens: 0,
            proven_dead: 0,
            in_use: 0,
            slowest_revocation: None,
            unread,
        };
        for token in self.tokens() {
            summary.tokens += 1;
            summary.proven_dead += usize::from(token.is_proven());
            summary.in_use += usize::from(token.is_in_use());
            let proof = token.seconds_to_proof().map(|seconds| Slowest { token: token.name(), seconds });
            let proofs = summary.slowest_revocation.into_iter().chain(proof);
            summary.slowest_revocation = proofs.max_by_key(|proof| proof.seconds);
        }
        summary
    }

    pub fn exceptions(self) -> impl Iterator<Item = Exception<'a>> {
        self.tokens().flat_map(|life| {
            let token = life.name();
            life.exceptions.into_iter().map(move |message| Exception { token, message })
        })
    }
}

impl<'a> TokenLife<'a> {
    fn name(&self) -> TokenName<'a> {
        TokenName { namespace: self.namespace, rotation: self.rotation, revision: self.revision }
    }
}

impl std::fmt::Display for TokenName<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}/{} revision {}", self.namespace, self.rotation, self.revision)
    }
}
