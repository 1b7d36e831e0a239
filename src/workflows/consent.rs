//! Edits the list of rotations that a ServiceAccount consents to. The entries of others stay.

use backon::Retryable;
use k8s_openapi::api::core::v1::ServiceAccount;
use kube::ResourceExt;
use serde_json::json;

use super::{error::Error, handle::ClusterHandle, wait::AFTER_CONFLICTS};
use crate::{
    api::{annotation, names::ObjectKey},
    cluster::ObjectRef,
    fault::Fault,
};

impl ClusterHandle<'_> {
    /// Stores what `change` makes of the list, if it makes anything.
    pub async fn edit_consent(
        self,
        key: &ObjectKey,
        change: impl Fn(&str) -> Option<String>,
    ) -> Result<(), Error> {
        if let Some(list) = self.edit_list(key, annotation::ROTATIONS, change).await? {
            let rotations = if list.is_empty() { "no rotation" } else { &list };
            self.did(format!("ServiceAccount {key} now consents to {rotations}"));
        }
        Ok(())
    }

    /// The same for the list in any annotation. Returns the list if it has changed.
    pub async fn edit_list(
        self,
        key: &ObjectKey,
        annotation: &str,
        change: impl Fn(&str) -> Option<String>,
    ) -> Result<Option<String>, Error> {
        let object = ObjectRef::core("ServiceAccount", key);
        let edit = || async {
            let Some(account) = self.cluster.read_object::<ServiceAccount>(&object).await? else {
                return Ok(None);
            };
            let Some(list) = change(account.annotations().get(annotation).map_or("", String::as_str)) else {
                return Ok(None);
            };
            let patch = json!({"metadata": {
                "resourceVersion": account.metadata.resource_version,
                "annotations": {annotation: (!list.is_empty()).then_some(&list)},
            }});
            self.cluster.patch_object(&object, &patch).await.map(|_| Some(list))
        };
        let edited = edit.retry(AFTER_CONFLICTS).when(Fault::is_conflict).await;
        edited.map_err(self.cannot(format!("change {annotation} of {object}")))
    }
}
