//! What a source puts on each of its clusters. No object here depends on the cluster, so the same list is the
//! bundle that a provisioner can apply.

use k8s_openapi::api::rbac::v1::{ClusterRoleBinding, RoleRef};
use kube::core::ObjectMeta;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{
    api::{
        Binding, Slot,
        names::{HUB_CREDENTIAL, ObjectKey, RotationNames},
    },
    hub::HubAccount,
    rbac::{
        Principal,
        rights::{self, Requirements},
        roles::{self, RBAC},
    },
};

/// Lets the rotations that go by the name of `set` have tokens of one ServiceAccount.
#[derive(Clone, Debug, Deserialize, Eq, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Grant {
    pub set: ObjectKey,
    pub service_account: ObjectKey,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cluster_role: Option<String>,
}

impl Grant {
    /// The grant by which the hub renews its own credential.
    pub fn for_credential(hub: &HubAccount, credential_namespace: &str) -> Self {
        let set = ObjectKey::new(credential_namespace, HUB_CREDENTIAL);
        Self { set, service_account: hub.key.clone(), cluster_role: None }
    }

    /// Its entry in the ServiceAccount's list of rotations.
    pub fn consent(&self, hub: &HubAccount) -> String {
        self.names(hub).consent()
    }

    /// Its entry in the list [`GRANTED`](crate::api::names::GRANTED), which has the form of a consent's list.
    pub(super) fn receipt(&self) -> String {
        format!("{}{}", self.receipt_of_any_role(), self.cluster_role.as_deref().unwrap_or_default())
    }

    /// How that entry begins.
    pub(super) fn receipt_of_any_role(&self) -> String {
        format!("{}={}=", self.set, self.service_account)
    }

    pub fn markers(&self, hub: &HubAccount) -> [ObjectKey; 2] {
        Slot::BOTH.map(|slot| self.names(hub).marker(slot))
    }

    /// The name of its Role, its RoleBinding and its ClusterRoleBinding.
    pub fn name(&self, hub: &HubAccount) -> String {
        roles::role_name(&roles::remote_prefix(hub.name()), &self.set)
    }

    /// The Role and the RoleBinding with the hub's rights on the ServiceAccount and the markers.
    pub fn roles(&self, hub: &HubAccount) -> Vec<Value> {
        let requirements = Requirements {
            service_account: &self.service_account,
            targets: &[],
            binding: Binding::Marker,
            webhook: None,
            has_own_audience: false,
        };
        roles::grants(&self.name(hub), rights::at_issuer(self.names(hub), requirements), &hub.principal())
    }

    /// Gives the ServiceAccount its `clusterRole`.
    pub fn binding(&self, hub: &HubAccount) -> Option<ClusterRoleBinding> {
        let (api_group, kind) = (Some(RBAC.to_owned()), "ClusterRole".to_owned());
        Some(ClusterRoleBinding {
            metadata: ObjectMeta { name: Some(self.name(hub)), ..ObjectMeta::default() },
            role_ref: RoleRef { api_group, kind, name: self.cluster_role.clone()? },
            subjects: Some(vec![roles::subject(&Principal::ServiceAccount(self.service_account.clone()))]),
        })
    }

    fn names<'a>(&'a self, hub: &'a HubAccount) -> RotationNames<'a> {
        RotationNames::remote(&self.set, hub.name(), &self.service_account.namespace, None)
    }
}

/// A set's template may ask for its own audiences at any time, and the kubeconfig may be gone by then.
pub fn for_own_audiences(hub: &HubAccount) -> [Value; 2] {
    roles::grant(&extra_name(hub), None, &[rights::to_review_tokens()], &hub.principal())
}

/// What a hub needs to join with only a token of its own account.
pub fn for_provisioned_hub(hub: &HubAccount) -> [Value; 2] {
    let rights = rights::to_join_unaided(&hub.key, &hub.first_marker());
    roles::grant(&extra_name(hub), Some(&hub.key.namespace), &rights, &hub.principal())
}

fn extra_name(hub: &HubAccount) -> String {
    format!("{}:source", roles::remote_prefix(hub.name()))
}
