//! The admission policy that all hubs of a remote cluster share.

use k8s_openapi::api::core::v1::Secret;
use kube::core::ObjectMeta;
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use crate::{
    api::names::{FINALIZER, HUBS_NAMESPACE, ObjectKey},
    cluster::ObjectRef,
    hub::HubAccount,
    workflows::{
        ClusterHandle, Error,
        wait::{Readiness, Waiter},
    },
};

const MANIFESTS: &str = include_str!("../../../config/remote/policy.yaml");
const NAME_IN_REFUSALS: &str = "ValidatingAdmissionPolicy 'tokenrotor-hubs'";

pub fn objects() -> Result<Vec<Value>, Error> {
    serde_saphyr::from_multiple(MANIFESTS).map_err(Error::failed)
}

pub async fn is_supported(remote: ClusterHandle<'_>) -> Result<bool, Error> {
    let (version, kind) = ("admissionregistration.k8s.io/v1", "ValidatingAdmissionPolicy");
    match remote.cluster.list_objects::<IgnoredAny>(version, kind, None).await {
        Err(fault) if fault.is_not_found() => Ok(false),
        result => result.map(|_| true).map_err(remote.cannot("list admission policies")),
    }
}

/// Applies the policy and waits until it acts, which takes a moment. The hub must get no credential before that.
pub async fn install(remote: ClusterHandle<'_>, waiter: Waiter<'_>) -> Result<(), Error> {
    remote.apply_all(&objects()?).await?;
    await_as_administrator(remote, waiter).await
}

pub async fn await_as_administrator(remote: ClusterHandle<'_>, waiter: Waiter<'_>) -> Result<(), Error> {
    await_refusal(remote, ObjectKey::new(HUBS_NAMESPACE, "policy-check"), waiter).await
}

/// RBAC answers before admission does, so a hub tries the one Secret that it may write.
pub async fn await_as_hub(
    remote: ClusterHandle<'_>,
    hub: &HubAccount,
    waiter: Waiter<'_>,
) -> Result<(), Error> {
    await_refusal(remote, hub.first_marker(), waiter).await
}

async fn await_refusal(remote: ClusterHandle<'_>, key: ObjectKey, waiter: Waiter<'_>) -> Result<(), Error> {
    // The policy forbids the finalizer, also on a Secret that is left from an earlier try.
    let (namespace, name, finalizers) =
        (Some(key.namespace), Some(key.name), Some(vec![FINALIZER.to_owned()]));
    let metadata = ObjectMeta { namespace, name, finalizers, ..ObjectMeta::default() };
    let forbidden = &json!(Secret { metadata, immutable: Some(true), ..Secret::default() });
    let acts = move || async move {
        match remote.cluster.try_object(forbidden).await {
            Err(fault) if fault.message.contains(NAME_IN_REFUSALS) => Ok(Readiness::Done),
            Err(fault) => Err(remote.cannot("try the admission policy")(fault)),
            Ok(()) => Ok(Readiness::Waiting(format!("the admission policy does not act on {remote} yet"))),
        }
    };
    waiter.until(acts).await
}

pub async fn delete_if_unused(remote: ClusterHandle<'_>) -> Result<(), Error> {
    if HubAccount::any_exists(remote).await? {
        return Ok(());
    }
    let objects = objects()?;
    for object in objects.iter().rev() {
        remote.delete(&ObjectRef::of(object)).await?;
    }
    // A hub that joins makes its account first, and may have seen the policy just before it went.
    if HubAccount::any_exists(remote).await? {
        remote.apply_all(&objects).await?;
    }
    Ok(())
}
