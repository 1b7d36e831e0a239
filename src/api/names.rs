//! The names of objects. Those of a rotation's Secrets are derived from its own and never stored.

use std::fmt;

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::Slot;

pub const FINALIZER: &str = "tokenrotor.dev/revoke-tokens";
/// A remote rotation's.
pub const REMOTE_FINALIZER: &str = "tokenrotor.dev/revoke-remote-tokens";
/// Holds a RemoteCluster while rotations name it.
pub const CLUSTER_FINALIZER: &str = "tokenrotor.dev/rotations";
/// On a RemoteCluster: its deleted rotations go without waiting for their tokens to die.
pub const FORCE_REMOVAL: &str = "tokenrotor.dev/force-removal";
/// The value of [`FORCE_REMOVAL`] once `forgetAfter` has passed. The operators then delete the rotations too.
pub const FORGOTTEN: &str = "forgetAfter";
/// On a RemoteCluster: the UIDs of the hub's accounts in clusters that it named before, separated by commas.
/// Their tokens may still work there, so they are never sent to this one.
pub const FORMER_ACCOUNTS: &str = "tokenrotor.dev/former-accounts";
/// On a RemoteCluster or a source, and on each marker that was taken over: when `cluster adopt` ran.
pub const ADOPTED_AT: &str = "tokenrotor.dev/adopted-at";
pub const SET_KIND: &str = "TokenRotationSet";
/// Holds a set until its rotations are gone.
pub const SET_FINALIZER: &str = "tokenrotor.dev/delete-rotations";
/// On a set's rotation: the set's `<namespace>/<name>`. Unlike an ownerReference, it survives a restore from backup.
pub const MADE_BY_SET: &str = "tokenrotor.dev/made-by-set";
/// On a set's rotation: the set's name, as a [`label_value`].
pub const SET_LABEL: &str = "tokenrotor.dev/set";
/// On a set's rotation: the RemoteCluster's name, as a [`label_value`].
pub const CLUSTER_LABEL: &str = "tokenrotor.dev/cluster";
/// On a set's rotation, while the set does not select its cluster.
pub const ORPHANED_LABEL: &str = "tokenrotor.dev/orphaned";
pub const SOURCE_KIND: &str = "ClusterSource";
/// On a RemoteCluster that a source made: the source's name, as a [`label_value`].
pub const SOURCE_LABEL: &str = "tokenrotor.dev/source";
/// On such a RemoteCluster: what the source has applied.
pub const SOURCE_RECORD: &str = "tokenrotor.dev/applied";
/// On such a RemoteCluster, while its Secret is gone. The time in which it is unreachable then counts.
pub const SECRET_GONE: &str = "tokenrotor.dev/secret-gone";
/// The `spec.remote.name` of the credential rotation of each cluster that a source has joined.
pub const HUB_CREDENTIAL: &str = "hub-credential";
/// On a Secret that `cluster import` took over: the remote's Secret of the legacy token that it held, until that is retired.
pub const REPLACED_LEGACY_TOKEN: &str = "tokenrotor.dev/replaced-legacy-token";
/// Where the manifests install the operator.
pub const OPERATOR_NAMESPACE: &str = "tokenrotor-system";
/// On a remote cluster: the namespace with a ServiceAccount for each hub.
pub const HUBS_NAMESPACE: &str = "tokenrotor-hubs";
/// On such a ServiceAccount: the UID of its hub's kube-system.
pub const HUB_ID: &str = "tokenrotor.dev/hub-id";
/// On the same ServiceAccount: the grants that a source has applied, for a hub that has lost its own record.
pub const GRANTED: &str = "tokenrotor.dev/granted";
/// On a remote cluster's marker: the `<hub>/<namespace>/<name>` of its rotation.
pub const HUB_ROTATION: &str = "tokenrotor.dev/hub-rotation";
pub const MANAGED_BY: (&str, &str) = ("app.kubernetes.io/managed-by", "tokenrotor");
/// The label on every Secret that the operator writes, so that one watch sees them all and no other.
pub const ROLE_LABEL: &str = "tokenrotor.dev/role";
pub const LEGACY_TOKEN_TYPE: &str = "kubernetes.io/service-account-token";
/// On the empty Secret that keeps a retired legacy token dead.
pub const TOMBSTONE_LABEL: &str = "tokenrotor.dev/tombstone";

const MAX_NAME_LENGTH: usize = 253;

impl Slot {
    pub(crate) const BOTH: [Self; 2] = [Self::A, Self::B];
}

/// A namespaced object, printed as `<namespace>/<name>`.
#[derive(Clone, Debug, Deserialize, Eq, Hash, Ord, PartialEq, PartialOrd, Serialize)]
pub struct ObjectKey {
    pub namespace: String,
    pub name: String,
}

impl ObjectKey {
    pub fn new(namespace: impl Into<String>, name: impl Into<String>) -> Self {
        Self { namespace: namespace.into(), name: name.into() }
    }

    /// Another object in the same namespace.
    pub fn sibling(&self, name: impl Into<String>) -> Self {
        Self::new(&self.namespace, name)
    }

    pub fn marker(&self, slot: Slot) -> Self {
        self.sibling(with_suffix(&self.name, &format!("-slot-{slot}")))
    }

    pub fn ledger(&self) -> Self {
        self.sibling(with_suffix(&self.name, "-ledger"))
    }

    pub fn default_target(&self) -> Self {
        self.sibling(with_suffix(&self.name, "-token"))
    }

    /// The rotation that the set of this name has for a cluster.
    pub fn rotation_for(&self, cluster: &str) -> Self {
        self.sibling(shorten(&format!("{}-{cluster}", self.name), MAX_NAME_LENGTH))
    }

    /// The empty Secret that the set of this name owns.
    pub fn anchor(&self) -> Self {
        self.sibling(with_suffix(&self.name, "-set-anchor"))
    }

    /// Reads `<namespace>/<name>` from an annotation.
    pub fn parse(text: &str) -> Option<Self> {
        let (namespace, name) = text.split_once('/')?;
        Some(Self::new(namespace.trim(), name.trim()))
    }

    pub fn is_valid(&self) -> bool {
        is_namespace(&self.namespace) && is_name(&self.name)
    }
}

impl fmt::Display for ObjectKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.namespace, self.name)
    }
}

/// What a rotation is called in the cluster of its ServiceAccount.
#[derive(Clone, Copy, Debug)]
pub struct RotationNames<'a> {
    pub key: &'a ObjectKey,
    /// Absent for a local rotation.
    pub hub: Option<&'a str>,
    /// That of the ServiceAccount.
    pub namespace: &'a str,
    /// The rotation's own name, unless `spec.remote.name` gives another.
    name: &'a str,
}

impl<'a> RotationNames<'a> {
    pub fn local(key: &'a ObjectKey) -> Self {
        Self { key, hub: None, namespace: &key.namespace, name: &key.name }
    }

    /// `name` is `spec.remote.name`.
    pub fn remote(key: &'a ObjectKey, hub: &'a str, namespace: &'a str, name: Option<&'a str>) -> Self {
        Self { key, hub: Some(hub), namespace, name: name.unwrap_or(&key.name) }
    }

    /// What its grants in that cluster are named after.
    pub fn known_as(self) -> ObjectKey {
        self.key.sibling(self.name)
    }

    pub fn marker(self, slot: Slot) -> ObjectKey {
        let (namespace, name) = (&self.key.namespace, self.name);
        let name = self.hub.map_or_else(|| name.to_owned(), |hub| format!("{hub}.{namespace}.{name}"));
        ObjectKey::new(self.namespace, name).marker(slot)
    }

    /// The entry by which a ServiceAccount consents to it.
    pub fn consent(self) -> String {
        self.hub.map_or_else(|| self.name.to_owned(), |hub| format!("{hub}/{}", self.known_as()))
    }

    /// The value of [`HUB_ROTATION`] on its markers. It has the rotation's own name, which no other can share.
    pub fn signature(self) -> Option<String> {
        Some(format!("{}/{}", self.hub?, self.key))
    }
}

/// The rotation that keeps the hub's credential for a cluster fresh.
pub fn credential_rotation(credential_namespace: &str, cluster: &str) -> ObjectKey {
    ObjectKey::new(credential_namespace, credential_rotation_name(cluster))
}

pub fn credential_rotation_name(cluster: &str) -> String {
    shorten(&format!("cluster-{cluster}"), MAX_NAME_LENGTH)
}

/// An object's name as the value of a label.
pub fn label_value(name: &str) -> String {
    shorten(name, 63)
}

pub fn with_suffix(name: &str, suffix: &str) -> String {
    shorten(name, MAX_NAME_LENGTH - suffix.len()) + suffix
}

/// Cuts a text to `limit` bytes. A hash of the whole keeps apart texts that differ only at the end.
pub fn shorten(text: &str, limit: usize) -> String {
    if text.len() <= limit {
        return text.to_owned();
    }
    let hash = format!("-{:016x}", stable_hash(text));
    let start = &text[..text.floor_char_boundary(limit - hash.len())];
    format!("{}{hash}", start.trim_end_matches(['.', '-']))
}

/// A hash that is the same in every release.
pub fn stable_hash(text: &str) -> u64 {
    Sha256::digest(text).iter().take(8).fold(0, |hash, &byte| hash << 8 | u64::from(byte))
}

/// Whether this could be some rotation's marker or ledger.
pub fn is_reserved(name: &str) -> bool {
    ["-slot-a", "-slot-b", "-ledger"].iter().any(|suffix| name.ends_with(suffix))
}

pub fn is_name(text: &str) -> bool {
    text.len() <= MAX_NAME_LENGTH && text.split('.').all(is_dns_label)
}

pub fn is_namespace(text: &str) -> bool {
    text.len() <= 63 && is_dns_label(text)
}

/// For a flag.
pub fn parse_namespace(text: &str) -> Result<String, &'static str> {
    is_namespace(text.trim()).then(|| text.trim().to_owned()).ok_or(super::rules::message::NAMESPACE)
}

fn is_dns_label(text: &str) -> bool {
    is_word(text, "-") && !text.contains(|c: char| c.is_ascii_uppercase())
}

/// The key of a label or an annotation.
pub fn is_metadata_key(text: &str) -> bool {
    let (prefix_is_valid, name) = text.split_once('/').map_or((true, text), |(p, name)| (is_name(p), name));
    prefix_is_valid && !name.is_empty() && is_label_value(name)
}

pub fn is_label_value(text: &str) -> bool {
    text.is_empty() || text.len() <= 63 && is_word(text, "-_.")
}

pub fn is_role_name(text: &str) -> bool {
    text.len() <= MAX_NAME_LENGTH && is_word(text, "-_.:")
}

pub fn is_secret_key(text: &str) -> bool {
    (1..=MAX_NAME_LENGTH).contains(&text.len())
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
        && text != "."
        && !text.starts_with("..")
}

/// Letters and digits, with `inner` characters allowed between them.
fn is_word(text: &str, inner: &str) -> bool {
    let is_plain = |c: char| c.is_ascii_alphanumeric();
    text.starts_with(is_plain)
        && text.ends_with(is_plain)
        && text.chars().all(|c| is_plain(c) || inner.contains(c))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn short_names_get_a_plain_suffix() {
        let rotation = ObjectKey::new("ci", "deployer");
        assert_eq!(rotation.marker(Slot::B).to_string(), "ci/deployer-slot-b");
        assert_eq!(rotation.ledger().to_string(), "ci/deployer-ledger");
        assert_eq!(rotation.default_target().to_string(), "ci/deployer-token");
    }

    #[test]
    fn a_remote_marker_is_in_the_accounts_namespace_and_keeps_its_prefix_however_long_its_name() {
        let rotation = ObjectKey::new("argocd", "prod");
        let names = RotationNames::remote(&rotation, "ops", "kube-system", None);
        assert_eq!(names.marker(Slot::A).to_string(), "kube-system/ops.argocd.prod-slot-a");
        assert_eq!(names.consent(), "ops/argocd/prod");

        let renamed = RotationNames::remote(&rotation, "ops", "kube-system", Some("fleet"));
        assert_eq!(renamed.marker(Slot::A).name, "ops.argocd.fleet-slot-a");
        assert_eq!(
            (renamed.consent(), renamed.signature()),
            ("ops/argocd/fleet".to_owned(), names.signature())
        );

        let (hub, longest) = ("h".repeat(63), ObjectKey::new("n".repeat(63), "r".repeat(253)));
        let marker = RotationNames::remote(&longest, &hub, "ci", None).marker(Slot::B);
        assert!(marker.is_valid() && marker.name.starts_with(&format!("{hub}.{}.r", longest.namespace)));
    }

    #[test]
    fn the_hash_in_a_long_name_never_changes() {
        assert_eq!(stable_hash("abc"), 0xba78_16bf_8f01_cfea);
        let name = ObjectKey::new("ci", "a".repeat(253)).ledger().name;
        assert_eq!(name, format!("{}-{:016x}-ledger", "a".repeat(229), stable_hash(&"a".repeat(253))));
    }

    proptest! {
        #![proptest_config(crate::testing::seeded(256))]

        #[test]
        fn long_names_stay_valid_and_distinct(stem in "[a-z]{220}([.-][a-z]){10,16}") {
            let [one, other] = ["a", "b"].map(|end| ObjectKey::new("ci", format!("{stem}{end}")).marker(Slot::A));
            prop_assert!(one.is_valid() && is_reserved(&one.name), "{one}");
            prop_assert_ne!(one, other);
        }
    }
}
