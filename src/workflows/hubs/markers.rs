//! Finds and deletes a hub's markers on a remote. They are listed there, and known by name and shape: whoever
//! has the hub's credential can change their labels and owners, and make some that no ledger names.

use std::collections::BTreeSet;

use crate::{
    api::{
        Slot,
        names::{HUB_ROTATION, ObjectKey},
    },
    cluster::API_VERSION,
    delivery::StoredSecret,
    hub::HubAccount,
    rotation::Rotation,
    text::some_of,
    workflows::{ClusterHandle, Error},
};

/// The two markers of a remote rotation, unless they are another rotation's.
pub fn of_rotation(account: &HubAccount, rotation: &Rotation) -> Vec<ObjectKey> {
    let remote = rotation.named_remote().filter(|_| rotation.reported_without_slots().is_none());
    let names = remote.map(|remote| remote.names(rotation.key(), account.name()));
    names.into_iter().flat_map(|names| Slot::BOTH.map(|slot| names.marker(slot))).collect()
}

/// The same, each with the rotation's key.
pub fn slots_of(account: &HubAccount, rotation: &Rotation) -> Vec<(ObjectKey, ObjectKey)> {
    of_rotation(account, rotation).into_iter().map(|marker| (marker, rotation.key().clone())).collect()
}

/// For a caller with only the hub's own rights, which lists nothing. A marker that it may not read is left out.
pub async fn read_each(
    remote: ClusterHandle<'_>,
    account: &HubAccount,
    keys: impl Iterator<Item = &ObjectKey>,
) -> Result<Vec<(ObjectKey, StoredSecret)>, Error> {
    let mut markers = Vec::new();
    for key in keys {
        let found = match remote.cluster.read_secret(key).await {
            Err(fault) if fault.is_forbidden() => None,
            found => found.map_err(remote.cannot(format!("read the marker {key}")))?,
        };
        markers.extend(found.filter(|it| account.is_marker(key, it)).map(|it| (key.clone(), it)));
    }
    Ok(markers)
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
    /// Each with its UID.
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
        } else if account.is_marker(&key, &secret) {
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
        remote.progress.warn(&format!(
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
            remote.progress.warn(&format!(
                "the marker {key} is held by {}: its tokens work for 70 s more",
                some_of(finalizers)
            ));
            deleted.is_any_held = true;
        }
        deleted.markers.push((key, secret.uid));
    }
    Ok(deleted)
}
