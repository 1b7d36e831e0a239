//! Asks a cluster which one it is, and which hub it has joined.

use std::{collections::BTreeMap, time::Duration};

use http::Method;
use serde::Deserialize;

use crate::{
    api::names::{HUB_ID, HUBS_NAMESPACE, ObjectKey, shorten},
    cluster::{Cluster, client::path, errors::printable},
    fault::Fault,
    token::Token,
};

const MAX_TEXT: usize = 64;
const ID_PATH: &str = "/api/v1/namespaces/kube-system";

#[derive(Deserialize)]
struct Object {
    metadata: Metadata,
}

#[derive(Deserialize)]
struct Metadata {
    uid: String,
    #[serde(default)]
    annotations: BTreeMap<String, String>,
}

impl Cluster {
    /// The UID of kube-system, which lasts as long as the cluster.
    pub async fn id(&self) -> Result<String, Fault> {
        let namespace: Object = self.call(Method::GET, ID_PATH).send().await?;
        let is_uid = |uid: &String| {
            (1..=MAX_TEXT).contains(&uid.len()) && uid.chars().all(|c| c.is_ascii_alphanumeric() || c == '-')
        };
        Some(namespace.metadata.uid).filter(is_uid).ok_or_else(|| {
            Fault::unanswered(format!("the API server at {} gave kube-system no valid UID", self.url()))
        })
    }

    /// Makes the call of [`Self::id`] with this token alone.
    pub async fn try_id_with(&self, token: &Token, time_limit: Duration) -> Result<(), Fault> {
        self.call(Method::GET, ID_PATH).bearer(token).within(time_limit).send::<Object>().await.map(drop)
    }

    /// The ID of the cluster that has joined under this name. A hub whose credential comes from
    /// elsewhere has no such account, and need not be allowed to look.
    pub async fn recorded_hub_id(&self, hub: &str) -> Result<Option<String>, Fault> {
        let account = path("/api/v1", "serviceaccounts", &ObjectKey::new(HUBS_NAMESPACE, hub));
        let account: Option<Object> = match self.get(account).await {
            Err(fault) if fault.is_forbidden() => None,
            found => found?,
        };
        Ok(account.and_then(|account| account.metadata.annotations.get(HUB_ID).map(|id| short(id))))
    }

    pub async fn version(&self) -> Result<String, Fault> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Version {
            git_version: String,
        }
        Ok(short(&self.call(Method::GET, "/version").send::<Version>().await?.git_version))
    }
}

fn short(text: &str) -> String {
    shorten(&printable(text), MAX_TEXT)
}
