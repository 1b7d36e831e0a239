//! The legacy tokens of a cluster, the riskiest first. It changes nothing.

use std::{cmp::Reverse, collections::BTreeSet};

use chrono::NaiveDate;
use serde::Serialize;
use serde_json::json;

use super::{
    rights,
    selection::{Chosen, Filter, UNKNOWN_USE},
    users::{Search, Users},
};
use crate::{
    api::names::ObjectKey,
    legacy::{LastUse, LegacySecret, NextStep},
    rbac::privilege::{Privilege, Rights},
    text::some_of,
    workflows::{Error, session::Session},
};

pub struct Entry {
    pub secret: LegacySecret,
    pub last_use: LastUse,
    pub rights: Rights,
    pub users: Users,
    pub next: NextStep,
}

pub async fn run(session: &Session, filter: &Filter, search: Search) -> Result<Vec<Entry>, Error> {
    let (cluster, progress) = (&session.cluster, &*session.progress);
    let Chosen { secrets, tracked_since, .. } = filter.fetch(session).await?;
    let accounts: BTreeSet<ObjectKey> = secrets.iter().map(|secret| secret.account.clone()).collect();
    let (rights, users, rotated) = tokio::join!(
        rights::review(cluster, accounts.iter().collect(), progress),
        search.run(cluster, &secrets, progress),
        rotated_accounts(session, filter.namespace(session)),
    );
    progress.waiting(None);

    let now = cluster.now();
    let entry = |(secret, users): (LegacySecret, Users)| {
        let (account, last_use) = (&secret.account, secret.last_use(tracked_since));
        let next = NextStep::of(&secret, last_use, !users.names().is_empty(), rotated.contains(account), now);
        Entry { rights: rights.get(account).copied().unwrap_or_default(), secret, last_use, users, next }
    };
    let mut entries: Vec<Entry> = secrets.into_iter().zip(users).map(entry).collect();
    entries.sort_by_key(Entry::urgency);
    Ok(entries)
}

/// Empty without the CRD, or without the right to see rotations.
async fn rotated_accounts(session: &Session, namespace: Option<&str>) -> BTreeSet<ObjectKey> {
    let listed = session.list(namespace, None).await.unwrap_or_default();
    let specs = listed.into_iter().filter_map(|listed| listed.rotation.spec.ok());
    specs.filter(|spec| spec.cluster.is_none()).map(|spec| spec.service_account).collect()
}

/// What the list could not find out.
pub fn doubts(entries: &[Entry]) -> Vec<String> {
    let unlisted: BTreeSet<&String> = entries.iter().flat_map(|entry| &entry.users.unknown).collect();
    let rights = entries.iter().any(|entry| !entry.rights.is_exact).then(|| {
        "some rights are unknown: it takes the right to review access, and to list every role and binding"
            .to_owned()
    });
    let uses = entries.iter().any(|entry| entry.last_use == LastUse::Unknown);
    let users = (!unlisted.is_empty())
        .then(|| format!("some users are unknown, since these could not be listed: {}", some_of(unlisted)));
    rights
        .into_iter()
        .chain(uses.then(|| format!("some last uses are unknown: {UNKNOWN_USE}")))
        .chain(users)
        .collect()
}

impl Entry {
    /// Tokens that work, before disabled ones; then by rights, where unknown ones may be the most.
    fn urgency(&self) -> (bool, Reverse<(Privilege, bool)>, Reverse<LastUse>) {
        let privilege = self.rights.privilege.unwrap_or(Privilege::Writes);
        let is_quiet = self.secret.is_disabled && !self.secret.was_tried;
        (is_quiet, Reverse((privilege, !self.rights.is_exact)), Reverse(self.last_use))
    }
}

impl Serialize for Entry {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let Self { secret, last_use, rights, users, next } = self;
        let not_used_since: Option<&NaiveDate> =
            if let LastUse::NotSince(day) = last_use { Some(day) } else { None };
        json!({
            "namespace": secret.key.namespace,
            "name": secret.key.name,
            "serviceAccount": secret.account.name,
            "createdAt": secret.created_at,
            "lastUsed": secret.last_used,
            "notUsedSince": not_used_since,
            "disabled": secret.is_disabled,
            "disabledSince": secret.disabled_since,
            "tried": secret.was_tried,
            "clusterAdmin": rights.is_cluster_admin,
            "rights": rights.privilege,
            "mayHaveMoreRights": !rights.is_exact,
            "usedBy": users.json(),
            "usedByUnknown": users.unknown,
            "madeBy": secret.creator,
            "next": next,
        })
        .serialize(serializer)
    }
}
