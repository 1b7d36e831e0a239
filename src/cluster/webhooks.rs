//! Reads webhook configurations. The operator never changes one, and never calls its address.

use k8s_openapi::api::admissionregistration::v1::{RuleWithOperations, WebhookClientConfig};
use kube::core::ObjectMeta;
use serde::Deserialize;

use super::{Cluster, Subject};
use crate::{
    api::{Webhook, names::ObjectKey},
    fault::Fault,
    rbac::rights,
    rotation::{
        Problem,
        checks::webhook::{self, Address, Configuration, Entry, WebhookBinding},
    },
};

/// What the validating and the mutating kind have in common.
#[derive(Deserialize)]
struct Stored {
    metadata: ObjectMeta,
    #[serde(default)]
    webhooks: Vec<StoredEntry>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct StoredEntry {
    name: String,
    client_config: WebhookClientConfig,
    #[serde(default)]
    rules: Vec<RuleWithOperations>,
}

impl Cluster {
    /// What a token for this webhook must be bound to, or why the server would deny one.
    pub async fn webhook_binding(
        &self,
        webhook: &Webhook,
        account: &ObjectKey,
    ) -> Result<Result<WebhookBinding, Problem>, Fault> {
        let path = format!(
            "/apis/admissionregistration.k8s.io/v1/{}/{}",
            rights::resource_of(webhook.kind),
            webhook.name
        );
        let found = match self.get::<Stored>(path).await {
            Err(fault) if !fault.is_forbidden() => return Err(fault),
            found => found.map(|stored| stored.and_then(configuration)),
        };
        let may_attest = self.may(&Subject::service_account(account), &rights::to_attest(webhook)).await?;
        Ok(webhook::resolve(webhook, account, found, may_attest))
    }
}

fn configuration(Stored { metadata, webhooks }: Stored) -> Option<Configuration> {
    let entry = |StoredEntry { name, client_config, rules }| Entry {
        name,
        address: match client_config.service {
            Some(service) => Address::Service {
                service: ObjectKey::new(service.namespace, service.name),
                port: service.port,
                path: service.path,
            },
            None => Address::Url(client_config.url.unwrap_or_default()),
        },
        groups: rules.into_iter().filter_map(|rule| rule.api_groups).flatten().collect(),
    };
    let uid = metadata.uid.filter(|_| metadata.deletion_timestamp.is_none())?;
    Some(Configuration { uid, entries: webhooks.into_iter().map(entry).collect() })
}
