//! The ServiceAccount for a cluster whose stored credential is not that of one. Pure.

use k8s_openapi::api::core::v1::ServiceAccount;
use kube::{ResourceExt, core::ObjectMeta};
use serde_json::{Value, json};

use crate::{
    api::names::{self, MANAGED_BY, ObjectKey},
    delivery::StoredSecret,
    rbac::{Principal, rights::Right, roles},
    text::some_of,
};

/// Not the name that `argocd cluster add` gives its roles, since those may serve an account in another namespace.
const ROLE: &str = "argocd-manager-imported";

/// The account that `argocd cluster add` makes.
pub fn manager() -> ObjectKey {
    ObjectKey::new("kube-system", "argocd-manager")
}

/// Whether an import made this account, and so may give it more rights.
pub fn is_imported(account: &ServiceAccount) -> bool {
    account.labels().get(MANAGED_BY.0).is_some_and(|value| value == MANAGED_BY.1)
}

/// Where Argo CD needs every right.
#[derive(Clone, Debug, Eq, PartialEq)]
pub enum Scope {
    Cluster,
    Namespaces(Vec<String>),
}

impl Scope {
    /// Nothing if `namespaces` has an entry that no namespace can be called.
    pub fn of(secret: &StoredSecret) -> Option<Self> {
        let listed = secret.text("namespaces").unwrap_or_default().split(',').map(str::trim);
        let namespaces = Vec::from_iter(listed.filter(|name| !name.is_empty()).map(str::to_owned));
        // With `clusterResources`, Argo CD lists every cluster-scoped kind, which no Role can allow.
        if namespaces.is_empty() || secret.text("clusterResources") == Some("true") {
            return Some(Self::Cluster);
        }
        namespaces.iter().all(|name| names::is_namespace(name)).then_some(Self::Namespaces(namespaces))
    }

    pub fn rights(&self) -> Vec<Right> {
        let everything = |namespace| Right { namespace, group: "*", resource: "*", name: None, verb: "*" };
        match self {
            Self::Cluster => vec![everything(None)],
            Self::Namespaces(names) => names.iter().cloned().map(Some).map(everything).collect(),
        }
    }

    /// The account, and its roles and bindings.
    pub fn objects(&self) -> Vec<Value> {
        let ObjectKey { namespace, name } = manager();
        let labels = Some([(MANAGED_BY.0.to_owned(), MANAGED_BY.1.to_owned())].into());
        let metadata =
            ObjectMeta { namespace: Some(namespace), name: Some(name), labels, ..ObjectMeta::default() };
        let mut objects = vec![json!(ServiceAccount { metadata, ..ServiceAccount::default() })];
        for right in self.rights() {
            let namespace = right.namespace.clone();
            objects.extend(roles::grant(
                ROLE,
                namespace.as_deref(),
                &[right],
                &Principal::ServiceAccount(manager()),
            ));
        }
        objects
    }
}

impl std::fmt::Display for Scope {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Cluster => f.write_str("every right in the whole cluster"),
            Self::Namespaces(names) => write!(f, "every right in the namespaces {}", some_of(names)),
        }
    }
}
