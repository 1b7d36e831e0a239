//! Edits the list of rotations that a ServiceAccount consents to. The entries of others stay.

use backon::Retryable;
use k8s_openapi::api::core::v1::ServiceAccount;
use serde_json::json;

use super::{error::Error, handle::ClusterHandle, wait::AFTER_CONFLICTS};
use crate::{
    api::{annotation, names::ObjectKey},
    cluster::ObjectRef,
    consent,
    fault::Fault,
};

impl ClusterHandle<'_> {
    /// Stores what `change` makes of the list, if it makes anything.
    pub async fn edit_consent(
        self,
        key: &ObjectKey,
        change: impl Fn(&str) -> Option<String>,
    ) -> Result<(), Error> {
        let object = ObjectRef::core("ServiceAccount", key);
        let edit = || async {
            let Some(account) = self.cluster.read_object::<ServiceAccount>(&object).await? else {
                return Ok(None);
            };
            let Some(list) = change(consent::of(&account)) else { return Ok(None) };
            let patch = json!({"metadata": {
                "resourceVersion": account.metadata.resource_version,
                "annotations": {annotation::ROTATIONS: (!list.is_empty()).then_some(&list)},
            }});
            self.cluster.patch_object(&object, &patch).await.map(|_| Some(list))
        };
        let edited = edit.retry(AFTER_CONFLICTS).when(Fault::is_conflict).await;
        if let Some(list) = edited.map_err(self.cannot(format!("change the consent of {object}")))? {
            let rotations = if list.is_empty() { "no rotation" } else { &list };
            self.did(format!("{object} now consents to {rotations}"));
        }
        Ok(())
    }
}
