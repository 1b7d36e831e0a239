//! Reads a ServiceAccount's consent, and finds its legacy tokens.

use std::collections::BTreeSet;

use k8s_openapi::api::core::v1::ServiceAccount;
use kube::core::ObjectMeta;
use serde::Deserialize;

use super::{
    Cluster,
    client::path,
    lists::{Listing, Query},
};
use crate::{
    api::{annotation, names::ObjectKey},
    rotation::{Found, state::preflight::Account},
};

/// A Secret that holds a ServiceAccount's legacy token, in that account's namespace.
#[derive(Debug)]
pub struct LegacyToken {
    pub account: ObjectKey,
    pub secret: String,
}

impl Cluster {
    pub async fn read_account(&self, key: &ObjectKey) -> Found<Account> {
        let account: Option<ServiceAccount> = self.get(path("/api/v1", "serviceaccounts", key)).await?;
        // The tokens of one that is being deleted stop working within a minute.
        let metadata =
            account.map(|account| account.metadata).filter(|metadata| metadata.deletion_timestamp.is_none());
        Ok(metadata.map(|metadata| Account {
            uid: metadata.uid.unwrap_or_default(),
            consent: metadata
                .annotations
                .unwrap_or_default()
                .remove(annotation::ROTATIONS)
                .unwrap_or_default(),
        }))
    }

    /// Leaves out those that the server refuses, since they are disabled or being deleted.
    pub async fn list_legacy_tokens(&self, namespaces: &BTreeSet<&str>) -> Listing<LegacyToken> {
        /// Has no field for the data, so the token is not kept.
        #[derive(Deserialize)]
        struct Secret {
            metadata: ObjectMeta,
        }
        let query = Query {
            root: "/api/v1",
            resource: "secrets",
            labels: Some("!kubernetes.io/legacy-token-invalid-since"),
            fields: Some("type=kubernetes.io/service-account-token"),
        };
        self.list_in(query, namespaces).await.flat_map(|Secret { metadata }| {
            let account = metadata.annotations?.remove("kubernetes.io/service-account.name")?;
            let token =
                LegacyToken { account: ObjectKey::new(metadata.namespace?, account), secret: metadata.name? };
            metadata.deletion_timestamp.is_none().then_some(token)
        })
    }
}
