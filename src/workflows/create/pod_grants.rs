//! The operator's optional rights on Pods and workloads.

use std::collections::BTreeMap;

use futures::future::try_join_all;
use serde_json::Value;

use crate::{
    api::names::ObjectKey,
    rbac::{Principal, rights},
    rotation::{Manifest, grants},
    workflows::{ClusterHandle, Error},
};

/// The grants on Pods and workloads that the operator is known to lack for a rotation, by namespace.
pub struct PodGrants(BTreeMap<String, [Value; 2]>);

impl PodGrants {
    pub async fn lacking(
        home: ClusterHandle<'_>,
        manifest: &Manifest,
        operator: &Principal,
    ) -> Result<Self, Error> {
        let (subject, mut lacking) = (operator.subject(), BTreeMap::new());
        for namespace in grants::pod_namespaces(manifest) {
            let rights = rights::for_pods(namespace);
            let reviews = rights.iter().map(|right| home.cluster.review_access(&subject, right, namespace));
            let answers = try_join_all(reviews).await.map_err(home.cannot("review the operator's rights"))?;
            if answers.contains(&Some(false)) {
                lacking.insert(namespace.to_owned(), grants::for_pods(manifest, namespace, operator));
            }
        }
        Ok(Self(lacking))
    }

    pub fn objects(&self) -> Vec<Value> {
        self.0.values().flatten().cloned().collect()
    }

    /// A grant that cannot be applied is a warning, since the rotation works without it.
    pub async fn apply(&self, home: ClusterHandle<'_>, ObjectKey { namespace, name }: &ObjectKey) {
        for (place, grant) in &self.0 {
            if let Err(Error { cause, .. }) = home.apply_all(grant).await {
                home.progress.warn(&format!(
                    "the operator was not granted its rights on the Pods and workloads of {place}: {cause}. Have \
                     an admin of {place} apply the output of `tokenrotor rbac -n {namespace} {name}`"
                ));
            }
        }
    }
}
