//! A hub's ServiceAccount on a remote cluster, and what is granted to it there.

use k8s_openapi::api::{core::v1::ServiceAccount, rbac::v1::Subject};
use kube::core::ObjectMeta;
use serde_json::{Value, json};

use crate::{
    api::{
        Slot, annotation,
        names::{HUB_ID, HUBS_NAMESPACE, ObjectKey, RotationNames, is_namespace},
    },
    cli::output,
    cluster::ObjectRef,
    consent,
    rotation::Rotation,
    workflows::{ClusterHandle, Error},
};

const RBAC: &str = "rbac.authorization.k8s.io";
const RBAC_V1: &str = "rbac.authorization.k8s.io/v1";
/// Kubernetes puts this ServiceAccount in every namespace.
const DEFAULT: &str = "default";

/// For `--hub`.
pub fn parse_name(text: &str) -> Result<String, &'static str> {
    match text.trim() {
        DEFAULT => Err("every namespace has a ServiceAccount of that name: choose another"),
        name if is_namespace(name) => Ok(name.to_owned()),
        _ => Err("must be at most 63 lowercase letters, digits and '-'"),
    }
}

/// A RoleBinding or a ClusterRoleBinding.
#[derive(serde::Deserialize)]
struct Binding {
    metadata: ObjectMeta,

    subjects: Option<Vec<Subject>>,
}

pub struct HubAccount {
    pub key: ObjectKey,
    /// The UID of the hub's kube-system.
    hub_id: String,
}

impl HubAccount {
    /// Without a name, it gets one from the hub's ID.
    pub fn new(name: Option<&str>, hub_id: String) -> Self {
        let digits: String = hub_id.chars().filter(char::is_ascii_hexdigit).take(8).collect();
        let name = name.map_or_else(|| format!("hub-{}", digits.to_lowercase()), str::to_owned);
        Self { key: ObjectKey::new(HUBS_NAMESPACE, name), hub_id }
    }

    pub fn name(&self) -> &str {
        &self.key.name
    }

    /// The names of a remote rotation's two markers.
    pub fn markers_of(&self, rotation: &Rotation) -> Vec<ObjectKey> {
        let names = rotation
            .named_remote()
            .into_iter()
            .map(|it| RotationNames::remote(rotation.key(), self.name(), &it.namespace));
        names.flat_map(|names| Slot::BOTH.map(|slot| names.marker(slot))).collect()
    }

    pub fn object_ref(&self) -> ObjectRef {
        ObjectRef::core("ServiceAccount", &self.key)
    }

    pub async fn read(&self, remote: ClusterHandle<'_>) -> Result<Option<ServiceAccount>, Error> {
        remote.read(&self.object_ref()).await
    }

    /// The ID of another hub, if the stored account records one.
    pub fn other_hub<'a>(&self, stored: &'a ServiceAccount) -> Option<&'a str> {
        let recorded = stored.metadata.annotations.as_ref()?.get(HUB_ID)?.trim();
        (recorded != self.hub_id).then_some(recorded)
    }

    pub fn namespace() -> Value {
        json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": HUBS_NAMESPACE}})
    }

    /// The account, consenting to its feeding rotation and to those that the stored one consents to.
    pub fn object(&self, feeding: &ObjectKey, stored: Option<&ServiceAccount>) -> Value {
        let list = stored.map_or("", consent::of);
        let entry = RotationNames::remote(feeding, self.name(), HUBS_NAMESPACE).consent();
        let list = consent::with(list, &entry).unwrap_or_else(|| list.to_owned());
        json!({
            "apiVersion": "v1",
            "kind": "ServiceAccount",
            "metadata": {
                "namespace": self.key.namespace,
                "name": self.key.name,
                "annotations": {HUB_ID: self.hub_id, annotation::ROTATIONS: list},
            },
            "automountServiceAccountToken": false,
        })
    }

    /// The name of its own role. Those of its rotations go on with a colon.
    fn role_name(&self) -> String {
        format!("tokenrotor-hub:{}", self.name())
    }

    /// The right to read the cluster's ID.
    pub fn grant(&self) -> [Value; 2] {
        let name = self.role_name();
        let rule = json!({"apiGroups": [""], "resources": ["namespaces"], "resourceNames": ["kube-system"], "verbs": ["get"]});
        [
            json!({"apiVersion": RBAC_V1, "kind": "ClusterRole", "metadata": {"name": name}, "rules": [rule]}),
            json!({
                "apiVersion": RBAC_V1,
                "kind": "ClusterRoleBinding",
                "metadata": {"name": name},
                "roleRef": {"apiGroup": RBAC, "kind": "ClusterRole", "name": name},
                "subjects": [{"kind": "ServiceAccount", "namespace": self.key.namespace, "name": self.key.name}],
            }),
        ]
    }

    /// Deletes the grants that the commands made for it. They are found by their names, since their
    /// rotations may be long gone.
    pub async fn delete_grants(&self, remote: ClusterHandle<'_>) -> Result<(), Error> {
        let is_account = |subject: &Subject| {
            (&*subject.kind, subject.namespace.as_deref(), &*subject.name)
                == ("ServiceAccount", Some(HUBS_NAMESPACE), self.name())
        };
        for (role_kind, kind) in [("Role", "RoleBinding"), ("ClusterRole", "ClusterRoleBinding")] {
            for Binding { metadata, subjects } in remote.list(RBAC_V1, kind, None).await? {
                let (name, subjects) = (metadata.name.unwrap_or_default(), subjects.unwrap_or_default());
                let object = |kind| ObjectRef::new(RBAC_V1, kind, metadata.namespace.as_deref(), &name);
                if format!("{name}:").starts_with(&(self.role_name() + ":")) {
                    remote.delete(&object(role_kind)).await?;
                    remote.delete(&object(kind)).await?;
                } else if subjects.iter().any(is_account) {
                    output::warn(&format!(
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
            .filter_map(|account| account.metadata.name)
            .filter(|name| name != DEFAULT)
            .collect())
    }
}
