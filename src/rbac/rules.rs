//! Whether a role's rule grants a right, as Kubernetes' authorizer decides it.

use k8s_openapi::api::rbac::v1::PolicyRule;

use super::rights::Right;

/// Compares the verb, the API group and the resource, and leaves `resourceNames` to the caller.
pub fn matches(rule: &PolicyRule, Right { group, resource, verb, .. }: &Right) -> bool {
    let has = |list: &[String], wanted: &str| list.iter().any(|item| item == wanted || item == "*");
    let resources = rule.resources.as_deref().unwrap_or_default();
    let has_subresource = |(_, wanted)| resources.iter().any(|item| item.strip_prefix("*/") == Some(wanted));
    has(&rule.verbs, verb)
        && has(rule.api_groups.as_deref().unwrap_or_default(), group)
        && (has(resources, resource) || resource.split_once('/').is_some_and(has_subresource))
}

/// The objects that a rule is limited to. There are none if it holds for all.
pub fn names(rule: &PolicyRule) -> &[String] {
    rule.resource_names.as_deref().unwrap_or_default()
}

/// A POST to a collection names no object, and neither does the deletion of a collection.
pub fn takes_a_name(right: &Right) -> bool {
    !matches!(right.verb, "create" | "deletecollection") || right.resource.contains('/')
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_star_stands_for_a_whole_field_or_for_the_resource_of_a_subresource() {
        let exec = Right { namespace: None, group: "", resource: "pods/exec", name: None, verb: "get" };
        for (group, resource, verb, expected) in [
            ("", "pods/exec", "get", true),
            ("*", "*", "*", true),
            ("", "*/exec", "get", true),
            ("", "pods/*", "get", false),
            ("", "pods", "get", false),
            ("apps", "pods/exec", "get", false),
            ("", "pods/exec", "list", false),
        ] {
            let rule = json!({"apiGroups": [group], "resources": [resource], "verbs": [verb]});
            assert_eq!(matches(&serde_json::from_value(rule.clone()).unwrap(), &exec), expected, "{rule}");
        }
    }
}
