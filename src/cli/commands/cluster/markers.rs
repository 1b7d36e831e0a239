//! Deletes all of a hub's markers on a remote. They are listed there, and known by name and shape: whoever
//! has the hub's credential can change their labels and owners, and make some that no ledger names.

use std::time::Duration;

use tokio::time::{Instant, sleep_until};

use super::{account::HubAccount, credential};
use crate::{
    api,
    cli::{
        Error,
        output::{self, Spinner, some_of},
        setup::Site,
    },
    delivery::StoredSecret,
};

/// How long the API server accepts a token whose marker or account is deleted, and held by a finalizer.
const LEEWAY: Duration = Duration::from_secs(60);
/// How far an API server may lag behind etcd, and so cache a token after its deletion.
const LAG: Duration = Duration::from_secs(3);

/// When the API servers stop accepting the tokens of something that was just deleted.
pub struct CacheExpiry(Instant);

impl CacheExpiry {
    pub fn from_now(ttl: api::Duration, is_held: bool) -> Self {
        let leeway = if is_held { LEEWAY } else { Duration::ZERO };
        Self(Instant::now() + Duration::from_secs(ttl.as_secs().into()) + LAG + leeway)
    }

    pub async fn wait(self, tokens: &str) {
        let spinner = Spinner::start();
        let seconds = self.0.saturating_duration_since(Instant::now()).as_secs();
        spinner.show(format!("waiting {seconds} s for the remote's API servers to forget {tokens}"));
        sleep_until(self.0).await;
    }
}

/// Returns whether a finalizer holds one of them.
pub async fn delete_all(remote: Site<'_>, account: &HubAccount) -> Result<bool, Error> {
    let prefix = format!("{}.", account.name());
    let listed = remote.cluster.list_secrets(None, None, |name| name.starts_with(&prefix)).await;
    let mut is_any_held = false;
    for (key, secret) in listed.map_err(remote.cannot("list Secrets"))? {
        if !(is_marker(&key.name, &secret) || key == credential::first_marker(account)) {
            output::warn(&format!(
                "Secret {key} on {remote} has the hub's prefix and is not its marker, so it stays; a token \
                 that was bound to it works until it is deleted"
            ));
            continue;
        }
        let deleted = remote.cluster.delete_secret(&key, &secret.uid).await;
        let held = deleted.map_err(remote.cannot(format!("delete the marker {key}")))?;
        remote.did(format!("deleted the marker {key}"));
        if let Some(finalizers) = held.and_then(|secret| secret.held_by) {
            output::warn(&format!(
                "the marker {key} is held by {}: its tokens work for 70 s more",
                some_of(finalizers)
            ));
            is_any_held = true;
        }
    }
    Ok(is_any_held)
}

/// `<hub>.<namespace>.<rotation>-slot-a`. With one dot it would be of a local rotation with a dot in its name.
fn is_marker(name: &str, secret: &StoredSecret) -> bool {
    let has_name =
        name.matches('.').count() >= 2 && ["-slot-a", "-slot-b"].iter().any(|end| name.ends_with(end));
    has_name && secret.is_opaque && secret.is_immutable && secret.data.is_empty()
}
