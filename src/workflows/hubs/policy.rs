//! The admission policy that all hubs of a remote cluster share.

use k8s_openapi::api::core::v1::Secret;
use kube::core::ObjectMeta;
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use crate::{
    api::names::HUBS_NAMESPACE,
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

/// Applies it, and waits until it acts: a new policy takes a moment, and a credential must not be older.
pub async fn install(remote: ClusterHandle<'_>, waiter: Waiter<'_>) -> Result<(), Error> {
    remote.apply_all(&objects()?).await?;
    let (namespace, name) = (Some(HUBS_NAMESPACE.to_owned()), Some("policy-check".to_owned()));
    let metadata = ObjectMeta { namespace, name, ..ObjectMeta::default() };
    let forbidden = &json!(Secret { metadata, ..Secret::default() });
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
