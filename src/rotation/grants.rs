//! The roles and bindings that give the operator the least rights for one rotation.

use std::collections::BTreeSet;

use serde_json::Value;

use super::manifest::Manifest;
use crate::rbac::{
    Principal, rights,
    roles::{ATTEST_PREFIX, HOME_PREFIX, PODS_PREFIX, grant, grants, remote_prefix, role_name},
};

/// All the grants in the cluster where a rotation is applied.
pub fn at_home(manifest: &Manifest, operator: &Principal) -> Vec<Value> {
    let optional =
        pod_namespaces(manifest).into_iter().flat_map(|namespace| for_pods(manifest, namespace, operator));
    required_at_home(manifest, operator).into_iter().chain(optional).collect()
}

/// The grants there without which the rotation stalls.
pub fn required_at_home(manifest: &Manifest, operator: &Principal) -> Vec<Value> {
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

/// The namespaces that get a grant [`for_pods`]. No Pod takes a hub's own credential: the operator reads it.
pub fn pod_namespaces(manifest: &Manifest) -> BTreeSet<&str> {
    if manifest.feeds_hub() { BTreeSet::new() } else { rights::pod_namespaces(&manifest.spec.targets) }
}

/// A role of its own, so that someone who may not grant these rights can still apply the required ones.
pub fn for_pods(manifest: &Manifest, namespace: &str, operator: &Principal) -> [Value; 2] {
    grant(&role_name(PODS_PREFIX, &manifest.key), Some(namespace), &rights::for_pods(namespace), operator)
}

/// What the hub's own account needs on the remote cluster. Nothing for a local rotation.
pub fn on_remote(manifest: &Manifest) -> Vec<Value> {
    manifest.hub_account().map(|account| on_remote_for(manifest, &account)).unwrap_or_default()
}

pub fn on_remote_for(manifest: &Manifest, operator: &Principal) -> Vec<Value> {
    let Some(hub) = &manifest.hub else { return Vec::new() };
    let name = role_name(&remote_prefix(hub), &manifest.names().known_as());
    grants(&name, rights::at_issuer(manifest.names(), &manifest.spec), operator)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::{api::names::ObjectKey, rotation::ValidSpec};

    #[test]
    fn pods_are_granted_once_in_each_namespace_that_awaits_them_and_never_for_a_hubs_credential() {
        let target = |name, namespace, await_pods: Option<bool>| json!({"name": name, "namespace": namespace, "awaitPods": await_pods});
        for (mut spec, feeds_hub, expected) in [
            (json!({}), false, &["ci"][..]),
            (json!({"secrets": [target("a", "ci", Some(false))]}), false, &[]),
            (json!({"secrets": [target("a", "ci", Some(false)), target("b", "cd", None)]}), false, &["cd"]),
            (
                json!({"secrets": [target("a", "ci", Some(false)), target("b", "ci", Some(true)), target("c", "ci", None)]}),
                false,
                &["ci"],
            ),
            (json!({"remote": {"cluster": "prod", "namespace": "kube-system"}}), false, &["ci"]),
            (json!({"remote": {"cluster": "prod", "namespace": "kube-system"}}), true, &[]),
            (json!({"remote": {"cluster": "prod", "namespace": "tokenrotor-hubs"}}), false, &[]),
        ] {
            spec["serviceAccountName"] = json!("deployer");
            let key = ObjectKey::new("ci", "deployer");
            let manifest = Manifest {
                spec: ValidSpec::read(&key, spec.clone()).unwrap(),
                key,
                uid: None,
                account: None,
                hub: None,
                status: serde_json::from_value(json!({"feedsHub": feeds_hub})).unwrap(),
            };
            let objects = at_home(&manifest, &Principal::User("operator".to_owned()));
            let roles = objects.iter().filter(|object| object["rules"].to_string().contains("pods"));
            let namespaces: Vec<_> =
                roles.map(|role| role["metadata"]["namespace"].as_str().unwrap()).collect();
            assert_eq!(namespaces, expected, "{spec}");
        }
    }
}
