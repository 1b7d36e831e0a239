//! Finds many markers at once, by their label. Anyone who can edit a Secret can remove the label, so a
//! slot that is missing here may still have a marker.

use std::collections::BTreeSet;

use k8s_openapi::api::core::v1::Secret;

use super::{
    Cluster,
    lists::{Listing, Query},
};
use crate::{
    api::names::{ObjectKey, ROLE_LABEL},
    delivery::{Hidden, OwnerReference, StoredSecret},
};

const MARKER: &str = "marker";

impl Cluster {
    pub async fn list_markers(&self, namespaces: &BTreeSet<&str>) -> Listing<(ObjectKey, StoredSecret)> {
        let labels = format!("{ROLE_LABEL}={MARKER}");
        let query = Query { root: "/api/v1", resource: "secrets", labels: Some(&labels), fields: None };
        self.list_in(query, namespaces).await.flat_map(|mut secret: Secret| {
            let key = ObjectKey::new(secret.metadata.namespace.take()?, secret.metadata.name.take()?);
            Some((key, outline(secret)))
        })
    }
}

/// What it takes to tell a marker from another Secret. The values of the data are dropped.
fn outline(Secret { metadata, data, type_, immutable, .. }: Secret) -> StoredSecret {
    let owners = metadata.owner_references.into_iter().flatten();
    StoredSecret {
        uid: metadata.uid.unwrap_or_default(),
        is_opaque: type_.as_deref() == Some("Opaque"),
        is_immutable: immutable == Some(true),
        held_by: metadata.deletion_timestamp.and(metadata.finalizers),
        owners: owners
            .map(|owner| OwnerReference { kind: owner.kind, uid: owner.uid, ..Default::default() })
            .collect(),
        annotations: metadata.annotations.unwrap_or_default(),
        data: data.into_iter().flatten().map(|(key, _)| (key, Hidden::new([]))).collect(),
        ..StoredSecret::default()
    }
}

/// Whether [`Cluster::list_markers`] would find this Secret.
pub fn has_marker_label(secret: &StoredSecret) -> bool {
    secret.labels.get(ROLE_LABEL).is_some_and(|role| role == MARKER)
}
