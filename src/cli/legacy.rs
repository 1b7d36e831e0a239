//! A ServiceAccount's legacy tokens, which never expire and which no rotation revokes.

use std::collections::{BTreeMap, BTreeSet};

use super::output::some_of;
use crate::{api::names::ObjectKey, cluster::Cluster, rotation::Fault};

/// The legacy token Secrets of some ServiceAccounts.
pub struct LegacyTokens {
    by_account: BTreeMap<ObjectKey, Vec<String>>,
    unlisted: BTreeMap<String, Fault>,
}

impl LegacyTokens {
    pub async fn find(cluster: &Cluster, accounts: impl IntoIterator<Item = &ObjectKey>) -> Self {
        let namespaces: BTreeSet<&str> = accounts.into_iter().map(|key| key.namespace.as_str()).collect();
        let listing = cluster.list_legacy_tokens(&namespaces).await;
        let mut by_account: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for token in listing.items {
            by_account.entry(token.account).or_default().push(token.secret);
        }
        Self { by_account, unlisted: listing.unlisted }
    }

    /// The Secrets' names, or why they are not known.
    pub fn of(&self, account: &ObjectKey) -> Result<&[String], &Fault> {
        match self.unlisted.get(&account.namespace) {
            Some(fault) => Err(fault),
            None => Ok(self.by_account.get(account).map_or(&[], Vec::as_slice)),
        }
    }

    /// A warning, if the account is known to have any.
    pub fn warning(&self, account: &ObjectKey) -> Option<String> {
        let secrets = self.of(account).ok().filter(|secrets| !secrets.is_empty())?;
        Some(format!(
            "ServiceAccount {account} also has a legacy token in Secret {}, which never expires and is not \
             rotated or revoked: move its users to a target, then delete that Secret",
            some_of(secrets)
        ))
    }
}
