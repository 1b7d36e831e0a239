//! Legacy tokens' Secrets. Only the command line calls these: the operator has no right to.

use std::collections::BTreeSet;

use chrono::NaiveDate;
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use serde_json::Value;

use super::{
    Cluster, Collection,
    client::path,
    lists::Listing,
    secrets::{SECRETS, stored},
    watch::{COLLECTED_PAGE_SIZE, Query},
};
use crate::{
    api::names::{ObjectKey, TOMBSTONE_LABEL},
    delivery::StoredSecret,
    fault::{Fault, Found},
    legacy::{LegacyAccount, LegacySecret, Occupant, PullSecret, Tombstone},
};

const LEGACY: Query<'_> = Query { fields: Some("type=kubernetes.io/service-account-token"), ..SECRETS };
const PULL_SECRETS: Query<'_> = Query { fields: Some("type=kubernetes.io/dockercfg"), ..SECRETS };
const ACCOUNTS: Query<'_> = Query { resource: "serviceaccounts", ..SECRETS };
const TRACKING: &str =
    "/api/v1/namespaces/kube-system/configmaps/kube-apiserver-legacy-service-account-token-tracking";
/// For Secrets of any type, each of which may hold a mebibyte.
const SMALL_PAGE_SIZE: u32 = 25;

impl Cluster {
    /// Without a namespace, in the whole cluster. `progress` is told how many there are so far.
    pub async fn list_legacy_secrets(
        &self,
        namespace: Option<&str>,
        labels: Option<&str>,
        progress: impl Fn(usize),
    ) -> Result<Vec<LegacySecret>, Fault> {
        let mut secrets = Vec::new();
        let take = |secret| {
            secrets.push(secret);
            if secrets.len().is_multiple_of(COLLECTED_PAGE_SIZE as usize) {
                progress(secrets.len());
            }
        };
        self.list_each(&Collection::matching(Query { labels, ..LEGACY }, namespace), take).await?;
        Ok(secrets)
    }

    pub async fn list_legacy_secrets_in(&self, namespaces: &BTreeSet<&str>) -> Listing<LegacySecret> {
        self.list_in(LEGACY, namespaces).await
    }

    pub async fn list_pull_secrets_in(&self, namespaces: &BTreeSet<&str>) -> Listing<PullSecret> {
        self.list_in(PULL_SECRETS, namespaces).await
    }

    /// Those that `keep` picks. Without a namespace, in the whole cluster.
    pub async fn list_legacy_accounts(
        &self,
        namespace: Option<&str>,
        keep: impl Fn(&LegacyAccount) -> bool,
    ) -> Result<Vec<LegacyAccount>, Fault> {
        let mut accounts = Vec::new();
        let take = |account: LegacyAccount| accounts.extend(Some(account).filter(&keep));
        self.list_each(&Collection::matching(ACCOUNTS, namespace), take).await?;
        Ok(accounts)
    }

    pub async fn read_legacy_account(&self, key: &ObjectKey) -> Found<LegacyAccount> {
        self.get(path("/api/v1", "serviceaccounts", key)).await
    }

    pub async fn list_tombstones(&self, namespace: Option<&str>) -> Result<Vec<Tombstone>, Fault> {
        let listed = self.list(Query { labels: Some(TOMBSTONE_LABEL), ..SECRETS }, namespace).await?;
        let tombstone = |occupant| if let Occupant::Tombstone(it) = occupant { Some(it) } else { None };
        Ok(listed.into_iter().filter_map(tombstone).collect())
    }

    pub async fn read_occupant(&self, key: &ObjectKey) -> Found<Occupant> {
        self.get(path("/api/v1", "secrets", key)).await
    }

    /// The day on which the API server began to record uses.
    pub async fn read_tracking_start(&self) -> Found<NaiveDate> {
        let tracking: Option<ConfigMap> = self.get(TRACKING).await?;
        Ok(tracking.and_then(|tracking| tracking.data?.get("since")?.parse().ok()))
    }

    /// The fault is a conflict if the name is taken. A dry run meets admission before it meets that conflict.
    pub async fn create_tombstone(
        &self,
        key: &ObjectKey,
        manifest: &Value,
        is_dry_run: bool,
    ) -> Result<Occupant, Fault> {
        let options = if is_dry_run { "&dryRun=All" } else { "" };
        let path =
            format!("/api/v1/namespaces/{}/secrets?fieldManager=tokenrotor-cli{options}", key.namespace);
        self.post(path, manifest).send().await
    }

    /// Shows every Secret to `visit`, and keeps none.
    pub async fn visit_secrets(
        &self,
        namespace: Option<&str>,
        mut visit: impl FnMut(ObjectKey, StoredSecret),
    ) -> Result<(), Fault> {
        let take = |mut secret: Secret| {
            let [namespace, name] = [&mut secret.metadata.namespace, &mut secret.metadata.name]
                .map(|text| text.take().unwrap_or_default());
            visit(ObjectKey::new(namespace, name), stored(secret));
        };
        let collection = Collection::matching(SECRETS, namespace).in_pages_of(SMALL_PAGE_SIZE);
        self.list_each(&collection, take).await.map(drop)
    }
}
