//! The rights by which the holder of one of a rotation's tokens could get the next.

use std::collections::BTreeSet;

use k8s_openapi::api::rbac::v1::PolicyRule;

use super::{
    escalation::{self, CHANGE, Route, Way},
    rights::{Requirements, Right},
    rules,
};
use crate::api::{
    Binding, Slot,
    names::{ObjectKey, RotationNames},
};

/// Where a rotation's tokens can be reached, in the cluster that issues them.
pub struct Exposure<'a> {
    pub names: RotationNames<'a>,
    pub spec: Requirements<'a>,
    /// A remote rotation, its ledger and its targets are on the hub, where its token has no rights.
    pub is_local: bool,
    /// Absent if the operator is not a ServiceAccount.
    pub operator: Option<&'a ObjectKey>,
}

impl<'a> Exposure<'a> {
    fn targets(&self) -> impl Iterator<Item = &'a ObjectKey> {
        self.spec.targets.iter().map(|(target, _)| target).filter(|_| self.is_local)
    }

    /// The namespaces in which a Pod can get the next token: those that store it, and the operator's.
    pub fn namespaces(&self) -> BTreeSet<&'a str> {
        self.targets()
            .chain([self.spec.service_account])
            .chain(self.operator)
            .map(|key| key.namespace.as_str())
            .collect()
    }

    /// Within a way, the most direct route comes first.
    pub fn routes(&self) -> Vec<Route> {
        let mut routes = Vec::new();
        let mut add = |entry, key: &ObjectKey| {
            routes.extend(escalation::routes(entry, Some(&key.namespace), Some(&key.name)))
        };
        let (account, rotation) = (self.spec.service_account, self.names.key);
        let ledger = self.is_local.then(|| rotation.ledger());

        add((Way::Mint, "", "serviceaccounts/token", &["create"]), account);
        for secret in self.targets().cloned().chain(ledger.clone()) {
            // The reply to a write holds the whole Secret.
            add((Way::Read, "", "secrets", &["get", "list", "watch", "patch", "update"]), &secret);
        }
        if let Some(ledger) = &ledger {
            add((Way::Tamper, "", "secrets", &["delete"]), ledger);
        }
        for slot in Slot::BOTH.into_iter().filter(|_| self.spec.binding == Binding::Marker) {
            add((Way::Tamper, "", "secrets", &["patch", "update", "delete"]), &self.names.marker(slot));
        }
        add((Way::Tamper, "", "serviceaccounts", CHANGE), account);
        if self.is_local {
            add((Way::Tamper, "tokenrotor.dev", "tokenrotations", &["patch", "update", "delete"]), rotation);
            add((Way::Tamper, "tokenrotor.dev", "tokenrotations/status", CHANGE), rotation);
            routes.extend(escalation::routes(
                (Way::Tamper, "tokenrotor.dev", "tokenrotations", &["create"]),
                Some(&rotation.namespace),
                None,
            ));
        }
        routes.extend(self.namespaces().into_iter().map(Some).flat_map(escalation::in_namespace));
        routes.extend(escalation::cluster_wide());
        routes
    }
}

/// A review of "any Deployment" is denied to an account that may change only one. So wherever one of
/// `rules` limits a route's right to some names, this gives a route for each name.
pub fn by_name<'a>(route: &'a Route, rules: &'a [PolicyRule]) -> impl Iterator<Item = Route> {
    let Route { way, right } = route;
    let can_be_narrowed = right.name.is_none() && rules::takes_a_name(right);
    let granting = rules.iter().filter(move |rule| can_be_narrowed && rules::matches(rule, right));
    granting
        .flat_map(rules::names)
        .map(|name| Route { way: *way, right: Right { name: Some(name.clone()), ..right.clone() } })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn routes() -> Vec<Route> {
        let key = ObjectKey::new("ci", "deployer");
        let targets =
            [(ObjectKey::new("cd", "far"), serde_json::from_value(json!({"name": "far"})).unwrap())];
        let spec = Requirements {
            service_account: &key,
            targets: &targets,
            binding: Binding::Marker,
            webhook: None,
            has_own_audience: false,
        };
        let operator = ObjectKey::new("ops", "tokenrotor");
        Exposure { names: RotationNames::local(&key), spec, is_local: true, operator: Some(&operator) }
            .routes()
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
