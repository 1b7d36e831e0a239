//! Signs that a token in use has died by itself. One reply can be wrong, so a sign only calls for a new token.
//! The old one is given up early only when the API server has said twice that it cannot work.

use chrono::TimeDelta;

use crate::{
    api::Cause,
    evidence::{Review, SlotState, Slots, Verdict},
    rotation::{
        checks::preflight::Preflight,
        ledger::{Issued, Ledger},
    },
    time::Time,
};

/// Between two reads that count as two: longer than an API server lags behind etcd.
const SECOND_READ: TimeDelta = TimeDelta::seconds(2);
/// Between two rejections that count as two: longer than one API server lags behind another.
const SECOND_PROBE: TimeDelta = TimeDelta::seconds(5);

#[derive(Clone, Debug, Eq, Hash, PartialEq)]
pub struct Doubt {
    pub cause: Cause,
    /// The API server has said it twice, or has shown what took the marker's place.
    pub is_certain: bool,
}

/// The signs that earlier reconciles saw, and that none has seen contradicted.
#[derive(Clone, Debug, Default, Eq, Hash, PartialEq)]
pub struct Doubts {
    first_reads: Vec<FirstRead>,
    rejections: Option<Rejections>,
}

/// When a reconcile first read a sign that the token of `revision` is dead.
#[derive(Clone, Debug, Eq, Hash, PartialEq)]
struct FirstRead {
    revision: i64,
    cause: Cause,
    at: Time,
}

/// The 401s in a row that the current token got.
#[derive(Clone, Debug, Eq, Hash, PartialEq)]
struct Rejections {
    revision: i64,
    first_at: Time,
    last_at: Time,
    /// Since when they are known to be the API server's own.
    certain_since: Option<Time>,
}

/// What the reads of one reconcile show of a token's marker or ServiceAccount.
struct Sign {
    cause: Cause,
    /// The object is not merely missing: a deleted or a different object was found under its name.
    is_replaced: bool,
}

fn sign(issued: &Issued, slots: &Slots, checks: Option<&Preflight>) -> Option<Sign> {
    if let Some(marker) = issued.marker.as_ref().filter(|marker| slots.have_lost(marker)) {
        return Some(Sign {
            cause: Cause::MarkerDeleted,
            is_replaced: slots[marker.slot] != SlotState::Free,
        });
    }
    let account = checks?.account.as_ref().ok()?;
    let bound_to = issued.token.as_ref()?.claims().kubernetes.serviceaccount.as_ref()?;
    let is_gone = account.as_ref().is_none_or(|account| account.uid.as_ref() != Some(&bound_to.uid));
    is_gone.then_some(Sign { cause: Cause::ServiceAccountDeleted, is_replaced: account.is_some() })
}

impl Doubts {
    /// `read_at` is the start of the reconcile.
    pub fn about(
        &self,
        issued: &Issued,
        slots: &Slots,
        checks: Option<&Preflight>,
        read_at: Time,
    ) -> Option<Doubt> {
        let Some(Sign { cause, is_replaced }) = sign(issued, slots, checks) else {
            return self.by_rejections(issued);
        };
        let is_repeated =
            self.first_read(issued.revision, &cause).is_some_and(|at| at + SECOND_READ <= read_at);
        let is_certain = match cause {
            Cause::MarkerDeleted => is_replaced || is_repeated,
            // While there is no ServiceAccount, no token can be minted, so nothing is gained by a free slot.
            _ => is_replaced && is_repeated,
        };
        Some(Doubt { cause, is_certain })
    }

    /// One rejection is no doubt yet, since one server of several may lag.
    fn by_rejections(&self, issued: &Issued) -> Option<Doubt> {
        let Rejections { first_at, last_at, certain_since, .. } = self.rejections_of(issued)?;
        let is_certain = certain_since.is_some_and(|since| since + SECOND_PROBE <= *last_at);
        (*first_at + SECOND_PROBE <= *last_at).then_some(Doubt { cause: Cause::Rejected, is_certain })
    }

    /// Whether its last probe got a 401.
    pub fn was_rejected(&self, issued: &Issued) -> bool {
        self.rejections_of(issued).is_some()
    }

    /// Takes a review of the current token.
    pub fn reviewed(&mut self, revision: i64, review: &Review, now: Time) {
        let before = self.rejections.take().filter(|before| before.revision == revision);
        let (first_at, certain_since) = before.map_or((now, None), |it| (it.first_at, it.certain_since));
        let certain_since = (review.verdict() == Verdict::Rejected).then(|| certain_since.unwrap_or(now));
        self.rejections = review.may_be_rejected().then_some(Rejections {
            revision,
            first_at,
            last_at: now,
            certain_since,
        });
    }

    /// Ends a reconcile: keeps the signs that it saw, and forgets the others.
    pub fn keep(&mut self, ledger: &Ledger, slots: &Slots, checks: Option<&Preflight>, now: Time) {
        let seen = ledger.in_use().filter_map(|issued| {
            let Sign { cause, .. } = sign(issued, slots, checks)?;
            let at = self.first_read(issued.revision, &cause).unwrap_or(now);
            Some(FirstRead { revision: issued.revision, cause, at })
        });
        self.first_reads = seen.collect();
        let is_current = |revision| ledger.current.as_ref().is_some_and(|it| it.revision == revision);
        self.rejections.take_if(|rejections| !is_current(rejections.revision));
    }

    /// Whether the next reconcile must read from the API server, and not from a cache.
    pub fn need_fresh_reads(&self) -> bool {
        !self.first_reads.is_empty()
    }

    pub fn second_reads(&self) -> impl Iterator<Item = Time> {
        self.first_reads.iter().map(|read| read.at + SECOND_READ)
    }

    /// When to ask about a rejected token again: less often as time goes by.
    pub fn next_probe_at(&self) -> Option<Time> {
        let Rejections { first_at, last_at, .. } = self.rejections.as_ref()?;
        Some(*last_at + ((*last_at - *first_at) / 4).clamp(SECOND_PROBE, TimeDelta::minutes(5)))
    }

    /// A jump of the clock must not pass for the time between two answers.
    pub(super) fn clock_jumped(&mut self, jump: TimeDelta) {
        let rejected =
            self.rejections.iter_mut().flat_map(|Rejections { first_at, last_at, certain_since, .. }| {
                [first_at, last_at].into_iter().chain(certain_since)
            });
        self.first_reads.iter_mut().map(|read| &mut read.at).chain(rejected).for_each(|time| *time += jump);
    }

    fn rejections_of(&self, issued: &Issued) -> Option<&Rejections> {
        self.rejections.as_ref().filter(|rejections| rejections.revision == issued.revision)
    }

    fn first_read(&self, revision: i64, cause: &Cause) -> Option<Time> {
        self.first_reads
            .iter()
            .find(|read| read.revision == revision && read.cause == *cause)
            .map(|read| read.at)
    }
}
