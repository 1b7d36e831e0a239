//! The admission policy that all hubs of a remote cluster share.

use serde_json::{Value, json};

use super::account::HubAccount;
use crate::{
    api::names::HUBS_NAMESPACE,
    cli::wait::WaitArgs,
    cluster::ObjectRef,
    workflows::{ClusterHandle, Error, wait::Readiness},
};

const MANIFESTS: &str = include_str!("../../../../config/remote/policy.yaml");
const NAME_IN_REFUSALS: &str = "ValidatingAdmissionPolicy 'tokenrotor-hubs'";

pub fn objects() -> Result<Vec<Value>, Error> {
    serde_saphyr::from_multiple(MANIFESTS).map_err(Error::failed)
}

pub async fn check_support(remote: ClusterHandle<'_>) -> Result<(), Error> {
    let kind = "ValidatingAdmissionPolicy";
    match remote
        .cluster
        .list_objects::<serde::de::IgnoredAny>("admissionregistration.k8s.io/v1", kind, None)
        .await
    {
        Err(fault) if fault.is_not_found() => {
            Err(Error::failed(format!("{remote} has no {kind}: it needs Kubernetes 1.30 or newer")))
        }
        result => result.map(drop).map_err(remote.cannot("list admission policies")),
    }
}

/// Applies it, and waits until it acts: a new policy takes a moment, and a credential must not be older.
pub async fn install(remote: ClusterHandle<'_>, wait: WaitArgs) -> Result<(), Error> {
    remote.apply_all(&objects()?).await?;
    let metadata = json!({"namespace": HUBS_NAMESPACE, "name": "policy-check"});
    let forbidden = json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata});
    let acts = async || match remote.cluster.try_object(&forbidden).await {
        Err(fault) if fault.message.contains(NAME_IN_REFUSALS) => Ok(Readiness::Done),
        Err(fault) => Err(remote.cannot("try the admission policy")(fault)),
        Ok(()) => Ok(Readiness::Waiting(format!("the admission policy does not act on {remote} yet"))),
    };
    wait.waiter().until(acts).await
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
