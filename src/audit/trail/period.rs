//! What a trail shows for a period, and what it lacks.

use chrono::SubsecRound;
use serde::Serialize;

use super::{End, Life, Request, RotationId, TokenId, Trail};
use crate::{
    api::{Cause, Outcome, Requester},
    audit::Span,
    time::{Time, stamp},
};

pub struct PeriodRecord<'a> {
    /// Those that were alive at some time in the period.
    pub tokens: Vec<TokenLife<'a>>,
    pub gaps: Vec<Gap<'a>>,
    pub requests: Vec<&'a Request>,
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

/// Records that the revisions show to be missing.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Gap<'a> {
    pub namespace: &'a str,
    pub rotation: &'a str,
    pub first_revision: u32,
    pub last_revision: u32,
    pub missing: Missing,
    /// When to look for them in other logs.
    pub after: Option<Time>,
    pub before: Option<Time>,
}

#[derive(Clone, Copy, Debug, Eq, PartialEq, Serialize)]
pub enum Missing {
    Tokens,
    Issue,
    Retirement,
}

impl Trail {
    /// An open end of the period has no time.
    pub fn in_period(&self, period: Span) -> PeriodRecord<'_> {
        let (mut tokens, mut gaps) = (Vec::new(), Vec::new());
        for (rotation, lives) in &self.rotations {
            let lives: Vec<_> = lives.iter().collect();
            for (index, &(id, life)) in lives.iter().enumerate() {
                let fate = life.fate(id, &lives[index + 1..], self.span.to);
                let mut token = TokenLife::new(rotation, id, life, fate);
                let earlier = index.checked_sub(1).map(|earlier| lives[earlier].0);
                for gap in token.gaps(earlier).filter(|gap| period.overlaps(gap.after, gap.before)) {
                    token.exceptions.push(gap.to_string());
                    gaps.push(gap);
                }
                let dead_at = token.rejected_at.filter(|_| token.is_proven()).unwrap_or(token.expires_at);
                if period.overlaps(Some(token.issued_at), Some(dead_at)) {
                    tokens.push(token);
                }
            }
        }
        let is_in_period =
            |request: &&Request| period.overlaps(Some(request.answered_at), Some(request.answered_at));
        let mut requests: Vec<_> = self.requests.values().filter(is_in_period).collect();
        requests.sort_by_key(|request| request.answered_at);
        PeriodRecord { tokens, gaps, requests }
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
    /// There are two slots, so a token is gone once a second one has come after it.
    fn fate(&self, id: &TokenId, later: &[(&TokenId, &Self)], log_ends_at: Option<Time>) -> Fate<'_> {
        let is_replaced = |(next, _): &(&TokenId, _)| {
            self.rolled_back_at.is_none_or(|at| next.issued_at.timestamp() >= at.timestamp())
        };
        let is_gone = || {
            later.iter().filter(|next| is_replaced(next)).nth(1).is_some()
                || later.first().is_some_and(|(next, _)| next.revision <= id.revision)
                || Some(self.expires_at) < log_ends_at
        };
        match &self.end {
            Some(end) => Fate::Retired(&end.retirement.outcome),
            None if is_gone() => Fate::Unknown,
            None => Fate::InUse,
        }
    }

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
    fn new(rotation: &'a RotationId, id: &'a TokenId, life: &'a Life, outcome: Fate<'a>) -> Self {
        let retirement = life.end.as_ref().map(|end| &end.retirement);
        Self {
            namespace: &rotation.key.namespace,
            rotation: &rotation.key.name,
            cluster: rotation.cluster.as_deref(),
            service_account: life.service_account.as_deref(),
            service_account_namespace: (life.service_account_namespace.as_deref())
                .or(rotation.cluster.is_none().then_some(&rotation.key.namespace)),
            revision: id.revision,
            credential_id: id.credential_id.as_deref(),
            issued_at: id.issued_at,
            expires_at: life.expires_at,
            check: life.check.as_deref(),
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

    /// What is missing of this token, and between it and the one before it in the log.
    fn gaps(&self, earlier: Option<&TokenId>) -> impl Iterator<Item = Gap<'a>> + use<'a> {
        let Self { namespace, rotation, revision, .. } = *self;
        let (issued_at, expires_at) = (Some(self.issued_at), Some(self.expires_at));
        let gap = |first_revision, last_revision, missing, after, before| Gap {
            namespace,
            rotation,
            first_revision,
            last_revision,
            missing,
            after,
            before,
        };
        // After a lower revision the count goes on. Otherwise the rotation is new, and began at 1.
        let last_known =
            earlier.map(|earlier| earlier.revision).filter(|known| *known < revision).unwrap_or(0);
        let after = earlier.map(|earlier| earlier.issued_at);
        [
            (revision - last_known > 1)
                .then(|| gap(last_known + 1, revision - 1, Missing::Tokens, after, issued_at)),
            self.check.is_none().then(|| gap(revision, revision, Missing::Issue, issued_at, issued_at)),
            (self.outcome == Fate::Unknown)
                .then(|| gap(revision, revision, Missing::Retirement, issued_at, expires_at)),
        ]
        .into_iter()
        .flatten()
    }
}

impl std::fmt::Display for Fate<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.serialize(f)
    }
}

impl std::fmt::Display for Gap<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Self { first_revision: first, last_revision: last, .. } = self;
        match self.missing {
            Missing::Issue => return write!(f, "the log lacks the issue of revision {first}"),
            Missing::Retirement => return write!(f, "the log lacks the retirement of revision {first}"),
            Missing::Tokens if first == last => write!(f, "the log lacks revision {first}, issued")?,
            Missing::Tokens => write!(f, "the log lacks revisions {first} to {last}, issued")?,
        }
        self.after.iter().try_for_each(|after| write!(f, " after {} and", stamp(*after)))?;
        self.before.iter().try_for_each(|before| write!(f, " before {}", stamp(*before)))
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
