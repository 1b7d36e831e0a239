//! Reads a hub's ServiceAccount on a remote cluster, and deletes what is granted to it there.

use k8s_openapi::api::{core::v1::ServiceAccount, rbac::v1::Subject};
use kube::core::ObjectMeta;
use serde_json::json;

use crate::{
    api::names::{HUB_ID, HUBS_NAMESPACE, ObjectKey},
    cluster::ObjectRef,
    consent,
    hub::HubAccount,
    workflows::{ClusterHandle, Error},
};

const RBAC_V1: &str = "rbac.authorization.k8s.io/v1";

/// A RoleBinding or a ClusterRoleBinding.
#[derive(serde::Deserialize)]
struct AnyRoleBinding {
    metadata: ObjectMeta,
    subjects: Option<Vec<Subject>>,
}

impl HubAccount {
    pub fn object_ref(&self) -> ObjectRef {
        ObjectRef::core("ServiceAccount", &self.key)
    }

    pub async fn read(&self, remote: ClusterHandle<'_>) -> Result<Option<ServiceAccount>, Error> {
        remote.read(&self.object_ref()).await
    }

    /// Says on the remote that the account is this hub's.
    pub async fn record_hub_id(&self, remote: ClusterHandle<'_>) -> Result<(), Error> {
        let (object, patch) =
            (self.object_ref(), json!({"metadata": {"annotations": {HUB_ID: self.hub_id()}}}));
        let patched = remote.cluster.patch_object(&object, &patch).await;
        patched.map_err(remote.cannot(format!("record the hub's ID in {object}")))?;
        remote.did(format!("recorded the hub's ID in {object}"));
        Ok(())
    }

    /// Deletes the grants that the commands made for the account. They are found by their names, since their
    /// rotations may be long gone.
    pub async fn delete_grants(&self, remote: ClusterHandle<'_>) -> Result<(), Error> {
        for (role_kind, kind) in [("Role", "RoleBinding"), ("ClusterRole", "ClusterRoleBinding")] {
            for AnyRoleBinding { metadata, subjects } in remote.list(RBAC_V1, kind, None).await? {
                let (name, subjects) = (metadata.name.unwrap_or_default(), subjects.unwrap_or_default());
                let object = |kind| ObjectRef::new(RBAC_V1, kind, metadata.namespace.as_deref(), &name);
                if self.owns_grant(&name) {
                    remote.delete(&object(role_kind)).await?;
                    remote.delete(&object(kind)).await?;
                } else if subjects.iter().any(|subject| self.is(subject)) {
                    remote.progress.warn(&format!(
                        "{} on {remote} names the hub's account and was made by someone else, so it stays",
                        object(kind)
                    ));
                }
            }
        }
        Ok(())
    }

    /// Takes the hub's entries out of every ServiceAccount's consent.
    pub async fn delete_consents(&self, remote: ClusterHandle<'_>) -> Result<(), Error> {
        let without_hub = |list: &str| consent::without_hub(list, self.name());
        for account in remote.list::<ServiceAccount>("v1", "ServiceAccount", None).await? {
            if without_hub(consent::of(&account)).is_some()
                && let (Some(namespace), Some(name)) = (account.metadata.namespace, account.metadata.name)
            {
                remote.edit_consent(&ObjectKey::new(namespace, name), without_hub).await?;
            }
        }
        Ok(())
    }

    /// Whether any hub has an account there.
    pub async fn any_exists(remote: ClusterHandle<'_>) -> Result<bool, Error> {
        Ok(!Self::all_names(remote).await?.is_empty())
    }

    pub async fn all_names(remote: ClusterHandle<'_>) -> Result<Vec<String>, Error> {
        let accounts: Vec<ServiceAccount> = remote.list("v1", "ServiceAccount", Some(HUBS_NAMESPACE)).await?;
        Ok(accounts
            .into_iter()
            .filter(|account| !Self::is_the_platforms(account))
            .filter_map(|account| account.metadata.name)
            .collect())
    }
}
