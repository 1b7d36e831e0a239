//! The one list of what the operator must be allowed to do for a rotation. The operator's preflight,
//! `tokenrotor preflight` and `tokenrotor rbac` all read it.

use std::fmt;

use super::Intent;
use crate::api::{Binding, Slot, Webhook, WebhookKind, names::ObjectKey};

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

pub fn needed(rotation: &ObjectKey, intent: &Intent) -> Vec<(Right, Purpose)> {
    let mut rights = Vec::new();
    let mut need = |purpose: Purpose, group, resource, scope: Scope<'_>, verbs: &[&'static str]| {
        let (namespace, name) = match scope {
            Scope::Object(key) => (Some(key.namespace.clone()), Some(key.name.clone())),
            Scope::Namespace => (Some(rotation.namespace.clone()), None),
            Scope::Cluster(name) => (None, name.map(str::to_owned)),
        };
        let right = |&verb| Right { namespace: namespace.clone(), group, resource, name: name.clone(), verb };
        rights.extend(verbs.iter().map(|verb| (right(verb), purpose.clone())));
    };
    use {Purpose::*, Scope::*};

    need(Serve, "tokenrotor.dev", "tokenrotations", Namespace, &["list", "watch"]);
    need(Serve, "tokenrotor.dev", "tokenrotations", Object(rotation), &["patch"]);
    need(Serve, "tokenrotor.dev", "tokenrotations/status", Object(rotation), &["patch"]);
    need(Serve, "events.k8s.io", "events", Namespace, &["create"]);

    need(Cycle, "", "serviceaccounts", Object(&intent.service_account), &["get"]);
    need(Cycle, "", "serviceaccounts/token", Object(&intent.service_account), &["create"]);
    need(Cycle, "", "secrets", Object(&rotation.ledger()), OWN_SECRET);
    if intent.binding == Binding::Marker {
        for slot in Slot::BOTH {
            need(Cycle, "", "secrets", Object(&rotation.marker(slot)), OWN_SECRET);
        }
    }
    if let Some(webhook) = &intent.asked.webhook {
        need(
            Cycle,
            "admissionregistration.k8s.io",
            resource_of(webhook.kind),
            Cluster(Some(&webhook.name)),
            &["get"],
        );
    }
    if intent.has_own_audience() {
        need(Review, "authentication.k8s.io", "tokenreviews", Cluster(None), &["create"]);
    }
    for (key, target) in &intent.targets {
        let verbs = if key.namespace == rotation.namespace { OWN_SECRET } else { &["get", "patch"] };
        need(Deliver(key.clone()), "", "secrets", Object(key), verbs);
        if let Some(push) = &target.push_secret {
            need(
                Deliver(key.clone()),
                "external-secrets.io",
                "pushsecrets",
                Object(&key.sibling(&push.name)),
                &["get", "patch"],
            );
        }
    }
    rights
}

enum Scope<'a> {
    Object(&'a ObjectKey),
    Namespace,
    Cluster(Option<&'a str>),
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
