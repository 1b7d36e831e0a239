//! Finds many markers at once, by their label. Anyone who can edit a Secret can remove the label, so a
//! slot that is missing here may still have a marker.

use std::collections::BTreeSet;

use k8s_openapi::api::core::v1::Secret;

use super::{
    Cluster,
    lists::Listing,
    secrets::{SECRETS, stored},
    watch::Query,
};
use crate::{
    api::names::{ObjectKey, ROLE_LABEL},
    delivery::{Hidden, StoredSecret},
};

const MARKER: &str = "marker";

impl Cluster {
    pub async fn list_markers(&self, namespaces: &BTreeSet<&str>) -> Listing<(ObjectKey, StoredSecret)> {
        self.list_labelled(&format!("{ROLE_LABEL}={MARKER}"), namespaces).await
    }

    /// The Secrets that a selector matches, with their keys but not their values.
    pub async fn list_labelled(
        &self,
        labels: &str,
        namespaces: &BTreeSet<&str>,
    ) -> Listing<(ObjectKey, StoredSecret)> {
        let query = Query { labels: Some(labels), ..SECRETS };
        self.list_in(query, namespaces).await.flat_map(|mut secret: Secret| {
            let key = ObjectKey::new(secret.metadata.namespace.take()?, secret.metadata.name.take()?);
            let mut secret = stored(secret);
            // Only whether there is data matters, and someone's own Secret may have much of it.
            secret.data.values_mut().for_each(|value| *value = Hidden::new([]));
            Some((key, secret))
        })
    }
}

/// Whether [`Cluster::list_markers`] would find this Secret.
pub fn has_marker_label(secret: &StoredSecret) -> bool {
    secret.labels.get(ROLE_LABEL).is_some_and(|role| role == MARKER)
}
