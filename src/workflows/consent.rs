//! Edits the list of rotations that a ServiceAccount consents to. The entries of others stay.

use k8s_openapi::api::core::v1::ServiceAccount;
use serde_json::json;

use super::{error::Error, handle::ClusterHandle};
use crate::{
    api::{annotation, names::ObjectKey},
    cluster::ObjectRef,
    consent,
};

/// How often an edit is tried while others change the same ServiceAccount.
const ATTEMPTS: usize = 8;

impl ClusterHandle<'_> {
    /// Stores what `change` makes of the list, if it makes anything.
    pub async fn edit_consent(
        self,
        key: &ObjectKey,
        change: impl Fn(&str) -> Option<String>,
    ) -> Result<(), Error> {
        let object = ObjectRef::core("ServiceAccount", key);
        let mut attempts = 1..ATTEMPTS;
        loop {
            let Some(account) = self.read::<ServiceAccount>(&object).await? else { return Ok(()) };
            let Some(list) = change(consent::of(&account)) else { return Ok(()) };
            let patch = json!({"metadata": {
                "resourceVersion": account.metadata.resource_version,
                "annotations": {annotation::ROTATIONS: (!list.is_empty()).then_some(&list)},
            }});
            match self.cluster.patch_object(&object, &patch).await {
                Err(fault) if fault.is_conflict() && attempts.next().is_some() => {}
                result => {
                    result.map_err(self.cannot(format!("change the consent of {object}")))?;
                    let rotations = if list.is_empty() { "no rotation" } else { &list };
                    self.did(format!("{object} now consents to {rotations}"));
                    return Ok(());
                }
            }
        }
    }
}
