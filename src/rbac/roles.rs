//! Builds the roles and bindings for a list of rights.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::api::rbac::v1::{
    ClusterRole, ClusterRoleBinding, PolicyRule, Role, RoleBinding, RoleRef, Subject,
};
use kube::core::ObjectMeta;
use serde_json::{Value, json};

use super::{
    principal::Principal,
    rights::{Need, Right},
};
use crate::api::names::{self, ObjectKey, shorten};

pub const RBAC: &str = "rbac.authorization.k8s.io";
pub const HOME_PREFIX: &str = "tokenrotor";
pub const ATTEST_PREFIX: &str = "tokenrotor-attest";
pub const PODS_PREFIX: &str = "tokenrotor-pods";
pub const SET_PREFIX: &str = "tokenrotor-set";
pub const SOURCE_PREFIX: &str = "tokenrotor-source";
pub const SET_PODS_PREFIX: &str = "tokenrotor-set-pods";

pub fn remote_prefix(hub: &str) -> String {
    format!("tokenrotor-hub:{hub}")
}

/// Names of hubs, namespaces and rotations have no colons, so no two rotations share a role.
pub fn role_name(prefix: &str, ObjectKey { namespace, name }: &ObjectKey) -> String {
    shorten(&format!("{prefix}:{namespace}:{name}"), 253)
}

/// The namespace of the rotation that a role is named for. The rotation's own name may be shortened.
pub fn home_of<'a>(role: &'a str, prefix: &str) -> Option<&'a str> {
    let (namespace, name) = role.strip_prefix(prefix)?.strip_prefix(':')?.split_once(':')?;
    (names::is_namespace(namespace) && names::is_name(name)).then_some(namespace)
}

pub fn grants(name: &str, needs: Vec<Need>, to: &Principal) -> Vec<Value> {
    let mut by_namespace: BTreeMap<Option<String>, Vec<Right>> = BTreeMap::new();
    for (right, _) in needs {
        by_namespace.entry(right.namespace.clone()).or_default().push(right);
    }
    by_namespace
        .iter()
        .flat_map(|(namespace, rights)| grant(name, namespace.as_deref(), rights, to))
        .collect()
}

/// A role and its binding.
pub fn grant(name: &str, namespace: Option<&str>, rights: &[Right], to: &Principal) -> [Value; 2] {
    let metadata = || ObjectMeta {
        name: Some(name.to_owned()),
        namespace: namespace.map(str::to_owned),
        ..ObjectMeta::default()
    };
    let role_ref = |kind: &str| RoleRef {
        api_group: Some(RBAC.to_owned()),
        kind: kind.to_owned(),
        name: name.to_owned(),
    };
    let subjects = Some(vec![subject(to)]);
    let rules = Some(rules(rights));
    match namespace {
        Some(_) => [
            json!(Role { metadata: metadata(), rules }),
            json!(RoleBinding { metadata: metadata(), role_ref: role_ref("Role"), subjects }),
        ],
        None => [
            json!(ClusterRole { metadata: metadata(), rules, aggregation_rule: None }),
            json!(ClusterRoleBinding { metadata: metadata(), role_ref: role_ref("ClusterRole"), subjects }),
        ],
    }
}

pub fn subject(principal: &Principal) -> Subject {
    let (kind, api_group, namespace, name) = match principal {
        Principal::ServiceAccount(key) => ("ServiceAccount", None, Some(key.namespace.clone()), &key.name),
        Principal::User(name) => ("User", Some(RBAC.to_owned()), None, name),
    };
    Subject { kind: kind.to_owned(), api_group, namespace, name: name.clone() }
}

/// One rule for all the objects of a resource that need the same verbs.
fn rules(rights: &[Right]) -> Vec<PolicyRule> {
    let mut verbs: BTreeMap<_, BTreeSet<&str>> = BTreeMap::new();
    for right in rights {
        verbs.entry((right.group, right.resource, &right.name)).or_default().insert(right.verb);
    }
    let mut names: BTreeMap<_, Vec<String>> = BTreeMap::new();
    for ((group, resource, name), verbs) in verbs {
        names.entry((group, resource, verbs, name.is_some())).or_default().extend(name.clone());
    }
    let rules = names.into_iter().map(|((group, resource, verbs, is_named), names)| PolicyRule {
        api_groups: Some(vec![group.to_owned()]),
        resources: Some(vec![resource.to_owned()]),
        verbs: verbs.into_iter().map(str::to_owned).collect(),
        resource_names: is_named.then_some(names),
        non_resource_urls: None,
    });
    rules.collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_name_that_rbac_could_have_printed_is_a_grant() {
        let longest = role_name(HOME_PREFIX, &ObjectKey::new("ci", "a".repeat(253)));
        for role in ["tokenrotor:ci:deployer", &longest] {
            assert_eq!(home_of(role, HOME_PREFIX), Some("ci"));
        }
        for role in ["tokenrotor", "tokenrotor:view", "tokenrotor:a:b:c", "tokenrotor-hub:ops:ci:deployer"] {
            assert_eq!(home_of(role, HOME_PREFIX), None, "{role}");
        }
    }
}
