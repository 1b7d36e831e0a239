//! How much a ServiceAccount may do. The API server answers only questions about one verb on one resource in
//! one namespace, so the roles are read to find the questions worth asking.

use std::{collections::HashMap, fmt};

use k8s_openapi::api::{
    authorization::v1::ResourceAttributes,
    rbac::v1::{PolicyRule, RoleRef, Subject},
};
use serde::{Deserialize, Serialize};

use super::{escalation, rights::Right, rules};
use crate::{api::names::ObjectKey, token};

const READS: [&str; 3] = ["get", "list", "watch"];

/// From the least to the most.
#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd, Serialize)]
pub enum Privilege {
    ReadsOnly,
    Writes,
    ReadsSecrets,
    /// It has one of the rights in [`escalation`].
    Escalates,
    ClusterAdmin,
}

/// What the API server's answers show about one account.
#[derive(Clone, Copy, Debug, Default)]
pub struct Rights {
    /// The most that the server confirmed. Absent if nothing is known.
    pub privilege: Option<Privilege>,
    /// Otherwise the account may have more.
    pub is_exact: bool,
    pub is_cluster_admin: Option<bool>,
}

impl Rights {
    /// An answer is absent if the caller may not ask. Cluster-admin counts as denied if it was not asked about.
    pub fn from_answers(answers: &[(Privilege, Option<bool>)], are_roles_known: bool) -> Self {
        let most = |wanted| {
            answers.iter().filter(|(_, answer)| *answer == wanted).map(|(privilege, _)| *privilege).max()
        };
        let confirmed = most(Some(true));
        // Only cluster-admin is more than escalating, and no role is needed to ask about that.
        let is_exact =
            most(None) <= confirmed && (are_roles_known || confirmed >= Some(Privilege::Escalates));
        let about_admin = answers.iter().find(|(privilege, _)| *privilege == Privilege::ClusterAdmin);
        Self {
            privilege: confirmed.or(is_exact.then_some(Privilege::ReadsOnly)),
            is_exact,
            is_cluster_admin: about_admin.map_or(Some(false), |(_, answer)| *answer),
        }
    }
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
pub struct RoleBinding {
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
    pub fn new(roles: Vec<Role>, bindings: Vec<RoleBinding>) -> Self {
        // What a role grants through a RoleBinding, and through a ClusterRoleBinding.
        let strongest = |Role { metadata, rules }| {
            let granted = [false, true].map(|is_cluster_wide| {
                let questions =
                    rules.iter().flatten().filter_map(|rule| Question::about(rule, is_cluster_wide));
                questions.max_by_key(|question| question.privilege)
            });
            (metadata, granted)
        };
        let roles: HashMap<Name, [Option<Question>; 2]> = roles.into_iter().map(strongest).collect();
        let mut questions: HashMap<_, Vec<_>> = HashMap::new();
        for RoleBinding { metadata: Name { namespace, .. }, role_ref, subjects } in bindings {
            let role = Name {
                namespace: namespace.clone().filter(|_| role_ref.kind == "Role"),
                name: role_ref.name,
            };
            let granted = roles.get(&role).and_then(|[in_namespace, cluster_wide]| {
                if namespace.is_some() { in_namespace } else { cluster_wide }.clone()
            });
            let Some(mut question) = granted else { continue };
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

    /// For a caller who may not read the roles. The strongest first.
    pub fn without_roles(namespace: &str) -> Vec<Self> {
        let routes = escalation::in_namespace(Some(namespace)).chain(escalation::cluster_wide());
        let writes = Self::new(Privilege::Writes, "patch", "", "configmaps").within(namespace);
        routes.map(|route| Self::of(Privilege::Escalates, route.right)).chain([writes]).collect()
    }

    /// Nothing for a rule that only reads.
    fn about(rule: &PolicyRule, is_cluster_wide: bool) -> Option<Self> {
        let name = rules::names(rule).first();
        let is_granted =
            |right: &Right| rules::matches(rule, right) && (name.is_none() || rules::takes_a_name(right));
        let routes =
            escalation::in_namespace(None).chain(escalation::cluster_wide().filter(|_| is_cluster_wide));
        let reads =
            READS.map(|verb| Right { namespace: None, group: "", resource: "secrets", name: None, verb });
        let mut question = if let Some(right) = routes.map(|route| route.right).find(is_granted) {
            Self::of(Privilege::Escalates, right)
        } else if let Some(right) = reads.into_iter().find(is_granted) {
            Self::of(Privilege::ReadsSecrets, right)
        } else {
            let verb = rule.verbs.iter().find(|verb| !READS.contains(&verb.as_str()))?;
            // A review is created, but stores nothing.
            let resource = rule.resources.as_ref()?.iter().find(|resource| !is_review(resource))?;
            Self::new(Privilege::Writes, verb, rule.api_groups.as_ref()?.first()?, resource)
        };
        question.attributes.name = name.cloned();
        Some(question)
    }

    fn of(privilege: Privilege, Right { namespace, group, resource, verb, .. }: Right) -> Self {
        let mut question = Self::new(privilege, verb, group, resource);
        question.attributes.namespace = namespace;
        question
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
            Self::Escalates => "escalates",
            Self::ClusterAdmin => "cluster-admin",
        })
    }
}

impl fmt::Display for Rights {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.privilege {
            Some(privilege) if self.is_exact => write!(f, "{privilege}"),
            Some(privilege) => write!(f, "{privilege}, or more"),
            None => f.write_str("unknown"),
        }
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
            ("", "configmaps", "create", Some(Writes)),
            ("", "secrets", "watch", Some(ReadsSecrets)),
            ("", "secrets", "create", Some(Escalates)),
            ("", "nodes/proxy", "get", Some(Escalates)),
            ("", "*/exec", "get", Some(Escalates)),
            ("", "users", "impersonate", Some(Escalates)),
            ("rbac.authorization.k8s.io", "roles", "escalate", Some(Escalates)),
            ("rbac.authorization.k8s.io", "clusterroles", "bind", Some(Escalates)),
            ("*", "*", "*", Some(Escalates)),
        ] {
            let rule = json!({"apiGroups": [group], "resources": [resource], "verbs": [verb]});
            let question = Question::about(&serde_json::from_value(rule.clone()).unwrap(), true);
            assert_eq!(question.map(|question| question.privilege), expected, "{rule}");
        }
    }

    #[test]
    fn every_way_to_escalate_is_ranked_so_where_its_binding_grants_it() {
        let in_namespace = escalation::in_namespace(None).map(|route| (route.right, false));
        for (right, is_cluster_wide) in
            in_namespace.chain(escalation::cluster_wide().map(|route| (route.right, true)))
        {
            let rule =
                json!({"apiGroups": [right.group], "resources": [right.resource], "verbs": [right.verb]});
            let question = Question::about(&serde_json::from_value(rule).unwrap(), is_cluster_wide);
            assert_eq!(question, Some(Question::of(Escalates, right)));
        }
        let rule = json!({"apiGroups": [""], "resources": ["users"], "verbs": ["impersonate"]});
        assert_eq!(Question::about(&serde_json::from_value(rule).unwrap(), false).unwrap().privilege, Writes);
    }

    #[test]
    fn rights_are_exact_only_if_nothing_stronger_is_unknown() {
        let [yes, no] = [Some(true), Some(false)];
        for (answers, are_roles_known, expected) in [
            (vec![(ReadsSecrets, no)], true, "reads only"),
            (vec![(ReadsSecrets, no)], false, "unknown"),
            (vec![(ReadsSecrets, no), (Escalates, None), (Writes, yes)], true, "writes, or more"),
            (vec![(ReadsSecrets, yes), (ClusterAdmin, no)], true, "reads Secrets"),
            (vec![(ReadsSecrets, yes), (ClusterAdmin, no)], false, "reads Secrets, or more"),
            (vec![(ReadsSecrets, yes), (ClusterAdmin, no), (Escalates, yes)], false, "escalates"),
            (vec![(ReadsSecrets, yes), (ClusterAdmin, None), (Escalates, yes)], true, "escalates, or more"),
            (vec![(ReadsSecrets, yes), (ClusterAdmin, yes)], false, "cluster-admin"),
        ] {
            assert_eq!(Rights::from_answers(&answers, are_roles_known).to_string(), expected, "{answers:?}");
        }
    }

    #[test]
    fn an_account_is_asked_about_each_namespace_in_which_it_or_its_groups_are_bound() {
        let rules = |resource, verb| json!([{"apiGroups": [""], "resources": [resource], "verbs": [verb]}]);
        let roles = json!([
            {"metadata": {"name": "r"}, "rules": rules("configmaps", "create")},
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
