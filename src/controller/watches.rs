//! The watches. Only the one on rotations is needed. The others carry metadata alone and make repairs
//! prompt; where they are forbidden, the check interval finds the same damage later.

use std::{
    collections::{BTreeSet, HashSet},
    pin::pin,
    sync::Arc,
    time::Duration,
};

use futures::{StreamExt, TryStreamExt, future::select};
use k8s_openapi::api::{
    admissionregistration::v1::{MutatingWebhookConfiguration, ValidatingWebhookConfiguration},
    core::v1::{Secret, ServiceAccount},
};
use kube::{
    Api, Resource, ResourceExt,
    api::{ApiResource, DynamicObject, ListParams, PartialObjectMeta, WatchEvent, WatchParams},
    core::{NamespaceResourceScope, ObjectMeta},
    runtime::{
        WatchStreamExt,
        watcher::{self, Event, watcher},
    },
};
use serde::de::DeserializeOwned;
use tokio::{sync::SetOnce, task::JoinSet};

use super::{
    Operator,
    queue::Priority,
    registry::{SecretChange, Source, Watched},
};
use crate::{
    api::{
        TokenRotation, Webhook, annotation,
        names::{ObjectKey, ROLE_LABEL},
    },
    rotation::Rotation,
};

/// A page is held whole while it is parsed, so its size sets the peak of memory.
const PAGE_SIZE: u32 = 100;
const LONG_LIST: Duration = Duration::from_secs(1);
const FORBIDDEN_RETRY: Duration = Duration::from_secs(600);

pub fn spawn(tasks: &mut JoinSet<()>, operator: &Arc<Operator>, scopes: &BTreeSet<Option<String>>) {
    let config = watcher::Config::default().page_size(PAGE_SIZE);
    for scope in scopes {
        // The rotations are listed first: one of them may be waiting for its `revoke`.
        let listed = Arc::new(SetOnce::new());
        tasks.spawn(rotations(operator.clone(), scope.clone(), config.clone(), listed.clone()));
        let lookout = look_out(operator.clone(), rotation_api(operator, scope.as_deref()));
        let secrets = metadata_api::<Secret>(operator, scope);
        let secrets =
            optional(operator.clone(), secrets, config.clone().labels(ROLE_LABEL), Watched::Secrets);
        let accounts = metadata_api::<ServiceAccount>(operator, scope);
        let accounts = optional(operator.clone(), accounts, config.clone(), Watched::Accounts);
        tasks.spawn(async move {
            tokio::select! {
                _ = listed.wait() => {}
                Err(error) = lookout => tracing::debug!(%error, "cannot look out for urgent rotations"),
            }
            listed.wait().await;
            select(pin!(secrets), pin!(accounts)).await;
        });
    }
    let client = operator.performer.cluster.kube_client();
    let validating = Api::<PartialObjectMeta<ValidatingWebhookConfiguration>>::all(client.clone());
    tasks.spawn(optional(operator.clone(), validating, config.clone(), Watched::Webhooks));
    let mutating = Api::<PartialObjectMeta<MutatingWebhookConfiguration>>::all(client);
    tasks.spawn(optional(operator.clone(), mutating, config, Watched::Webhooks));
}

fn metadata_api<K>(operator: &Operator, scope: &Option<String>) -> Api<PartialObjectMeta<K>>
where
    K: Resource<DynamicType = (), Scope = NamespaceResourceScope>,
{
    let client = operator.performer.cluster.kube_client();
    match scope {
        Some(namespace) => Api::namespaced(client, namespace),
        None => Api::all(client),
    }
}

/// Untyped, so that one object that does not parse cannot stop the watch.
fn rotation_api(operator: &Operator, scope: Option<&str>) -> Api<DynamicObject> {
    let (client, resource) =
        (operator.performer.cluster.kube_client(), ApiResource::erase::<TokenRotation>(&()));
    match scope {
        Some(namespace) => Api::namespaced_with(client, namespace, &resource),
        None => Api::all_with(client, &resource),
    }
}

/// Finds urgent rotations while a long first list is under way. Pages come from etcd, and the watch
/// begins after the last. The server's cache is much faster but may lag, so it only says where to look.
async fn look_out(operator: Arc<Operator>, api: Api<DynamicObject>) -> kube::Result<()> {
    tokio::time::sleep(LONG_LIST).await;
    // With bookmarks it would be a streaming list, which the server refuses on an older etcd.
    let mut events = pin!(api.watch(&WatchParams::default().disable_bookmarks(), "0").await?);
    while let Some(event) = events.try_next().await? {
        let cached = match event {
            WatchEvent::Added(object) | WatchEvent::Modified(object) => Rotation::from(object),
            WatchEvent::Deleted(_) | WatchEvent::Bookmark(_) => continue,
            WatchEvent::Error(status) => return Err(kube::Error::Api(status)),
        };
        if cached.is_urgent() {
            // A list of one, since the operator has no right to `get`.
            let ObjectKey { namespace, name } = cached.key();
            let by_name = ListParams::default().fields(&format!("metadata.name={name}"));
            for fresh in rotation_api(&operator, Some(namespace)).list(&by_name).await? {
                operator.registry.put(fresh.into(), Source::Watch);
            }
        }
    }
    Ok(())
}

async fn rotations(
    operator: Arc<Operator>,
    scope: Option<String>,
    config: watcher::Config,
    is_listed: Arc<SetOnce<()>>,
) {
    let registry = &operator.registry;
    let mut listed = HashSet::new();
    let mut events = pin!(watcher(rotation_api(&operator, scope.as_deref()), config).default_backoff());
    while let Some(event) = events.next().await {
        match event {
            Ok(Event::Init) => listed.clear(),
            Ok(Event::InitApply(object)) => {
                let rotation = Rotation::from(object);
                listed.insert(rotation.key().clone());
                registry.put(
                    rotation,
                    if is_listed.initialized() { Source::LaterList } else { Source::FirstList },
                );
            }
            Ok(Event::InitDone) => {
                let listed = std::mem::take(&mut listed);
                let is_in_scope =
                    |key: &ObjectKey| scope.as_ref().is_none_or(|scope| *scope == key.namespace);
                registry.remove_where(|key| is_in_scope(key) && !listed.contains(key));
                registry.wake_where(scope.as_deref(), Priority::Routine, |_| true);
                operator.health.listed(&scope);
                _ = is_listed.set(());
                tracing::info!(namespace = scope, rotations = listed.len(), "watching");
            }
            Ok(Event::Apply(object)) => registry.put(object.into(), Source::Watch),
            Ok(Event::Delete(object)) => {
                registry.remove(&ObjectKey::new(object.namespace().unwrap_or_default(), object.name_any()));
            }
            Err(error) if status_of(&error) == Some(404) => {
                tracing::error!("the TokenRotation CRD is not installed: kubectl apply -f crds/");
            }
            Err(error) if status_of(&error) == Some(410) => {}
            Err(error) => tracing::warn!(namespace = scope, %error, "cannot watch rotations"),
        }
    }
}

async fn optional<K>(
    operator: Arc<Operator>,
    api: Api<PartialObjectMeta<K>>,
    config: watcher::Config,
    watched: Watched,
) where
    K: Resource<DynamicType = ()> + Clone + DeserializeOwned + std::fmt::Debug + Send + 'static,
{
    let (resource, namespace) = (K::plural(&()).into_owned(), api.namespace().map(str::to_owned));
    let (registry, namespace) = (&operator.registry, namespace.as_deref());
    let changed = |object: &ObjectMeta, is_gone| match watched {
        Watched::Secrets => secret_changed(&operator, object, is_gone),
        Watched::Accounts => account_changed(&operator, object),
        Watched::Webhooks => webhook_changed(&operator, object),
    };
    let mut events = pin!(watcher(api, config).default_backoff());
    while let Some(event) = events.next().await {
        let is_live = matches!(event, Ok(Event::Apply(_) | Event::Delete(_) | Event::InitDone));
        registry.set_watching(watched, namespace, is_live);
        match event {
            Ok(Event::Apply(object)) => changed(&object.metadata, false),
            Ok(Event::Delete(object)) => changed(&object.metadata, true),
            // Anything may have happened before the watch began.
            Ok(Event::InitDone) => {
                let is_concerned =
                    |rotation: &Rotation| watched != Watched::Webhooks || webhook_of(rotation).is_some();
                registry.wake_where(namespace, Priority::Routine, is_concerned);
                tracing::debug!(namespace, "watching {resource}");
            }
            Ok(Event::Init | Event::InitApply(_)) => {}
            Err(error) if status_of(&error) == Some(403) => {
                tracing::info!(
                    namespace,
                    "may not watch {resource}; changes to them are found at the check interval"
                );
                tokio::time::sleep(FORBIDDEN_RETRY).await;
            }
            Err(error) => tracing::debug!(namespace, %error, "cannot watch {resource}"),
        }
    }
}

fn secret_changed(operator: &Operator, secret: &ObjectMeta, is_gone: bool) {
    let version = secret.resource_version.as_deref().filter(|_| !is_gone);
    let change = SecretChange::new(secret.uid.as_deref().unwrap_or_default(), version);
    let namespace = secret.namespace.as_deref().unwrap_or_default();
    let creator =
        secret.annotations.as_ref().and_then(|all| ObjectKey::parse(all.get(annotation::ROTATION)?));
    let rotations = match creator.filter(|creator| creator.namespace == namespace) {
        Some(creator) => vec![creator],
        // It is someone else's, or was stripped of its annotations. Its consent may just have changed.
        None => {
            let key = ObjectKey::new(namespace, secret.name.as_deref().unwrap_or_default());
            let owners = secret.owner_references.iter().flatten().map(|owner| key.sibling(&owner.name));
            owners.chain(operator.registry.delivering_to(&key)).collect()
        }
    };
    for rotation in &rotations {
        operator.registry.secret_changed(rotation, change);
    }
}

fn account_changed(operator: &Operator, account: &ObjectMeta) {
    operator.registry.wake_where(account.namespace.as_deref(), Priority::Normal, |rotation| {
        rotation
            .intent
            .as_ref()
            .is_ok_and(|intent| account.name.as_ref() == Some(&intent.service_account.name))
    });
}

fn webhook_changed(operator: &Operator, configuration: &ObjectMeta) {
    operator.registry.wake_where(None, Priority::Normal, |rotation| {
        webhook_of(rotation).is_some_and(|webhook| configuration.name.as_ref() == Some(&webhook.name))
    });
}

fn webhook_of(rotation: &Rotation) -> Option<&Webhook> {
    rotation.intent.as_ref().ok()?.asked.webhook.as_ref()
}

fn status_of(error: &watcher::Error) -> Option<u16> {
    use watcher::Error::{InitialListFailed, WatchError, WatchFailed, WatchStartFailed};
    match error {
        InitialListFailed(kube::Error::Api(status))
        | WatchStartFailed(kube::Error::Api(status))
        | WatchFailed(kube::Error::Api(status))
        | WatchError(status) => Some(status.code),
        _ => None,
    }
}
