//! The legacy tokens of a cluster, the riskiest first. It changes nothing.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
};

use chrono::NaiveDate;
use serde::Serialize;

use super::{
    rights,
    selection::{Chosen, Filter, UNKNOWN_USE},
    users::{Search, User, Users},
};
use crate::{
    api::names::ObjectKey,
    json::serialize_sorted,
    legacy::{Creator, LastUse, LegacyAccount, LegacySecret, NextStep},
    rbac::privilege::{Privilege, Rights},
    text::some_of,
    time::Time,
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
    let (rights, users, rotated, stored) = tokio::join!(
        rights::review(cluster, accounts.iter().collect(), progress),
        search.run(cluster, &secrets, progress),
        rotated_accounts(session, filter.namespace(session)),
        read_accounts(session, filter.namespace(session), &accounts),
    );
    progress.waiting(None);

    let now = cluster.now();
    let entry = |(mut secret, users): (LegacySecret, Users)| {
        if let Some(stored) = &stored {
            secret.consult(stored.get(&secret.account));
        }
        let (account, last_use) = (&secret.account, secret.last_use(tracked_since));
        let next = NextStep::of(&secret, last_use, !users.names().is_empty(), rotated.contains(account), now);
        Entry { rights: rights.get(account).copied().unwrap_or_default(), secret, last_use, users, next }
    };
    let mut entries: Vec<Entry> = secrets.into_iter().zip(users).map(entry).collect();
    entries.sort_by_key(Entry::urgency);
    Ok(entries)
}

/// Absent if they could not be listed.
async fn read_accounts(
    session: &Session,
    namespace: Option<&str>,
    keys: &BTreeSet<ObjectKey>,
) -> Option<BTreeMap<ObjectKey, LegacyAccount>> {
    if keys.is_empty() {
        return Some(BTreeMap::new());
    }
    let is_wanted = |account: &LegacyAccount| !account.is_deleted && keys.contains(&account.key);
    let accounts = session.cluster.list_legacy_accounts(namespace, is_wanted).await.ok()?;
    Some(accounts.into_iter().map(|account| (account.key.clone(), account)).collect())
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
    let revivals = entries.iter().any(|entry| entry.secret.is_revived().is_none()).then(|| {
        "it is unknown whether a retired token has come back: it takes the right to list ServiceAccounts"
            .to_owned()
    });
    rights
        .into_iter()
        .chain(uses.then(|| format!("some last uses are unknown: {UNKNOWN_USE}")))
        .chain(users)
        .chain(revivals)
        .collect()
}

impl Entry {
    /// Revived tokens, then others that work, then disabled ones; each by rights, where unknown rights rank high.
    pub fn urgency(&self) -> impl Ord + use<> {
        let privilege = self.rights.privilege.unwrap_or(Privilege::Writes);
        let is_quiet = self.secret.is_disabled && !self.secret.was_tried;
        let is_revived = self.secret.is_revived() == Some(true);
        (!is_revived, is_quiet, Reverse((privilege, !self.rights.is_exact)), Reverse(self.last_use))
    }
}

/// An [`Entry`] as `-o json` prints it.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct EntryOutput<'a> {
    namespace: &'a str,
    name: &'a str,
    service_account: &'a str,
    created_at: Time,
    last_used: Option<NaiveDate>,
    not_used_since: Option<NaiveDate>,
    disabled: bool,
    disabled_since: Option<NaiveDate>,
    tried: bool,
    revived: Option<bool>,
    retired_at: Option<Time>,
    cluster_admin: Option<bool>,
    rights: Option<Privilege>,
    may_have_more_rights: bool,
    used_by: Option<Vec<User<'a>>>,
    used_by_unknown: &'a [String],
    made_by: Option<&'a Creator>,
    next: &'a NextStep,
}

impl Serialize for Entry {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let Self { secret, last_use, rights, users, next } = self;
        let output = EntryOutput {
            namespace: &secret.key.namespace,
            name: &secret.key.name,
            service_account: &secret.account.name,
            created_at: secret.created_at,
            last_used: secret.last_used,
            not_used_since: if let LastUse::NotSince(day) = last_use { Some(*day) } else { None },
            disabled: secret.is_disabled,
            disabled_since: secret.disabled_since,
            tried: secret.was_tried,
            revived: secret.is_revived(),
            retired_at: secret.retired_at(),
            cluster_admin: rights.is_cluster_admin,
            rights: rights.privilege,
            may_have_more_rights: !rights.is_exact,
            used_by: users.each(),
            used_by_unknown: &users.unknown,
            made_by: secret.creator.as_ref(),
            next,
        };
        serialize_sorted(output, serializer)
    }
}
