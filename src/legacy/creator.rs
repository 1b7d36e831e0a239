//! Which tool made a legacy token's Secret, and so would make it again.

use k8s_openapi::api::core::v1::Secret;
use kube::ResourceExt;

const HELM_RELEASE: &str = "meta.helm.sh/release-name";

/// The label or annotation by which each tool marks its objects, and whose value names the source. The first
/// match counts: Flux and Argo CD also install Helm charts, and all three install the others.
const MARKS: [(&str, &str); 10] = [
    ("kustomize.toolkit.fluxcd.io/name", "Flux"),
    ("helm.toolkit.fluxcd.io/name", "Flux"),
    ("argocd.argoproj.io/tracking-id", "Argo CD"),
    ("argocd.argoproj.io/instance", "Argo CD"),
    (HELM_RELEASE, "Helm"),
    ("linkerd.io/extension", "Linkerd"),
    ("linkerd.io/created-by", "Linkerd"),
    ("cattle.io/service-account.name", "Rancher"),
    ("cattle.io/creator", "Rancher"),
    ("objectset.rio.cattle.io/hash", "Rancher"),
];

/// These make a missing object again by themselves. The others wait for a person's next command.
const RECONCILERS: [&str; 3] = ["Flux", "Argo CD", "Rancher"];

const ARGOCD_MANAGER: &str = "the account that `argocd cluster add` makes";

#[derive(Clone, Debug, Eq, PartialEq, serde::Serialize)]
pub struct Creator {
    /// A tool's name, or an owner's kind.
    pub tool: String,
    /// The label, annotation, owner or name that points to the tool.
    pub sign: String,
    /// It makes a deleted Secret again without being asked to.
    #[serde(skip)]
    pub reconciles: bool,
}

impl Creator {
    pub(super) fn new(tool: impl ToString, sign: String) -> Self {
        Self { tool: tool.to_string(), sign, reconciles: false }
    }

    /// `value` gives an object's annotation or label.
    pub fn by_mark<'a>(value: impl Fn(&str) -> Option<&'a String>) -> Option<Self> {
        MARKS.iter().find_map(|(key, tool)| {
            let creator = Self::new(tool, format!("{key}={}", value(key)?));
            Some(Self { reconciles: RECONCILERS.contains(tool), ..creator })
        })
    }

    /// `argocd cluster add` makes the Secret once, and nothing makes it again.
    pub fn is_argocd_cluster_add(&self) -> bool {
        self.sign == ARGOCD_MANAGER
    }

    pub(super) fn of(secret: &Secret, account: &str) -> Option<Self> {
        let value = |key: &str| secret.annotations().get(key).or_else(|| secret.labels().get(key));
        // A ServiceAccount as the owner only takes the Secret with it.
        let owner = secret.owner_references().iter().find(|owner| owner.kind != "ServiceAccount");
        let by_owner = owner.map(|owner| Self {
            reconciles: true,
            ..Self::new(&owner.kind, format!("its owner {} {}", owner.kind, owner.name))
        });
        Self::by_mark(value).or(by_owner).or_else(|| {
            let (tool, sign) = match () {
                () if secret.name_any().ends_with("-istio-remote-secret-token") => {
                    ("Istio", "the name that `istioctl create-remote-secret` gives")
                }
                () if account == "argocd-manager" => ("Argo CD", ARGOCD_MANAGER),
                () if value("app.kubernetes.io/managed-by").is_some_and(|tool| tool == "Helm") => {
                    ("Helm", "app.kubernetes.io/managed-by=Helm")
                }
                () => return None,
            };
            Some(Self::new(tool, sign.to_owned()))
        })
    }
}

/// Whether Helm made the Secret, by itself or for Flux.
pub(super) fn is_in_helm_release(secret: &Secret, creator: Option<&Creator>) -> bool {
    secret.annotations().contains_key(HELM_RELEASE) || creator.is_some_and(|it| it.tool == "Helm")
}

/// Whether the Secret is for Linkerd's service mirror, whichever tool installed Linkerd.
pub(super) fn is_for_linkerd(secret: &Secret, account: &str) -> bool {
    account.starts_with("linkerd-service-mirror-remote-access")
        || secret.labels().keys().chain(secret.annotations().keys()).any(|key| key.starts_with("linkerd.io/"))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn each_tool_is_known_by_its_marks_and_the_outermost_one_counts() {
        let owned_by = |kind| json!([{"apiVersion": "v1", "kind": kind, "name": "x", "uid": "u"}]);
        let helm = json!({"meta.helm.sh/release-name": "ci"});
        let cases: [(Value, &str, Option<&str>); 11] = [
            (json!({}), "deployer", None),
            (json!({"ownerReferences": owned_by("ServiceAccount")}), "deployer", None),
            (json!({"ownerReferences": owned_by("Tenant")}), "deployer", Some("Tenant")),
            (json!({"annotations": helm}), "deployer", Some("Helm")),
            (json!({"labels": {"app.kubernetes.io/managed-by": "Helm"}}), "deployer", Some("Helm")),
            (
                json!({"annotations": helm, "labels": {"helm.toolkit.fluxcd.io/name": "ci"}}),
                "a",
                Some("Flux"),
            ),
            (
                json!({"annotations": {"argocd.argoproj.io/tracking-id": "ci:/Secret:ci/x"}}),
                "a",
                Some("Argo CD"),
            ),
            (json!({}), "argocd-manager", Some("Argo CD")),
            (json!({"name": "reader-istio-remote-secret-token"}), "reader", Some("Istio")),
            (json!({"labels": {"linkerd.io/extension": "multicluster"}}), "mirror", Some("Linkerd")),
            (json!({"labels": {"cattle.io/service-account.name": "cattle"}}), "cattle", Some("Rancher")),
        ];
        for (metadata, account, expected) in cases {
            let secret = serde_json::from_value(json!({"metadata": metadata})).unwrap();
            assert_eq!(
                Creator::of(&secret, account).map(|creator| creator.tool).as_deref(),
                expected,
                "{metadata}"
            );
        }
    }
}
