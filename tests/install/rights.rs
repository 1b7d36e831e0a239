//! What an installation grants its operator, held against what the audit log shows it using.

use serde_json::Value;
use testbed::path;

use crate::{installation::Installation, lab::*};

#[derive(Debug)]
pub struct Right {
    pub namespace: Option<String>,
    group: String,
    pub resource: String,
    name: Option<String>,
    pub verb: String,
}

impl Right {
    fn is_used_by(&self, call: &Value) -> bool {
        let (object, status) = (&call["objectRef"], &call["responseStatus"]["code"]);
        let field = |name: &str| object[name].as_str().unwrap_or_default();
        let resource = format!("{}/{}", field("resource"), field("subresource"));
        // An apply that creates is logged as a patch, and authorized as both.
        let has_verb = call["verb"] == self.verb || (self.verb == "create" && status == 201);
        has_verb
            && status != 403
            && field("apiGroup") == self.group
            && resource.trim_end_matches('/') == self.resource
            && self.namespace.as_ref().is_none_or(|namespace| namespace == field("namespace"))
            && self.name.as_ref().is_none_or(|name| name == field("name"))
    }
}

pub fn granted(installation: &Installation) -> Vec<Right> {
    let admin = &installation.plane.admin;
    let is_operator =
        |subject: &Value| subject["name"] == "tokenrotor" && subject["namespace"] == installation.namespace;
    let mut rights = Vec::new();
    for bindings in ["clusterrolebindings", "rolebindings"] {
        for binding in items(&admin.get(&path(RBAC, "", bindings, "")).unwrap()["items"]) {
            if items(&binding["subjects"]).iter().any(is_operator) {
                let (namespace, role) = (binding["metadata"]["namespace"].as_str(), &binding["roleRef"]);
                let roles = text(&role["kind"]).to_lowercase() + "s";
                let role = admin.get(&path(RBAC, namespace.unwrap_or_default(), &roles, text(&role["name"])));
                rights.extend(items(&role.unwrap()["rules"]).iter().flat_map(|rule| expand(rule, namespace)));
            }
        }
    }
    assert!(!rights.is_empty(), "the operator is bound to a role");
    rights
}

fn expand(rule: &Value, namespace: Option<&str>) -> Vec<Right> {
    let list = |field: &str| items(&rule[field]).iter().map(|item| text(item).to_owned());
    let mut names: Vec<_> = list("resourceNames").map(Some).collect();
    if names.is_empty() {
        names.push(None);
    }
    let mut rights = Vec::new();
    for group in list("apiGroups") {
        for resource in list("resources") {
            for name in &names {
                rights.extend(list("verbs").map(|verb| Right {
                    namespace: namespace.map(str::to_owned),
                    group: group.clone(),
                    resource: resource.clone(),
                    name: name.clone(),
                    verb,
                }));
            }
        }
    }
    assert!(!rights.is_empty(), "{rule} is a rule on resources");
    rights
}

#[track_caller]
pub fn assert_all_used(installation: &Installation, rights: &[Right]) {
    let calls = installation.plane.server.calls_by(&installation.operator_user());
    let unused: Vec<_> =
        rights.iter().filter(|right| !calls.iter().any(|call| right.is_used_by(call))).collect();
    assert!(unused.is_empty(), "granted, and never used: {unused:#?}");
}
