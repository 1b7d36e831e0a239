//! Reads RBAC's objects, to learn which access reviews are worth making.

use k8s_openapi::api::rbac::v1::PolicyRule;
use serde::de::DeserializeOwned;

use super::{Cluster, watch::Query};
use crate::{
    fault::Fault,
    rbac::privilege::{Rbac, Role, RoleBinding},
};

impl Cluster {
    /// The rules of a namespace's Roles, or without one those of the ClusterRoles.
    pub async fn list_rules(&self, namespace: Option<&str>) -> Result<Vec<PolicyRule>, Fault> {
        let resource = if namespace.is_some() { "roles" } else { "clusterroles" };
        let roles: Vec<Role> = self.list(query(resource), namespace).await?;
        Ok(roles.into_iter().filter_map(|role| role.rules).flatten().collect())
    }

    /// Every role and binding in the cluster.
    pub async fn read_rbac(&self) -> Result<Rbac, Fault> {
        let (roles, bindings) = tokio::try_join!(
            self.list_both::<Role>("roles", "clusterroles"),
            self.list_both::<RoleBinding>("rolebindings", "clusterrolebindings"),
        )?;
        Ok(Rbac::new(roles, bindings))
    }

    async fn list_both<T: DeserializeOwned + Send + 'static>(
        &self,
        namespaced: &str,
        cluster_scoped: &str,
    ) -> Result<Vec<T>, Fault> {
        let mut items = self.list(query(namespaced), None).await?;
        items.extend(self.list(query(cluster_scoped), None).await?);
        Ok(items)
    }
}

fn query(resource: &str) -> Query<'_> {
    Query { root: "/apis/rbac.authorization.k8s.io/v1", resource, labels: None, fields: None }
}
