//! Finds and deletes a hub's markers on a remote. They are listed there, and known by name and shape: whoever
//! has the hub's credential can change their labels and owners, and make some that no ledger names.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use tokio::time::{Instant, sleep_until};

use super::{account::HubAccount, credential};
use crate::{
    api::{
        self, Slot,
        names::{HUB_ROTATION, ObjectKey},
    },
    cli::output::{self, Spinner, Styled, some_of},
    cluster::API_VERSION,
    delivery::StoredSecret,
    rotation::Rotation,
    workflows::{ClusterHandle, Error},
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

/// A hub's Secrets on a remote.
#[derive(Default)]
pub struct HubSecrets {
    pub markers: Vec<(ObjectKey, StoredSecret)>,
    /// These have the hub's prefix and are neither its markers nor those of the remote's own operator.
    others: Vec<ObjectKey>,
}

/// What [`delete_all`] did.
pub struct Deleted {
    pub markers: Vec<(ObjectKey, String)>,
    pub is_any_held: bool,
}

pub async fn list(remote: ClusterHandle<'_>, account: &HubAccount) -> Result<HubSecrets, Error> {
    let prefix = format!("{}.", account.name());
    let listed = remote.cluster.list_secrets(None, None, |name| name.starts_with(&prefix)).await;
    let listed = listed.map_err(remote.cannot("list Secrets"))?;
    // A name with dots can give a rotation of the remote itself the hub's prefix. Its markers are known by that
    // rotation, which a hub cannot make, and not by their metadata, which a hub could copy.
    let local = match remote.cluster.list_objects::<Rotation>(API_VERSION, "TokenRotation", None).await {
        Err(fault) if fault.is_not_found() => Vec::new(),
        rotations => rotations.map_err(remote.cannot("list TokenRotations"))?,
    };
    let local = local.iter().filter(|rotation| !rotation.is_remote()).map(Rotation::key);
    let local: BTreeSet<ObjectKey> = local
        .flat_map(|key| {
            Slot::BOTH.map(|slot| key.marker(slot)).into_iter().chain([key.ledger(), key.default_target()])
        })
        .collect();

    let mut secrets = HubSecrets::default();
    for (key, secret) in listed {
        if local.contains(&key) && secret.annotation(HUB_ROTATION).is_none() {
            continue;
        } else if is_marker(&key.name, &secret) || key == credential::first_marker(account) {
            secrets.markers.push((key, secret));
        } else {
            secrets.others.push(key);
        }
    }
    Ok(secrets)
}

pub async fn delete_all(remote: ClusterHandle<'_>, account: &HubAccount) -> Result<Deleted, Error> {
    let HubSecrets { markers, others } = list(remote, account).await?;
    for key in others {
        output::warn(&format!(
            "Secret {key} on {remote} has the hub's prefix and is not its marker, so it stays; a token that was \
             bound to it works until it is deleted"
        ));
    }
    let mut deleted = Deleted { markers: Vec::new(), is_any_held: false };
    for (key, secret) in markers {
        let held = remote.cluster.delete_secret(&key, &secret.uid).await;
        let held = held.map_err(remote.cannot(format!("delete the marker {key}")))?;
        remote.did(format!("deleted the marker {key}"));
        if let Some(finalizers) = held.and_then(|secret| secret.held_by) {
            output::warn(&format!(
                "the marker {key} is held by {}: its tokens work for 70 s more",
                some_of(finalizers)
            ));
            deleted.is_any_held = true;
        }
        deleted.markers.push((key, secret.uid));
    }
    Ok(deleted)
}

/// The commands that delete these markers, each on an indented line.
pub fn commands_to_delete(markers: impl IntoIterator<Item = ObjectKey>, flags: &str) -> Styled {
    let mut by_namespace: BTreeMap<String, Vec<String>> = BTreeMap::new();
    for key in markers.into_iter().filter(ObjectKey::is_valid) {
        by_namespace.entry(key.namespace).or_default().push(key.name);
    }
    let command = |(namespace, names): (&String, &Vec<String>)| {
        Styled::line(format!(
            "  kubectl -n {namespace} delete secret --ignore-not-found {}{flags}",
            names.join(" ")
        ))
    };
    by_namespace.iter().map(command).collect()
}

/// `<hub>.<namespace>.<rotation>-slot-a`. With one dot it would be of a local rotation with a dot in its name.
fn is_marker(name: &str, secret: &StoredSecret) -> bool {
    let has_name =
        name.matches('.').count() >= 2 && ["-slot-a", "-slot-b"].iter().any(|end| name.ends_with(end));
    has_name && secret.is_opaque && secret.is_immutable && secret.data.is_empty()
}
