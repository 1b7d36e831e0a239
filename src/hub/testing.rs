//! Objects for the tests of the plans.

use k8s_openapi::api::core::v1::ServiceAccount;

use super::{account::HubAccount, refusal::Refusal};
use crate::{
    api::{RemoteCluster, RemoteClusterSpec, RemoteClusterStatus, names::ObjectKey},
    text::with_hint,
};

/// A cluster that the hub `ops` has added, and reached if it has an ID.
pub fn cluster(name: &str, id: Option<&str>) -> RemoteCluster {
    let spec = RemoteClusterSpec::new("https://stored.example", format!("cluster-{name}"), "ops");
    let status = RemoteClusterStatus { cluster_id: id.map(str::to_owned), ..Default::default() };
    RemoteCluster { status: Some(status), ..RemoteCluster::new(name, spec) }
}

/// The account `ops`, as the hub with this ID makes it.
pub fn account_of(hub_id: &str) -> ServiceAccount {
    HubAccount::new(Some("ops"), hub_id.to_owned()).object(&ObjectKey::new("system", "earlier"), None)
}

pub fn message(refusal: &Refusal) -> String {
    with_hint(&refusal.to_string(), refusal.hint().as_deref())
}
