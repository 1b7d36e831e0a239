//! The one list of the rights by which an account can get more than it was granted. `legacy list` ranks
//! accounts by it, and `preflight` looks in it for a way from one token to the next.

use super::{rights::Right, roles::RBAC};

const ADMISSION: &str = "admissionregistration.k8s.io";

pub(super) const CHANGE: &[&str] = &["patch", "update"];
const WRITE: &[&str] = &["create", "patch", "update"];
/// Over a WebSocket these calls are a GET.
const CONNECT: &[&str] = &["create", "get"];

type Entry = (Way, &'static str, &'static str, &'static [&'static str]);

/// Within a way, the most direct right comes first.
const IN_A_NAMESPACE: &[Entry] = &[
    (Way::Mint, "", "serviceaccounts/token", &["create"]),
    // Kubernetes fills a Secret of type service-account-token with a token that never expires.
    (Way::Mint, "", "secrets", &["create"]),
    // The reply lists the deleted Secrets with their data.
    (Way::Read, "", "secrets", &["deletecollection"]),
    (Way::Run, "", "pods", WRITE),
    (Way::Run, "apps", "deployments", WRITE),
    (Way::Run, "apps", "statefulsets", WRITE),
    (Way::Run, "apps", "daemonsets", WRITE),
    (Way::Run, "apps", "replicasets", WRITE),
    (Way::Run, "", "replicationcontrollers", WRITE),
    (Way::Run, "batch", "jobs", WRITE),
    (Way::Run, "batch", "cronjobs", WRITE),
    (Way::Run, "", "pods/ephemeralcontainers", CHANGE),
    (Way::Enter, "", "pods/exec", CONNECT),
    (Way::Enter, "", "pods/attach", CONNECT),
    (Way::Impersonate, "", "serviceaccounts", &["impersonate"]),
    (Way::Grant, RBAC, "roles", &["bind", "escalate"]),
    (Way::Grant, RBAC, "clusterroles", &["bind"]),
    (Way::Divert, "external-secrets.io", "pushsecrets", WRITE),
];

/// A RoleBinding grants none of these.
const CLUSTER_WIDE: &[Entry] = &[
    (Way::Enter, "", "nodes/proxy", CONNECT),
    (Way::Impersonate, "", "users", &["impersonate"]),
    (Way::Impersonate, "", "groups", &["impersonate"]),
    // Whoever approves requests for client certificates can get one for any user.
    (Way::Impersonate, "certificates.k8s.io", "certificatesigningrequests/approval", CHANGE),
    (Way::Grant, RBAC, "clusterroles", &["bind", "escalate"]),
    // An admission webhook is sent every Secret that is written.
    (Way::Divert, ADMISSION, "mutatingwebhookconfigurations", WRITE),
    (Way::Divert, ADMISSION, "validatingwebhookconfigurations", WRITE),
];

/// A kind of escalation.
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

/// The routes through the objects of a namespace, or without one through those of all namespaces.
pub fn in_namespace(namespace: Option<&str>) -> impl Iterator<Item = Route> {
    IN_A_NAMESPACE.iter().flat_map(move |&entry| routes(entry, namespace, None))
}

pub fn cluster_wide() -> impl Iterator<Item = Route> {
    CLUSTER_WIDE.iter().flat_map(|&entry| routes(entry, None, None))
}

/// A route for each verb.
pub(super) fn routes(
    (way, group, resource, verbs): Entry,
    namespace: Option<&str>,
    name: Option<&str>,
) -> impl Iterator<Item = Route> {
    verbs.iter().map(move |&verb| {
        let [namespace, name] = [namespace, name].map(|text| text.map(str::to_owned));
        Route { way, right: Right { namespace, group, resource, name, verb } }
    })
}
