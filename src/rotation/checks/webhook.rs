//! The claims that a webhook-bound token must have, and why the server would deny one. The server's own
//! answer, "token request denied", gives no cause.

use std::collections::BTreeSet;

use crate::{
    api::{Webhook, WebhookKind, names::ObjectKey},
    evidence::Identity,
    fault::{Fault, Found},
    rbac::rights,
    rotation::problem::{Problem, Reason},
    token::{API_GROUPS_ATTESTATION, Claims},
};

const FEATURE_GATE: &str = "APIServerWebhookAuthenticationToken";

#[derive(Clone, Debug)]
pub struct Configuration {
    pub uid: String,
    pub entries: Vec<Entry>,
}

#[derive(Clone, Debug)]
pub struct Entry {
    pub name: String,
    pub address: Address,
    /// The API groups in its rules.
    pub groups: Vec<String>,
}

#[derive(Clone, Debug)]
pub enum Address {
    Url(String),
    Service { service: ObjectKey, port: Option<i32>, path: Option<String> },
}

impl Address {
    fn audience(&self) -> String {
        match self {
            Self::Url(url) => url.clone(),
            Self::Service { service: ObjectKey { namespace, name }, port, path } => {
                let path = path.as_deref().map_or("", |path| path.strip_prefix('/').unwrap_or(path));
                format!("https://{name}.{namespace}.svc:{}/{path}", port.unwrap_or(443))
            }
        }
    }
}

#[derive(Clone, Debug, Eq, Hash, PartialEq)]
pub struct WebhookBinding {
    pub webhook: Webhook,
    pub uid: String,
    pub audience: String,
}

/// `may_attest` is absent if the operator could not ask.
pub fn resolve(
    webhook: &Webhook,
    account: &ObjectKey,
    found: Found<Configuration>,
    may_attest: Option<bool>,
) -> Result<WebhookBinding, Problem> {
    let Webhook { kind, name, api_group, .. } = webhook;
    let mismatch = |cause: String| Reason::WebhookMismatch.because(format!("{kind} {name} {cause}"));
    let configuration = found
        .map_err(|fault| Reason::MissingPermission.because(format!("cannot read {kind} {name}: {fault}")))?
        .ok_or_else(|| {
            Reason::WebhookNotFound.because(format!("{kind} {name} does not exist, or is being deleted"))
        })?;

    let entries = &configuration.entries;
    let names = entries.iter().map(|entry| entry.name.as_str()).collect::<Vec<_>>().join(", ");
    let chosen = entries.iter().filter(|entry| webhook.entry.as_ref().is_none_or(|name| *name == entry.name));
    let mut audiences: BTreeSet<String> = chosen.map(|entry| entry.address.audience()).collect();
    let audience = match (audiences.pop_first(), &webhook.entry) {
        (Some(audience), _) if audiences.is_empty() => audience,
        (Some(_), _) => {
            return Err(mismatch("has webhooks at several addresses".to_owned())
                .with_hint(format!("set spec.webhook.entry to one of {names}")));
        }
        (None, Some(entry)) => {
            return Err(mismatch(format!("has no webhook {entry}"))
                .with_hint(format!("set spec.webhook.entry to one of [{names}]")));
        }
        (None, None) => return Err(mismatch("has no webhooks".to_owned())),
    };

    let groups =
        entries.iter().filter(|entry| entry.address.audience() == audience).flat_map(|entry| &entry.groups);
    let groups: BTreeSet<&str> = groups.map(String::as_str).collect();
    if api_group != "*" && !groups.contains("*") && !groups.contains(api_group.as_str()) {
        return Err(mismatch(format!(
            "has no rule for the API group {api_group} at {audience}, only for {groups:?}"
        ))
        .with_hint("change spec.webhook.apiGroup (the core group needs \"*\")"));
    }
    if may_attest == Some(false) {
        return Err(may_not_attest(webhook, account));
    }
    Ok(WebhookBinding { webhook: webhook.clone(), uid: configuration.uid, audience })
}

fn may_not_attest(webhook: &Webhook, account: &ObjectKey) -> Problem {
    Reason::AttestationNotAllowed
        .because(format!("ServiceAccount {account} may not {}", rights::to_attest(webhook)))
        .with_hint("apply the output of `tokenrotor rbac`")
}

impl WebhookBinding {
    /// The cause of a refused mint, where the server's answer tells it.
    pub fn explain(&self, fault: &Fault, account: &ObjectKey) -> Option<Problem> {
        let says = |text| fault.message.contains(text);
        let unsupported = |cause: String| Reason::WebhookBindingUnsupported.because(cause);
        match fault.status? {
            400 if says(FEATURE_GATE) => Some(
                unsupported(format!("the API server has the feature gate {FEATURE_GATE} turned off"))
                    .with_hint("turn it on, or use binding: Marker"),
            ),
            400 if says("cannot bind token") || says("spec.attestations") => Some(
                unsupported(
                    "the API server is older than 1.37 and cannot bind a token to a webhook".to_owned(),
                )
                .with_hint(format!("upgrade it and turn on {FEATURE_GATE}, or use binding: Marker")),
            ),
            403 if says("cannot attest") => Some(may_not_attest(&self.webhook, account)),
            403 if says("token request denied") => Some(self.denied()),
            _ => None,
        }
    }

    /// [`resolve`] had found none of the causes, so the configuration has probably changed since it was
    /// read. That is a reason to try again, not to stall.
    fn denied(&self) -> Problem {
        let Webhook { kind, name, api_group, .. } = &self.webhook;
        Reason::MintFailed
            .because(format!("the API server denied a token for {kind} {name} and does not say why"))
            .with_hint(format!(
                "check that it exists, is not being deleted, and has a webhook at {} with a rule for the \
                 API group {api_group}; kube-apiserver logs the cause at --v=4",
                self.audience
            ))
    }

    pub fn is_in(&self, claims: &Claims) -> bool {
        let bound = match self.webhook.kind {
            WebhookKind::ValidatingWebhookConfiguration => &claims.kubernetes.validatingwebhookconfiguration,
            WebhookKind::MutatingWebhookConfiguration => &claims.kubernetes.mutatingwebhookconfiguration,
        };
        bound.as_ref().is_some_and(|bound| bound.name == self.webhook.name && bound.uid == self.uid)
            && claims.aud == [self.audience.as_str()]
            && claims.attested_group() == Some(&self.webhook.api_group)
    }

    /// The first `extra` key in which a TokenReview does not confirm the binding.
    pub fn unconfirmed_by(&self, identity: &Identity) -> Option<String> {
        let prefix = format!("authentication.kubernetes.io/{}", self.webhook.kind.to_string().to_lowercase());
        [
            (format!("{prefix}-name"), &self.webhook.name),
            (format!("{prefix}-uid"), &self.uid),
            (
                format!("attestation.authentication.kubernetes.io/{API_GROUPS_ATTESTATION}"),
                &self.webhook.api_group,
            ),
        ]
        .into_iter()
        .find(|(key, value)| identity.extra.get(key).is_none_or(|values| *values != [value.as_str()]))
        .map(|(key, _)| key)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn service(port: Option<i32>, path: Option<&str>) -> Address {
        Address::Service { service: ObjectKey::new("policy", "hook"), port, path: path.map(String::from) }
    }

    fn resolved(entry: Option<&str>, group: &str, may_attest: Option<bool>) -> Result<String, String> {
        let listed = |name: &str, path, group: &str| Entry {
            name: name.into(),
            address: service(None, Some(path)),
            groups: vec![group.into()],
        };
        let entries =
            vec![listed("a", "/one", "apps"), listed("b", "/two", "*"), listed("c", "/one", "batch")];
        let kind = WebhookKind::MutatingWebhookConfiguration;
        let webhook = Webhook { entry: entry.map(String::from), ..Webhook::new(kind, "policy", group) };
        let found = Ok(Some(Configuration { uid: "uid".into(), entries }));
        let binding = resolve(&webhook, &ObjectKey::new("ci", "caller"), found, may_attest);
        binding.map(|binding| binding.audience).map_err(|problem| problem.to_string())
    }

    #[test]
    fn the_audience_always_has_a_port_and_a_path() {
        assert_eq!(service(None, None).audience(), "https://hook.policy.svc:443/");
        assert_eq!(service(Some(8443), Some("/check/")).audience(), "https://hook.policy.svc:8443/check/");
        assert_eq!(Address::Url("https://hook.example".into()).audience(), "https://hook.example");
    }

    #[test]
    fn a_group_is_attested_if_any_entry_at_that_address_has_a_rule_for_it() {
        for (entry, group, path) in
            [("a", "apps", "/one"), ("a", "batch", "/one"), ("a", "*", "/one"), ("b", "x", "/two")]
        {
            assert_eq!(resolved(Some(entry), group, None), Ok(format!("https://hook.policy.svc:443{path}")));
        }
    }

    #[test]
    fn each_cause_of_a_denial_is_named() {
        for (entry, group, may_attest, cause) in [
            (None, "apps", None, "several addresses: set spec.webhook.entry to one of a, b, c"),
            (Some("d"), "apps", None, "has no webhook d"),
            (Some("a"), "policy", None, "has no rule for the API group policy"),
            (Some("a"), "apps", Some(false), "ci/caller may not attest admissionReviewAPIGroups apps"),
        ] {
            let message = resolved(entry, group, may_attest).unwrap_err();
            assert!(message.contains(cause), "{message}");
        }
    }
}
