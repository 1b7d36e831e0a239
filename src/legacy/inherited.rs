//! The labels and annotations that a tombstone may take over from the Secret that it replaces.
//!
//! An admission policy may demand some, such as a team's name. Others tell a tool that the Secret is its own, to
//! read, copy or prune, and those must not reach the tombstone.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::Secret;
use kube::ResourceExt;

use crate::token;

/// The domains, with their subdomains, under which tools mark the Secrets that they act on.
const TOOLS: [&str; 19] = [
    // These prune what they have applied.
    "argoproj.io",
    "cattle.io",
    "fluxcd.io",
    "k14s.io",
    "kubernetes.io",
    "linkerd.io",
    "meta.helm.sh",
    "operators.coreos.com",
    // These would take it for a credential.
    "istio",
    "istio.io",
    "jenkins.io",
    "openshift.io",
    "rancher.io",
    "tokenrotor.dev",
    "x-k8s.io",
    // These copy or fill it.
    "emberstack.com",
    "external-secrets.io",
    "kyverno.io",
    "mittwald.de",
];
/// Kubernetes' recommended labels, which policies often demand.
const RECOMMENDED: &str = "app.kubernetes.io";

#[derive(Clone, Debug, Default)]
pub struct Inherited {
    pub(super) labels: BTreeMap<String, String>,
    pub(super) annotations: BTreeMap<String, String>,
}

impl Inherited {
    pub(super) fn of(secret: &Secret) -> Self {
        let [labels, annotations] = [secret.labels(), secret.annotations()].map(|entries| {
            let kept =
                entries.iter().filter(|(key, value)| !belongs_to_a_tool(key) && !token::may_be_in(value));
            kept.map(|(key, value)| (key.clone(), value.clone())).collect()
        });
        Self { labels, annotations }
    }
}

fn belongs_to_a_tool(key: &str) -> bool {
    let Some((domain, _)) = key.split_once('/') else { return false };
    let is_under =
        |tool: &&str| domain.strip_suffix(tool).is_some_and(|it| it.is_empty() || it.ends_with('.'));
    domain != RECOMMENDED && TOOLS.iter().any(is_under)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::{delivery::formats, token::Token};

    #[test]
    fn what_a_tool_would_act_on_is_left_behind_and_so_is_a_token() {
        let kept = ["app.kubernetes.io/instance", "helm.sh/chart", "notcattle.io/owner", "team"];
        let tools = [
            "applyset.kubernetes.io/part-of",
            "argocd.argoproj.io/instance",
            "istio/multiCluster",
            "kapp.k14s.io/app",
            "kubectl.kubernetes.io/last-applied-configuration",
            "kubernetes.io/legacy-token-invalid-since",
            "kustomize.toolkit.fluxcd.io/name",
            "meta.helm.sh/release-name",
            "objectset.rio.cattle.io/hash",
            "tokenrotor.dev/role",
        ];
        let consumers = formats::LABELLED.into_iter().filter_map(formats::label).map(|(key, _)| key);
        let mut entries =
            BTreeMap::from_iter(kept.into_iter().chain(tools).chain(consumers).map(|key| (key, "x")));
        let token = Token::with_claims(&json!({"iss": "kubernetes", "sub": "system:serviceaccount:ci:a"}));
        entries.insert("backup", token.expose());
        let secret = json!({"metadata": {"labels": entries, "annotations": entries}});
        let Inherited { labels, annotations } = Inherited::of(&serde_json::from_value(secret).unwrap());
        assert_eq!(Vec::from_iter(labels.keys()), kept);
        assert_eq!(annotations, labels);
    }
}
