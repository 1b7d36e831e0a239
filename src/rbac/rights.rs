//! The one list of what the operator must be allowed to do for a rotation, a set or a source. The operator's
//! preflight, `tokenrotor preflight` and `tokenrotor rbac` all read it.

use std::{collections::BTreeSet, fmt};

use self::{Purpose::*, Scope::*};
use crate::{
    api::{
        Binding, Slot, Target, Webhook, WebhookKind,
        names::{ObjectKey, RotationNames},
    },
    delivery::target::push_secret_of,
};

/// One verb on one resource.
#[derive(Clone, Debug, Eq, Hash, Ord, PartialEq, PartialOrd)]
pub struct Right {
    /// Absent for a cluster-scoped resource, or for all namespaces.
    pub namespace: Option<String>,
    pub group: &'static str,
    /// With its subresource, as in a Role.
    pub resource: &'static str,
    pub name: Option<String>,
    pub verb: &'static str,
}

/// What a right is for, which decides what its absence stops.
#[derive(Clone, Debug, Eq, Hash, PartialEq)]
pub enum Purpose {
    /// To see the rotation and report on it. An operator that lacks these cannot say so.
    Serve,
    /// To mint a token and, later, to revoke it.
    Cycle,
    Deliver(ObjectKey),
    /// To check a token, and to prove it dead.
    Review,
}

/// A Secret is created by server-side apply, which takes `create` and `patch`, and which unlike a POST
/// can be limited by name.
const OWN_SECRET: &[&str] = &["get", "create", "patch", "delete"];

pub type Need = (Right, Purpose);

/// The parts of a rotation's spec that decide which rights it needs.
#[derive(Clone, Copy)]
pub struct Requirements<'a> {
    pub service_account: &'a ObjectKey,
    pub targets: &'a [(ObjectKey, Target)],
    pub binding: Binding,
    pub webhook: Option<&'a Webhook>,
    pub has_own_audience: bool,
}

pub fn needed<'a>(rotation: RotationNames<'_>, spec: impl Into<Requirements<'a>>) -> Vec<Need> {
    let spec = spec.into();
    [at_issuer(rotation, spec), at_home(rotation.key, spec)].concat()
}

/// In the cluster that holds the rotation, its ledger and its targets.
pub fn at_home<'a>(rotation: &ObjectKey, spec: impl Into<Requirements<'a>>) -> Vec<Need> {
    let spec = spec.into();
    let namespace = Namespace(&rotation.namespace);
    let mut needs = vec![
        need(Serve, "tokenrotor.dev", "tokenrotations", namespace, &["list", "watch"]),
        need(Serve, "tokenrotor.dev", "tokenrotations", Object(rotation), &["patch"]),
        need(Serve, "tokenrotor.dev", "tokenrotations/status", Object(rotation), &["patch"]),
        need(Serve, "events.k8s.io", "events", namespace, &["create"]),
        need(Cycle, "", "secrets", Object(&rotation.ledger()), OWN_SECRET),
    ];
    for (key, target) in spec.targets {
        let verbs = if key.namespace == rotation.namespace { OWN_SECRET } else { &["get", "patch"] };
        needs.push(need(Deliver(key.clone()), "", "secrets", Object(key), verbs));
        needs.extend(push_secret_of(key, target).map(|push_secret| {
            need(
                Deliver(key.clone()),
                "external-secrets.io",
                "pushsecrets",
                Object(&push_secret),
                &["get", "patch"],
            )
        }));
    }
    needs.concat()
}

/// For a set and its rotations, in the cluster that holds them. No right on a Secret can be limited by name,
/// since the names depend on clusters that are yet to come.
pub fn for_set<'a>(set: &ObjectKey, spec: impl Into<Requirements<'a>>) -> Vec<Need> {
    let namespace = Namespace(&set.namespace);
    let of_the_rotations =
        at_home(set, spec).into_iter().map(|(right, it)| (Right { name: None, ..right }, it));
    let mut needs = [
        need(Serve, "tokenrotor.dev", "tokenrotationsets", namespace, &["list", "watch"]),
        need(Serve, "tokenrotor.dev", "tokenrotationsets", Object(set), &["patch"]),
        need(Serve, "tokenrotor.dev", "tokenrotationsets/status", Object(set), &["patch"]),
        need(Cycle, "tokenrotor.dev", "tokenrotations", namespace, &["create", "delete"]),
        of_the_rotations.collect(),
    ]
    .concat();
    let mut seen = BTreeSet::new();
    needs.retain(|(right, _)| seen.insert(right.clone()));
    needs
}

/// For a source whose Secrets are in `secrets`, and for the credential rotations of its clusters. As for a set, no
/// right on a Secret can be limited by name.
pub fn for_source(secrets: &str, credential_namespace: &str) -> Vec<Need> {
    let credentials = Namespace(credential_namespace);
    [
        need(Cycle, "", "secrets", Namespace(secrets), &["get", "list", "watch"]),
        need(Cycle, "", "secrets", credentials, OWN_SECRET),
        need(Cycle, "tokenrotor.dev", "tokenrotations", credentials, &["get", "create"]),
        need(Cycle, "tokenrotor.dev", "remoteclusters", Cluster(None), &["create", "delete"]),
    ]
    .concat()
}

/// For a hub that joins with a token of its own account: to record its ID, and to mint its first token.
pub fn to_join_unaided(account: &ObjectKey, first_marker: &ObjectKey) -> Vec<Right> {
    let needs = [
        need(Cycle, "", "serviceaccounts", Object(account), &["patch"]),
        need(Cycle, "", "secrets", Object(first_marker), OWN_SECRET),
    ];
    needs.concat().into_iter().map(|(right, _)| right).collect()
}

/// In the cluster that holds the ServiceAccount and the markers.
pub fn at_issuer<'a>(rotation: RotationNames<'_>, spec: impl Into<Requirements<'a>>) -> Vec<Need> {
    let spec = spec.into();
    let mut needs = vec![
        need(Cycle, "", "serviceaccounts", Object(spec.service_account), &["get"]),
        need(Cycle, "", "serviceaccounts/token", Object(spec.service_account), &["create"]),
    ];
    if spec.binding == Binding::Marker {
        needs.extend(
            Slot::BOTH.map(|slot| need(Cycle, "", "secrets", Object(&rotation.marker(slot)), OWN_SECRET)),
        );
    }
    if let Some(Webhook { kind, name, .. }) = spec.webhook {
        needs.push(need(
            Cycle,
            "admissionregistration.k8s.io",
            resource_of(*kind),
            Cluster(Some(name)),
            &["get"],
        ));
    }
    if spec.has_own_audience {
        needs.push(vec![(to_review_tokens(), Review)]);
    }
    needs.concat()
}

/// The namespaces in which the operator looks for Pods that hold one of the rotation's tokens.
pub fn pod_namespaces(targets: &[(ObjectKey, Target)]) -> BTreeSet<&str> {
    let awaiting = targets.iter().filter(|(_, target)| target.await_pods != Some(false));
    awaiting.map(|(key, _)| key.namespace.as_str()).collect()
}

/// To find the Pods that hold a token, and to restart their workloads. None of these is a [`Need`], since a
/// rotation goes on without them.
pub fn for_pods(namespace: &str) -> Vec<Right> {
    let on_workloads = ["deployments", "statefulsets", "daemonsets"].into_iter().flat_map(|resource| {
        ["get", "patch"].map(|verb| Right { group: "apps", resource, verb, ..to_list_pods(namespace) })
    });
    [to_list_pods(namespace)].into_iter().chain(on_workloads).collect()
}

fn need(
    purpose: Purpose,
    group: &'static str,
    resource: &'static str,
    scope: Scope<'_>,
    verbs: &[&'static str],
) -> Vec<Need> {
    let (namespace, name) = match scope {
        Object(key) => (Some(key.namespace.clone()), Some(key.name.clone())),
        Namespace(namespace) => (Some(namespace.to_owned()), None),
        Cluster(name) => (None, name.map(str::to_owned)),
    };
    let right = |&verb| Right { namespace: namespace.clone(), group, resource, name: name.clone(), verb };
    verbs.iter().map(|verb| (right(verb), purpose.clone())).collect()
}

#[derive(Clone, Copy)]
enum Scope<'a> {
    Object(&'a ObjectKey),
    Namespace(&'a str),
    Cluster(Option<&'a str>),
}

pub fn to_list_pods(namespace: &str) -> Right {
    Right { namespace: Some(namespace.to_owned()), group: "", resource: "pods", name: None, verb: "list" }
}

pub fn to_review_tokens() -> Right {
    Right {
        namespace: None,
        group: "authentication.k8s.io",
        resource: "tokenreviews",
        name: None,
        verb: "create",
    }
}

pub fn on_secret(verb: &'static str, ObjectKey { namespace, name }: ObjectKey) -> Right {
    Right { namespace: Some(namespace), group: "", resource: "secrets", name: Some(name), verb }
}

pub fn to_mint(ObjectKey { namespace, name }: ObjectKey) -> Right {
    let resource = "serviceaccounts/token";
    Right { namespace: Some(namespace), group: "", resource, name: Some(name), verb: "create" }
}

/// What the caller of `tokenrotor exec` needs. Its marker's name is random.
pub fn for_exec(account: &ObjectKey) -> [Right; 3] {
    let on_secrets = |verb| Right { name: None, ..on_secret(verb, account.clone()) };
    [to_mint(account.clone()), on_secrets("create"), on_secrets("delete")]
}

/// What the ServiceAccount itself, not the operator, needs for a webhook-bound token.
pub fn to_attest(webhook: &Webhook) -> Right {
    let name = Some(webhook.api_group.clone());
    Right {
        namespace: None,
        group: "authentication.k8s.io",
        resource: "admissionReviewAPIGroups",
        name,
        verb: "attest",
    }
}

pub fn resource_of(kind: WebhookKind) -> &'static str {
    match kind {
        WebhookKind::ValidatingWebhookConfiguration => "validatingwebhookconfigurations",
        WebhookKind::MutatingWebhookConfiguration => "mutatingwebhookconfigurations",
    }
}

impl Right {
    /// The same verb on every such object in the cluster.
    pub fn everywhere(&self) -> Self {
        Self { namespace: None, name: None, ..self.clone() }
    }
}

impl fmt::Display for Right {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.verb, self.resource)?;
        match (&self.namespace, &self.name) {
            (Some(namespace), Some(name)) => write!(f, " {namespace}/{name}"),
            (Some(namespace), None) => write!(f, " in {namespace}"),
            (None, Some(name)) => write!(f, " {name}"),
            (None, None) => Ok(()),
        }
    }
}
