//! What `disable` and `retire` check and say before they change anything.

use std::collections::BTreeMap;

use futures::{StreamExt, stream};

use super::{
    consult_account,
    selection::Chosen,
    users::{Search, Users},
};
use crate::{
    api::names::ObjectKey,
    cluster::Cluster,
    evidence::Identity,
    legacy::{LegacySecret, Platform, recent_use},
    text::{count, some_of},
    workflows::{CONCURRENCY, ClusterHandle, Error},
};

/// The identity of every ServiceAccount token has this extra, except that of a legacy token.
const CREDENTIAL_ID: &str = "authentication.kubernetes.io/credential-id";

/// One line of the list, and what speaks against the change.
pub struct Item {
    pub key: ObjectKey,
    pub state: String,
    pub concerns: Vec<String>,
    /// Why the change may not last. That is no reason to leave the token alive.
    pub limit: Option<String>,
}

impl Item {
    pub fn warnings(&self) -> impl Iterator<Item = &String> {
        self.concerns.iter().chain(&self.limit)
    }
}

/// Takes out of `secrets` the tokens that must be left alone, or fails at the first one if the tokens `are_named`.
/// A platform's token stays in only if it is named.
pub async fn spare(
    ClusterHandle { cluster, progress, .. }: ClusterHandle<'_>,
    are_named: bool,
    secrets: &mut Vec<LegacySecret>,
) -> Result<(), Error> {
    let caller = cluster.caller().await.ok();
    let judged = stream::iter(std::mem::take(secrets))
        .map(async |mut secret| (objection(cluster, caller.as_ref(), &mut secret).await, secret))
        .buffered(CONCURRENCY);
    let mut of_platforms: BTreeMap<Platform, Vec<ObjectKey>> = BTreeMap::new();
    for (objection, secret) in judged.collect::<Vec<_>>().await {
        if let Some(platform) = secret.platform.filter(|_| !are_named) {
            of_platforms.entry(platform).or_default().push(secret.key);
            continue;
        }
        match objection {
            None => secrets.push(secret),
            Some((cause, hint)) if are_named => {
                return Err(Error::failed(format!("Secret {} {cause}", secret.key)).with_hint(hint));
            }
            Some((cause, hint)) => {
                progress.warn(&format!("skipped Secret {}, which {cause}: {hint}", secret.key))
            }
        }
    }
    for (platform, keys) in of_platforms {
        let (secrets, names) = (count(keys.len(), "Secret"), some_of(keys));
        progress.warn(&format!("skipped {secrets} that {platform} uses, which only a name selects: {names}"));
    }
    Ok(())
}

/// Why the token must be left alone, completing "the Secret", and what to do.
async fn objection(
    cluster: &Cluster,
    caller: Option<&Identity>,
    secret: &mut LegacySecret,
) -> Option<(&'static str, &'static str)> {
    if caller.is_some_and(|it| it.username == secret.username() && !it.extra.contains_key(CREDENTIAL_ID)) {
        return Some((
            "may hold the very token that you are using, and you would lock yourself out",
            "sign in as someone else",
        ));
    }
    let Ok(account) = consult_account(cluster, secret).await else {
        return Some((
            "may hold another cluster's token",
            "to tell, you need to read its ServiceAccount, and that failed",
        ));
    };
    secret.holds_a_copy(account.as_ref().and_then(|account| account.uid.as_deref())).then_some((
        "holds a token that was issued for another Secret, account or cluster, and has no effect on it",
        "`tokenrotor inspect` says whose it is",
    ))
}

/// An item for each token, with the signs that someone still needs it.
pub async fn items(
    ClusterHandle { cluster, progress, .. }: ClusterHandle<'_>,
    Chosen { secrets, tracked_since, .. }: &Chosen,
) -> Vec<Item> {
    let (users, now) = (Search::Workloads.run(cluster, secrets, progress).await, cluster.now());
    let item = |(secret, users): (&LegacySecret, Users)| {
        let last_use = secret.last_use(*tracked_since);
        let recent = recent_use(secret, last_use, now);
        let names = users.names();
        let named = (!names.is_empty()).then(|| format!("it is named by {}", some_of(names)));
        Item {
            key: secret.key.clone(),
            state: format!("the token of {}; last used: {last_use}", secret.account.name),
            concerns: [recent, named, users.doubt()].into_iter().flatten().collect(),
            limit: None,
        }
    };
    secrets.iter().zip(users).map(item).collect()
}
