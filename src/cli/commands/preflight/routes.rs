//! The rights by which the holder of one token could get the next. Pure.

use std::collections::BTreeSet;

use k8s_openapi::api::rbac::v1::PolicyRule;

use crate::{
    api::{
        Binding, Slot,
        names::{ObjectKey, RotationNames},
    },
    rbac::rights::Right,
    rotation::ValidSpec,
};

const RBAC: &str = "rbac.authorization.k8s.io";
const ADMISSION: &str = "admissionregistration.k8s.io";

const CHANGE: &[&str] = &["patch", "update"];
const WRITE: &[&str] = &["create", "patch", "update"];
/// Over a WebSocket these calls are a GET.
const CONNECT: &[&str] = &["create", "get"];

/// Every built-in kind that runs a Pod, by its API group.
const WORKLOADS: [(&str, &str); 8] = [
    ("", "pods"),
    ("apps", "deployments"),
    ("apps", "statefulsets"),
    ("apps", "daemonsets"),
    ("apps", "replicasets"),
    ("", "replicationcontrollers"),
    ("batch", "jobs"),
    ("batch", "cronjobs"),
];

/// A kind of way to the next token.
#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub enum Way {
    Mint,
    Read,
    Run,
    Enter,
    Impersonate,
    Tamper,
    Grant,
    Divert,
}

impl Way {
    /// What a thief would do.
    pub fn describe(self) -> &'static str {
        match self {
            Self::Mint => "mint a token",
            Self::Read => "read the next token",
            Self::Run => "run a Pod that gets it",
            Self::Enter => "enter a Pod that has it",
            Self::Impersonate => "act as someone else",
            Self::Tamper => "tamper with the rotation",
            Self::Grant => "grant itself rights",
            Self::Divert => "have it sent elsewhere",
        }
    }
}

#[derive(Clone, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub struct Route {
    pub way: Way,
    pub right: Right,
}

#[derive(Clone, Copy)]
enum Scope<'a> {
    Object(&'a ObjectKey),
    Namespace(&'a str),
    Cluster,
}

/// A remote rotation's are on the hub, where its token has no rights.
fn targets(spec: &ValidSpec) -> impl Iterator<Item = &ObjectKey> {
    spec.targets.iter().map(|(target, _)| target).filter(|_| spec.cluster.is_none())
}

/// The namespaces in which a Pod can get the next token: those that store it, and the operator's.
pub fn namespaces<'a>(spec: &'a ValidSpec, operator: Option<&'a ObjectKey>) -> BTreeSet<&'a str> {
    targets(spec).chain([&spec.service_account]).chain(operator).map(|key| key.namespace.as_str()).collect()
}

/// Within a way, the most direct route comes first. `operator` is absent if it is not a ServiceAccount.
pub fn all(names: RotationNames<'_>, spec: &ValidSpec, operator: Option<&ObjectKey>) -> Vec<Route> {
    use {Scope::*, Way::*};
    let mut routes = Vec::new();
    let mut add = |way, group, resource, scope: Scope<'_>, verbs: &[&'static str]| {
        let (namespace, name) = match scope {
            Object(key) => (Some(key.namespace.clone()), Some(key.name.clone())),
            Namespace(namespace) => (Some(namespace.to_owned()), None),
            Cluster => (None, None),
        };
        let right = |verb| Right { namespace: namespace.clone(), group, resource, name: name.clone(), verb };
        routes.extend(verbs.iter().map(|&verb| Route { way, right: right(verb) }));
    };
    let (account, rotation) = (&spec.service_account, names.key);
    let ledger = spec.cluster.is_none().then(|| rotation.ledger());

    add(Mint, "", "serviceaccounts/token", Object(account), &["create"]);
    for secret in targets(spec).chain(&ledger) {
        // The reply to a write holds the whole Secret.
        add(Read, "", "secrets", Object(secret), &["get", "list", "watch", "patch", "update"]);
    }
    if let Some(ledger) = &ledger {
        add(Tamper, "", "secrets", Object(ledger), &["delete"]);
    }
    for slot in Slot::BOTH.into_iter().filter(|_| spec.binding == Binding::Marker) {
        add(Tamper, "", "secrets", Object(&names.marker(slot)), &["patch", "update", "delete"]);
    }
    add(Tamper, "", "serviceaccounts", Object(account), CHANGE);
    if spec.cluster.is_none() {
        add(Tamper, "tokenrotor.dev", "tokenrotations", Object(rotation), &["patch", "update", "delete"]);
        add(Tamper, "tokenrotor.dev", "tokenrotations/status", Object(rotation), CHANGE);
        add(Tamper, "tokenrotor.dev", "tokenrotations", Namespace(&rotation.namespace), &["create"]);
    }

    for namespace in namespaces(spec, operator).into_iter().map(Namespace) {
        add(Mint, "", "serviceaccounts/token", namespace, &["create"]);
        // Kubernetes fills a Secret of type service-account-token with a token that never expires.
        add(Mint, "", "secrets", namespace, &["create"]);
        // The reply lists the deleted Secrets with their data.
        add(Read, "", "secrets", namespace, &["deletecollection"]);
        for (group, resource) in WORKLOADS {
            add(Run, group, resource, namespace, WRITE);
        }
        add(Run, "", "pods/ephemeralcontainers", namespace, CHANGE);
        add(Enter, "", "pods/exec", namespace, CONNECT);
        add(Enter, "", "pods/attach", namespace, CONNECT);
        add(Impersonate, "", "serviceaccounts", namespace, &["impersonate"]);
        add(Grant, RBAC, "roles", namespace, &["bind", "escalate"]);
        add(Grant, RBAC, "clusterroles", namespace, &["bind"]);
        add(Divert, "external-secrets.io", "pushsecrets", namespace, WRITE);
    }

    add(Enter, "", "nodes/proxy", Cluster, CONNECT);
    add(Impersonate, "", "users", Cluster, &["impersonate"]);
    add(Impersonate, "", "groups", Cluster, &["impersonate"]);
    // Whoever approves requests for client certificates can get one for any user.
    add(Impersonate, "certificates.k8s.io", "certificatesigningrequests/approval", Cluster, CHANGE);
    add(Grant, RBAC, "clusterroles", Cluster, &["bind", "escalate"]);
    // An admission webhook is sent every Secret that is written.
    add(Divert, ADMISSION, "mutatingwebhookconfigurations", Cluster, WRITE);
    add(Divert, ADMISSION, "validatingwebhookconfigurations", Cluster, WRITE);
    routes
}

/// A review of "any Deployment" is denied to an account that may change only one. So wherever one of
/// `rules` limits a route's right to some names, this gives a route for each name.
pub fn by_name<'a>(route: &'a Route, rules: &'a [PolicyRule]) -> impl Iterator<Item = Route> {
    let Right { group, resource, verb, name, .. } = &route.right;
    let has = |list: &[String], wanted: &str| list.iter().any(|item| item == wanted || item == "*");
    let of_any_resource = resource.split_once('/').map(|(_, subresource)| format!("*/{subresource}"));
    let applies = move |rule: &&PolicyRule| {
        let resources = rule.resources.as_deref().unwrap_or_default();
        has(&rule.verbs, verb)
            && has(rule.api_groups.as_deref().unwrap_or_default(), group)
            && (has(resources, resource) || of_any_resource.iter().any(|any| resources.contains(any)))
    };
    // A POST to a collection names no object, and neither does the deletion of one.
    let takes_a_name = !matches!(*verb, "create" | "deletecollection") || resource.contains('/');
    let rules = rules.iter().filter(move |_| name.is_none() && takes_a_name).filter(applies);
    rules.flat_map(|rule| rule.resource_names.iter().flatten()).map(|name| Route {
        way: route.way,
        right: Right { name: Some(name.clone()), ..route.right.clone() },
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn routes() -> Vec<Route> {
        let key = ObjectKey::new("ci", "deployer");
        let spec = json!({"serviceAccountName": "deployer", "secrets": [{"name": "far", "namespace": "cd"}]});
        all(
            RotationNames::local(&key),
            &ValidSpec::read(&key, spec).unwrap(),
            Some(&ObjectKey::new("ops", "tokenrotor")),
        )
    }

    #[test]
    fn workloads_count_beside_the_ledger_a_target_and_the_operator() {
        let rights: Vec<String> = routes().iter().map(|route| route.right.to_string()).collect();
        for namespace in ["ci", "cd", "ops"] {
            assert!(rights.contains(&format!("patch cronjobs in {namespace}")), "{namespace}");
        }
    }

    #[test]
    fn a_rule_that_is_limited_by_name_gives_a_route_for_each_name() {
        let rules: Vec<PolicyRule> = serde_json::from_value(json!([
            {"apiGroups": ["*"], "resources": ["deployments"], "verbs": ["create", "patch"], "resourceNames": ["web"]},
            {"apiGroups": [""], "resources": ["*/exec"], "verbs": ["create"], "resourceNames": ["db-0"]},
            {"apiGroups": [""], "resources": ["secrets"], "verbs": ["*"], "resourceNames": ["unrelated"]},
        ]))
        .unwrap();
        let routes = routes();
        let in_ci = routes.iter().filter(|route| route.right.namespace.as_deref() == Some("ci"));
        let named: Vec<String> =
            in_ci.flat_map(|route| by_name(route, &rules)).map(|route| route.right.to_string()).collect();
        assert_eq!(named, ["patch deployments ci/web", "create pods/exec ci/db-0"]);
    }
}
