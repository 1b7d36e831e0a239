//! Clusters that join by declaration. The doc comments are what `kubectl explain` prints.

#![allow(clippy::duplicated_attributes, reason = "printer columns repeat their keys")]

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{ClusterFailure, Condition, Duration, rules};

/// Whose kubeconfigs are trusted, and what the hub is granted in each of their clusters.
#[derive(Clone, CustomResource, Debug, Deserialize, JsonSchema, PartialEq, Serialize)]
#[kube(
    group = "tokenrotor.dev",
    version = "v1alpha1",
    kind = "ClusterSource",
    status = "ClusterSourceStatus",
    derive = "PartialEq",
    attr = "allow(missing_docs)",
    doc = "ClusterSource joins each cluster whose kubeconfig appears in a Secret, and keeps a RemoteCluster for it."
)]
#[kube(
    printcolumn(name = "Clusters", type_ = "integer", json_path = ".status.clusters"),
    printcolumn(name = "Ready", type_ = "integer", json_path = ".status.ready"),
    printcolumn(name = "Secrets In", type_ = "string", json_path = ".spec.secrets.namespace"),
    printcolumn(
        name = "Status",
        type_ = "string",
        priority = 1,
        json_path = r#".status.conditions[?(@.type=="Ready")].message"#
    ),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp")
)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct ClusterSourceSpec {
    /// This hub's name on each cluster. It starts the name of each marker there. Cannot be changed.
    #[schemars(length(max = 63), extend("x-kubernetes-validations" = rules::hub()))]
    pub hub: String,

    /// The Secrets that hold a kubeconfig each.
    pub secrets: KubeconfigSecrets,

    /// The labels of each RemoteCluster.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(extend("maxProperties" = rules::MAX_METADATA_ENTRIES))]
    pub labels: BTreeMap<String, String>,

    /// The labels to copy from each Secret to its RemoteCluster.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = rules::MAX_METADATA_ENTRIES), inner(length(min = 1, max = 317)))]
    pub copy_labels: Vec<String>,

    /// Which TokenRotationSet may rotate the tokens of which ServiceAccount, in every cluster.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(
        length(max = rules::MAX_GRANTS),
        extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["set"])
    )]
    pub grants: Vec<Grant>,

    /// Once a cluster's Secret is gone and the cluster has been unreachable for this long, it is removed as by
    /// `tokenrotor cluster remove --force`. By default it stays.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(extend("x-kubernetes-validations" = rules::duration(rules::MIN_FORGET_AFTER)))]
    pub forget_after: Option<Duration>,
}

impl ClusterSourceSpec {
    /// A source that joins its clusters, and grants no set anything there.
    pub fn new(hub: impl Into<String>, secrets: KubeconfigSecrets) -> Self {
        Self {
            hub: hub.into(),
            secrets,
            labels: BTreeMap::new(),
            copy_labels: Vec::new(),
            grants: Vec::new(),
            forget_after: None,
        }
    }
}

/// Where the kubeconfigs are. The defaults are Cluster API's.
#[derive(Clone, Debug, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct KubeconfigSecrets {
    /// Their namespace. Whoever can write a Secret there can add a cluster to the fleet.
    #[schemars(length(max = 63), extend("x-kubernetes-validations" = rules::namespace()))]
    pub namespace: String,

    /// Only the Secrets with these labels. A cluster whose Secret stops matching stays.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub selector: Option<LabelSelector>,

    /// How each Secret's name ends. The rest of the name is the cluster's.
    #[serde(default = "default_suffix")]
    #[schemars(length(max = 63), pattern(r"^[-.a-z0-9]*$"))]
    pub name_suffix: String,

    /// The key of the kubeconfig.
    #[serde(default = "default_key")]
    #[schemars(length(max = 253), extend("x-kubernetes-validations" = rules::key()))]
    pub key: String,
}

impl KubeconfigSecrets {
    /// Every Secret `<cluster>-kubeconfig` in this namespace, with the key `value`.
    pub fn new(namespace: impl Into<String>) -> Self {
        Self {
            namespace: namespace.into(),
            selector: None,
            name_suffix: default_suffix(),
            key: default_key(),
        }
    }
}

fn default_suffix() -> String {
    "-kubeconfig".to_owned()
}

fn default_key() -> String {
    "value".to_owned()
}

/// Lets one set rotate the tokens of one ServiceAccount.
#[derive(Clone, Debug, Deserialize, Eq, JsonSchema, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Grant {
    /// The TokenRotationSet on the hub, as NAMESPACE/NAME. Whoever can write it, or read the Secrets in its
    /// namespace, gets the ServiceAccount's rights.
    #[schemars(length(max = 317), extend("x-kubernetes-validations" = rules::namespaced_name()))]
    pub set: String,

    /// The ServiceAccount in each cluster, as NAMESPACE/NAME. It is made if it is missing.
    #[schemars(length(max = 317), extend("x-kubernetes-validations" = rules::namespaced_name()))]
    pub service_account: String,

    /// A ClusterRole to bind the ServiceAccount to.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 253), pattern(r"^[a-zA-Z0-9][-._:a-zA-Z0-9]*$"))]
    pub cluster_role: Option<String>,
}

impl Grant {
    /// Both as `NAMESPACE/NAME`. The ServiceAccount is given no rights.
    pub fn new(set: impl Into<String>, service_account: impl Into<String>) -> Self {
        Self { set: set.into(), service_account: service_account.into(), cluster_role: None }
    }
}

/// A summary of the clusters. It does not grow with their number.
#[derive(Clone, Debug, Default, Deserialize, Eq, JsonSchema, PartialEq, Serialize)]
#[schemars(extend("default" = {"observedGeneration": -1}))]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct ClusterSourceStatus {
    /// The generation that this status describes, or -1 until the operator has seen the source.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub observed_generation: Option<i64>,

    /// How many clusters have a Secret that the source selects, or a RemoteCluster that it made.
    #[serde(default)]
    pub clusters: i64,

    /// How many of those are Ready, and have every grant.
    #[serde(default)]
    pub ready: i64,

    /// Ready, Reconciling, Stalled and Warning.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Vec<Condition>,

    /// Up to ten clusters with a problem. Those that need a person come first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub failures: Vec<ClusterFailure>,
}

impl ClusterSourceStatus {
    /// The condition of this type, if it is present.
    pub fn condition(&self, kind: &str) -> Option<&Condition> {
        self.conditions.iter().find(|condition| condition.kind == kind)
    }
}
