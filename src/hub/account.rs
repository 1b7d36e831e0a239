//! A hub's ServiceAccount on a remote cluster, and the names of what it has there.

use k8s_openapi::api::{
    core::v1::{Namespace, ServiceAccount},
    rbac::v1::Subject,
};
use kube::core::ObjectMeta;
use serde_json::Value;

use super::identity::is_same_cluster;
use crate::{
    api::{
        RemoteCluster,
        names::{HUB_ID, HUBS_NAMESPACE, ObjectKey, RotationNames, is_namespace},
    },
    consent,
    delivery::StoredSecret,
    rbac::{Principal, rights::Right, roles},
};

/// For `--hub`.
pub fn parse_hub_name(text: &str) -> Result<String, &'static str> {
    match text.trim() {
        HubAccount::NOT_A_HUB => Err("every namespace has a ServiceAccount of that name: choose another"),
        name if is_namespace(name) => Ok(name.to_owned()),
        _ => Err("must be at most 63 lowercase letters, digits and '-'"),
    }
}

#[derive(Clone, Debug)]
pub struct HubAccount {
    pub key: ObjectKey,
    /// The UID of the hub's kube-system.
    hub_id: String,
}

impl HubAccount {
    /// Kubernetes puts this ServiceAccount in every namespace.
    const NOT_A_HUB: &str = "default";

    /// OpenShift and its Pipelines add these.
    const ON_OPENSHIFT: [&str; 3] = ["builder", "deployer", "pipeline"];

    /// Whether the cluster itself made this account in the hubs' namespace. Any other counts as a hub's, since
    /// one that was made by hand records no ID, and still needs the admission policy.
    pub fn is_the_platforms(account: &ServiceAccount) -> bool {
        let name = account.metadata.name.as_deref().unwrap_or_default();
        let records_a_hub = account.metadata.annotations.iter().any(|all| all.contains_key(HUB_ID));
        name == Self::NOT_A_HUB || (Self::ON_OPENSHIFT.contains(&name) && !records_a_hub)
    }

    /// Without a name, it gets one from the hub's ID.
    pub fn new(name: Option<&str>, hub_id: String) -> Self {
        let digits: String = hub_id.chars().filter(char::is_ascii_hexdigit).take(8).collect();
        let name = name.map_or_else(|| format!("hub-{}", digits.to_lowercase()), str::to_owned);
        Self { key: ObjectKey::new(HUBS_NAMESPACE, name), hub_id }
    }

    /// The name in a stored RemoteCluster goes before the name that the caller gives.
    pub fn of(stored: Option<&RemoteCluster>, given: Option<&str>, hub_id: String) -> Self {
        Self::new(stored.map(|stored| &*stored.spec.hub).or(given), hub_id)
    }

    pub fn name(&self) -> &str {
        &self.key.name
    }

    pub fn hub_id(&self) -> &str {
        &self.hub_id
    }

    pub fn principal(&self) -> Principal {
        Principal::ServiceAccount(self.key.clone())
    }

    /// The Secret that the first token is bound to. Both slots may be in use, and they are the operator's.
    pub fn first_marker(&self) -> ObjectKey {
        self.key.sibling(format!("{}.first-token", self.name()))
    }

    /// Whether a Secret with the hub's prefix is one of the hub's markers, `<hub>.<namespace>.<rotation>-slot-a`.
    /// A name with only one dot belongs to a local rotation that has a dot in its own name.
    pub fn is_marker(&self, key: &ObjectKey, secret: &StoredSecret) -> bool {
        let has_name = key.name.matches('.').count() >= 2
            && ["-slot-a", "-slot-b"].iter().any(|end| key.name.ends_with(end));
        has_name && secret.is_opaque && secret.is_immutable && secret.data.is_empty()
            || *key == self.first_marker()
    }

    /// The ID of another hub, if the stored account records one.
    pub fn other_hub<'a>(&self, stored: &'a ServiceAccount) -> Option<&'a str> {
        let recorded = stored.metadata.annotations.as_ref()?.get(HUB_ID)?.trim();
        (!is_same_cluster(Some(recorded), &self.hub_id)).then_some(recorded)
    }

    /// The first of these RemoteClusters that uses this account in the cluster with this ID.
    pub fn user_among<'a>(&self, clusters: &'a [RemoteCluster], id: &str) -> Option<&'a str> {
        let is_user = |other: &&RemoteCluster| {
            other.spec.hub == self.name() && is_same_cluster(other.recorded_id(), id)
        };
        clusters.iter().find(is_user)?.metadata.name.as_deref()
    }

    pub fn namespace() -> Namespace {
        let metadata = ObjectMeta { name: Some(HUBS_NAMESPACE.to_owned()), ..ObjectMeta::default() };
        Namespace { metadata, ..Namespace::default() }
    }

    /// The account, consenting to its credential rotation and to those that the stored one consents to.
    /// `credential_rotation` is that rotation's name on the remote.
    pub fn object(&self, credential_rotation: &ObjectKey, stored: Option<&ServiceAccount>) -> ServiceAccount {
        let list = stored.map_or("", consent::of);
        let entry = RotationNames::remote(credential_rotation, self.name(), HUBS_NAMESPACE, None).consent();
        let list = consent::with(list, &entry).unwrap_or_else(|| list.to_owned());
        let mut account = consent::account(&self.key, list);
        account.metadata.annotations.get_or_insert_default().insert(HUB_ID.to_owned(), self.hub_id.clone());
        ServiceAccount { automount_service_account_token: Some(false), ..account }
    }

    /// The right to read the cluster's ID.
    pub fn grant(&self) -> [Value; 2] {
        let name = Some("kube-system".to_owned());
        let right = Right { namespace: None, group: "", resource: "namespaces", name, verb: "get" };
        roles::grant(&roles::remote_prefix(self.name()), None, &[right], &self.principal())
    }

    /// Whether a role or a binding is the account's own, or that of one of its rotations.
    pub fn owns_grant(&self, name: &str) -> bool {
        let rest = name.strip_prefix(&roles::remote_prefix(self.name()));
        rest.is_some_and(|rest| rest.is_empty() || rest.starts_with(':'))
    }

    pub fn is(&self, subject: &Subject) -> bool {
        (&*subject.kind, subject.namespace.as_deref(), &*subject.name)
            == ("ServiceAccount", Some(HUBS_NAMESPACE), self.name())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_grants_of_a_hub_with_a_longer_name_are_not_this_hubs() {
        let account = HubAccount::new(Some("ops"), "id".to_owned());
        assert!(account.owns_grant("tokenrotor-hub:ops") && account.owns_grant("tokenrotor-hub:ops:ci:app"));
        assert!(!account.owns_grant("tokenrotor-hub:ops2") && !account.owns_grant("tokenrotor:ops:app"));
    }

    #[test]
    fn an_account_that_every_namespace_has_is_no_hub_unless_it_records_one() {
        let bare = |name: &str| consent::account(&ObjectKey::new(HUBS_NAMESPACE, name), String::new());
        for (name, expected) in [("default", true), ("builder", true), ("deployer", true), ("ops", false)] {
            assert_eq!(HubAccount::is_the_platforms(&bare(name)), expected, "{name}");
        }
        let joined =
            HubAccount::new(Some("deployer"), "id".to_owned()).object(&ObjectKey::new("a", "b"), None);
        assert!(!HubAccount::is_the_platforms(&joined));
    }

    #[test]
    fn a_marker_is_known_by_its_name_and_its_shape() {
        let account = HubAccount::new(Some("ops"), "id".to_owned());
        let empty = StoredSecret { is_opaque: true, is_immutable: true, ..StoredSecret::default() };
        let is_marker = |name, secret| account.is_marker(&ObjectKey::new("ci", name), secret);
        let mutable = StoredSecret { is_immutable: false, ..empty.clone() };
        assert!(is_marker("ops.ci.app-slot-b", &empty) && !is_marker("ops.ci.app-slot-b", &mutable));
        assert!(!is_marker("ops.app-slot-a", &empty) && !is_marker("ops.ci.app-token", &empty));
        assert!(account.is_marker(&account.first_marker(), &mutable));
    }
}
