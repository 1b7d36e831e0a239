//! What a user asks for. The doc comments are what `kubectl explain` prints.

#![allow(clippy::duplicated_attributes, reason = "printer columns repeat their keys")]

use std::collections::BTreeMap;

use chrono::{DateTime, Utc};
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Duration, TokenRotationStatus, rules};

/// Which ServiceAccount's token to rotate, how often, and where to deliver it.
#[derive(Clone, CustomResource, Debug, Deserialize, Eq, Hash, JsonSchema, PartialEq, Serialize)]
#[kube(
    group = "tokenrotor.dev",
    version = "v1alpha1",
    kind = "TokenRotation",
    namespaced,
    shortname = "trot",
    status = "TokenRotationStatus",
    derive = "PartialEq",
    attr = "allow(missing_docs)",
    doc = "TokenRotation keeps a ServiceAccount token fresh in one or more Secrets, revokes each token that it replaces, and records the proof."
)]
// The times are string columns, because kubectl prints a date in the future as <invalid>.
#[kube(
    printcolumn(
        name = "Ready",
        type_ = "string",
        json_path = r#".status.conditions[?(@.type=="Ready")].status"#
    ),
    printcolumn(name = "ServiceAccount", type_ = "string", json_path = ".spec.serviceAccountName"),
    printcolumn(name = "Revision", type_ = "integer", json_path = ".status.current.revision"),
    printcolumn(name = "Expires", type_ = "string", json_path = ".status.current.expiresAt"),
    printcolumn(name = "Next Rotation", type_ = "string", json_path = ".status.nextRotationAt"),
    printcolumn(
        name = "Previous",
        type_ = "string",
        json_path = r#".status.conditions[?(@.type=="PreviousRevoked")].reason"#
    ),
    printcolumn(name = "Cluster", type_ = "string", json_path = ".spec.remote.cluster"),
    printcolumn(
        name = "Status",
        type_ = "string",
        priority = 1,
        json_path = r#".status.conditions[?(@.type=="Ready")].message"#
    ),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp")
)]
#[schemars(extend("x-kubernetes-validations" = rules::spec()))]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct TokenRotationSpec {
    /// The ServiceAccount, in the rotation's namespace unless remote is set. It must consent, by naming
    /// this rotation in its annotation tokenrotor.dev/rotations. Cannot be changed.
    #[schemars(length(max = 253), extend("x-kubernetes-validations" = rules::service_account_name()))]
    pub service_account_name: String,

    /// Where the ServiceAccount is, if it is in another cluster. The targets stay in this one. Cannot be
    /// changed.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(extend("x-kubernetes-validations" = rules::remote()))]
    pub remote: Option<Remote>,

    /// Who the token is for. The default is the API server. A change rotates the token.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = rules::MAX_AUDIENCES), inner(length(min = 1, max = rules::MAX_AUDIENCE_LENGTH)))]
    pub audiences: Vec<String>,

    /// The lifetime to ask for, such as 90m, 24h or 7d: at least 10m, by default 24h. The server may
    /// grant less, which status.grantedLifetime shows. A change rotates the token.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(extend("x-kubernetes-validations" = rules::duration(rules::MIN_LIFETIME)))]
    pub lifetime: Option<Duration>,

    /// How long a token is used before it is replaced: at least 10s, by default 2/3 of the granted
    /// lifetime, and never more than 90% of it.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(extend("x-kubernetes-validations" = rules::duration(rules::MIN_ROTATE_EVERY)))]
    pub rotate_every: Option<Duration>,

    /// How long the previous token keeps working once the new one is delivered: by default 1h, and 0s
    /// is allowed. It ends early at that token's expiry or at the next scheduled rotation.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(extend("x-kubernetes-validations" = rules::duration(Duration::from_secs(0))))]
    pub grace_period: Option<Duration>,

    /// When tokens may change: a scheduled rotation, and the revocation at the end of a grace period, wait
    /// for one of these. The default is always. Requests, repairs and a changed spec do not wait, and no
    /// token expires for want of a window.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = rules::MAX_WINDOWS))]
    pub windows: Vec<Window>,

    /// What to do when the API server refuses to review a new token. BestEffort delivers it and says
    /// that the check was skipped; Required fails the rotation. A rejected token is never delivered.
    #[serde(default)]
    pub verification: Verification,

    /// What each token is bound to. Marker: an empty Secret, whose deletion revokes it. None: nothing,
    /// so it stays valid until it expires. Webhook: an admission webhook's configuration, on
    /// Kubernetes 1.37 or newer. Cannot be changed.
    #[serde(default)]
    #[schemars(extend("x-kubernetes-validations" = rules::binding()))]
    pub binding: Binding,

    /// The webhook that the token is for, with binding: Webhook. A change rotates the token.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub webhook: Option<Webhook>,

    /// Stops minting. Grace, revocation, proof and the repair of targets go on.
    #[serde(default)]
    pub suspend: bool,

    /// When the rotation ends, such as 2030-01-31T17:00:00Z. Its tokens are then revoked and its own targets
    /// deleted, even while it is suspended or outside the windows. A token that lasts until then is not replaced
    /// on schedule. The default is never.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>", length(max = 40), extend("x-kubernetes-validations" = rules::time()))]
    pub ends_at: Option<DateTime<Utc>>,

    /// The Secrets that receive the token. The default is one, named after the rotation with the
    /// suffix -token. A change delivers the current token and mints none.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = rules::MAX_TARGETS), extend("x-kubernetes-validations" = rules::targets()))]
    pub secrets: Option<Vec<Target>>,

    /// Labels for every Secret that the operator creates for this rotation: the ledger, the markers and
    /// the targets. Use it where a policy demands a label on each Secret.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(extend(
        "maxProperties" = rules::MAX_METADATA_ENTRIES,
        "additionalProperties" = {"type": "string", "maxLength": 63},
        "x-kubernetes-validations" = rules::metadata(),
    ))]
    pub secret_labels: BTreeMap<String, String>,
}

impl TokenRotationSpec {
    /// A spec for this ServiceAccount, with every default.
    pub fn new(service_account_name: impl Into<String>) -> Self {
        Self {
            service_account_name: service_account_name.into(),
            remote: None,
            audiences: Vec::new(),
            lifetime: None,
            rotate_every: None,
            grace_period: None,
            windows: Vec::new(),
            verification: Verification::default(),
            binding: Binding::default(),
            webhook: None,
            suspend: false,
            ends_at: None,
            secrets: None,
            secret_labels: BTreeMap::new(),
        }
    }
}

/// A namespace of another cluster.
#[derive(Clone, Debug, Deserialize, Eq, Hash, JsonSchema, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Remote {
    /// The name of a RemoteCluster that allows this rotation's namespace.
    #[schemars(length(max = 253), extend("x-kubernetes-validations" = rules::name()))]
    pub cluster: String,

    /// The ServiceAccount's namespace in that cluster. The default has the name of the rotation's.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 63), extend("x-kubernetes-validations" = rules::namespace()))]
    pub namespace: Option<String>,

    /// What that cluster knows the rotation as, in the names of markers and grants and in consent. The
    /// default is the rotation's name. Of two rotations in one namespace that have the same name on one
    /// cluster, the second stalls.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 253), extend("x-kubernetes-validations" = rules::name()))]
    pub name: Option<String>,
}

impl Remote {
    /// The namespace of this cluster that has the name of the rotation's.
    pub fn new(cluster: impl Into<String>) -> Self {
        Self { cluster: cluster.into(), namespace: None, name: None }
    }
}

/// A recurring time in which tokens may change.
#[derive(Clone, Debug, Deserialize, Eq, Hash, JsonSchema, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Window {
    /// When it opens, as minute, hour, day of the month, month and day of the week: "0 9 * * mon-thu".
    /// Sunday is 0 or 7.
    #[schemars(length(max = rules::MAX_CRON_LENGTH), extend("x-kubernetes-validations" = rules::cron()))]
    pub cron: String,

    /// How long it stays open, such as 90m or 6h.
    #[schemars(extend("x-kubernetes-validations" = rules::duration(rules::MIN_WINDOW)))]
    pub duration: Duration,

    /// The zone that cron is read in, such as Europe/Berlin. The default is UTC.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 64), extend("x-kubernetes-validations" = rules::time_zone()))]
    pub time_zone: Option<String>,
}

impl Window {
    /// A window that opens at these times, in UTC.
    pub fn new(cron: impl Into<String>, duration: Duration) -> Self {
        Self { cron: cron.into(), duration, time_zone: None }
    }
}

/// What to do when a new token cannot be checked.
#[derive(Clone, Copy, Debug, Default, Deserialize, Eq, Hash, JsonSchema, PartialEq, Serialize)]
#[non_exhaustive]
pub enum Verification {
    /// Deliver it, and say that the check was skipped.
    #[default]
    BestEffort,
    /// Fail the rotation.
    Required,
}

/// What a token is bound to.
#[derive(Clone, Copy, Debug, Default, Deserialize, Eq, Hash, JsonSchema, PartialEq, Serialize)]
#[non_exhaustive]
pub enum Binding {
    /// An empty Secret, whose deletion revokes the token.
    #[default]
    Marker,
    /// Nothing: the token cannot be revoked.
    None,
    /// An admission webhook's configuration.
    Webhook,
}

/// The admission webhook that a token is for.
#[derive(Clone, Debug, Deserialize, Eq, Hash, JsonSchema, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Webhook {
    /// The kind of the configuration.
    pub kind: WebhookKind,

    /// The name of the configuration.
    #[schemars(length(max = 253), extend("x-kubernetes-validations" = rules::name()))]
    pub name: String,

    /// Which of the configuration's webhooks, by name. Needed only if their addresses differ.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 253), extend("x-kubernetes-validations" = rules::name()))]
    pub entry: Option<String>,

    /// The API group that the token attests, or "*" for all of them. The ServiceAccount needs the
    /// right to attest it.
    #[schemars(length(max = 253), extend("x-kubernetes-validations" = rules::api_group()))]
    pub api_group: String,
}

impl Webhook {
    /// The configuration of this kind and name, for one API group.
    pub fn new(kind: WebhookKind, name: impl Into<String>, api_group: impl Into<String>) -> Self {
        Self { kind, name: name.into(), entry: None, api_group: api_group.into() }
    }
}

/// The kind of a webhook configuration.
#[derive(Clone, Copy, Debug, Deserialize, Eq, Hash, JsonSchema, PartialEq, Serialize)]
#[non_exhaustive]
pub enum WebhookKind {
    /// Validating webhooks.
    ValidatingWebhookConfiguration,
    /// Mutating webhooks.
    MutatingWebhookConfiguration,
}

/// A Secret that receives the token.
#[derive(Clone, Debug, Default, Deserialize, Eq, Hash, JsonSchema, PartialEq, Serialize)]
#[schemars(extend("x-kubernetes-validations" = rules::target()))]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Target {
    /// The Secret's name. One that exists already must consent, by the annotation
    /// tokenrotor.dev/accept-from with this rotation's namespace/name.
    #[schemars(length(max = 253), extend("x-kubernetes-validations" = rules::target_name()))]
    pub name: String,

    /// The default is the rotation's namespace. In another one, the Secret must exist and consent.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 63), extend("x-kubernetes-validations" = rules::namespace()))]
    pub namespace: Option<String>,

    /// The Secret's shape. Token: the keys token, ca.crt and namespace. Kubeconfig: the key kubeconfig.
    /// ArgoCD: a cluster Secret. Flux: a kubeconfig under the key value. JenkinsText and JenkinsFile:
    /// a token and a kubeconfig for the Kubernetes credentials provider.
    #[serde(default)]
    pub format: Format,

    /// Another name for the main key, for the formats Token, Kubeconfig and Flux.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 253), extend("x-kubernetes-validations" = rules::key()))]
    pub key: Option<String>,

    /// Which server address and CA are written. Public: for a consumer outside the cluster.
    /// InCluster: kubernetes.default.svc, for one inside.
    #[serde(default)]
    pub endpoint: Endpoint,

    /// Labels for a Secret that the operator creates. Not written to one that only consents.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(extend(
        "maxProperties" = rules::MAX_METADATA_ENTRIES,
        "additionalProperties" = {"type": "string", "maxLength": 63},
        "x-kubernetes-validations" = rules::metadata(),
    ))]
    pub labels: BTreeMap<String, String>,

    /// Annotations for a Secret that the operator creates. Not written to one that only consents.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(extend(
        "maxProperties" = rules::MAX_METADATA_ENTRIES,
        "additionalProperties" = {"type": "string", "maxLength": rules::MAX_ANNOTATION_LENGTH},
        "x-kubernetes-validations" = rules::metadata(),
    ))]
    pub annotations: BTreeMap<String, String>,

    /// Holds back the previous token's grace period until this Secret has the annotation
    /// tokenrotor.dev/acknowledged with the new revision.
    #[serde(default)]
    pub await_ack: bool,

    /// Holds back the previous token's grace period while a running container has that token from this
    /// Secret by env, envFrom or subPath. The default is true.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub await_pods: Option<bool>,

    /// An External Secrets PushSecret that selects this Secret. It is nudged at each delivery, and the
    /// previous token's grace period is held back until it has pushed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub push_secret: Option<PushSecretRef>,
}

impl Target {
    /// The Secret of this name in the rotation's namespace, in the format `Token`.
    pub fn new(name: impl Into<String>) -> Self {
        Self { name: name.into(), ..Self::default() }
    }
}

/// The shape of a target.
#[derive(Clone, Copy, Debug, Default, Deserialize, Eq, Hash, JsonSchema, PartialEq, Serialize)]
#[non_exhaustive]
pub enum Format {
    /// The bare token, with the CA and the namespace.
    #[default]
    Token,
    /// A kubeconfig.
    Kubeconfig,
    /// An Argo CD cluster Secret.
    ArgoCD,
    /// A kubeconfig for Flux's `spec.kubeConfig.secretRef`.
    Flux,
    /// A Jenkins "secret text" credential with the token.
    JenkinsText,
    /// A Jenkins "secret file" credential with a kubeconfig.
    JenkinsFile,
}

/// From where a consumer reaches the API server.
#[derive(Clone, Copy, Debug, Default, Deserialize, Eq, Hash, JsonSchema, PartialEq, Serialize)]
#[non_exhaustive]
pub enum Endpoint {
    /// From outside the cluster.
    #[default]
    Public,
    /// From a Pod.
    InCluster,
}

/// A PushSecret in the target's namespace.
#[derive(Clone, Debug, Deserialize, Eq, Hash, JsonSchema, PartialEq, Serialize)]
#[non_exhaustive]
pub struct PushSecretRef {
    /// The PushSecret's name, in the target's namespace.
    #[schemars(length(max = 253), extend("x-kubernetes-validations" = rules::name()))]
    pub name: String,
}

impl PushSecretRef {
    /// The PushSecret of this name.
    pub fn new(name: impl Into<String>) -> Self {
        Self { name: name.into() }
    }
}
