//! The Lease that says which replica works. Every write is a compare-and-swap.

use std::time::Duration;

use http::Method;
use k8s_openapi::{api::coordination::v1, apimachinery::pkg::apis::meta::v1::MicroTime, jiff::Timestamp};

use super::{Cluster, client::path};
use crate::{
    api::names::ObjectKey,
    fault::{Fault, Found},
    time::Time,
};

const ROOT: &str = "/apis/coordination.k8s.io/v1";

/// A Lease as it was read. It is written back whole, so what others have put on it stays.
#[derive(Default)]
pub struct Lease(v1::Lease);

impl Lease {
    pub fn version(&self) -> &str {
        self.0.metadata.resource_version.as_deref().unwrap_or_default()
    }

    pub fn holder(&self) -> Option<&str> {
        self.0.spec.as_ref()?.holder_identity.as_deref().filter(|holder| !holder.is_empty())
    }

    /// By the holder's clock.
    pub fn renewed_at(&self) -> Option<Time> {
        Time::from_timestamp_micros(self.0.spec.as_ref()?.renew_time.as_ref()?.0.as_microsecond())
    }

    pub fn duration(&self) -> Duration {
        let seconds = self.0.spec.as_ref().and_then(|spec| spec.lease_duration_seconds?.try_into().ok());
        Duration::from_secs(seconds.unwrap_or(0))
    }
}

impl Cluster {
    /// Without a namespace, it is in the Pod's or the context's.
    pub fn lease_key(&self, namespace: Option<&str>, name: &str) -> ObjectKey {
        ObjectKey::new(namespace.unwrap_or(&self.config.default_namespace), name)
    }

    pub async fn read_lease(&self, key: &ObjectKey) -> Found<Lease> {
        Ok(self.get(path(ROOT, "leases", key)).await?.map(Lease))
    }

    /// Takes or renews the Lease, if it is still as it was read, or still absent.
    pub async fn claim_lease(
        &self,
        key: &ObjectKey,
        read: Option<Lease>,
        holder: &str,
        duration: Duration,
    ) -> Result<Lease, Fault> {
        let now = Timestamp::from_microsecond(self.now().timestamp_micros()).ok().map(MicroTime);
        let is_renewal = read.as_ref().is_some_and(|lease| lease.holder() == Some(holder));
        let exists = read.is_some();
        let Lease(mut lease) = read.unwrap_or_default();
        lease.metadata.name = Some(key.name.clone());
        let spec = lease.spec.get_or_insert_default();
        if !is_renewal {
            spec.holder_identity = Some(holder.to_owned());
            spec.acquire_time = now.clone();
            spec.lease_transitions = Some(spec.lease_transitions.map_or(0, |count| count.saturating_add(1)));
        }
        spec.renew_time = now;
        spec.lease_duration_seconds = duration.as_secs().try_into().ok();
        if exists {
            return self.replace_lease(key, &lease).await;
        }
        self.post(format!("{ROOT}/namespaces/{}/leases", key.namespace), &lease).send().await.map(Lease)
    }

    /// Leaves the Lease without a holder, if it is still as it was read.
    pub async fn release_lease(&self, key: &ObjectKey, Lease(mut lease): Lease) -> Result<(), Fault> {
        lease.spec.get_or_insert_default().holder_identity = None;
        self.replace_lease(key, &lease).await.map(drop)
    }

    async fn replace_lease(&self, key: &ObjectKey, lease: &v1::Lease) -> Result<Lease, Fault> {
        let call = self.call(Method::PUT, path(ROOT, "leases", key));
        call.body("application/json", lease).send().await.map(Lease)
    }
}
