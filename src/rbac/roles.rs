//! Builds the roles and bindings for a list of rights.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use super::{
    principal::Principal,
    rights::{Need, Right},
};
use crate::api::names::{ObjectKey, shorten};

pub const RBAC: &str = "rbac.authorization.k8s.io";
pub const HOME_PREFIX: &str = "tokenrotor";
pub const ATTEST_PREFIX: &str = "tokenrotor-attest";

pub fn remote_prefix(hub: &str) -> String {
    format!("tokenrotor-hub:{hub}")
}

/// Names of hubs, namespaces and rotations have no colons, so no two rotations share a role.
pub fn role_name(prefix: &str, ObjectKey { namespace, name }: &ObjectKey) -> String {
    shorten(&format!("{prefix}:{namespace}:{name}"), 253)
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
    let (kind, metadata) = match namespace {
        Some(namespace) => ("Role", json!({"name": name, "namespace": namespace})),
        None => ("ClusterRole", json!({"name": name})),
    };
    let subject = match to {
        Principal::ServiceAccount(ObjectKey { namespace, name }) => {
            json!({"kind": "ServiceAccount", "name": name, "namespace": namespace})
        }
        Principal::User(name) => json!({"apiGroup": RBAC, "kind": "User", "name": name}),
    };
    let api_version = format!("{RBAC}/v1");
    [
        json!({"apiVersion": api_version, "kind": kind, "metadata": metadata, "rules": rules(rights)}),
        json!({
            "apiVersion": api_version,
            "kind": format!("{kind}Binding"),
            "metadata": metadata,
            "roleRef": {"apiGroup": RBAC, "kind": kind, "name": name},
            "subjects": [subject],
        }),
    ]
}

/// One rule for all the objects of a resource that need the same verbs.
fn rules(rights: &[Right]) -> Vec<Value> {
    let mut verbs: BTreeMap<_, BTreeSet<&str>> = BTreeMap::new();
    for right in rights {
        verbs.entry((right.group, right.resource, &right.name)).or_default().insert(right.verb);
    }
    let mut names: BTreeMap<_, Vec<&String>> = BTreeMap::new();
    for ((group, resource, name), verbs) in verbs {
        names.entry((group, resource, verbs, name.is_some())).or_default().extend(name);
    }
    let rule = |((group, resource, verbs, is_named), names)| {
        let mut rule = json!({"apiGroups": [group], "resources": [resource], "verbs": verbs});
        if is_named {
            rule["resourceNames"] = json!(names);
        }
        rule
    };
    names.into_iter().map(rule).collect()
}
