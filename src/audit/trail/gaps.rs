//! What the revisions of one rotation show to be missing from the log.
//!
//! Revisions do not always count up by one. A rotation that is deleted and made again counts from 1. After a restore
//! of etcd the numbering goes back to the snapshot's, and the tokens that were issued since vanish without a
//! retirement. A token that a ledger finds in a slot may get a revision that was never issued.

use std::collections::BTreeSet;

use chrono::{SubsecRound, TimeDelta};
use serde::Serialize;

use super::{
    Life, Name, TokenId,
    period::{Fate, TokenLife},
};
use crate::{
    api::Cause,
    time::{Time, stamp},
};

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

type LoggedToken<'a> = (&'a TokenId, &'a Life);

/// The tokens of one rotation, in the order of their issue.
pub(super) struct Sequence<'a> {
    tokens: Vec<LoggedToken<'a>>,
    other_revisions: Option<&'a BTreeSet<u32>>,
    revivals: Vec<Revival>,
    log_ends_at: Option<Time>,
    numbering: Numbering,
}

/// A token that a restore of etcd brought back.
struct Revival {
    issued_at: Time,
    revoked_again_at: Time,
}

/// How far the numbering of revisions has got since it last began at 1.
#[derive(Default)]
struct Numbering {
    /// The index of the token with which it begins again.
    ends_at: usize,
    /// Each revision that the log has of this numbering.
    known: BTreeSet<u32>,
    highest: u32,
}

impl<'a> Sequence<'a> {
    pub fn new(
        mut tokens: Vec<LoggedToken<'a>>,
        other_revisions: Option<&'a BTreeSet<u32>>,
        log_ends_at: Option<Time>,
    ) -> Self {
        tokens.sort_by_key(|(id, life)| (id.issued_at, life.revision));
        let revival = |(id, life): &LoggedToken<'_>| {
            let end = life.end.as_ref().filter(|_| life.was_revived)?;
            let revoked_again_at = end.retirement.marker_deleted_at.unwrap_or(end.logged_at);
            Some(Revival { issued_at: id.issued_at, revoked_again_at })
        };
        let revivals = tokens.iter().filter_map(revival).collect();
        Self { tokens, other_revisions, revivals, log_ends_at, numbering: Numbering::default() }
    }

    /// Each token with its gaps: its own missing records, and the revisions between it and the token before it.
    pub fn tokens(mut self) -> impl Iterator<Item = (TokenLife<'a>, Vec<Gap<'a>>)> {
        (0..self.tokens.len()).map(move |index| {
            if index == self.numbering.ends_at {
                self.numbering = self.numbering_from(index);
            }
            let (id, life) = self.tokens[index];
            let mut token = TokenLife::new(id, life, self.fate(index));
            let (revision, issued_at) = (life.revision, Some(id.issued_at));
            let gap = |(first_revision, last_revision), missing, after, before| Gap {
                namespace: token.namespace,
                rotation: token.rotation,
                first_revision,
                last_revision,
                missing,
                after,
                before,
            };
            let mut gaps = Vec::new();
            if was_issued((id, life)) {
                let after = index.checked_sub(1).map(|earlier| self.tokens[earlier].0.issued_at);
                let skipped = self.numbering.advance_to(revision).into_iter();
                gaps.extend(skipped.map(|revisions| gap(revisions, Missing::Tokens, after, issued_at)));
                gaps.extend(
                    life.check
                        .is_none()
                        .then(|| gap((revision, revision), Missing::Issue, issued_at, issued_at)),
                );
            }
            match token.outcome {
                Fate::Unknown if self.was_lost_in_a_restore(index) => token.exceptions.push(
                    "it has no retirement, and etcd seems to have been restored to a time before its issue"
                        .to_owned(),
                ),
                Fate::Unknown => gaps.push(gap(
                    (revision, revision),
                    Missing::Retirement,
                    issued_at,
                    Some(life.expires_at),
                )),
                Fate::InUse | Fate::Retired(_) => {}
            }
            (token, gaps)
        })
    }

    /// The numbering begins again at revision 1, or at a lower revision after the rotation's deletion.
    fn numbering_from(&self, start: usize) -> Numbering {
        let (mut known, mut was_deleted, mut last_end) = (BTreeSet::new(), false, None);
        let mut ends_at = start;
        for &(id, life) in &self.tokens[start..] {
            // A restore can undo a deletion. A token from before it is then retired once more.
            let follows_deletion = was_deleted && last_end <= Some(id.issued_at);
            let goes_back = was_issued((id, life)) && known.last() >= Some(&life.revision);
            if goes_back && (life.revision == 1 || follows_deletion) {
                break;
            }
            known.insert(life.revision);
            was_deleted = life.end.as_ref().is_some_and(|end| end.retirement.cause == Cause::RotationDeleted);
            last_end = last_end.max(life.end.as_ref().map(|end| end.logged_at.trunc_subsecs(0)));
            ends_at += 1;
        }
        known.extend(self.other_revisions.into_iter().flatten());
        Numbering { ends_at, known, highest: 0 }
    }

    fn successors(&self, index: usize) -> impl Iterator<Item = LoggedToken<'a>> {
        self.tokens[index + 1..].iter().copied().filter(|token| was_issued(*token))
    }

    /// There are two slots, so a token is gone once a second one has come after it.
    fn fate(&self, index: usize) -> Fate<'a> {
        let life = self.tokens[index].1;
        let replaces_it = |(next, _): &LoggedToken<'_>| {
            life.rolled_back_at.is_none_or(|at| next.issued_at.timestamp() >= at.timestamp())
        };
        // If a revived token is replaced at once, it was current in the snapshot, so the snapshot has no later token.
        let is_replaced_at = |at: Time| {
            self.successors(index)
                .next()
                .is_some_and(|(next, _)| (next.issued_at - at).abs() < TimeDelta::minutes(1))
        };
        let is_gone = || {
            self.successors(index).filter(replaces_it).nth(1).is_some()
                || self.successors(index).next().is_some_and(|(_, next)| next.revision <= life.revision)
                || Some(life.expires_at) < self.log_ends_at
                || self.revivals_since_issue(index).any(is_replaced_at)
        };
        match &life.end {
            Some(end) => Fate::Retired(&end.retirement.outcome),
            None if is_gone() => Fate::Unknown,
            None => Fate::InUse,
        }
    }

    /// Whether, while the token had a slot, the numbering went back behind it or an older token came back.
    fn was_lost_in_a_restore(&self, index: usize) -> bool {
        let life = self.tokens[index].1;
        let mut numbered_after_it = self.tokens[index + 1..self.numbering.ends_at].iter().take(2);
        // One successor may have come before the restore, and one with the revocation that follows it.
        let had_a_slot_at = |at| self.successors(index).nth(2).is_none_or(|(third, _)| at < third.issued_at);
        numbered_after_it.any(|(_, next)| next.revision <= life.revision)
            || self.revivals_since_issue(index).any(had_a_slot_at)
    }

    /// The times after its issue at which an older token was found to be back.
    fn revivals_since_issue(&self, index: usize) -> impl Iterator<Item = Time> {
        let issued_at = self.tokens[index].0.issued_at;
        self.revivals
            .iter()
            .filter(move |revival| revival.issued_at < issued_at && issued_at < revival.revoked_again_at)
            .map(|revival| revival.revoked_again_at)
    }
}

impl Numbering {
    /// Returns the first and the last of each run of revisions that it skips and the log lacks.
    fn advance_to(&mut self, revision: u32) -> Vec<(u32, u32)> {
        let mut skipped = Vec::new();
        for &next in self.known.range(self.highest.min(revision)..=revision) {
            if next.saturating_sub(self.highest) > 1 {
                skipped.push((self.highest + 1, next - 1));
            }
            self.highest = self.highest.max(next);
        }
        skipped
    }
}

/// Whether the token got its revision when it was issued. If a ledger knows only a token's marker, it gives the token
/// the next free revision.
fn was_issued((id, life): LoggedToken<'_>) -> bool {
    let was_found = life.end.as_ref().is_some_and(|end| {
        matches!(end.retirement.cause, Cause::Revived | Cause::Adopted | Cause::UnknownMarker)
    });
    !was_found || life.check.is_some() || matches!(id.name, Name::CredentialId(_))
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
