//! What a trail shows for a period.

use std::iter;

use chrono::SubsecRound;
use serde::Serialize;

use super::{
    End, Life, Name, Request, TokenId, Trail,
    gaps::{Gap, Sequence},
};
use crate::{
    api::{Cause, Outcome, Requester},
    audit::Span,
    time::{Time, stamp},
};

/// Its lists are worked out as they are read, one rotation at a time, so that none is in memory as a whole.
#[derive(Clone, Copy)]
pub struct PeriodRecord<'a> {
    pub(super) trail: &'a Trail,
    pub(super) period: Span,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct TokenLife<'a> {
    pub namespace: &'a str,
    pub rotation: &'a str,
    pub cluster: Option<&'a str>,
    pub service_account: Option<&'a str>,
    /// Absent if no record of a remote token has it.
    pub service_account_namespace: Option<&'a str>,
    pub revision: u32,
    #[serde(rename = "credentialID")]
    pub credential_id: Option<&'a str>,
    pub issued_at: Time,
    pub expires_at: Time,
    pub check: Option<&'a str>,
    pub cause: Option<&'a Cause>,
    pub outcome: Fate<'a>,
    pub marker_deleted_at: Option<Time>,
    pub last_accepted_at: Option<Time>,
    pub rejected_at: Option<Time>,
    pub probes: Option<i32>,
    pub requester: Option<&'a Requester>,
    /// What an auditor would ask about.
    pub exceptions: Vec<String>,
}

#[derive(Clone, Copy, Debug, Eq, PartialEq, Serialize)]
pub enum Fate<'a> {
    /// As far as the log goes.
    InUse,
    /// It has been replaced or has expired, and the log has no retirement.
    Unknown,
    #[serde(untagged)]
    Retired(&'a Outcome),
}

impl Trail {
    /// An open end of the period has no time.
    pub fn in_period(&self, period: Span) -> PeriodRecord<'_> {
        PeriodRecord { trail: self, period }
    }

    fn sequences(&self) -> impl Iterator<Item = Sequence<'_>> {
        let mut tokens = self.tokens.iter().map(|(id, life)| (id, &**life)).peekable();
        iter::from_fn(move || {
            let rotation = &tokens.peek()?.0.rotation;
            let own = iter::from_fn(|| tokens.next_if(|(id, _)| id.rotation == *rotation));
            Some(Sequence::new(own.collect(), self.other_revisions.get(rotation), self.span.to))
        })
    }
}

impl<'a> PeriodRecord<'a> {
    /// The tokens that were alive at some time in the period, by rotation.
    pub fn tokens(self) -> impl Iterator<Item = TokenLife<'a>> {
        self.all_tokens().map(|(token, _)| token).filter(move |token| {
            let dead_at = token.rejected_at.filter(|_| token.is_proven()).unwrap_or(token.expires_at);
            self.period.overlaps(Some(token.issued_at), Some(dead_at))
        })
    }

    pub fn gaps(self) -> impl Iterator<Item = Gap<'a>> {
        self.all_tokens().flat_map(|(_, gaps)| gaps)
    }

    pub fn requests(self) -> Vec<&'a Request> {
        let is_in_period =
            |request: &&Request| self.period.overlaps(Some(request.answered_at), Some(request.answered_at));
        let mut requests: Vec<_> = self.trail.requests.values().filter(is_in_period).collect();
        requests.sort_by_key(|request| request.answered_at);
        requests
    }

    /// Every token, each with its gaps in the period.
    fn all_tokens(self) -> impl Iterator<Item = (TokenLife<'a>, Vec<Gap<'a>>)> {
        self.trail.sequences().flat_map(Sequence::tokens).map(move |(mut token, mut gaps)| {
            gaps.retain(|gap| self.period.overlaps(gap.after, gap.before));
            token.exceptions.extend(gaps.iter().map(Gap::to_string));
            (token, gaps)
        })
    }
}

impl Span {
    /// The period includes the whole of its last second: the log has fractions, and `--until` has none.
    fn overlaps(self, from: Option<Time>, to: Option<Time>) -> bool {
        let is_in_order =
            |first: Option<Time>, second| first.zip(second).is_none_or(|(first, second)| first <= second);
        is_in_order(from.map(|from| from.trunc_subsecs(0)), self.to) && is_in_order(self.from, to)
    }
}

impl Life {
    fn exceptions(&self) -> Vec<String> {
        let unproven = self.end.as_ref().and_then(|End { retirement, .. }| match &retirement.outcome {
            Outcome::Revoked if retirement.rejected_at.is_some() => None,
            Outcome::StillAccepted => Some("it was still accepted after its marker was deleted".to_owned()),
            Outcome::ValidUntilExpiry => {
                Some(format!("it had no marker, and was valid until {}", stamp(self.expires_at)))
            }
            Outcome::Expired => Some("it expired, and was not seen rejected".to_owned()),
            _ => Some("it was retired without proof".to_owned()),
        });
        let exceptions = [
            (
                self.was_still_accepted && unproven.is_none(),
                "it died late: it was still accepted after its marker was deleted",
            ),
            (self.was_revived, "a restore of etcd brought it back after it was retired"),
            (
                self.check.as_deref().is_some_and(|check| check != "Passed"),
                "it was not checked when it was issued",
            ),
        ];
        let exceptions = exceptions.into_iter().filter(|(holds, _)| *holds).map(|(_, text)| text.to_owned());
        unproven.into_iter().chain(exceptions).collect()
    }
}

impl<'a> TokenLife<'a> {
    pub(super) fn new(id: &'a TokenId, life: &'a Life, outcome: Fate<'a>) -> Self {
        let rotation = &id.rotation;
        let retirement = life.end.as_ref().map(|end| &end.retirement);
        Self {
            namespace: &rotation.namespace,
            rotation: &rotation.name,
            cluster: rotation.cluster.as_deref().map(String::as_str),
            service_account: life.service_account.as_deref().map(String::as_str),
            service_account_namespace: (life.service_account_namespace.as_deref())
                .or(rotation.cluster.is_none().then_some(&*rotation.namespace))
                .map(String::as_str),
            revision: life.revision,
            credential_id: match &id.name {
                Name::CredentialId(credential_id) => Some(credential_id),
                Name::Revision(_) => None,
            },
            issued_at: id.issued_at,
            expires_at: life.expires_at,
            check: life.check.as_deref().map(String::as_str),
            cause: retirement.map(|retirement| &retirement.cause),
            outcome,
            marker_deleted_at: retirement.and_then(|retirement| retirement.marker_deleted_at),
            last_accepted_at: retirement.and_then(|retirement| retirement.last_accepted_at),
            rejected_at: retirement.and_then(|retirement| retirement.rejected_at),
            probes: retirement.and_then(|retirement| retirement.probes),
            requester: life.end.as_ref().and_then(|end| end.requester.as_deref()),
            exceptions: life.exceptions(),
        }
    }

    /// As `<namespace>/<name>`, as far as the log has it.
    pub fn account(&self) -> Option<String> {
        let name = self.service_account?;
        Some(
            self.service_account_namespace.map_or(name.to_owned(), |namespace| format!("{namespace}/{name}")),
        )
    }

    pub fn is_proven(&self) -> bool {
        self.outcome == Fate::Retired(&Outcome::Revoked) && self.rejected_at.is_some()
    }

    pub fn is_in_use(&self) -> bool {
        self.outcome == Fate::InUse
    }

    /// From the marker's deletion to the rejection that proved it dead.
    pub fn seconds_to_proof(&self) -> Option<i64> {
        Some((self.rejected_at? - self.marker_deleted_at?).num_seconds())
    }
}

impl std::fmt::Display for Fate<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.serialize(f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_period_includes_all_of_its_last_second_and_nothing_after_it() {
        let at = |time: &str| Some(time.parse::<Time>().unwrap());
        let day = Span { from: at("2026-12-31T00:00:00Z"), to: at("2026-12-31T23:59:59Z") };
        for (time, is_included) in [
            ("2026-12-30T23:59:59.999999Z", false),
            ("2026-12-31T00:00:00Z", true),
            ("2026-12-31T23:59:59.999999Z", true),
            ("2027-01-01T00:00:00Z", false),
        ] {
            assert_eq!(day.overlaps(at(time), at(time)), is_included, "{time}");
        }
    }
}
