//! A ServiceAccount's legacy tokens, which never expire and which no rotation revokes.

use std::collections::{BTreeMap, BTreeSet};

use crate::{
    api::names::ObjectKey,
    cluster::{Cluster, Connection},
    fault::{Fault, Found},
    legacy::{LegacyAccount, LegacySecret},
    text::{some_of, with_hint},
};

/// The legacy token Secrets of some ServiceAccounts, without those that the server refuses.
pub struct LegacyTokens {
    by_account: BTreeMap<ObjectKey, Vec<String>>,
    unlisted: BTreeMap<String, Fault>,
}

impl LegacyTokens {
    pub async fn find(cluster: &Cluster, accounts: impl IntoIterator<Item = &ObjectKey>) -> Self {
        let namespaces: BTreeSet<&str> = accounts.into_iter().map(|key| key.namespace.as_str()).collect();
        let listing = cluster.list_legacy_secrets_in(&namespaces).await;
        let mut by_account: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for secret in listing.items.into_iter().filter(|secret| !secret.is_disabled && !secret.is_deleted) {
            by_account.entry(secret.account).or_default().push(secret.key.name);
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

    /// The parts of a warning, if the account is known to have any.
    pub fn cause_and_hint(&self, account: &ObjectKey) -> Option<(String, String)> {
        let secrets = self.of(account).ok().filter(|secrets| !secrets.is_empty())?;
        let cause = format!(
            "ServiceAccount {account} also has a legacy token in Secret {}, which never expires and is not \
             rotated or revoked",
            some_of(secrets)
        );
        Some((
            cause,
            format!(
                "`tokenrotor legacy list -n {}` shows who uses it, and how to retire it",
                account.namespace
            ),
        ))
    }

    pub fn warning(&self, account: &ObjectKey) -> Option<String> {
        self.cause_and_hint(account).map(|(cause, hint)| with_hint(&cause, Some(&hint)))
    }
}

/// Reads the Secret's ServiceAccount, and adds to `secret` what the account records of its token.
pub async fn consult_account(cluster: &Cluster, secret: &mut LegacySecret) -> Found<LegacyAccount> {
    let account = match secret.account.is_valid() {
        true => cluster.read_legacy_account(&secret.account).await?.filter(|account| !account.is_deleted),
        false => None,
    };
    secret.consult(account.as_ref());
    Ok(account)
}

/// A command to be pasted, such as `tokenrotor legacy retire -n ci jenkins --context prod`.
pub fn command(verb: &str, ObjectKey { namespace, name }: &ObjectKey, connection: &Connection) -> String {
    format!("tokenrotor legacy {verb} -n {namespace} {name}{}", connection.as_flags(""))
}
