//! Why a log may lack the uses of a token. A token is "not seen" only if none of these holds.

use std::collections::{BTreeMap, BTreeSet};

use chrono::TimeDelta;

use super::{
    report::{Entry, Origin},
    tally::{Tally, Usage},
    username,
};
use crate::{api::names::ObjectKey, audit::reader::Unread, text::count, time::stamp};

pub const NO_READS: &str =
    "the log has no get or list by any ServiceAccount, so its policy or its export may leave reads out";

/// The times of a status are cut to whole seconds.
const ROUNDING: TimeDelta = TimeDelta::seconds(1);

/// A remote cluster's name, or none for the cluster of the rotations.
type ClusterName<'a> = Option<&'a str>;

/// Which clusters, times and requests the log is known to cover.
pub struct Coverage<'a> {
    tally: &'a Tally,
    unread: &'a Unread,
    /// The UIDs of the ServiceAccounts in the cluster of the rotations.
    uids: &'a BTreeMap<&'a ObjectKey, String>,
    known_clusters: BTreeSet<ClusterName<'a>>,
    /// The clusters in which a token was issued while the log was being written.
    issuing_clusters: BTreeSet<ClusterName<'a>>,
}

/// The clusters that the log is known to come from, since it has a trace of one of their tokens.
pub fn known_clusters<'a>(tokens: &[Entry<'a>], tally: &Tally) -> BTreeSet<ClusterName<'a>> {
    let is_traced = |entry: &&Entry<'_>| entry.usage_in(tally).is_some_and(Usage::is_in_the_log);
    tokens.iter().filter(|entry| entry.origin.is_some()).filter(is_traced).map(Entry::cluster).collect()
}

impl<'a> Coverage<'a> {
    pub fn new(
        tokens: &[Entry<'a>],
        tally: &'a Tally,
        unread: &'a Unread,
        uids: &'a BTreeMap<&'a ObjectKey, String>,
    ) -> Self {
        // tokenrotor checks a new token under its own name, unless the token is for other audiences.
        let was_checked_meanwhile = |entry: &&Entry<'_>| {
            entry.credential_id.is_some()
                && entry.origin.as_ref().is_some_and(|origin| {
                    !has_own_audience(origin)
                        && tally.span.from <= Some(origin.issued_at)
                        && Some(origin.issued_at + ROUNDING) < tally.span.to
                })
        };
        let issuing_clusters = tokens.iter().filter(was_checked_meanwhile).map(Entry::cluster).collect();
        Self { tally, unread, uids, known_clusters: known_clusters(tokens, tally), issuing_clusters }
    }

    pub fn doubts(&self, entry: &Entry<'_>) -> Vec<String> {
        let Some(usage) = entry.usage_in(self.tally) else {
            return vec!["it has no credential ID, so no log can show its use".to_owned()];
        };
        let origin = entry.origin.as_ref();
        let doubts = [
            origin.and_then(|origin| other_audiences(origin, usage)),
            origin.and_then(|_| self.other_cluster(entry)),
            origin.filter(|_| !usage.is_in_the_log()).and_then(|origin| self.other_time(origin)),
            self.unnamed_tokens(entry),
        ];
        doubts.into_iter().flatten().chain(self.doubts_of_any_token()).collect()
    }

    pub fn doubts_of_any_token(&self) -> Vec<String> {
        let doubts = [
            (!self.tally.has_reads).then(|| NO_READS.to_owned()),
            (self.unread.count > 0).then(|| "a part of the log was not read".to_owned()),
        ];
        doubts.into_iter().flatten().collect()
    }

    fn other_cluster(&self, entry: &Entry<'_>) -> Option<String> {
        let cluster = entry.cluster();
        if self.known_clusters.contains(&cluster) {
            return None;
        }
        let has_another_uid = |key: &&ObjectKey| {
            let in_the_log = self.tally.of_account(&username(key));
            cluster.is_none()
                && self.uids.get(key).zip(in_the_log).is_some_and(|(uid, it)| !it.uids.contains(uid))
        };
        if let Some(key) = entry.account().filter(has_another_uid) {
            return Some(format!(
                "the log's ServiceAccount {key} has another UID: it is another cluster's log, or from before the \
                 account was made again"
            ));
        }
        match (self.known_clusters.first(), cluster) {
            (Some(Some(other)), _) => Some(format!("it is the log of another cluster, {other}")),
            (Some(None), Some(own)) => Some(format!("it is the log of the hub, and the token is from the cluster {own}")),
            // Without credential IDs, no log has a trace of a token.
            _ if !self.tally.has_credential_ids && self.tally.has_unattributed => None,
            _ if self.issuing_clusters.contains(&cluster) => Some(
                "the log lacks the check that tokenrotor makes of a new token: it is another cluster's log, or a \
                 part of it is missing"
                    .to_owned(),
            ),
            (_, own) => own.map(|own| format!("nothing shows that it is the log of the token's cluster, {own}")),
        }
    }

    fn other_time(&self, origin: &Origin<'_>) -> Option<String> {
        if self.tally.span.to < Some(origin.issued_at) {
            return Some(format!("the log ends before the token was issued, at {}", stamp(origin.issued_at)));
        }
        (self.tally.span.from > Some(origin.dead_at + ROUNDING))
            .then(|| format!("the log begins after the token's end, at {}", stamp(origin.dead_at)))
    }

    fn unnamed_tokens(&self, entry: &Entry<'_>) -> Option<String> {
        let account = entry.account().and_then(|key| Some((key, self.tally.of_account(&username(key))?)));
        let Some(((key, account), origin)) = account.zip(entry.origin.as_ref()) else {
            return match (self.tally.has_credential_ids, self.tally.has_unattributed) {
                (false, _) => Some("the log names no credential IDs: give the rotation's name to see its ServiceAccount's requests"),
                (true, true) => Some("the log has requests of ServiceAccounts for which it names no token"),
                (true, false) => None,
            }
            .map(str::to_owned);
        };
        let made = account.unattributed.count;
        let is_in_its_life =
            made.last_seen >= Some(origin.issued_at) && made.first_seen <= Some(origin.dead_at + ROUNDING);
        is_in_its_life.then(|| {
            format!(
                "the log names no credential ID for {} of ServiceAccount {key}",
                count(made.requests, "request")
            )
        })
    }
}

/// Vault, a webhook or a kubelet checks a token by a TokenReview, whose event names only the one who asks.
fn other_audiences(origin: &Origin<'_>, usage: &Usage) -> Option<String> {
    let cause = match origin.is_of_an_older_spec {
        false if has_own_audience(origin) => "it has audiences of its own",
        true if !usage.was_reviewed => {
            "the spec has changed since its issue, so it may have audiences of its own"
        }
        // Such a rotation keeps its token through a change of the spec, so its status shows no change.
        false if !usage.was_reviewed && !origin.rotation.spec.as_ref().is_ok_and(|spec| !spec.suspend) => {
            "its rotation is suspended or invalid, so it may have audiences of its own"
        }
        _ => return None,
    };
    Some(format!("{cause}, and a use there is not logged under its name"))
}

fn has_own_audience(origin: &Origin<'_>) -> bool {
    origin.rotation.spec.as_ref().is_ok_and(|spec| spec.has_own_audience())
}
