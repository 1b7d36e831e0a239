//! What `disable` and `retire` check and say before they change anything.

use chrono::TimeDelta;
use futures::{StreamExt, stream};

use super::{
    selection::{Chosen, Subjects},
    users::Search,
};
use crate::{
    api::names::ObjectKey,
    cli::output::{self, Grade, Spinner, Styled, some_of},
    cluster::Cluster,
    evidence::Identity,
    legacy::{LastUse, LegacySecret},
    workflows::{CONCURRENCY, Error},
};

/// A token that was used within this time probably has a user who will miss it.
pub const LATELY: TimeDelta = TimeDelta::days(30);
/// Every token has one in its identity, except a legacy token.
const CREDENTIAL_ID: &str = "authentication.kubernetes.io/credential-id";

/// One line of the list, and what speaks against the change.
pub struct Item {
    pub key: ObjectKey,
    pub state: String,
    pub concerns: Vec<String>,
}

/// Takes out the tokens that must be left alone. It is an error if one of them was asked for by name.
pub async fn spare(
    cluster: &Cluster,
    subjects: &Subjects,
    secrets: &mut Vec<LegacySecret>,
) -> Result<(), Error> {
    let caller = cluster.caller().await.ok();
    let judged = stream::iter(std::mem::take(secrets))
        .map(async |secret| (objection(cluster, caller.as_ref(), &secret).await, secret))
        .buffered(CONCURRENCY);
    for (objection, secret) in judged.collect::<Vec<_>>().await {
        match objection {
            None => secrets.push(secret),
            Some(cause) if subjects.are_named() => {
                return Err(Error::failed(format!("Secret {} {cause}", secret.key)));
            }
            Some(cause) => output::warn(&format!("skipped Secret {}, which {cause}", secret.key)),
        }
    }
    Ok(())
}

pub async fn objection(
    cluster: &Cluster,
    caller: Option<&Identity>,
    secret: &LegacySecret,
) -> Option<&'static str> {
    if caller.is_some_and(|it| it.username == secret.username() && !it.extra.contains_key(CREDENTIAL_ID)) {
        return Some(
            "may hold the very token that you are using, and you would lock yourself out: sign in as someone else",
        );
    }
    let account =
        if secret.account.is_valid() { cluster.read_account(&secret.account).await } else { Ok(None) };
    let Ok(account) = account else {
        return Some(
            "may hold another cluster's token: to tell, you need to read its ServiceAccount, and that failed",
        );
    };
    secret.holds_a_copy(account.as_ref().map(|account| account.uid.as_str())).then_some(
        "holds a token that was issued for another Secret, account or cluster, and has no power over it: \
         `tokenrotor inspect` says whose it is",
    )
}

/// An item for each token, with the signs that someone still needs it.
pub async fn items(cluster: &Cluster, Chosen { secrets, tracked_since, .. }: &Chosen) -> Vec<Item> {
    let (users, now) = (Search::WORKLOADS.run(cluster, secrets, &Spinner::start()).await, cluster.now());
    let item = |(secret, users): (&LegacySecret, super::users::Users)| {
        let last_use = secret.last_use(*tracked_since);
        let recent = match last_use {
            LastUse::On(day) if secret.was_tried => {
                Some(format!("someone tried it on {day}, while it was disabled"))
            }
            LastUse::On(day) if !last_use.is_longer_ago(LATELY, now) => {
                Some(format!("it was used lately, on {day}"))
            }
            LastUse::NotSince(day) if !last_use.is_longer_ago(LATELY, now) => {
                Some(format!("a use before {day} would not be known"))
            }
            LastUse::Unknown => Some("its last use is unknown".to_owned()),
            LastUse::On(_) | LastUse::NotSince(_) => None,
        };
        let names = users.names();
        let named = (!names.is_empty()).then(|| format!("it is named by {}", some_of(names)));
        Item {
            key: secret.key.clone(),
            state: format!("the token of {}; last used: {last_use}", secret.account.name),
            concerns: [recent, named, users.doubt()].into_iter().flatten().collect(),
        }
    };
    secrets.iter().zip(users).map(item).collect()
}

/// To standard error, since it is not the result.
pub fn show(items: &[Item]) {
    let lines = items.iter().map(|Item { key, state, concerns }| {
        let concerns: Styled = concerns.iter().map(|concern| Grade::Warning.line(concern)).collect();
        Styled::line(format!("Secret {key}: {state}")) + concerns.indented()
    });
    output::prompt(lines.collect::<Styled>());
}
