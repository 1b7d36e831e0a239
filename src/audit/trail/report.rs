//! A period's record, with the summary that an auditor reads first.

use serde::Serialize;

use super::{
    Request,
    period::{Gap, PeriodRecord, TokenLife},
};
use crate::{audit::Span, time::Time};

#[derive(Serialize)]
pub struct AuditReport<'a> {
    pub summary: Summary<'a>,
    pub gaps: &'a [Gap<'a>],
    pub requests: &'a [&'a Request],
    pub tokens: &'a [TokenLife<'a>],
}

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
    pub exceptions: Vec<Exception<'a>>,
    pub unreadable_lines: u64,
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
    pub message: &'a str,
}

#[derive(Serialize)]
pub struct TokenName<'a> {
    pub namespace: &'a str,
    pub rotation: &'a str,
    pub revision: u32,
}

impl<'a> AuditReport<'a> {
    /// `log` is the time that the whole log covers.
    pub fn new(
        PeriodRecord { tokens, gaps, requests }: &'a PeriodRecord<'a>,
        period: Span,
        log: Span,
        unreadable_lines: u64,
    ) -> Self {
        Self { summary: Summary::new(tokens, period, log, unreadable_lines), gaps, requests, tokens }
    }
}

impl<'a> Summary<'a> {
    fn new(tokens: &'a [TokenLife<'a>], period: Span, log: Span, unreadable_lines: u64) -> Self {
        let name = |&TokenLife { namespace, rotation, revision, .. }: &TokenLife<'a>| TokenName {
            namespace,
            rotation,
            revision,
        };
        let proofs = tokens
            .iter()
            .filter_map(|token| Some(Slowest { token: name(token), seconds: token.seconds_to_proof()? }));
        let exceptions = |token: &'a TokenLife<'a>| {
            token.exceptions.iter().map(move |message| Exception { token: name(token), message })
        };
        Self {
            since: period.from,
            until: period.to,
            log,
            tokens: tokens.len(),
            proven_dead: tokens.iter().filter(|token| token.is_proven()).count(),
            in_use: tokens.iter().filter(|token| token.is_in_use()).count(),
            slowest_revocation: proofs.max_by_key(|proof| proof.seconds),
            exceptions: tokens.iter().flat_map(exceptions).collect(),
            unreadable_lines,
        }
    }
}

impl std::fmt::Display for TokenName<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}/{} revision {}", self.namespace, self.rotation, self.revision)
    }
}
