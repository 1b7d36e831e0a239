//! One rotation for each of many clusters. The doc comments are what `kubectl explain` prints.

#![allow(clippy::duplicated_attributes, reason = "printer columns repeat their keys")]

use std::{borrow::Cow, collections::BTreeMap};

use chrono::{DateTime, Utc};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::CustomResource;
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::{Deserialize, Serialize};

use super::{Condition, Duration, TokenRotationSpec, rules};

/// Which clusters get a rotation, what it looks like, and in which order a change reaches them.
#[derive(Clone, CustomResource, Debug, Deserialize, JsonSchema, PartialEq, Serialize)]
#[kube(
    group = "tokenrotor.dev",
    version = "v1alpha1",
    kind = "TokenRotationSet",
    namespaced,
    shortname = "trotset",
    status = "TokenRotationSetStatus",
    derive = "PartialEq",
    attr = "allow(missing_docs)",
    doc = "TokenRotationSet keeps a TokenRotation for each RemoteCluster that matches its selector and allows its namespace."
)]
#[kube(
    printcolumn(name = "Clusters", type_ = "integer", json_path = ".status.clusters"),
    printcolumn(name = "Ready", type_ = "integer", json_path = ".status.ready"),
    printcolumn(name = "Orphaned", type_ = "integer", json_path = ".status.orphaned"),
    printcolumn(
        name = "Progress",
        type_ = "string",
        json_path = r#".status.conditions[?(@.type=="Reconciling")].reason"#
    ),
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
pub struct TokenRotationSetSpec {
    /// The RemoteClusters, by their labels; {} is all of them. A rotation whose cluster stops matching goes on,
    /// with the label tokenrotor.dev/orphaned.
    pub cluster_selector: LabelSelector,

    /// The labels to copy from each RemoteCluster to the targets of its rotation.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = rules::MAX_METADATA_ENTRIES), inner(length(min = 1, max = 317)))]
    pub copy_labels: Vec<String>,

    /// The spec of each rotation. {cluster} stands for the RemoteCluster's name in the names of targets and
    /// PushSecrets, in the values of labels and annotations, and in audiences.
    pub template: RotationTemplate,

    /// The order in which a changed template reaches the clusters. A cluster is in the first stage that it
    /// matches, and those in no stage come last.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = rules::MAX_STAGES))]
    pub stages: Vec<Stage>,
}

impl TokenRotationSetSpec {
    /// A set without stages.
    pub fn new(cluster_selector: LabelSelector, template: RotationTemplate) -> Self {
        Self { cluster_selector, copy_labels: Vec::new(), template, stages: Vec::new() }
    }
}

/// A rotation's spec, without what the set fills in.
#[derive(Clone, Debug, Deserialize, Eq, PartialEq, Serialize)]
#[non_exhaustive]
pub struct RotationTemplate {
    /// Where the ServiceAccount is in each cluster.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub remote: Option<TemplateRemote>,
    /// All other fields. Leave its own `remote` empty.
    #[serde(flatten)]
    pub spec: TokenRotationSpec,
}

impl RotationTemplate {
    /// For the ServiceAccount of this name, in the namespace that has the name of the set's.
    pub fn new(service_account_name: impl Into<String>) -> Self {
        Self { remote: None, spec: TokenRotationSpec::new(service_account_name) }
    }
}

/// Derived from a rotation's schema, so that a new field of a rotation is one of the template too.
impl JsonSchema for RotationTemplate {
    fn schema_name() -> Cow<'static, str> {
        "RotationTemplate".into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        let mut schema = TokenRotationSpec::json_schema(generator);
        if let Some(fields) = schema.get_mut("properties").and_then(|fields| fields.as_object_mut()) {
            fields.remove("webhook");
            fields.insert("remote".to_owned(), TemplateRemote::json_schema(generator).into());
        }
        for (field, rules) in rules::template() {
            if let Some(old) = schema.pointer_mut(&format!("{field}/x-kubernetes-validations")) {
                *old = rules;
            }
        }
        schema
    }
}

/// Where the ServiceAccount is in each cluster. Cannot be changed.
#[derive(Clone, Debug, Default, Deserialize, Eq, JsonSchema, PartialEq, Serialize)]
#[non_exhaustive]
pub struct TemplateRemote {
    /// The ServiceAccount's namespace. The default has the name of the set's.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 63), extend("x-kubernetes-validations" = rules::namespace()))]
    pub namespace: Option<String>,
}

/// Clusters that get a changed template together.
#[derive(Clone, Debug, Deserialize, JsonSchema, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Stage {
    /// The RemoteClusters, by their labels.
    pub selector: LabelSelector,

    /// How long the next stage waits once this one's rotations have taken the change, such as 24h. The
    /// default is 0s.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(extend("x-kubernetes-validations" = rules::duration(Duration::from_secs(0))))]
    pub wait: Option<Duration>,
}

impl Stage {
    /// A stage without a wait.
    pub fn new(selector: LabelSelector) -> Self {
        Self { selector, wait: None }
    }
}

/// A summary of the rotations. It does not grow with the number of clusters.
#[derive(Clone, Debug, Default, Deserialize, Eq, JsonSchema, PartialEq, Serialize)]
#[schemars(extend("default" = {"observedGeneration": -1}))]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct TokenRotationSetStatus {
    /// The generation that this status describes, or -1 until the operator has seen the set.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub observed_generation: Option<i64>,

    /// The UID under which an operator last served the set. It differs from the set's own after a restore.
    #[serde(rename = "servedUID", skip_serializing_if = "Option::is_none")]
    pub served_uid: Option<String>,

    /// How many RemoteClusters match, and allow the set's namespace.
    #[serde(default)]
    pub clusters: i64,

    /// How many of those have a rotation that is Ready.
    #[serde(default)]
    pub ready: i64,

    /// How many rotations go on although their cluster is no longer among those.
    #[serde(default)]
    pub orphaned: i64,

    /// Ready, Reconciling, Stalled and Warning.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Vec<Condition>,

    /// Up to ten clusters with a problem. Those that need a person come first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub failures: Vec<ClusterFailure>,

    /// Which template each stage has. The last entry is for the clusters in no stage.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub stages: Vec<StageStatus>,

    /// The templates that the stages have, as JSON, by their hashes.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub templates: BTreeMap<String, String>,
}

impl TokenRotationSetStatus {
    /// The condition of this type, if it is present.
    pub fn condition(&self, kind: &str) -> Option<&Condition> {
        self.conditions.iter().find(|condition| condition.kind == kind)
    }
}

/// What is wrong with one cluster's rotation.
#[derive(Clone, Debug, Deserialize, Eq, JsonSchema, PartialEq, Serialize)]
#[non_exhaustive]
pub struct ClusterFailure {
    /// The RemoteCluster's name.
    pub cluster: String,
    /// Why, in one word for programs.
    pub reason: String,
    /// Why, for people. A long message is cut.
    pub message: String,
}

/// How far a change got with one stage.
#[derive(Clone, Debug, Default, Deserialize, Eq, JsonSchema, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct StageStatus {
    /// The stage's selector. Absent for the clusters in no stage.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub selector: Option<String>,
    /// The hash of its template. Absent if that was lost with the status.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub template: Option<String>,
    /// When it got the newest template. Present only while a later stage waits for that.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reached_at: Option<DateTime<Utc>>,
    /// When its wait began. Present only while a later stage waits for the template.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub waiting_since: Option<DateTime<Utc>>,
}
