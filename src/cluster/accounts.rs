//! Reads a ServiceAccount's consent.

use k8s_openapi::api::core::v1::ServiceAccount;

use super::{Cluster, client::path};
use crate::{
    api::{annotation, names::ObjectKey},
    fault::Found,
    rotation::checks::preflight::Account,
};

impl Cluster {
    pub async fn read_account(&self, key: &ObjectKey) -> Found<Account> {
        let account: Option<ServiceAccount> = self.get(path("/api/v1", "serviceaccounts", key)).await?;
        // An account that is being deleted counts as absent, since its tokens stop working within a minute.
        let metadata =
            account.map(|account| account.metadata).filter(|metadata| metadata.deletion_timestamp.is_none());
        Ok(metadata.map(|metadata| Account {
            uid: metadata.uid,
            consent: metadata
                .annotations
                .unwrap_or_default()
                .remove(annotation::ROTATIONS)
                .unwrap_or_default(),
        }))
    }
}
