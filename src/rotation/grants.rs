//! The roles and bindings that give the operator the least rights for one rotation.

use serde_json::Value;

use super::manifest::Manifest;
use crate::rbac::{
    Principal, rights,
    roles::{ATTEST_PREFIX, HOME_PREFIX, grant, grants, remote_prefix, role_name},
};

/// What a rotation needs in the cluster where it is applied.
pub fn at_home(manifest: &Manifest, operator: &Principal) -> Vec<Value> {
    let Manifest { key, spec, .. } = manifest;
    let account = Principal::ServiceAccount(spec.service_account.clone());
    let to_attest = spec.asked.webhook.iter().flat_map(|webhook| {
        grant(&role_name(ATTEST_PREFIX, key), None, &[rights::to_attest(webhook)], &account)
    });
    grants(&role_name(HOME_PREFIX, key), manifest.needs_at_home(), operator)
        .into_iter()
        .chain(to_attest)
        .collect()
}

/// What the hub's own account needs on the remote cluster. Nothing for a local rotation.
pub fn on_remote(manifest: &Manifest) -> Vec<Value> {
    manifest.hub_account().map(|account| on_remote_for(manifest, &account)).unwrap_or_default()
}

pub fn on_remote_for(manifest: &Manifest, operator: &Principal) -> Vec<Value> {
    let Some(hub) = &manifest.hub else { return Vec::new() };
    let name = role_name(&remote_prefix(hub), &manifest.key);
    grants(&name, rights::at_issuer(manifest.names(), &manifest.spec), operator)
}
