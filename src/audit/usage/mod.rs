//! Who used the tokens of some rotations, and what the log cannot show.

mod doubts;
pub mod report;
pub mod tally;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};

use self::{
    doubts::Coverage,
    report::{Entry, Unattributed, UsageReport},
    tally::Tally,
};
use super::{
    event::{Event, MENTION},
    reader::{Log, Object, Unread},
};
use crate::{api::names::ObjectKey, rotation::Rotation, text::count, token};

/// A search of an audit log for some tokens.
pub struct UsageSearch<'a> {
    tally: Tally,
    tokens: Vec<Entry<'a>>,
    accounts: BTreeSet<&'a ObjectKey>,
}

impl Log for UsageSearch<'_> {
    fn is_mentioned_in(text: &[u8]) -> bool {
        MENTION.is_match(text)
    }

    fn take(&mut self, object: &str) -> Object {
        Event::read(object, |event| self.tally.add(event))
    }
}

impl<'a> UsageSearch<'a> {
    /// A search for every token in the status of `rotations`, and for `credential_ids`.
    pub fn new(rotations: &'a [Rotation], credential_ids: Vec<String>) -> Self {
        let mut tokens: Vec<Entry<'_>> = rotations.iter().flat_map(Entry::all_of).collect();
        for id in credential_ids {
            if tokens.iter().all(|entry| entry.credential_id.as_ref() != Some(&id)) {
                tokens.push(Entry::with_id(id));
            }
        }
        let accounts: BTreeSet<&ObjectKey> = tokens.iter().filter_map(Entry::account).collect();
        let ids = tokens.iter().filter_map(|entry| entry.credential_id.clone());
        Self { tally: Tally::new(ids, accounts.iter().copied().map(username)), tokens, accounts }
    }

    /// The local ServiceAccounts whose UIDs would show whether the log is of this cluster, if no token shows that.
    pub fn accounts_to_compare(&self) -> BTreeSet<&'a ObjectKey> {
        if doubts::known_clusters(&self.tokens, &self.tally).contains(&None) {
            return BTreeSet::new();
        }
        let has_uid =
            |key: &&ObjectKey| self.tally.of_account(&username(key)).is_some_and(|it| !it.uids.is_empty());
        self.tokens
            .iter()
            .filter(|entry| entry.cluster().is_none())
            .filter_map(Entry::account)
            .filter(has_uid)
            .collect()
    }

    /// `uids` has the UIDs of [`Self::accounts_to_compare`], as far as they could be read.
    pub fn finish(self, unread: Unread, uids: &BTreeMap<&ObjectKey, String>) -> UsageReport<'a> {
        let Self { tally, mut tokens, accounts } = self;
        let coverage = Coverage::new(&tokens, &tally, &unread, uids);
        for entry in &mut tokens {
            let usage = entry.usage_in(&tally).cloned().unwrap_or_default();
            entry.conclude(usage, coverage.doubts(entry));
        }

        let mut warnings: Vec<String> = unread.warnings().collect();
        warnings.extend((!tally.has_reads).then(|| doubts::NO_READS.to_owned()));
        if let hours @ 1.. = tally.silent_hours() {
            warnings.push(format!(
                "the log has no event at all in {hours} of its hours: unless it is filtered, a file may be missing"
            ));
        }
        let mut unattributed = Vec::new();
        for key in accounts {
            let Some(account) = tally.of_account(&username(key)) else { continue };
            for (secret, usage) in &account.legacy_tokens {
                tokens.push(Entry::legacy(key.sibling(secret), usage, coverage.doubts_of_any_token()));
            }
            if account.with_other_tokens > 0 {
                warnings.push(format!(
                    "ServiceAccount {key} also made {} with other tokens, such as older revisions or those of Pods",
                    count(account.with_other_tokens, "request")
                ));
            }
            if account.unattributed.count.requests > 0 {
                unattributed.push(Unattributed {
                    service_account: key.to_string(),
                    usage: account.unattributed.clone(),
                });
            }
        }
        let Tally { span, events, own_reviews, .. } = tally;
        UsageReport { span, tokens, unattributed, events, own_reviews, unread, warnings }
    }
}

fn username(account: &ObjectKey) -> String {
    token::username(&account.namespace, &account.name)
}
