//! How much a ServiceAccount may do. The API server answers only questions about one verb on one resource in
//! one namespace, so the roles are read to find the questions worth asking.

use std::{collections::HashMap, fmt};

use k8s_openapi::api::{
    authorization::v1::ResourceAttributes,
    rbac::v1::{PolicyRule, RoleRef, Subject},
};
use serde::{Deserialize, Serialize};

use crate::{api::names::ObjectKey, token};

const READS: [&str; 3] = ["get", "list", "watch"];
/// A `get` on these runs commands in a container.
const SHELLS: [&str; 3] = ["pods/exec", "pods/attach", "nodes/proxy"];

/// From the least to the most.
#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd, Serialize)]
pub enum Privilege {
    ReadsOnly,
    Writes,
    ReadsSecrets,
    ClusterAdmin,
}

/// An account that is allowed `attributes` has at least `privilege`.
#[derive(Clone, Debug, PartialEq)]
pub struct Question {
    pub privilege: Privilege,
    pub attributes: ResourceAttributes,
}

/// A Role or a ClusterRole.
#[derive(Deserialize)]
pub struct Role {
    metadata: Name,
    pub rules: Option<Vec<PolicyRule>>,
}

/// A RoleBinding or a ClusterRoleBinding.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Binding {
    metadata: Name,
    role_ref: RoleRef,
    subjects: Option<Vec<Subject>>,
}

#[derive(Deserialize, Eq, Hash, PartialEq)]
struct Name {
    namespace: Option<String>,
    name: String,
}

#[derive(Eq, Hash, PartialEq)]
enum Grantee {
    User(String),
    Group(String),
}

/// For each user and group, the strongest thing that each of its bindings grants.
pub struct Rbac(HashMap<Grantee, Vec<Question>>);

impl Rbac {
    pub fn new(roles: Vec<Role>, bindings: Vec<Binding>) -> Self {
        let strongest = |Role { metadata, rules }| {
            Some((
                metadata,
                rules?.iter().filter_map(Question::about).max_by_key(|question| question.privilege)?,
            ))
        };
        let roles: HashMap<Name, Question> = roles.into_iter().filter_map(strongest).collect();
        let mut questions: HashMap<_, Vec<_>> = HashMap::new();
        for Binding { metadata: Name { namespace, .. }, role_ref, subjects } in bindings {
            let role = Name {
                namespace: namespace.clone().filter(|_| role_ref.kind == "Role"),
                name: role_ref.name,
            };
            let Some(mut question) = roles.get(&role).cloned() else { continue };
            question.attributes.namespace.clone_from(&namespace);
            for Subject { kind, name, namespace: its_own, .. } in subjects.into_iter().flatten() {
                let grantee = match (kind.as_str(), its_own.as_ref().or(namespace.as_ref())) {
                    ("ServiceAccount", Some(namespace)) => Grantee::User(token::username(namespace, &name)),
                    ("Group", _) => Grantee::Group(name),
                    _ => Grantee::User(name),
                };
                questions.entry(grantee).or_default().push(question.clone());
            }
        }
        Self(questions)
    }

    /// The strongest first. There are none for an account that only reads.
    pub fn questions(&self, ObjectKey { namespace, name }: &ObjectKey) -> Vec<Question> {
        let groups = [
            "system:authenticated",
            "system:serviceaccounts",
            &format!("system:serviceaccounts:{namespace}"),
        ]
        .map(|group| Grantee::Group(group.to_owned()));
        let grantees = groups.into_iter().chain([Grantee::User(token::username(namespace, name))]);
        let mut questions: Vec<_> =
            grantees.filter_map(|grantee| self.0.get(&grantee)).flatten().cloned().collect();
        questions.sort_by_key(|question| std::cmp::Reverse(question.privilege));
        questions
    }
}

impl Question {
    pub fn cluster_admin() -> Self {
        Self::new(Privilege::ClusterAdmin, "*", "*", "*")
    }

    pub fn reads_secrets(namespace: &str) -> Self {
        Self::new(Privilege::ReadsSecrets, "get", "", "secrets").within(namespace)
    }

    /// For a caller who may not read the roles.
    pub fn ordinary_writes(namespace: &str) -> Vec<Self> {
        [("create", "", "pods"), ("patch", "apps", "deployments"), ("patch", "", "configmaps")]
            .map(|(verb, group, resource)| {
                Self::new(Privilege::Writes, verb, group, resource).within(namespace)
            })
            .into()
    }

    /// Nothing for a rule that only reads.
    fn about(rule: &PolicyRule) -> Option<Self> {
        let (groups, resources) = (rule.api_groups.as_deref()?, rule.resources.as_deref()?);
        let has = |list: &[String], wanted: &str| list.iter().any(|item| item == wanted || item == "*");
        let read = READS.into_iter().find(|verb| has(&rule.verbs, verb)).filter(|_| has(groups, ""));
        let mut question = if let Some(verb) = read.filter(|_| has(resources, "secrets")) {
            Self::new(Privilege::ReadsSecrets, verb, "", "secrets")
        } else if let Some((verb, shell)) = read.zip(SHELLS.into_iter().find(|shell| has(resources, shell))) {
            Self::new(Privilege::Writes, verb, "", shell)
        } else {
            let verb = rule.verbs.iter().find(|verb| !READS.contains(&verb.as_str()))?;
            // A review is created, but stores nothing.
            let resource = resources.iter().find(|resource| !is_review(resource))?;
            Self::new(Privilege::Writes, verb, groups.first()?, resource)
        };
        question.attributes.name = rule.resource_names.iter().flatten().next().cloned();
        Some(question)
    }

    fn new(privilege: Privilege, verb: &str, group: &str, resource: &str) -> Self {
        let (resource, subresource) = resource.split_once('/').unwrap_or((resource, ""));
        let [verb, group, resource, subresource] =
            [verb, group, resource, subresource].map(|text| Some(text.to_owned()));
        Self {
            privilege,
            attributes: ResourceAttributes { verb, group, resource, subresource, ..Default::default() },
        }
    }

    fn within(mut self, namespace: &str) -> Self {
        self.attributes.namespace = Some(namespace.to_owned());
        self
    }
}

fn is_review(resource: &str) -> bool {
    resource == "tokenreviews" || resource.contains("subject") && resource.ends_with("reviews")
}

impl fmt::Display for Privilege {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::ReadsOnly => "reads only",
            Self::Writes => "writes",
            Self::ReadsSecrets => "reads Secrets",
            Self::ClusterAdmin => "cluster-admin",
        })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::{Privilege::*, *};

    #[test]
    fn a_rule_gives_the_question_about_the_most_that_it_grants() {
        for (group, resource, verb, expected) in [
            ("", "pods", "list", None),
            ("authorization.k8s.io", "selfsubjectrulesreviews", "create", None),
            ("example.com", "secrets", "get", None),
            ("example.com", "codereviews", "create", Some(Writes)),
            ("", "secrets", "create", Some(Writes)),
            ("", "nodes/proxy", "get", Some(Writes)),
            ("", "users", "impersonate", Some(Writes)),
            ("", "secrets", "watch", Some(ReadsSecrets)),
            ("*", "*", "*", Some(ReadsSecrets)),
        ] {
            let rule = json!({"apiGroups": [group], "resources": [resource], "verbs": [verb]});
            let question = Question::about(&serde_json::from_value(rule.clone()).unwrap());
            assert_eq!(question.map(|question| question.privilege), expected, "{rule}");
        }
    }

    #[test]
    fn an_account_is_asked_about_each_namespace_in_which_it_or_its_groups_are_bound() {
        let rules = |resource, verb| json!([{"apiGroups": [""], "resources": [resource], "verbs": [verb]}]);
        let roles = json!([
            {"metadata": {"name": "r"}, "rules": rules("pods", "create")},
            {"metadata": {"name": "r", "namespace": "prod"}, "rules": rules("secrets", "get")},
        ]);
        let bind = |namespace, kind, subject| {
            let role = json!({"apiGroup": "rbac.authorization.k8s.io", "kind": kind, "name": "r"});
            json!({"metadata": {"name": "b", "namespace": namespace}, "roleRef": role, "subjects": [subject]})
        };
        let bindings = json!([
            bind("ci", "ClusterRole", json!({"kind": "ServiceAccount", "name": "deployer"})),
            bind("prod", "Role", json!({"kind": "Group", "name": "system:serviceaccounts:ci"})),
            bind("other", "ClusterRole", json!({"kind": "ServiceAccount", "name": "deployer"})),
        ]);
        let rbac =
            Rbac::new(serde_json::from_value(roles).unwrap(), serde_json::from_value(bindings).unwrap());
        let questions = rbac.questions(&ObjectKey::new("ci", "deployer"));
        let asked: Vec<_> =
            questions.iter().map(|it| (it.privilege, it.attributes.namespace.as_deref())).collect();
        assert_eq!(asked, [(ReadsSecrets, Some("prod")), (Writes, Some("ci"))]);
    }
}
